/*
 * The accelerator that users name. It gathers the nodes, and then leaves its
 * place to the engine.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "hw/boards.h"
#include "qapi/error.h"
#include "qemu/accel.h"
#include "qemu/config-file.h"
#include "qemu/error-report.h"
#include "qemu/option.h"
#include "qobject/qdict.h"
#include "accel/dvm/hooks.h"
#include "accel/dvm/join.h"
#include "accel/dvm/placement.h"
#include "accel/dvm/ram.h"
#include "accel/dvm/refusals.h"

static bool dvm_allowed;
static bool topology_is_open;

static GlobalProperty defaults[] = {
    /* Its option ROM patches the guest, by pausing the local vCPUs only. */
    { "apic-common", "vapic", "off" },
};

/* DVM names the features that a host lacks itself, and in one line. */
static GlobalProperty quiet_cpu = { "x86_64-cpu", "check", "off" };

static int is_dvm(void *result, QemuOpts *opts, Error **errp)
{
    *(QemuOpts **)result = opts;
    return !g_strcmp0(qemu_opt_get(opts, "accel"), "dvm");
}

/* NULL if there is no -accel dvm. */
static QemuOpts *find_options(void)
{
    QemuOpts *opts;

    return qemu_opts_foreach(qemu_find_opts("accel"), is_dvm, &opts, NULL) ?
           opts : NULL;
}

static void take_options(QemuOpts *opts)
{
    dvm_options_parse(&dvm.options, opts, &error_fatal);
    dvm.stage = DVM_STAGE_JOINING;
    dvm_refusals_init();
    dvm_hooks.ram_set_dirty = dvm_ram_set_dirty;
}

static bool names_topology(const QDict *smp)
{
    for (const QDictEntry *entry = smp ? qdict_first(smp) : NULL; entry;
         entry = qdict_next(smp, entry)) {
        if (strcmp(entry->key, "cpus") && strcmp(entry->key, "maxcpus")) {
            return true;
        }
    }
    return false;
}

bool dvm_prepare(QDict *machine_opts)
{
    QemuOpts *opts = find_options();

    if (!opts) {
        return false;
    }
    /* QEMU takes the first accelerator that works. */
    if (opts != QTAILQ_FIRST(&qemu_find_opts("accel")->head)) {
        error_setg(&error_fatal, "-accel dvm would be ignored after another "
                   "-accel; remove the other one");
    }
    take_options(opts);
    topology_is_open = !names_topology(qdict_get_qdict(machine_opts, "smp"));
    if (!dvm_is_worker()) {
        return false;
    }
    if (qdict_size(machine_opts) ||
        !QTAILQ_EMPTY(&qemu_find_opts("memory")->head)) {
        error_setg(&error_fatal, "a worker gets its machine from node 0: "
                   "remove -M, -smp, -m and -kernel from beside 'listen'");
    }
    qdict_put_str(machine_opts, "type", DVM_WORKER_MACHINE);
    return true;
}

/* Exits on an error, or QEMU would go on with its next accelerator. */
static int dvm_init_machine(MachineState *ms)
{
    AccelClass *ac = ACCEL_GET_CLASS(ms->accelerator);
    Location location;

    /* The option that holds all the addresses would drown the message. */
    loc_push_none(&location);
    if (dvm.stage == DVM_STAGE_OFF) {
        /* It came as -machine accel=dvm. */
        take_options(find_options());
    }
    if (dvm_is_worker()) {
        dvm_join_follow(&error_fatal);
    } else {
        dvm_check_machine(ms, &error_fatal);
        dvm_join_lead(ms, topology_is_open, &error_fatal);
        dvm_hooks.before_board = dvm_plan_numa;
    }
    if (dvm.engine == DVM_ENGINE_KVM) {
        compat_props_add(ac->compat_props, &quiet_cpu, 1);
    }
    loc_pop(&location);
    return 0;
}

static void dvm_accel_class_init(ObjectClass *oc, void *data)
{
    AccelClass *ac = ACCEL_CLASS(oc);

    ac->name = "dvm";
    ac->init_machine = dvm_init_machine;
    ac->allowed = &dvm_allowed;
    ac->compat_props = g_ptr_array_new();
    compat_props_add(ac->compat_props, defaults, ARRAY_SIZE(defaults));
    dvm_options_add_properties(oc);
}

static const TypeInfo dvm_accel_types[] = {
    {
        .name = ACCEL_CLASS_NAME("dvm"),
        .parent = TYPE_ACCEL,
        .class_init = dvm_accel_class_init,
    },
};

DEFINE_TYPES(dvm_accel_types)
