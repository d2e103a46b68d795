/*
 * The protocol as seen by a node that has, or wants, copies of pages.
 *
 * A node has at most one request out per page. An order from the home (FORWARD
 * or INVALIDATE) is obeyed once the node has the version that it names, and no
 * hold or pin is in the way. An order only ever waits for a request that the
 * home took earlier, so waiting cannot form a cycle.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <string.h>

#include "dsm/protocol/directory.h"
#include "dsm/protocol/hold.h"
#include "dsm/protocol/protocol.h"

/* Each node's one request puts at most one order here. */
#define MAX_ORDERS DSM_MAX_NODES

/* Reads of a page that ask to write it, after a read was followed by one. */
#define MIGRATORY_READS 3

/* What exists only while a page is asked for, pinned, or has orders waiting. */
typedef struct Activity {
    DsmPage page;
    DsmCopy *copy;

    /* The request that is out, or DSM_INVALID. */
    DsmState asked;
    /* The most that a thread waits for, and since when. */
    DsmState wanted;
    int64_t wanted_since;
    bool remote;
    bool waited;

    /* ACKs can overtake their grant. */
    bool granted;
    DsmMessage grant;
    void *data;
    unsigned acks;

    unsigned pins;
    GQueue orders;
    /* In @holding while the first order waits for a hold that ends then. */
    GList holding_link;
    int64_t hold_end;
} Activity;

struct DsmProtocol {
    DsmNode self;
    const DsmProtocolOps *ops;
    void *opaque;
    int64_t now;

    DsmDirectory directory;
    DsmTable copies;
    GHashTable *activities;
    GQueue holding;
    /* Messages to this node itself, delivered before each call returns. */
    GArray *loopback;
    unsigned outstanding;

    DsmHolds holds;
    DsmProtocolStats stats;
};

static const uint8_t zero_page[DSM_PAGE_SIZE]
    __attribute__((aligned(DSM_PAGE_SIZE)));

static void send_message(void *opaque, DsmNode to, const DsmMessage *message)
{
    DsmProtocol *p = opaque;

    if (to == p->self) {
        g_array_append_vals(p->loopback, message, 1);
    } else {
        p->ops->send(p->opaque, to, message, NULL);
    }
}

static Activity *find_activity(const DsmProtocol *p, DsmPage page)
{
    return g_hash_table_lookup(p->activities, GSIZE_TO_POINTER(page));
}

static Activity *get_activity(DsmProtocol *p, DsmPage page)
{
    Activity *a = find_activity(p, page);

    if (!a) {
        a = g_new0(Activity, 1);
        a->page = page;
        a->copy = dsm_table_get(&p->copies, page);
        g_hash_table_insert(p->activities, GSIZE_TO_POINTER(page), a);
    }
    return a;
}

static void free_activity(void *opaque)
{
    Activity *a = opaque;

    g_queue_clear_full(&a->orders, g_free);
    g_free(a->data);
    g_free(a);
}

static void stop_holding(DsmProtocol *p, Activity *a)
{
    if (a->holding_link.data) {
        g_queue_unlink(&p->holding, &a->holding_link);
        a->holding_link.data = NULL;
    }
}

static void request(DsmProtocol *p, Activity *a, DsmState state)
{
    DsmMessage message = {
        .type = DSM_REQUEST,
        .state = state,
        .page = a->page,
        .version = a->copy->version,
    };

    a->asked = state;
    p->outstanding++;
    send_message(p, p->ops->home(p->opaque, a->page), &message);
}

static void lower(DsmProtocol *p, DsmPage page, DsmCopy *copy, DsmState state)
{
    if (copy->state <= state) {
        return;
    }
    if (state == DSM_SHARED) {
        p->ops->protect(p->opaque, page, state);
    } else {
        p->ops->unmap(p->opaque, page);
        p->stats.invalidations++;
        copy->keeper = false;
    }
    copy->state = state;
    copy->was_read = false;
    dsm_hold_note_loss(copy, p->now);
}

