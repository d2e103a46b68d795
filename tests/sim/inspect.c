/*
 * The explorer's view into the protocol's private state. It includes the
 * protocol's source, so that the protocol needs no hook for it.
 *
 * A page's structs are taken whole and then cleared of what does not count, so
 * a new field of theirs is not overlooked. What a node knows beyond its pages
 * is left out: it bears only on statistics and on the length of holds.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef PROTOCOL_SOURCE
#define PROTOCOL_SOURCE "dsm/protocol/protocol.c"
#endif
#include PROTOCOL_SOURCE

#include "tests/sim/inspect.h"
#include "tests/sim/node.h"

static void append(GByteArray *state, const void *data, size_t size)
{
    g_byte_array_append(state, data, size);
}

static void append_activity(GByteArray *state, const Activity *activity)
{
    uint32_t value = activity->data ? page_decode(activity->data) : 0;
    Activity a;

    memcpy(&a, activity, sizeof(a));
    a.copy = a.data = NULL;
    a.orders.head = a.orders.tail = NULL;
    a.holding_link = (GList) { GINT_TO_POINTER(!!a.holding_link.data) };
    /* These bear only on statistics and on the length of holds. */
    a.wanted_since = a.hold_end = 0;
    a.remote = a.waited = false;
    if (!a.granted) {
        a.grant = (DsmMessage) { 0 };
    }
    append(state, &a, sizeof(a));
    append(state, &value, sizeof(value));
    for (GList *link = activity->orders.head; link; link = link->next) {
        append(state, link->data, sizeof(DsmMessage));
    }
}

void inspect_page(DsmProtocol *p, DsmPage page, GByteArray *state)
{
    DsmTable *entries = &p->directory.entries;
    const Activity *activity = find_activity(p, page);
    bool active = activity;
    DsmCopy copy;

    memcpy(&copy, dsm_table_get(&p->copies, page), sizeof(copy));
    copy.stamp = copy.stamp == INSPECT_NOW / DSM_US;
    append(state, &copy, sizeof(copy));
    append(state, dsm_table_get(entries, page), entries->entry_size);
    append(state, &active, sizeof(active));
    if (active) {
        append_activity(state, activity);
    }
}

bool inspect_is_holding(DsmProtocol *p, DsmPage page)
{
    const Activity *activity = find_activity(p, page);

    return activity && activity->holding_link.data;
}

void inspect_end_hold(DsmProtocol *p, DsmPage page)
{
    Activity *activity = find_activity(p, page);

    activity->hold_end = INSPECT_NOW;
    activity->copy->stamp = INSPECT_NOW / DSM_US;
    dsm_protocol_expire(p, INSPECT_NOW);
}
