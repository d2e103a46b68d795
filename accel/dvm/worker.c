/*
 * The worker's machine, which has only vCPUs, their APICs and RAM; and its
 * side of joining.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "cpu.h"
#include "hw/i386/x86.h"
#include "qapi/error.h"
#include "system/reset.h"
#include "accel/dvm/cpu-model.h"
#include "accel/dvm/engine.h"
#include "accel/dvm/join.h"
#include "accel/dvm/message.h"
#include "accel/dvm/vcpu.h"

#define MAX_CPUS 4096

static bool lends_cpus(void)
{
    return dvm.options.cpu_limit;
}

static void handle_echo(const DvmMessage *message, Error **errp)
{
    g_byte_array_append(message->reply, message->data, message->size);
}

static void handle_hello(const DvmMessage *message, Error **errp)
{
    const DvmHello *hello = message->data;
    DvmOffer offer;

    if (hello->node_count > DVM_MAX_NODES || hello->node_count <= dvm.self) {
        error_setg(errp, "cannot be one of %u nodes", hello->node_count);
        return;
    }
    dvm.node_count = hello->node_count;
    dvm_join_offer(&offer, hello->strict);
    g_byte_array_append(message->reply, (uint8_t *)&offer, sizeof(offer));
}

static void handle_connect(const DvmMessage *message, Error **errp)
{
    const DvmConnect *connect = message->data;
    g_autofree char *text = g_strndup(connect->address,
                                      sizeof(connect->address));
    GError *error = NULL;
    DsmAddress address;

    if (!connect->node || connect->node == dvm.self ||
        connect->node >= dvm.node_count) {
        error_setg(errp, "there is no such worker");
    } else if (!dsm_address_parse(&address, text, &error) ||
               !dsm_mesh_connect(dvm.mesh, connect->node, &address,
                                 connect->timeout_seconds * DSM_SECOND,
                                 &error)) {
        dvm_propagate_gerror(errp, error);
    }
}

static void handle_engine(const DvmMessage *message, Error **errp)
{
    const DvmEngineSpec *spec = message->data;
    MachineState *ms = current_machine;
    const uint32_t levels[] = {
        spec->sockets, spec->dies, spec->modules, spec->cores, spec->threads
    };
    uint64_t max_cpus = 1;

    for (int i = 0; i < ARRAY_SIZE(levels) && max_cpus <= MAX_CPUS; i++) {
        max_cpus *= levels[i];
    }
    if (!dvm.node_count || spec->engine >= DVM_ENGINE__MAX || !spec->cpus ||
        spec->cpus > max_cpus || max_cpus > MAX_CPUS) {
        error_setg(errp, "the machine's description is malformed");
        return;
    }

    ms->smp.cpus = spec->cpus;
    ms->smp.max_cpus = max_cpus;
    ms->smp.sockets = spec->sockets;
    ms->smp.dies = spec->dies;
    ms->smp.modules = spec->modules;
    ms->smp.cores = spec->cores;
    ms->smp.threads = spec->threads;
    X86_MACHINE(ms)->smm = spec->smm ? ON_OFF_AUTO_ON : ON_OFF_AUTO_OFF;
    dvm_engine_init(ms, lends_cpus() ? spec->engine : DVM_ENGINE_TCG, errp);
}

static void handle_placement(const DvmMessage *message, Error **errp)
{
    const DsmNode *nodes = message->data;
    unsigned count = message->size / sizeof(*nodes);
    unsigned local = 0;

    for (unsigned i = 0; i < count; i++) {
        local += nodes[i] == dvm.self;
        if (count != current_machine->smp.cpus || nodes[i] >= dvm.node_count ||
            local > dvm.options.cpu_limit) {
            error_setg(errp, "the placement of vCPUs is malformed");
            return;
        }
        dvm_cpu_place(i, nodes[i]);
    }
}

static void handle_cpus(const DvmMessage *message, Error **errp)
{
    uint32_t khz;

    if (!lends_cpus()) {
        if (!dvm_cpu_model_create_any(errp)) {
            return;
        }
    } else if (dvm_cpu_model_create(message->data, message->size, &khz, errp)) {
        dvm_engine_start(khz);
    } else {
        return;
    }
    dvm_cluster_start();
}

static const DvmHandler join_handlers[] = {
    DVM_HANDLER(ECHO, handle_echo, DVM_ON_LOOP, DVM_FROM_NODE0,
                .stage = DVM_STAGE_JOINING, .item_size = 1, .answers = true),
    DVM_HANDLER(HELLO, handle_hello, DVM_ON_MAIN, DVM_FROM_NODE0,
                .stage = DVM_STAGE_JOINING, .size = sizeof(DvmHello),
                .answers = true),
    DVM_HANDLER(CONNECT, handle_connect, DVM_ON_MAIN, DVM_FROM_NODE0,
                .stage = DVM_STAGE_JOINING, .size = sizeof(DvmConnect)),
    DVM_HANDLER(ENGINE, handle_engine, DVM_ON_MAIN, DVM_FROM_NODE0,
                .stage = DVM_STAGE_JOINING, .size = sizeof(DvmEngineSpec)),
    DVM_HANDLER(PLACEMENT, handle_placement, DVM_ON_MAIN, DVM_FROM_NODE0,
                .stage = DVM_STAGE_ENGINE, .item_size = sizeof(DsmNode)),
    DVM_HANDLER(CPUS, handle_cpus, DVM_ON_MAIN, DVM_FROM_NODE0,
                .stage = DVM_STAGE_ENGINE, .item_size = 1),
};

DVM_REGISTER_HANDLERS(join_handlers)

static void serve_until(DvmStage stage)
{
    while (dvm.stage != stage) {
        dvm_message_serve_one();
    }
}

bool dvm_join_follow(Error **errp)
{
    if (!dvm_cluster_open(errp)) {
        return false;
    }
    if (dvm.options.is_local_peer && write(STDOUT_FILENO, "", 1) != 1) {
        error_setg_errno(errp, errno, "cannot report to node 0");
        return false;
    }
    /* Whoever started the worker is likely to start node 0 next. */
    if (is_daemonized()) {
        os_setup_post();
        os_set_daemonize(false);
    }
    serve_until(DVM_STAGE_ENGINE);
    return true;
}

