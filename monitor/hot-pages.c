/*
 * query-dvm-hot-pages, and its HMP form.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "disas/capstone.h"
#include "exec/address-spaces.h"
#include "exec/memory.h"
#include "monitor/hmp.h"
#include "monitor/monitor.h"
#include "qapi/error.h"
#include "qapi/qapi-commands-dvm.h"
#include "qemu/coroutine.h"
#include "qemu/main-loop.h"
#include "qemu/module.h"
#include "qobject/qdict.h"
#include "accel/dvm/ram.h"
#include "monitor/sampler.h"
#include "monitor/status.h"

#define DEFAULT_COUNT 10
#define DEFAULT_MS 1000
#define MAX_MS 60000

static bool sampling;

static char *disassemble(const DvmSite *site)
{
    char *text = NULL;
#ifdef CONFIG_CAPSTONE
    cs_mode mode = site->bits == 64 ? CS_MODE_64 :
                   site->bits == 32 ? CS_MODE_32 : CS_MODE_16;
    cs_insn *insn;
    csh handle;

    if (cs_open(CS_ARCH_X86, mode, &handle) != CS_ERR_OK) {
        return NULL;
    }
    cs_option(handle, CS_OPT_SYNTAX, CS_OPT_SYNTAX_ATT);
    if (cs_disasm(handle, site->bytes, MIN(site->length, sizeof(site->bytes)),
                  site->pc, 1, &insn)) {
        text = g_strchomp(g_strjoin(" ", insn->mnemonic, insn->op_str, NULL));
        cs_free(insn, 1);
    }
    cs_close(&handle);
#endif
    return text;
}

static void add_instruction(DvmHotPage *page, const DvmSite *site)
{
    DvmHotInstructionList **place = &page->instructions;
    DvmHotInstruction *instruction = g_new(DvmHotInstruction, 1);

    *instruction = (DvmHotInstruction) {
        .cpu = site->cpu,
        .address = site->pc,
        .samples = site->samples,
        .text = disassemble(site),
    };
    while (*place && (*place)->value->samples >= site->samples) {
        place = &(*place)->next;
    }
    QAPI_LIST_PREPEND(*place, instruction);
}

typedef struct Search {
    const MemoryRegion *mr;
    DvmHotPage *page;
} Search;

static bool find_address(Int128 start, Int128 size, const MemoryRegion *mr,
                         hwaddr offset, void *opaque)
{
    Search *search = opaque;
    DvmHotPage *page = search->page;

    page->has_address = mr == search->mr &&
                        page->offset - offset < int128_getlo(size);
    page->address = int128_getlo(start) + page->offset - offset;
    return page->has_address;
}

static DvmHotPage *new_page(DvmBlock *block, uint64_t index)
{
    DvmHotPage *page = g_new0(DvmHotPage, 1);

    page->block = g_strdup(qemu_ram_get_idstr(block->mr->ram_block));
    page->offset = index * DSM_PAGE_SIZE;
    RCU_READ_LOCK_GUARD();
    flatview_for_each_range(address_space_to_flatview(&address_space_memory),
                            find_address, &(Search) { block->mr, page });
    return page;
}

static void add_sample(GHashTable *pages, DsmNode node,
                       const DvmPageSample *sample)
{
    DvmBlock *block = dvm_block_by_id(dsm_page_region(sample->page));
    void *key = GSIZE_TO_POINTER(sample->page);
    DvmHotPage *page = g_hash_table_lookup(pages, key);
    DvmHotNode faults = { node, sample->read_faults, sample->write_faults };

    if (!block) {
        return;
    }
    if (!page) {
        page = new_page(block, dsm_page_index(sample->page));
        g_hash_table_insert(pages, key, page);
    }
    page->faults += faults.read_faults + faults.write_faults;
    QAPI_LIST_PREPEND(page->nodes, g_memdup2(&faults, sizeof(faults)));
    for (int i = 0; i < DVM_SITES_PER_PAGE; i++) {
        if (sample->sites[i].samples) {
            add_instruction(page, &sample->sites[i]);
        }
    }
}

static int hottest_first(const void *a, const void *b)
{
    const DvmHotPage *x = a, *y = b;

    return (x->faults < y->faults) - (x->faults > y->faults);
}

static DvmHotPageList *collect(unsigned count)
{
    g_autoptr(GHashTable) pages = g_hash_table_new(NULL, NULL);
    g_autoptr(GList) sorted = NULL;
    DvmHotPageList *result = NULL, **tail = &result;

    for (int node = dvm.node_count - 1; node >= 0; node--) {
        g_autoptr(GByteArray) bytes = dvm_sampler_stop(node);

        for (size_t i = 0; i < bytes->len / sizeof(DvmPageSample); i++) {
            add_sample(pages, node, (DvmPageSample *)bytes->data + i);
        }
    }
    sampling = false;
    sorted = g_list_sort(g_hash_table_get_values(pages), hottest_first);
    for (GList *link = sorted; link; link = link->next) {
        if (count) {
            QAPI_LIST_APPEND(tail, link->data);
            count--;
        } else {
            qapi_free_DvmHotPage(link->data);
        }
    }
    return result;
}

/* Returns false, with no error, where nothing can be contended. */
static bool begin(int64_t count, int64_t duration, Error **errp)
{
    if (count < 1 || count > DVM_MAX_HOT_PAGES) {
        error_setg(errp, "count must be from 1 to %d", DVM_MAX_HOT_PAGES);
        return false;
    }
    if (duration < 1 || duration > MAX_MS) {
        error_setg(errp, "duration must be from 1 to %d ms", MAX_MS);
        return false;
    }
    if (sampling) {
        error_setg(errp, "another monitor is sampling; try again afterwards");
        return false;
    }
    if (!dvm_check_monitor(errp) || !dvm.mesh) {
        return false;
    }
    sampling = true;
    dvm_sampler_start();
    return true;
}

