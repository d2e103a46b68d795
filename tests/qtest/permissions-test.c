/*
 * Hosts that withhold userfaultfd or KVM. Each restriction is put on the one
 * process under test, by a seccomp filter or a mount namespace of its own.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <linux/userfaultfd.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include "cluster.h"

#define UFFD_DEVICE "/dev/userfaultfd"
#define KVM_DEVICE "/dev/kvm"
#define CANNOT_PREPARE 99

/* Has a system call fail with @error; if it is ioctl, for @request alone. */
static void forbid(int call, uint32_t request, int error)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ, call, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS,
                 offsetof(struct seccomp_data, args[1])),
        BPF_JUMP(BPF_JMP | BPF_JEQ, request, 0, call == SYS_ioctl),
        BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | error),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = { ARRAY_SIZE(filter), filter };

    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program)) {
        _exit(CANNOT_PREPARE);
    }
}

/* Not even root can open a device on a nodev mount. */
static void make_unreadable(const char *device)
{
    if (!access(device, R_OK | W_OK) &&
        (unshare(CLONE_NEWNS) ||
         mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) ||
         mount(device, device, NULL, MS_BIND, NULL) ||
         mount(NULL, device, NULL, MS_REMOUNT | MS_BIND | MS_NODEV, NULL))) {
        _exit(CANNOT_PREPARE);
    }
}

static void without_system_call(void)
{
    forbid(SYS_userfaultfd, 0, EPERM);
}

static void without_device(void)
{
    make_unreadable(UFFD_DEVICE);
}

static void without_either(void)
{
    without_system_call();
    forbid(SYS_ioctl, USERFAULTFD_IOC_NEW, EPERM);
}

/* This is how an older kernel answers a request for features that it lacks. */
static void without_features(void)
{
    forbid(SYS_ioctl, UFFDIO_API, EINVAL);
}

static void without_kvm(void)
{
    make_unreadable(KVM_DEVICE);
}

/* Whether a restriction can be made here at all. */
static bool can_prepare(void (*prepare)(void))
{
    Process probe = process_start(prepare, "-version");

    if (process_wait(&probe) == CANNOT_PREPARE) {
        g_test_skip("it takes seccomp and the right to make a mount namespace");
        harness_sweep();
        return false;
    }
    return true;
}

static void expect_success(void (*prepare)(void))
{
    Cluster cluster = {
        .local_peers = 1, .cpus = 2, .guest = "smp",
        .arguments = "-device isa-debug-exit",
    };
    Process node0;

    if (can_prepare(prepare)) {
        node0 = cluster_spawn_node0(&cluster, prepare);
        g_assert_cmpint(process_wait(&node0), ==, TINY_PASSED);
        cluster_finish(&cluster);
    }
}

static void test_system_call_alone(void)
{
    int fd = syscall(SYS_userfaultfd, 0);

    if (fd < 0) {
        g_test_skip("this user may not use the userfaultfd system call");
        return;
    }
    close(fd);
    expect_success(without_device);
}

static void test_device_alone(void)
{
    if (access(UFFD_DEVICE, R_OK | W_OK)) {
        g_test_skip("this user cannot open " UFFD_DEVICE);
        return;
    }
    expect_success(without_system_call);
}

typedef struct Lack {
    const char *name;
    void (*prepare)(void);
    const char *options, *pattern;
} Lack;

static const Lack lacks[] = {
    { "userfaultfd", without_either, "",
      UFFD_DEVICE "|unprivileged_userfaultfd" },
    { "userfaultfd-features", without_features, "", "userfaultfd.*Linux 6" },
    { "kvm", without_kvm, ",engine=kvm", "kvm" },
};

/* Its local worker has the same lack, and must not say so a second time. */
static void test_node0_lacks(const void *opaque)
{
    const Lack *lack = opaque;
    Cluster cluster = { .local_peers = 1, .options = lack->options };

    if (can_prepare(lack->prepare)) {
        cluster_expect_error(&cluster, lack->prepare, lack->pattern);
    }
}

/* Before it listens, while whoever started it is still watching. */
static void test_worker_lacks_userfaultfd(void)
{
    Process worker;

    if (can_prepare(without_either)) {
        worker = process_start(without_either, "-accel dvm,listen=unix:a");
        process_expect_error(&worker, lacks[0].pattern);
        harness_sweep();
    }
}

int main(int argc, char **argv)
{
    harness_init(argc, argv, "-s /permissions/device-alone");
    g_test_add_func("/permissions/system-call-alone", test_system_call_alone);
    g_test_add_func("/permissions/device-alone", test_device_alone);
    ADD_TABLE("/permissions/node0-lacks", lacks, test_node0_lacks);
    g_test_add_func("/permissions/worker-lacks/userfaultfd",
                    test_worker_lacks_userfaultfd);
    return g_test_run();
}
