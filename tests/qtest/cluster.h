/*
 * A cluster for the qtests: node 0 under libqtest, workers as processes.
 *
 * DVM_TEST_ENGINE is tcg (the default) or kvm. Nodes talk over unix sockets, or
 * over RDMA if DVM_TEST_RDMA has the IP address of a local RDMA interface.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef DVM_QTEST_CLUSTER_H
#define DVM_QTEST_CLUSTER_H

#include "libqtest.h"
#include "qobject/qdict.h"
#include "qobject/qlist.h"
#include "qobject/qnum.h"
#include "lib/layout.h"
#include "process.h"

#define MAX_WORKERS 15
#define TEST_KEY \
    "00112233445566778899aabbccddeeff0f1e2d3c4b5a69788796a5b4c3d2e1f0"

/* The caller fills in the first part; whatever it leaves out has a default. */
typedef struct Cluster {
    /* Workers named by peer=, and those that node 0 starts. */
    int workers, local_peers;
    /* Use TCP on loopback, whatever the environment says. */
    bool tcp;
    /* More for -accel dvm, on node 0 and on every worker: ",name=value". */
    const char *options, *worker_options;
    /* 4 vCPUs on q35 unless told; a tiny guest, or none; more for node 0. */
    int cpus;
    const char *machine, *guest, *arguments;

    char addresses[MAX_WORKERS][64];
    Process processes[MAX_WORKERS];
    QTestState *qts;
} Cluster;

const char *test_engine(void);

/* Does the three steps below. */
void cluster_start(Cluster *cluster);
/* Picks addresses, and writes TEST_KEY to the file "key". */
void cluster_prepare(Cluster *cluster);
void cluster_start_workers(Cluster *cluster);
void cluster_start_node0(Cluster *cluster);
/* Starts node 0 outside libqtest, for tests of how it starts and ends. */
Process cluster_spawn_node0(Cluster *cluster, void (*prepare)(void));
/* The same, for process_expect_error(). Every worker must fail too. Sweeps. */
void cluster_expect_error(Cluster *cluster, void (*prepare)(void),
                          const char *pattern);

/* Quits by QMP, checks that no node has printed a word, and finishes. */
void cluster_quit(Cluster *cluster);
/* Once node 0 has ended well: every worker must too. Sweeps. */
void cluster_finish(Cluster *cluster);

/* A pattern for a worker's address as node 0 gives it, with the full path. */
char *cluster_address_pattern(const Cluster *cluster, int worker);

/* Waits for the guest to print @text @count times; fails if the guest does. */
void guest_wait(const char *text, int count);

/* A new reference to the list in query-dvm. */
QList *cluster_nodes(Cluster *cluster);
/* A new reference to the list that query-stats gives for our provider. */
QList *cluster_stats(Cluster *cluster);
/* The value, within such a list, of one statistic of one node. */
QObject *stats_find(QList *stats, int node, const char *name);
uint64_t cluster_stat(Cluster *cluster, int node, const char *name);

/* The entry of a list of dictionaries that has @value under @key. */
QDict *list_find(QList *list, const char *key, const char *value);
/* Runs a command that returns a list, and gives a new reference to it. */
QList *qmp_list(QTestState *qts, const char *command);

#endif
