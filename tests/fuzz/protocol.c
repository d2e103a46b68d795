/*
 * Protocol messages from peers that lie, among a node's own faults and pins.
 * Whatever the protocol accepts, it must keep its promises to the pager.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tests/fuzz/fuzz.h"
#include "tests/sim/node.h"

#define PAGES 2

/* Some on either side of where sharer sets go out of line. */
static const DsmNode peers[] = { 1, 2, 30, 31, 64, DSM_MAX_NODES - 1 };

static DsmNode find_home(SimNode *node, DsmPage page)
{
    return page;
}

static void send_message(SimNode *node, DsmNode to, const DsmMessage *message,
                         const void *data)
{
    g_assert(message->type < DSM_MESSAGE_TYPE_COUNT);
}

static void changed(SimNode *node, DsmPage page, bool raised)
{
}

static void receive(SimNode *node, Fuzz *fuzz, DsmPage page, int64_t now)
{
    DsmNode from = peers[fuzz_byte(fuzz) % G_N_ELEMENTS(peers)];
    uint8_t kind = fuzz_byte(fuzz), numbers = fuzz_byte(fuzz);
    DsmMessage message = {
        .type = kind % 5,
        .state = kind / 5 % 3,
        .content = kind / 15 % 3,
        .requester = numbers % 4,
        .acks = numbers / 4 % 4,
        .version = node_copy(node, page)->version + numbers / 16 % 4,
    };

    if (kind >= 128) {
        fuzz_damage(fuzz, &message, sizeof(message));
    }
    /* The caller checks this. And a refusal loses one link, not the node. */
    message.page = page;
    dsm_protocol_receive(node->protocol, from, &message,
                         dsm_message_has_data(&message) ? page_encode(kind)
                                                        : NULL, now);
}

static void step(SimNode *node, Fuzz *fuzz, int64_t *now)
{
    uint8_t choice = fuzz_byte(fuzz);
    DsmPage page = choice >> 7;
    DsmState state = choice & 64 ? DSM_MODIFIED : DSM_SHARED;

    switch (choice % 8) {
    case 0:
        dsm_protocol_fault(node->protocol, page, state, *now);
        break;
    case 1:
        dsm_protocol_prefetch(node->protocol, page, state, *now);
        break;
    case 2:
        if (node_copy(node, page)->pins) {
            node_unpin(node, page, *now);
        } else {
            node_pin(node, page, *now);
        }
        break;
    case 3:
        *now += INT64_C(1) << fuzz_byte(fuzz) % 44;
        dsm_protocol_expire(node->protocol, *now);
        g_assert(dsm_protocol_deadline(node->protocol) > *now);
        break;
    case 4:
        if (choice & 8) {
            dsm_protocol_release(node->protocol, *now);
            break;
        }
        dsm_protocol_forget(node->protocol, 0);
        memset(node->copies, 0, PAGES * sizeof(SimCopy));
        g_assert(!dsm_protocol_outstanding(node->protocol));
        break;
    default:
        receive(node, fuzz, page, *now);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const SimNodeOps ops = { find_home, send_message, changed };
    SimCopy copies[PAGES] = { 0 };
    SimNode node = { 0, &ops, copies, 1 };
    Fuzz fuzz = { data, size };
    int64_t now = DSM_SECOND;

    node_start(&node, 0);
    while (fuzz.size) {
        step(&node, &fuzz, &now);
        for (DsmPage page = 0; page < PAGES; page++) {
            node_refresh(&node, page);
        }
    }
    dsm_protocol_free(node.protocol);
    return 0;
}
