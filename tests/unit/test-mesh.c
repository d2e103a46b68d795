/*
 * Traffic on real connections, and what happens when they or their nodes end.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <inttypes.h>
#include <signal.h>
#include <string.h>

#include "tests/unit/mesh-rig.h"

#define THREADS 4
#define CUTS 100

typedef struct Pair {
    Node *zero;
    Node *worker;
} Pair;

static Pair pair_new(const Variant *variant)
{
    Pair pair = { node_zero(variant), node_worker(variant) };

    node_connect(pair.zero, 1, &pair.worker->address);
    WAIT_FOR(pair.worker, pair.worker->state[0] == DSM_LINK_UP);
    return pair;
}

static void pair_clear(Pair *pair)
{
    g_clear_pointer(&pair->zero, node_free);
    g_clear_pointer(&pair->worker, node_free);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Pair, pair_clear)

/* Mostly small, often a page, and now and then of any size. */
static size_t random_size(GRand *random)
{
    int dice = g_rand_int_range(random, 0, 100);

    return dice < 2 ? g_rand_int_range(random, 8, DSM_MAX_MESSAGE + 1) :
           dice < 20 ? DSM_PAGE_SIZE + 32 : g_rand_int_range(random, 8, 100);
}

static void send_mixture(Node *node, DsmNode to, unsigned flow, unsigned count,
                         GRand *random)
{
    for (unsigned i = 0; i < count; i++) {
        node_send(node, to, g_rand_int_range(random, 0, DSM_LANE_COUNT), flow,
                  random_size(random));
    }
}

static void test_sizes(const Variant *variant)
{
    static const size_t sizes[] = {
        8, 9, 15, 16, 4096, 4324, 4325, 16360, 16361, 65535, DSM_MAX_MESSAGE
    };
    g_auto(Pair) p = pair_new(variant);
    DsmMeshStats stats;
    size_t bytes = 0;

    WAIT_FOR(p.worker, p.worker->self == 1);
    for (unsigned i = 0; i < G_N_ELEMENTS(sizes); i++) {
        node_send(p.zero, 1, i % DSM_LANE_COUNT, 0, sizes[i]);
        bytes += sizes[i];
        WAIT_FOR(p.worker, p.worker->received == i + 1);
    }
    /* There is no such link. */
    node_send(p.zero, 7, DSM_LANE_IO, 0, 8);

    dsm_mesh_get_stats(p.zero->mesh, &stats);
    g_assert_cmpuint(stats.messages_sent, ==, G_N_ELEMENTS(sizes));
    g_assert_cmpuint(stats.bytes_sent, ==, bytes);
    dsm_mesh_get_stats(p.worker->mesh, &stats);
    g_assert_cmpuint(stats.messages_received, ==, G_N_ELEMENTS(sizes));
    g_assert_cmpuint(stats.bytes_received, ==, bytes);
}

typedef struct Sender {
    Node *node;
    DsmNode to;
    unsigned flow;
    unsigned count;
    uint32_t seed;
} Sender;

static void *run_sender(void *opaque)
{
    Sender *s = opaque;
    g_autoptr(GRand) random = g_rand_new_with_seed(s->seed);

    send_mixture(s->node, s->to, s->flow, s->count, random);
    return NULL;
}

/* Each round races senders on both nodes with each other, and with a cut. */
static void run_rounds(Pair *p, unsigned rounds, unsigned count, bool cut)
{
    Node *nodes[] = { p->zero, p->worker };

    for (unsigned round = 1; round <= rounds; round++) {
        Sender senders[THREADS];
        GThread *threads[THREADS];
        int cutter = g_test_rand_int_range(0, 2);

        for (int i = 0; i < THREADS; i++) {
            senders[i] = (Sender) {
                nodes[i % 2], !(i % 2), i, count, g_test_rand_int()
            };
            threads[i] = g_thread_new("sender", run_sender, &senders[i]);
        }
        if (cut) {
            g_usleep(g_test_rand_int_range(0, 500));
            dsm_mesh_cut(nodes[cutter]->mesh, !cutter);
        }
        for (int i = 0; i < THREADS; i++) {
            g_thread_join(threads[i]);
        }
        /* These come after the cut, so the link has healed when they arrive. */
        for (int i = 0; i < 2; i++) {
            node_send(nodes[i], !i, DSM_LANE_IO, THREADS, 8);
        }
        for (int i = 0; i < 2; i++) {
            WAIT_FOR(nodes[i],
                     nodes[i]->received == round * (count * THREADS / 2 + 1));
        }
    }
}

