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
 * The counter guest. CPU n runs a loop of its own at COUNTER_LOOP(n): an
 * increment of R12, then a store of it to COUNTER_VALUE(n). R13 holds
 * COUNTER_MARK(n), and the APIC's TPR holds COUNTER_TPR(n).
 */
#define COUNTER_LOOP_SIZE 16
#define COUNTER_INCREMENT_SIZE 3
#define COUNTER_LOOP(n) (0x1000000ul + (n) * COUNTER_LOOP_SIZE)
#define COUNTER_VALUE(n) (COUNTER_LOOP(0) + ((n) + 1) * PAGE_SIZE)
#define COUNTER_NMIS(n) (COUNTER_VALUE(n) + 8)
#define COUNTER_MARK(n) (0x1122334455660000ul + (n))
#define COUNTER_TPR(n) (((n) % 15 + 1) << 4)

/* The hotplug guest: where the device appears, and what its ROM holds. */
#define HOTPLUG_SLOT 10
#define HOTPLUG_ROUNDS 2
#define HOTPLUG_ROM_SIZE (4 * PAGE_SIZE)
#define HOTPLUG_ROM_BYTE(round, offset) (((offset) % 251 + (round) + 1) & 0xff)

#endif
