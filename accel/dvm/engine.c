/*
 * The accelerator that really runs the vCPUs.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "hw/boards.h"
#include "qapi/error.h"
#include "qemu/accel.h"
#include "system/cpus.h"
#include "accel/dvm/clock.h"
#include "accel/dvm/cpu-model.h"
#include "accel/dvm/engine.h"
#include "accel/dvm/placement.h"
#include "accel/dvm/runstate.h"
#include "accel/dvm/vcpu.h"

static AccelOpsClass *ops;

/* The engine's own functions. */
static void (*engine_ops_init)(AccelOpsClass *ops);
static void (*engine_kick)(CPUState *cpu);
static bool (*engine_realize)(CPUState *cpu, Error **errp);

static void kick_vcpu_thread(CPUState *cpu)
{
    if (dvm_cpu_is_local(cpu)) {
        engine_kick(cpu);
    }
    dvm_cpu_wake(cpu);
}

/* QEMU calls this when the NUMA layout is final, before it creates a vCPU. */
static void ops_init(AccelOpsClass *unused)
{
    if (engine_ops_init) {
        engine_ops_init(ops);
    }
    engine_kick = ops->kick_vcpu_thread ?: cpus_kick_thread;
    ops->kick_vcpu_thread = kick_vcpu_thread;
    ops->get_virtual_clock = dvm_clock_guest_ns;
    ops->get_elapsed_ticks = dvm_clock_guest_ticks;
    dvm_runstate_init(ops);

    if (!dvm_is_worker()) {
        dvm_place_cpus(current_machine, &error_fatal);
    }
}

static bool realize_cpu(CPUState *cpu, Error **errp)
{
    if (!dvm_cpu_model_apply(cpu, errp) ||
        (engine_realize && !engine_realize(cpu, errp))) {
        return false;
    }
    dvm_cpu_created(cpu);
    return true;
}

AccelOpsClass *dvm_engine_ops(void)
{
    return ops;
}

bool dvm_engine_init(MachineState *ms, DvmEngine engine, Error **errp)
{
    const char *name = DvmEngine_str(engine);
    g_autofree char *ops_name = g_strdup_printf(ACCEL_OPS_NAME("%s"), name);
    AccelClass *ac = accel_find(name);
    AccelState *accel = ACCEL(object_new_with_class(OBJECT_CLASS(ac)));
    int result;

    dvm.engine = engine;
    object_apply_compat_props(OBJECT(accel));
    if (engine == DVM_ENGINE_KVM) {
        dvm_kvm_prepare(accel);
    }
    result = accel_init_machine(accel, ms);
    if (result < 0) {
        error_setg_errno(errp, -result, "cannot start %s", name);
        return false;
    }
    if (engine == DVM_ENGINE_KVM && !dvm_kvm_init(errp)) {
        return false;
    }

    dvm_cpus_init(ms->smp.max_cpus);
    engine_realize = ac->cpu_common_realize;
    ac->cpu_common_realize = realize_cpu;
    ops = ACCEL_OPS_CLASS(object_class_by_name(ops_name));
    engine_ops_init = ops->ops_init;
    ops->ops_init = ops_init;
    qatomic_store_release(&dvm.stage, DVM_STAGE_ENGINE);
    return true;
}

void dvm_engine_start(uint32_t khz)
{
    if (dvm.engine == DVM_ENGINE_KVM) {
        dvm_kvm_start(khz);
    } else {
        dvm_tcg_start();
    }
}
