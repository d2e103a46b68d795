/*
 * A worker's copy of node 0's memory map: its RAM blocks, and aliases into them
 * above the region that forwards everything else.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "exec/address-spaces.h"
#include "hw/boards.h"
#include "qapi/error.h"
#include "qemu/units.h"
#include "accel/dvm/message.h"
#include "accel/dvm/ram.h"
#include "hw/dvm-forward/forward.h"
#include "hw/dvm-forward/memory-map.h"

/* What x86 can address. */
#define MAX_ADDRESS (UINT64_C(1) << 52)

static MemoryRegion smram;

/* The aliases of the current map, and the object that owns them. */
static GPtrArray *aliases;
static Object *alias_owner;

/* A region is freed with its owner, once no flat view refers to it. */
static void free_with_owner(MemoryRegion *mr)
{
    OBJECT(mr)->free = g_free;
}

static MemTxResult rom_device_access(MemoryRegion *mr, hwaddr offset,
                                     uint64_t *value, unsigned size, bool write,
                                     MemTxAttrs attrs)
{
    for (guint i = 0; i < aliases->len; i++) {
        MemoryRegion *alias = aliases->pdata[i];
        hwaddr within = offset - alias->alias_offset;

        if (alias->alias == mr && !alias->readonly &&
            within < memory_region_size(alias)) {
            return dvm_forward_mmio(alias->addr + within, value, size, write,
                                    attrs);
        }
    }
    /* The map has changed under the access, which came too late. */
    return MEMTX_DECODE_ERROR;
}

static MemTxResult rom_device_read(void *mr, hwaddr offset, uint64_t *value,
                                   unsigned size, MemTxAttrs attrs)
{
    return rom_device_access(mr, offset, value, size, false, attrs);
}

static MemTxResult rom_device_write(void *mr, hwaddr offset, uint64_t value,
                                    unsigned size, MemTxAttrs attrs)
{
    return rom_device_access(mr, offset, &value, size, true, attrs);
}

static const MemoryRegionOps rom_device_ops = {
    .read_with_attrs = rom_device_read,
    .write_with_attrs = rom_device_write,
    DVM_FORWARD_WHOLE_ACCESSES,
};

static MemoryRegion *create_block(const DvmBlockSpec *spec, Object *owner,
                                  Error **errp)
{
    g_autofree char *name = g_strdup_printf("dvm-block%u", spec->id);
    MemoryRegion *mr = g_new0(MemoryRegion, 1);

    if (!(spec->is_rom_device ?
          memory_region_init_rom_device_nomigrate(mr, owner, &rom_device_ops,
                                                  mr, name, spec->size, errp) :
          memory_region_init_ram_flags_nomigrate(mr, owner, name, spec->size,
                                                 RAM_NORESERVE, errp))) {
        g_free(mr);
        return NULL;
    }
    free_with_owner(mr);
    return mr;
}

static void handle_add_block(const DvmMessage *message, Error **errp)
{
    const DvmBlockSpec *spec = message->data;
    const DvmHomeSpec *specs = (const DvmHomeSpec *)(spec + 1);
    unsigned count = (message->size - sizeof(*spec)) / sizeof(*specs);
    g_autofree DsmExtent *homes = g_new(DsmExtent, count);
    bool valid = spec->size && spec->size < MAX_ADDRESS;
    MemoryRegion *mr;
    Object *owner;

    for (unsigned i = 0; i < count; i++) {
        homes[i] = (DsmExtent) { specs[i].first, specs[i].home };
        valid &= specs[i].home < dvm.node_count;
    }
    if (!valid) {
        error_setg(errp, "RAM block %u is malformed", spec->id);
        return;
    }
    owner = object_new(TYPE_CONTAINER);
    mr = create_block(spec, owner, errp);
    if (!mr || !dvm_ram_share(mr, spec->id, homes, count, false, errp)) {
        object_unref(owner);
    }
}

