/*
 * The shipping link state machine on simulated connections.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <string.h>

#include "tests/sim/check.h"
#include "tests/sim/events.h"
#include "tests/sim/network.h"

typedef struct End {
    Network *network;
    struct End *other;
    DsmNode node;
    int64_t latency;
    DsmLink link;
    bool flush_due;
    uint64_t sent[DSM_LANE_COUNT];
    uint64_t received[DSM_LANE_COUNT];

    /* Counts this end's connections. The other end may still be on the last. */
    unsigned connection;
    DsmBuffer input;
    /* Bytes of this connection that would arrive from then on are lost. */
    int64_t deaf_from;
    int64_t last_arrival;
} End;

typedef struct Segment {
    End *to;
    unsigned connection;
    size_t size;
    uint8_t bytes[];
} Segment;

struct Network {
    NetworkConfig config;
    NetworkFunc *receive;
    void *opaque;
    /* By sender and receiver, and as a list. A link is made when needed. */
    End **ends;
    GPtrArray *all;
};

static void arrive(void *opaque);

static void transmit(End *from, const struct iovec *parts, unsigned count)
{
    size_t left = dsm_iov_size(parts, count), offset = 0;
    End *to = from->other;

    while (left) {
        size_t size = random_percent(80) ? left : 1 + random_below(left);
        Segment *segment = g_malloc(sizeof(*segment) + size);
        int64_t arrival = sim_now + random_delay(from->latency);

        *segment = (Segment) { to, from->connection, size };
        offset += dsm_iov_copy(segment->bytes, size, parts, count, offset);
        left -= size;
        to->last_arrival = MAX(to->last_arrival, arrival);
        events_add(to->node, to->last_arrival, arrive, segment);
    }
}

static void flush(void *opaque)
{
    End *end = opaque;
    struct iovec parts[DSM_LINK_PARTS];
    unsigned count;

    end->flush_due = false;
    while ((count = dsm_link_output(&end->link, parts))) {
        transmit(end, parts, count);
    }
}

/* At times the connection has no room, and messages gather in their lanes. */
static void flush_soon(End *end)
{
    if (end->flush_due) {
        return;
    }
    if (random_percent(80)) {
        flush(end);
    } else {
        end->flush_due = true;
        events_add(end->node, sim_now + random_delay(end->latency / 2), flush,
                   end);
    }
}

static void reconnect(void *opaque)
{
    End *end = opaque;

    sim_log("%u has a new connection to %u", end->node, end->other->node);
    end->connection++;
    end->deaf_from = DSM_NEVER;
    dsm_buffer_drop(&end->input, end->input.size);
    dsm_link_restart(&end->link);
    flush_soon(end);
}

static void check_kept(const End *end)
{
    for (int i = 0; i < DSM_LANE_COUNT; i++) {
        const DsmLinkLane *lane = &end->link.lanes[i];

        sim_check((uint16_t)(lane->next - lane->oldest) >=
                  end->sent[i] - end->other->received[i],
                  "node %u has let go of a message that has not arrived",
                  end->node);
    }
}

static bool take_frame(End *end)
{
    DsmInput input = dsm_link_input(&end->link, dsm_buffer_data(&end->input),
                                    end->input.size);
    const DsmFrame *frame = input.frame;

    sim_check(input.kind < DSM_INPUT_CLOSED, "node %u ends its link after %s",
              end->node, input.problem ?: "a goodbye");
    dsm_buffer_drop(&end->input, input.length);
    check_kept(end);
    if (input.kind == DSM_INPUT_MESSAGE) {
        sim_check(frame->time == end->received[frame->lane]++,
                  "a message to node %u is lost, repeated or out of order",
                  end->node);
        end->network->receive(end->network->opaque, end->other->node,
                              end->node, frame + 1, frame->size);
    }
    return input.kind != DSM_INPUT_SHORT;
}

static void arrive(void *opaque)
{
    g_autofree Segment *segment = opaque;
    struct iovec part = { segment->bytes, segment->size };
    End *end = segment->to;

    if (segment->connection > end->connection) {
        reconnect(end);
    }
    if (segment->connection == end->connection && sim_now < end->deaf_from) {
        dsm_buffer_append(&end->input, &part, 1, 0);
        while (take_frame(end)) {
            continue;
        }
        flush_soon(end);
    }
}

static End *new_end(Network *network, DsmNode from, DsmNode to)
{
    const NetworkConfig *config = &network->config;
    End *end = g_new(End, 1);

    *end = (End) {
        .network = network,
        .node = from,
        .latency = config->latency * (1 + random_below(config->spread)),
        .deaf_from = DSM_NEVER,
    };
    dsm_link_init(&end->link, config->windows);
    network->ends[from * config->nodes + to] = end;
    g_ptr_array_add(network->all, end);
    return end;
}

void network_send(Network *network, DsmNode from, DsmNode to, DsmLane lane,
                  const struct iovec *parts, unsigned count)
{
    End *end = network->ends[from * network->config.nodes + to];

    if (!end) {
        end = new_end(network, from, to);
        end->other = new_end(network, to, from);
        end->other->other = end;
    }
    /* The frame's time carries the message's true place in its lane. */
    dsm_link_send(&end->link, lane, end->sent[lane]++, parts, count);
    flush_soon(end);
}

static End *some_end(Network *network)
{
    GPtrArray *all = network->all;

    return all->len ? all->pdata[random_below(all->len)] : NULL;
}

void network_cut(Network *network, int64_t outage)
{
    End *end = some_end(network);

    if (end && end->deaf_from == DSM_NEVER &&
        end->other->deaf_from == DSM_NEVER) {
        sim_log("the connection of %u and %u breaks", end->node,
                end->other->node);
        end->deaf_from = sim_now + random_delay(end->latency / 2);
        end->other->deaf_from = sim_now + random_delay(end->latency / 2);
        events_add(end->node, sim_now + random_delay(outage), reconnect, end);
    }
}

void network_tick(Network *network)
{
    End *end = some_end(network);

    if (end) {
        dsm_link_tick(&end->link);
        flush_soon(end);
    }
}

NetworkConfig network_config(unsigned nodes)
{
    NetworkConfig config = { nodes, 10 * DSM_US, 1 };

    memcpy(config.windows, dsm_link_windows, sizeof(config.windows));
    return config;
}

Network *network_new(const NetworkConfig *config, NetworkFunc *receive,
                     void *opaque)
{
    Network *network = g_new(Network, 1);

    *network = (Network) {
        .config = *config,
        .receive = receive,
        .opaque = opaque,
        .ends = g_new0(End *, config->nodes * config->nodes),
        .all = g_ptr_array_new_with_free_func(g_free),
    };
    return network;
}

void network_free(Network *network)
{
    for (guint i = 0; i < network->all->len; i++) {
        End *end = network->all->pdata[i];

        sim_check(end->link.messages_sent == end->other->link.messages_received,
                  "a message from node %u never arrives", end->node);
        dsm_link_clear(&end->link);
        dsm_buffer_clear(&end->input);
    }
    g_ptr_array_unref(network->all);
    g_free(network->ends);
    g_free(network);
}