static void obey(DsmProtocol *p, DsmCopy *copy, const DsmMessage *order)
{
    DsmMessage answer = *order;
    const void *data = NULL;

    /* The page must be past changing before its bytes are read. */
    lower(p, order->page, copy,
          order->state == DSM_SHARED ? DSM_SHARED : DSM_INVALID);

    answer.type = order->type == DSM_FORWARD ? DSM_GRANT : DSM_ACK;
    answer.version += order->state == DSM_MODIFIED;
    if (dsm_message_has_data(&answer)) {
        data = p->ops->bytes(p->opaque, order->page);
        if (memcmp(data, zero_page, DSM_PAGE_SIZE)) {
            p->stats.pages_sent++;
        } else {
            answer.content = DSM_CONTENT_ZERO;
            data = NULL;
        }
    }
    p->ops->send(p->opaque, order->requester, &answer, data);
}

static bool has_version(const DsmCopy *copy, const DsmMessage *order)
{
    return copy->state != DSM_INVALID && copy->version == order->version;
}

/* When @order may be obeyed: now, at the end of a hold, or DSM_NEVER. */
static int64_t order_due(DsmProtocol *p, const DsmCopy *copy, unsigned pins,
                         const DsmMessage *order)
{
    if (!has_version(copy, order) || (pins && copy->state == DSM_MODIFIED)) {
        return DSM_NEVER;
    }
    if (order->state == DSM_SHARED && copy->state == DSM_SHARED) {
        return p->now;
    }
    return p->now + dsm_hold_left(copy, p->now);
}

/* Does all that can be done for a page now. May free @a. */
static void advance(DsmProtocol *p, Activity *a)
{
    DsmMessage *order;

    stop_holding(p, a);
    while ((order = g_queue_peek_head(&a->orders))) {
        a->hold_end = order_due(p, a->copy, a->pins, order);
        if (a->hold_end > p->now) {
            if (a->hold_end != DSM_NEVER) {
                a->holding_link.data = a;
                g_queue_push_tail_link(&p->holding, &a->holding_link);
            }
            return;
        }
        obey(p, a->copy, order);
        g_free(g_queue_pop_head(&a->orders));
    }
    if (!a->asked && !a->pins) {
        g_hash_table_remove(p->activities, GSIZE_TO_POINTER(a->page));
    }
}

static bool receive_order(DsmProtocol *p, const DsmMessage *order)
{
    Activity *a = find_activity(p, order->page);
    DsmCopy *copy = a ? a->copy : dsm_table_get(&p->copies, order->page);
    DsmMessage *waiting;

    if (has_version(copy, order)
        ? copy->keeper != (order->type == DSM_FORWARD)
        : !a || !a->asked || order->version < copy->version) {
        return false;
    }
    if ((!a || !a->orders.length) &&
        order_due(p, copy, a ? a->pins : 0, order) <= p->now) {
        obey(p, copy, order);
        return true;
    }

    a = get_activity(p, order->page);
    if (a->orders.length >= MAX_ORDERS) {
        return false;
    }
    waiting = g_memdup2(order, sizeof(*order));
    waiting->waited = true;
    g_queue_push_tail(&a->orders, waiting);
    p->stats.holds++;
    advance(p, a);
    return true;
}

static void count_grant(DsmProtocol *p, const Activity *a)
{
    int64_t latency = p->now - a->wanted_since;

    if (!a->remote) {
        return;
    }
    p->stats.upgrades += a->grant.content == DSM_CONTENT_UNCHANGED;
    p->stats.zero_pages += a->grant.content == DSM_CONTENT_ZERO;
    p->stats.pages_received += a->grant.content == DSM_CONTENT_DATA;
    if (a->wanted && a->wanted <= a->grant.state) {
        unsigned bucket = latency > 0 ? g_bit_storage(latency) : 0;

        p->stats.misses++;
        p->stats.miss_latency[MIN(bucket, DSM_LATENCY_BUCKETS - 1)]++;
        if (!a->waited) {
            dsm_holds_observe(&p->holds, latency);
        }
    }
}

