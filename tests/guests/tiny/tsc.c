/*
 * Time never runs backwards: a CPU that has learnt of another's reading, by
 * whatever way, reads no less itself.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "lib/devices.h"

static uint64_t stamp PAGE_ALIGNED;

static uint64_t read_tsc_after(uint64_t earlier)
{
    uint64_t now = rdtsc();

    if (now < earlier) {
        fail("the TSC went back by %lu ticks", earlier - now);
    }
    return now;
}

static void pass_tsc_through(uintptr_t address)
{
    writeq(address, read_tsc_after(readq(address)));
}

static void pass_tsc_through_memory(uintptr_t unused)
{
    pass_tsc_through((uintptr_t)&stamp);
}

static void pass_hpet_through_memory(uintptr_t unused)
{
    uint32_t earlier = load(&stamp), now = hpet_read();

    check((int32_t)(now - earlier) >= 0);
    store(&stamp, now);
}

/* Kept on the taker's own page, and compared only afterwards. */
static struct {
    uint64_t tsc;
} PAGE_ALIGNED arrivals[MAX_CPUS];

static void note_arrival(void)
{
    arrivals[this_cpu()->index].tsc = rdtsc();
    apic_write(APIC_EOI, 0);
}

static void pass_tsc_by_ipi(uintptr_t unused)
{
    for (int i = 0; i < 10; i++) {
        uint64_t sent = rdtsc();

        apic_send(0, ICR_ALL | VECTOR_TEST);
        expect_interrupt(ALL_CPUS, VECTOR_TEST);
        FOR_EACH_CPU(n) {
            check(arrivals[n].tsc >= sent);
            read_tsc_after(arrivals[n].tsc);
        }
    }
}

void guest_main(void)
{
    topic("through memory");
    run_on_pairs(pass_tsc_through_memory, pass_tsc_through_memory);
    contend(pass_tsc_through_memory, 0);

    topic("through a device");
    contend(pass_tsc_through, pci_bar(edu_open(), 0) + EDU_DMA_SOURCE);

    topic("by an interrupt");
    set_handler(VECTOR_TEST, note_arrival);
    run_on_each(pass_tsc_by_ipi, 0);

    topic("the HPET");
    hpet_start();
    stamp = hpet_read();
    contend(pass_hpet_through_memory, 0);
}
