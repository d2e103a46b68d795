/*
 * QMP and HMP: our own commands, and stock ones acting on the whole guest.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "qemu/units.h"
#include "cluster.h"

/* One vCPU on each node. */
#define NODES 3
#define STOP_TIME_US 200000

static const char *const counters[] = {
    "read-faults", "write-faults", "misses", "pages-sent", "pages-received",
    "zero-pages", "upgrades", "invalidations", "holds", "messages-sent",
    "messages-received", "bytes-sent", "bytes-received", "interrupts-sent",
    "io-accesses",
};

static uint64_t count(Cluster *cluster, int cpu)
{
    return qtest_readq(cluster->qts, COUNTER_VALUE(cpu));
}

static void expect_counting(Cluster *cluster)
{
    for (int cpu = 0; cpu < NODES; cpu++) {
        uint64_t before = count(cluster, cpu);

        WAIT_UNTIL(count(cluster, cpu) > before);
    }
}

static void set_up(Cluster *cluster, const void *arguments)
{
    *cluster = (Cluster) {
        .workers = NODES - 1, .cpus = NODES, .guest = "counter",
        .arguments = arguments,
    };
    cluster_start(cluster);
    guest_wait("counting", 1);
    expect_counting(cluster);
}

static void tear_down(Cluster *cluster, const void *unused)
{
    cluster_quit(cluster);
}

static void execute(Cluster *cluster, const char *command)
{
    qtest_qmp_assert_success(cluster->qts, "{'execute': %s}", command);
}

static void test_query_dvm(Cluster *cluster, const void *unused)
{
    g_autoptr(QList) nodes = cluster_nodes(cluster);
    QListEntry *entry;
    int id = 0;

    g_assert_cmpint(qlist_size(nodes), ==, NODES);
    QLIST_FOREACH_ENTRY(nodes, entry) {
        QDict *node = qobject_to(QDict, entry->value);

        g_assert_cmpint(qdict_get_int(node, "id"), ==, id);
        g_assert_cmpstr(qdict_get_str(node, "state"), ==, "up");
        g_assert_cmpint(qdict_haskey(node, "address"), ==, id != 0);
        if (id) {
            g_autofree char *address = cluster_address_pattern(cluster, id - 1);

            assert_matches(qdict_get_str(node, "address"), address);
        }
        g_assert_cmpint(qdict_get_int(node, "pid"), ==,
                        id ? cluster->processes[id - 1].pid
                           : qtest_pid(cluster->qts));
        /* Of the guest's 16 GiB, a node holds only what it has touched. */
        g_assert_cmpint(qdict_get_int(node, "resident"), >=, PRIVATE_SIZE / 2);
        g_assert_cmpint(qdict_get_int(node, "resident"), <, 64 * MiB);
        id++;
    }
}

static void test_info_dvm(Cluster *cluster, const void *unused)
{
    g_autofree char *text = qtest_hmp(cluster->qts, "info dvm");

    assert_matches(text, test_engine());
    for (int i = 0; i < cluster->workers; i++) {
        g_autofree char *address = cluster_address_pattern(cluster, i);
        g_autofree char *pid = g_strdup_printf("\\b%d\\b",
                                               cluster->processes[i].pid);

        assert_matches(text, address);
        assert_matches(text, pid);
    }
}

static uint64_t sum_of_buckets(QObject *histogram)
{
    QListEntry *entry;
    uint64_t sum = 0;

    QLIST_FOREACH_ENTRY(qobject_to(QList, histogram), entry) {
        sum += qnum_get_uint(qobject_to(QNum, entry->value));
    }
    return sum;
}

static uint64_t total(Cluster *cluster, const char *name)
{
    uint64_t sum = 0;

    for (int node = 0; node < NODES; node++) {
        sum += cluster_stat(cluster, node, name);
    }
    return sum;
}

