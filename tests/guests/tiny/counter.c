/*
 * Every CPU counts for ever, with known values in its registers, for the tests
 * of the monitor and the gdbstub. lib/layout.h says what is where.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "lib/apic.h"

static const uint8_t loop[] = {
    0x49, 0xff, 0xc4,   /* inc %r12 */
    0x4c, 0x89, 0x27,   /* mov %r12, (%rdi) */
    0xf3, 0x90,         /* pause */
    0xeb, 0xf6,         /* jmp to the start */
};

static void count_nmi(void)
{
    fetch_add((uint64_t *)COUNTER_NMIS(this_cpu()->index), 1);
}

static void count(uintptr_t unused)
{
    int n = this_cpu()->index;

    cli();
    apic_write(APIC_TPR, COUNTER_TPR(n));
    asm volatile("xor %%r12, %%r12; mov %0, %%r13; jmp *%1"
                 : : "a"(COUNTER_MARK(n)), "c"(COUNTER_LOOP(n)),
                     "D"(COUNTER_VALUE(n)) : "memory");
}

void guest_main(void)
{
    set_handler(VECTOR_NMI, count_nmi);
    FOR_EACH_CPU(n) {
        copy(COUNTER_LOOP(n), loop, sizeof(loop));
        writeq(COUNTER_VALUE(n), 0);
        writeq(COUNTER_NMIS(n), 0);
    }
    topic("counting");
    run_on_all(count, 0);
}
