/*
 * What KVM needs in order to run a slice: QEMU's own APIC, and vCPUs whose TSC
 * is cluster time.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include <linux/kvm.h>
#include "cpu.h"
#include "hw/boards.h"
#include "hw/i386/apic.h"
#include "qapi/error.h"
#include "qemu/main-loop.h"
#include "qemu/timer.h"
#include "system/kvm.h"
#include "system/kvm_int.h"
#include "accel/dvm/clock.h"
#include "accel/dvm/engine.h"
#include "accel/dvm/hooks.h"
#include "accel/dvm/vcpu.h"

/* KVM does not scale a TSC whose rate is this close to the one asked for. */
#define TSC_TOLERANCE_PPM 250

#define CLOCKSOURCES \
    "/sys/devices/system/clocksource/clocksource0/available_clocksource"

static struct {
    /* Guest ticks per host tick, as KVM computes it. */
    uint64_t ratio;
    unsigned fraction_bits;
    /* What each vCPU's offset was last set to, unless a reset came since. */
    int64_t offset;
    bool offset_is_set;
} tsc;

static bool host_has(uint32_t leaf, uint32_t ecx_bit)
{
    uint32_t ecx;

    host_cpuid(leaf, 0, NULL, NULL, &ecx, NULL);
    return ecx & ecx_bit;
}

static bool host_has_svm(void)
{
    return host_has(0x80000001, CPUID_EXT3_SVM);
}

/* Linux takes a TSC off this list when it finds it unreliable. */
static bool host_tsc_is_stable(void)
{
    g_autofree char *sources = NULL;

    return !g_file_get_contents(CLOCKSOURCES, &sources, NULL, NULL) ||
           strstr(sources, "tsc");
}

char *dvm_kvm_obstacle(bool strict)
{
    int fd;

    if (strict && !host_has(1, CPUID_EXT_VMX) && !host_has_svm()) {
        return g_strdup("its processor has neither VMX nor SVM");
    }
    fd = qemu_open_old("/dev/kvm", O_RDWR);
    if (fd < 0) {
        return g_strdup_printf("it cannot open /dev/kvm (%s)", strerror(errno));
    }
    qemu_close(fd);
    return host_tsc_is_stable() ? NULL : g_strdup("its TSC is unstable");
}

static bool apic_access(uint32_t msr, bool write, uint64_t *value)
{
    BQL_LOCK_GUARD();

    if (msr < MSR_APIC_START || msr > MSR_APIC_END) {
        return false;
    }
    return (write ? apic_msr_write(msr - MSR_APIC_START, *value)
                  : apic_msr_read(msr - MSR_APIC_START, value)) >= 0;
}

static bool msr_exit(CPUState *cpu, struct kvm_run *run)
{
    bool write = run->exit_reason == KVM_EXIT_X86_WRMSR;
    uint64_t *value = (uint64_t *)&run->msr.data;

    if (!write && run->exit_reason != KVM_EXIT_X86_RDMSR) {
        return false;
    }
    /* With no APIC of its own, KVM finds the x2APIC's MSRs invalid. */
    if (run->msr.reason == KVM_MSR_EXIT_REASON_INVAL) {
        run->msr.error = !apic_access(run->msr.index, write, value);
        return true;
    }
    run->msr.error = false;
    return dvm_kvmclock_access(run->msr.index, write, value);
}

void dvm_kvm_prepare(AccelState *kvm)
{
    object_property_parse(OBJECT(kvm), "kernel-irqchip", "off", &error_abort);
    dvm_hooks.kvm_msr_exit = msr_exit;
}

bool dvm_kvm_init(Error **errp)
{
    if (!kvm_check_extension(kvm_state, KVM_CAP_VCPU_ATTRIBUTES) ||
        kvm_vm_enable_cap(kvm_state, KVM_CAP_X86_USER_SPACE_MSR, 0,
                          KVM_MSR_EXIT_REASON_FILTER |
                          KVM_MSR_EXIT_REASON_INVAL) ||
        dvm_kvmclock_init()) {
        error_setg(errp, "this host's KVM is too old; use Linux 6.6 or later");
        return false;
    }
    return true;
}

static uint32_t host_khz(void)
{
    return kvm_vm_ioctl(kvm_state, KVM_GET_TSC_KHZ);
}

static bool needs_scaling(uint32_t khz)
{
    uint64_t host = host_khz();

    return khz < host * (1000000 - TSC_TOLERANCE_PPM) / 1000000 ||
           khz > host * (1000000 + TSC_TOLERANCE_PPM) / 1000000;
}

