/*
 * All nodes pause, resume and reset when node 0 does.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "hw/core/cpu.h"
#include "qapi/error.h"
#include "qemu/error-report.h"
#include "qemu/timer.h"
#include "system/cpus.h"
#include "system/runstate.h"
#include "accel/dvm/clock.h"
#include "accel/dvm/engine.h"
#include "accel/dvm/hooks.h"
#include "accel/dvm/message.h"
#include "accel/dvm/runstate.h"
#include "accel/dvm/vcpu.h"

typedef struct Resume {
    int64_t bias;
    uint32_t cpu;
    int32_t single_step;
} Resume;

QEMU_BUILD_BUG_ON(sizeof(Resume) != 16);

static void (*engine_post_reset)(CPUState *cpu);

/* On node 0: the latest guest time that any node has shown, and the bias. */
static int64_t resume_time;
static int64_t bias;

/* A node that cannot follow must not be left to run on by itself. */
static void command_all(const DvmRequest *request, void *replies, size_t size)
{
    Error *error = NULL;

    if (!dvm_call_all(request, replies, size, DSM_NEVER, &error) &&
        !dvm_is_fenced()) {
        dvm_fail("%s", error_get_pretty(error));
    }
    error_free(error);
}

static void do_nothing(CPUState *cpu, run_on_cpu_data unused)
{
}

/* Returns when all that other nodes have sent to this one has been handled. */
static void drain(void)
{
    CPUState *cpu;

    command_all(DVM_SIGNAL(PING, NULL), NULL, 0);
    CPU_FOREACH(cpu) {
        run_on_cpu(cpu, do_nothing, RUN_ON_CPU_NULL);
    }
}

static void cpus_paused(void)
{
    int64_t times[DVM_MAX_NODES] = { 0 };

    if (dvm_clock_is_paused()) {
        return;
    }
    /* Devices keep time for as long as any vCPU may use them. */
    if (!dvm_is_worker() && dvm.mesh) {
        command_all(DVM_SIGNAL(PAUSE, NULL), times, sizeof(*times));
        /* Node 0 first: an EOI that it takes may raise another interrupt. */
        drain();
        command_all(DVM_SIGNAL(DRAIN, NULL), NULL, 0);
    }
    dvm_clock_pause();

    resume_time = dvm_clock_guest_ticks();
    DVM_FOREACH_PEER(node) {
        resume_time = MAX(resume_time, times[node]);
    }
}

static void cpu_resuming(CPUState *cpu)
{
    if (dvm_clock_is_paused()) {
        dvm_debug_write_back();
        dvm_settle();
        bias = dvm_clock_now() - resume_time;
        dvm_clock_resume(bias);
    }
    if (!dvm_cpu_is_local(cpu)) {
        Resume resume = { bias, cpu->cpu_index, cpu->singlestep_enabled };

        dvm_post(dvm_cpu_node(cpu), DVM_REQUEST(RESUME, NULL, &resume));
    }
}

static void synchronize_post_reset(CPUState *cpu)
{
    if (engine_post_reset) {
        engine_post_reset(cpu);
    }
    if (cpu != first_cpu) {
        return;
    }
    dvm_kvm_reset();
    if (!dvm_is_worker()) {
        dvm_debug_discard();
        command_all(DVM_SIGNAL(RESET, NULL), NULL, 0);
    }
}

static void handle_pause(const DvmMessage *message, Error **errp)
{
    int64_t time;

    vm_stop(RUN_STATE_PAUSED);
    time = dvm_clock_guest_ticks();
    g_byte_array_append(message->reply, (uint8_t *)&time, sizeof(time));
}

static void handle_drain(const DvmMessage *message, Error **errp)
{
    drain();
}

static void handle_ping(const DvmMessage *message, Error **errp)
{
}

static void handle_resume(const DvmMessage *message, Error **errp)
{
    const Resume *resume = message->data;
    CPUState *cpu = dvm_cpu_by_index(resume->cpu);

    if (!cpu || !dvm_cpu_is_local(cpu)) {
        error_setg(errp, "vCPU %u does not run here", resume->cpu);
        return;
    }
    if (runstate_needs_reset()) {
        /* Node 0 was paused when it first heard of that, or is yet to. */
        dvm_post(0, DVM_SIGNAL(INTERNAL_ERROR, NULL));
        return;
    }
    if (!runstate_is_running()) {
        dvm_clock_resume(resume->bias);
        vm_prepare_start(false);
        qemu_clock_enable(QEMU_CLOCK_VIRTUAL, true);
    }
    cpu_single_step(cpu, resume->single_step);
    cpu_resume(cpu);
}

static void handle_reset(const DvmMessage *message, Error **errp)
{
    if (runstate_is_running()) {
        error_setg(errp, "cannot reset while running");
        return;
    }
    qemu_system_reset(SHUTDOWN_CAUSE_NONE);
    if (runstate_needs_reset()) {
        runstate_set(RUN_STATE_PRELAUNCH);
    }
}

static bool reset_request(void)
{
    /* A vCPU's triple fault; a worker's own monitor has no say. */
    if (current_cpu) {
        dvm_post(0, DVM_SIGNAL(RESET_REQUEST, current_cpu));
        cpu_stop_current();
    }
    return true;
}

static void handle_reset_request(const DvmMessage *message, Error **errp)
{
    qemu_system_reset_request(SHUTDOWN_CAUSE_GUEST_RESET);
}

static void worker_state_changed(void *opaque, bool running, RunState state)
{
    if (state == RUN_STATE_INTERNAL_ERROR) {
        dvm_post(0, DVM_SIGNAL(INTERNAL_ERROR, NULL));
    }
}

static void handle_internal_error(const DvmMessage *message, Error **errp)
{
    g_autofree char *name = dvm_node_name(message->from);

    error_report("dvm: a vCPU has failed on %s, whose output says why", name);
    vm_stop(RUN_STATE_INTERNAL_ERROR);
}

static const DvmHandler runstate_handlers[] = {
    DVM_HANDLER(PAUSE, handle_pause, DVM_ON_MAIN, DVM_FROM_NODE0,
                .answers = true),
    DVM_HANDLER(DRAIN, handle_drain, DVM_ON_MAIN, DVM_FROM_NODE0),
    DVM_HANDLER(PING, handle_ping, DVM_ON_LOOP, DVM_ANY_ROUTE),
    DVM_HANDLER(RESUME, handle_resume, DVM_ON_MAIN, DVM_FROM_NODE0,
                .size = sizeof(Resume)),
    DVM_HANDLER(RESET, handle_reset, DVM_ON_MAIN, DVM_FROM_NODE0),
    DVM_HANDLER(RESET_REQUEST, handle_reset_request, DVM_ON_SHADOW,
                DVM_TO_NODE0),
    DVM_HANDLER(INTERNAL_ERROR, handle_internal_error, DVM_ON_MAIN,
                DVM_TO_NODE0),
};

DVM_REGISTER_HANDLERS(runstate_handlers)

void dvm_runstate_init(AccelOpsClass *ops)
{
    engine_post_reset = ops->synchronize_post_reset;
    ops->synchronize_post_reset = synchronize_post_reset;
    dvm_hooks.cpus_paused = cpus_paused;
    if (dvm_is_worker()) {
        dvm_hooks.reset_request = reset_request;
        qemu_add_vm_change_state_handler(worker_state_changed, NULL);
    } else {
        dvm_hooks.cpu_resuming = cpu_resuming;
    }
}