static void test_stats(Cluster *cluster, const void *unused)
{
    g_autoptr(QList) stats = cluster_stats(cluster);
    g_autofree char *text = qtest_hmp(cluster->qts, "info stats vm");

    g_assert_cmpint(qlist_size(stats), ==, NODES);
    for (int node = 0; node < NODES; node++) {
        for (int i = 0; i < ARRAY_SIZE(counters); i++) {
            g_assert_nonnull(qobject_to(QNum,
                                        stats_find(stats, node, counters[i])));
            assert_matches(text, counters[i]);
        }
        g_assert_cmpuint(sum_of_buckets(stats_find(stats, node,
                                                   "miss-latency")), >, 0);
        g_assert_cmpuint(cluster_stat(cluster, node, "read-faults"), >, 0);
        g_assert_cmpuint(cluster_stat(cluster, node, "write-faults"), >, 0);
        g_assert_cmpuint(cluster_stat(cluster, node, "misses"), >, 0);
        g_assert_cmpuint(cluster_stat(cluster, node, "messages-sent"), >, 0);
    }
    g_assert_cmpuint(cluster_stat(cluster, 0, "interrupts-sent"), >, 0);

    /* At rest, what was sent has arrived. */
    execute(cluster, "stop");
    WAIT_UNTIL(total(cluster, "pages-sent") ==
               total(cluster, "pages-received"));
    g_assert_cmpuint(total(cluster, "pages-sent") * PAGE_SIZE, <,
                     total(cluster, "bytes-sent"));
}

static void test_stats_filter(Cluster *cluster, const void *unused)
{
    g_autoptr(QList) stats = qmp_list(cluster->qts,
        "{'execute': 'query-stats', 'arguments': {'target': 'vm', "
        "'providers': [{'provider': 'dvm', 'names': ['misses']}]}}");
    QDict *result = list_find(stats, "provider", "dvm");

    g_assert_cmpint(qlist_size(qdict_get_qlist(result, "stats")), ==, 1);
    g_assert_nonnull(stats_find(stats, NODES - 1, "misses"));
}

static void test_stats_schema(Cluster *cluster, const void *unused)
{
    g_autoptr(QList) schemas = qmp_list(cluster->qts,
        "{'execute': 'query-stats-schemas', 'arguments': {'provider': 'dvm'}}");
    QList *stats = qdict_get_qlist(list_find(schemas, "target", "vm"), "stats");
    QDict *latency = list_find(stats, "name", "miss-latency");

    for (int i = 0; i < ARRAY_SIZE(counters); i++) {
        QDict *counter = list_find(stats, "name", counters[i]);

        g_assert_cmpstr(qdict_get_str(counter, "type"), ==, "cumulative");
        g_assert_cmpstr(qdict_get_try_str(counter, "unit"), ==,
                        g_str_has_prefix(counters[i], "bytes") ? "bytes"
                                                               : NULL);
    }
    g_assert_cmpstr(qdict_get_str(latency, "type"), ==, "log2-histogram");
    g_assert_cmpstr(qdict_get_str(latency, "unit"), ==, "seconds");
    g_assert_cmpint(qdict_get_int(latency, "exponent"), ==, -9);
}

static void test_stop_cont(Cluster *cluster, const void *unused)
{
    for (int round = 0; round < 3; round++) {
        uint64_t counts[NODES];

        execute(cluster, "stop");
        for (int cpu = 0; cpu < NODES; cpu++) {
            counts[cpu] = count(cluster, cpu);
        }
        g_usleep(STOP_TIME_US);
        for (int cpu = 0; cpu < NODES; cpu++) {
            g_assert_cmpuint(count(cluster, cpu), ==, counts[cpu]);
        }
        execute(cluster, "cont");
        expect_counting(cluster);
    }
}

static void test_quit_stopped(Cluster *cluster, const void *unused)
{
    g_autoptr(QDict) status = NULL;

    execute(cluster, "stop");
    status = qtest_qmp_assert_success_ref(cluster->qts,
                                          "{'execute': 'query-status'}");
    g_assert_cmpstr(qdict_get_str(status, "status"), ==, "paused");
}

static uint64_t read_register(Cluster *cluster, int cpu, const char *name)
{
    g_autofree char *text = qtest_hmp(cluster->qts, "info registers %d", cpu);
    const char *found = strstr(text, name);

    assert_matches(text, name);
    return g_ascii_strtoull(found + strlen(name), NULL, 16);
}

static void test_reset(Cluster *cluster, const void *unused)
{
    qtest_system_reset(cluster->qts);
    guest_wait("counting", 2);
    expect_counting(cluster);

    execute(cluster, "stop");
    qtest_system_reset(cluster->qts);
    for (int cpu = 0; cpu < NODES; cpu++) {
        g_assert_cmphex(read_register(cluster, cpu, "EIP="), ==, 0xfff0);
    }
    execute(cluster, "cont");
    guest_wait("counting", 3);
    expect_counting(cluster);
}