static void test_threads(const Variant *variant)
{
    g_auto(Pair) p = pair_new(variant);

    run_rounds(&p, 1, 5000, false);
}

static void test_cuts(const Variant *variant)
{
    g_auto(Pair) p = pair_new(variant);
    DsmMeshStats stats;

    run_rounds(&p, CUTS, 40, true);
    dsm_mesh_get_stats(p.zero->mesh, &stats);
    g_assert_cmpuint(stats.reconnects, >=, CUTS);
}

static uint64_t record_number(gnutls_session_t session, bool read)
{
    uint64_t number;

    gnutls_record_get_state(session, read, NULL, NULL, NULL, (void *)&number);
    return GUINT64_FROM_BE(number);
}

/* With both nodes paused. Fails while a heartbeat is on its way. */
static bool skip_records(Node *from, DsmNode id, Node *to, uint64_t number)
{
    gnutls_session_t writer = from->mesh->peers[id]->channel->session;
    gnutls_session_t reader = to->mesh->peers[!id]->channel->session;

    if (record_number(writer, false) != record_number(reader, true)) {
        return false;
    }
    number = GUINT64_TO_BE(number);
    gnutls_record_set_state(writer, false, (void *)&number);
    gnutls_record_set_state(reader, true, (void *)&number);
    return true;
}

/* GnuTLS changes keys after 2^24 records, which a guest reaches in minutes. */
static void test_key_update(const Variant *variant)
{
    const uint64_t near = (1 << 24) - 10;
    g_auto(Pair) p = pair_new(variant);
    DsmMeshStats stats;
    bool skipped = false;

    for (int tries = 0; !skipped; tries++) {
        g_assert_cmpint(tries, <, 10000);
        node_pause(p.zero);
        node_pause(p.worker);
        skipped = skip_records(p.zero, 1, p.worker, near) &&
                  skip_records(p.worker, 0, p.zero, near);
        node_resume(p.zero);
        node_resume(p.worker);
    }
    run_rounds(&p, 20, 40, false);

    dsm_mesh_get_stats(p.zero->mesh, &stats);
    g_assert_cmpuint(stats.reconnects, ==, 0);
    node_pause(p.zero);
    g_assert_cmpuint(record_number(p.zero->mesh->peers[1]->channel->session,
                                   true), <, near);
    node_resume(p.zero);
}

static void test_back_pressure(const Variant *variant)
{
    const unsigned count = 500, size = 8192;
    const unsigned window = dsm_link_windows[DSM_LANE_BULK];
    g_auto(Pair) p = pair_new(variant);

    node_pause(p.worker);
    for (unsigned i = 0; i < count; i++) {
        node_send(p.zero, 1, DSM_LANE_BULK, 0, size);
    }
    node_send(p.zero, 1, DSM_LANE_REPLY, 0, DSM_PAGE_SIZE);
    g_assert_cmpuint(dsm_mesh_backlog(p.zero->mesh, 1, DSM_LANE_BULK), >=,
                     count * size - window);
    node_resume(p.worker);

    WAIT_FOR(p.worker, p.worker->received == count + 1);
    g_assert_cmpuint(p.worker->bulk_before, <=, window / size);
    g_assert_cmpuint(dsm_mesh_backlog(p.zero->mesh, 1, DSM_LANE_BULK), ==, 0);
}

