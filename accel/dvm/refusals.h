/*
 * Refuses, by name, what DVM cannot keep coherent.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef DVM_REFUSALS_H
#define DVM_REFUSALS_H

/* From here on, devices and back ends are checked as they are created. */
void dvm_refusals_init(void);

/* Checks node 0's machine options, and turns off the defaults that must be. */
bool dvm_check_machine(MachineState *ms, Error **errp);

void dvm_block_migration(void);

#endif
