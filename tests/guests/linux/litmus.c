/*
 * Litmus tests: outcomes that x86's memory model (x86-TSO) forbids.
 *
 * Values rise from round to round, so nothing is reset, and a value older than
 * the previous round's shows a stale page. Before each round the threads take
 * copies of the variables at random and start at random times, since a missed
 * invalidation can only show on a node that held a copy.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "dvmtest.h"

enum {
    MAX_ROLES = 4,
    VARIABLES = 2,
    VALUES = 4,             /* a round's values are round * VALUES + 0..3 */
    OUTCOMES = 256,         /* four observations of two bits each */
    WARM_UP_BARRIERS = 2,
};

/*
 * A role is a string of three-letter steps:
 *   Wx1  write 1 to x           Xx1  the same with xchg
 *   Rx0  read x into place 0    F--  mfence
 * @after is run by one thread when all roles have ended. @forbidden gives the
 * value in each place, 0 being the variable's value before the round.
 */
typedef struct Litmus {
    const char *name;
    const char *roles[MAX_ROLES];
    const char *after;
    const char *forbidden;
} Litmus;

static const Litmus tests[] = {
    { "SB+mfences", { "Wx1 F-- Ry0", "Wy1 F-- Rx1" }, "", "00" },
    { "SB+xchgs", { "Xx1 Ry0", "Xy1 Rx1" }, "", "00" },
    { "MP", { "Wx1 Wy1", "Ry0 Rx1" }, "", "10" },
    { "LB", { "Rx0 Wy1", "Ry1 Wx1" }, "", "11" },
    { "2+2W", { "Wx1 Wy2", "Wy1 Wx2" }, "Rx0 Ry1", "11" },
    { "S", { "Wx2 Wy1", "Ry0 Wx1" }, "Rx1", "12" },
    { "R+mfence", { "Wx1 Wy1", "Wy2 F-- Rx0" }, "Ry1", "02" },
    { "CoRR", { "Wx1", "Rx0 Rx1" }, "", "10" },
    { "WRC", { "Wx1", "Rx0 Wy1", "Ry1 Rx2" }, "", "110" },
    { "IRIW", { "Wx1", "Wy1", "Rx0 Ry1", "Ry2 Rx3" }, "", "1010" },
};

static const Litmus *test;
static uint64_t *variables[VARIABLES];
static uint64_t rounds;
static uint8_t *observed[MAX_ROLES];    /* each role's share of each outcome */

static unsigned observe(const uint64_t *variable, uint64_t base)
{
    uint64_t value = LOAD(variable);

    CHECK(value + VALUES > base && value < base + VALUES,
          "%s: read a value of round %" PRIu64 " in round %" PRIu64,
          test->name, value / VALUES, base / VALUES);
    return value > base ? value - base : 0;
}

static unsigned perform(const char *step, uint64_t round)
{
    uint64_t base = round * VALUES;
    unsigned outcome = 0;

    for (; *step; step += step[3] ? 4 : 3) {
        uint64_t *variable = variables[step[1] == 'y'];
        unsigned digit = step[2] - '0';

        switch (step[0]) {
        case 'W':
            STORE(variable, base + digit);
            break;
        case 'X':
            __atomic_exchange_n(variable, base + digit, __ATOMIC_SEQ_CST);
            break;
        case 'R':
            outcome |= observe(variable, base) << (2 * digit);
            break;
        default:
            asm volatile("mfence" : : : "memory");
        }
    }
    return outcome;
}

/* A barrier's duration, which is about how far apart threads leave one. */
static uint64_t barrier_ticks(void)
{
    uint64_t start = read_tsc();

    for (int i = 0; i < WARM_UP_BARRIERS; i++) {
        team_barrier();
    }
    return (read_tsc() - start) / WARM_UP_BARRIERS + 1;
}

static void play_role(int self)
{
    uint64_t spread = barrier_ticks(), random = read_tsc() + self;

    for (uint64_t round = 0; round < rounds; round++) {
        uint64_t delay = next_random(&random) % spread, start;
        unsigned outcome;

        delay >>= next_random(&random) % 4;
        for (int i = 0; i < VARIABLES; i++) {
            if (next_random(&random) % 4) {
                LOAD(variables[i]);
            }
        }
        team_barrier();
        start = read_tsc();
        while (read_tsc() - start < delay) {
            continue;
        }
        outcome = perform(test->roles[self], round);
        team_barrier();
        if (self == 0) {
            outcome |= perform(test->after, round);
        }
        observed[self][round] = outcome;
    }
}

static void judge(int roles, const char *layout)
{
    uint64_t counts[OUTCOMES] = { 0 };
    unsigned forbidden = 0, distinct = 0;

    for (int place = 0; test->forbidden[place]; place++) {
        forbidden |= (test->forbidden[place] - '0') << (2 * place);
    }
    for (uint64_t round = 0; round < rounds; round++) {
        unsigned outcome = 0;

        for (int role = 0; role < roles; role++) {
            outcome |= observed[role][round];
        }
        distinct += !counts[outcome]++;
    }
    CHECK(!counts[forbidden], "%s, %s: forbidden outcome in %" PRIu64 " rounds",
          test->name, layout, counts[forbidden]);
    printf("%s, %s: %u allowed outcomes in %" PRIu64 " rounds\n",
           test->name, layout, distinct, rounds);
}

static void run_layout(size_t distance, const char *layout)
{
    int roles = 0;

    while (roles < MAX_ROLES && test->roles[roles]) {
        roles++;
    }
    variables[0] = alloc_pages(2);
    variables[1] = variables[0] + distance / sizeof(uint64_t);
    team_run(roles, play_role);
    judge(roles, layout);
}

void run_litmus(char **args)
{
    rounds = parse_number(args[0]);
    for (int role = 0; role < MAX_ROLES; role++) {
        observed[role] = alloc_pages(rounds / PAGE + 1);
    }
    for (test = tests; test < tests + ARRAY_SIZE(tests); test++) {
        run_layout(PAGE / 2, "one page");
        run_layout(PAGE, "two pages");
    }
}
