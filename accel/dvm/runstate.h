/*
 * All nodes pause, resume and reset when node 0 does.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef DVM_RUNSTATE_H
#define DVM_RUNSTATE_H

#include "system/accel-ops.h"

void dvm_runstate_init(AccelOpsClass *ops);

/* debug.c, on node 0, for the registers that it has fetched from workers. */

/* Sends back those that a debugger has changed. */
void dvm_debug_write_back(void);
void dvm_debug_discard(void);

#endif
