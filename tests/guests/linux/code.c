/*
 * Code that one vCPU rewrites must be what the others run next.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "dvmtest.h"
#include <cpuid.h>

/* mov $imm32, %eax; ret */
static const uint8_t template[] = { 0xb8, 0, 0, 0, 0, 0xc3 };

static const struct {
    const char *name;
    size_t offset;
} places[] = {
    { "within a page", 64 },
    { "across two pages", PAGE - 3 },
    { "changed only in its second page", PAGE - 1 },
};

static uint8_t *code;
static uint64_t rounds;

static void rewrite_and_run(int self)
{
    for (uint64_t round = 0; round < rounds; round++) {
        uint32_t wanted = pattern(0, round), got;
        unsigned eax, ebx, ecx, edx;

        /* Twice in a row each, so that a writer also meets a page it owns. */
        if (round / 2 % team_size == (uint64_t)self) {
            memcpy(code + 1, &wanted, sizeof(wanted));
        }
        team_barrier();

        /* x86 asks for a serialising instruction before changed code runs. */
        __cpuid(0, eax, ebx, ecx, edx);
        got = ((uint32_t (*)(void))code)();
        CHECK(got == wanted, "round %" PRIu64 ": vCPU %d ran old code: 0x%x",
              round, team_cpus[self], got);
        team_barrier();
    }
}

void run_code(char **args)
{
    rounds = parse_number(args[0]);
    for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
        uint8_t *pages = alloc_pages(2);

        if (mprotect(pages, 2 * PAGE, PROT_READ | PROT_WRITE | PROT_EXEC)) {
            err(1, "mprotect");
        }
        code = memcpy(pages + places[i].offset, template, sizeof(template));
        team_run(team_size, rewrite_and_run);
        printf("code %s: fresh in %" PRIu64 " rounds\n", places[i].name,
               rounds);
    }
}
