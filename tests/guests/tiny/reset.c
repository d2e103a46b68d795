/*
 * Any CPU can reset the machine while the others are busy. All of them stop,
 * come up again, and find RAM as it was.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "lib/tiny.h"

#define CMOS_INDEX 0x70
#define CMOS_DATA 0x71
#define CMOS_BOOTS 0x70

/* RAM that neither the firmware nor the loader writes. */
#define KEPT(n) (0x1000000ul + (n) * PAGE_SIZE)
#define BUSY KEPT(MAX_CPUS)

static int boot, ready;

static void triple_fault(void)
{
    lidt(NULL, 0);
    asm volatile("ud2");
}

/* A triple fault on each CPU in turn, then the two ports from the last. */
static void reset_or_keep_busy(uintptr_t unused)
{
    int n = this_cpu()->index;

    writeq(KEPT(n), boot + 1);
    fetch_add(&ready, 1);
    if (n == (boot < cpu_count ? boot : cpu_count - 1)) {
        wait_until(load(&ready) == cpu_count);
        cli();
        if (boot < cpu_count) {
            triple_fault();
        } else if (boot == cpu_count) {
            outb(0xcf9, 0x06);
        } else {
            outb(0x64, 0xfe);
        }
    }
    cli();
    wait_or_fail(!fetch_add((uint64_t *)BUSY, 2), "no reset came");
}

void guest_main(void)
{
    outb(CMOS_INDEX, CMOS_BOOTS);
    boot = inb(CMOS_DATA);
    outb(CMOS_DATA, boot + 1);
    topic("boot %d", boot);

    writeq(BUSY, 1);
    linger();
    check_equal(readq(BUSY), 1);
    FOR_EACH_CPU(n) {
        check_equal(readq(KEPT(n)), boot);
        check_equal(cpus[n]->starts, 1);
    }
    if (boot < cpu_count + 2) {
        run_on_all(reset_or_keep_busy, 0);
    }
}
