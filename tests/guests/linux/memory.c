/*
 * Fills memory on each vCPU in turn and verifies all of it on every one.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "dvmtest.h"

#define WORDS_PER_PAGE (PAGE / sizeof(uint64_t))

static uint64_t *words;
static uint64_t pages, rounds;

/* Some pages go back to all zeroes, which travel between nodes without data. */
static uint64_t expected(uint64_t round, uint64_t index)
{
    return (index / WORDS_PER_PAGE + round) % 16 ? pattern(round, index) : 0;
}

static void fill_page(uint64_t round, uint64_t page)
{
    for (uint64_t i = 0; i < WORDS_PER_PAGE; i++) {
        uint64_t index = page * WORDS_PER_PAGE + i;

        words[index] = expected(round, index);
    }
}

static void fill_and_verify(int self)
{
    for (uint64_t round = 0; round < rounds; round++) {
        for (uint64_t page = (self + round) % team_size; page < pages;
             page += team_size) {
            fill_page(round, page);
        }
        team_barrier();
        for (uint64_t i = 0; i < pages * WORDS_PER_PAGE; i++) {
            CHECK(words[i] == expected(round, i),
                  "round %" PRIu64 ": vCPU %d reads 0x%" PRIx64
                  " in word %" PRIu64 ", not 0x%" PRIx64,
                  round, team_cpus[self], words[i], i, expected(round, i));
        }
        team_barrier();
    }
}

void run_memory(char **args)
{
    pages = parse_number(args[0]) * 1024 / PAGE;
    rounds = parse_number(args[1]);
    words = alloc_pages(pages);
    team_run(team_size, fill_and_verify);
    printf("memory: %" PRIu64 " pages, %" PRIu64 " rounds\n", pages, rounds);
}
