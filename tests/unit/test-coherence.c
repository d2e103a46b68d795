/*
 * Coherent memory as its users see it, on real userfaultfd and real links.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/unit/coherence-rig.h"

#define ROUNDS 500

/* Atomic. */
static int stopping, finished;

static void test_last_write(void)
{
    char bytes[DSM_PAGE_SIZE];

    for (unsigned round = 0; round < 60; round++) {
        unsigned page = g_test_rand_int_range(0, NODES) * EXTENT;

        for (size_t i = 0; i < sizeof(bytes); i++) {
            bytes[i] = round % 5 ? g_test_rand_int() : 0;
        }
        memcpy(word_of(&nodes[g_test_rand_int_range(0, NODES)], page), bytes,
               sizeof(bytes));
        for (Node *node = nodes; node < nodes + NODES; node++) {
            g_assert_cmpmem(word_of(node, page), sizeof(bytes), bytes,
                            sizeof(bytes));
        }
    }
}

static void test_bookkeeping(void)
{
    DsmPage page = dsm_page(region, 0);
    uint64_t version;

    store(&nodes[1], 0, 1);
    version = dsm_coherence_version(nodes[1].coherence, page);
    g_assert_cmpuint(version, >, 0);
    g_assert_cmpuint(stats_of(&nodes[1]).zero_pages, ==, 1);

    g_assert_cmpuint(load(&nodes[2], 0), ==, 1);
    g_assert_cmpuint(dsm_coherence_version(nodes[2].coherence, page), ==,
                     version);
    g_assert_cmpint(g_atomic_int_get(&nodes[1].losses[0]), ==, 0);

    store(&nodes[2], 0, 2);
    g_assert_cmpint(g_atomic_int_get(&nodes[1].losses[0]), ==, 1);
    g_assert_cmpuint(dsm_coherence_version(nodes[1].coherence, page), ==, 0);
    g_assert_cmpuint(dsm_coherence_version(nodes[2].coherence, page), >,
                     version);
    g_assert_cmpuint(stats_of(&nodes[1]).pages_sent, ==, 1);
    g_assert_cmpuint(stats_of(&nodes[2]).pages_received, ==, 1);
    g_assert_cmpuint(stats_of(&nodes[2]).upgrades, ==, 1);
    g_assert_cmpuint(stats_of(&nodes[2]).misses, ==, 2);
}

/* Goes on until the counters have changed hands often. */
static void *count(void *opaque)
{
    Node *node = opaque;
    uint64_t rounds = 0;
    bool done = false;

    while (g_atomic_int_get(&finished) < NODES) {
        for (unsigned page = 0; page < PAGES; page += EXTENT) {
            g_assert_cmpuint(load(node, page), >=, rounds);
            increment(node, page);
        }
        if (++rounds % 64 == 0) {
            g_usleep(1);
        }
        if (!done && stats_of(node).misses >= ROUNDS) {
            done = true;
            g_atomic_int_inc(&finished);
        }
    }
    return GSIZE_TO_POINTER(rounds);
}

static void run_counters(void (*disturb)(Node *node))
{
    GThread *threads[NODES];
    uint64_t total = 0;

    g_atomic_int_set(&finished, 0);
    rig_start_threads(threads, count);
    while (disturb && g_atomic_int_get(&finished) < NODES) {
        disturb(&nodes[g_test_rand_int_range(0, NODES)]);
    }
    for (DsmNode id = 0; id < NODES; id++) {
        total += GPOINTER_TO_SIZE(g_thread_join(threads[id]));
    }
    for (unsigned page = 0; page < PAGES; page += EXTENT) {
        for (Node *node = nodes; node < nodes + NODES; node++) {
            g_assert_cmpuint(load(node, page), ==, total);
        }
    }
}

static void test_counters(void)
{
    run_counters(NULL);
}

static void cut(Node *node)
{
    dsm_mesh_cut(node->mesh, (node->id + 1) % NODES);
    g_usleep(10000);
}

static void test_counters_with_cuts(void)
{
    run_counters(cut);
}

/* Without swap, MADV_PAGEOUT may do nothing. Dropping the PTEs always bites. */
static void reclaim(Node *node)
{
    g_assert_no_errno(madvise(node->view, REGION_SIZE, MADV_PAGEOUT));
    g_assert_no_errno(madvise(node->view, REGION_SIZE, MADV_DONTNEED));
    g_usleep(200);
}

