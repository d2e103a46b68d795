/*
 * Every CPU comes up, sees what the others wrote, and can be restarted by any
 * other, whether it is halted or running.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "lib/apic.h"

#define WORDS (8 * PAGE_SIZE / sizeof(uint64_t))

static uint64_t shared[WORDS] PAGE_ALIGNED;
static bool spinning;

static void check_identity(uintptr_t index)
{
    check_equal(this_cpu()->index, index);
    check_equal(apic_read(APIC_ID) >> 24, cpuid(1).ebx >> 24);
}

static void fill(uintptr_t seed)
{
    for (size_t i = 0; i < WORDS; i++) {
        shared[i] = seed * (i + 1);
    }
}

static void verify(uintptr_t seed)
{
    for (size_t i = 0; i < WORDS; i++) {
        check_equal(shared[i], seed * (i + 1));
    }
}

static void spin(uintptr_t unused)
{
    cli();
    store(&spinning, true);
    for (;;) {
        __builtin_ia32_pause();
    }
}

/* INIT sends CPU 0 back to the firmware, so it is no target. */
static void restart_others(uintptr_t unused)
{
    for (int n = 1; n < cpu_count; n++) {
        if (n != this_cpu()->index) {
            restart_cpu(n);
            store(&spinning, false);
            start_on(n, spin, 0);
            wait_until(load(&spinning));
            restart_cpu(n);
            run_on(n, check_identity, n);
        }
    }
}

void guest_main(void)
{
    FOR_EACH_CPU(n) {
        run_on(n, check_identity, n);
    }

    topic("memory");
    run_on_all(verify, 0);
    FOR_EACH_CPU(n) {
        run_on(n, fill, 0x0123456789abcdef + n);
        run_on_all(verify, 0x0123456789abcdef + n);
    }

    topic("INIT and SIPI");
    run_on_each(restart_others, 0);
    linger();
    for (int n = 1; n < cpu_count; n++) {
        check_equal(cpus[n]->starts, 1 + 2 * (cpu_count - 1));
    }
}
