/*
 * Listening and connecting: who gets in, and what the others are told.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <linux/capability.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/unit/mesh-rig.h"

#define NOBODY 65534

static void expect_refusal(Node *node, DsmNode id, const DsmAddress *address,
                           int64_t timeout, const char *words)
{
    GError *error = NULL;

    g_assert_false(dsm_mesh_connect(node->mesh, id, address, timeout, &error));
    rig_expect_error(&error, words);
}

/* With no time-out, so this returns only if the refusal is final. */
static void expect_denial(Node *node, DsmNode id, Node *other,
                          const char *words)
{
    expect_refusal(node, id, &other->address, DSM_NEVER, words);
}

static void expect_no_listener(const Variant *variant,
                               const DsmAddress *address, const char *words)
{
    GError *error = NULL;

    g_assert_null(node_try(variant, address, &error));
    rig_expect_error(&error, words);
}

static void expect_link(Node *from, DsmNode id, Node *to)
{
    unsigned before;

    node_connect(from, id, &to->address);
    WAIT_FOR(to, (before = to->received, to->self == id));
    node_send(from, id, DSM_LANE_IO, 0, 8);
    WAIT_FOR(to, to->received == before + 1);
}

static void expect_free(const Variant *variant, Node *worker)
{
    g_autoptr(Node) zero = node_zero(variant);

    expect_link(zero, 1, worker);
}

static void check_keys(const Variant *variant, const DsmKey *zero_key,
                       const DsmKey *worker_key, const char *zero_hears,
                       const char *worker_hears)
{
    Variant wrong = *variant, right = *variant;
    g_autoptr(Node) zero = NULL;
    g_autoptr(Node) worker = NULL;

    wrong.key = zero_key;
    right.key = worker_key;
    zero = node_zero(&wrong);
    worker = node_worker(&right);
    expect_denial(zero, 1, worker, zero_hears);
    WAIT_FOR(worker, strstr(worker->reason, worker_hears));
    expect_free(&right, worker);
}

static void test_wrong_key(const Variant *variant)
{
    DsmKey other = rig_key;

    other.bytes[31] ^= 1;
    check_keys(variant, &other, &rig_key, "wrong key", "wrong key");
}

static void test_missing_key(const Variant *variant)
{
    check_keys(variant, NULL, &rig_key, "has a key", "has no key");
    check_keys(variant, &rig_key, NULL, "has no key", "has a key");
}

static void test_key_required(const Variant *variant)
{
    Variant keyless = { .transport = variant->transport };
    g_autoptr(Node) worker = node_worker(variant);
    g_autoptr(Node) zero = node_zero(&keyless);

    expect_no_listener(&keyless, &worker->address, "key-file");
    expect_denial(zero, 1, worker, "key-file");
}

static void test_other_user(const Variant *variant)
{
    g_autoptr(Node) zero = node_zero(variant);
    g_autoptr(Node) worker = NULL;

    if (geteuid() || seteuid(NOBODY)) {
        g_test_skip("only root can listen as another user");
        return;
    }
    worker = node_worker(variant);
    g_assert_no_errno(seteuid(0));
    if (variant->key) {
        expect_link(zero, 1, worker);
    } else {
        expect_denial(zero, 1, worker, "different users");
    }
}

static void test_taken(const Variant *variant)
{
    g_autoptr(Node) zero = node_zero(variant);
    g_autoptr(Node) second = node_zero(variant);
    g_autoptr(Node) worker = node_worker(variant);

    node_connect(zero, 1, &worker->address);
    expect_denial(second, 1, worker, "serves another guest");
    expect_denial(zero, 2, worker, "list each peer once");
    node_send(zero, 1, DSM_LANE_IO, 0, 8);
    WAIT_FOR(worker, worker->received == 1 && worker->turned_away == 2);
    g_assert_cmpuint(worker->changes[0], ==, 1);
}

