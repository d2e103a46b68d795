/*
 * The shipping protocol on a model of a node's memory.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <string.h>

#include "tests/sim/node.h"

#define WORDS (DSM_PAGE_SIZE / sizeof(uint32_t))

static const uint32_t zeros[WORDS];

/* One word is set, at any place, so no part of a page can go unread. */
static unsigned place_of(uint32_t value)
{
    return value * 397 % WORDS;
}

const void *page_encode(uint32_t value)
{
    static uint32_t words[WORDS];
    static unsigned place;

    words[place] = 0;
    place = place_of(value);
    words[place] = value;
    return words;
}

uint32_t page_decode(const void *data)
{
    const uint32_t *word = data;
    uint32_t value = 0;

    for (unsigned i = 0; i < WORDS; i++) {
        value |= word[i];
    }
    sim_check(word[place_of(value)] == value &&
              !memcmp(word, zeros, place_of(value) * sizeof(*word)) &&
              !memcmp(word + place_of(value) + 1, zeros,
                      (WORDS - place_of(value) - 1) * sizeof(*word)),
              "a page's bytes are garbled");
    return value;
}

static DsmNode action_home(void *opaque, DsmPage page)
{
    SimNode *node = opaque;

    return node->ops->home(node, page);
}

static void action_send(void *opaque, DsmNode to, const DsmMessage *message,
                        const void *data)
{
    SimNode *node = opaque;
    DsmState state = node_copy(node, message->page)->state;

    sim_check(to != node->id && to < DSM_MAX_NODES &&
              !!data == dsm_message_has_data(message),
              "cannot send %s", sim_describe(node->id, to, message));
    /* On a real link, the answer could be acted on before the next action. */
    sim_check(message->type == DSM_ACK ? state == DSM_INVALID :
              message->type != DSM_GRANT || !data || state != DSM_MODIFIED,
              "sent too early: %s", sim_describe(node->id, to, message));
    node->ops->send(node, to, message, data);
}

static const void *action_bytes(void *opaque, DsmPage page)
{
    SimCopy *copy = node_copy(opaque, page);

    sim_check(copy->filled && copy->state != DSM_MODIFIED,
              "bytes are read that are missing or can still change");
    return page_encode(copy->value);
}

static void set_state(SimNode *node, DsmPage page, DsmState state)
{
    SimCopy *copy = node_copy(node, page);
    bool raised = state > copy->state;

    sim_check(state != copy->state && state <= DSM_MODIFIED,
              "node %u cannot go from state %u to %u", node->id, copy->state,
              state);
    sim_check(!copy->pins || copy->state != DSM_MODIFIED,
              "node %u gives up a pinned page", node->id);
    copy->state = state;
    node->ops->changed(node, page, raised);
}

static void action_map(void *opaque, DsmPage page, DsmState state,
                       const void *data, bool first)
{
    SimCopy *copy = node_copy(opaque, page);

    sim_check(copy->state == DSM_INVALID && first == !copy->filled &&
              (data || !first), "a page is mapped twice, or with no bytes");
    if (data) {
        copy->value = page_decode(data);
    }
    copy->filled = true;
    set_state(opaque, page, state);
}

static void action_protect(void *opaque, DsmPage page, DsmState state)
{
    sim_check(state != DSM_INVALID &&
              node_copy(opaque, page)->state != DSM_INVALID,
              "an unmapped page is protected");
    set_state(opaque, page, state);
}

static void action_unmap(void *opaque, DsmPage page)
{
    set_state(opaque, page, DSM_INVALID);
}

void node_start(SimNode *node, uint64_t seed)
{
    static const DsmProtocolOps actions = {
        .home = action_home,
        .send = action_send,
        .bytes = action_bytes,
        .map = action_map,
        .protect = action_protect,
        .unmap = action_unmap,
    };

    node->protocol = dsm_protocol_new(node->id, seed, &actions, node);
}

void node_refresh(SimNode *node, DsmPage page)
{
    DsmPageInfo info = dsm_protocol_query(node->protocol, page);
    SimCopy *copy = node_copy(node, page);

    sim_check(info.state == copy->state,
              "node %u believes in state %u, and has mapped state %u",
              node->id, info.state, copy->state);
    copy->version = info.version;
    copy->keeper = info.keeper;
}

void node_pin(SimNode *node, DsmPage page, int64_t now)
{
    node_copy(node, page)->pins++;
    dsm_protocol_pin(node->protocol, page, now);
}

void node_unpin(SimNode *node, DsmPage page, int64_t now)
{
    node_copy(node, page)->pins--;
    dsm_protocol_unpin(node->protocol, page, now);
}