static void check_goodbye(const Variant *variant, bool from_zero, bool cut)
{
    g_auto(Pair) p = pair_new(variant);
    g_autoptr(GRand) random = g_rand_new_with_seed(g_test_rand_int());
    Node *leaver = from_zero ? p.zero : p.worker;
    Node *stayer = from_zero ? p.worker : p.zero;

    send_mixture(leaver, from_zero, 0, 2000, random);
    if (cut) {
        dsm_mesh_cut(leaver->mesh, from_zero);
    }
    dsm_mesh_close(leaver->mesh, RIG_TIMEOUT);
    WAIT_FOR(stayer, stayer->state[!from_zero] == DSM_LINK_CLOSED);
    g_assert_cmpuint(stayer->received, ==, 2000);
}

static void test_goodbye(const Variant *variant)
{
    for (int i = 0; i < 4; i++) {
        check_goodbye(variant, i & 1, i & 2);
    }
}

static void *run_close(void *opaque)
{
    dsm_mesh_close(opaque, DSM_NEVER);
    return NULL;
}

static void test_crossed_goodbyes(const Variant *variant)
{
    for (int i = 0; i < 10; i++) {
        g_auto(Pair) p = pair_new(variant);
        GThread *thread = g_thread_new("close", run_close, p.worker->mesh);

        run_close(p.zero->mesh);
        g_thread_join(thread);
        g_assert_cmpint(p.zero->state[1], !=, DSM_LINK_LOST);
        g_assert_cmpint(p.worker->state[0], !=, DSM_LINK_LOST);
    }
}

static void test_unanswered_goodbye(const Variant *variant)
{
    g_auto(Pair) p = pair_new(variant);

    node_pause(p.worker);
    node_send(p.zero, 1, DSM_LANE_IO, 0, 8);
    dsm_mesh_close(p.zero->mesh, 200 * DSM_MS);
    node_resume(p.worker);
    WAIT_FOR(p.worker, p.worker->state[0] == DSM_LINK_CLOSED);
    g_assert_cmpuint(p.worker->received, ==, 1);
}

static void expect_lost(Node *node, DsmNode id, const char *words)
{
    WAIT_FOR(node, node->state[id] == DSM_LINK_LOST);
    g_assert_nonnull(strstr(node->reason, words));
}

static void kill_and_expect_lost(Child *child, Node *node, DsmNode id)
{
    int64_t start;

    node_send(node, id, DSM_LANE_IO, 0, 8);
    WAIT_FOR(node, node->expected[id][DSM_LANE_IO][0] == 1);
    start = dsm_now();
    child_kill(child);
    expect_lost(node, id, "gone");
    g_test_message("lost after %" PRId64 " ms", (dsm_now() - start) / DSM_MS);
}

static void test_kill_zero(const Variant *variant)
{
    g_autoptr(Node) worker = node_worker(variant);
    Child *zero = child_start(variant, false);

    child_connect(zero, 1, &worker->address);
    WAIT_FOR(worker, worker->state[0] == DSM_LINK_UP);
    kill_and_expect_lost(zero, worker, 0);
}

static void test_kill_worker(const Variant *variant)
{
    g_autoptr(Node) zero = node_zero(variant);
    Child *worker = child_start(variant, true);

    node_connect(zero, 1, &worker->address);
    kill_and_expect_lost(worker, zero, 1);
}

/* The worker that dies has dialled from another transport than it is on. */
static void test_kill_between_workers(const Variant *variant)
{
    Variant other = { "tcp", DSM_TRANSPORT_TCP, &rig_key, true };
    Variant keyed = *variant;
    g_autoptr(Node) zero = node_zero(&other);
    g_autoptr(Node) worker = NULL;
    Child *child;

    keyed.key = &rig_key;
    worker = node_worker(&keyed);
    if (variant->transport == DSM_TRANSPORT_TCP) {
        other.name = "unix-key";
    }
    child = child_start(&other, true);
    node_connect(zero, 1, &worker->address);
    node_connect(zero, 2, &child->address);
    child_connect(child, 1, &worker->address);
    WAIT_FOR(worker, worker->state[2] == DSM_LINK_UP);

    kill_and_expect_lost(child, worker, 2);
    expect_lost(zero, 2, "gone");
    WAIT_FOR(worker, worker->state[0] == DSM_LINK_UP);
}

