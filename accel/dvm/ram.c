/*
 * The RAM blocks that all nodes share.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "exec/memory.h"
#include "qapi/error.h"
#include "qemu/bitmap.h"
#include "qemu/rcu_queue.h"
#include "accel/dvm/engine.h"
#include "accel/dvm/hooks.h"
#include "accel/dvm/ram.h"
#include "trace.h"

static QLIST_HEAD(, DvmBlock) blocks;

#define FIND_BLOCK(condition)                    \
    ({                                           \
        DvmBlock *block;                         \
        QLIST_FOREACH_RCU(block, &blocks, link) { \
            if (condition) {                     \
                break;                           \
            }                                    \
        }                                        \
        block;                                   \
    })

DvmBlock *dvm_block_by_id(uint32_t id)
{
    return FIND_BLOCK(block->id == id);
}

DvmBlock *dvm_block_by_host(const void *host)
{
    return FIND_BLOCK((uintptr_t)host - (uintptr_t)block->host < block->size);
}

DvmBlock *dvm_block_by_ram_addr(ram_addr_t ram_addr)
{
    return FIND_BLOCK(ram_addr - block->ram_addr < block->size);
}

bool dvm_ram_is_shared(const struct iovec *iov, int count)
{
    RCU_READ_LOCK_GUARD();

    for (int i = 0; i < count; i++) {
        if (dvm_block_by_host(iov[i].iov_base)) {
            return true;
        }
    }
    return false;
}

static void drop_code(DvmBlock *block, uint64_t index)
{
    /* Pairs with the barrier between marking a page and reading its code. */
    smp_mb();
    if (test_bit(index, block->code)) {
        clear_bit_atomic(index, block->code);
        dvm_tcg_invalidate(block->ram_addr + index * DSM_PAGE_SIZE);
    }
}

void dvm_ram_page_lost(void *opaque, uint64_t index)
{
    DvmBlock *block = opaque;

    trace_dvm_ram_page_lost(block->id, index * DSM_PAGE_SIZE);
    drop_code(block, index);
}

void dvm_ram_stores_resume(void *opaque, uint64_t index)
{
    DvmBlock *block = opaque;

    if (dvm_tcg_stores_resume(block->ram_addr + index * DSM_PAGE_SIZE)) {
        drop_code(block, index);
    }
}

static void free_block(DvmBlock *block)
{
    g_free(block->code);
    g_free(block->seen_versions);
    g_free(block);
}

DvmBlock *dvm_ram_share(MemoryRegion *mr, uint32_t id, const DsmExtent *homes,
                        unsigned home_count, bool keep_content, Error **errp)
{
    DvmBlock *block = g_new(DvmBlock, 1);
    DsmRegionConfig config = {
        .id = id,
        .view = qemu_ram_get_host_addr(mr->ram_block),
        .size = qemu_ram_get_max_length(mr->ram_block),
        .homes = homes,
        .home_count = home_count,
        .keep_content = keep_content,
        .opaque = block,
    };
    GError *error = NULL;

    *block = (DvmBlock) {
        .id = id,
        .mr = mr,
        .host = config.view,
        .ram_addr = memory_region_get_ram_addr(mr),
        .size = config.size,
        .code = bitmap_new(config.size / DSM_PAGE_SIZE),
    };
    trace_dvm_ram_share(id, memory_region_name(mr), config.size);
    if (!dsm_coherence_add_region(dvm.coherence, &config, &error)) {
        free_block(block);
        dvm_propagate_gerror(errp, error);
        return NULL;
    }
    QLIST_INSERT_HEAD_RCU(&blocks, block, link);
    return block;
}

void dvm_ram_unshare(DvmBlock *block)
{
    dsm_coherence_remove_region(dvm.coherence, block->id);
    QLIST_REMOVE_RCU(block, link);
    call_rcu(block, free_block, rcu);
}

static void start(Notifier *notifier, void *unused)
{
    dvm_hooks.must_bounce = dvm_ram_is_shared;
}

DVM_ON_START(start)
