/*
 * Nodes for the tests of the mesh.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/unit/mesh-rig.h"

#define CLOCK_VALUE INT64_C(0x123456789abc)

typedef struct Header {
    uint32_t number;
    uint32_t flow;
} Header;

typedef struct Case {
    const Variant *variant;
    void (*test)(const Variant *variant);
} Case;

const DsmKey rig_key = { { 1, 2, 3 } };

static const Variant variants[] = {
    { "unix", DSM_TRANSPORT_UNIX, NULL, true },
    { "unix-key", DSM_TRANSPORT_UNIX, &rig_key, true },
    { "tcp", DSM_TRANSPORT_TCP, &rig_key, true },
    { "tcp-clear", DSM_TRANSPORT_TCP, &rig_key, false },
    { "rdma", DSM_TRANSPORT_RDMA, &rig_key, true },
    { "rdma-clear", DSM_TRANSPORT_RDMA, &rig_key, false },
};

/* A message's body starts at a place in this that its number decides. */
static uint8_t pattern[DSM_MAX_MESSAGE + 256];

static const void *body_of(uint32_t number)
{
    return pattern + number % 251;
}

static bool receive(void *opaque, DsmNode from, DsmLane lane, int64_t time,
                    const void *data, size_t size)
{
    Node *node = opaque;
    const Header *header = data;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&node->lock);

    g_assert_cmpint(node->state[from], ==, DSM_LINK_UP);
    g_assert_cmpuint((uintptr_t)data % 8, ==, 0);
    g_assert_cmpint(time, ==, CLOCK_VALUE);
    g_assert_cmpuint(header->number, ==,
                     node->expected[from][lane][header->flow]++);
    g_assert_false(memcmp(header + 1, body_of(header->number),
                          size - sizeof(*header)));
    if (lane != DSM_LANE_BULK) {
        node->bulk_before = node->expected[from][DSM_LANE_BULK][0];
    }
    if (node->echoes) {
        dsm_mesh_send(node->mesh, from, lane,
                      &(struct iovec) { (void *)data, size }, 1);
    }
    node->received++;
    g_cond_broadcast(&node->changed);
    return !node->objects;
}

static void link_changed(void *opaque, DsmNode id, DsmLinkState state,
                         const char *reason)
{
    Node *node = opaque;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&node->lock);

    g_assert_cmpint(node->self, >=, 0);
    g_assert_cmpint(node->state[id], !=, state);
    g_assert_cmpint(node->state[id], <, DSM_LINK_LOST);
    node->state[id] = state;
    node->changes[id]++;
    g_strlcpy(node->reason, reason, sizeof(node->reason));
    g_cond_broadcast(&node->changed);
}

static void joined(void *opaque, DsmNode self)
{
    Node *node = opaque;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&node->lock);

    g_assert_cmpint(node->self, ==, -1);
    node->self = self;
    g_cond_broadcast(&node->changed);
}

static void turned_away(void *opaque, const char *reason)
{
    Node *node = opaque;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&node->lock);

    node->turned_away++;
    g_strlcpy(node->reason, reason, sizeof(node->reason));
    g_cond_broadcast(&node->changed);
}

static int64_t read_clock(void *opaque)
{
    return CLOCK_VALUE;
}

DsmAddress rig_address(DsmTransport transport)
{
    DsmAddress address = { transport, "127.0.0.1" };
    g_autofree char *unique = g_uuid_string_random();

    if (transport == DSM_TRANSPORT_UNIX) {
        g_snprintf(address.name, sizeof(address.name), "@dsm-test-%s", unique);
    } else if (transport == DSM_TRANSPORT_RDMA) {
        g_strlcpy(address.name, getenv("DSM_TEST_RDMA"), sizeof(address.name));
    }
    return address;
}

DsmAddress rig_parse(const char *text)
{
    DsmAddress address;

    g_assert_true(dsm_address_parse(&address, text, NULL));
    return address;
}

void rig_expect_error(GError **error, const char *words)
{
    g_assert_nonnull(*error);
    g_test_message("%s", (*error)->message);
    g_assert_null(strchr((*error)->message, '\n'));
    g_assert_nonnull(strstr((*error)->message, words));
    g_clear_error(error);
}

Node *node_try(const Variant *variant, const DsmAddress *listen, GError **error)
{
    static const DsmMeshOps ops = {
        receive, link_changed, joined, turned_away, read_clock
    };
    DsmMeshConfig config = {
        .listen = listen,
        .uuid = { listen ? 0 : 42 },
        .key = variant->key,
        .encrypt = variant->encrypt,
    };
    g_autoptr(Node) node = g_new0(Node, 1);

    g_mutex_init(&node->lock);
    g_cond_init(&node->changed);
    node->self = listen ? -1 : 0;
    memset(node->state, -1, sizeof(node->state));
    node->loop = dsm_loop_new(NULL);
    node->mesh = dsm_mesh_new(node->loop, &config, &ops, node, error);
    if (!node->mesh) {
        return NULL;
    }
    if (listen) {
        DsmListener *listener = node->mesh->listeners->pdata[0];

        node->address = *listen;
        if (listen->transport != DSM_TRANSPORT_UNIX) {
            node->address.port = ntohs(listener->local.in.sin_port);
        }
    }
    dsm_loop_start(node->loop);
    return g_steal_pointer(&node);
}

static Node *node_new(const Variant *variant, const DsmAddress *listen)
{
    GError *error = NULL;
    Node *node = node_try(variant, listen, &error);

    g_assert_no_error(error);
    return node;
}

Node *node_zero(const Variant *variant)
{
    return node_new(variant, NULL);
}

Node *node_worker(const Variant *variant)
{
    DsmAddress address = rig_address(variant->transport);

    return node_new(variant, &address);
}