static void test_full_mesh(const Variant *variant)
{
    Node *nodes[5] = { node_zero(variant) };
    const DsmNode count = G_N_ELEMENTS(nodes);

    for (DsmNode i = 1; i < count; i++) {
        nodes[i] = node_worker(variant);
        if (i > 1) {
            expect_refusal(nodes[1], i, &nodes[i]->address, 0, "not joined");
        }
        for (DsmNode j = 0; j < i; j++) {
            expect_link(nodes[j], i, nodes[i]);
        }
    }
    for (DsmNode i = 0; i < count; i++) {
        dsm_mesh_close(nodes[i]->mesh, RIG_TIMEOUT);
        node_free(nodes[i]);
        for (DsmNode j = i + 1; j < count; j++) {
            WAIT_FOR(nodes[j], nodes[j]->state[i] == DSM_LINK_CLOSED);
        }
    }
}

typedef struct Late {
    const Variant *variant;
    DsmAddress address;
} Late;

static void *start_late(void *opaque)
{
    Late *late = opaque;

    g_usleep(100000);
    return node_try(late->variant, &late->address, NULL);
}

static void test_late_peer(const Variant *variant)
{
    g_autoptr(Node) zero = node_zero(variant);
    g_autoptr(Node) worker = node_worker(variant);
    Late late = { variant, worker->address };
    GThread *thread;

    expect_no_listener(variant, &late.address, "already in use");
    node_free(worker);
    expect_refusal(zero, 1, &late.address, 50 * DSM_MS, "start a worker");

    thread = g_thread_new("late", start_late, &late);
    node_connect(zero, 1, &late.address);
    worker = g_thread_join(thread);
}

static void test_frozen_peer(const Variant *variant)
{
    g_autoptr(Node) zero = node_zero(variant);
    g_autoptr(Node) worker = node_worker(variant);

    node_pause(worker);
    expect_refusal(zero, 1, &worker->address, 0, "no answer");
    node_resume(worker);
    expect_link(zero, 1, worker);
}

static void test_hosts(const Variant *variant)
{
    /* No resolver is asked: the name is too long for DNS to carry. */
    DsmAddress unknown = { DSM_TRANSPORT_TCP, .port = 7700 };
    DsmAddress foreign = rig_parse("tcp:192.0.2.1:7700");
    g_autoptr(Node) zero = node_zero(variant);
    g_autoptr(Node) worker = node_worker(variant);

    memset(unknown.name, 'x', 255);
    expect_no_listener(variant, &unknown, "unknown host");
    expect_refusal(zero, 1, &unknown, DSM_NEVER, "unknown host");
    expect_no_listener(variant, &foreign, "an address that this host has");

    strcpy(worker->address.name, "localhost");
    expect_link(zero, 1, worker);
}

static void test_ipv6(const Variant *variant)
{
    DsmAddress address = { DSM_TRANSPORT_TCP, "::1" };
    g_autoptr(Node) worker = node_try(variant, &address, NULL);

    if (!worker) {
        g_test_skip("this host has no IPv6 loopback address");
        return;
    }
    expect_free(variant, worker);
    WAIT_FOR(worker, worker->state[0] == DSM_LINK_LOST);
}

static void test_no_rdma_device(const Variant *variant)
{
    DsmAddress address = rig_parse("rdma:192.0.2.1:7700");

    expect_no_listener(variant, &address, "no RDMA device");
}

static void test_socket_file(const Variant *variant)
{
    g_autofree char *folder = g_dir_make_tmp(NULL, NULL);
    g_autofree char *text = g_strconcat("unix:", folder, "/socket", NULL);
    DsmAddress address = rig_parse(text);
    struct stat status;
    Node *worker;

    g_assert_true(g_file_set_contents(address.name, "", 0, NULL));
    expect_no_listener(variant, &address, "not a socket");
    g_assert_no_errno(unlink(address.name));

    g_assert_no_errno(mknod(address.name, S_IFSOCK | 0666, 0));
    worker = node_try(variant, &address, NULL);
    g_assert_nonnull(worker);
    g_assert_no_errno(stat(address.name, &status));
    g_assert_cmpint(status.st_mode, ==, S_IFSOCK | 0600);

    expect_no_listener(variant, &address, "already in use");
    expect_free(variant, worker);
    g_assert_cmpuint(worker->turned_away, ==, 0);
    node_free(worker);
    g_assert_no_errno(rmdir(folder));
    expect_no_listener(variant, &address, "create the directory");
}

