/*
 * Lets node 0's monitor and gdbstub see and steer the vCPUs of other nodes.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "cpu.h"
#include "exec/tb-flush.h"
#include "gdbstub/enums.h"
#include "hw/i386/apic_internal.h"
#include "io/channel-buffer.h"
#include "migration/qemu-file.h"
#include "migration/vmstate.h"
#include "qapi/error.h"
#include "system/cpus.h"
#include "system/hw_accel.h"
#include "system/tcg.h"
#include "accel/dvm/clock.h"
#include "accel/dvm/engine.h"
#include "accel/dvm/hooks.h"
#include "accel/dvm/message.h"
#include "accel/dvm/runstate.h"
#include "accel/dvm/vcpu.h"

typedef enum BreakpointAction {
    BREAKPOINT_INSERT,
    BREAKPOINT_REMOVE,
    BREAKPOINT_REMOVE_ALL,
} BreakpointAction;

typedef struct Breakpoint {
    uint32_t action;
    int32_t type;
    uint64_t address;
    uint64_t length;
} Breakpoint;

typedef struct DebugException {
    /* Both 0, unless a watchpoint was hit. */
    uint64_t address;
    uint64_t flags;
} DebugException;

QEMU_BUILD_BUG_ON(sizeof(Breakpoint) != 24 || sizeof(DebugException) != 16);

static AccelOpsClass engine;
/* A debugger has been here, so there is a gdbstub to tell of an exception. */
static bool had_breakpoints;

/* A vCPU's state, less that of a nested guest, which it has no room for. */
static VMStateDescription vmstate_cpu;

/* While the guest is paused: each fetched vCPU's registers as they came. */
static GHashTable *fetched;

/* What the monitor shows beside the registers. It changes no routing. */
static const VMStateDescription vmstate_apic_view = {
    .name = "dvm-apic-view",
    .fields = (const VMStateField[]) {
        VMSTATE_UINT8(tpr, APICCommonState),
        VMSTATE_UINT32(spurious_vec, APICCommonState),
        VMSTATE_UINT32_ARRAY(isr, APICCommonState, 8),
        VMSTATE_UINT32_ARRAY(tmr, APICCommonState, 8),
        VMSTATE_UINT32_ARRAY(irr, APICCommonState, 8),
        VMSTATE_UINT32_SUB_ARRAY(lvt, APICCommonState, 0, APIC_LVT_LINT0),
        VMSTATE_UINT32_SUB_ARRAY(lvt, APICCommonState, APIC_LVT_LINT1, 2),
        VMSTATE_UINT32(esr, APICCommonState),
        VMSTATE_UINT32_ARRAY(icr, APICCommonState, 2),
        VMSTATE_UINT32(divide_conf, APICCommonState),
        VMSTATE_INT32(count_shift, APICCommonState),
        VMSTATE_UINT32(initial_count, APICCommonState),
        VMSTATE_INT64(initial_count_load_time, APICCommonState),
        VMSTATE_END_OF_LIST()
    }
};

static void save_registers(CPUState *cpu, bool with_view, GByteArray *bytes)
{
    g_autoptr(QIOChannelBuffer) buffer = qio_channel_buffer_new(4096);
    QEMUFile *file = qemu_file_new_output(QIO_CHANNEL(buffer));
    DeviceState *apic = X86_CPU(cpu)->apic_state;

    vmstate_save_state(file, &vmstate_cpu, cpu, NULL);
    if (with_view) {
        qemu_put_byte(file, cpu->halted);
        if (apic) {
            vmstate_save_state(file, &vmstate_apic_view, apic, NULL);
        }
    }
    qemu_fflush(file);
    g_byte_array_append(bytes, buffer->data, buffer->usage);
    qemu_fclose(file);
}

