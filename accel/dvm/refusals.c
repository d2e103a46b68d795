/*
 * Refuses, by name, what DVM cannot keep coherent.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "hw/i386/pc.h"
#include "migration/blocker.h"
#include "qapi/error.h"
#include "qapi/qapi-types-net.h"
#include "qemu/error-report.h"
#include "system/cpu-timers.h"
#include "system/hostmem.h"
#include "system/kvm_int.h"
#include "system/runstate.h"
#include "system/system.h"
#include "accel/dvm/cluster.h"
#include "accel/dvm/hooks.h"
#include "accel/dvm/refusals.h"

#define OUTSIDE "it reaches guest RAM from outside QEMU"
#define OWN_MEMORY "its memory cannot be shared between nodes"

/* By a prefix of the name of the device's type, or of a parent type. */
static const struct {
    const char *prefix;
    const char *why;
} refused_devices[] = {
    { "vfio-", OUTSIDE },
    { "vhost-", OUTSIDE },
    { "x-pci-proxy", OUTSIDE },
    { "scsi-block", "the kernel pins its buffers; use scsi-hd" },
    { "ivshmem", OWN_MEMORY },
    { "nvdimm", OWN_MEMORY },
    { "virtio-pmem", OWN_MEMORY },
    { "virtio-mem", OWN_MEMORY },
    { "hv-balloon", OWN_MEMORY },
    { "cxl-type3", OWN_MEMORY },
    { "vmport", "it needs the registers of vCPUs on other nodes" },
    { TYPE_CPU, "vCPUs cannot be plugged; give them all in -smp" },
};

static bool refuse_because(const char *what, const char *why, Error **errp)
{
    error_setg(errp, "%s cannot be used with -accel dvm: %s", what, why);
    return true;
}

static bool refuse(const char *what, Error **errp)
{
    return refuse_because(what, "it would see only one node's part of the "
                          "guest", errp);
}

static bool refuse_device(ObjectClass *oc, Error **errp)
{
    const char *name = object_class_get_name(oc);

    if (dvm_is_worker()) {
        return refuse_because(name, "a worker has no devices; give it to "
                              "node 0", errp);
    }
    for (int i = 0; i < ARRAY_SIZE(refused_devices); i++) {
        const char *prefix = refused_devices[i].prefix;

        if (g_str_has_prefix(name, prefix) ||
            object_class_dynamic_cast(oc, prefix)) {
            return refuse_because(name, refused_devices[i].why, errp);
        }
    }
    return false;
}

static bool refuse_netdev(const Netdev *netdev, Error **errp)
{
    return (netdev->type == NET_CLIENT_DRIVER_VHOST_USER ||
            netdev->type == NET_CLIENT_DRIVER_VHOST_VDPA) &&
           refuse_because(NetClientDriver_str(netdev->type), OUTSIDE, errp);
}

static bool refuse_memory(Object *obj, Error **errp)
{
    HostMemoryBackend *backend = MEMORY_BACKEND(obj);
    const char *type = object_get_typename(obj);

    if (strcmp(type, TYPE_MEMORY_BACKEND_RAM)) {
        g_autofree char *what = g_strdup_printf(
            "file-backed RAM or huge pages (%s, -mem-path)", type);

        return refuse_because(what, "use memory-backend-ram", errp);
    }
    if (backend->prealloc || backend->policy != HOST_MEM_POLICY_DEFAULT) {
        return refuse_because(backend->prealloc ? "prealloc" : "host-nodes",
                              "a node holds only the pages that it touches",
                              errp);
    }
    /* The guest may well be larger than this host. */
    backend->reserve = false;
    return false;
}

static bool decline_vhost(void)
{
    warn_report_once("dvm: using QEMU's own virtio-net in place of vhost=on, "
                     "which reaches guest RAM from outside QEMU");
    return true;
}

void dvm_refusals_init(void)
{
    dvm_hooks.refuse = refuse;
    dvm_hooks.refuse_device = refuse_device;
    dvm_hooks.refuse_netdev = refuse_netdev;
    dvm_hooks.refuse_memory = refuse_memory;
    dvm_hooks.decline_vhost = decline_vhost;
}

/* -machine kernel-irqchip= only sets a default for KVM's own property. */
static bool wants_kernel_irqchip(void)
{
    g_autoptr(Object) kvm = object_new(TYPE_KVM_ACCEL);

    object_apply_compat_props(kvm);
    return KVM_STATE(kvm)->kernel_irqchip_required;
}

static bool refuse_machine(MachineState *ms, Error **errp)
{
    MachineClass *mc = MACHINE_GET_CLASS(ms);
    PCMachineState *pcms = (void *)object_dynamic_cast(OBJECT(ms),
                                                       TYPE_PC_MACHINE);

    if (!pcms || !PC_MACHINE_GET_CLASS(pcms)->pci_enabled) {
        g_autofree char *what = g_strdup_printf("the machine '%s'", mc->name);

        return refuse_because(what, "use -M q35 or -M pc", errp);
    }
    if (pcms->vmport == ON_OFF_AUTO_ON) {
        return refuse_because("vmport=on", "leave it out", errp);
    }
    if (wants_kernel_irqchip()) {
        return refuse_because("kernel-irqchip", "KVM's APIC cannot send "
                              "interrupts to other nodes; leave it out", errp);
    }
    if (should_mlock(mlock_state)) {
        return refuse_because("mem-lock", "pages have to leave this host; "
                              "leave it out", errp);
    }
    if (mc->smp_props.has_caches) {
        return refuse_because("smp-cache", "leave it out", errp);
    }
    if (ms->cgs) {
        return refuse_because("confidential-guest-support", OWN_MEMORY, errp);
    }
    if (icount_enabled()) {
        return refuse("-icount", errp);
    }
    return runstate_check(RUN_STATE_INMIGRATE) &&
           refuse("migration (-incoming)", errp);
}

bool dvm_check_machine(MachineState *ms, Error **errp)
{
    if (refuse_machine(ms, errp)) {
        return false;
    }
    PC_MACHINE(ms)->vmport = ON_OFF_AUTO_OFF;
    /* The balloon would free pages behind the protocol's back. */
    ram_block_discard_disable(true);
    return true;
}

void dvm_block_migration(void)
{
    static Error *blocker;

    refuse("migration, or a snapshot,", &blocker);
    migrate_add_blocker(&blocker, &error_fatal);
}
