/*
 * Instructions that need several pages at once, while all vCPUs want them.
 *
 * A thread has had a turn when it completes a step after another thread has
 * completed one. Nobody lets up until everybody has had enough turns, so a run
 * in which one vCPU starves never ends.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "dvmtest.h"

enum { BORDERS = 3, LANE = PAGE + PAGE / 8, AREA_PAGES = 4 * MAX_THREADS };

static char *area;
static uint64_t wanted_turns;
static struct {
    uint64_t steps, satisfied, longest_ns[MAX_THREADS];
} *tally;

/* The eight bytes that straddle the end of page @page. */
static char *border(int page)
{
    return area + (page + 1) * PAGE - 4;
}

static uint64_t value_at(const char *place)
{
    uint64_t value;

    memcpy(&value, place, sizeof(value));
    return value;
}

static void prepare_borders(void)
{
    uint64_t value = pattern(1, 0);

    memcpy(border(0), &value, sizeof(value));
    memcpy(border(2), &value, sizeof(value));
}

/* One movsq reads two pages and writes two; neighbours copy the other way. */
static void move_across_borders(int self, uint64_t step)
{
    char *from = border(self % 2 * 2), *to = border(2 - self % 2 * 2);

    asm volatile("movsq" : "+S"(from), "+D"(to) : : "memory");
    CHECK(value_at(to - 8) == pattern(1, 0), "movsq copied wrong bytes");
}

/* Each thread's source and destination share pages with its neighbours'. */
static void move_string(int self, uint64_t step)
{
    char *source = area + self * LANE + 1, *from = source;
    char *target = source + team_size * LANE, *to = target;
    size_t count = LANE;

    memset(source, step + self, LANE);
    asm volatile("rep movsb" : "+S"(from), "+D"(to), "+c"(count) : : "memory");
    for (int i = 0; i < LANE; i++) {
        CHECK(target[i] == (char)(step + self), "rep movsb: byte %d", i);
    }
}

/* The borders form a chain, so that two threads want one page of a pair. */
static void add_across_borders(int self, uint64_t step)
{
    asm volatile("lock addq %1, (%0)"
                 : : "r"(border((self + step) % BORDERS)), "r"(pattern(1, 0))
                 : "memory", "cc");
}

static void verify_sum(void)
{
    uint64_t sum = 0;

    for (int i = 0; i < BORDERS; i++) {
        sum += value_at(border(i));
    }
    CHECK(sum == tally->steps * pattern(1, 0), "a locked addition was lost");
}

/* All threads' walks, and their accessed and dirty bits, meet in one table. */
static void walk_page_table(int self, uint64_t step)
{
    char *place = border(2 * self);

    CHECK(value_at(place) == 0, "a discarded page kept its bytes");
    asm volatile("lock addq %1, (%0)"
                 : : "r"(place), "r"(pattern(self, step)) : "memory", "cc");
    CHECK(value_at(place) == pattern(self, step), "a new page lost a write");
    CHECK(!madvise(area + 2 * self * PAGE, 2 * PAGE, MADV_DONTNEED),
          "cannot discard pages");
}

static const struct {
    const char *name;
    void (*step)(int self, uint64_t step);
    void (*prepare)(void);
    void (*verify)(void);
} *kind, kinds[] = {
    { "movsq on four pages", move_across_borders, .prepare = prepare_borders },
    { "rep movsb", move_string },
    { "page-crossing lock add", add_across_borders, .verify = verify_sum },
    { "page walks", walk_page_table },
};

static void contend(int self)
{
    uint64_t turns = 0, next = 0, longest = 0, last = monotonic_ns();

    for (uint64_t step = 0; LOAD(&tally->satisfied) < team_size; step++) {
        uint64_t ticket, now;

        kind->step(self, step);
        ticket = __atomic_fetch_add(&tally->steps, 1, __ATOMIC_SEQ_CST);
        if (ticket != next) {
            now = monotonic_ns();
            longest = now - last > longest ? now - last : longest;
            last = now;
            if (++turns == wanted_turns) {
                __atomic_fetch_add(&tally->satisfied, 1, __ATOMIC_SEQ_CST);
            }
        }
        next = ticket + 1;
    }
    tally->longest_ns[self] = longest;
}

void run_spans(char **args)
{
    wanted_turns = parse_number(args[0]);
    CHECK(team_size > 1 && wanted_turns, "name two vCPUs, and a turn at least");
    for (kind = kinds; kind < kinds + ARRAY_SIZE(kinds); kind++) {
        area = alloc_pages(AREA_PAGES);
        tally = alloc_pages(1);
        if (kind->prepare) {
            kind->prepare();
        }
        team_run(team_size, contend);
        if (kind->verify) {
            kind->verify();
        }
        printf("%s: %" PRIu64 " turns each; most ms between two:",
               kind->name, wanted_turns);
        for (int i = 0; i < team_size; i++) {
            printf(" %" PRIu64, tally->longest_ns[i] / 1000000);
        }
        putchar('\n');
    }
}
