/*
 * The accelerator that really runs the vCPUs. It takes DVM's place as the
 * machine's accelerator, with a few of its operations wrapped.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef DVM_ENGINE_H
#define DVM_ENGINE_H

#include "accel/dvm/cluster.h"
#include "exec/cpu-common.h"
#include "system/accel-ops.h"

bool dvm_engine_init(MachineState *ms, DvmEngine engine, Error **errp);

/* The operations in use, for wrapping. Once the vCPUs exist. */
AccelOpsClass *dvm_engine_ops(void);

/*
 * Once the vCPUs exist: starts the clock, at @khz or, given 0, at the rate that
 * the vCPUs have.
 */
void dvm_engine_start(uint32_t khz);

/* engine-tcg.c */

void dvm_tcg_start(void);
/*
 * Another node is about to write the page at @ram_addr. No local vCPU starts a
 * block that was translated from it before. Does not block. Any thread.
 */
void dvm_tcg_invalidate(ram_addr_t ram_addr);
/*
 * vCPUs may be about to finish stores to that page. Returns true if code from
 * it could have been translated while they waited. Any engine and thread.
 */
bool dvm_tcg_stores_resume(ram_addr_t ram_addr);

/* engine-kvm.c */

/*
 * Why this host cannot run vCPUs on KVM, or NULL. With @strict, software that
 * only poses as KVM does not count. The caller frees the result.
 */
char *dvm_kvm_obstacle(bool strict);
/* Before and after KVM's own set-up. */
void dvm_kvm_prepare(AccelState *kvm);
bool dvm_kvm_init(Error **errp);
/*
 * Can vCPUs here follow a TSC of @khz? Sets @scaled if they have to be told
 * the rate, and not only be corrected now and then.
 */
bool dvm_kvm_check_tsc(uint32_t khz, bool *scaled, Error **errp);
void dvm_kvm_start(uint32_t khz);
/* A reset has overwritten the vCPUs' TSCs. */
void dvm_kvm_reset(void);
/* Makes KVM stop at, or ignore, an int3 that node 0 has put at @address. */
int dvm_kvm_track_breakpoint(vaddr address, bool insert);
void dvm_kvm_forget_breakpoints(void);

/* kvmclock.c */

/* Has KVM pass the clock's MSRs on. Returns 0 or a negative errno. */
int dvm_kvmclock_init(void);
/* On the vCPU's thread. Returns false if @msr is not one of them. */
bool dvm_kvmclock_access(uint32_t msr, bool write, uint64_t *value);

#endif