bool dvm_kvm_check_tsc(uint32_t khz, bool *scaled, Error **errp)
{
    *scaled = needs_scaling(khz);
    if (*scaled && !kvm_check_extension(kvm_state, KVM_CAP_TSC_CONTROL)) {
        error_setg(errp, "its TSC runs at %u kHz, the guest's at %u kHz, and "
                   "it cannot scale the TSC; use hosts with the same rate, or "
                   "engine=tcg", host_khz(), khz);
        return false;
    }
    return true;
}

static int64_t read_tsc(void)
{
    uint64_t low, high;

    /* RDTSC alone may run ahead of the loads before it. */
    __builtin_ia32_lfence();
    mulu64(&low, &high, cpu_get_host_ticks(), tsc.ratio);
    return high << (64 - tsc.fraction_bits) | low >> tsc.fraction_bits;
}

static void access_offset(CPUState *cpu, unsigned long request, int64_t *offset)
{
    struct kvm_device_attr attribute = {
        .group = KVM_VCPU_TSC_CTRL,
        .attr = KVM_VCPU_TSC_OFFSET,
        .addr = (uintptr_t)offset,
    };
    int result = kvm_vcpu_ioctl(cpu, request, &attribute);

    if (result < 0) {
        dvm_fail("cannot set the guest's TSC: %s", strerror(-result));
    }
}

static void set_offset(int64_t offset)
{
    CPUState *cpu;

    DVM_FOREACH_LOCAL_CPU(cpu) {
        int64_t value = tsc.offset;

        /* Keep what the guest itself has added. */
        if (tsc.offset_is_set) {
            access_offset(cpu, KVM_GET_DEVICE_ATTR, &value);
        }
        value += offset - tsc.offset;
        access_offset(cpu, KVM_SET_DEVICE_ATTR, &value);
    }
    tsc.offset = offset;
    tsc.offset_is_set = true;
}

void dvm_kvm_reset(void)
{
    tsc.offset_is_set = false;
}

static void call_function(CPUState *cpu, run_on_cpu_data data)
{
    void (*func)(void) = data.host_ptr;

    func();
}

/*
 * Not on a parked thread if there is another: a running vCPU may be waiting,
 * through node 0, for the work that would queue up there.
 */
static void run_exclusively(void (*func)(void))
{
    CPUState *cpu;

    for (unsigned i = 0; (cpu = dvm_cpu_by_index(i)); i++) {
        if (dvm_cpu_is_local(cpu)) {
            break;
        }
    }
    async_safe_run_on_cpu(cpu ?: dvm_cpu_by_index(0), call_function,
                          RUN_ON_CPU_HOST_PTR(func));
}

void dvm_kvm_start(uint32_t khz)
{
    static const DvmClockSource clock = {
        .read = read_tsc,
        .set_offset = set_offset,
        .run_exclusively = run_exclusively,
    };
    bool scaled;

    khz = khz ?: X86_CPU(first_cpu)->env.tsc_khz;
    dvm_kvm_check_tsc(khz, &scaled, &error_fatal);
    tsc.fraction_bits = host_has_svm() ? 32 : 48;
    tsc.ratio = UINT64_C(1) << tsc.fraction_bits;
    if (scaled) {
        tsc.ratio = muldiv64(tsc.ratio, khz, host_khz());
    }
    dvm_clock_init(&clock, khz);
}

static int update_guest_debug(void)
{
    CPUState *cpu;
    int result = 0;

    DVM_FOREACH_LOCAL_CPU(cpu) {
        result = result ?: kvm_update_guest_debug(cpu, 0);
    }
    return result;
}

static void drop_breakpoint(struct kvm_sw_breakpoint *breakpoint)
{
    QTAILQ_REMOVE(&kvm_state->kvm_sw_breakpoints, breakpoint, entry);
    g_free(breakpoint);
}

int dvm_kvm_track_breakpoint(vaddr address, bool insert)
{
    struct kvm_sw_breakpoint *breakpoint;

    if (insert) {
        breakpoint = g_new0(struct kvm_sw_breakpoint, 1);
        breakpoint->pc = address;
        QTAILQ_INSERT_HEAD(&kvm_state->kvm_sw_breakpoints, breakpoint, entry);
    } else {
        breakpoint = kvm_find_sw_breakpoint(first_cpu, address);
        if (!breakpoint) {
            return -ENOENT;
        }
        drop_breakpoint(breakpoint);
    }
    return update_guest_debug();
}

void dvm_kvm_forget_breakpoints(void)
{
    while (!QTAILQ_EMPTY(&kvm_state->kvm_sw_breakpoints)) {
        drop_breakpoint(QTAILQ_FIRST(&kvm_state->kvm_sw_breakpoints));
    }
}
