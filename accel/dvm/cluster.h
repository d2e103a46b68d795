/*
 * This process's place among the nodes of one guest, and its links to them.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef DVM_CLUSTER_H
#define DVM_CLUSTER_H

#include "accel/dvm/options.h"
#include "dsm/coherence.h"
#include "qemu/atomic.h"
#include "qemu/notify.h"

typedef enum DvmStage {
    /* -accel dvm is not in use. */
    DVM_STAGE_OFF,
    DVM_STAGE_JOINING,
    /* The engine is up, and there is no vCPU yet. */
    DVM_STAGE_ENGINE,
    DVM_STAGE_STARTED,
} DvmStage;

typedef struct DvmNode {
    /* Node 0 alone knows these two. */
    DsmAddress address;
    uint32_t cpu_limit;
    /* Atomic. */
    DvmNodeState state;
} DvmNode;

/* What is not marked atomic is fixed once the stage is DVM_STAGE_STARTED. */
typedef struct DvmCluster {
    DvmOptions options;
    /* Atomic. */
    DvmStage stage;
    /* Atomic, on node 0: every node has all that it needs to run. */
    bool is_built;
    /* Atomic: a node is lost, and the guest with it. */
    bool fenced;
    /* Atomic: this process is on its way out. */
    bool closed;
    DvmEngine engine;
    DsmNode self;
    unsigned node_count;
    DvmNode nodes[DVM_MAX_NODES];
    /* NULL for a guest on one node. */
    DsmLoop *loop;
    DsmMesh *mesh;
    DsmCoherence *coherence;
} DvmCluster;

extern DvmCluster dvm;

#define DVM_FOREACH_PEER(node)                            \
    for (DsmNode node = 0; node < dvm.node_count; node++) \
        if (node != dvm.self)

static inline bool dvm_is_worker(void)
{
    return dvm.options.is_worker;
}

static inline bool dvm_is_fenced(void)
{
    return qatomic_read(&dvm.fenced);
}

/* Starts the service thread and, on a worker, listens. */
bool dvm_cluster_open(Error **errp);
/* Says goodbye to the other nodes. The process does this when it exits. */
void dvm_cluster_close(void);

/*
 * How the layers above join in. @func runs under the BQL on every node,
 * once the vCPUs exist and before they first run.
 */
#define DVM_ON_START(func)                                         \
    static void __attribute__((constructor)) register_##func(void) \
    {                                                              \
        static Notifier notifier = { .notify = func };             \
                                                                   \
        dvm_add_start_notifier(&notifier);                         \
    }

void dvm_add_start_notifier(Notifier *notifier);
void dvm_cluster_start(void);

/* "node N (ADDRESS)", for messages. The caller frees it. Any thread. */
char *dvm_node_name(DsmNode node);

/* health.c: this node cannot go on. Does not wait for the end. Any thread. */
void dvm_fail(const char *format, ...) G_GNUC_PRINTF(1, 2);

/* Takes over @error. Returns false. */
bool dvm_propagate_gerror(Error **errp, GError *error);

#endif
