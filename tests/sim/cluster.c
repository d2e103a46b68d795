/*
 * Simulated nodes on a simulated network.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <inttypes.h>

#include "tests/sim/cluster.h"
#include "tests/sim/events.h"

static Cluster *cluster_of(SimNode *node)
{
    return ((Member *)node)->cluster;
}

static void touch(Cluster *c, DsmPage page)
{
    GArray *touched = c->touched;

    if (!touched->len ||
        g_array_index(touched, DsmPage, touched->len - 1) != page) {
        g_array_append_val(touched, page);
    }
}

static DsmNode find_home(SimNode *node, DsmPage page)
{
    return cluster_of(node)->homes[page];
}

static void send_message(SimNode *node, DsmNode to, const DsmMessage *message,
                         const void *data)
{
    Cluster *c = cluster_of(node);
    struct iovec parts[] = {
        { (void *)message, sizeof(*message) },
        { (void *)data, DSM_PAGE_SIZE },
    };

    sim_log("sent      %s", sim_describe(node->id, to, message));
    sim_check(to < c->nodes, "there is no node %u", to);
    check_sent(&c->truths[message->page], node->id, to, message);
    touch(c, message->page);
    c->messages++;
    c->messages_with_data += !!data;
    network_send(c->network, node->id, to, dsm_message_lane(message), parts,
                 data ? 2 : 1);
}

static void changed(SimNode *node, DsmPage page, bool raised)
{
    Cluster *c = cluster_of(node);

    sim_log("%u has page %" PRIu64 " in %c", node->id, page,
            "ISM"[node_copy(node, page)->state]);
    touch(c, page);
    if (raised && c->wake) {
        c->wake(c->opaque, node->id, page);
    }
}

static void expire_holds(void *opaque);

static void end_step(Member *member)
{
    Cluster *c = member->cluster;
    int64_t deadline = dsm_protocol_deadline(member->node.protocol);

    for (guint i = 0; i < c->touched->len; i++) {
        DsmPage page = g_array_index(c->touched, DsmPage, i);

        node_refresh(&member->node, page);
        check_page(&c->truths[page], page, &c->copies[page * c->nodes],
                   c->nodes);
    }
    g_array_set_size(c->touched, 0);
    if (deadline < member->deadline) {
        member->deadline = deadline;
        events_add(member->node.id, deadline, expire_holds, member);
    }
}

static void expire_holds(void *opaque)
{
    Member *member = opaque;

    if (member->deadline <= sim_now) {
        member->deadline = DSM_NEVER;
        dsm_protocol_expire(member->node.protocol, sim_now);
        end_step(member);
    }
}

static SimNode *begin_step(Cluster *c, DsmNode id, DsmPage page)
{
    touch(c, page);
    return &c->members[id].node;
}

static void receive(void *opaque, DsmNode from, DsmNode to, const void *data,
                    size_t size)
{
    Cluster *c = opaque;
    const DsmMessage *message = data;
    SimNode *node = begin_step(c, to, message->page);

    sim_log("delivered %s", sim_describe(from, to, message));
    sim_check(dsm_protocol_receive(node->protocol, from, message,
                                   size > sizeof(*message) ? message + 1 : NULL,
                                   sim_now),
              "refused: %s", sim_describe(from, to, message));
    end_step(&c->members[to]);
}

DsmState cluster_state(Cluster *c, DsmNode id, DsmPage page)
{
    return node_copy(&c->members[id].node, page)->state;
}

void cluster_write(Cluster *c, DsmNode id, DsmPage page, uint32_t value)
{
    sim_log("%u writes %u to page %" PRIu64, id, value, page);
    g_assert(cluster_state(c, id, page) == DSM_MODIFIED);
    node_copy(&c->members[id].node, page)->value = value;
    c->truths[page].last_write = value;
}

void cluster_fault(Cluster *c, DsmNode id, DsmPage page, DsmState state)
{
    sim_log("%u faults on page %" PRIu64 " for %c", id, page, "ISM"[state]);
    sim_check(dsm_protocol_fault(begin_step(c, id, page)->protocol, page, state,
                                 sim_now) == DSM_INVALID,
              "node %u believes that it need not fault", id);
    end_step(&c->members[id]);
}

void cluster_prefetch(Cluster *c, DsmNode id, DsmPage page, DsmState state)
{
    sim_log("%u prefetches page %" PRIu64 " for %c", id, page, "ISM"[state]);
    dsm_protocol_prefetch(begin_step(c, id, page)->protocol, page, state,
                          sim_now);
    end_step(&c->members[id]);
}

void cluster_pin(Cluster *c, DsmNode id, DsmPage page)
{
    sim_log("%u pins page %" PRIu64, id, page);
    node_pin(begin_step(c, id, page), page, sim_now);
    end_step(&c->members[id]);
}

void cluster_unpin(Cluster *c, DsmNode id, DsmPage page)
{
    sim_log("%u unpins page %" PRIu64, id, page);
    node_unpin(begin_step(c, id, page), page, sim_now);
    end_step(&c->members[id]);
}

void cluster_release(Cluster *c, DsmNode id)
{
    sim_log("%u ends its holds", id);
    dsm_protocol_release(c->members[id].node.protocol, sim_now);
    end_step(&c->members[id]);
}

uint64_t cluster_misses(Cluster *c)
{
    uint64_t misses = 0;

    for (unsigned i = 0; i < c->nodes; i++) {
        misses += dsm_protocol_stats(c->members[i].node.protocol)->misses;
    }
    return misses;
}

size_t cluster_directory_bytes(Cluster *c)
{
    size_t bytes = 0;

    for (unsigned i = 0; i < c->nodes; i++) {
        bytes += dsm_protocol_directory_bytes(c->members[i].node.protocol);
    }
    return bytes;
}

Cluster *cluster_new(const NetworkConfig *config, unsigned pages)
{
    static const SimNodeOps ops = { find_home, send_message, changed };
    Cluster *c = g_new(Cluster, 1);

    *c = (Cluster) {
        .nodes = config->nodes,
        .pages = pages,
        .homes = g_new0(DsmNode, pages),
        .network = network_new(config, receive, c),
        .members = g_new(Member, config->nodes),
        .copies = g_new0(SimCopy, pages * config->nodes),
        .truths = g_new0(SimTruth, pages),
        .touched = g_array_new(false, false, sizeof(DsmPage)),
    };
    for (DsmNode id = 0; id < c->nodes; id++) {
        c->members[id] = (Member) {
            .node = { id, &ops, &c->copies[id], c->nodes },
            .cluster = c,
            .deadline = DSM_NEVER,
        };
        node_start(&c->members[id].node, random_below(UINT32_MAX));
    }
    return c;
}

void cluster_free(Cluster *c)
{
    network_free(c->network);
    for (DsmNode id = 0; id < c->nodes; id++) {
        DsmProtocol *protocol = c->members[id].node.protocol;

        sim_check(!dsm_protocol_outstanding(protocol),
                  "a request of node %u is never served", id);
        dsm_protocol_free(protocol);
    }
    g_array_unref(c->touched);
    g_free(c->truths);
    g_free(c->copies);
    g_free(c->members);
    g_free(c->homes);
    g_free(c);
}
