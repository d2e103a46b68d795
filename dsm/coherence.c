/*
 * Memory that is coherent between the nodes of a mesh.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <errno.h>
#include <string.h>
#include <sys/epoll.h>

#include "dsm/coherence.h"
#include "dsm/pager/pager.h"
#include "dsm/readahead.h"
#include "dsm/stalls.h"

typedef struct Region {
    uint32_t id;
    DsmMemory memory;
    DsmExtent *homes;
    unsigned home_count;
    void *opaque;
} Region;

struct DsmCoherence {
    DsmLoop *loop;
    DsmMesh *mesh;
    const DsmCoherenceOps *ops;
    void *opaque;
    DsmWatch faults;
    DsmTimer hold_timer;

    /* Guards the rest. Its holder never touches a region's view. */
    GMutex lock;
    /* Signalled, if there are @pinners, whenever a page may have arrived. */
    GCond arrived;
    unsigned pinners;
    DsmPager pager;
    DsmProtocol *protocol;
    DsmReadahead readahead;
    DsmStalls stalls;
    DsmObserver *observer;
    GPtrArray *regions;
    uint32_t next_region;
    /* The deadline that @hold_timer has, or is about to get. */
    int64_t deadline;
    bool failed;
    bool abandoned;
};

static Region *find_region(DsmCoherence *c, uint32_t id)
{
    for (guint i = 0; i < c->regions->len; i++) {
        Region *region = c->regions->pdata[i];

        if (region->id == id) {
            return region;
        }
    }
    return NULL;
}

static Region *region_at(DsmCoherence *c, uintptr_t address, DsmPage *page)
{
    for (guint i = 0; i < c->regions->len; i++) {
        Region *region = c->regions->pdata[i];
        uintptr_t offset = address - (uintptr_t)region->memory.view;

        if (offset < region->memory.size) {
            *page = dsm_page(region->id, offset / DSM_PAGE_SIZE);
            return region;
        }
    }
    return NULL;
}

static Region *region_of(DsmCoherence *c, DsmPage page)
{
    return find_region(c, dsm_page_region(page));
}

static bool has_page(const Region *region, DsmPage page)
{
    return dsm_page_region(page) == region->id &&
           dsm_page_index(page) < region->memory.size / DSM_PAGE_SIZE;
}

/* After a failure nothing more is sent, so no peer relies on what failed. */
static void check(DsmCoherence *c, int error, const char *action)
{
    if (error && !c->failed) {
        g_autofree char *reason = g_strdup_printf(
            "cannot %s a page of guest memory: %s%s", action, g_strerror(error),
            error == ENOMEM || error == ENOSPC ?
            "; give this node more memory, or the guest less" : "");

        c->failed = true;
        c->ops->failed(c->opaque, reason);
    }
}

static DsmNode action_home(void *opaque, DsmPage page)
{
    Region *region = region_of(opaque, page);
    unsigned i = region->home_count - 1;

    while (region->homes[i].first > dsm_page_index(page)) {
        i--;
    }
    return region->homes[i].home;
}

static void action_send(void *opaque, DsmNode to, const DsmMessage *message,
                        const void *data)
{
    DsmCoherence *c = opaque;
    struct iovec parts[] = {
        { (void *)message, sizeof(*message) },
        { (void *)data, DSM_PAGE_SIZE },
    };

    if (!c->failed) {
        dsm_mesh_send(c->mesh, to, dsm_message_lane(message), parts,
                      data ? 2 : 1);
    }
}

static const void *action_bytes(void *opaque, DsmPage page)
{
    return region_of(opaque, page)->memory.bytes +
           dsm_page_index(page) * DSM_PAGE_SIZE;
}

static void announce_stores(DsmCoherence *c, DsmPage page, DsmState state)
{
    if (state == DSM_MODIFIED && c->ops->stores_resume) {
        c->ops->stores_resume(region_of(c, page)->opaque, dsm_page_index(page));
    }
}

static void action_map(void *opaque, DsmPage page, DsmState state,
                       const void *data, bool first)
{
    DsmCoherence *c = opaque;

    announce_stores(c, page, state);
    check(c, dsm_pager_map(&c->pager, &region_of(c, page)->memory,
                           dsm_page_index(page), state, data, first), "map");
    announce_stores(c, page, state);
    dsm_stalls_end(&c->stalls, page, dsm_now());
}

