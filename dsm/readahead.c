/*
 * Spots runs of faults on consecutive pages, and says what to fetch ahead.
 *
 * The window is never more than the run so far, so at most half of what a node
 * fetches goes untouched.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "dsm/readahead.h"

#define MIN_RUN 3
#define MAX_WINDOW 32

unsigned dsm_readahead_fault(DsmReadahead *readahead, DsmPage page,
                             DsmPage *first)
{
    DsmStream *oldest = readahead->streams;

    readahead->faults++;
    for (int i = 0; i < DSM_STREAMS; i++) {
        DsmStream *stream = &readahead->streams[i];

        if (page >= stream->last && page <= stream->next && stream->length) {
            unsigned window;

            stream->length = MIN(stream->length + page - stream->last,
                                 MAX_WINDOW);
            stream->last = page;
            stream->used = readahead->faults;
            window = stream->length < MIN_RUN ? 0 : stream->length;

            /* Top the window up in halves, so that requests go in batches. */
            *first = MAX(stream->next, page + 1);
            if (*first - (page + 1) > window / 2) {
                return 0;
            }
            stream->next = page + 1 + window;
            return stream->next - *first;
        }
        if (stream->used < oldest->used) {
            oldest = stream;
        }
    }
    *oldest = (DsmStream) { page, page + 1, 1, readahead->faults };
    return 0;
}
