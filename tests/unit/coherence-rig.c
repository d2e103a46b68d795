/*
 * Nodes with coherent memory, all in this process.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <sys/mman.h>
#include <unistd.h>

#include "tests/unit/coherence-rig.h"

#define TIMEOUT_SECONDS 120

typedef struct Case {
    bool with_region;
    void (*test)(void);
} Case;

Node nodes[NODES];
uint32_t region;

static bool receive(void *opaque, DsmNode from, DsmLane lane, int64_t time,
                    const void *data, size_t size)
{
    Node *node = opaque;

    g_assert_true(dsm_coherence_receive(node->coherence, from, data, size));
    return true;
}

static void link_changed(void *opaque, DsmNode id, DsmLinkState state,
                         const char *reason)
{
    g_assert_cmpint(state, !=, DSM_LINK_LOST);
}

static void joined(void *opaque, DsmNode self)
{
    Node *node = opaque;

    dsm_coherence_join(node->coherence, node->mesh, self);
    g_atomic_int_set(&node->joined, true);
}

static int64_t read_clock(void *opaque)
{
    return 0;
}

static void page_lost(void *opaque, uint64_t index)
{
    g_atomic_int_inc(&((Node *)opaque)->losses[index]);
}

static void failed(void *opaque, const char *reason)
{
    g_error("%s", reason);
}

static DsmAddress address_of(DsmNode id)
{
    static char *unique;
    DsmAddress address = { DSM_TRANSPORT_UNIX };

    unique = unique ?: g_uuid_string_random();
    g_snprintf(address.name, sizeof(address.name), "@dsm-test-%s-%u", unique,
               id);
    return address;
}

/* Fails only if this host cannot trap faults. */
static bool start_node(Node *node, DsmNode id, GError **error)
{
    static const DsmCoherenceOps ops = {
        .page_lost = page_lost, .failed = failed
    };
    static const DsmMeshOps mesh_ops = {
        receive, link_changed, joined, NULL, read_clock
    };
    DsmAddress address = address_of(id);
    DsmMeshConfig config = { .listen = id ? &address : NULL };

    *node = (Node) { .id = id, .loop = dsm_loop_new(NULL) };
    node->coherence = dsm_coherence_new(node->loop, &ops, node, error);
    if (!node->coherence) {
        dsm_loop_free(node->loop);
        return false;
    }
    node->mesh = dsm_mesh_new(node->loop, &config, &mesh_ops, node, NULL);
    node->view = mmap(NULL, REGION_SIZE, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    g_assert_true(node->mesh && node->view != MAP_FAILED);
    if (!id) {
        joined(node, 0);
    }
    dsm_loop_start(node->loop);
    return true;
}

static void link_nodes(void)
{
    for (DsmNode from = 0; from < NODES; from++) {
        WAIT_UNTIL(g_atomic_int_get(&nodes[from].joined));
        for (DsmNode to = from + 1; to < NODES; to++) {
            DsmAddress address = address_of(to);
            GError *error = NULL;

            dsm_mesh_connect(nodes[from].mesh, to, &address,
                             TIMEOUT_SECONDS * DSM_SECOND, &error);
            g_assert_no_error(error);
        }
    }
}

static void stop_nodes(void)
{
    for (Node *node = nodes; node < nodes + NODES; node++) {
        dsm_loop_stop(node->loop);
    }
    for (Node *node = nodes; node < nodes + NODES; node++) {
        dsm_coherence_free(node->coherence);
        dsm_mesh_free(node->mesh);
        dsm_loop_free(node->loop);
        munmap(node->view, REGION_SIZE);
    }
}

static void run_case(const void *opaque)
{
    const Case *c = opaque;
    g_autoptr(GError) error = NULL;

    alarm(TIMEOUT_SECONDS);
    if (!start_node(&nodes[0], 0, &error)) {
        g_test_skip(error->message);
        return;
    }
    for (DsmNode id = 1; id < NODES; id++) {
        g_assert_true(start_node(&nodes[id], id, NULL));
    }
    link_nodes();
    region = 0;
    if (c->with_region) {
        rig_add_region(false);
    }
    c->test();
    stop_nodes();
}

void rig_add(const char *path, bool with_region, void (*test)(void))
{
    static Case cases[32];
    static size_t count;

    g_assert(count < G_N_ELEMENTS(cases));
    cases[count] = (Case) { with_region, test };
    g_test_add_data_func(path, &cases[count++], run_case);
}

DsmRegionConfig rig_region_config(Node *node)
{
    static const DsmExtent homes[NODES] = {
        { 0, 0 }, { EXTENT, 1 }, { 2 * EXTENT, 2 }
    };

    return (DsmRegionConfig) {
        .id = region + 1,
        .view = node->view,
        .size = REGION_SIZE,
        .homes = homes,
        .home_count = NODES,
        .opaque = node,
    };
}

void rig_add_region(bool keep_content)
{
    for (Node *node = nodes; node < nodes + NODES; node++) {
        DsmRegionConfig config = rig_region_config(node);
        GError *error = NULL;

        config.home_count = keep_content ? 1 : NODES;
        config.keep_content = keep_content && !node->id;
        dsm_coherence_add_region(node->coherence, &config, &error);
        g_assert_no_error(error);
    }
    region++;
}

void rig_start_threads(GThread *threads[NODES], GThreadFunc func)
{
    for (DsmNode id = 0; id < NODES; id++) {
        threads[id] = g_thread_new("user", func, &nodes[id]);
    }
}

void rig_join_threads(GThread *threads[NODES])
{
    for (DsmNode id = 0; id < NODES; id++) {
        g_thread_join(threads[id]);
    }
}

DsmProtocolStats stats_of(Node *node)
{
    DsmProtocolStats stats;

    dsm_coherence_get_stats(node->coherence, &stats);
    return stats;
}