static void test_new_incarnation(const Variant *variant)
{
    g_auto(Pair) p = pair_new(variant);
    g_autoptr(Node) next = node_zero(variant);
    DsmAddress address = p.worker->address;

    node_pause(p.zero);
    node_free(p.worker);
    p.worker = node_try(variant, &address, NULL);
    g_assert_nonnull(p.worker);
    node_resume(p.zero);
    expect_lost(p.zero, 1, "new process");

    node_connect(next, 3, &address);
    WAIT_FOR(p.worker, p.worker->self == 3);
}

static void test_fence(const Variant *variant)
{
    g_auto(Pair) p = pair_new(variant);

    dsm_mesh_fence(p.zero->mesh, 1);
    expect_lost(p.zero, 1, "fenced");
    expect_lost(p.worker, 0, "given up");
}

static void test_malformed(const Variant *variant)
{
    g_auto(Pair) p = pair_new(variant);

    node_pause(p.worker);
    p.worker->objects = true;
    node_send(p.zero, 1, DSM_LANE_IO, 0, 8);
    node_send(p.zero, 1, DSM_LANE_IO, 0, 8);
    node_resume(p.worker);
    expect_lost(p.worker, 0, "malformed");
    expect_lost(p.zero, 1, "given up");
    g_assert_cmpuint(p.worker->received, ==, 1);
}

/* One node freezes, as node 0 and as a worker, while an idle link stays up. */
static void test_silence(const Variant *variant)
{
    g_auto(Pair) p = pair_new(variant);
    g_autoptr(Node) orphan = node_worker(variant);
    g_autoptr(Child) zero = child_start(variant, false);
    g_autoptr(Child) worker = child_start(variant, true);

    child_connect(zero, 1, &orphan->address);
    node_connect(p.zero, 2, &worker->address);
    WAIT_FOR(orphan, orphan->state[0] == DSM_LINK_UP);
    kill(zero->pid, SIGSTOP);
    kill(worker->pid, SIGSTOP);
    WAIT_FOR(orphan, orphan->state[0] == DSM_LINK_RECONNECTING);
    WAIT_FOR(p.zero, p.zero->state[2] == DSM_LINK_RECONNECTING);

    node_send(orphan, 0, DSM_LANE_IO, 0, 8);
    node_send(p.zero, 2, DSM_LANE_IO, 0, 8);
    kill(zero->pid, SIGCONT);
    kill(worker->pid, SIGCONT);
    WAIT_FOR(orphan, orphan->received == 1);
    WAIT_FOR(p.zero, p.zero->received == 1 && p.zero->changes[1] == 1);
    WAIT_FOR(p.worker, p.worker->changes[0] == 1);
}

int main(int argc, char **argv)
{
    rig_init(&argc, &argv);
    rig_add("/sizes", "*", test_sizes);
    rig_add("/threads", "*", test_threads);
    rig_add("/cuts", "*", test_cuts);
    rig_add("/key-update", "tcp", test_key_update);
    rig_add("/back-pressure", "*", test_back_pressure);
    rig_add("/goodbye", "*", test_goodbye);
    rig_add("/crossed-goodbyes", NULL, test_crossed_goodbyes);
    rig_add("/unanswered-goodbye", NULL, test_unanswered_goodbye);
    rig_add("/kill-zero", NULL, test_kill_zero);
    rig_add("/kill-worker", NULL, test_kill_worker);
    rig_add("/kill-between-workers", NULL, test_kill_between_workers);
    rig_add("/new-incarnation", NULL, test_new_incarnation);
    rig_add("/fence", NULL, test_fence);
    rig_add("/malformed", NULL, test_malformed);
    rig_add("/silence", NULL, test_silence);
    return g_test_run();
}