static bool load_registers(CPUState *cpu, bool with_view, const void *data,
                           size_t size, Error **errp)
{
    g_autoptr(QIOChannelBuffer) buffer = qio_channel_buffer_new(size + 1);
    QEMUFile *file = qemu_file_new_input(QIO_CHANNEL(buffer));
    DeviceState *apic = X86_CPU(cpu)->apic_state;
    CPUX86State *env = cpu_env(cpu);
    int64_t tsc_khz = env->tsc_khz;
    int result;

    /* The loader peeks past the end, for a subsection. */
    memcpy(buffer->data, data, size);
    buffer->data[size] = 0;
    buffer->usage = size + 1;

    result = vmstate_load_state(file, &vmstate_cpu, cpu,
                                vmstate_cpu.version_id);
    env->tsc_khz = tsc_khz;
    if (!result && with_view) {
        cpu->halted = qemu_get_byte(file);
        if (apic) {
            result = vmstate_load_state(file, &vmstate_apic_view, apic, 0);
        }
    }
    qemu_fclose(file);
    if (result) {
        error_setg(errp, "the registers of vCPU %d are malformed",
                   cpu->cpu_index);
    }
    return !result;
}

static void handle_get_registers(const DvmMessage *message, Error **errp)
{
    cpu_synchronize_state(message->cpu);
    save_registers(message->cpu, true, message->reply);
}

static void handle_set_registers(const DvmMessage *message, Error **errp)
{
    cpu_synchronize_state(message->cpu);
    load_registers(message->cpu, false, message->data, message->size, errp);
}

static void fetch_registers(CPUState *cpu)
{
    g_autoptr(GByteArray) bytes = NULL;
    Error *error = NULL;

    /* A vCPU that waits for its shadow to finish an access cannot answer. */
    if (cpu == current_cpu || dvm_is_fenced() ||
        g_hash_table_contains(fetched, cpu)) {
        return;
    }
    bytes = dvm_call_bytes(dvm_cpu_node(cpu), DVM_SIGNAL(GET_REGISTERS, cpu),
                           &error);
    if (!bytes || !load_registers(cpu, true, bytes->data, bytes->len, &error)) {
        warn_report_err(error);
    } else if (dvm_clock_is_paused()) {
        g_byte_array_set_size(bytes, 0);
        save_registers(cpu, false, bytes);
        g_hash_table_insert(fetched, cpu, g_steal_pointer(&bytes));
    }
}

static void synchronize_state(CPUState *cpu)
{
    if (!dvm_cpu_is_local(cpu)) {
        fetch_registers(cpu);
    } else if (engine.synchronize_state) {
        engine.synchronize_state(cpu);
    }
}

void dvm_debug_write_back(void)
{
    CPUState *cpu;

    CPU_FOREACH(cpu) {
        GByteArray *old = fetched ? g_hash_table_lookup(fetched, cpu) : NULL;
        g_autoptr(GByteArray) now = NULL;

        if (!old) {
            continue;
        }
        now = g_byte_array_new();
        save_registers(cpu, false, now);
        if (now->len != old->len || memcmp(now->data, old->data, now->len)) {
            DvmRequest request = {
                DVM_MSG_SET_REGISTERS, cpu, now->data, now->len
            };

            dvm_call(dvm_cpu_node(cpu), &request, NULL, 0, &error_warn);
        }
    }
    dvm_debug_discard();
}

void dvm_debug_discard(void)
{
    if (fetched) {
        g_hash_table_remove_all(fetched);
    }
}

static int apply_breakpoint(CPUState *cpu, const Breakpoint *b)
{
    bool insert = b->action == BREAKPOINT_INSERT;

    /* KVM's are an int3 in memory, which only node 0 may put and take. */
    if (dvm_is_worker() && dvm.engine == DVM_ENGINE_KVM) {
        if (b->action == BREAKPOINT_REMOVE_ALL) {
            dvm_kvm_forget_breakpoints();
        } else if (b->type == GDB_BREAKPOINT_SW) {
            return dvm_kvm_track_breakpoint(b->address, insert);
        }
    }
    if (b->action == BREAKPOINT_REMOVE_ALL) {
        engine.remove_all_breakpoints(cpu);
        return 0;
    }
    return (insert ? engine.insert_breakpoint : engine.remove_breakpoint)
           (cpu, b->type, b->address, b->length);
}

static void handle_breakpoint(const DvmMessage *message, Error **errp)
{
    int result = message->cpu ? apply_breakpoint(message->cpu, message->data)
                              : -EINVAL;

    if (result) {
        error_setg_errno(errp, -result, "cannot change a breakpoint");
    } else if (tcg_enabled()) {
        /* Blocks that are chained already would jump past it. */
        tb_flush(message->cpu);
    }
}