static void action_protect(void *opaque, DsmPage page, DsmState state)
{
    DsmCoherence *c = opaque;

    announce_stores(c, page, state);
    check(c, dsm_pager_protect(&c->pager, &region_of(c, page)->memory,
                               dsm_page_index(page), state), "protect");
    announce_stores(c, page, state);
    if (state == DSM_MODIFIED) {
        dsm_stalls_end(&c->stalls, page, dsm_now());
    }
}

static void action_unmap(void *opaque, DsmPage page)
{
    DsmCoherence *c = opaque;
    Region *region = region_of(c, page);

    check(c, dsm_pager_unmap(&region->memory, dsm_page_index(page)), "unmap");
    c->ops->page_lost(region->opaque, dsm_page_index(page));
}

static const DsmProtocolOps actions = {
    .home = action_home,
    .send = action_send,
    .bytes = action_bytes,
    .map = action_map,
    .protect = action_protect,
    .unmap = action_unmap,
};

static void finish(DsmCoherence *c);

static void expire_holds(void *opaque)
{
    DsmCoherence *c = opaque;

    g_mutex_lock(&c->lock);
    c->deadline = DSM_NEVER;
    dsm_protocol_expire(c->protocol, dsm_now());
    finish(c);
    g_mutex_unlock(&c->lock);
}

/* Ends each call into the protocol. */
static void finish(DsmCoherence *c)
{
    int64_t deadline = dsm_protocol_deadline(c->protocol);

    if (c->pinners) {
        g_cond_broadcast(&c->arrived);
    }
    if (deadline < c->deadline) {
        c->deadline = deadline;
        if (dsm_loop_is_current(c->loop)) {
            dsm_loop_set_timer(c->loop, &c->hold_timer, deadline);
        } else {
            dsm_loop_post(c->loop, expire_holds, c);
        }
    }
}

static void read_ahead(DsmCoherence *c, Region *region, DsmPage page,
                       const DsmFault *fault, int64_t now)
{
    DsmPage first;
    unsigned count = dsm_readahead_fault(&c->readahead, page, &first);

    if (!count) {
        return;
    }
    dsm_mesh_cork(c->mesh);
    for (page = first; count && has_page(region, page); page++, count--) {
        dsm_protocol_prefetch(c->protocol, page, fault->wants, now);
    }
    dsm_mesh_uncork(c->mesh);
}

static void take_fault(DsmCoherence *c, const DsmFault *fault, int64_t now)
{
    DsmPage page;
    Region *region = region_at(c, fault->address, &page);
    DsmState state;

    /* Removing its region has woken the thread. */
    if (!region || c->failed) {
        return;
    }
    if (c->observer) {
        DsmPageInfo info = dsm_protocol_query(c->protocol, page);

        if (info.version && info.state < fault->wants) {
            c->observer(page, fault->wants, fault->thread);
        }
    }
    dsm_stalls_begin(&c->stalls, fault->thread, page, now);
    state = dsm_protocol_fault(c->protocol, page, fault->wants, now);
    if (state == DSM_INVALID) {
        read_ahead(c, region, page, fault, now);
    } else {
        /* The host has paged it out, or it came while the fault was queued. */
        check(c, dsm_pager_restore(&c->pager, &region->memory,
                                   dsm_page_index(page), state), "map");
        dsm_stalls_end(&c->stalls, page, now);
    }
}

static void take_faults(void *opaque, uint32_t events)
{
    DsmCoherence *c = opaque;
    DsmFault faults[DSM_MAX_FAULTS];
    int64_t now = dsm_now();
    unsigned count;

    g_mutex_lock(&c->lock);
    count = dsm_pager_take_faults(&c->pager, faults);
    for (unsigned i = 0; i < count; i++) {
        take_fault(c, &faults[i], now);
    }
    finish(c);
    if (dsm_protocol_outstanding(c->protocol)) {
        dsm_loop_expect(c->loop);
    }
    g_mutex_unlock(&c->lock);
}