static void test_counters_with_reclaim(void)
{
    run_counters(reclaim);
}

static void test_reclaim(void)
{
    store(&nodes[1], 0, 1);
    reclaim(&nodes[1]);
    increment(&nodes[1], 0);
    g_assert_cmpuint(stats_of(&nodes[1]).misses, ==, 1);

    /* It is write-protected while it has no PTE, and comes back read-only. */
    reclaim(&nodes[1]);
    g_assert_cmpuint(load(&nodes[2], 0), ==, 2);
    g_assert_cmpuint(load(&nodes[1], 0), ==, 2);
    reclaim(&nodes[1]);
    g_assert_cmpuint(load(&nodes[1], 0), ==, 2);
    g_assert_cmpuint(stats_of(&nodes[1]).misses, ==, 1);
    store(&nodes[1], 0, 3);
    g_assert_cmpuint(load(&nodes[2], 0), ==, 3);
}

static void test_system_calls(void)
{
    int ends[2];

    g_assert_no_errno(pipe(ends));
    store(&nodes[0], 0, 42);
    g_assert_cmpint(write(ends[1], word_of(&nodes[1], 0), 8), ==, 8);
    g_assert_cmpint(read(ends[0], word_of(&nodes[2], 9), 8), ==, 8);
    g_assert_cmpuint(load(&nodes[0], 9), ==, 42);
    close(ends[0]);
    close(ends[1]);
}

/* Two pages with different homes count as one, with no atomic operation. */
static void *count_under_pins(void *opaque)
{
    Node *node = opaque;
    uint64_t *low = word_of(node, EXTENT - 1), *high = word_of(node, EXTENT);

    for (unsigned round = 0; round < ROUNDS; round++) {
        void *addresses[] = { round % 2 ? low : high, round % 2 ? high : low };
        DsmPins pins;
        uint64_t value;

        dsm_coherence_pin(node->coherence, &pins, addresses);
        value = *low;
        g_usleep(20);
        g_assert_cmpuint(*high, ==, value);
        *low = *high = value + 1;
        dsm_coherence_unpin(node->coherence, &pins);
    }
    return NULL;
}

static void test_pins(void)
{
    GThread *threads[NODES];

    rig_start_threads(threads, count_under_pins);
    rig_join_threads(threads);
    g_assert_cmpuint(load(&nodes[0], EXTENT), ==, NODES * ROUNDS);
}

static void *read_first_page(void *node)
{
    return GSIZE_TO_POINTER(load(node, 0));
}

static void *pin_first_page(void *opaque)
{
    Node *node = opaque;
    void *addresses[] = { node->view, node->view + 1 };
    DsmPins pins;

    dsm_coherence_pin(node->coherence, &pins, addresses);
    dsm_coherence_unpin(node->coherence, &pins);
    return NULL;
}

/* Node 0 pins the first page, and a thread of node 1 then waits for it. */
static GThread *block(DsmPins *pins, GThreadFunc func)
{
    /* The first is in no region. */
    void *addresses[] = { pins, nodes[0].view };
    GThread *thread;

    dsm_coherence_pin(nodes[0].coherence, pins, addresses);
    g_assert_cmpuint(pins->count, ==, 1);
    store(&nodes[0], 0, 1);
    thread = g_thread_new("blocked", func, &nodes[1]);
    WAIT_UNTIL(stats_of(&nodes[0]).holds);
    return thread;
}

static void test_pin_keeps_readers_out(void)
{
    DsmPins pins;
    GThread *reader = block(&pins, read_first_page);

    g_usleep(20000);
    store(&nodes[0], 0, 2);
    dsm_coherence_unpin(nodes[0].coherence, &pins);
    g_assert_cmpuint(GPOINTER_TO_SIZE(g_thread_join(reader)), ==, 2);
}

static void remove_region(void)
{
    for (DsmNode id = NODES; id--;) {
        dsm_coherence_remove_region(nodes[id].coherence, region);
    }
}

static void abandon(void)
{
    dsm_coherence_abandon(nodes[1].coherence);
}

static void check_release(GThreadFunc waiter, void (*release)(void))
{
    DsmPins pins;
    GThread *thread = block(&pins, waiter);

    release();
    g_assert_null(g_thread_join(thread));
    dsm_coherence_unpin(nodes[0].coherence, &pins);
}

