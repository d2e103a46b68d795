/*
 * What each kind of miss costs, in messages and in pages of data.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <string.h>

#include "tests/sim/cluster.h"
#include "tests/sim/events.h"

/* Node 0 is the page's home. */
typedef struct Flow {
    const char *name;
    /*
     * A letter and a node for each access: r reads, w writes, z writes zeros,
     * p prefetches. Only the last is counted.
     */
    const char *accesses;
    unsigned messages;
    unsigned with_data;
} Flow;

static const Flow flows[] = {
    { "/first-touch/read-at-home", "r0", 0, 0 },
    { "/first-touch/write-at-home", "w0", 0, 0 },
    { "/first-touch/elsewhere", "r1", 2, 0 },
    { "/first-touch/read-may-write", "r1 w1", 0, 0 },
    { "/read/from-home", "w0 r1", 2, 1 },
    { "/read/by-home", "w1 r0", 2, 1 },
    { "/read/third-node", "w1 r2", 3, 1 },
    { "/read/second-reader", "w1 r2 r3", 3, 1 },
    { "/read/writer-keeps-a-copy", "w1 r2 r1", 0, 0 },
    { "/read/prefetched", "w1 p2 r2", 0, 0 },
    { "/write/from-home", "w0 w1", 2, 1 },
    { "/write/by-home", "w1 w0", 2, 1 },
    { "/write/third-node", "w1 w2", 3, 1 },
    { "/write/two-more-per-sharer", "w1 r2 r3 w4", 7, 1 },
    { "/write/sharers-out-of-line", "w1 r30 r31 r64 r255 w4", 11, 1 },
    { "/upgrade/from-home", "w0 r1 w1", 2, 0 },
    { "/upgrade/third-node", "w1 r2 w2", 3, 0 },
    { "/upgrade/keeper-at-home", "w0 r1 w0", 2, 0 },
    { "/upgrade/keeper-elsewhere", "w1 r2 w1", 4, 0 },
    { "/zero-page/never-written", "r1 r2", 3, 0 },
    { "/zero-page/cleared", "w2 z1 w2", 3, 0 },
};

static void access_page(Cluster *cluster, const char *access)
{
    DsmNode node = g_ascii_strtoull(access + 1, NULL, 10);
    DsmState state = strchr("wz", *access) ? DSM_MODIFIED : DSM_SHARED;

    if (*access == 'p') {
        cluster_prefetch(cluster, node, 0, state);
    } else if (cluster_state(cluster, node, 0) < state) {
        cluster_fault(cluster, node, 0, state);
    }
    events_run();
    g_assert_cmpint(cluster_state(cluster, node, 0), >=, state);
    if (state == DSM_MODIFIED) {
        cluster_write(cluster, node, 0, *access == 'z' ? 0 : node + 1);
    }
}

static void test_flow(const void *opaque)
{
    const Flow *flow = opaque;
    g_auto(GStrv) accesses = g_strsplit(flow->accesses, " ", 0);
    NetworkConfig config = network_config(DSM_MAX_NODES);
    Cluster *cluster;

    events_reset(1);
    cluster = cluster_new(&config, 1);
    for (char **access = accesses; *access; access++) {
        cluster->messages = cluster->messages_with_data = 0;
        access_page(cluster, *access);
    }
    g_assert_cmpuint(cluster->messages, ==, flow->messages);
    g_assert_cmpuint(cluster->messages_with_data, ==, flow->with_data);
    cluster_free(cluster);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(flows); i++) {
        g_test_add_data_func(flows[i].name, &flows[i], test_flow);
    }
    return g_test_run();
}
