/*
 * How a cluster forms and ends: placement, transports, keys, late workers, and
 * the end of node 0.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "qobject/qjson.h"
#include "cluster.h"

typedef struct Placement {
    const char *name;
    /* The vCPUs of each node. */
    const char *expected;
    Cluster cluster;
} Placement;

static const Placement placements[] = {
    { "one-node", "[0, 1]", { .cpus = 2 } },
    { "even", "[0, 1][2, 3]", { .workers = 1 } },
    { "remainder", "[0, 1, 2][3, 4]", { .workers = 1, .cpus = 5 } },
    { "more-nodes-than-vcpus", "[0][1][]", { .workers = 2, .cpus = 2 } },
    { "node0-limit", "[0][1, 2, 3][4, 5]",
      { .workers = 2, .cpus = 6, .options = ",cpu-limit=1" } },
    { "worker-limit", "[0, 1, 2][3]",
      { .workers = 1, .worker_options = ",cpu-limit=1" } },
    { "node0-without-vcpus", "[][0, 1, 2, 3]",
      { .workers = 1, .options = ",cpu-limit=0" } },
    { "worker-without-vcpus", "[0, 1, 2, 3][]",
      { .workers = 1, .worker_options = ",cpu-limit=0" } },
    { "local-peers", "[0, 1][2][3]", { .local_peers = 2 } },
    { "16-nodes", "[0][1][2][3][4][5][6][7][8][9][10][11][12][13][14][15]",
      { .local_peers = 15, .cpus = 16 } },
};

static void test_placement(const void *opaque)
{
    const Placement *placement = opaque;
    Cluster cluster = placement->cluster;
    g_autoptr(GString) found = g_string_new("");
    g_autoptr(QList) nodes = NULL;
    QListEntry *entry;

    cluster_start(&cluster);
    nodes = cluster_nodes(&cluster);
    QLIST_FOREACH_ENTRY(nodes, entry) {
        QDict *node = qobject_to(QDict, entry->value);
        g_autoptr(GString) cpus = qobject_to_json(qdict_get(node, "cpus"));

        g_string_append(found, cpus->str);
    }
    g_assert_cmpstr(found->str, ==, placement->expected);
    cluster_quit(&cluster);
}

typedef struct Run {
    const char *name;
    Cluster cluster;
} Run;

static const Run runs[] = {
    { "tcp", { .workers = 2, .tcp = true } },
    { "tcp-encrypt-off", { .workers = 2, .tcp = true, .options = ",encrypt=off",
                           .worker_options = ",encrypt=off" } },
    { "with-key", { .workers = 1, .options = ",key-file=key",
                    .worker_options = ",key-file=key" } },
    { "local-peers", { .local_peers = 2 } },
    { "local-peers-and-peer", { .workers = 1, .local_peers = 1 } },
    { "local-peers-and-tcp", { .workers = 1, .local_peers = 1, .tcp = true } },
    { "odd-ram-size", { .workers = 2, .arguments = "-m 100008k" } },
};

/* In this guest, pages pass between every two nodes. */
static void test_run(const void *opaque)
{
    Cluster cluster = ((const Run *)opaque)->cluster;
    int nodes = 1 + cluster.workers + cluster.local_peers;

    cluster.guest = "smp";
    cluster.cpus = nodes;
    cluster_start(&cluster);
    guest_wait("PASS", 1);
    for (int i = 0; i < nodes; i++) {
        g_assert_cmpuint(cluster_stat(&cluster, i, "pages-sent"), >, 0);
    }
    cluster_quit(&cluster);
}

static void test_key_forms(void)
{
    g_autofree char *upper = g_ascii_strup(TEST_KEY "\n", -1);
    const char *forms[] = { TEST_KEY, TEST_KEY "\r\n", upper };

    for (int i = 0; i < ARRAY_SIZE(forms); i++) {
        Cluster cluster = {
            .workers = 1, .tcp = true, .options = ",key-file=other",
        };

        write_text("other", forms[i], 0400);
        cluster_start(&cluster);
        cluster_quit(&cluster);
    }
}

