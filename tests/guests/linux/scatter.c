/*
 * Times reads, in random order, of pages that another vCPU wrote.
 *
 * The first vCPU fills the pages, prints "filled" and goes idle. When a line
 * arrives on standard input, the second reads one word of each page and prints
 * the times as JSON. The pause lets a benchmark take counters, or migrate.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "dvmtest.h"
#include <linux/mempolicy.h>
#include <sys/syscall.h>

#define WORDS_PER_PAGE (PAGE / sizeof(uint64_t))

static int compare(const void *a, const void *b)
{
    uint64_t x = *(const uint64_t *)a, y = *(const uint64_t *)b;

    return (x > y) - (x < y);
}

static uint64_t *filled_pages(uint64_t pages)
{
    uint64_t *words = alloc_pages(pages);

    for (uint64_t i = 0; i < pages * WORDS_PER_PAGE; i++) {
        words[i] = pattern(0, i);
    }
    return words;
}

static uint64_t *shuffled(uint64_t count)
{
    uint64_t *order = alloc_pages(count / WORDS_PER_PAGE + 1), random = 1;

    for (uint64_t i = 0; i < count; i++) {
        uint64_t other = next_random(&random) % (i + 1);

        order[i] = order[other];
        order[other] = i;
    }
    return order;
}

static void time_reads(const uint64_t *words, uint64_t pages)
{
    /* Each page number gives way to its time, so the loop touches no more. */
    uint64_t *slots = shuffled(pages);
    uint64_t start_ns = monotonic_ns(), start_tsc = read_tsc();
    double us_per_tick;

    for (uint64_t i = 0; i < pages; i++) {
        uint64_t index = slots[i] * WORDS_PER_PAGE + i % WORDS_PER_PAGE;
        uint64_t before = read_tsc(), value = LOAD(&words[index]);

        slots[i] = read_tsc() - before;
        CHECK(value == pattern(0, index), "word %" PRIu64 " is wrong", index);
    }
    us_per_tick = (monotonic_ns() - start_ns) / 1e3 / (read_tsc() - start_tsc);
    qsort(slots, pages, sizeof(*slots), compare);
    printf("{\"p1\": %.2f, \"median\": %.2f, \"p99\": %.2f}\n",
           slots[pages / 100] * us_per_tick, slots[pages / 2] * us_per_tick,
           slots[pages * 99 / 100] * us_per_tick);
}

void run_scatter(char **args)
{
    uint64_t pages = parse_number(args[0]), *words;

    CHECK(team_size == 2, "name a vCPU that writes and one that reads");

    /* An explicit policy keeps Linux's NUMA balancing from moving the pages. */
    if (syscall(SYS_set_mempolicy, MPOL_LOCAL, NULL, 0)) {
        err(1, "set_mempolicy");
    }
    team_pin(0);
    words = filled_pages(pages);
    team_pin(1);
    printf("filled\n");
    CHECK(getchar() != EOF, "standard input ended before the start");
    time_reads(words, pages);
}
