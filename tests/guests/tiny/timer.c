/*
 * Each CPU's APIC timer wakes it and no other, and not early by the chipset's
 * clock.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "lib/devices.h"

#define DELAY_NS 5000000
#define PERIOD_NS 1000000
#define PERIODS 5

/* The library's waits would take the timer over. */
static void halt_for_ticks(int vector, unsigned count)
{
    Cpu *cpu = this_cpu();

    while (load(&cpu->received[vector]) - cpu->expected[vector] < count) {
        sti_hlt();
        cli();
    }
}

static uint32_t arm(uint32_t entry, uint32_t ns)
{
    uint32_t start = hpet_read();

    cli();
    apic_write(APIC_TIMER, entry);
    apic_write(APIC_TIMER_INITIAL, ns);
    return start;
}

/* Clocks of two nodes may differ by a message's flight, so allow a tenth. */
static void check_not_early(uint32_t start, uint64_t ns)
{
    uint64_t elapsed = (uint64_t)(hpet_read() - start) * HPET_TICK_NS;

    if (elapsed < ns - ns / 10) {
        fail("a timer of %lu ns took %lu ns", ns, elapsed);
    }
}

static void one_shot(uintptr_t unused)
{
    uint32_t start = arm(VECTOR_TEST, DELAY_NS);

    halt_for_ticks(VECTOR_TEST, 1);
    check_not_early(start, DELAY_NS);
    check_equal(apic_read(APIC_TIMER_CURRENT), 0);
    sti();
}

static void periodic(uintptr_t unused)
{
    uint32_t start = arm(TIMER_PERIODIC | (VECTOR_TEST + 1), PERIOD_NS);

    halt_for_ticks(VECTOR_TEST + 1, PERIODS);
    check_not_early(start, PERIODS * PERIOD_NS);
    apic_write(APIC_TIMER_INITIAL, 0);
    sti();
}

static void masked(uintptr_t unused)
{
    uint32_t start = arm(MASKED | VECTOR_TEST, PERIOD_NS);

    wait_until(apic_read(APIC_TIMER_CURRENT) == 0);
    check_not_early(start, PERIOD_NS);
    sti();
}

void guest_main(void)
{
    hpet_start();

    topic("one shot");
    FOR_EACH_CPU(n) {
        run_on(n, one_shot, 0);
        expect_interrupt(CPU_BIT(n), VECTOR_TEST);
    }
    run_on_all(one_shot, 0);
    expect_interrupt(ALL_CPUS, VECTOR_TEST);

    topic("periodic");
    run_on_all(periodic, 0);

    topic("masked");
    run_on_all(masked, 0);
    expect_silence(VECTOR_TEST);
}
