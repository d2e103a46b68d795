/*
 * Starts, questions and ends a cluster for the qtests.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "qapi/error.h"
#include "qobject/qjson.h"
#include "cluster.h"
#include "tiny-guests.h"

#define NODE0_LOG "node0.log"
#define GUEST_LOG "guest.log"

const char *test_engine(void)
{
    return g_getenv("DVM_TEST_ENGINE") ?: "tcg";
}

void cluster_prepare(Cluster *cluster)
{
    const char *rdma = g_getenv("DVM_TEST_RDMA");

    g_assert_cmpint(cluster->workers, <=, MAX_WORKERS);
    write_text("key", TEST_KEY "\n", 0600);
    for (int i = 0; i < cluster->workers; i++) {
        char *address = cluster->addresses[i];
        size_t size = sizeof(cluster->addresses[i]);

        if (cluster->tcp) {
            snprintf(address, size, "tcp:127.0.0.1:%d", reserve_port(false));
        } else if (rdma) {
            /* RDMA has ports of its own, but this keeps tests apart. */
            snprintf(address, size, "rdma:%s:%d", rdma, reserve_port(false));
        } else {
            snprintf(address, size, "unix:worker-%d", i + 1);
        }
    }
}

char *cluster_address_pattern(const Cluster *cluster, int worker)
{
    g_auto(GStrv) parts = g_strsplit(cluster->addresses[worker], ":", 2);

    return g_strdup_printf("%s:(/.*/)?\\Q%s\\E\\b", parts[0], parts[1]);
}

/* The test's own options, with the key if it is needed and they name none. */
static char *with_key(const Cluster *cluster, const char *options)
{
    bool add = cluster->workers &&
               !g_str_has_prefix(cluster->addresses[0], "unix:") &&
               !(options && strstr(options, "key-file="));

    return g_strconcat(add ? ",key-file=key" : "", options, NULL);
}

void cluster_start_workers(Cluster *cluster)
{
    g_autofree char *options = with_key(cluster, cluster->worker_options);

    for (int i = 0; i < cluster->workers; i++) {
        cluster->processes[i] = process_start(NULL, "-accel dvm,listen=%s%s",
                                              cluster->addresses[i], options);
    }
}

static char *node0_arguments(const Cluster *cluster)
{
    g_autofree char *options = with_key(cluster, cluster->options);
    GString *line = g_string_new("-accel dvm");

    if (!strstr(options, "engine=")) {
        g_string_append_printf(line, ",engine=%s", test_engine());
    }
    for (int i = 0; i < cluster->workers; i++) {
        g_string_append_printf(line, ",peer=%s", cluster->addresses[i]);
    }
    if (cluster->local_peers) {
        g_string_append_printf(line, ",local-peers=%d", cluster->local_peers);
    }
    g_string_append_printf(line, "%s -M %s -smp %d -nodefaults -display none "
                           "-serial file:" GUEST_LOG " %s", options,
                           cluster->machine ?: "q35", cluster->cpus ?: 4,
                           cluster->arguments ?: "");
    if (cluster->guest) {
        g_autofree char *folder = g_shell_quote(TINY_GUEST_FOLDER);

        g_string_append_printf(line, " -kernel %s/%s.elf", folder,
                               cluster->guest);
    } else {
        g_string_append(line, " -S");
    }
    return g_string_free(line, false);
}

void cluster_start_node0(Cluster *cluster)
{
    g_autofree char *arguments = node0_arguments(cluster);

    cluster->qts = qtest_initf("%s 2>" NODE0_LOG, arguments);
}

Process cluster_spawn_node0(Cluster *cluster, void (*prepare)(void))
{
    g_autofree char *arguments = node0_arguments(cluster);

    return process_start(prepare, "%s", arguments);
}

void cluster_expect_error(Cluster *cluster, void (*prepare)(void),
                          const char *pattern)
{
    Process node0 = cluster_spawn_node0(cluster, prepare);

    process_expect_error(&node0, pattern);
    for (int i = 0; i < cluster->workers; i++) {
        g_assert_cmpint(process_wait(&cluster->processes[i]), !=, 0);
    }
    harness_sweep();
}

void cluster_start(Cluster *cluster)
{
    cluster_prepare(cluster);
    cluster_start_workers(cluster);
    cluster_start_node0(cluster);
}

void cluster_finish(Cluster *cluster)
{
    for (int i = 0; i < cluster->workers; i++) {
        g_assert_cmpint(process_wait(&cluster->processes[i]), ==, 0);
    }
    harness_sweep();
}

void cluster_quit(Cluster *cluster)
{
    g_autofree char *complaints = NULL;

    qtest_qmp_assert_success(cluster->qts, "{'execute': 'quit'}");
    qtest_wait_qemu(cluster->qts);
    qtest_quit(cluster->qts);
    complaints = read_text(NODE0_LOG);
    g_assert_cmpstr(complaints, ==, "");
    cluster_finish(cluster);
}

static int guest_count(const char *text)
{
    g_autofree char *log = read_text(GUEST_LOG);
    const char *failure = strstr(log, "FAIL");
    int count = 0;

    if (failure && strchr(failure, '\n')) {
        g_error("the guest says: %s", failure);
    }
    for (const char *p = log; (p = strstr(p, text)); p++) {
        count++;
    }
    return count;
}

static bool a_node_has_ended(void)
{
    siginfo_t info = {};

    return waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) || info.si_pid;
}

void guest_wait(const char *text, int count)
{
    WAIT_UNTIL(guest_count(text) >= count || a_node_has_ended());
    if (guest_count(text) < count) {
        g_error("a node ended before the guest printed '%s'", text);
    }
}

QList *qmp_list(QTestState *qts, const char *command)
{
    g_autoptr(QDict) reply = qtest_qmp(qts, "%p",
                                       qobject_from_json(command,
                                                         &error_abort));
    QList *list = qdict_get_qlist(reply, "return");

    g_assert_nonnull(list);
    return qobject_ref(list);
}

QDict *list_find(QList *list, const char *key, const char *value)
{
    QListEntry *entry;

    QLIST_FOREACH_ENTRY(list, entry) {
        QDict *item = qobject_to(QDict, entry->value);

        if (!g_strcmp0(qdict_get_try_str(item, key), value)) {
            return item;
        }
    }
    g_error("no entry has '%s': '%s'", key, value);
}

QList *cluster_nodes(Cluster *cluster)
{
    g_autoptr(QDict) info =
        qtest_qmp_assert_success_ref(cluster->qts, "{'execute': 'query-dvm'}");

    g_assert_cmpstr(qdict_get_str(info, "engine"), ==, test_engine());
    return qobject_ref(qdict_get_qlist(info, "nodes"));
}

QList *cluster_stats(Cluster *cluster)
{
    return qmp_list(cluster->qts, "{'execute': 'query-stats', 'arguments': "
                    "{'target': 'vm', 'providers': [{'provider': 'dvm'}]}}");
}

QObject *stats_find(QList *stats, int node, const char *name)
{
    g_autofree char *path = g_strdup_printf("/machine/dvm/node[%d]", node);
    QDict *result = list_find(stats, "qom-path", path);

    return qdict_get(list_find(qdict_get_qlist(result, "stats"), "name", name),
                     "value");
}

uint64_t cluster_stat(Cluster *cluster, int node, const char *name)
{
    g_autoptr(QList) stats = cluster_stats(cluster);

    return qnum_get_uint(qobject_to(QNum, stats_find(stats, node, name)));
}
