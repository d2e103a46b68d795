/*
 * Code that one CPU has changed is what another runs next, though it has run
 * the old code before.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "lib/tiny.h"

#define STUB_SIZE 16
#define PATCH_ROUNDS 24
#define MOV_EAX 0xb8
#define RET 0xc3

static uint8_t pages[3 * PAGE_SIZE] PAGE_ALIGNED;
static uintptr_t stub;
static int spinning;

/* mov $value, %eax; ret */
static void write_stub(uintptr_t address, uint32_t value)
{
    writeb(address, MOV_EAX);
    writel(address + 1, value);
    writeb(address + 5, RET);
}

/* The architecture asks for a serialising instruction first. */
static uint32_t call(uintptr_t address)
{
    cpuid(0);
    return ((uint32_t (*)(void))address)();
}

static void patch(uintptr_t value)
{
    writel(stub + 1, value);
}

static void check_stub(uintptr_t value)
{
    check_equal(call(stub), value);
}

static void test_stub(const char *name, size_t offset)
{
    topic("%s", name);
    stub = (uintptr_t)pages + offset;
    write_stub(stub, 0);
    run_on_all(check_stub, 0);
    run_on_pairs(patch, check_stub);
}

/* The others neither halt nor take an interrupt, which might flush for them. */
static void spin_until_patched(uintptr_t writer)
{
    if (this_cpu()->index == writer) {
        wait_until(load(&spinning) == cpu_count - 1);
        patch(writer + 1);
        store(&spinning, 0);
        return;
    }
    cli();
    check_stub(writer);
    fetch_add(&spinning, 1);
    wait_until(!load(&spinning));
    check_stub(writer + 1);
    sti();
}

/*
 * As Linux patches itself. The store waits for its page, which the writer's
 * neighbour can still read and translate.
 */
static void run_until_patched(uintptr_t round)
{
    if (this_cpu()->index == round % cpu_count) {
        wait_until(load(&spinning) == cpu_count - 1);
        writeb(stub + 1, round + 1);
        store(&spinning, 0);
        return;
    }
    check_stub(round);
    fetch_add(&spinning, 1);
    while (load(&spinning)) {
        call(stub);
    }
    check_stub(round + 1);
}

/* The page is taken away while it is translated, run and written. */
static void patch_own_stub(uintptr_t page)
{
    uintptr_t own = page + this_cpu()->index * STUB_SIZE;
    uint32_t value = rdtsc();

    write_stub(own, value);
    check_equal(call(own), value);
}

void guest_main(void)
{
    test_stub("within a page", PAGE_SIZE / 2);
    test_stub("only the instruction's second page changes", 2 * PAGE_SIZE - 1);

    topic("while the others spin");
    stub = (uintptr_t)pages + PAGE_SIZE + 3;
    write_stub(stub, 0);
    FOR_EACH_CPU(n) {
        run_on_all(spin_until_patched, n);
    }

    topic("while the others run it");
    write_stub(stub, 0);
    for (int round = 0; round < PATCH_ROUNDS; round++) {
        run_on_all(run_until_patched, round);
    }

    topic("all CPUs in one page");
    contend(patch_own_stub, (uintptr_t)pages);
}