static int change_breakpoint(CPUState *cpu, Breakpoint breakpoint)
{
    had_breakpoints = true;
    return apply_breakpoint(cpu, &breakpoint) ?:
           dvm_call_all(DVM_REQUEST(BREAKPOINT, cpu, &breakpoint), NULL, 0,
                        DSM_NEVER, &error_warn) ? 0 : -EIO;
}

static int insert_breakpoint(CPUState *cpu, int type, vaddr addr, vaddr len)
{
    return change_breakpoint(cpu, (Breakpoint) {
        BREAKPOINT_INSERT, type, addr, len
    });
}

static int remove_breakpoint(CPUState *cpu, int type, vaddr addr, vaddr len)
{
    return change_breakpoint(cpu, (Breakpoint) {
        BREAKPOINT_REMOVE, type, addr, len
    });
}

static void remove_all_breakpoints(CPUState *cpu)
{
    change_breakpoint(cpu, (Breakpoint) { BREAKPOINT_REMOVE_ALL });
}

static bool debug_exception(CPUState *cpu)
{
    DebugException exception = { 0 };

    if (cpu->watchpoint_hit) {
        exception.address = cpu->watchpoint_hit->vaddr;
        exception.flags = cpu->watchpoint_hit->flags;
        cpu->watchpoint_hit = NULL;
    }
    dvm_post(0, DVM_REQUEST(DEBUG_EXCEPTION, cpu, &exception));
    cpu->stopped = true;
    return true;
}

static void handle_debug_exception(const DvmMessage *message, Error **errp)
{
    const DebugException *exception = message->data;
    static CPUWatchpoint watchpoint;

    if (!had_breakpoints && !message->cpu->singlestep_enabled) {
        return;
    }
    if (exception->flags) {
        watchpoint.vaddr = exception->address;
        watchpoint.flags = exception->flags;
    }
    message->cpu->watchpoint_hit = exception->flags ? &watchpoint : NULL;
    cpu_handle_guest_debug(message->cpu);
}

static const DvmHandler debug_handlers[] = {
    DVM_HANDLER(GET_REGISTERS, handle_get_registers, DVM_ON_CPU,
                DVM_FROM_NODE0, .answers = true),
    DVM_HANDLER(SET_REGISTERS, handle_set_registers, DVM_ON_CPU,
                DVM_FROM_NODE0, .item_size = 1),
    DVM_HANDLER(BREAKPOINT, handle_breakpoint, DVM_ON_MAIN, DVM_FROM_NODE0,
                .size = sizeof(Breakpoint)),
    DVM_HANDLER(DEBUG_EXCEPTION, handle_debug_exception, DVM_ON_SHADOW,
                DVM_TO_NODE0, .size = sizeof(DebugException)),
};

DVM_REGISTER_HANDLERS(debug_handlers)

static void describe_cpu_state(void)
{
    GPtrArray *kept = g_ptr_array_new();

    vmstate_cpu = vmstate_x86_cpu;
    for (int i = 0; vmstate_cpu.subsections[i]; i++) {
        if (!strstr(vmstate_cpu.subsections[i]->name, "nested")) {
            g_ptr_array_add(kept, (void *)vmstate_cpu.subsections[i]);
        }
    }
    g_ptr_array_add(kept, NULL);
    vmstate_cpu.subsections = (void *)g_ptr_array_free(kept, false);
}

static void start(Notifier *notifier, void *unused)
{
    AccelOpsClass *ops = dvm_engine_ops();

    engine = *ops;
    describe_cpu_state();
    if (dvm_is_worker()) {
        dvm_hooks.debug_exception = debug_exception;
        return;
    }
    fetched = g_hash_table_new_full(NULL, NULL, NULL,
                                    (GDestroyNotify)g_byte_array_unref);
    ops->synchronize_state = synchronize_state;
    ops->insert_breakpoint = insert_breakpoint;
    ops->remove_breakpoint = remove_breakpoint;
    ops->remove_all_breakpoints = remove_all_breakpoints;
}

DVM_ON_START(start)