/*
 * With nested paging, a walk of the guest's page tables asks to write them.
 * They show as pages that are fought over and come back unchanged. Nodes that
 * share them cannot run at the same time, and had better take long turns.
 */
static bool is_false_write(DsmProtocol *p, Activity *a, const void *data)
{
    return a->wanted == DSM_MODIFIED && data && a->copy->version &&
           a->copy->heat &&
           !memcmp(data, p->ops->bytes(p->opaque, a->page), DSM_PAGE_SIZE);
}

static void install(DsmProtocol *p, Activity *a, const void *data)
{
    DsmCopy *copy = a->copy;
    DsmState state = a->grant.state;
    bool false_write = is_false_write(p, a, data);

    if (copy->state == DSM_SHARED) {
        p->ops->protect(p->opaque, a->page, state);
    } else {
        p->ops->map(p->opaque, a->page, state,
                    a->grant.content == DSM_CONTENT_ZERO ? zero_page : data,
                    !copy->version);
    }
    copy->state = state;
    copy->version = a->grant.version;
    copy->keeper = state == DSM_MODIFIED;
    copy->was_read = state == DSM_SHARED && a->wanted;
    copy->held = false;
    if (a->wanted && a->wanted <= state) {
        if (a->remote) {
            dsm_holds_note_wait(&p->holds, a->wanted_since, p->now);
        }
        dsm_hold_start(&p->holds, a->page, copy, a->remote, p->now);
        if (false_write) {
            dsm_hold_for_turn(&p->holds, copy, p->now);
        }
    }
}

static void complete(DsmProtocol *p, Activity *a, const void *data)
{
    install(p, a, data);
    count_grant(p, a);

    p->outstanding--;
    a->asked = DSM_INVALID;
    a->granted = a->remote = a->waited = false;
    a->acks = 0;
    g_clear_pointer(&a->data, g_free);
    if (a->wanted > a->copy->state) {
        request(p, a, a->wanted);
    } else {
        a->wanted = DSM_INVALID;
    }
    advance(p, a);
}

static bool grant_fits(const Activity *a, const DsmMessage *grant)
{
    const DsmCopy *copy = a->copy;
    uint64_t source = grant->version - (grant->state == DSM_MODIFIED);

    if (a->granted || grant->state < a->asked || grant->acks < a->acks ||
        !grant->version || (grant->acks && grant->state != DSM_MODIFIED)) {
        return false;
    }
    if (grant->content == DSM_CONTENT_UNCHANGED) {
        return copy->version && source == copy->version;
    }
    return copy->state == DSM_INVALID && grant->version > copy->version;
}

static bool receive_answer(DsmProtocol *p, DsmNode from,
                           const DsmMessage *answer, const void *data)
{
    Activity *a = find_activity(p, answer->page);

    if (!a || !a->asked) {
        return false;
    }
    if (answer->type == DSM_GRANT) {
        if (!grant_fits(a, answer)) {
            return false;
        }
        a->granted = true;
        a->grant = *answer;
    } else if (a->asked == DSM_MODIFIED && a->acks < DSM_MAX_NODES) {
        a->acks++;
    } else {
        return false;
    }
    a->remote |= from != p->self;
    a->waited |= !!answer->waited;

    if (a->granted && a->acks == a->grant.acks) {
        complete(p, a, data ?: a->data);
    } else if (data) {
        a->data = g_memdup2(data, DSM_PAGE_SIZE);
    }
    return true;
}

static bool dispatch(DsmProtocol *p, DsmNode from, const DsmMessage *message,
                     const void *data)
{
    switch (message->type) {
    case DSM_REQUEST:
        return dsm_directory_request(&p->directory, from, message);
    case DSM_FORWARD:
    case DSM_INVALIDATE:
        return receive_order(p, message);
    default:
        return receive_answer(p, from, message, data);
    }
}

/* A message to oneself can fail only after a peer has lied. */
static bool deliver_loopback(DsmProtocol *p)
{
    bool ok = true;

    for (guint i = 0; i < p->loopback->len; i++) {
        DsmMessage message = g_array_index(p->loopback, DsmMessage, i);

        ok &= dispatch(p, p->self, &message, NULL);
    }
    g_array_set_size(p->loopback, 0);
    return ok;
}