/* Callers that hold no key, made from a bare transport. */
typedef struct Strangers {
    Node *host;
    DsmEndpoint target;
    const char *words;
    DsmStream *streams[DSM_MAX_CALLERS + 4];
    unsigned count;
} Strangers;

static DsmEndpoint endpoint_of(Node *worker)
{
    g_autoptr(GArray) found = dsm_endpoint_resolve(&worker->address, NULL);

    return g_array_index(found, DsmEndpoint, 0);
}

static void hang_up_on_reply(void *opaque, bool readable)
{
    DsmStream **stream = opaque;

    if (readable) {
        (*stream)->ops->close(*stream);
        *stream = NULL;
    }
}

static void add_stranger(void *opaque)
{
    Strangers *s = opaque;
    DsmStream **stream = &s->streams[s->count++];

    *stream = dsm_transport_ops(&s->target)->dial(s->host->loop, &s->target,
                                                  NULL);
    (*stream)->ready = hang_up_on_reply;
    (*stream)->opaque = stream;
    if (s->words) {
        struct iovec part = { (void *)s->words, strlen(s->words) };

        g_assert_cmpuint((*stream)->ops->write(*stream, &part, 1), >, 0);
    }
}

static void remove_strangers(void *opaque)
{
    Strangers *s = opaque;

    for (unsigned i = 0; i < s->count; i++) {
        hang_up_on_reply(&s->streams[i], s->streams[i]);
    }
}

static void test_talking_stranger(const Variant *variant)
{
    g_autoptr(Node) zero = node_zero(variant);
    g_autoptr(Node) worker = node_worker(variant);
    Strangers s = { zero, endpoint_of(worker), "GET / HTTP/1.0\r\n\r\n" };

    dsm_loop_call(zero->loop, add_stranger, &s);
    WAIT_FOR(worker, strstr(worker->reason, "not a DVM node"));
    expect_link(zero, 1, worker);
    dsm_loop_call(zero->loop, remove_strangers, &s);
}

static void test_silent_strangers(const Variant *variant)
{
    g_autoptr(Node) zero = node_zero(variant);
    g_autoptr(Node) worker = node_worker(variant);
    Strangers s = { zero, endpoint_of(worker) };

    while (s.count < G_N_ELEMENTS(s.streams)) {
        dsm_loop_call(zero->loop, add_stranger, &s);
    }
    WAIT_FOR(worker, worker->turned_away >= s.count - DSM_MAX_CALLERS);
    expect_link(zero, 1, worker);
    WAIT_FOR(worker, worker->turned_away == s.count);
    g_assert_nonnull(strstr(worker->reason, "in time"));
    dsm_loop_call(zero->loop, remove_strangers, &s);
}

/* A caller that has the key, and a hello of the test's choosing. */
typedef struct Greeting {
    Node *host;
    DsmEndpoint target;
    DsmHello hello;
} Greeting;

static void expect_denied(void *opaque, DsmChannel *channel,
                          const DsmHello *answer, const GError *error)
{
    g_assert_nonnull(error);
    g_assert_true(error->code == DSM_DENIED || error->code == ECANCELED);
}

static void greet(void *opaque)
{
    Greeting *g = opaque;

    g_assert_nonnull(dsm_call_dial(g->host->mesh, &g->target, &g->hello,
                                   RIG_TIMEOUT, expect_denied, NULL, NULL));
}

static void test_bad_hellos(const Variant *variant)
{
    g_autoptr(Node) zero = node_zero(variant);
    g_autoptr(Node) worker = node_worker(variant);
    const DsmHello good = dsm_mesh_make_hello(zero->mesh, 1);
    DsmHello bad[] = { good, good, good, good, good, good };
    GError *error = NULL;

    bad[0].version++;
    bad[1].from = DSM_MAX_NODES;
    bad[2].to = UINT16_MAX;
    bad[3].to = 0;
    bad[4].incarnation = 0;
    bad[5].probe = true;
    for (unsigned i = 0; i < G_N_ELEMENTS(bad); i++) {
        Greeting g = { zero, endpoint_of(worker), bad[i] };

        dsm_loop_call(zero->loop, greet, &g);
        WAIT_FOR(worker, worker->turned_away == i + 1);
        g_assert_nonnull(strstr(worker->reason, i ? "malformed" : "version 2"));
    }
    g_assert_false(dsm_hello_check_answer(&good, &bad[0], &error));
    rig_expect_error(&error, "wire version 2");
    expect_link(zero, 1, worker);
}