bool dsm_coherence_receive(DsmCoherence *c, DsmNode from, const void *data,
                           size_t size)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&c->lock);
    const DsmMessage *message = data;
    const void *page;
    Region *region;
    bool valid;

    if (size < sizeof(*message)) {
        return false;
    }
    page = dsm_message_has_data(message) ? message + 1 : NULL;
    if (size != sizeof(*message) + (page ? DSM_PAGE_SIZE : 0)) {
        return false;
    }
    region = region_of(c, message->page);
    if (!region) {
        return dsm_page_region(message->page) < c->next_region;
    }
    if (!has_page(region, message->page)) {
        return false;
    }
    valid = c->failed ||
            dsm_protocol_receive(c->protocol, from, message, page, dsm_now());
    finish(c);
    /* A node that misses once tends to miss again at once. */
    if (dsm_message_lane(message) == DSM_LANE_REQUEST) {
        dsm_loop_expect(c->loop);
    } else if (!dsm_protocol_outstanding(c->protocol)) {
        dsm_loop_relax(c->loop);
    }
    return valid;
}

static bool homes_are_valid(const DsmRegionConfig *config)
{
    for (unsigned i = 0; i < config->home_count; i++) {
        const DsmExtent *extent = &config->homes[i];

        if (extent->home >= DSM_MAX_NODES ||
            (i ? extent->first < extent[-1].first : extent->first)) {
            return false;
        }
    }
    return config->home_count;
}

/* Copies the pages that are not zero, and lists their offsets in @filled. */
static char *copy_content(const char *view, size_t size, GArray *filled)
{
    char *copy = g_malloc(size);

    for (size_t offset = 0; offset < size; offset += DSM_PAGE_SIZE) {
        const char *page = view + offset;

        if (*page || memcmp(page, page + 1, DSM_PAGE_SIZE - 1)) {
            memcpy(copy + offset, page, DSM_PAGE_SIZE);
            g_array_append_val(filled, offset);
        }
    }
    return copy;
}

bool dsm_coherence_add_region(DsmCoherence *c, const DsmRegionConfig *config,
                              GError **error)
{
    g_autoptr(GArray) filled = g_array_new(false, false, sizeof(size_t));
    g_autofree char *content = NULL;
    g_autoptr(GMutexLocker) locker = NULL;
    Region region = {
        .id = config->id,
        .home_count = config->home_count,
        .opaque = config->opaque,
    };

    if (config->keep_content) {
        content = copy_content(config->view, config->size, filled);
    }

    locker = g_mutex_locker_new(&c->lock);
    if (config->id < c->next_region || config->id >= DSM_MAX_REGIONS ||
        config->size >> (DSM_INDEX_BITS + DSM_PAGE_BITS) ||
        !homes_are_valid(config)) {
        g_set_error(error, DSM_ERROR, EINVAL, "region %u is malformed",
                    config->id);
        return false;
    }
    if (!dsm_pager_attach(&c->pager, &region.memory, config->view,
                          config->size, error)) {
        return false;
    }
    region.homes = g_memdup2(config->homes,
                             config->home_count * sizeof(DsmExtent));
    g_ptr_array_add(c->regions, g_memdup2(&region, sizeof(region)));
    c->next_region = config->id + 1;
    if (c->abandoned) {
        dsm_pager_abandon(&c->pager, &region.memory);
    }

    /* A first touch at home completes at once. */
    for (guint i = 0; i < filled->len && !c->failed; i++) {
        size_t offset = g_array_index(filled, size_t, i);

        dsm_protocol_prefetch(c->protocol,
                              dsm_page(region.id, offset / DSM_PAGE_SIZE),
                              DSM_MODIFIED, dsm_now());
        memcpy(region.memory.bytes + offset, content + offset, DSM_PAGE_SIZE);
    }
    return true;
}

void dsm_coherence_remove_region(DsmCoherence *c, uint32_t id)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&c->lock);
    Region *region = find_region(c, id);

    if (!region) {
        return;
    }
    dsm_protocol_forget(c->protocol, id);
    dsm_pager_detach(&c->pager, &region->memory);
    g_ptr_array_remove(c->regions, region);
    g_free(region->homes);
    g_free(region);
    finish(c);
}

void dsm_coherence_abandon(DsmCoherence *c)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&c->lock);

    c->failed = c->abandoned = true;
    for (guint i = 0; i < c->regions->len; i++) {
        Region *region = c->regions->pdata[i];

        dsm_protocol_forget(c->protocol, region->id);
        dsm_pager_abandon(&c->pager, &region->memory);
    }
    finish(c);
}

static void pin_page(DsmCoherence *c, DsmPage page)
{
    dsm_protocol_pin(c->protocol, page, dsm_now());
    finish(c);
    c->pinners++;
    while (region_of(c, page) && !c->abandoned &&
           dsm_protocol_query(c->protocol, page).state != DSM_MODIFIED) {
        g_cond_wait(&c->arrived, &c->lock);
    }
    c->pinners--;
}

