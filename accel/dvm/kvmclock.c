/*
 * kvmclock, served by DVM in place of KVM.
 *
 * KVM's own would be a separate clock on each host. The guest's TSC is cluster
 * time already, so here the clock is one fixed scale of it that never needs an
 * update. It also spares the guest from measuring its TSC against timers that
 * may be a round trip away.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include <math.h>
#include <linux/kvm.h>
#include "cpu.h"
#include "qemu/timer.h"
#include "standard-headers/asm-x86/kvm_para.h"
#include "system/kvm.h"
#include "accel/dvm/clock.h"
#include "accel/dvm/engine.h"

#define ENABLED 1
#define TSC_IS_STABLE 1
/* An odd version would mean that an update is under way. */
#define VERSION 2

/* The layouts are those of Linux's Documentation/virt/kvm/x86/msr.rst. */
typedef struct QEMU_PACKED TimeInfo {
    uint32_t version;
    uint32_t pad0;
    uint64_t tsc_timestamp;
    uint64_t system_time;
    uint32_t tsc_to_system_mul;
    int8_t tsc_shift;
    uint8_t flags;
    uint8_t pad1[2];
} TimeInfo;

typedef struct WallClock {
    uint32_t version;
    uint32_t seconds;
    uint32_t nanoseconds;
} WallClock;

static void write_time_info(hwaddr address)
{
    TimeInfo info = { .version = VERSION, .flags = TSC_IS_STABLE };
    double ns_per_tick = 1e6 / dvm_clock_khz();
    int shift;

    /* ns = (ticks << shift) * mul >> 32 */
    info.tsc_to_system_mul = ldexp(frexp(ns_per_tick, &shift), 32);
    info.tsc_shift = shift;
    cpu_physical_memory_write(address, &info, sizeof(info));
}

static void write_wall_clock(hwaddr address)
{
    int64_t boot = get_clock_realtime() - dvm_clock_guest_ns();
    WallClock clock = {
        VERSION, boot / NANOSECONDS_PER_SECOND, boot % NANOSECONDS_PER_SECOND
    };

    cpu_physical_memory_write(address, &clock, sizeof(clock));
}

bool dvm_kvmclock_access(uint32_t msr, bool write, uint64_t *value)
{
    /* Each vCPU has a thread of its own. */
    static __thread uint64_t registers[2];
    uint32_t index = msr - MSR_KVM_WALL_CLOCK_NEW;

    if (index >= ARRAY_SIZE(registers)) {
        return false;
    }
    if (!write) {
        *value = registers[index];
        return true;
    }
    registers[index] = *value;
    if (msr == MSR_KVM_WALL_CLOCK_NEW) {
        write_wall_clock(*value);
    } else if (*value & ENABLED) {
        write_time_info(*value & ~ENABLED);
    }
    return true;
}

int dvm_kvmclock_init(void)
{
    uint64_t deny_all = 0;
    struct kvm_msr_filter filter = {
        .flags = KVM_MSR_FILTER_DEFAULT_ALLOW,
        .ranges = {
            { KVM_MSR_FILTER_READ | KVM_MSR_FILTER_WRITE, 2,
              MSR_KVM_WALL_CLOCK_NEW, (uint8_t *)&deny_all },
            /* This replaces QEMU's filter, so it has to repeat that. */
            { KVM_MSR_FILTER_READ, 1, MSR_CORE_THREAD_COUNT,
              (uint8_t *)&deny_all },
        },
    };

    return kvm_vm_ioctl(kvm_state, KVM_X86_SET_MSR_FILTER, &filter);
}
