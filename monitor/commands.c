/*
 * DVM's QMP commands, and their HMP forms.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "hw/core/cpu.h"
#include "monitor/hmp.h"
#include "monitor/monitor.h"
#include "qapi/error.h"
#include "qapi/qapi-commands-dvm.h"
#include "qapi/type-helpers.h"
#include "qemu/cutils.h"
#include "qemu/module.h"
#include "qobject/qdict.h"
#include "accel/dvm/health.h"
#include "accel/dvm/vcpu.h"
#include "monitor/status.h"

static DvmNodeInfo *node_info(DsmNode node, const DvmStatus *status)
{
    DvmNodeInfo *info = g_new(DvmNodeInfo, 1);
    uint16List **tail = &info->cpus;
    CPUState *cpu;

    *info = (DvmNodeInfo) {
        .id = node,
        .address = node ? dsm_address_format(&dvm.nodes[node].address) : NULL,
        .state = qatomic_read(&dvm.nodes[node].state),
        .pid = status->pid,
        .resident = status->resident,
    };
    for (unsigned i = 0; (cpu = dvm_cpu_by_index(i)); i++) {
        if (dvm_cpu_node(cpu) == node) {
            QAPI_LIST_APPEND(tail, i);
        }
    }
    return info;
}

DvmInfo *qmp_query_dvm(Error **errp)
{
    DvmStatus statuses[DVM_MAX_NODES];
    DvmNodeInfoList **tail;
    DvmInfo *info;

    if (!dvm_check_monitor(errp)) {
        return NULL;
    }
    dvm_status_gather(statuses);
    info = g_new0(DvmInfo, 1);
    info->engine = dvm.engine;
    tail = &info->nodes;
    for (DsmNode node = 0; node < dvm.node_count; node++) {
        QAPI_LIST_APPEND(tail, node_info(node, &statuses[node]));
    }
    return info;
}

/* As "0-3,8". */
static char *format_cpus(const uint16List *cpus)
{
    GString *text = g_string_new(cpus ? "" : "none");

    for (; cpus; cpus = cpus->next) {
        unsigned first = cpus->value;

        while (cpus->next && cpus->next->value == cpus->value + 1) {
            cpus = cpus->next;
        }
        g_string_append_printf(text, "%s%u", text->len ? "," : "", first);
        if (cpus->value != first) {
            g_string_append_printf(text, "-%u", cpus->value);
        }
    }
    return g_string_free(text, false);
}

static HumanReadableText *info_dvm(Error **errp)
{
    g_autoptr(DvmInfo) info = qmp_query_dvm(errp);
    g_autoptr(GString) text = g_string_new(NULL);

    if (!info) {
        return NULL;
    }
    g_string_printf(text, "engine: %s\n", DvmEngine_str(info->engine));
    for (DvmNodeInfoList *list = info->nodes; list; list = list->next) {
        const DvmNodeInfo *node = list->value;
        g_autofree char *cpus = format_cpus(node->cpus);
        g_autofree char *resident = size_to_str(node->resident);

        g_string_append_printf(text, "node %u: %s, pid %" PRId64 ", vCPUs %s, "
                               "%s resident%s%s\n", node->id,
                               DvmNodeState_str(node->state), node->pid, cpus,
                               resident, node->address ? ", at " : "",
                               node->address ?: "");
    }
    return human_readable_text_from_str(text);
}

static bool check_worker(uint16_t node, Error **errp)
{
    if (!dvm_check_monitor(errp)) {
        return false;
    }
    if (!node || node >= dvm.node_count) {
        error_setg(errp, "there is no worker with the id %u", node);
        return false;
    }
    return true;
}

void qmp_x_dvm_cut_link(uint16_t node, Error **errp)
{
    if (check_worker(node, errp)) {
        dsm_mesh_cut(dvm.mesh, node);
    }
}

void qmp_dvm_fence_node(uint16_t node, Error **errp)
{
    if (check_worker(node, errp) && !dvm_fence_if_silent(node)) {
        error_setg(errp, "node %u is up, and only a silent node can be fenced",
                   node);
    }
}

static void hmp_fence_node(Monitor *mon, const QDict *qdict)
{
    int64_t node = qdict_get_int(qdict, "node");
    Error *error = NULL;

    qmp_dvm_fence_node(MIN((uint64_t)node, UINT16_MAX), &error);
    hmp_handle_error(mon, error);
}

static void register_commands(void)
{
    monitor_register_hmp_info_hrt("dvm", info_dvm);
    monitor_register_hmp("dvm_fence_node", false, hmp_fence_node);
}

type_init(register_commands)
