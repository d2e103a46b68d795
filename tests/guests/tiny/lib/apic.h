/*
 * Interrupts in the tiny guests: the IDT, the local APIC and the IOAPIC.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef TINY_APIC_H
#define TINY_APIC_H

#include "tiny.h"

enum {
    VECTOR_NMI = 2,
    VECTOR_FIRST_INTERRUPT = 0x20,
    VECTOR_TEST = 0x40,
    VECTOR_WAKE = 0xf0,
    VECTOR_SPURIOUS = 0xff,
};

enum {
    APIC_ID = 0x20,
    APIC_TPR = 0x80,
    APIC_EOI = 0xb0,
    APIC_LDR = 0xd0,
    APIC_DFR = 0xe0,
    APIC_SPURIOUS = 0xf0,
    APIC_TMR = 0x180,
    APIC_IRR = 0x200,
    APIC_ICR = 0x300,
    APIC_ICR_HIGH = 0x310,
    APIC_TIMER = 0x320,
    APIC_LINT0 = 0x350,
    APIC_LINT1 = 0x360,
    APIC_TIMER_INITIAL = 0x380,
    APIC_TIMER_CURRENT = 0x390,
    APIC_TIMER_DIVIDE = 0x3e0,
};

/* Bits that the ICR, LVT entries, IOAPIC entries and MSI data share. */
enum {
    DELIVER_LOWEST = 0x100,
    DELIVER_SMI = 0x200,
    DELIVER_NMI = 0x400,
    DELIVER_INIT = 0x500,
    DELIVER_STARTUP = 0x600,
    DELIVER_EXTINT = 0x700,
    DELIVER_LOGICAL = 0x800,
    ICR_ASSERT = 0x4000,
    IOAPIC_REMOTE_IRR = 0x4000,
    TRIGGER_LEVEL = 0x8000,
    MASKED = 0x10000,
    TIMER_PERIODIC = 0x20000,
    ICR_SELF = 0x40000,
    ICR_ALL = 0x80000,
    ICR_OTHERS = 0xc0000,
};

/* These act on the calling CPU's APIC, in either mode. */
uint32_t apic_read(unsigned reg);
void apic_write(unsigned reg, uint32_t value);
/* The bit for @vector in the IRR or the TMR. */
bool apic_vector_bit(unsigned reg, int vector);
void apic_send(uint32_t destination, uint32_t command);
/* A Job: switches to x2APIC mode. */
void apic_enable_x2apic(uintptr_t unused);

uint32_t ioapic_entry(int pin);
void ioapic_route(int pin, uint8_t destination, uint32_t entry);

/*
 * Every interrupt is counted in Cpu.received, after its handler. Without a
 * handler the library sends the EOI; with one, that is the handler's job.
 * An exception fails the guest.
 */
void set_handler(int vector, void (*handler)(void));

/* Sets of CPUs, by index. */
#define CPU_BIT(n) (1ull << (n))
#define ALL_CPUS (~0ull >> (64 - cpu_count))

/*
 * Waits until each CPU in @set has taken @vector once more, and fails if any
 * CPU has taken more than was expected of it so far.
 */
void expect_interrupt(uint64_t set, int vector);
/* The same, for exactly one CPU of the set. */
void expect_interrupt_on_one(uint64_t set, int vector);
/* Gives a stray or doubled interrupt time to arrive, and fails if one does. */
void expect_silence(int vector);

/* For start.S and the library itself. */
void interrupts_init(void);
void interrupts_init_cpu(void);
void interrupt_dispatch(uint64_t vector, uint64_t rip);
extern const char interrupt_stubs[], trampoline[], trampoline_end[];

#endif
