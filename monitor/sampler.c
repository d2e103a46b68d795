/*
 * Samples the misses of every node for a while, to find contended pages.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "cpu.h"
#include "system/hw_accel.h"
#include "system/tcg.h"
#include "tcg/insn-start-words.h"
#include "tcg/tcg.h"
#include "accel/dvm/message.h"
#include "accel/dvm/vcpu.h"
#include "monitor/sampler.h"

#define MAX_PAGES 65536
/* Finding the instruction costs far more than counting the fault. */
#define SITE_PERIOD (500 * DSM_US)
#define STACK_WORDS 128

typedef struct Probe {
    DsmPage page;
    /* 0 if the vCPU's registers will tell. */
    vaddr pc;
} Probe;

/* Guards @pages, which is NULL unless this node is sampling. */
static GMutex lock;
static GHashTable *pages;
static int64_t next_site;

static void add_site(DvmPageSample *sample, const DvmSite *site)
{
    DvmSite *rarest = sample->sites;

    for (int i = 0; i < DVM_SITES_PER_PAGE; i++) {
        DvmSite *known = &sample->sites[i];

        if (known->samples && known->pc == site->pc) {
            known->samples++;
            return;
        }
        rarest = known->samples < rarest->samples ? known : rarest;
    }
    *rarest = *site;
}

/* On the vCPU's thread, since reading its code may fault. */
static void record_site(CPUState *cpu, run_on_cpu_data data)
{
    g_autofree Probe *probe = data.host_ptr;
    uint32_t *flags = &cpu_env(cpu)->hflags;
    DvmSite site = { .samples = 1, .cpu = cpu->cpu_index };
    DvmPageSample *sample;

    cpu_synchronize_state(cpu);
    site.pc = probe->pc ?: cpu->cc->get_pc(cpu);
    site.bits = *flags & HF_CS64_MASK ? 64 : *flags & HF_CS32_MASK ? 32 : 16;
    while (site.length < sizeof(site.bytes) &&
           !cpu_memory_rw_debug(cpu, site.pc + site.length,
                                &site.bytes[site.length], 1, false)) {
        site.length++;
    }

    g_mutex_lock(&lock);
    sample = pages ? g_hash_table_lookup(pages, &probe->page) : NULL;
    if (sample) {
        add_site(sample, &site);
    }
    g_mutex_unlock(&lock);
}

/* @host_pc is just past the start of an instruction of translated code. */
static vaddr guest_pc(CPUState *cpu, uintptr_t host_pc)
{
    uint64_t data[TARGET_INSN_START_WORDS];

    /* Blocks are position-independent, and know only offsets in their page. */
    return cpu_unwind_state_data(cpu, host_pc, data) ?
           (cpu->cc->get_pc(cpu) & TARGET_PAGE_MASK) | data[0] : 0;
}

/*
 * TCG keeps no program counter within a block. The thread is asleep in the
 * fault, in translated code or in a helper that was called from there.
 */
static vaddr tcg_faulting_pc(CPUState *cpu)
{
    g_autofree char *path = g_strdup_printf("/proc/self/task/%d/syscall",
                                            cpu->thread_id);
    g_autofree char *text = NULL;
    uintptr_t *stack, host_pc;
    vaddr pc;

    if (!g_file_get_contents(path, &text, NULL, NULL) ||
        sscanf(text, "-1 %p %" SCNxPTR, &stack, &host_pc) != 2) {
        return 0;
    }
    /* Unwinding takes a return address, and steps back from it. */
    pc = guest_pc(cpu, host_pc + 2);
    for (int i = 0; !pc && i < STACK_WORDS; i++) {
        pc = guest_pc(cpu, stack[i]);
    }
    return pc;
}

static void probe_thread(int thread, DsmPage page)
{
    Probe probe = { page };
    CPUState *cpu;

    for (unsigned i = 0; (cpu = dvm_cpu_by_index(i)); i++) {
        if (cpu->thread_id == thread && dvm_cpu_is_local(cpu)) {
            break;
        }
    }
    /* On KVM, the kick takes the vCPU out of its fault, at that instruction. */
    probe.pc = cpu && tcg_enabled() ? tcg_faulting_pc(cpu) : 0;
    if (cpu && (probe.pc || !tcg_enabled())) {
        async_run_on_cpu(cpu, record_site,
                         RUN_ON_CPU_HOST_PTR(g_memdup2(&probe, sizeof(probe))));
    }
}

static void observe(DsmPage page, DsmState wants, int thread)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);
    DvmPageSample *sample = g_hash_table_lookup(pages, &page);

    if (!sample) {
        if (g_hash_table_size(pages) == MAX_PAGES) {
            return;
        }
        sample = g_new0(DvmPageSample, 1);
        sample->page = page;
        g_hash_table_insert(pages, &sample->page, sample);
    }
    sample->read_faults += wants == DSM_SHARED;
    sample->write_faults += wants == DSM_MODIFIED;
    if (dsm_now() >= next_site) {
        /* Irregular, or it could keep in step with the guest's loop. */
        next_site = dsm_now() + g_random_int_range(0, 2 * SITE_PERIOD);
        probe_thread(thread, page);
    }
}

static void start(void)
{
    g_mutex_lock(&lock);
    if (!pages) {
        pages = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL,
                                      g_free);
    }
    g_mutex_unlock(&lock);
    dsm_coherence_observe(dvm.coherence, observe);
}

static int busiest_first(const void *a, const void *b)
{
    const DvmPageSample *x = a, *y = b;

    return (y->read_faults + y->write_faults) -
           (x->read_faults + x->write_faults);
}

static void stop(GByteArray *result)
{
    g_autoptr(GHashTable) taken = NULL;
    g_autoptr(GList) samples = NULL;
    unsigned count = 0;

    dsm_coherence_observe(dvm.coherence, NULL);
    g_mutex_lock(&lock);
    taken = g_steal_pointer(&pages);
    g_mutex_unlock(&lock);

    samples = taken ? g_list_sort(g_hash_table_get_values(taken), busiest_first)
                    : NULL;
    for (GList *l = samples; l && count < DVM_MAX_HOT_PAGES; l = l->next) {
        g_byte_array_append(result, l->data, sizeof(DvmPageSample));
        count++;
    }
}

static void handle_start(const DvmMessage *message, Error **errp)
{
    start();
}

static void handle_stop(const DvmMessage *message, Error **errp)
{
    g_autoptr(GByteArray) unwanted = g_byte_array_new();

    stop(message->reply ?: unwanted);
}

static const DvmHandler sampler_handlers[] = {
    DVM_HANDLER(START_SAMPLING, handle_start, DVM_ON_LOOP, DVM_FROM_NODE0),
    DVM_HANDLER(STOP_SAMPLING, handle_stop, DVM_ON_LOOP, DVM_FROM_NODE0),
};

DVM_REGISTER_HANDLERS(sampler_handlers)

void dvm_sampler_start(void)
{
    start();
    DVM_FOREACH_PEER(node) {
        dvm_post(node, DVM_SIGNAL(START_SAMPLING, NULL));
    }
}

GByteArray *dvm_sampler_stop(DsmNode node)
{
    GByteArray *result = NULL;

    if (node == dvm.self) {
        result = g_byte_array_new();
        stop(result);
    } else if (qatomic_read(&dvm.nodes[node].state) == DVM_NODE_STATE_UP) {
        result = dvm_call_bytes(node, DVM_SIGNAL(STOP_SAMPLING, NULL), NULL);
    } else {
        dvm_post(node, DVM_SIGNAL(STOP_SAMPLING, NULL));
    }
    return result ?: g_byte_array_new();
}
