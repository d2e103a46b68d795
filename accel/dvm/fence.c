/*
 * Ends a guest that has lost a node, so that nothing wrong comes out of it and
 * the monitor goes on answering.
 *
 * The order is what makes it safe. First the fence goes up, and only then are
 * the threads that wait for pages released onto zeros. All output is copied out
 * of guest RAM before the fence is looked at, so whatever passes was read from
 * real pages.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "block/aio.h"
#include "hw/core/cpu.h"
#include "qapi/error.h"
#include "qemu/error-report.h"
#include "qemu/iov.h"
#include "qemu/main-loop.h"
#include "qemu/memalign.h"
#include "system/runstate.h"
#include "accel/dvm/health.h"
#include "accel/dvm/hooks.h"
#include "accel/dvm/message.h"
#include "accel/dvm/ram.h"
#include "accel/dvm/vcpu.h"

static char *first_reason;

static bool refuse_if_fenced(Error **errp)
{
    if (!qatomic_load_acquire(&dvm.fenced)) {
        return false;
    }
    error_setg(errp, "a part of the guest is gone (%s); quit, and start it "
               "again", first_reason);
    return true;
}

static bool copy_out(const struct iovec *iov, int count, DvmCopy *copy)
{
    size_t size = iov_size(iov, count);
    bool shared = size && dvm_ram_is_shared(iov, count);
    void *bytes = shared ? qemu_try_memalign(DSM_PAGE_SIZE, size) : NULL;

    if (bytes) {
        iov_to_buf(iov, count, 0, bytes, size);
    }
    /* If any read so far saw a false page, this sees the fence. */
    smp_rmb();
    if (dvm_is_fenced()) {
        qemu_vfree(bytes);
        return true;
    }
    *copy = (DvmCopy) { bytes, size };
    return shared;
}

/* Being fenced parks every vCPU, as soon as it looks. */
static void raise_fence(void)
{
    CPUState *cpu;

    qatomic_xchg(&dvm.fenced, true);
    for (unsigned i = 0; (cpu = dvm_cpu_by_index(i)); i++) {
        qemu_cpu_kick(cpu);
    }
}

/* A worker's threads need no release: its vCPUs never see a false page. */
static void handle_halt(const DvmMessage *message, Error **errp)
{
    raise_fence();
}

static const DvmHandler fence_handlers[] = {
    DVM_HANDLER(HALT, handle_halt, DVM_ON_LOOP, DVM_FROM_NODE0),
};

DVM_REGISTER_HANDLERS(fence_handlers)

static void stop_guest(void *unused)
{
    vm_stop(RUN_STATE_PAUSED);
    if (dvm.options.poweroff_on_loss) {
        qemu_system_shutdown_request_with_code(SHUTDOWN_CAUSE_HOST_ERROR,
                                               EXIT_FAILURE);
    }
}

void dvm_fence_guest(const char *reason)
{
    error_report("dvm: %s", reason);
    if (dvm_is_fenced()) {
        return;
    }
    first_reason = g_strdup(reason);
    raise_fence();
    DVM_FOREACH_PEER(node) {
        dvm_post(node, DVM_SIGNAL(HALT, NULL));
    }
    dsm_coherence_abandon(dvm.coherence);
    dvm_message_abandon();
    aio_bh_schedule_oneshot(iohandler_get_aio_context(), stop_guest, NULL);
}

/* A vCPU that was released onto zeros is likely to triple-fault. */
static bool ignore_reset(void)
{
    return current_cpu && dvm_is_fenced();
}

static void start(Notifier *notifier, void *unused)
{
    if (dvm.mesh && !dvm_is_worker()) {
        dvm_hooks.is_fenced = dvm_is_fenced;
        dvm_hooks.refuse_if_fenced = refuse_if_fenced;
        dvm_hooks.copy_out = copy_out;
        dvm_hooks.reset_request = ignore_reset;
    }
}

DVM_ON_START(start)