coroutine_fn DvmHotPageList *
qmp_query_dvm_hot_pages(bool has_count, int64_t count, bool has_duration,
                        int64_t duration, Error **errp)
{
    count = has_count ? count : DEFAULT_COUNT;
    duration = has_duration ? duration : DEFAULT_MS;
    if (!begin(count, duration, errp)) {
        return NULL;
    }
    qemu_co_sleep_ns(QEMU_CLOCK_REALTIME, duration * SCALE_MS);
    return collect(count);
}

static void print_page(Monitor *mon, const DvmHotPage *page)
{
    if (page->has_address) {
        monitor_printf(mon, "0x%" PRIx64, page->address);
    } else {
        monitor_printf(mon, "%s+0x%" PRIx64, page->block, page->offset);
    }
    monitor_printf(mon, ": %" PRIu64 " faults\n", page->faults);
    for (DvmHotNodeList *l = page->nodes; l; l = l->next) {
        monitor_printf(mon, "  node %u: %" PRIu64 " reads, %" PRIu64
                       " writes\n", l->value->node, l->value->read_faults,
                       l->value->write_faults);
    }
    for (DvmHotInstructionList *l = page->instructions; l; l = l->next) {
        monitor_printf(mon, "  %5u x  vCPU %u  0x%" PRIx64 "  %s\n",
                       l->value->samples, l->value->cpu, l->value->address,
                       l->value->text ?: "?");
    }
}

static void print_pages(Monitor *mon, DvmHotPageList *pages)
{
    if (!pages) {
        monitor_printf(mon, "No page was contended.\n");
    }
    for (DvmHotPageList *l = pages; l; l = l->next) {
        print_page(mon, l->value);
    }
    qapi_free_DvmHotPageList(pages);
}

typedef struct Request {
    Monitor *mon;
    int64_t count;
    int64_t duration;
} Request;

static void coroutine_fn answer_later(void *opaque)
{
    g_autofree Request *request = opaque;

    qemu_co_sleep_ns(QEMU_CLOCK_REALTIME, request->duration * SCALE_MS);
    print_pages(request->mon, collect(request->count));
    monitor_resume(request->mon);
}

static void hmp_hot_pages(Monitor *mon, const QDict *qdict)
{
    Request request = {
        .mon = mon,
        .count = qdict_get_try_int(qdict, "count", DEFAULT_COUNT),
        .duration = qdict_get_try_int(qdict, "duration", DEFAULT_MS),
    };
    Error *error = NULL;

    if (!begin(request.count, request.duration, &error)) {
        if (!hmp_handle_error(mon, error)) {
            print_pages(mon, NULL);
        }
    } else if (!monitor_suspend(mon)) {
        qemu_coroutine_enter(qemu_coroutine_create(
            answer_later, g_memdup2(&request, sizeof(request))));
    } else {
        /* human-monitor-command cannot wait; at least let the vCPUs run. */
        bql_unlock();
        g_usleep(request.duration * 1000);
        bql_lock();
        print_pages(mon, collect(request.count));
    }
}

static void register_commands(void)
{
    monitor_register_hmp("dvm-hot-pages", true, hmp_hot_pages);
}

type_init(register_commands)
