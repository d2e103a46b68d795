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
#include "hw/boards.h"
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

/*
 * TCG invalidates code before it stores to it. If the store then waits for its
 * page, another vCPU has ample time to translate the old bytes. So until a
 * vCPU's block has ended, no translation from a page that it may be storing to
 * is kept.
 */
typedef struct Stores {
    QemuMutex lock;
    /* The pages' ram_addr_t, or NULL. Atomic. */
    GArray *pages;
} Stores;

/* For each vCPU; NULL if this node has no two that could race. */
static Stores *stores;

typedef struct Atomic {
    vaddr address;
    int size;
    int mmu_index;
    DsmPins pins;
} Atomic;

static __thread Atomic atomic;

static TCGCPUOps tcg_ops;
static void (*x86_exec_enter)(CPUState *cpu);

static void begin_store(CPUState *cpu, uintptr_t ram_addr)
{
    Stores *own = &stores[cpu->cpu_index];
    ram_addr_t page = ram_addr & TARGET_PAGE_MASK;

    WITH_QEMU_LOCK_GUARD(&own->lock) {
        GArray *pages = own->pages ?: g_array_new(false, false, sizeof(page));

        qatomic_set(&own->pages, g_array_append_val(pages, page));
    }
    cpu_exit(cpu);
}

/* Other than this one. One that is asleep may have a list, but no store. */
static bool is_in_a_block(CPUState *cpu)
{
    return cpu != current_cpu && dvm_cpu_is_local(cpu) &&
           qatomic_read(&cpu->running);
}

bool dvm_tcg_stores_resume(ram_addr_t ram_addr)
{
    CPUState *cpu;

    if (!qatomic_load_acquire(&stores)) {
        return false;
    }
    for (unsigned i = 0; (cpu = dvm_cpu_by_index(i)); i++) {
        if (is_in_a_block(cpu)) {
            begin_store(cpu, ram_addr);
        }
    }
    return true;
}

static bool is_being_stored_to(ram_addr_t page)
{
    CPUState *cpu;

    for (unsigned i = 0; stores && (cpu = dvm_cpu_by_index(i)); i++) {
        Stores *other = &stores[i];

        if (is_in_a_block(cpu) && qatomic_read(&other->pages)) {
            QEMU_LOCK_GUARD(&other->lock);

            for (guint j = 0; other->pages && j < other->pages->len; j++) {
                if (g_array_index(other->pages, ram_addr_t, j) == page) {
                    return true;
                }
            }
        }
    }
    return false;
}

static void mark_code(tb_page_addr_t ram_addr)
{
    DvmBlock *block = ram_addr == -1 ? NULL : dvm_block_by_ram_addr(ram_addr);

    if (!block) {
        return;
    }
    set_bit_atomic((ram_addr - block->ram_addr) / DSM_PAGE_SIZE, block->code);
    smp_mb__after_rmw();
    if (is_being_stored_to(ram_addr & TARGET_PAGE_MASK)) {
        /* This vCPU is kicked too, so it tries again instead of running it. */
        dvm_tcg_invalidate(ram_addr & TARGET_PAGE_MASK);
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

/* The vCPU is between blocks, so it has no store under way. */
static void end_stores(CPUState *cpu)
{
    Stores *own = stores ? &stores[cpu->cpu_index] : NULL;

    if (own && qatomic_read(&own->pages)) {
        QEMU_LOCK_GUARD(&own->lock);

        g_array_unref(qatomic_xchg(&own->pages, NULL));
    }
}

static void exec_enter(CPUState *cpu)
{
    end_stores(cpu);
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

static void watch_stores(void)
{
    Stores *all = g_new0(Stores, current_machine->smp.max_cpus);
    unsigned local = 0;
    CPUState *cpu;

    DVM_FOREACH_LOCAL_CPU(cpu) {
        qemu_mutex_init(&all[cpu->cpu_index].lock);
        local++;
    }
    if (local < 2) {
        g_free(all);
        return;
    }
    qatomic_store_release(&stores, all);
    dvm_hooks.tcg_storing_code = begin_store;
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
    watch_stores();

    dvm_hooks.tcg_translating = translating;
    dvm_hooks.tcg_atomic_exit = atomic_exit;
    dvm_hooks.tcg_atomic_begin = atomic_begin;
    dvm_hooks.tcg_atomic_end = atomic_end;
}