static void test_removal_releases_fault(void)
{
    check_release(read_first_page, remove_region);
}

static void test_removal_releases_pin(void)
{
    check_release(pin_first_page, remove_region);
}

static void test_abandon_releases_fault(void)
{
    check_release(read_first_page, abandon);
}

static void test_abandon_releases_pin(void)
{
    check_release(pin_first_page, abandon);
}

static void *sweep(void *node)
{
    for (unsigned i = 0; !g_atomic_int_get(&stopping); i += 7) {
        increment(node, i % PAGES);
    }
    return NULL;
}

static void test_removal_under_traffic(void)
{
    for (unsigned round = 0; round < 100; round++) {
        uint64_t faults = stats_of(&nodes[round % NODES]).write_faults;
        GThread *threads[NODES];

        rig_add_region(false);
        g_assert_cmpuint(load(&nodes[0], EXTENT), ==, 0);
        g_atomic_int_set(&stopping, false);
        rig_start_threads(threads, sweep);
        WAIT_UNTIL(stats_of(&nodes[round % NODES]).write_faults > faults + 9);
        remove_region();
        g_atomic_int_set(&stopping, true);
        rig_join_threads(threads);
    }
}

static void test_keep_content(void)
{
    nodes[0].view[0] = 1;
    nodes[0].view[REGION_SIZE - 1] = 2;
    memset(word_of(&nodes[0], 10), 3, DSM_PAGE_SIZE);
    store(&nodes[1], 20, 4);
    rig_add_region(true);
    g_assert_cmpuint(dsm_coherence_resident(nodes[0].coherence), ==,
                     3 * DSM_PAGE_SIZE);

    for (DsmNode id = NODES; id--;) {
        g_assert_cmpint(nodes[id].view[0], ==, 1);
        g_assert_cmpint(nodes[id].view[REGION_SIZE - 1], ==, 2);
        g_assert_cmphex(load(&nodes[id], 10), ==, 0x0303030303030303);
        g_assert_cmpuint(load(&nodes[id], 20), ==, 0);
    }
}

/* Far apart and downwards, so that nothing is read ahead. */
static void test_resident(void)
{
    for (int i = 5; i > 0; i--) {
        store(&nodes[1], 30 * i, i);
    }
    g_assert_cmpuint(load(&nodes[2], 30), ==, 1);
    g_assert_cmpuint(dsm_coherence_resident(nodes[0].coherence), ==, 0);
    g_assert_cmpuint(dsm_coherence_resident(nodes[1].coherence), ==,
                     5 * DSM_PAGE_SIZE);
    g_assert_cmpuint(dsm_coherence_resident(nodes[2].coherence), ==,
                     DSM_PAGE_SIZE);
    remove_region();
    g_assert_cmpuint(dsm_coherence_resident(nodes[1].coherence), ==, 0);
}

/* It runs up to the region's last page, and not beyond. */
static void test_read_ahead(void)
{
    for (unsigned page = 0; page < PAGES; page++) {
        store(&nodes[0], page, page + 1);
    }
    for (unsigned page = 0; page < PAGES; page++) {
        g_assert_cmpuint(load(&nodes[1], page), ==, page + 1);
    }
    g_assert_cmpuint(stats_of(&nodes[1]).prefetches, >, 0);
    g_assert_cmpuint(stats_of(&nodes[1]).pages_received, ==, PAGES);
}

typedef struct Offer {
    DsmMessage message;
    char data[DSM_PAGE_SIZE];
    size_t size;
    bool taken;
} Offer;

static void receive_offer(void *opaque)
{
    Offer *offer = opaque;

    offer->taken = dsm_coherence_receive(nodes[0].coherence, 1, offer,
                                         offer->size);
}

static bool offer(DsmMessage message, size_t size)
{
    Offer made = { .message = message, .size = size };

    dsm_loop_call(nodes[0].loop, receive_offer, &made);
    return made.taken;
}

