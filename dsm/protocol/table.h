/*
 * A sparse array with one small entry per page. Entries start as zeros, hold
 * no pointers, and take memory only near pages that were asked for.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef DSM_PROTOCOL_TABLE_H
#define DSM_PROTOCOL_TABLE_H

#include "dsm/types.h"

typedef struct DsmTable {
    GHashTable *chunks;
    size_t entry_size;
} DsmTable;

void dsm_table_init(DsmTable *table, size_t entry_size);
void dsm_table_destroy(DsmTable *table);

/* The entry stays where it is until its region is forgotten. */
void *dsm_table_get(DsmTable *table, DsmPage page);
/* NULL if the entry would be all zeros and has no memory yet. */
const void *dsm_table_peek(const DsmTable *table, DsmPage page);

/* Drops a region's entries, after showing each to @release if that is set. */
void dsm_table_forget(DsmTable *table, uint32_t region, GFunc release,
                      void *opaque);
size_t dsm_table_bytes(const DsmTable *table);

#endif
