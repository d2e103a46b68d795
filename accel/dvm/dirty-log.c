/*
 * Keeps QEMU's dirty bitmaps from costing memory for RAM that is never touched.
 *
 * New RAM starts out dirty, so QEMU would write three bits for each of its
 * pages. A chunk of bitmap that is all ones can be a private mapping of one
 * file instead, which is copied only where it changes.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "exec/ram_addr.h"
#include "qapi/error.h"
#include "qemu/memfd.h"
#include "accel/dvm/ram.h"

#define CHUNK_BYTES (DIRTY_MEMORY_BLOCK_SIZE / BITS_PER_BYTE)
#define CHUNK_COVERS (DIRTY_MEMORY_BLOCK_SIZE * TARGET_PAGE_SIZE)

static int ones_file(void)
{
    static int fd = -1;

    if (fd < 0) {
        void *ones = qemu_memfd_alloc("dvm-ones", CHUNK_BYTES, 0, &fd,
                                      &error_fatal);

        memset(ones, 0xff, CHUNK_BYTES);
        munmap(ones, CHUNK_BYTES);
    }
    return fd;
}

/* Nobody reads a chunk that lies wholly within RAM that is just being added. */
static bool replace_chunk(unsigned client, ram_addr_t start)
{
    DirtyMemoryBlocks *chunks =
        qatomic_rcu_read(&ram_list.dirty_memory[client]);
    void *ones = mmap(NULL, CHUNK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE,
                      ones_file(), 0);

    if (ones == MAP_FAILED) {
        return false;
    }
    /* QEMU never frees a chunk. The old one is untouched address space. */
    chunks->blocks[start / CHUNK_COVERS] = ones;
    return true;
}

void dvm_ram_set_dirty(ram_addr_t start, ram_addr_t length)
{
    ram_addr_t end = start + length;

    RCU_READ_LOCK_GUARD();
    for (; start < end; start += length) {
        length = MIN(end, QEMU_ALIGN_UP(start + 1, CHUNK_COVERS)) - start;
        for (unsigned client = 0; client < DIRTY_MEMORY_NUM; client++) {
            if (length < CHUNK_COVERS || !replace_chunk(client, start)) {
                cpu_physical_memory_set_dirty_range(start, length, 1 << client);
            }
        }
    }
}
