/*
 * Simulated time and chance. All that happens in a run is an event, and all
 * that is left to chance comes from one seed. There is one run at a time.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef TESTS_SIM_EVENTS_H
#define TESTS_SIM_EVENTS_H

#include "dsm/types.h"

/* For an event that no stall puts off. */
#define NO_NODE DSM_MAX_NODES

typedef void EventFunc(void *opaque);

extern int64_t sim_now;
/* Whether sim_log() prints. */
extern bool sim_verbose;

#define sim_log(...) do { \
    if (G_UNLIKELY(sim_verbose)) { \
        events_print(__VA_ARGS__); \
    } \
} while (0)

G_GNUC_PRINTF(1, 2) void events_print(const char *format, ...);

void events_reset(uint32_t seed);
/* Events of the same time run in the order in which they were added. */
void events_add(DsmNode node, int64_t time, EventFunc *func, void *opaque);
/* Runs until none is left, and returns how many there were. */
uint64_t events_run(void);
/* Puts off all events of @node for @length. */
void events_stall(DsmNode node, int64_t length);

/* From 0 to @limit - 1. */
uint32_t random_below(uint32_t limit);
bool random_percent(unsigned percent);
/* Mostly from half of @typical to one and a half, at times ten times that. */
int64_t random_delay(int64_t typical);

#endif
