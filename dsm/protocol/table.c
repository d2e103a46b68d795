/*
 * A sparse array with one small entry per page.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "dsm/protocol/table.h"

#define CHUNK_PAGES 256

static void *chunk_key(DsmPage page)
{
    return GSIZE_TO_POINTER(page / CHUNK_PAGES);
}

void dsm_table_init(DsmTable *table, size_t entry_size)
{
    table->chunks = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    table->entry_size = entry_size;
}

void dsm_table_destroy(DsmTable *table)
{
    g_hash_table_unref(table->chunks);
}

const void *dsm_table_peek(const DsmTable *table, DsmPage page)
{
    char *chunk = g_hash_table_lookup(table->chunks, chunk_key(page));

    return chunk ? chunk + page % CHUNK_PAGES * table->entry_size : NULL;
}

void *dsm_table_get(DsmTable *table, DsmPage page)
{
    void *entry = (void *)dsm_table_peek(table, page);

    if (entry) {
        return entry;
    }
    g_hash_table_insert(table->chunks, chunk_key(page),
                        g_malloc0_n(CHUNK_PAGES, table->entry_size));
    return (void *)dsm_table_peek(table, page);
}

void dsm_table_forget(DsmTable *table, uint32_t region, GFunc release,
                      void *opaque)
{
    GHashTableIter iter;
    void *key, *chunk;

    g_hash_table_iter_init(&iter, table->chunks);
    while (g_hash_table_iter_next(&iter, &key, &chunk)) {
        if (dsm_page_region(GPOINTER_TO_SIZE(key) * CHUNK_PAGES) != region) {
            continue;
        }
        for (int i = 0; release && i < CHUNK_PAGES; i++) {
            release((char *)chunk + i * table->entry_size, opaque);
        }
        g_hash_table_iter_remove(&iter);
    }
}

size_t dsm_table_bytes(const DsmTable *table)
{
    return g_hash_table_size(table->chunks) * CHUNK_PAGES * table->entry_size;
}
