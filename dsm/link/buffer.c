/*
 * A queue of bytes.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <string.h>

#include "dsm/link/buffer.h"

#define MIN_CAPACITY 16384

void *dsm_buffer_reserve(DsmBuffer *buffer, size_t size)
{
    if (!buffer->memory ||
        buffer->head + buffer->size + size > buffer->capacity) {
        /* Room for the content twice over keeps the moves rare. */
        size_t wanted = MAX(2 * buffer->size + size, MIN_CAPACITY);

        if (buffer->size) {
            memmove(buffer->memory, dsm_buffer_data(buffer), buffer->size);
        }
        buffer->head = 0;
        if (wanted > buffer->capacity) {
            buffer->capacity = (size_t)1 << g_bit_storage(wanted - 1);
            buffer->memory = g_realloc(buffer->memory, buffer->capacity);
        }
    }
    return dsm_buffer_data(buffer) + buffer->size;
}

void dsm_buffer_append(DsmBuffer *buffer, const struct iovec *parts,
                       unsigned count, size_t skip)
{
    size_t size = dsm_iov_size(parts, count) - skip;

    if (size) {
        dsm_iov_copy(dsm_buffer_reserve(buffer, size), size, parts, count,
                     skip);
        buffer->size += size;
    }
}

void dsm_buffer_drop(DsmBuffer *buffer, size_t size)
{
    buffer->size -= size;
    buffer->head = buffer->size ? buffer->head + size : 0;
}

void dsm_buffer_clear(DsmBuffer *buffer)
{
    g_free(buffer->memory);
    *buffer = (DsmBuffer) { 0 };
}

size_t dsm_iov_size(const struct iovec *parts, unsigned count)
{
    size_t size = 0;

    for (unsigned i = 0; i < count; i++) {
        size += parts[i].iov_len;
    }
    return size;
}

size_t dsm_iov_copy(void *to, size_t size, const struct iovec *parts,
                    unsigned count, size_t offset)
{
    size_t done = 0;

    for (unsigned i = 0; i < count && done < size; i++) {
        if (offset < parts[i].iov_len) {
            size_t length = MIN(parts[i].iov_len - offset, size - done);

            memcpy(to + done, parts[i].iov_base + offset, length);
            done += length;
        }
        offset -= MIN(offset, parts[i].iov_len);
    }
    return done;
}
