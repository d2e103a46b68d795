/*
 * What TCG needs in order to run on shared memory: translated code follows
 * other nodes' writes, and misaligned atomics stay atomic.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "cpu.h"
#include "accel/tcg/cpu-ops.h"
#include "exec/exec-all.h"
#include "exec/translation-block.h"
#include "qemu/lockable.h"
#include "accel/dvm/clock.h"
#include "accel/dvm/engine.h"
#include "accel/dvm/hooks.h"
#include "accel/dvm/ram.h"
#include "accel/dvm/vcpu.h"
#include "trace.h"

#define TSC_KHZ 1000000

/*
 * Pages whose translations are stale. The service thread cannot invalidate
 * them itself: a translator may be waiting for it with the page's lock held.
 */
static struct {
    /* Guards @pages, and is never held for long. */
    QemuMutex lock;
    GArray *pages;
    /* Held by the vCPU that is invalidating. */
    QemuMutex draining;
    /* Counts pages until they are done with, and not only off the list. */
    unsigned count;
} stale;

typedef struct Atomic {
    vaddr address;
    int size;
    int mmu_index;
    DsmPins pins;
} Atomic;

static __thread Atomic atomic;

static TCGCPUOps tcg_ops;
static void (*x86_exec_enter)(CPUState *cpu);

static void mark_code(tb_page_addr_t ram_addr)
{
    DvmBlock *block = ram_addr == -1 ? NULL : dvm_block_by_ram_addr(ram_addr);

    if (block) {
        set_bit_atomic((ram_addr - block->ram_addr) / DSM_PAGE_SIZE,
                       block->code);
        smp_mb__after_rmw();
    }
}

/*
 * If a page is lost after this, its invalidation waits for the page's lock,
 * and so comes after the block is complete.
 */
static void translating(TranslationBlock *tb)
{
    RCU_READ_LOCK_GUARD();

    mark_code(tb_page_addr0(tb));
    mark_code(tb_page_addr1(tb));
}

void dvm_tcg_invalidate(ram_addr_t ram_addr)
{
    CPUState *cpu;

    WITH_QEMU_LOCK_GUARD(&stale.lock) {
        g_array_append_val(stale.pages, ram_addr);
        qatomic_inc(&stale.count);
    }
    for (unsigned i = 0; (cpu = dvm_cpu_by_index(i)); i++) {
        if (dvm_cpu_is_local(cpu)) {
            cpu_exit(cpu);
        }
    }
}

static void invalidate_stale_pages(void)
{
    g_autoptr(GArray) pages = NULL;

    QEMU_LOCK_GUARD(&stale.draining);
    RCU_READ_LOCK_GUARD();

    WITH_QEMU_LOCK_GUARD(&stale.lock) {
        pages = stale.pages;
        stale.pages = g_array_new(false, false, sizeof(ram_addr_t));
    }
    for (guint i = 0; i < pages->len; i++) {
        ram_addr_t start = g_array_index(pages, ram_addr_t, i);

        trace_dvm_tcg_invalidate(start);
        tb_invalidate_phys_range(start, start + DSM_PAGE_SIZE - 1);
    }
    qatomic_sub(&stale.count, pages->len);
}

static void exec_enter(CPUState *cpu)
{
    if (qatomic_read(&stale.count)) {
        invalidate_stale_pages();
    }
    x86_exec_enter(cpu);
}

static void atomic_exit(CPUState *cpu, vaddr address, int size, int mmu_index)
{
    atomic = (Atomic) { address, size, mmu_index };
}

static void atomic_begin(CPUState *cpu)
{
    vaddr last = atomic.address + atomic.size - 1;
    vaddr ends[] = { atomic.address, MAX(atomic.address,
                                         last & TARGET_PAGE_MASK) };
    void *hosts[ARRAY_SIZE(ends)];

    if (!atomic.size) {
        return;
    }
    /* This fills the TLB, so the instruction walks no page table under pins. */
    for (int i = 0; i < ARRAY_SIZE(ends); i++) {
        hosts[i] = probe_access(cpu_env(cpu), ends[i], 1, MMU_DATA_STORE,
                                atomic.mmu_index, 0);
    }
    /* A device access is not atomic anyway, and may wait for these pages. */
    if (!hosts[0] || !hosts[1]) {
        return;
    }
    trace_dvm_tcg_pin(cpu->cpu_index, atomic.address, atomic.size);
    dsm_coherence_pin(dvm.coherence, &atomic.pins, hosts);
}

static void atomic_end(CPUState *cpu)
{
    atomic.size = 0;
    dsm_coherence_unpin(dvm.coherence, &atomic.pins);
}

void dvm_tcg_start(void)
{
    /* Nanoseconds, so that the hosts' own TSC rates do not matter. */
    static const DvmClockSource clock = { .read = dsm_now };
    CPUClass *cc = first_cpu->cc;

    dvm_clock_init(&clock, TSC_KHZ);
    if (!dvm.mesh) {
        return;
    }

    qemu_mutex_init(&stale.lock);
    qemu_mutex_init(&stale.draining);
    stale.pages = g_array_new(false, false, sizeof(ram_addr_t));
    tcg_ops = *cc->tcg_ops;
    x86_exec_enter = tcg_ops.cpu_exec_enter;
    tcg_ops.cpu_exec_enter = exec_enter;
    cc->tcg_ops = &tcg_ops;

    dvm_hooks.tcg_translating = translating;
    dvm_hooks.tcg_atomic_exit = atomic_exit;
    dvm_hooks.tcg_atomic_begin = atomic_begin;
    dvm_hooks.tcg_atomic_end = atomic_end;
}