static void test_malformed_messages(void)
{
    const DsmPage page = dsm_page(region, 0), far = page + EXTENT;
    const DsmMessage request = { DSM_REQUEST, DSM_SHARED, .page = page };
    const DsmMessage grant = {
        DSM_GRANT, DSM_MODIFIED, DSM_CONTENT_DATA, .page = page, .version = 9
    };
    const DsmMessage bad[] = {
        { DSM_MESSAGE_TYPE_COUNT, DSM_SHARED, .page = page },
        { DSM_REQUEST, DSM_INVALID, .page = page },
        { DSM_REQUEST, DSM_MODIFIED + 1, .page = page },
        { DSM_REQUEST, DSM_SHARED, .page = page, .version = 9 },
        { DSM_REQUEST, DSM_SHARED, .page = page + PAGES },
        { DSM_REQUEST, DSM_SHARED, .page = dsm_page(region + 1, 0) },
        /* To a node that is not the home, and from one that is not. */
        { DSM_REQUEST, DSM_SHARED, .page = far },
        { DSM_FORWARD, DSM_MODIFIED, .requester = 2, .page = page, 1 },
        /* About a copy that the node has not got, or not asked for. */
        { DSM_FORWARD, DSM_SHARED, .requester = 2, .page = far, 1 },
        { DSM_INVALIDATE, .requester = 2, .page = far, 1 },
        { DSM_ACK, .page = page, 1 },
        grant,
    };

    store(&nodes[0], 0, 7);
    for (size_t i = 0; i < G_N_ELEMENTS(bad); i++) {
        g_assert_false(offer(bad[i], sizeof(DsmMessage)));
    }
    g_assert_false(offer(request, 0));
    g_assert_false(offer(request, sizeof(request) - 1));
    g_assert_false(offer(request, sizeof(request) + 8));
    g_assert_false(offer(grant, sizeof(grant) + DSM_PAGE_SIZE));
    g_assert_cmpuint(load(&nodes[2], 0), ==, 7);

    /* A message may be late for its region. */
    remove_region();
    g_assert_true(offer(request, sizeof(request)));
}

static void test_malformed_regions(void)
{
    static const DsmExtent gap[] = { { 1, 0 } };
    static const DsmExtent stranger[] = { { 0, DSM_MAX_NODES } };
    static const DsmExtent unsorted[NODES] = { { 0, 0 }, { 9, 1 }, { 8, 2 } };
    DsmRegionConfig bad[6];

    for (size_t i = 0; i < G_N_ELEMENTS(bad); i++) {
        bad[i] = rig_region_config(&nodes[0]);
    }
    bad[0].id = region;
    bad[1].id = DSM_MAX_REGIONS;
    bad[2].home_count = 0;
    bad[3].homes = unsorted;
    bad[4].homes = gap;
    bad[5].homes = stranger;
    bad[4].home_count = bad[5].home_count = 1;

    store(&nodes[0], 0, 7);
    for (size_t i = 0; i < G_N_ELEMENTS(bad); i++) {
        g_autoptr(GError) error = NULL;

        g_assert_false(dsm_coherence_add_region(nodes[0].coherence, &bad[i],
                                                &error));
        g_assert_nonnull(error);
    }
    g_assert_cmpuint(load(&nodes[1], 0), ==, 7);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    rig_add("/last-write", true, test_last_write);
    rig_add("/bookkeeping", true, test_bookkeeping);
    rig_add("/system-calls", true, test_system_calls);
    rig_add("/counters/plain", true, test_counters);
    rig_add("/counters/cuts", true, test_counters_with_cuts);
    rig_add("/counters/reclaim", true, test_counters_with_reclaim);
    rig_add("/reclaim", true, test_reclaim);
    rig_add("/pins/counter", true, test_pins);
    rig_add("/pins/keep-readers-out", true, test_pin_keeps_readers_out);
    rig_add("/removal/releases-fault", true, test_removal_releases_fault);
    rig_add("/removal/releases-pin", true, test_removal_releases_pin);
    rig_add("/removal/under-traffic", false, test_removal_under_traffic);
    rig_add("/abandon/releases-fault", true, test_abandon_releases_fault);
    rig_add("/abandon/releases-pin", true, test_abandon_releases_pin);
    rig_add("/keep-content", false, test_keep_content);
    rig_add("/resident", true, test_resident);
    rig_add("/read-ahead", true, test_read_ahead);
    rig_add("/malformed/messages", true, test_malformed_messages);
    rig_add("/malformed/regions", true, test_malformed_regions);
    return g_test_run();
}