void dsm_coherence_pin(DsmCoherence *c, DsmPins *pins,
                       void *const addresses[DSM_MAX_PINS])
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&c->lock);
    DsmPage *pages = pins->pages;

    G_STATIC_ASSERT(DSM_MAX_PINS == 2);
    pins->count = 0;
    for (int i = 0; i < DSM_MAX_PINS; i++) {
        pins->count += !!region_at(c, (uintptr_t)addresses[i],
                                   &pages[pins->count]);
    }
    if (pins->count == 2 && pages[0] > pages[1]) {
        *pins = (DsmPins) { { pages[1], pages[0] }, 2 };
    }
    for (unsigned i = 0; i < pins->count; i++) {
        if (region_of(c, pages[i]) && !c->abandoned) {
            pin_page(c, pages[i]);
        }
    }
}

void dsm_coherence_unpin(DsmCoherence *c, DsmPins *pins)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&c->lock);

    while (pins->count) {
        dsm_protocol_unpin(c->protocol, pins->pages[--pins->count], dsm_now());
    }
    finish(c);
}

void dsm_coherence_yield(DsmCoherence *c)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&c->lock);

    dsm_protocol_release(c->protocol, dsm_now());
    finish(c);
}

int64_t dsm_coherence_stalled(DsmCoherence *c, int thread, int64_t *miss)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&c->lock);

    *miss = dsm_protocol_typical_miss(c->protocol);
    return dsm_stalls_total(&c->stalls, thread, dsm_now());
}

void dsm_coherence_observe(DsmCoherence *c, DsmObserver *observer)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&c->lock);

    c->observer = observer;
}

uint64_t dsm_coherence_version(DsmCoherence *c, DsmPage page)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&c->lock);
    DsmPageInfo info = dsm_protocol_query(c->protocol, page);

    return info.state == DSM_INVALID ? 0 : info.version;
}

void dsm_coherence_get_stats(DsmCoherence *c, DsmProtocolStats *stats)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&c->lock);

    *stats = *dsm_protocol_stats(c->protocol);
}

uint64_t dsm_coherence_resident(DsmCoherence *c)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&c->lock);
    uint64_t bytes = 0;

    for (guint i = 0; i < c->regions->len; i++) {
        Region *region = c->regions->pdata[i];

        bytes += dsm_memory_resident(&region->memory);
    }
    return bytes;
}

DsmCoherence *dsm_coherence_new(DsmLoop *loop, const DsmCoherenceOps *ops,
                                void *opaque, GError **error)
{
    DsmCoherence *c = g_new0(DsmCoherence, 1);

    c->loop = loop;
    c->ops = ops;
    c->opaque = opaque;
    c->hold_timer = (DsmTimer) { .expired = expire_holds, .opaque = c };
    c->deadline = DSM_NEVER;
    c->regions = g_ptr_array_new();
    dsm_stalls_init(&c->stalls);
    g_mutex_init(&c->lock);
    g_cond_init(&c->arrived);

    if (dsm_pager_open(&c->pager, error)) {
        c->faults = (DsmWatch) {
            .fd = c->pager.fd, .opaque = c, .ready = take_faults
        };
        if (dsm_loop_add(loop, &c->faults, EPOLLIN, error)) {
            return c;
        }
    }
    dsm_coherence_free(c);
    return NULL;
}

void dsm_coherence_join(DsmCoherence *c, DsmMesh *mesh, DsmNode self)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&c->lock);

    c->mesh = mesh;
    c->protocol = dsm_protocol_new(self, g_random_int(), &actions, c);
}

void dsm_coherence_free(DsmCoherence *c)
{
    while (c->regions->len) {
        dsm_coherence_remove_region(c, ((Region *)c->regions->pdata[0])->id);
    }
    if (c->faults.ready) {
        dsm_loop_remove(c->loop, &c->faults);
    }
    dsm_loop_set_timer(c->loop, &c->hold_timer, DSM_NEVER);
    dsm_pager_close(&c->pager);
    g_clear_pointer(&c->protocol, dsm_protocol_free);
    dsm_stalls_destroy(&c->stalls);
    g_ptr_array_unref(c->regions);
    g_cond_clear(&c->arrived);
    g_mutex_clear(&c->lock);
    g_free(c);
}