/*
 * Root locks memory without limit unless it drops a capability, and the kernel
 * refuses RDMA descriptors that were opened before such a change. So the test
 * runs again in a new process, and only there does this return true.
 */
static bool obey_memlock(void)
{
    struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3 };
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];

    if (!g_test_subprocess()) {
        g_test_trap_subprocess(NULL, 2 * RIG_TIMEOUT / DSM_US,
                               G_TEST_SUBPROCESS_INHERIT_STDERR);
        g_test_trap_assert_passed();
        return false;
    }
    g_assert_no_errno(syscall(SYS_capget, &header, sets));
    sets[0].effective &= ~CAP_TO_MASK(CAP_IPC_LOCK);
    g_assert_no_errno(syscall(SYS_capset, &header, sets));
    return true;
}

static void limit_memlock(rlim_t bytes)
{
    struct rlimit limit;

    getrlimit(RLIMIT_MEMLOCK, &limit);
    limit.rlim_cur = bytes;
    g_assert_no_errno(setrlimit(RLIMIT_MEMLOCK, &limit));
}

static void test_memlock(const Variant *variant)
{
    g_autoptr(Node) zero = NULL;
    Child *workers[RIG_NODES];

    if (!obey_memlock()) {
        return;
    }
    for (DsmNode i = 1; i < RIG_NODES; i++) {
        workers[i] = child_start(variant, true);
    }
    limit_memlock(64 * 1024);
    zero = node_zero(variant);
    expect_refusal(zero, 1, &workers[1]->address, DSM_NEVER, "ulimit -l");

    limit_memlock(8 * 1024 * 1024);
    for (DsmNode i = 1; i < RIG_NODES; i++) {
        node_connect(zero, i, &workers[i]->address);
    }
    for (DsmNode i = 1; i < RIG_NODES; i++) {
        child_kill(workers[i]);
    }
}

static void test_worker_memlock(const Variant *variant)
{
    g_autoptr(Node) zero = NULL;
    g_autoptr(Node) worker = NULL;

    if (!obey_memlock()) {
        return;
    }
    /* Room for one end of the link, which node 0 takes first. */
    limit_memlock(500 * 1024);
    zero = node_zero(variant);
    worker = node_worker(variant);
    expect_refusal(zero, 1, &worker->address, 0, "its memlock limit");
    WAIT_FOR(worker, strstr(worker->reason, "ulimit -l"));
}

int main(int argc, char **argv)
{
    rig_init(&argc, &argv);
    rig_add("/wrong-key", NULL, test_wrong_key);
    rig_add("/missing-key", "unix", test_missing_key);
    rig_add("/key-required", "tcp", test_key_required);
    rig_add("/other-user", "unix*", test_other_user);
    rig_add("/taken", NULL, test_taken);
    rig_add("/full-mesh", NULL, test_full_mesh);
    rig_add("/late-peer", NULL, test_late_peer);
    rig_add("/frozen-peer", NULL, test_frozen_peer);
    rig_add("/hosts", "tcp", test_hosts);
    rig_add("/ipv6", "tcp", test_ipv6);
    rig_add("/no-rdma-device", "tcp", test_no_rdma_device);
    rig_add("/no-rdma-device", "rdma", test_no_rdma_device);
    rig_add("/socket-file", "unix", test_socket_file);
    rig_add("/talking-stranger", "unix*", test_talking_stranger);
    rig_add("/silent-strangers", "tcp", test_silent_strangers);
    rig_add("/silent-strangers", "rdma", test_silent_strangers);
    rig_add("/bad-hellos", "tcp", test_bad_hellos);
    rig_add("/memlock", "rdma", test_memlock);
    rig_add("/worker-memlock", "rdma", test_worker_memlock);
    return g_test_run();
}