static bool well_formed(DsmProtocol *p, DsmNode from, const DsmMessage *m)
{
    if (m->type >= DSM_MESSAGE_TYPE_COUNT || m->state > DSM_MODIFIED ||
        m->content >= DSM_CONTENT_COUNT || m->requester >= DSM_MAX_NODES ||
        m->acks >= DSM_MAX_NODES || m->version >> DSM_VERSION_BITS ||
        !m->state != (m->type == DSM_INVALIDATE || m->type == DSM_ACK)) {
        return false;
    }
    switch (m->type) {
    case DSM_REQUEST:
        return p->ops->home(p->opaque, m->page) == p->self;
    case DSM_FORWARD:
    case DSM_INVALIDATE:
        return p->ops->home(p->opaque, m->page) == from &&
               m->requester != p->self && m->content != DSM_CONTENT_ZERO;
    default:
        return m->requester == p->self;
    }
}

bool dsm_protocol_receive(DsmProtocol *p, DsmNode from,
                          const DsmMessage *message, const void *data,
                          int64_t now)
{
    p->now = now;
    return well_formed(p, from, message) && dispatch(p, from, message, data) &&
           deliver_loopback(p);
}

/* Learns from a fault, and returns the state that is worth asking for. */
static DsmState learn(DsmProtocol *p, DsmCopy *copy, DsmState state)
{
    if (copy->was_read) {
        copy->migratory = MIGRATORY_READS;
    } else {
        dsm_hold_note_fault(&p->holds, copy, p->now);
    }
    if (state == DSM_SHARED && copy->migratory) {
        copy->migratory--;
        return DSM_MODIFIED;
    }
    return state;
}

static void want(DsmProtocol *p, Activity *a, DsmState state)
{
    if (!a->wanted) {
        a->wanted_since = p->now;
        /* Only a whole round trip is a sample of the link's latency. */
        a->waited |= a->asked != DSM_INVALID;
    }
    a->wanted = MAX(a->wanted, state);
    if (!a->asked) {
        request(p, a, learn(p, a->copy, state));
        /* A copy that is not enough is not worth making others wait for. */
        a->copy->held = false;
        advance(p, a);
        deliver_loopback(p);
    }
}

DsmState dsm_protocol_fault(DsmProtocol *p, DsmPage page, DsmState state,
                            int64_t now)
{
    const DsmCopy *copy = dsm_table_get(&p->copies, page);

    if (copy->state >= state) {
        return copy->state;
    }
    p->now = now;
    p->stats.read_faults += state == DSM_SHARED;
    p->stats.write_faults += state == DSM_MODIFIED;
    want(p, get_activity(p, page), state);
    return DSM_INVALID;
}

void dsm_protocol_prefetch(DsmProtocol *p, DsmPage page, DsmState state,
                           int64_t now)
{
    const DsmCopy *copy = dsm_table_get(&p->copies, page);

    if (copy->state >= state || copy->heat || find_activity(p, page)) {
        return;
    }
    p->now = now;
    p->stats.prefetches++;
    request(p, get_activity(p, page), state);
    deliver_loopback(p);
}

void dsm_protocol_pin(DsmProtocol *p, DsmPage page, int64_t now)
{
    Activity *a = get_activity(p, page);

    p->now = now;
    a->pins++;
    if (a->copy->state != DSM_MODIFIED) {
        want(p, a, DSM_MODIFIED);
    }
}

void dsm_protocol_unpin(DsmProtocol *p, DsmPage page, int64_t now)
{
    Activity *a = find_activity(p, page);

    /* A forgotten region has taken its pins along. */
    if (a) {
        p->now = now;
        a->pins--;
        advance(p, a);
    }
}

static Activity *first_hold_to_end(const DsmProtocol *p)
{
    Activity *first = NULL;

    for (GList *link = p->holding.head; link; link = link->next) {
        Activity *a = link->data;

        if (!first || a->hold_end < first->hold_end) {
            first = a;
        }
    }
    return first;
}

