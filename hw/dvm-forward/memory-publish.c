/*
 * Node 0 shares each RAM block that the guest can see, and tells the workers
 * where it is mapped. Following the flat views covers PAM, SMRAM, BARs, flash
 * and hot-plug alike.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "exec/address-spaces.h"
#include "exec/ramlist.h"
#include "qapi/error.h"
#include "qemu/units.h"
#include "system/hostmem.h"
#include "accel/dvm/message.h"
#include "accel/dvm/placement.h"
#include "accel/dvm/ram.h"
#include "hw/dvm-forward/forward.h"
#include "hw/dvm-forward/memory-map.h"
#include "trace.h"

static MemoryListener system_listener, smram_listener;
static GArray *ranges;
static bool ranges_changed;

static void announce(DvmBlock *block, const GArray *homes)
{
    g_autoptr(GByteArray) bytes = g_byte_array_new();
    DvmBlockSpec spec = { block->size, block->id, block->mr->rom_device };

    g_byte_array_append(bytes, (uint8_t *)&spec, sizeof(spec));
    for (guint i = 0; i < homes->len; i++) {
        const DsmExtent *extent = &g_array_index(homes, DsmExtent, i);
        DvmHomeSpec home = { extent->first, extent->home };

        g_byte_array_append(bytes, (uint8_t *)&home, sizeof(home));
    }
    dvm_publish(&(DvmRequest) {
        DVM_MSG_ADD_BLOCK, NULL, bytes->data, bytes->len
    });
}

static DvmBlock *find_block(MemoryRegion *mr)
{
    return dvm_block_by_ram_addr(memory_region_get_ram_addr(mr));
}

/* The guest has not seen @mr yet: listeners run before a view is in use. */
static DvmBlock *share(MemoryRegion *mr)
{
    static uint32_t next_id;
    g_autoptr(GArray) homes = dvm_plan_homes(mr);
    /* Main memory is still blank. Firmware and option ROMs are not. */
    bool blank = object_dynamic_cast(mr->owner, TYPE_MEMORY_BACKEND);
    DvmBlock *block = dvm_ram_share(mr, next_id++, (DsmExtent *)homes->data,
                                    homes->len, !blank, &error_fatal);

    announce(block, homes);
    return block;
}

static bool has_memory(const MemoryRegionSection *section)
{
    return memory_region_is_ram(section->mr) || section->mr->rom_device;
}

static void region_add(MemoryListener *listener, MemoryRegionSection *section)
{
    MemoryRegion *mr = section->mr;
    DvmRange range;

    if (!memory_region_is_ram(mr) && !memory_region_is_romd(mr)) {
        return;
    }
    range = (DvmRange) {
        .address = section->offset_within_address_space,
        .size = int128_get64(section->size),
        .offset = section->offset_within_region,
        .block = (find_block(mr) ?: share(mr))->id,
        .readonly = section->readonly,
        .is_rom = mr->readonly,
        .smram = listener == &smram_listener,
    };
    g_array_append_val(ranges, range);
    ranges_changed = true;
}

static void region_del(MemoryListener *listener, MemoryRegionSection *section)
{
    for (guint i = 0; i < ranges->len; i++) {
        const DvmRange *range = &g_array_index(ranges, DvmRange, i);

        if (range->address == section->offset_within_address_space &&
            range->smram == (listener == &smram_listener)) {
            g_array_remove_index_fast(ranges, i);
            ranges_changed = true;
            return;
        }
    }
}

static void commit(MemoryListener *listener)
{
    if (ranges_changed) {
        ranges_changed = false;
        trace_dvm_forward_map(ranges->len);
        dvm_publish(&(DvmRequest) {
            DVM_MSG_MEMORY_MAP, NULL, ranges->data,
            ranges->len * sizeof(DvmRange)
        });
    }
}

/*
 * Displays redraw what the dirty log shows, and other nodes' writes miss it. A
 * page may have changed if it has another version, or is not here at all.
 */
static void log_sync(MemoryListener *listener, MemoryRegionSection *section)
{
    DvmBlock *block = has_memory(section) ? find_block(section->mr) : NULL;
    uint64_t first = section->offset_within_region / DSM_PAGE_SIZE;
    uint64_t end;

    if (!block || !memory_region_is_logging(section->mr, DIRTY_MEMORY_VGA)) {
        return;
    }
    if (!block->seen_versions) {
        block->seen_versions = g_new0(uint64_t, block->size / DSM_PAGE_SIZE);
    }
    end = DIV_ROUND_UP(section->offset_within_region +
                       int128_get64(section->size), DSM_PAGE_SIZE);
    for (uint64_t i = first; i < end; i++) {
        uint64_t version = dsm_coherence_version(dvm.coherence,
                                                 dsm_page(block->id, i));

        if (!version || version != block->seen_versions[i]) {
            memory_region_set_dirty(section->mr, i * DSM_PAGE_SIZE,
                                    DSM_PAGE_SIZE);
        }
        block->seen_versions[i] = version;
    }
}

static void block_removed(RAMBlockNotifier *notifier, void *host, size_t size,
                          size_t max_size)
{
    DvmBlock *block = dvm_block_by_host(host);

    if (block) {
        dvm_publish(DVM_REQUEST(RELEASE_BLOCK, NULL, &block->id));
        dvm_publish(DVM_REQUEST(DROP_BLOCK, NULL, &block->id));
        dvm_ram_unshare(block);
    }
}

static void listen_to_smram(MemoryRegion *smram)
{
    static AddressSpace space;
    static MemoryRegion root;

    /* An alias, since KVM makes the region itself a part of its own space. */
    memory_region_init_alias(&root, NULL, "dvm-smram", smram, 0, 4 * GiB);
    address_space_init(&space, &root, "dvm-smram");
    smram_listener = system_listener;
    smram_listener.name = "dvm-smram";
    smram_listener.log_sync = NULL;
    memory_listener_register(&smram_listener, &space);
}

static void start(Notifier *notifier, void *unused)
{
    static RAMBlockNotifier blocks = { .ram_block_removed = block_removed };
    Object *smram = object_resolve_path("/machine/smram", NULL);

    if (dvm_is_worker() || !dvm.mesh) {
        return;
    }
    ranges = g_array_new(false, false, sizeof(DvmRange));
    ram_block_notifier_add(&blocks);
    system_listener = (MemoryListener) {
        .name = "dvm",
        /* Ahead of KVM, which makes a range visible at once. */
        .priority = MEMORY_LISTENER_PRIORITY_MIN,
        .region_add = region_add,
        .region_del = region_del,
        .commit = commit,
        .log_sync = log_sync,
    };
    if (smram) {
        listen_to_smram(MEMORY_REGION(smram));
    }
    memory_listener_register(&system_listener, &address_space_memory);
}

DVM_ON_START(start)
