/*
 * Sends, takes and counts interrupts.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "apic.h"

#define APIC_BASE 0xfee00000ul
#define IOAPIC_SELECT 0xfec00000ul
#define IOAPIC_WINDOW 0xfec00010ul
#define IOAPIC_ENTRY(pin) (0x10 + 2 * (pin))
#define MSR_APIC_BASE 0x1b
#define MSR_APIC_BASE_X2APIC 0x400
#define MSR_X2APIC(reg) (0x800 + (reg) / 16)

static uint64_t idt[256][2] PAGE_ALIGNED;
static void (*handlers[256])(void);

uint32_t apic_read(unsigned reg)
{
    return this_cpu()->x2apic ? rdmsr(MSR_X2APIC(reg)) : readl(APIC_BASE + reg);
}

void apic_write(unsigned reg, uint32_t value)
{
    if (this_cpu()->x2apic) {
        wrmsr(MSR_X2APIC(reg), value);
    } else {
        writel(APIC_BASE + reg, value);
    }
}

bool apic_vector_bit(unsigned reg, int vector)
{
    return apic_read(reg + vector / 32 * 16) >> vector % 32 & 1;
}

void apic_send(uint32_t destination, uint32_t command)
{
    command |= ICR_ASSERT;
    if (this_cpu()->x2apic) {
        /* This MSR does not wait for earlier stores. */
        asm volatile("mfence; lfence" : : : "memory");
        wrmsr(MSR_X2APIC(APIC_ICR), (uint64_t)destination << 32 | command);
    } else {
        apic_write(APIC_ICR_HIGH, destination << 24);
        apic_write(APIC_ICR, command);
    }
}

void apic_enable_x2apic(uintptr_t unused)
{
    if (!(cpuid(1).ecx & 1 << 21)) {
        fail("no x2APIC: add +x2apic to -cpu");
    }
    cli();
    wrmsr(MSR_APIC_BASE, rdmsr(MSR_APIC_BASE) | MSR_APIC_BASE_X2APIC);
    this_cpu()->x2apic = true;
    sti();
}

uint32_t ioapic_entry(int pin)
{
    writel(IOAPIC_SELECT, IOAPIC_ENTRY(pin));
    return readl(IOAPIC_WINDOW);
}

void ioapic_route(int pin, uint8_t destination, uint32_t entry)
{
    writel(IOAPIC_SELECT, IOAPIC_ENTRY(pin) + 1);
    writel(IOAPIC_WINDOW, (uint32_t)destination << 24);
    writel(IOAPIC_SELECT, IOAPIC_ENTRY(pin));
    writel(IOAPIC_WINDOW, entry);
}

void set_handler(int vector, void (*handler)(void))
{
    store(&handlers[vector], handler);
}

void interrupt_dispatch(uint64_t vector, uint64_t rip)
{
    if (vector < VECTOR_FIRST_INTERRUPT && vector != VECTOR_NMI) {
        fail("exception %lu at 0x%lx", vector, rip);
    }
    if (handlers[vector]) {
        handlers[vector]();
    } else if (vector != VECTOR_NMI && vector != VECTOR_SPURIOUS) {
        apic_write(APIC_EOI, 0);
    }
    /* Counting naps would take the page from whoever is polling it. */
    if (vector != VECTOR_WAKE) {
        fetch_add(&this_cpu()->received[vector], 1);
    }
}

static int unexpected(int cpu, int vector)
{
    return load(&cpus[cpu]->received[vector]) - cpus[cpu]->expected[vector];
}

void expect_interrupt(uint64_t set, int vector)
{
    FOR_EACH_CPU(n) {
        if (set & CPU_BIT(n)) {
            cpus[n]->expected[vector]++;
        }
        wait_or_fail(unexpected(n, vector) >= 0,
                     "vector 0x%x did not reach CPU %d of set 0x%lx",
                     vector, n, set);
        if (unexpected(n, vector)) {
            fail("CPU %d took vector 0x%x too often, by %d; the set was 0x%lx",
                 n, vector, unexpected(n, vector), set);
        }
    }
}

static uint64_t takers(int vector)
{
    uint64_t set = 0;

    FOR_EACH_CPU(n) {
        set |= unexpected(n, vector) ? CPU_BIT(n) : 0;
    }
    return set;
}

void expect_interrupt_on_one(uint64_t set, int vector)
{
    wait_or_fail(takers(vector), "vector 0x%x reached no CPU of set 0x%lx",
                 vector, set);
    set &= takers(vector);
    expect_interrupt(set & -set, vector);
}

void expect_silence(int vector)
{
    linger();
    expect_interrupt(0, vector);
}

void interrupts_init(void)
{
    for (int vector = 0; vector < 256; vector++) {
        uint64_t stub = (uintptr_t)interrupt_stubs +
                        vector * INTERRUPT_STUB_SIZE;

        /* A present interrupt gate. */
        idt[vector][0] = (stub & 0xffff) | SELECTOR_CODE64 << 16 |
                         0x8eull << 40 | (stub >> 16) << 48;
    }
    /* The firmware leaves the 8259s open, and their timer ticking. */
    outb(0x21, 0xff);
    outb(0xa1, 0xff);
}

void interrupts_init_cpu(void)
{
    lidt(idt, sizeof(idt) - 1);
    /* INIT leaves the mode as it was. */
    this_cpu()->x2apic = rdmsr(MSR_APIC_BASE) & MSR_APIC_BASE_X2APIC;
    apic_write(APIC_SPURIOUS, 0x100 | VECTOR_SPURIOUS);
    apic_write(APIC_LINT0, MASKED);
    apic_write(APIC_LINT1, DELIVER_NMI);
    /* Divide by 1: QEMU's APIC timer then counts nanoseconds. */
    apic_write(APIC_TIMER_DIVIDE, 0xb);
    sti();
}