int64_t dsm_protocol_deadline(const DsmProtocol *p)
{
    Activity *a = first_hold_to_end(p);

    return a ? a->hold_end : DSM_NEVER;
}

static gboolean is_wanted_above(void *key, void *value, void *held)
{
    const Activity *a = value;

    return a->wanted && a->page > ((Activity *)held)->page;
}

/*
 * With many nodes in line for each page, chance alone would all but never bring
 * an instruction's pages together. So a patient node renews a hold for as long
 * as it waits for a higher page. As with pins, the order rules out deadlock.
 */
static bool renews_hold(DsmProtocol *p, Activity *a)
{
    return dsm_holds_note_expiry(&p->holds) &&
           g_hash_table_find(p->activities, is_wanted_above, a);
}

void dsm_protocol_expire(DsmProtocol *p, int64_t now)
{
    Activity *a;

    p->now = now;
    while ((a = first_hold_to_end(p)) && a->hold_end <= now) {
        /* The hold may have been renewed since it was last looked at. */
        if (!dsm_hold_left(a->copy, now) && renews_hold(p, a)) {
            dsm_hold_restart(&p->holds, a->copy, now);
        }
        advance(p, a);
    }
}

void dsm_protocol_release(DsmProtocol *p, int64_t now)
{
    DsmPage page;

    p->now = now;
    while (dsm_holds_end_one(&p->holds, &page)) {
        Activity *a = find_activity(p, page);

        if (a) {
            advance(p, a);
        }
    }
}

void dsm_protocol_forget(DsmProtocol *p, uint32_t region)
{
    GHashTableIter iter;
    Activity *a;

    g_hash_table_iter_init(&iter, p->activities);
    while (g_hash_table_iter_next(&iter, NULL, (void **)&a)) {
        if (dsm_page_region(a->page) == region) {
            p->outstanding -= a->asked != DSM_INVALID;
            stop_holding(p, a);
            g_hash_table_iter_remove(&iter);
        }
    }
    /* Some may point into the table. */
    p->holds.recent_count = 0;
    dsm_table_forget(&p->copies, region, NULL, NULL);
    dsm_directory_forget(&p->directory, region);
}

DsmPageInfo dsm_protocol_query(const DsmProtocol *p, DsmPage page)
{
    const DsmCopy *copy = dsm_table_peek(&p->copies, page);

    if (!copy) {
        return (DsmPageInfo) { DSM_INVALID };
    }
    return (DsmPageInfo) { copy->state, copy->version, copy->keeper };
}

unsigned dsm_protocol_outstanding(const DsmProtocol *p)
{
    return p->outstanding;
}

int64_t dsm_protocol_typical_miss(const DsmProtocol *p)
{
    return p->holds.unit;
}

const DsmProtocolStats *dsm_protocol_stats(const DsmProtocol *p)
{
    return &p->stats;
}

size_t dsm_protocol_directory_bytes(const DsmProtocol *p)
{
    return dsm_directory_bytes(&p->directory);
}

DsmProtocol *dsm_protocol_new(DsmNode self, uint64_t seed,
                              const DsmProtocolOps *ops, void *opaque)
{
    DsmProtocol *p = g_new0(DsmProtocol, 1);

    p->self = self;
    p->ops = ops;
    p->opaque = opaque;
    dsm_directory_init(&p->directory);
    p->directory.send = send_message;
    p->directory.opaque = p;
    dsm_table_init(&p->copies, sizeof(DsmCopy));
    p->activities = g_hash_table_new_full(NULL, NULL, NULL, free_activity);
    p->loopback = g_array_new(false, false, sizeof(DsmMessage));
    dsm_holds_init(&p->holds, seed);
    return p;
}

void dsm_protocol_free(DsmProtocol *p)
{
    g_array_unref(p->loopback);
    g_hash_table_unref(p->activities);
    dsm_table_destroy(&p->copies);
    dsm_directory_destroy(&p->directory);
    g_free(p);
}
