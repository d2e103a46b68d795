/*
 * IOAPIC interrupts that any CPU raises reach any CPU: edges once, and levels
 * once for each EOI until the line drops.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "lib/devices.h"

#define PIN 5
#define VECTOR_LEVEL (VECTOR_TEST + 1)

static bool remote_irr(void)
{
    return ioapic_entry(PIN) & IOAPIC_REMOTE_IRR;
}

static void test_edges(uintptr_t unused)
{
    FOR_EACH_CPU(n) {
        ioapic_route(PIN, cpus[n]->apic_id, VECTOR_TEST);
        pulse_isa_irq(PIN);
        expect_interrupt(CPU_BIT(n), VECTOR_TEST);

        ioapic_route(PIN, cpus[n]->apic_id, DELIVER_NMI);
        pulse_isa_irq(PIN);
        expect_interrupt(CPU_BIT(n), VECTOR_NMI);
    }
}

static void join_group(uintptr_t unused)
{
    apic_write(APIC_LDR, 1 << (24 + this_cpu()->index % 2));
}

static void test_groups(uintptr_t unused)
{
    for (int group = 0; group < 2 && group < cpu_count; group++) {
        uint64_t members = 0x5555555555555555ull << group & ALL_CPUS;

        ioapic_route(PIN, 1 << group, DELIVER_LOGICAL | VECTOR_TEST);
        pulse_isa_irq(PIN);
        expect_interrupt(members, VECTOR_TEST);

        ioapic_route(PIN, 1 << group,
                     DELIVER_LOGICAL | DELIVER_LOWEST | VECTOR_TEST);
        pulse_isa_irq(PIN);
        expect_interrupt_on_one(members, VECTOR_TEST);
    }
}

static void handle_without_eoi(void)
{
    check(apic_vector_bit(APIC_TMR, VECTOR_LEVEL));
}

static void send_eoi(uintptr_t unused)
{
    apic_write(APIC_EOI, 0);
}

static void set_line(uintptr_t level)
{
    set_isa_irq(PIN, level);
}

static void test_level(int source, int target)
{
    uint32_t entry = TRIGGER_LEVEL | VECTOR_LEVEL;

    /* Raised while masked, it waits. */
    ioapic_route(PIN, cpus[target]->apic_id, entry | MASKED);
    run_on(source, set_line, true);
    check(!remote_irr());
    ioapic_route(PIN, cpus[target]->apic_id, entry);
    expect_interrupt(CPU_BIT(target), VECTOR_LEVEL);
    check(remote_irr());

    run_on(target, send_eoi, 0);
    expect_interrupt(CPU_BIT(target), VECTOR_LEVEL);
    check(remote_irr());

    run_in_turn(source, set_line, target, send_eoi, false);
    wait_until(!remote_irr());
}

/* As a driver does: the EOI must not overtake the access before it. */
static void handle_and_quieten(void)
{
    set_line(false);
    send_eoi(0);
}

static void test_driver(uintptr_t unused)
{
    FOR_EACH_CPU(n) {
        ioapic_route(PIN, cpus[n]->apic_id, TRIGGER_LEVEL | VECTOR_LEVEL);
        for (int i = 0; i < 3; i++) {
            set_line(true);
            expect_interrupt(CPU_BIT(n), VECTOR_LEVEL);
        }
        wait_until(!remote_irr());
    }
}

void guest_main(void)
{
    topic("edges");
    run_on_each(test_edges, 0);

    topic("logical destinations");
    run_on_all(join_group, 0);
    run_on_each(test_groups, 0);

    topic("levels and remote IRR");
    set_handler(VECTOR_LEVEL, handle_without_eoi);
    FOR_EACH_CPU(source) {
        FOR_EACH_CPU(target) {
            test_level(source, target);
        }
    }

    topic("levels, lowered by the handler");
    set_handler(VECTOR_LEVEL, handle_and_quieten);
    run_on_each(test_driver, 0);

    expect_silence(VECTOR_TEST);
    expect_silence(VECTOR_LEVEL);
    expect_silence(VECTOR_NMI);
}
