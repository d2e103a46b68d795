/*
 * Where each vCPU runs. Every node has every vCPU, and parks those of the
 * others: their threads only do work on their behalf.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef DVM_VCPU_H
#define DVM_VCPU_H

#include "accel/dvm/cluster.h"

#define DVM_FOREACH_LOCAL_CPU(cpu) CPU_FOREACH(cpu) if (dvm_cpu_is_local(cpu))

/* Before any vCPU exists. They start out on node 0. */
void dvm_cpus_init(unsigned count);
void dvm_cpu_place(unsigned index, DsmNode node);
/* As @cpu is realized. */
void dvm_cpu_created(CPUState *cpu);

/* These are for any thread. */

/* NULL if there is no such vCPU. */
CPUState *dvm_cpu_by_index(unsigned index);
DsmNode dvm_cpu_node(const CPUState *cpu);
bool dvm_cpu_is_local(const CPUState *cpu);
/* Ends @cpu's sleep. Unlike a signal to its halt_cond, this needs no BQL. */
void dvm_cpu_wake(CPUState *cpu);

#endif