static void test_registers(Cluster *cluster, const void *unused)
{
    for (int cpu = 0; cpu < NODES; cpu++) {
        uint64_t first = read_register(cluster, cpu, "R12=");

        g_assert_cmphex(read_register(cluster, cpu, "R13="), ==,
                        COUNTER_MARK(cpu));
        WAIT_UNTIL(read_register(cluster, cpu, "R12=") > first);
    }

    execute(cluster, "stop");
    for (int cpu = 0; cpu < NODES; cpu++) {
        uint64_t offset = read_register(cluster, cpu, "RIP=") -
                          COUNTER_LOOP(cpu);
        bool before_store = offset == COUNTER_INCREMENT_SIZE;

        g_assert_cmpuint(offset, <, COUNTER_LOOP_SIZE);
        g_assert_cmpuint(read_register(cluster, cpu, "R12="), ==,
                         count(cluster, cpu) + before_store);
    }
    execute(cluster, "cont");
    expect_counting(cluster);
}

static void test_lapic(Cluster *cluster, const void *unused)
{
    for (int cpu = 0; cpu < NODES; cpu++) {
        g_autofree char *text = qtest_hmp(cluster->qts, "info lapic %d", cpu);
        g_autofree char *tpr = g_strdup_printf("TPR 0x%02x", COUNTER_TPR(cpu));

        assert_matches(text, tpr);
        assert_matches(text, "SPIV\\s+0x000001ff");
    }
}

static void test_nmi(Cluster *cluster, const void *unused)
{
    for (int round = 1; round <= 3; round++) {
        execute(cluster, "inject-nmi");
        for (int cpu = 0; cpu < NODES; cpu++) {
            WAIT_UNTIL(qtest_readq(cluster->qts, COUNTER_NMIS(cpu)) >= round);
        }
        expect_counting(cluster);
        for (int cpu = 0; cpu < NODES; cpu++) {
            g_assert_cmpuint(qtest_readq(cluster->qts, COUNTER_NMIS(cpu)), ==,
                             round);
        }
    }
}

/* The second ROM has the first one's name and address, but not its bytes. */
static void test_hotplug(void)
{
    Cluster cluster = {
        .workers = NODES - 1, .cpus = NODES, .machine = "pc",
        .guest = "hotplug",
    };

    cluster_start(&cluster);
    for (int round = 0; round < HOTPLUG_ROUNDS; round++) {
        char rom[HOTPLUG_ROM_SIZE + 1] = "";

        for (int i = 0; i < HOTPLUG_ROM_SIZE; i++) {
            rom[i] = HOTPLUG_ROM_BYTE(round, i);
        }
        write_text("rom", rom, 0600);
        guest_wait("# plug", round + 1);
        qtest_qmp_device_add(cluster.qts, "pci-testdev", "card",
                             "{'addr': %d, 'romfile': 'rom'}",
                             HOTPLUG_SLOT << 3);
        guest_wait("# unplug", round + 1);
        qtest_qmp_device_del(cluster.qts, "card");
    }
    guest_wait("PASS", 1);
    cluster_quit(&cluster);
}

static void add(const char *path, void (*test)(Cluster *, const void *),
                const char *arguments)
{
    g_test_add(path, Cluster, arguments, set_up, test, tear_down);
}

int main(int argc, char **argv)
{
    harness_init(argc, argv, "-s /monitor/stats/filter -s /monitor/info-dvm "
                 "-s /monitor/stats/schema -s /monitor/quit-stopped");
    add("/monitor/query-dvm", test_query_dvm, "-m 16G");
    add("/monitor/info-dvm", test_info_dvm, NULL);
    add("/monitor/stats/values", test_stats, NULL);
    add("/monitor/stats/filter", test_stats_filter, NULL);
    add("/monitor/stats/schema", test_stats_schema, NULL);
    add("/monitor/stop-cont", test_stop_cont, NULL);
    add("/monitor/quit-stopped", test_quit_stopped, NULL);
    add("/monitor/reset", test_reset, NULL);
    add("/monitor/registers", test_registers, NULL);
    add("/monitor/lapic", test_lapic, NULL);
    add("/monitor/nmi", test_nmi, NULL);
    g_test_add_func("/monitor/hotplug", test_hotplug);
    return g_test_run();
}
