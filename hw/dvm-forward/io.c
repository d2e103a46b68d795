/*
 * A worker's port and memory accesses that hit no RAM are replayed on node 0,
 * by the parked thread of the vCPU that made them.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "cpu.h"
#include "exec/address-spaces.h"
#include "qapi/error.h"
#include "system/cpus.h"
#include "accel/dvm/message.h"
#include "accel/dvm/vcpu.h"
#include "hw/dvm-forward/forward.h"
#include "trace.h"

typedef struct Access {
    uint64_t address;
    uint64_t value;
    uint8_t size;
    uint8_t port;
    uint8_t write;
    uint8_t secure;
    uint32_t reserved;
} Access;

typedef struct Result {
    uint64_t value;
    uint32_t status;
    /* What the device has done to the vCPU itself. */
    uint8_t stop;
    uint8_t a20_changed;
    uint8_t a20;
    uint8_t reserved;
} Result;

QEMU_BUILD_BUG_ON(sizeof(Access) != 24 || sizeof(Result) != 16);

DvmForwardStats dvm_forward_stats;

static bool a20_is_enabled(CPUState *cpu)
{
    return cpu_env(cpu)->a20_mask & 1 << 20;
}

static MemTxResult forward(Access *access, uint64_t *value)
{
    CPUState *cpu = current_cpu;
    Result result;

    if (!cpu || !dvm_cpu_is_local(cpu)) {
        return MEMTX_DECODE_ERROR;
    }
    access->value = access->write ? *value : 0;
    stat64_add(&dvm_forward_stats.io_accesses, 1);
    if (!dvm_call(0, DVM_REQUEST(IO, cpu, access), &result, sizeof(result),
                  NULL)) {
        return MEMTX_ERROR;
    }
    trace_dvm_forward_io(cpu->cpu_index, access->port, access->write,
                         access->address, access->size, result.value);
    *value = result.value;
    if (result.a20_changed) {
        x86_cpu_set_a20(X86_CPU(cpu), result.a20);
    }
    if (result.stop) {
        cpu_stop_current();
    }
    return result.status;
}

static void handle_io(const DvmMessage *message, Error **errp)
{
    const Access *access = message->data;
    CPUState *cpu = message->cpu;
    MemTxAttrs attrs = { .secure = !!access->secure };
    Result result = { .value = access->value };
    bool a20 = a20_is_enabled(cpu);

    if (!access->size || access->size > sizeof(result.value)) {
        error_setg(errp, "an access cannot have %u bytes", access->size);
        return;
    }
    result.status = address_space_rw(access->port ? &address_space_io
                                                  : &address_space_memory,
                                     access->address, attrs, &result.value,
                                     access->size, access->write);
    result.a20 = a20_is_enabled(cpu);
    result.a20_changed = result.a20 != a20;
    result.stop = cpu->stop;

    /* The access may have changed the memory map. */
    dvm_settle();
    g_byte_array_append(message->reply, (uint8_t *)&result, sizeof(result));
}

static const DvmHandler io_handlers[] = {
    DVM_HANDLER(IO, handle_io, DVM_ON_SHADOW, DVM_TO_NODE0,
                .size = sizeof(Access), .answers = true),
};

DVM_REGISTER_HANDLERS(io_handlers)

MemTxResult dvm_forward_mmio(hwaddr address, uint64_t *value, unsigned size,
                             bool write, MemTxAttrs attrs)
{
    Access access = { address, 0, size, false, write, attrs.secure };

    return forward(&access, value);
}

static MemTxResult catch_read(void *is_port, hwaddr address, uint64_t *value,
                              unsigned size, MemTxAttrs attrs)
{
    Access access = { address, 0, size, !!is_port, false, attrs.secure };

    return forward(&access, value);
}

static MemTxResult catch_write(void *is_port, hwaddr address, uint64_t value,
                               unsigned size, MemTxAttrs attrs)
{
    Access access = { address, 0, size, !!is_port, true, attrs.secure };

    return forward(&access, &value);
}

static const MemoryRegionOps catch_all_ops = {
    .read_with_attrs = catch_read,
    .write_with_attrs = catch_write,
    DVM_FORWARD_WHOLE_ACCESSES,
};

static void catch_all(MemoryRegion *space, bool is_port, uint64_t size)
{
    MemoryRegion *mr = g_new(MemoryRegion, 1);

    memory_region_init_io(mr, NULL, &catch_all_ops, GINT_TO_POINTER(is_port),
                          "dvm-forward", size);
    /* Several vCPUs wait in it at once. */
    mr->disable_reentrancy_guard = true;
    memory_region_add_subregion_overlap(space, 0, mr, -1);
}

static void start(Notifier *notifier, void *unused)
{
    if (dvm_is_worker()) {
        catch_all(get_system_memory(), false, UINT64_MAX);
        catch_all(get_system_io(), true, 0x10000);
    }
}

DVM_ON_START(start)
