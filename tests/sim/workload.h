/*
 * Threads that use a simulated cluster's memory, while its network misbehaves.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef TESTS_SIM_WORKLOAD_H
#define TESTS_SIM_WORKLOAD_H

#include "tests/sim/network.h"

/* The most pages that one instruction needs at once. */
#define MAX_OPERANDS 4

typedef struct Scenario {
    NetworkConfig network;
    unsigned pages;
    /* This many pages in a row have the same home. */
    unsigned extent;
    /* Thread n runs on node n, and any further ones on some node. */
    unsigned threads;
    /* All threads go on until the slowest has done this many instructions. */
    unsigned quota;

    /* Percentages: of operands, of writes, and then of instructions. */
    unsigned writes;
    unsigned zeros;
    unsigned prefetches;
    unsigned pins;
    unsigned wide;
    /* The operands of a wide instruction. */
    unsigned width;

    /* Typical times: between instructions, and from a wake-up to running. */
    int64_t think;
    int64_t wake;
    /* Typical time between cuts, stalls and the like, or 0 for none. */
    int64_t trouble;
} Scenario;

typedef struct Outcome {
    uint64_t events;
    uint64_t messages;
    uint64_t misses;
    size_t directory_bytes;
    /* The most faults that one instruction took. */
    unsigned worst_faults;
    int64_t end_time;
} Outcome;

/* These come after events_reset(). */
Scenario scenario_draw(void);
/* The worst for progress: many nodes, and all need the same pages at once. */
Scenario scenario_draw_crowd(void);
Outcome scenario_run(const Scenario *scenario);

#endif
