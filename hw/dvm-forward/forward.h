/*
 * What the parts that forward interrupts, I/O and the memory map offer to each
 * other and to the monitor.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef DVM_FORWARD_H
#define DVM_FORWARD_H

#include "exec/memory.h"
#include "qemu/stats64.h"

typedef struct DvmForwardStats {
    Stat64 interrupts_sent;
    Stat64 io_accesses;
} DvmForwardStats;

extern DvmForwardStats dvm_forward_stats;

/* For MemoryRegionOps. It is for the device to split or refuse an access. */
#define DVM_FORWARD_WHOLE_ACCESSES                      \
    .endianness = DEVICE_LITTLE_ENDIAN,                 \
    .valid = { .max_access_size = 8, .unaligned = true }, \
    .impl = { .max_access_size = 8, .unaligned = true }

/*
 * io.c, on a worker: replays the current vCPU's access to memory on node 0.
 * Called with the BQL, which it drops while it waits.
 */
MemTxResult dvm_forward_mmio(hwaddr address, uint64_t *value, unsigned size,
                             bool write, MemTxAttrs attrs);

/* pic.c: @cpu's APIC has changed in whether it lets the 8259 through. */
void dvm_pic_acceptance_changed(CPUState *cpu);
/* pic.c, on node 0: sends the 8259's output to the remote @cpu. */
void dvm_pic_send_level(CPUState *cpu);

#endif
