/*
 * Adds up how long certain threads have waited for pages.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "dsm/stalls.h"

typedef struct Thread {
    int id;
    bool waiting;
    DsmPage page;
    int64_t since;
    int64_t total;
} Thread;

static Thread *find_thread(DsmStalls *stalls, int id)
{
    for (guint i = 0; i < stalls->threads->len; i++) {
        Thread *thread = &g_array_index(stalls->threads, Thread, i);

        if (thread->id == id) {
            return thread;
        }
    }
    return NULL;
}

void dsm_stalls_begin(DsmStalls *stalls, int id, DsmPage page, int64_t now)
{
    Thread *thread = find_thread(stalls, id);

    /* A signal can make a thread fault anew. */
    if (thread) {
        thread->since = thread->waiting ? thread->since : now;
        thread->waiting = true;
        thread->page = page;
    }
}

void dsm_stalls_end(DsmStalls *stalls, DsmPage page, int64_t now)
{
    for (guint i = 0; i < stalls->threads->len; i++) {
        Thread *thread = &g_array_index(stalls->threads, Thread, i);

        if (thread->waiting && thread->page == page) {
            thread->total += now - thread->since;
            thread->waiting = false;
        }
    }
}

int64_t dsm_stalls_total(DsmStalls *stalls, int id, int64_t now)
{
    Thread *thread = find_thread(stalls, id);

    if (!thread) {
        g_array_append_vals(stalls->threads, &(Thread) { .id = id }, 1);
        return 0;
    }
    return thread->total + (thread->waiting ? now - thread->since : 0);
}

void dsm_stalls_init(DsmStalls *stalls)
{
    stalls->threads = g_array_new(false, false, sizeof(Thread));
}

void dsm_stalls_destroy(DsmStalls *stalls)
{
    g_array_unref(stalls->threads);
}