/* A vCPU may be waiting for one of its pages, with the BQL held. */
static void handle_release_block(const DvmMessage *message, Error **errp)
{
    dsm_coherence_remove_region(dvm.coherence,
                                *(const uint32_t *)message->data);
}

static void handle_drop_block(const DvmMessage *message, Error **errp)
{
    DvmBlock *block = dvm_block_by_id(*(const uint32_t *)message->data);
    bool mapped = false;
    Object *owner;

    for (guint i = 0; block && i < aliases->len; i++) {
        mapped |= ((MemoryRegion *)aliases->pdata[i])->alias == block->mr;
    }
    if (!block || mapped) {
        error_setg(errp, "that RAM block cannot be dropped");
        return;
    }
    owner = block->mr->owner;
    dvm_ram_unshare(block);
    object_unref(owner);
}

static bool range_is_valid(const DvmRange *range)
{
    DvmBlock *block = dvm_block_by_id(range->block);

    return block && range->size && range->address < MAX_ADDRESS &&
           range->offset <= block->size &&
           range->size <= block->size - range->offset;
}

static void map_range(const DvmRange *range)
{
    MemoryRegion *mr = dvm_block_by_id(range->block)->mr;
    MemoryRegion *alias = g_new0(MemoryRegion, 1);

    memory_region_set_readonly(mr, range->is_rom);
    memory_region_init_alias(alias, alias_owner, "dvm-range", mr, range->offset,
                             range->size);
    free_with_owner(alias);
    memory_region_set_readonly(alias, range->readonly);
    memory_region_add_subregion_overlap(range->smram ? &smram
                                                     : get_system_memory(),
                                        range->address, alias, 0);
    g_ptr_array_add(aliases, alias);
}

static void handle_memory_map(const DvmMessage *message, Error **errp)
{
    const DvmRange *ranges = message->data;
    unsigned count = message->size / sizeof(*ranges);
    Object *old_owner = alias_owner;

    for (unsigned i = 0; i < count; i++) {
        if (!range_is_valid(&ranges[i])) {
            error_setg(errp, "the memory map is malformed");
            return;
        }
    }

    /* Listeners hear only of the ranges that differ. */
    memory_region_transaction_begin();
    for (guint i = 0; i < aliases->len; i++) {
        MemoryRegion *alias = aliases->pdata[i];

        memory_region_del_subregion(alias->container, alias);
    }
    g_ptr_array_set_size(aliases, 0);
    alias_owner = object_new(TYPE_CONTAINER);
    for (unsigned i = 0; i < count; i++) {
        map_range(&ranges[i]);
    }
    memory_region_transaction_commit();
    object_unref(old_owner);
}

static const DvmHandler memory_handlers[] = {
    DVM_HANDLER(ADD_BLOCK, handle_add_block, DVM_ON_CONTROL, DVM_FROM_NODE0,
                .size = sizeof(DvmBlockSpec), .item_size = sizeof(DvmHomeSpec)),
    DVM_HANDLER(RELEASE_BLOCK, handle_release_block, DVM_ON_LOOP,
                DVM_FROM_NODE0, .size = sizeof(uint32_t)),
    DVM_HANDLER(DROP_BLOCK, handle_drop_block, DVM_ON_CONTROL, DVM_FROM_NODE0,
                .size = sizeof(uint32_t)),
    DVM_HANDLER(MEMORY_MAP, handle_memory_map, DVM_ON_CONTROL, DVM_FROM_NODE0,
                .item_size = sizeof(DvmRange)),
};

DVM_REGISTER_HANDLERS(memory_handlers)

static void start(Notifier *notifier, void *unused)
{
    Object *machine = OBJECT(current_machine);

    if (dvm_is_worker()) {
        aliases = g_ptr_array_new();
        /* Both engines look for it there. */
        memory_region_init(&smram, machine, "dvm-smram", 4 * GiB);
        object_property_add_const_link(machine, "smram", OBJECT(&smram));
    }
}

DVM_ON_START(start)
