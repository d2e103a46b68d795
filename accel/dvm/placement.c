/*
 * Node 0's plan.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "hw/boards.h"
#include "qapi/error.h"
#include "qemu/config-file.h"
#include "qemu/option.h"
#include "qemu/units.h"
#include "system/hostmem.h"
#include "system/numa.h"
#include "accel/dvm/placement.h"
#include "accel/dvm/vcpu.h"

/* Far enough that Linux neither balances tasks nor allocates across lightly. */
#define REMOTE_DISTANCE 40

/* The vCPUs that each node gets, unless -numa says otherwise. */
static unsigned cpu_counts[DVM_MAX_NODES];
static DsmNode numa_homes[MAX_NODES];

/* Deals in turns of @unit. Returns false if the limits do not allow that. */
static bool deal(unsigned cpus, unsigned unit)
{
    bool dealt = true;

    memset(cpu_counts, 0, sizeof(cpu_counts));
    while (cpus && dealt) {
        dealt = false;
        for (unsigned i = 0; i < dvm.node_count && cpus >= unit; i++) {
            if (dvm.nodes[i].cpu_limit - cpu_counts[i] >= unit) {
                cpu_counts[i] += unit;
                cpus -= unit;
                dealt = true;
            }
        }
    }
    return !cpus;
}

static unsigned gcd(unsigned a, unsigned b)
{
    return b ? gcd(b, a % b) : a;
}

bool dvm_plan_slices(MachineState *ms, bool topology_is_open, Error **errp)
{
    CpuTopology *smp = &ms->smp;
    bool whole_cores = smp->cpus / smp->threads >= dvm.node_count;
    unsigned cores = smp->max_cpus, lent = 0;

    if (!(whole_cores && deal(smp->cpus, smp->threads)) &&
        !deal(smp->cpus, 1)) {
        for (unsigned i = 0; i < dvm.node_count; i++) {
            lent += cpu_counts[i];
        }
        error_setg(errp, "the guest has %u vCPUs, but the nodes' cpu-limit "
                   "options add up to %u; raise them, or lower -smp",
                   smp->cpus, lent);
        return false;
    }

    /* Linux warns of a last-level cache that two NUMA nodes share. */
    if (topology_is_open && QTAILQ_EMPTY(&qemu_find_opts("numa")->head)) {
        for (unsigned i = 0; i < dvm.node_count; i++) {
            if (cpu_counts[i] != smp->cpus) {
                cores = gcd(cores, cpu_counts[i]);
            }
        }
        if (cores != smp->max_cpus) {
            smp->cores = cores;
            smp->sockets = smp->max_cpus / cores;
        }
    }
    return true;
}

static void follow_user_numa(unsigned numa_count)
{
    DsmNode lenders[DVM_MAX_NODES];
    unsigned count = 0;

    for (unsigned i = 0; i < dvm.node_count; i++) {
        if (dvm.nodes[i].cpu_limit) {
            lenders[count++] = i;
        }
    }
    for (unsigned i = 0; i < numa_count; i++) {
        numa_homes[i] = lenders[i * MIN(count, numa_count) / numa_count];
    }
}

static void set_numa_node(MachineState *ms, unsigned cpu, unsigned numa_node)
{
    CpuInstanceProperties properties =
        MACHINE_GET_CLASS(ms)->cpu_index_to_instance_props(ms, cpu);

    properties.has_node_id = true;
    properties.node_id = numa_node;
    machine_set_cpu_numa_node(ms, &properties, &error_abort);
}

static void create_numa_nodes(MachineState *ms, unsigned count)
{
    uint64_t share = ms->ram_size / count;
    unsigned cpu = 0;

    share = QEMU_ALIGN_DOWN(share, share >= 32 * MiB ? 2 * MiB : DSM_PAGE_SIZE);
    for (unsigned i = 0; i < count; i++) {
        NumaOptions node = { .type = NUMA_OPTIONS_TYPE_NODE };
        NodeInfo *info = &ms->numa_state->nodes[i];
        bool last = i == count - 1;
        unsigned end = last ? ms->smp.max_cpus
                            : cpu + cpu_counts[numa_homes[i]];

        set_numa_options(ms, &node, &error_abort);
        info->node_mem = last ? ms->ram_size - i * share : share;
        for (unsigned j = 0; j < count; j++) {
            info->distance[j] = i == j ? NUMA_DISTANCE_MIN : REMOTE_DISTANCE;
        }
        while (cpu < end) {
            set_numa_node(ms, cpu++, i);
        }
    }
    ms->numa_state->have_numa_distance = true;
}

void dvm_plan_numa(MachineState *ms)
{
    unsigned count = 0;

    if (ms->numa_state->num_nodes) {
        follow_user_numa(ms->numa_state->num_nodes);
        return;
    }
    for (unsigned i = 0; i < dvm.node_count; i++) {
        if (cpu_counts[i]) {
            numa_homes[count++] = i;
        }
    }
    if (count > 1) {
        create_numa_nodes(ms, count);
    }
}

bool dvm_place_cpus(MachineState *ms, Error **errp)
{
    const CPUArchIdList *slots =
        MACHINE_GET_CLASS(ms)->possible_cpu_arch_ids(ms);
    unsigned counts[DVM_MAX_NODES] = { 0 };

    for (unsigned i = 0; i < ms->smp.cpus; i++) {
        DsmNode node = numa_homes[slots->cpus[i].props.node_id];

        if (++counts[node] > dvm.nodes[node].cpu_limit) {
            error_setg(errp, "-numa puts more vCPUs on node %u than its "
                       "cpu-limit of %u; raise that, or move them", node,
                       dvm.nodes[node].cpu_limit);
            return false;
        }
        dvm_cpu_place(i, node);
    }
    return true;
}

GArray *dvm_plan_homes(MemoryRegion *mr)
{
    MachineState *ms = current_machine;
    GArray *homes = g_array_new(false, true, sizeof(DsmExtent));
    DsmExtent extent = { .first = 0, .home = 0 };

    for (int i = 0; i < ms->numa_state->num_nodes; i++) {
        const NodeInfo *info = &ms->numa_state->nodes[i];

        if (mr == ms->ram || (info->node_memdev &&
                              mr == &info->node_memdev->mr)) {
            extent.home = numa_homes[i];
            g_array_append_val(homes, extent);
            extent.first += info->node_mem / DSM_PAGE_SIZE;
        }
    }
    if (!homes->len) {
        extent.home = mr == ms->ram ? numa_homes[0] : 0;
        g_array_append_val(homes, extent);
    }
    return homes;
}
