/*
 * This process's place among the nodes of one guest, and its links to them.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "qapi/error.h"
#include "qemu/error-report.h"
#include "qemu/uuid.h"
#include "system/system.h"
#include "accel/dvm/clock.h"
#include "accel/dvm/cluster.h"
#include "accel/dvm/health.h"
#include "accel/dvm/message.h"
#include "accel/dvm/ram.h"
#include "trace.h"

#define GOODBYE_TIME DSM_SECOND

DvmCluster dvm;

static NotifierList start_notifiers;

bool dvm_propagate_gerror(Error **errp, GError *error)
{
    error_setg(errp, "%s", error->message);
    g_error_free(error);
    return false;
}

char *dvm_node_name(DsmNode node)
{
    g_autofree char *address = NULL;

    if (dvm_is_worker() || !node) {
        return g_strdup_printf("node %u", node);
    }
    address = dsm_address_format(&dvm.nodes[node].address);
    return g_strdup_printf("node %u (%s)", node, address);
}

static void link_changed(void *opaque, DsmNode node, DsmLinkState state,
                         const char *reason)
{
    trace_dvm_link_changed(node, state, reason ?: "");
    if (node < DVM_MAX_NODES) {
        dvm_link_changed(node, state, reason);
    }
}

static bool receive(void *opaque, DsmNode from, DsmLane lane, int64_t time,
                    const void *data, size_t size)
{
    const DsmMessage *message = data;

    if (from >= DVM_MAX_NODES || !dvm_clock_catch_up(time)) {
        return false;
    }
    if (lane == DSM_LANE_IO) {
        return dvm_message_receive(from, data, size);
    }
    if (lane == DSM_LANE_BULK || size < sizeof(*message)) {
        return false;
    }
    trace_dvm_page_message(from, message->type, message->page,
                           message->version);
    return dsm_coherence_receive(dvm.coherence, from, data, size);
}

static void joined(void *opaque, DsmNode self)
{
    dvm.self = self;
    dsm_coherence_join(dvm.coherence, dvm.mesh, self);
}

static void turned_away(void *opaque, const char *reason)
{
    static int64_t quiet_until;

    /* A stranger must not be able to fill the log. */
    if (dsm_now() >= quiet_until) {
        quiet_until = dsm_now() + DSM_SECOND;
        warn_report("dvm: turned a caller away: %s", reason);
    }
}

static int64_t message_time(void *opaque)
{
    return dvm_clock_now();
}

static const DsmMeshOps mesh_ops = {
    .receive = receive,
    .link_changed = link_changed,
    .joined = joined,
    .turned_away = turned_away,
    .clock = message_time,
};

static void coherence_failed(void *opaque, const char *reason)
{
    dvm_fail("%s", reason);
}

static const DsmCoherenceOps coherence_ops = {
    .page_lost = dvm_ram_page_lost,
    .stores_resume = dvm_ram_stores_resume,
    .failed = coherence_failed,
};

void dvm_cluster_close(void)
{
    if (!qatomic_xchg(&dvm.closed, true)) {
        dsm_mesh_close(dvm.mesh, GOODBYE_TIME);
    }
}

static void say_goodbye(Notifier *notifier, void *unused)
{
    dvm_cluster_close();
}

static bool open_mesh(GError **error)
{
    const DvmOptions *options = &dvm.options;
    DsmMeshConfig config = {
        .listen = options->is_worker ? &options->listen : NULL,
        .encrypt = options->encrypt,
    };
    DsmKey key;
    QemuUUID uuid;

    if (options->key_file) {
        if (!dsm_key_load(&key, options->key_file, error)) {
            return false;
        }
        config.key = &key;
    }
    /* Not -uuid: two runs of one guest must not be taken for each other. */
    qemu_uuid_generate(&uuid);
    memcpy(config.uuid, uuid.data, sizeof(config.uuid));
    dvm.mesh = dsm_mesh_new(dvm.loop, &config, &mesh_ops, NULL, error);
    explicit_bzero(&key, sizeof(key));
    return dvm.mesh;
}

bool dvm_cluster_open(Error **errp)
{
    static Notifier exit_notifier = { .notify = say_goodbye };
    GError *error = NULL;

    dvm.loop = dsm_loop_new(&error);
    if (dvm.loop) {
        dvm.coherence = dsm_coherence_new(dvm.loop, &coherence_ops, NULL,
                                          &error);
    }
    if (!dvm.coherence || !open_mesh(&error)) {
        return dvm_propagate_gerror(errp, error);
    }
    if (!dvm_is_worker()) {
        joined(NULL, 0);
    }
    dvm_message_init();
    dvm_health_init();
    dsm_loop_start(dvm.loop);
    qemu_add_exit_notifier(&exit_notifier);
    return true;
}

void dvm_add_start_notifier(Notifier *notifier)
{
    notifier_list_add(&start_notifiers, notifier);
}

void dvm_cluster_start(void)
{
    qatomic_store_release(&dvm.stage, DVM_STAGE_STARTED);
    notifier_list_notify(&start_notifiers, NULL);
}
