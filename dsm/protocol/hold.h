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

#include "dsm/protocol/copy.h"

#define DSM_MAX_RECENT_HOLDS 64

/* A hold that may still be running. */
typedef struct DsmRecentHold {
    DsmPage page;
    DsmCopy *copy;
    unsigned renewals;
} DsmRecentHold;

typedef struct DsmHolds {
    /* The running median of a miss. Holds are multiples of it. */
    int64_t unit;
    uint64_t random;
    DsmRecentHold recent[DSM_MAX_RECENT_HOLDS];
    unsigned recent_count;
    int64_t turn_end;
    unsigned turn_units;
    unsigned contested;
    /* For how many more misses this node is patient. */
    unsigned patience;
} DsmHolds;

void dsm_holds_init(DsmHolds *holds, uint64_t seed);

/* A miss took @latency, and no other node held it back. */
void dsm_holds_observe(DsmHolds *holds, int64_t latency);
/* A thread has waited for another node from @since until @now. */
void dsm_holds_note_wait(DsmHolds *holds, int64_t since, int64_t now);

/* @copy has been given up, or made read-only; and later, is wanted again. */
void dsm_hold_note_loss(DsmCopy *copy, int64_t now);
void dsm_hold_note_fault(const DsmHolds *holds, DsmCopy *copy, int64_t now);

/* A fault has brought @page, from another node if @missed. */
void dsm_hold_start(DsmHolds *holds, DsmPage page, DsmCopy *copy, bool missed,
                    int64_t now);
/* Stretches that hold: the other nodes cannot run at all without the page. */
void dsm_hold_for_turn(DsmHolds *holds, DsmCopy *copy, int64_t now);
int64_t dsm_hold_left(const DsmCopy *copy, int64_t now);

/*
 * Another node has waited out a hold. Returns true if this node is patient, and
 * so should restart the hold if it waits for a higher page.
 */
bool dsm_holds_note_expiry(DsmHolds *holds);
void dsm_hold_restart(DsmHolds *holds, DsmCopy *copy, int64_t now);

/* Ends one recent hold, and names its page. Returns false if none is left. */
bool dsm_holds_end_one(DsmHolds *holds, DsmPage *page);

#endif
