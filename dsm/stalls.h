/*
 * Adds up how long certain threads have waited for pages.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef DSM_STALLS_H
#define DSM_STALLS_H

#include "dsm/types.h"

typedef struct DsmStalls {
    GArray *threads;
} DsmStalls;

void dsm_stalls_init(DsmStalls *stalls);
void dsm_stalls_destroy(DsmStalls *stalls);

void dsm_stalls_begin(DsmStalls *stalls, int thread, DsmPage page, int64_t now);
/* Whoever waited for @page has been woken. */
void dsm_stalls_end(DsmStalls *stalls, DsmPage page, int64_t now);

/* Counts from the first call for @thread. A wait that goes on is included. */
int64_t dsm_stalls_total(DsmStalls *stalls, int thread, int64_t now);

#endif
