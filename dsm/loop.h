/*
 * The service thread of one node: it takes faults and messages, and answers
 * them itself. It polls while traffic is recent, and otherwise sleeps.
 *
 * Callbacks run on that thread, one at a time, and must not block. Functions
 * are for that thread alone (or for any one thread while the loop is not
 * started) unless they say "Any thread".
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef DSM_LOOP_H
#define DSM_LOOP_H

#include "dsm/types.h"

typedef struct DsmLoop DsmLoop;
typedef void DsmFunc(void *opaque);

/* Owned by its user, who may free it as soon as it is removed. */
typedef struct DsmWatch {
    int fd;
    void *opaque;
    /* @events are epoll's, level-triggered. */
    void (*ready)(void *opaque, uint32_t events);
    /*
     * Both or neither, for a source that can be checked without a system call.
     * @poll runs on every turn. @arm runs before the loop sleeps, and makes
     * @fd report the next event; it returns false if one has already come.
     */
    void (*poll)(void *opaque);
    bool (*arm)(void *opaque);
} DsmWatch;

/* Owned by its user: zeroed, with @expired and @opaque set. */
typedef struct DsmTimer {
    DsmFunc *expired;
    void *opaque;
    int64_t deadline;
    GList link;
} DsmTimer;

/* CLOCK_MONOTONIC. Any thread. */
int64_t dsm_now(void);

DsmLoop *dsm_loop_new(GError **error);
void dsm_loop_start(DsmLoop *loop);
/* Ends the thread, if it runs. Any other thread. */
void dsm_loop_stop(DsmLoop *loop);
void dsm_loop_free(DsmLoop *loop);

bool dsm_loop_add(DsmLoop *loop, DsmWatch *watch, uint32_t events,
                  GError **error);
/* Any thread, as long as @watch stays added. */
void dsm_loop_modify(DsmLoop *loop, DsmWatch *watch, uint32_t events);
void dsm_loop_remove(DsmLoop *loop, DsmWatch *watch);

/* Fires once, at dsm_now() >= @deadline. DSM_NEVER cancels. */
void dsm_loop_set_timer(DsmLoop *loop, DsmTimer *timer, int64_t deadline);

/* Runs @func on the loop's thread, in the order of posting. Any thread. */
void dsm_loop_post(DsmLoop *loop, DsmFunc *func, void *opaque);
/* The same, and returns when @func has. Any thread. */
void dsm_loop_call(DsmLoop *loop, DsmFunc *func, void *opaque);
/* Any thread. */
bool dsm_loop_is_current(DsmLoop *loop);

/* More traffic is likely soon: poll for a while instead of sleeping. */
void dsm_loop_expect(DsmLoop *loop);
/* It has come, and a thread that was woken needs the core. */
void dsm_loop_relax(DsmLoop *loop);

#endif
