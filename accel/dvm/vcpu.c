/*
 * Where each vCPU runs.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "hw/core/cpu.h"
#include "qemu/main-loop.h"
#include "system/cpus.h"
#include "accel/dvm/hooks.h"
#include "accel/dvm/vcpu.h"

typedef struct DvmCpu {
    CPUState *cpu;
    DsmNode node;
    QemuEvent kicked;
} DvmCpu;

static DvmCpu *vcpus;
static unsigned vcpu_count;

CPUState *dvm_cpu_by_index(unsigned index)
{
    return index < qatomic_load_acquire(&vcpu_count) ? vcpus[index].cpu : NULL;
}

DsmNode dvm_cpu_node(const CPUState *cpu)
{
    return vcpus[cpu->cpu_index].node;
}

bool dvm_cpu_is_local(const CPUState *cpu)
{
    return dvm_cpu_node(cpu) == dvm.self;
}

void dvm_cpu_place(unsigned index, DsmNode node)
{
    vcpus[index].node = node;
}

void dvm_cpu_created(CPUState *cpu)
{
    vcpus[cpu->cpu_index].cpu = cpu;
}

void dvm_cpu_wake(CPUState *cpu)
{
    qemu_event_set(&vcpus[cpu->cpu_index].kicked);
}

static bool cpu_is_parked(CPUState *cpu)
{
    return !dvm_cpu_is_local(cpu) || dvm_is_fenced();
}

static bool all_local_cpus_are_halted(void)
{
    CPUState *cpu;

    DVM_FOREACH_LOCAL_CPU(cpu) {
        if (!cpu->halted) {
            return false;
        }
    }
    return true;
}

static void cpu_sleep(CPUState *cpu)
{
    QemuEvent *kicked = &vcpus[cpu->cpu_index].kicked;
    bool was_last;

    qemu_event_reset(kicked);
    if (!cpu_thread_is_idle(cpu)) {
        return;
    }
    was_last = dvm.mesh && dvm_cpu_is_local(cpu) && all_local_cpus_are_halted();
    bql_unlock();
    if (was_last) {
        dsm_coherence_yield(dvm.coherence);
    }
    qemu_event_wait(kicked);
    bql_lock();
}

void dvm_cpus_init(unsigned count)
{
    vcpus = g_new0(DvmCpu, count);
    for (unsigned i = 0; i < count; i++) {
        qemu_event_init(&vcpus[i].kicked, false);
    }
    qatomic_store_release(&vcpu_count, count);
    dvm_hooks.cpu_is_parked = cpu_is_parked;
    dvm_hooks.cpu_sleep = cpu_sleep;
}