static void test_late_worker(const void *tcp)
{
    Cluster cluster = {
        .workers = 1, .tcp = tcp, .cpus = 2, .guest = "smp",
        .arguments = "-device isa-debug-exit -chardev file,id=up,path=up",
    };
    Process node0;

    cluster_prepare(&cluster);
    node0 = cluster_spawn_node0(&cluster, NULL);
    /* Character devices open just before the accelerator starts. */
    WAIT_UNTIL(g_file_test("up", G_FILE_TEST_EXISTS));
    g_usleep(G_USEC_PER_SEC);
    g_assert_false(process_has_ended(&node0));
    cluster_start_workers(&cluster);
    g_assert_cmpint(process_wait(&node0), ==, TINY_PASSED);
    cluster_finish(&cluster);
}

/* It says why when it picks TCG, and nothing when it picks KVM. */
static void test_engine_auto(void)
{
    Cluster cluster = { .workers = 1, .options = ",engine=auto" };
    g_autoptr(QDict) info = NULL;
    g_autofree char *output = NULL;

    cluster_start(&cluster);
    info = qtest_qmp_assert_success_ref(cluster.qts,
                                        "{'execute': 'query-dvm'}");
    output = read_text("node0.log");
    if (g_str_equal(qdict_get_str(info, "engine"), "kvm")) {
        g_assert_cmpstr(output, ==, "");
    } else {
        g_assert_cmpstr(test_engine(), ==, "tcg");
        assert_matches(output, "^(?=.*TCG)(?=.*(KVM|VMX|SVM)).*\n\\z");
    }
    qtest_quit(cluster.qts);
    cluster_finish(&cluster);
}

static void test_node0_signalled(const void *opaque)
{
    int signal = GPOINTER_TO_INT(opaque);
    Cluster cluster = {
        .workers = 1, .local_peers = 1, .cpus = 3, .guest = "counter",
    };
    Process node0;

    cluster_prepare(&cluster);
    cluster_start_workers(&cluster);
    node0 = cluster_spawn_node0(&cluster, NULL);
    guest_wait("counting", 1);
    if (signal == SIGKILL) {
        process_kill(&node0, signal);
        process_expect_error(&cluster.processes[0], "node 0");
        g_assert_cmpint(orphan_wait(), >, 0);
        harness_sweep();
    } else {
        g_assert_no_errno(kill(node0.pid, signal));
        g_assert_cmpint(process_wait(&node0), ==, 0);
        cluster_finish(&cluster);
    }
}

/* A worker that nobody has joined is no harder to end than any QEMU. */
static void test_idle_worker_signalled(void)
{
    Process worker = process_start(NULL, "-accel dvm,listen=unix:idle");

    WAIT_UNTIL(g_file_test("idle", G_FILE_TEST_EXISTS));
    process_kill(&worker, SIGTERM);
    harness_sweep();
}

int main(int argc, char **argv)
{
    harness_init(argc, argv, "-p /join/run/local-peers-and-peer -p /join/end "
                 "-p /join/late-worker/default -p /join/engine-auto");
    ADD_TABLE("/join/placement", placements, test_placement);
    ADD_TABLE("/join/run", runs, test_run);
    g_test_add_func("/join/key-forms", test_key_forms);
    g_test_add_func("/join/engine-auto", test_engine_auto);
    g_test_add_data_func("/join/late-worker/default", NULL, test_late_worker);
    g_test_add_data_func("/join/late-worker/tcp", "tcp", test_late_worker);
    g_test_add_data_func("/join/end/sigterm", GINT_TO_POINTER(SIGTERM),
                         test_node0_signalled);
    g_test_add_data_func("/join/end/sigkill", GINT_TO_POINTER(SIGKILL),
                         test_node0_signalled);
    g_test_add_func("/join/end/idle-worker", test_idle_worker_signalled);
    return g_test_run();
}
