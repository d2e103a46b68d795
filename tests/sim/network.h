/*
 * The shipping link state machine on simulated connections, which delay bytes,
 * split them anywhere, and break. It checks that each message arrives once and
 * in its lane's order, and that its sender keeps it until then.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef TESTS_SIM_NETWORK_H
#define TESTS_SIM_NETWORK_H

#include "dsm/link/link.h"

typedef struct Network Network;

typedef struct NetworkConfig {
    unsigned nodes;
    /* Typical, one way. Each link's own is up to @spread times that. */
    int64_t latency;
    unsigned spread;
    /* A lane with a small window is overtaken by the other. */
    uint32_t windows[DSM_LANE_COUNT];
} NetworkConfig;

typedef void NetworkFunc(void *opaque, DsmNode from, DsmNode to,
                         const void *data, size_t size);

/* Links that are all alike, with the windows that ship. */
NetworkConfig network_config(unsigned nodes);

Network *network_new(const NetworkConfig *config, NetworkFunc *receive,
                     void *opaque);
/* When no event is left. Checks that everything has arrived. */
void network_free(Network *network);

void network_send(Network *network, DsmNode from, DsmNode to, DsmLane lane,
                  const struct iovec *parts, unsigned count);

/* Breaks some connection, which is made anew after about @outage. */
void network_cut(Network *network, int64_t outage);
/* Gives some link a heartbeat. */
void network_tick(Network *network);

#endif
