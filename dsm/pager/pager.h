/*
 * Traps accesses to memory, and changes what they may do, by userfaultfd.
 *
 * A region is a memfd mapped twice. Its user's view traps; the pager's own
 * view does not, and is how a page's bytes are reached while it is unmapped.
 * The caller serialises all calls.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef DSM_PAGER_PAGER_H
#define DSM_PAGER_PAGER_H

#include "dsm/types.h"

#define DSM_MAX_FAULTS 16

typedef struct DsmPager {
    /* Readable when there are faults to take. */
    int fd;
} DsmPager;

typedef struct DsmMemory {
    int memfd;
    size_t size;
    char *view;
    char *bytes;
} DsmMemory;

typedef struct DsmFault {
    uintptr_t address;
    /* All that a fault says: its kind does not tell the page's state. */
    DsmState wants;
    /* The thread that waits. */
    int thread;
} DsmFault;

/* Fails, with the remedy, if the host lacks a feature or the permission. */
bool dsm_pager_open(DsmPager *pager, GError **error);
/* Waiting threads then run on, on whatever bytes are there. */
void dsm_pager_close(DsmPager *pager);

/*
 * Replaces the mapping at @view, and its content, by a region with no page
 * mapped. The mapping stays the caller's to unmap.
 */
bool dsm_pager_attach(DsmPager *pager, DsmMemory *memory, void *view,
                      size_t size, GError **error);
void dsm_pager_detach(DsmPager *pager, DsmMemory *memory);
/* Puts private zeros in the place of the view, and wakes all who wait there. */
void dsm_pager_abandon(DsmPager *pager, DsmMemory *memory);
uint64_t dsm_memory_resident(const DsmMemory *memory);

/* Does not block. Returns how many of DSM_MAX_FAULTS it has filled in. */
unsigned dsm_pager_take_faults(DsmPager *pager, DsmFault *faults);

/*
 * These act on the page at @index, wake the threads that may now run, and
 * return 0 or an errno.
 */

/* As DsmProtocolOps.map. */
int dsm_pager_map(DsmPager *pager, DsmMemory *memory, uint64_t index,
                  DsmState state, const void *data, bool first);
/* After a fault on a page that should be in @state, whether mapped or not. */
int dsm_pager_restore(DsmPager *pager, DsmMemory *memory, uint64_t index,
                      DsmState state);
/* When these two return, no CPU can do what is no longer allowed. */
int dsm_pager_protect(DsmPager *pager, DsmMemory *memory, uint64_t index,
                      DsmState state);
int dsm_pager_unmap(DsmMemory *memory, uint64_t index);

#endif
