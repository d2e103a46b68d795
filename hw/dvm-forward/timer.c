/*
 * Keeps a vCPU's own timer from using up all of its time.
 *
 * A guest's tick touches pages that every vCPU's tick does. Once fetching them
 * takes as long as the tick's period, the next is always pending, and the guest
 * does nothing else. So the time between a vCPU's timer interrupts is kept to a
 * multiple of what it has spent waiting for pages: next to none on a fast link,
 * and more on a slow one, where even an idle vCPU's ticks starve the others.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "cpu.h"
#include "hw/boards.h"
#include "hw/i386/apic_internal.h"
#include "qemu/timer.h"
#include "accel/dvm/cluster.h"
#include "accel/dvm/hooks.h"

/* Each of these in a miss adds one to the multiple. */
#define STRETCH_UNIT (100 * DSM_US)
#define MAX_STRETCH 10
/* In misses: a vCPU that never stops missing still has to get its ticks. */
#define MAX_DELAY 256

typedef struct Tick {
    int64_t time;
    int64_t stalled;
    bool postponed;
} Tick;

static Tick *last_ticks;

static bool postpone_timer(APICCommonState *apic)
{
    CPUState *cpu = CPU(apic->cpu);
    Tick *last = &last_ticks[cpu->cpu_index];
    int64_t now = qemu_clock_get_ns(QEMU_CLOCK_VIRTUAL);
    int64_t miss, stalled = dsm_coherence_stalled(dvm.coherence,
                                                  cpu->thread_id, &miss);
    double stretch = MIN(1 + (double)miss / STRETCH_UNIT, MAX_STRETCH);
    int64_t due = MIN(last->time + (stalled - last->stalled) * stretch,
                      apic->next_time + MAX_DELAY * miss);

    if (due > now) {
        timer_mod(apic->timer, due);
        last->postponed = true;
        return true;
    }
    if (last->postponed) {
        /* A periodic timer skips the ticks that it has missed. */
        apic->next_time = now;
    }
    *last = (Tick) { now, stalled };
    return false;
}

static void start(Notifier *notifier, void *unused)
{
    if (dvm.mesh) {
        last_ticks = g_new0(Tick, current_machine->smp.max_cpus);
        dvm_hooks.apic_postpone_timer = postpone_timer;
    }
}

DVM_ON_START(start)
