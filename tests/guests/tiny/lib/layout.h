/*
 * Numbers that the tiny guests' assembly, their C and the host's tests share.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef TINY_LAYOUT_H
#define TINY_LAYOUT_H

/* APIC IDs are below this. */
#define MAX_CPUS 64
#define PAGE_SIZE 4096

/* Each CPU's own area: its page tables, and its stack at the end. */
#define PRIVATE_SIZE (10 * PAGE_SIZE)
#define PAGE_TABLES_SIZE (6 * PAGE_SIZE)

/* Where a start-up IPI sends a CPU. */
#define TRAMPOLINE 0x8000

#define SELECTOR_CODE32 0x08
#define SELECTOR_DATA 0x10
#define SELECTOR_CODE64 0x18
#define INTERRUPT_STUB_SIZE 16

/* QEMU's exit statuses; isa-debug-exit can make odd ones only. */
#define TINY_PASSED 33
#define TINY_FAILED 35

/*
 * The counter guest. CPU n counts in R12 and stores each value at
 * COUNTER_ADDRESS(n), within the first page of code at COUNTER_CODE.
 * R13 holds COUNTER_MARK + n. The 8 bytes after the count hold its NMIs.
 */
#define COUNTER_CODE 0x1000000
#define COUNTER_ADDRESS(n) (COUNTER_CODE + ((n) + 1) * PAGE_SIZE)
#define COUNTER_MARK 0x1122334455660000

#endif
