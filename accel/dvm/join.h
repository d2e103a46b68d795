/*
 * How workers join. Node 0 leads, and waits for each step's answer:
 *
 *   ECHO       do pages fit through the network?
 *   HELLO      what can you lend?
 *   CONNECT    dial that other worker
 *   ENGINE     start this engine, for this topology
 *   PLACEMENT  the vCPUs run on these nodes
 *   CPUS       create them, like mine
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef DVM_JOIN_H
#define DVM_JOIN_H

#include "accel/dvm/cluster.h"

#define DVM_WORKER_MACHINE "dvm-worker"

typedef struct DvmHello {
    uint32_t node_count;
    /* The engine is "auto", so only real KVM counts. */
    uint32_t strict;
} DvmHello;

typedef struct DvmOffer {
    uint32_t cpu_limit;
    /* Empty if the worker can use KVM. */
    char kvm_obstacle[124];
} DvmOffer;

typedef struct DvmConnect {
    uint32_t node;
    uint32_t timeout_seconds;
    char address[280];
} DvmConnect;

typedef struct DvmEngineSpec {
    uint32_t engine;
    uint32_t smm;
    uint32_t cpus;
    uint32_t sockets;
    uint32_t dies;
    uint32_t modules;
    uint32_t cores;
    uint32_t threads;
} DvmEngineSpec;

QEMU_BUILD_BUG_ON(sizeof(DvmHello) != 8 || sizeof(DvmOffer) != 128 ||
                  sizeof(DvmConnect) != 288 || sizeof(DvmEngineSpec) != 32);

/* join.c, for node 0: up to ENGINE. The rest follows when its board is done. */
bool dvm_join_lead(MachineState *ms, bool topology_is_open, Error **errp);

/* Fills in what this node can lend. */
void dvm_join_offer(DvmOffer *offer, bool strict);

/* worker.c: listens, and returns when node 0 has had it start an engine. */
bool dvm_join_follow(Error **errp);

/* local-peers.c: starts a worker for each node from @first on. */
bool dvm_start_local_peers(DsmNode first, Error **errp);

#endif
