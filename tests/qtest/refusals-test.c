/*
 * What cannot be kept coherent is refused by name, at start-up and later.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "cluster.h"

/* With this, nothing but DVM stands in the way of the devices below. */
#define ROOM "-M nvdimm=on -m 128M,slots=2,maxmem=1G -smp 2,maxcpus=3 " \
             "-object memory-backend-ram,id=spare,size=128M " \
             "-device virtio-scsi-pci -blockdev null-co,node-name=disk"

typedef struct Refusal {
    const char *name, *input;
    /* The name by which it is refused, if that is not @name. */
    const char *pattern;
} Refusal;

static const Refusal options[] = {
    { "incoming", "-incoming defer", "incoming|migration" },
    { "loadvm", "-loadvm saved", "loadvm|snapshot" },
    { "icount", "-icount 1" },
    { "mem-path", "-mem-path .", "mem-path|file-backed|memory-backend-file" },
    { "memory-backend-file", "-M memory-backend=ram "
      "-object memory-backend-file,id=ram,size=128M,mem-path=ram" },
    { "memory-backend-memfd", "-M memory-backend=ram "
      "-object memory-backend-memfd,id=ram,size=128M" },
    { "mem-prealloc", "-mem-prealloc", "prealloc" },
    { "prealloc", "-M memory-backend=ram "
      "-object memory-backend-ram,id=ram,size=128M,prealloc=on" },
    { "mem-lock", "-overcommit mem-lock=on" },
    { "kernel-irqchip", "-M kernel-irqchip=on" },
    { "vmport", "-M vmport=on" },
};

static const Refusal machines[] = {
    { "microvm" }, { "isapc" }, { "none" },
};

/* None names anything of the host's, in case it is let through. */
static const Refusal devices[] = {
    { "vfio-pci", ",sysfsdev=nowhere" },
    { "vhost-user-blk-pci", "", "vhost-user" },
    { "vhost-user-fs-pci", "", "vhost-user" },
    { "vhost-vsock-pci", "", "vhost-vsock" },
    { "vhost-scsi-pci", "", "vhost-scsi" },
    { "scsi-block", ",drive=disk" },
    { "ivshmem-plain", ",memdev=spare", "ivshmem" },
    { "ivshmem-doorbell", "", "ivshmem" },
    { "nvdimm", ",memdev=spare" },
    { "virtio-mem-pci", ",memdev=spare", "virtio-mem" },
    { "virtio-pmem-pci", ",memdev=spare", "virtio-pmem" },
};

/* In HMP, whose device_add takes the same text as the command line. */
static const Refusal commands[] = {
    { "migrate", "migrate file:saved", "migrat" },
    { "savevm", "savevm saved", "savevm|snapshot" },
    { "loadvm", "loadvm saved", "loadvm|snapshot" },
    { "cpu", "device_add qemu64-x86_64-cpu,socket-id=0,core-id=2,thread-id=0" },
    { "memory-backend-file",
      "object_add memory-backend-file,id=file,size=128M,mem-path=ram" },
    { "memory-backend-memfd",
      "object_add memory-backend-memfd,id=memfd,size=128M" },
};

/* Stock QEMU would name it too, in a complaint of its own. */
static char *pattern_for(const Refusal *refusal)
{
    return g_strdup_printf("^(?=.*dvm).*(%s)",
                           refusal->pattern ?: refusal->name);
}

static void expect_refusal(Cluster *cluster, const Refusal *refusal)
{
    g_autofree char *pattern = pattern_for(refusal);

    cluster->local_peers = 1;
    cluster_expect_error(cluster, NULL, pattern);
}

static void test_option(const void *opaque)
{
    const Refusal *refusal = opaque;

    expect_refusal(&(Cluster) { .arguments = refusal->input }, refusal);
}

static void test_machine(const void *opaque)
{
    const Refusal *refusal = opaque;

    expect_refusal(&(Cluster) { .machine = refusal->name, .cpus = 1 }, refusal);
}

static void test_device(const void *opaque)
{
    const Refusal *refusal = opaque;
    g_autofree char *arguments =
        g_strconcat(ROOM " -device ", refusal->name, refusal->input, NULL);

    expect_refusal(&(Cluster) { .arguments = arguments }, refusal);
}

static void expect_monitor_refusal(Cluster *cluster, const char *command,
                                   const Refusal *refusal)
{
    g_autofree char *pattern = pattern_for(refusal);
    g_autofree char *reply = qtest_hmp(cluster->qts, "%s", command);

    g_test_message("%s: %s", command, reply);
    assert_matches(reply, "^Error: ");
    assert_matches(reply, pattern);
}

/* The guest takes no harm from any of it. */
static void test_while_running(void)
{
    Cluster cluster = {
        .workers = 1, .machine = "pc", .guest = "counter", .arguments = ROOM,
    };
    uint64_t count;

    cluster_start(&cluster);
    guest_wait("counting", 1);
    for (int i = 0; i < ARRAY_SIZE(devices); i++) {
        g_autofree char *command = g_strconcat("device_add ", devices[i].name,
                                               devices[i].input, NULL);

        expect_monitor_refusal(&cluster, command, &devices[i]);
    }
    for (int i = 0; i < ARRAY_SIZE(commands); i++) {
        expect_monitor_refusal(&cluster, commands[i].input, &commands[i]);
    }
    /* HMP leaves the guest stopped after any loadvm that fails. */
    qtest_qmp_assert_success(cluster.qts, "{'execute': 'cont'}");
    count = qtest_readq(cluster.qts, COUNTER_VALUE(1));
    WAIT_UNTIL(qtest_readq(cluster.qts, COUNTER_VALUE(1)) > count);
    cluster_quit(&cluster);
}

int main(int argc, char **argv)
{
    harness_init(argc, argv, "-p /refusals/option/kernel-irqchip "
                 "-p /refusals/while-running");
    ADD_TABLE("/refusals/option", options, test_option);
    ADD_TABLE("/refusals/machine", machines, test_machine);
    ADD_TABLE("/refusals/device", devices, test_device);
    g_test_add_func("/refusals/while-running", test_while_running);
    return g_test_run();
}
