/*
 * Counters that several vCPUs raise at once must come out exact.
 *
 * Each counter has two halves that rise together, so a torn access shows at
 * once and a lost update shows in the total. A run ends when one thread has
 * seen the counter change hands often enough: contention is thus certain,
 * however long a node keeps the page.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "dvmtest.h"

#define BOTH_HALVES 0x100000001ULL

/* Half of what a 32-bit half can count: a bound on all threads' additions. */
#define MOST_ADDITIONS (1ULL << 31)

/* Each adder returns the count that it found. */
static uint64_t whole(uint64_t low, uint64_t high)
{
    CHECK(low == high, "torn counter: %" PRIu64 " and %" PRIu64, low, high);
    return low;
}

static uint64_t add_by_xadd(char *counter)
{
    uint64_t old = BOTH_HALVES;

    asm volatile("lock xaddq %0, (%1)" : "+r"(old) : "r"(counter) : "memory");
    return whole((uint32_t)old, old >> 32);
}

static uint64_t add_by_cmpxchg(char *counter)
{
    uint64_t old = 0;
    bool done;

    do {
        asm volatile("lock cmpxchgq %2, (%3)"
                     : "+a"(old), "=@ccz"(done)
                     : "r"(old + BOTH_HALVES), "r"(counter) : "memory");
        whole((uint32_t)old, old >> 32);
    } while (!done);
    return (uint32_t)old;
}

static uint64_t add_by_cmpxchg16b(char *counter)
{
    uint64_t low = 0, high = 0;
    bool done;

    do {
        asm volatile("lock cmpxchg16b (%5)"
                     : "+a"(low), "+d"(high), "=@ccz"(done)
                     : "b"(low + 1), "c"(high + 1), "r"(counter) : "memory");
        whole(low, high);
    } while (!done);
    return low;
}

typedef struct Kind {
    const char *name;
    uint64_t (*add)(char *counter);
    size_t offset;
} Kind;

static const Kind kinds[] = {
    { "aligned xadd", add_by_xadd, 0 },
    { "aligned cmpxchg", add_by_cmpxchg, 0 },
    { "cmpxchg16b", add_by_cmpxchg16b, 0 },
    { "misaligned xadd", add_by_xadd, 3 },
    { "line-crossing xadd", add_by_xadd, 60 },
    { "page-crossing xadd", add_by_xadd, PAGE - 4 },
    { "page-crossing cmpxchg", add_by_cmpxchg, PAGE - 4 },
};

static const Kind *kind;
static char *counter;
static uint64_t wanted_hand_overs;
static struct {
    uint64_t stop, additions, hand_overs;
} *tally;

static void contend(int self)
{
    uint64_t additions = 0, hand_overs = 0, next = 0;

    while (!LOAD(&tally->stop)) {
        uint64_t found = kind->add(counter);

        CHECK(found >= next, "%s: went back from %" PRIu64 " to %" PRIu64,
              kind->name, next, found);
        CHECK(found < MOST_ADDITIONS, "%s: the other vCPUs starve", kind->name);
        hand_overs += found != next;
        next = found + 1;
        additions++;
        if (hand_overs >= wanted_hand_overs) {
            STORE(&tally->stop, true);
        }
    }
    __atomic_fetch_add(&tally->additions, additions, __ATOMIC_SEQ_CST);
    __atomic_fetch_add(&tally->hand_overs, hand_overs, __ATOMIC_SEQ_CST);
}

void run_atomics(char **args)
{
    CHECK(team_size > 1, "name at least two vCPUs");
    wanted_hand_overs = parse_number(args[0]);
    for (kind = kinds; kind < kinds + ARRAY_SIZE(kinds); kind++) {
        uint64_t total;

        counter = (char *)alloc_pages(2) + kind->offset;
        tally = alloc_pages(1);
        team_run(team_size, contend);
        total = kind->add(counter);
        CHECK(total == tally->additions,
              "%s: %" PRIu64 " additions gave %" PRIu64,
              kind->name, tally->additions, total);
        printf("%s: exactly %" PRIu64 " after %" PRIu64 " hand-overs\n",
               kind->name, total, tally->hand_overs);
    }
}
