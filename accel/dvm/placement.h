/*
 * Node 0's plan: which vCPUs and which RAM start on which node, and the shape
 * that the guest is shown for it.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef DVM_PLACEMENT_H
#define DVM_PLACEMENT_H

#include "accel/dvm/cluster.h"

/*
 * Deals out the vCPUs, once the nodes' limits are known. If the user has left
 * the topology open, makes sure that no socket spans two nodes.
 */
bool dvm_plan_slices(MachineState *ms, bool topology_is_open, Error **errp);

/* Gives the guest a NUMA node per slice, unless the user has given it some. */
void dvm_plan_numa(MachineState *ms);

/* Puts each vCPU where its NUMA node is. */
bool dvm_place_cpus(MachineState *ms, Error **errp);

/* Where the pages of a RAM block have their homes: an array of DsmExtent. */
GArray *dvm_plan_homes(MemoryRegion *mr);

#endif
