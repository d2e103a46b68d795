/*
 * Each node's figures, gathered on node 0.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "exec/cpu-common.h"
#include "qapi/error.h"
#include "accel/dvm/message.h"
#include "hw/dvm-forward/forward.h"
#include "monitor/status.h"

#define ANSWER_TIME DSM_SECOND

static GMutex last_lock;
static DvmStatus last[DVM_MAX_NODES];

static int add_resident(RAMBlock *block, void *bytes)
{
    unsigned char present[4096];
    size_t step = sizeof(present) * DSM_PAGE_SIZE;
    size_t size = qemu_ram_get_used_length(block);

    for (size_t offset = 0; offset < size; offset += step) {
        size_t length = MIN(step, size - offset);

        if (!mincore(qemu_ram_get_host_addr(block) + offset, length, present)) {
            for (size_t i = 0; i < length / DSM_PAGE_SIZE; i++) {
                *(uint64_t *)bytes += (present[i] & 1) * DSM_PAGE_SIZE;
            }
        }
    }
    return 0;
}

static void own_status(DvmStatus *status)
{
    *status = (DvmStatus) {
        .pid = getpid(),
        .interrupts_sent = stat64_get(&dvm_forward_stats.interrupts_sent),
        .io_accesses = stat64_get(&dvm_forward_stats.io_accesses),
    };
    if (dvm.mesh) {
        status->resident = dsm_coherence_resident(dvm.coherence);
        dsm_coherence_get_stats(dvm.coherence, &status->pages);
        dsm_mesh_get_stats(dvm.mesh, &status->links);
    } else {
        /* On one node, guest RAM is ordinary memory. */
        qemu_ram_foreach_block(add_resident, &status->resident);
    }
}

static void handle_status(const DvmMessage *message, Error **errp)
{
    DvmStatus status;

    own_status(&status);
    g_byte_array_append(message->reply, (uint8_t *)&status, sizeof(status));
}

static const DvmHandler status_handlers[] = {
    DVM_HANDLER(STATUS, handle_status, DVM_ON_LOOP, DVM_FROM_NODE0,
                .answers = true),
};

DVM_REGISTER_HANDLERS(status_handlers)

bool dvm_check_monitor(Error **errp)
{
    if (qatomic_load_acquire(&dvm.stage) != DVM_STAGE_STARTED) {
        error_setg(errp, "the guest does not run on -accel dvm");
        return false;
    }
    if (dvm_is_worker()) {
        error_setg(errp, "this is a worker: use the monitor of node 0");
        return false;
    }
    return true;
}

void dvm_status_gather(DvmStatus statuses[DVM_MAX_NODES])
{
    memset(statuses, 0, DVM_MAX_NODES * sizeof(*statuses));
    dvm_call_all(DVM_SIGNAL(STATUS, NULL), statuses, sizeof(*statuses),
                 ANSWER_TIME, NULL);
    own_status(&statuses[0]);

    g_mutex_lock(&last_lock);
    for (unsigned i = 0; i < dvm.node_count; i++) {
        if (statuses[i].pid) {
            last[i] = statuses[i];
        }
        statuses[i] = last[i];
    }
    g_mutex_unlock(&last_lock);
}

/* So that there is always a last answer. */
static void start(Notifier *notifier, void *unused)
{
    DvmStatus statuses[DVM_MAX_NODES];

    if (!dvm_is_worker()) {
        dvm_status_gather(statuses);
    }
}

DVM_ON_START(start)
