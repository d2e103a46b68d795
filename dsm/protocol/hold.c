/*
 * How long a node keeps a page that it was just granted.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "dsm/protocol/hold.h"

#define MIN_UNIT (10 * DSM_US)
#define MAX_UNIT (20 * DSM_MS)
#define FIRST_UNIT (50 * DSM_US)
#define MAX_HOLD (500 * DSM_MS)

#define MAX_HEAT 7
#define RENEWAL_HEAT 4
#define MAX_RENEWALS 24
#define MIN_TURN_UNITS 8
#define MAX_TURN_UNITS 128

/* After so many holds that others waited out, a node is patient for a while. */
#define PATIENCE_PERIOD 512
#define PATIENT_MISSES 32
/* However fast the link, it outlasts the waking of a thread on another core. */
#define MIN_PATIENT_HOLD (200 * DSM_US)

/*
 * In quarters of the unit. Readers hold for less than writers: a reader is
 * often spinning on a lock that the writer is about to release.
 */
static const uint8_t quarters[][MAX_HEAT + 1] = {
    [DSM_SHARED] = { 2, 2, 2, 3, 3, 4, 4, 4 },
    [DSM_MODIFIED] = { 2, 2, 3, 4, 4, 6, 8, 8 },
};

static uint32_t stamp(int64_t time)
{
    return time / DSM_US;
}

static uint32_t next_random(DsmHolds *holds)
{
    holds->random = holds->random * 6364136223846793005u + 1442695040888963407u;
    return holds->random >> 32;
}

/* Breaks the lockstep of two nodes that each hold half of a pair. */
static int64_t jitter(DsmHolds *holds, int64_t length)
{
    return length * (192 + next_random(holds) % 128) / 256;
}

void dsm_holds_init(DsmHolds *holds, uint64_t seed)
{
    *holds = (DsmHolds) {
        .unit = FIRST_UNIT, .random = seed, .turn_units = MAX_TURN_UNITS
    };
}

void dsm_holds_observe(DsmHolds *holds, int64_t latency)
{
    int64_t step = holds->unit / 32;

    holds->unit += latency > holds->unit ? step : -step;
    holds->unit = CLAMP(holds->unit, MIN_UNIT, MAX_UNIT);
}

void dsm_hold_note_loss(DsmCopy *copy, int64_t now)
{
    copy->held = false;
    copy->stamp = stamp(now);
}

void dsm_hold_note_fault(const DsmHolds *holds, DsmCopy *copy, int64_t now)
{
    int64_t absence = (uint32_t)(stamp(now) - copy->stamp) * DSM_US;

    if (copy->version && !copy->held) {
        copy->heat = absence < 4 * holds->unit ? MIN(copy->heat + 1, MAX_HEAT)
                                               : copy->heat / 2;
    }
}

int64_t dsm_hold_left(const DsmCopy *copy, int64_t now)
{
    int64_t left = (uint32_t)(copy->stamp - stamp(now)) * DSM_US;

    return copy->held && left <= MAX_HOLD ? left : 0;
}

static void hold_at_least(DsmCopy *copy, int64_t length, int64_t now)
{
    length = MAX(MIN(length, MAX_HOLD), dsm_hold_left(copy, now));
    copy->stamp = stamp(now + length);
    copy->held = true;
}

void dsm_hold_restart(DsmHolds *holds, DsmCopy *copy, int64_t now)
{
    unsigned heat = holds->patience ? MAX_HEAT : copy->heat;
    int64_t length = jitter(holds,
                            holds->unit * quarters[copy->state][heat] / 4);

    /*
     * On a page that is fought over, one hold in 4^n is 2^n times as long. That
     * costs little on average, and some hold outlasts any scheduling delay.
     */
    if (heat == MAX_HEAT) {
        length <<= __builtin_ctz(next_random(holds) | 1u << 16) / 2;
    }
    if (holds->patience) {
        length = MAX(length, MIN_PATIENT_HOLD);
    }
    hold_at_least(copy, length, now);
}

/*
 * A miss has ended, so its thread is still gathering pages, and has had no use
 * yet of those that it holds. Two nodes that each wait for the other end no
 * miss: one's hold runs out, and the other then keeps all that it has.
 */
static void renew_recent(DsmHolds *holds, int64_t now)
{
    unsigned kept = 0;

    for (unsigned i = 0; i < holds->recent_count; i++) {
        DsmRecentHold recent = holds->recent[i];
        DsmCopy *copy = recent.copy;

        if (!dsm_hold_left(copy, now)) {
            continue;
        }
        /* The time to use a set of pages grows with the time to gather it. */
        if (++recent.renewals <= MAX_RENEWALS && copy->heat >= RENEWAL_HEAT &&
            copy->state == DSM_MODIFIED) {
            int64_t length = holds->unit * (2 + recent.renewals);

            hold_at_least(copy, jitter(holds, length), now);
        }
        holds->recent[kept++] = recent;
    }
    holds->recent_count = kept;
}

void dsm_hold_start(DsmHolds *holds, DsmPage page, DsmCopy *copy, bool missed,
                    int64_t now)
{
    if (missed) {
        renew_recent(holds, now);
    }
    if (missed && holds->recent_count < DSM_MAX_RECENT_HOLDS) {
        holds->recent[holds->recent_count++] = (DsmRecentHold) { page, copy };
    }
    dsm_hold_restart(holds, copy, now);
    holds->patience -= !!holds->patience;
}

void dsm_holds_note_wait(DsmHolds *holds, int64_t since, int64_t now)
{
    int64_t half = holds->unit * holds->turn_units / 2;

    if (!holds->turn_end || holds->turn_end > now) {
        return;
    }
    /* A node that spent its turn waiting has only made others wait. */
    holds->turn_units = since < holds->turn_end - half ?
                        MAX(holds->turn_units / 4, MIN_TURN_UNITS) :
                        MIN(holds->turn_units * 2, MAX_TURN_UNITS);
    holds->turn_end = 0;
}

void dsm_hold_for_turn(DsmHolds *holds, DsmCopy *copy, int64_t now)
{
    if (holds->turn_end <= now) {
        int64_t length = jitter(holds, holds->unit * holds->turn_units);

        holds->turn_end = now + MIN(length, MAX_HOLD);
    }
    hold_at_least(copy, holds->turn_end - now, now);
}

bool dsm_holds_note_expiry(DsmHolds *holds)
{
    if (!holds->patience && ++holds->contested % PATIENCE_PERIOD == 0) {
        holds->patience = PATIENT_MISSES;
    }
    return holds->patience;
}

bool dsm_holds_end_one(DsmHolds *holds, DsmPage *page)
{
    DsmRecentHold *recent;

    holds->turn_end = 0;
    if (!holds->recent_count) {
        return false;
    }
    recent = &holds->recent[--holds->recent_count];
    recent->copy->held = false;
    *page = recent->page;
    return true;
}
