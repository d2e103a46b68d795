/*
 * How long a node keeps a page that it was just granted.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "dsm/protocol/hold.h"

#define MIN_UNIT (10 * DSM_US)
#define MAX_UNIT (20 * DSM_MS)
#define FIRST_UNIT (50 * DSM_US)
#define RENEWAL_HEAT 4
#define MAX_RENEWALS 24
#define TURN_UNITS 128

/*
 * In quarters of the unit. Readers hold for less than writers: a reader is
 * often spinning on a lock that the writer is about to release.
 */
static const uint8_t quarters[][DSM_MAX_HEAT + 1] = {
    [DSM_SHARED] = { 2, 2, 2, 3, 3, 4, 4, 4 },
    [DSM_MODIFIED] = { 2, 2, 3, 4, 4, 6, 8, 8 },
};

static uint32_t next_random(DsmHoldPolicy *policy)
{
    policy->random = policy->random * 6364136223846793005u +
                     1442695040888963407u;
    return policy->random >> 32;
}

/* Breaks the lockstep of two nodes that each hold half of a pair. */
static int64_t jitter(DsmHoldPolicy *policy, int64_t length)
{
    return length * (192 + next_random(policy) % 128) / 256;
}

void dsm_hold_init(DsmHoldPolicy *policy, uint64_t seed)
{
    policy->unit = FIRST_UNIT;
    policy->random = seed;
}

void dsm_hold_observe(DsmHoldPolicy *policy, int64_t latency)
{
    int64_t step = policy->unit / 32;

    policy->unit += latency > policy->unit ? step : -step;
    policy->unit = CLAMP(policy->unit, MIN_UNIT, MAX_UNIT);
}

unsigned dsm_hold_heat(const DsmHoldPolicy *policy, unsigned heat,
                       int64_t absence)
{
    return absence < 4 * policy->unit ? MIN(heat + 1, DSM_MAX_HEAT) : heat / 2;
}

int64_t dsm_hold_length(DsmHoldPolicy *policy, unsigned heat, DsmState state)
{
    int64_t length = jitter(policy, policy->unit * quarters[state][heat] / 4);

    /*
     * On a page that is fought over, one hold in 4^n is 2^n times as long. That
     * costs little on average, and some hold outlasts any scheduling delay.
     */
    if (heat == DSM_MAX_HEAT) {
        length <<= __builtin_ctz(next_random(policy) | 1u << 16) / 2;
    }
    return MIN(length, DSM_MAX_HOLD);
}

int64_t dsm_hold_renewal(DsmHoldPolicy *policy, unsigned heat, DsmState state,
                         unsigned count)
{
    if (heat < RENEWAL_HEAT || state != DSM_MODIFIED || count > MAX_RENEWALS) {
        return 0;
    }
    /* The time to use a set of pages grows with the time to gather it. */
    return MIN(jitter(policy, policy->unit * (2 + count)), DSM_MAX_HOLD);
}

int64_t dsm_hold_turn(DsmHoldPolicy *policy)
{
    return MIN(jitter(policy, policy->unit * TURN_UNITS), DSM_MAX_HOLD);
}
