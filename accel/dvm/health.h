/*
 * Which nodes are up, silent or lost, and what follows from a loss.
 *
 * Silence is not death: the guest waits for a silent node for as long as it
 * takes. Only node 0 declares a loss, and a worker that loses node 0 exits.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef DVM_HEALTH_H
#define DVM_HEALTH_H

#include "accel/dvm/cluster.h"

/* health.c */

void dvm_health_init(void);
/* DsmMeshOps.link_changed. */
void dvm_link_changed(DsmNode node, DsmLinkState state, const char *reason);
/* On node 0. Returns false if @node is up. Any thread. */
bool dvm_fence_if_silent(DsmNode node);

/*
 * fence.c, on node 0's service thread: ends the guest for @reason. Nothing more
 * leaves it, no vCPU runs again, and no thread waits for another node.
 */
void dvm_fence_guest(const char *reason);

#endif
