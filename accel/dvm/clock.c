/*
 * Cluster time.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "qemu/host-utils.h"
#include "qemu/lockable.h"
#include "qemu/processor.h"
#include "accel/dvm/clock.h"
#include "trace.h"

#define NOT_PAUSED INT64_MAX
#define MAX_TIME (INT64_MAX / 4)
#define SPIN_US 20
/* A month of silence between clocks that are 250 ppm apart. */
#define MAX_LAG_MS 650000

static struct {
    const DvmClockSource *source;
    uint32_t khz;

    /* Serialises changes. Readers take no lock. */
    QemuMutex lock;
    int64_t offset;
    int64_t bias;
    int64_t paused_at;
    /* The offset that vCPUs are about to get, if it is above @offset. */
    int64_t wanted_offset;
} clk;

void dvm_clock_init(const DvmClockSource *source, uint32_t khz)
{
    qemu_mutex_init(&clk.lock);
    clk.khz = khz;
    clk.offset = clk.wanted_offset = -source->read();
    qatomic_store_release(&clk.source, source);
}

uint32_t dvm_clock_khz(void)
{
    return clk.khz;
}

int64_t dvm_clock_now(void)
{
    const DvmClockSource *source = qatomic_load_acquire(&clk.source);

    return source ? source->read() + qatomic_read(&clk.offset) : 0;
}

int64_t dvm_clock_guest_ticks(void)
{
    int64_t paused_at = qatomic_load_acquire(&clk.paused_at);

    return paused_at != NOT_PAUSED ? paused_at :
           dvm_clock_now() - qatomic_read(&clk.bias);
}

int64_t dvm_clock_guest_ns(void)
{
    int64_t ticks = dvm_clock_guest_ticks();

    return ticks ? muldiv64(ticks, 1000000, clk.khz) : 0;
}

bool dvm_clock_is_paused(void)
{
    return clk.paused_at != NOT_PAUSED;
}

/* With the lock held, while no vCPU can read the counter directly. */
static void step(void)
{
    if (clk.wanted_offset > clk.offset) {
        trace_dvm_clock_step(clk.wanted_offset - clk.offset);
        qatomic_set(&clk.offset, clk.wanted_offset);
    }
}

static void step_vcpus(void)
{
    QEMU_LOCK_GUARD(&clk.lock);

    if (!dvm_clock_is_paused()) {
        clk.source->set_offset(clk.wanted_offset - clk.bias);
    }
    step();
}

bool dvm_clock_catch_up(int64_t time)
{
    int64_t lag;

    if (!qatomic_load_acquire(&clk.source) || time <= dvm_clock_now()) {
        return true;
    }
    if (time > MAX_TIME) {
        return false;
    }
    WITH_QEMU_LOCK_GUARD(&clk.lock) {
        bool requested = clk.wanted_offset > clk.offset;

        clk.wanted_offset = MAX(clk.wanted_offset, time - clk.source->read());
        if (dvm_clock_is_paused() || !clk.source->set_offset) {
            step();
        } else if (time - dvm_clock_now() > (int64_t)MAX_LAG_MS * clk.khz) {
            clk.wanted_offset = clk.offset;
            return false;
        } else if (!requested) {
            clk.source->run_exclusively(step_vcpus);
        }
    }

    /*
     * The step may wait for a vCPU that waits for this thread. Time passes by
     * itself, though, and the lag is only the drift since the last step.
     */
    while ((lag = time - dvm_clock_now()) > 0) {
        if (lag > (int64_t)SPIN_US * clk.khz / 1000) {
            g_usleep(SPIN_US);
        } else {
            cpu_relax();
        }
    }
    return true;
}

void dvm_clock_pause(void)
{
    if (!dvm_clock_is_paused()) {
        QEMU_LOCK_GUARD(&clk.lock);

        qatomic_store_release(&clk.paused_at, dvm_clock_guest_ticks());
        step();
    }
}

void dvm_clock_resume(int64_t bias)
{
    QEMU_LOCK_GUARD(&clk.lock);

    qatomic_set(&clk.bias, bias);
    if (clk.source->set_offset) {
        clk.source->set_offset(clk.offset - bias);
    }
    qatomic_store_release(&clk.paused_at, NOT_PAUSED);
}
