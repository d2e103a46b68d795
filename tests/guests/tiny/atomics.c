/*
 * Locked instructions on all CPUs at once lose no update, be the operand
 * aligned, misaligned, or split between cache lines or pages.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "lib/tiny.h"

/* Changes every byte, so that a torn operand shows as well as a lost one. */
#define STEP 0x0101010101010101ull

static uint8_t arena[2 * PAGE_SIZE] PAGE_ALIGNED;
static uint64_t guarded PAGE_ALIGNED;

static void add(uintptr_t address)
{
    asm volatile("lock addq %1, (%0)" : : "r"(address), "r"(STEP) : "memory");
}

static void exchange_and_add(uintptr_t address)
{
    uint64_t value = STEP;

    asm volatile("lock xaddq %0, (%1)" : "+r"(value) : "r"(address) : "memory");
}

static void compare_and_exchange(uintptr_t address)
{
    uint64_t seen = readq(address), wanted;

    do {
        wanted = seen;
        asm volatile("lock cmpxchgq %2, (%1)" : "+a"(seen)
                     : "r"(address), "r"(wanted + STEP) : "memory");
    } while (seen != wanted);
}

static bool try_lock(uintptr_t address)
{
    uint64_t value = STEP;

    asm volatile("xchgq %0, (%1)" : "+r"(value) : "r"(address) : "memory");
    return !value;
}

/* Plain accesses to another page, under a lock. */
static void add_under_lock(uintptr_t address)
{
    uint64_t value = 0;

    wait_until(try_lock(address));
    guarded++;
    asm volatile("xchgq %0, (%1)" : "+r"(value) : "r"(address) : "memory");
    check_equal(value, STEP);
}

static void test_operand(const char *name, size_t offset)
{
    static Job *const adders[] = {
        add, exchange_and_add, compare_and_exchange
    };
    uintptr_t address = (uintptr_t)arena + offset;
    uint64_t steps;

    for (size_t i = 0; i < ARRAY_SIZE(adders); i++) {
        topic("%s, instruction %lu", name, i);
        steps = contend(adders[i], address);
        check_equal(readq(address), steps * STEP);
        writeq(address, 0);
    }
    topic("%s, as a lock", name);
    guarded = 0;
    steps = contend(add_under_lock, address);
    check_equal(guarded, steps);
}

void guest_main(void)
{
    test_operand("aligned", 0);
    test_operand("misaligned", 3);
    test_operand("across cache lines", 61);
    test_operand("across pages", PAGE_SIZE - 3);
}
