/*
 * The RAM blocks that all nodes share, each as one region of the DSM.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef DVM_RAM_H
#define DVM_RAM_H

#include "accel/dvm/cluster.h"
#include "exec/cpu-common.h"
#include "qemu/rcu.h"

typedef struct DvmBlock {
    struct rcu_head rcu;
    QLIST_ENTRY(DvmBlock) link;
    /* The region's id, the same on every node. */
    uint32_t id;
    MemoryRegion *mr;
    uint8_t *host;
    ram_addr_t ram_addr;
    ram_addr_t size;
    /* TCG: the pages that it may have translated code from. Atomic. */
    unsigned long *code;
    /* For display memory: each page's version when it was last looked at. */
    uint64_t *seen_versions;
} DvmBlock;

/* These two need the BQL. @homes and @keep_content: see DsmRegionConfig. */
DvmBlock *dvm_ram_share(MemoryRegion *mr, uint32_t id, const DsmExtent *homes,
                        unsigned home_count, bool keep_content, Error **errp);
void dvm_ram_unshare(DvmBlock *block);

/* These return NULL if there is none, and need the BQL or the RCU read lock. */
DvmBlock *dvm_block_by_id(uint32_t id);
DvmBlock *dvm_block_by_host(const void *host);
DvmBlock *dvm_block_by_ram_addr(ram_addr_t ram_addr);

/* Does any of these buffers lie in a shared block? Any thread. */
bool dvm_ram_is_shared(const struct iovec *iov, int count);

/* dirty-log.c: marks RAM that is being added as dirty. */
void dvm_ram_set_dirty(ram_addr_t start, ram_addr_t length);

/* For DsmCoherenceOps. */
void dvm_ram_page_lost(void *block, uint64_t index);
void dvm_ram_stores_resume(void *block, uint64_t index);

#endif
