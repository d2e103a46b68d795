/*
 * How long a node keeps a page that it was just granted.
 *
 * Without a hold, a page can be taken away before the thread that asked for it
 * has run, and an instruction that needs several pages may never see them all.
 * Holds are only about progress: the protocol is correct with any length.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef DSM_PROTOCOL_HOLD_H
#define DSM_PROTOCOL_HOLD_H

#include "dsm/types.h"

#define DSM_MAX_HEAT 7
#define DSM_MAX_HOLD (500 * DSM_MS)

typedef struct DsmHoldPolicy {
    /* The running median of a miss. Holds are multiples of it. */
    int64_t unit;
    uint64_t random;
} DsmHoldPolicy;

void dsm_hold_init(DsmHoldPolicy *policy, uint64_t seed);

/* A miss took @latency, and no other node held it back. */
void dsm_hold_observe(DsmHoldPolicy *policy, int64_t latency);

/* The new heat of a page that is wanted again, @absence after it was taken. */
unsigned dsm_hold_heat(const DsmHoldPolicy *policy, unsigned heat,
                       int64_t absence);

int64_t dsm_hold_length(DsmHoldPolicy *policy, unsigned heat, DsmState state);

/*
 * The least that is left of a hold once @count other misses have ended during
 * it; 0 if it is to run out as it is.
 */
int64_t dsm_hold_renewal(DsmHoldPolicy *policy, unsigned heat, DsmState state,
                         unsigned count);

/* For pages without which the other nodes cannot run at all. */
int64_t dsm_hold_turn(DsmHoldPolicy *policy);

#endif
