/*
 * Node 0's side of joining.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "hw/i386/x86.h"
#include "qapi/error.h"
#include "qemu/cutils.h"
#include "qemu/error-report.h"
#include "system/system.h"
#include "accel/dvm/cpu-model.h"
#include "accel/dvm/engine.h"
#include "accel/dvm/join.h"
#include "accel/dvm/refusals.h"
#include "accel/dvm/message.h"
#include "accel/dvm/placement.h"
#include "accel/dvm/vcpu.h"

/* More than a jumbo frame. */
#define ECHO_SIZE 10000
#define ECHO_TIME (15 * DSM_SECOND)

/* Why "auto" chose TCG. It is told last, so that an error stands alone. */
static char *tcg_reason;

void dvm_join_offer(DvmOffer *offer, bool strict)
{
    g_autofree char *obstacle = dvm_kvm_obstacle(strict);

    *offer = (DvmOffer) { .cpu_limit = dvm.options.cpu_limit };
    pstrcpy(offer->kvm_obstacle, sizeof(offer->kvm_obstacle), obstacle ?: "");
}

/* A handshake's small packets pass where full ones are silently dropped. */
static bool check_paths(Error **errp)
{
    typedef uint8_t Echo[ECHO_SIZE];
    g_autofree Echo *echoes = g_new0(Echo, dvm.node_count);
    Error *error = NULL;

    if (!dvm_call_all(DVM_REQUEST(ECHO, NULL, &echoes[0]), echoes, sizeof(Echo),
                      ECHO_TIME, &error)) {
        error_setg(errp, "%s to a large message; check that no switch on the "
                   "way has a smaller MTU than the hosts",
                   error_get_pretty(error));
        error_free(error);
        return false;
    }
    return true;
}

static bool connect_workers(Error **errp)
{
    const DvmOptions *options = &dvm.options;
    int64_t deadline = dsm_now() + options->join_timeout * DSM_SECOND;

    for (unsigned i = 0; i < options->peer_count; i++) {
        dvm.nodes[i + 1].address = options->peers[i];
    }
    if (!dvm_cluster_open(errp) ||
        !dvm_start_local_peers(options->peer_count + 1, errp)) {
        return false;
    }
    DVM_FOREACH_PEER(node) {
        GError *error = NULL;

        if (!dsm_mesh_connect(dvm.mesh, node, &dvm.nodes[node].address,
                              MAX(deadline - dsm_now(), DSM_SECOND), &error)) {
            return dvm_propagate_gerror(errp, error);
        }
    }
    return check_paths(errp);
}

static bool introduce(DsmNode caller, DsmNode callee, Error **errp)
{
    g_autofree char *address = dsm_address_format(&dvm.nodes[callee].address);
    DvmConnect connect = {
        .node = callee,
        .timeout_seconds = MAX(dvm.options.join_timeout, 1),
    };

    pstrcpy(connect.address, sizeof(connect.address), address);
    return dvm_call(caller, DVM_REQUEST(CONNECT, NULL, &connect), NULL, 0,
                    errp);
}

static bool introduce_workers(Error **errp)
{
    for (DsmNode a = 1; a < dvm.node_count; a++) {
        for (DsmNode b = a + 1; b < dvm.node_count; b++) {
            /* Another host cannot reach a unix socket. */
            bool b_dials = dvm.nodes[b].address.transport == DSM_TRANSPORT_UNIX;

            if (!(b_dials ? introduce(b, a, errp) : introduce(a, b, errp))) {
                return false;
            }
        }
    }
    return true;
}