void node_free(Node *node)
{
    dsm_loop_stop(node->loop);
    g_clear_pointer(&node->mesh, dsm_mesh_free);
    dsm_loop_free(node->loop);
    g_cond_clear(&node->changed);
    g_mutex_clear(&node->lock);
    g_free(node);
}

void node_connect(Node *node, DsmNode id, const DsmAddress *address)
{
    GError *error = NULL;

    WAIT_FOR(node, node->self >= 0);
    dsm_mesh_connect(node->mesh, id, address, RIG_TIMEOUT, &error);
    g_assert_no_error(error);
}

void node_send(Node *node, DsmNode to, DsmLane lane, unsigned flow, size_t size)
{
    Header header = { node->sent[to][lane][flow]++, flow };
    struct iovec parts[] = {
        { &header, sizeof(header) },
        { (void *)body_of(header.number), size - sizeof(header) },
    };

    dsm_mesh_send(node->mesh, to, lane, parts, G_N_ELEMENTS(parts));
}

static void set_flag(Node *node, bool *flag, bool value)
{
    g_mutex_lock(&node->lock);
    *flag = value;
    g_cond_broadcast(&node->changed);
    g_mutex_unlock(&node->lock);
}

static void block(void *opaque)
{
    Node *node = opaque;

    set_flag(node, &node->paused, true);
    WAIT_FOR(node, node->resume);
    set_flag(node, &node->paused, false);
}

void node_pause(Node *node)
{
    set_flag(node, &node->resume, false);
    dsm_loop_post(node->loop, block, node);
    WAIT_FOR(node, node->paused);
}

void node_resume(Node *node)
{
    set_flag(node, &node->resume, true);
    WAIT_FOR(node, !node->paused);
}

/* Prints its address, and then answers each line "ID ADDRESS" by connecting. */
static void run_child(const Variant *variant, bool worker)
{
    Node *node = worker ? node_worker(variant) : node_zero(variant);
    g_autofree char *text = dsm_address_format(&node->address);
    char line[512], *rest;

    set_flag(node, &node->echoes, true);
    dprintf(STDOUT_FILENO, "%s\n", text);
    while (fgets(line, sizeof(line), stdin)) {
        DsmNode id = g_ascii_strtoull(line, &rest, 10);
        DsmAddress address = rig_parse(g_strstrip(rest));

        node_connect(node, id, &address);
        dprintf(STDOUT_FILENO, "\n");
    }
    _exit(0);
}

static void die_with_parent(void *opaque)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
}

static void read_answer(Child *child, char *line, size_t size)
{
    struct pollfd input = { fileno(child->answers), POLLIN };

    g_assert_cmpint(poll(&input, 1, RIG_TIMEOUT / DSM_MS), ==, 1);
    g_assert_nonnull(fgets(line, size, child->answers));
}

Child *child_start(const Variant *variant, bool worker)
{
    const char *argv[] = {
        "/proc/self/exe", worker ? "--worker" : "--node-0", variant->name, NULL
    };
    Child *child = g_new0(Child, 1);
    GError *error = NULL;
    char line[512];
    int answers;

    g_spawn_async_with_pipes(NULL, (char **)argv, NULL,
                             G_SPAWN_DO_NOT_REAP_CHILD, die_with_parent, NULL,
                             &child->pid, &child->commands, &answers, NULL,
                             &error);
    g_assert_no_error(error);
    child->answers = fdopen(answers, "r");
    read_answer(child, line, sizeof(line));
    if (worker) {
        child->address = rig_parse(g_strstrip(line));
    }
    return child;
}

void child_connect(Child *child, DsmNode id, const DsmAddress *address)
{
    g_autofree char *text = dsm_address_format(address);
    char line[8];

    dprintf(child->commands, "%u %s\n", id, text);
    read_answer(child, line, sizeof(line));
}

void child_kill(Child *child)
{
    int status;

    kill(child->pid, SIGKILL);
    g_assert_cmpint(waitpid(child->pid, &status, 0), ==, child->pid);
    /* Anything else is a failed assertion of the child's own. */
    g_assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
    close(child->commands);
    fclose(child->answers);
    g_free(child);
}

void rig_init(int *argc, char ***argv)
{
    for (size_t i = 0; i < sizeof(pattern); i++) {
        pattern[i] = i % 32 < strlen(RIG_MARK) ? RIG_MARK[i % 32] : i / 32;
    }
    for (size_t i = 0; *argc == 3 && i < G_N_ELEMENTS(variants); i++) {
        bool worker = g_str_equal((*argv)[1], "--worker");

        if ((worker || g_str_equal((*argv)[1], "--node-0")) &&
            g_str_equal((*argv)[2], variants[i].name)) {
            run_child(&variants[i], worker);
        }
    }
    g_test_init(argc, argv, NULL);
}

static void run_case(const void *opaque)
{
    const Case *c = opaque;

    if (c->variant->transport == DSM_TRANSPORT_RDMA &&
        !getenv("DSM_TEST_RDMA")) {
        g_test_skip("DSM_TEST_RDMA does not name an RDMA interface's address");
    } else {
        c->test(c->variant);
    }
}

void rig_add(const char *path, const char *names,
             void (*test)(const Variant *variant))
{
    /* glib would free only the cases that it runs. */
    static GSList *cases;

    for (size_t i = 0; i < G_N_ELEMENTS(variants); i++) {
        g_autofree char *full = g_strconcat("/", variants[i].name, path, NULL);
        Case c = { &variants[i], test };

        if (names ? g_pattern_match_simple(names, variants[i].name)
                  : !strchr(variants[i].name, '-')) {
            cases = g_slist_prepend(cases, g_memdup2(&c, sizeof(c)));
            g_test_add_data_func(full, cases->data, run_case);
        }
    }
}