static void worker_machine_init(MachineState *ms)
{
    unsigned cpus = ms->smp.cpus;

    if (!dvm_is_worker()) {
        error_setg(&error_fatal, "this machine is for -accel dvm,listen=");
    }
    /* Everything but the vCPUs themselves, whose model is not known yet. */
    ms->smp.cpus = 0;
    x86_cpus_init(X86_MACHINE(ms), 1);
    ms->smp.cpus = cpus;
    serve_until(DVM_STAGE_STARTED);
}

static void worker_machine_reset(MachineState *ms, ResetType type)
{
    CPUState *cpu;

    qemu_devices_reset(type);
    CPU_FOREACH(cpu) {
        x86_cpu_after_reset(X86_CPU(cpu));
    }
}

static HotplugHandler *get_hotplug_handler(MachineState *ms, DeviceState *dev)
{
    return object_dynamic_cast(OBJECT(dev), TYPE_CPU) ? HOTPLUG_HANDLER(ms)
                                                      : NULL;
}

static void worker_machine_class_init(ObjectClass *oc, void *data)
{
    MachineClass *mc = MACHINE_CLASS(oc);
    HotplugHandlerClass *hc = HOTPLUG_HANDLER_CLASS(oc);

    mc->desc = "A slice of a guest (chosen by -accel dvm,listen=)";
    mc->init = worker_machine_init;
    mc->reset = worker_machine_reset;
    mc->get_hotplug_handler = get_hotplug_handler;
    mc->default_cpu_type = TARGET_DEFAULT_CPU_TYPE;
    mc->default_ram_size = 0;
    mc->max_cpus = MAX_CPUS;
    hc->pre_plug = x86_cpu_pre_plug;
    hc->plug = x86_cpu_plug;
}

static const TypeInfo worker_types[] = {
    {
        .name = MACHINE_TYPE_NAME(DVM_WORKER_MACHINE),
        .parent = TYPE_X86_MACHINE,
        .class_init = worker_machine_class_init,
        .interfaces = (InterfaceInfo[]) { { TYPE_HOTPLUG_HANDLER }, { } },
    },
};

DEFINE_TYPES(worker_types)
