/*
 * The shipping protocol on a model of a node's memory, which takes the place of
 * the pager and checks each action against what protocol.h promises.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef TESTS_SIM_NODE_H
#define TESTS_SIM_NODE_H

#include "dsm/protocol/protocol.h"
#include "tests/sim/check.h"

typedef struct SimNode SimNode;

/* Called during a call into the protocol. */
typedef struct SimNodeOps {
    DsmNode (*home)(SimNode *node, DsmPage page);
    void (*send)(SimNode *node, DsmNode to, const DsmMessage *message,
                 const void *data);
    /* @raised: the pager would wake the threads that wait for @page. */
    void (*changed)(SimNode *node, DsmPage page, bool raised);
} SimNodeOps;

struct SimNode {
    DsmNode id;
    const SimNodeOps *ops;
    /* Zeroed, and @stride apart. Pages are numbered from 0. */
    SimCopy *copies;
    unsigned stride;
    DsmProtocol *protocol;
};

/* The caller has set all but @node->protocol, which it frees in the end. */
void node_start(SimNode *node, uint64_t seed);

static inline SimCopy *node_copy(SimNode *node, DsmPage page)
{
    return &node->copies[page * node->stride];
}

/* After a call into the protocol: brings the rest of the copy up to date. */
void node_refresh(SimNode *node, DsmPage page);

void node_pin(SimNode *node, DsmPage page, int64_t now);
void node_unpin(SimNode *node, DsmPage page, int64_t now);

/* The bytes that stand for @value, valid until the next call, and back. */
const void *page_encode(uint32_t value);
uint32_t page_decode(const void *data);

#endif
