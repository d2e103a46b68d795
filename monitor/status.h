/*
 * Each node's figures, gathered on node 0.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef DVM_STATUS_H
#define DVM_STATUS_H

#include "accel/dvm/cluster.h"

/* On the wire: every field is 64 bits wide. */
typedef struct DvmStatus {
    uint64_t pid;
    uint64_t resident;
    uint64_t interrupts_sent;
    uint64_t io_accesses;
    DsmProtocolStats pages;
    DsmMeshStats links;
} DvmStatus;

/* Fails unless this is node 0 of a guest that has started. */
bool dvm_check_monitor(Error **errp);

/*
 * Fills in one entry per node. A node that does not answer promptly is shown
 * with its last answer. Needs no BQL, here or there.
 */
void dvm_status_gather(DvmStatus statuses[DVM_MAX_NODES]);

#endif
