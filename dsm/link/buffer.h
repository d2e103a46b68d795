/*
 * A queue of bytes that lie next to each other. It allocates only to grow.
 * Its start stays 8-byte aligned as long as multiples of 8 are dropped.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef DSM_LINK_BUFFER_H
#define DSM_LINK_BUFFER_H

#include <sys/uio.h>

#include "dsm/types.h"

/* Empty when zeroed. */
typedef struct DsmBuffer {
    uint8_t *memory;
    size_t capacity;
    size_t head;
    size_t size;
} DsmBuffer;

static inline uint8_t *dsm_buffer_data(const DsmBuffer *buffer)
{
    return buffer->memory ? buffer->memory + buffer->head : NULL;
}

/*
 * Returns room for @size bytes at the end, and may move the content. The
 * caller adds what it has put there to @buffer->size.
 */
void *dsm_buffer_reserve(DsmBuffer *buffer, size_t size);
/* Appends all of @parts but their first @skip bytes. */
void dsm_buffer_append(DsmBuffer *buffer, const struct iovec *parts,
                       unsigned count, size_t skip);
/* The dropped bytes stay readable until the buffer is next added to. */
void dsm_buffer_drop(DsmBuffer *buffer, size_t size);
/* Empties it and frees its memory. */
void dsm_buffer_clear(DsmBuffer *buffer);

size_t dsm_iov_size(const struct iovec *parts, unsigned count);
/* Copies at most @size bytes from @offset in @parts, and returns how many. */
size_t dsm_iov_copy(void *to, size_t size, const struct iovec *parts,
                    unsigned count, size_t offset);

#endif