static bool choose_engine(DvmOffer *offers, DvmEngine *engine, Error **errp)
{
    *engine = dvm.options.engine == DVM_ENGINE_TCG ? DVM_ENGINE_TCG
                                                   : DVM_ENGINE_KVM;

    for (DsmNode i = 0; i < dvm.node_count && *engine == DVM_ENGINE_KVM; i++) {
        g_autofree char *name = dvm_node_name(i);
        g_autofree char *reason = NULL;

        /* Node 0 settles the CPU model, so it needs the engine in any case. */
        if (!*offers[i].kvm_obstacle || (i && !offers[i].cpu_limit)) {
            continue;
        }
        reason = g_strdup_printf("%s cannot use KVM: %.*s", name,
                                 (int)sizeof(offers[i].kvm_obstacle),
                                 offers[i].kvm_obstacle);
        if (dvm.options.engine == DVM_ENGINE_KVM) {
            error_setg(errp, "%s; fix that, or use engine=tcg", reason);
            return false;
        }
        tcg_reason = g_steal_pointer(&reason);
        *engine = DVM_ENGINE_TCG;
    }
    return true;
}

static bool start_engines(MachineState *ms, DvmEngine engine, Error **errp)
{
    DvmEngineSpec spec = {
        .engine = engine,
        .cpus = ms->smp.cpus,
        .sockets = ms->smp.sockets,
        .dies = ms->smp.dies,
        .modules = ms->smp.modules,
        .cores = ms->smp.cores,
        .threads = ms->smp.threads,
    };

    if (!dvm_engine_init(ms, engine, errp)) {
        return false;
    }
    spec.smm = x86_machine_is_smm_enabled(X86_MACHINE(ms));
    return dvm_call_all(DVM_REQUEST(ENGINE, NULL, &spec), NULL, 0, DSM_NEVER,
                        errp);
}

static bool create_worker_cpus(MachineState *ms, Error **errp)
{
    g_autofree DsmNode *nodes = g_new(DsmNode, ms->smp.cpus);
    g_autoptr(GByteArray) model = dvm_cpu_model_describe();
    DvmRequest placement = {
        DVM_MSG_PLACEMENT, NULL, nodes, ms->smp.cpus * sizeof(*nodes)
    };
    DvmRequest cpus = { DVM_MSG_CPUS, NULL, model->data, model->len };

    for (unsigned i = 0; i < ms->smp.cpus; i++) {
        nodes[i] = dvm_cpu_node(dvm_cpu_by_index(i));
    }
    return dvm_call_all(&placement, NULL, 0, DSM_NEVER, errp) &&
           dvm_call_all(&cpus, NULL, 0, DSM_NEVER, errp);
}

static void board_done(Notifier *notifier, void *unused)
{
    dvm_block_migration();
    dvm_engine_start(0);
    if (dvm.mesh) {
        create_worker_cpus(current_machine, &error_fatal);
    }
    dvm_cluster_start();
    dvm_settle();
    qatomic_set(&dvm.is_built, true);
    if (tcg_reason) {
        info_report("dvm: using TCG, since %s", tcg_reason);
    }
}

bool dvm_join_lead(MachineState *ms, bool topology_is_open, Error **errp)
{
    static Notifier done = { .notify = board_done };
    DvmOffer offers[DVM_MAX_NODES];
    DvmHello hello = {
        .node_count = 1 + dvm.options.peer_count + dvm.options.local_peers,
        .strict = dvm.options.engine != DVM_ENGINE_KVM,
    };
    DvmEngine engine;

    dvm.node_count = hello.node_count;
    dvm_join_offer(&offers[0], hello.strict);
    if ((dvm.node_count > 1 && !connect_workers(errp)) ||
        !dvm_call_all(DVM_REQUEST(HELLO, NULL, &hello), offers, sizeof(*offers),
                      DSM_NEVER, errp)) {
        return false;
    }
    for (DsmNode i = 0; i < dvm.node_count; i++) {
        dvm.nodes[i].cpu_limit = offers[i].cpu_limit;
    }

    qemu_add_machine_init_done_notifier(&done);
    return choose_engine(offers, &engine, errp) &&
           dvm_plan_slices(ms, topology_is_open, errp) &&
           introduce_workers(errp) &&
           start_engines(ms, engine, errp);
}
