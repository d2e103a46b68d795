/*
 * Spots runs of faults on consecutive pages, and says what to fetch ahead.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef DSM_READAHEAD_H
#define DSM_READAHEAD_H

#include "dsm/types.h"

#define DSM_STREAMS 16

typedef struct DsmStream {
    /* The last page that faulted, and the first that was not asked for. */
    DsmPage last;
    DsmPage next;
    unsigned length;
    uint64_t used;
} DsmStream;

/* Starts as zeros. */
typedef struct DsmReadahead {
    DsmStream streams[DSM_STREAMS];
    uint64_t faults;
} DsmReadahead;

/* Notes a fault. Returns how many pages to prefetch, from *@first on. */
unsigned dsm_readahead_fault(DsmReadahead *readahead, DsmPage page,
                             DsmPage *first);

#endif
