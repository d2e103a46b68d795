/*
 * Simulated nodes on a simulated network. A step is one call into one node's
 * protocol, and each is followed by the checks of the pages that it touched.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef TESTS_SIM_CLUSTER_H
#define TESTS_SIM_CLUSTER_H

#include "tests/sim/network.h"
#include "tests/sim/node.h"

typedef struct Cluster Cluster;

typedef struct Member {
    SimNode node;
    Cluster *cluster;
    /* When its next timer event is due. */
    int64_t deadline;
} Member;

struct Cluster {
    unsigned nodes;
    unsigned pages;
    /* By page. The user fills it in before the first step. */
    DsmNode *homes;
    /* Optional, and called during a step: @page allows more than before. */
    void (*wake)(void *opaque, DsmNode node, DsmPage page);
    void *opaque;

    Network *network;
    Member *members;
    SimCopy *copies;
    SimTruth *truths;
    GArray *touched;
    uint64_t messages;
    uint64_t messages_with_data;
};

Cluster *cluster_new(const NetworkConfig *config, unsigned pages);
/* When no event is left. Checks that every request was served. */
void cluster_free(Cluster *cluster);

DsmState cluster_state(Cluster *cluster, DsmNode node, DsmPage page);
/* @page is Modified on @node. */
void cluster_write(Cluster *cluster, DsmNode node, DsmPage page,
                   uint32_t value);

/* Each is a step. @page is in less than @state for a fault. */
void cluster_fault(Cluster *cluster, DsmNode node, DsmPage page,
                   DsmState state);
void cluster_prefetch(Cluster *cluster, DsmNode node, DsmPage page,
                      DsmState state);
void cluster_pin(Cluster *cluster, DsmNode node, DsmPage page);
void cluster_unpin(Cluster *cluster, DsmNode node, DsmPage page);
void cluster_release(Cluster *cluster, DsmNode node);

/* Over all nodes. */
uint64_t cluster_misses(Cluster *cluster);
size_t cluster_directory_bytes(Cluster *cluster);

#endif
