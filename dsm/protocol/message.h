/*
 * The messages of the coherence protocol. docs/protocol.md has the flows.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef DSM_PROTOCOL_MESSAGE_H
#define DSM_PROTOCOL_MESSAGE_H

#include "dsm/types.h"

#define DSM_VERSION_BITS 48

typedef enum DsmMessageType {
    /* To the home: give me @state. My bytes are those of @version, if not 0. */
    DSM_REQUEST,
    /* Home to keeper: once you have @version, grant @state to @requester. */
    DSM_FORWARD,
    /* Home to sharer: once you have @version, drop it and tell @requester. */
    DSM_INVALIDATE,
    /* To the requester: you have @version in @state, after @acks ACKs. */
    DSM_GRANT,
    /* Sharer to requester: my copy is gone. */
    DSM_ACK,
    DSM_MESSAGE_TYPE_COUNT,
} DsmMessageType;

/* Where a grant's bytes come from. */
typedef enum DsmContent {
    /* The requester has them already. */
    DSM_CONTENT_UNCHANGED,
    DSM_CONTENT_ZERO,
    /* They follow the grant. */
    DSM_CONTENT_DATA,
    DSM_CONTENT_COUNT,
} DsmContent;

typedef struct DsmMessage {
    uint8_t type;
    uint8_t state;
    uint8_t content;
    /* The answer was held back, so its delay says nothing about the link. */
    uint8_t waited;
    uint16_t requester;
    uint16_t acks;
    uint64_t page;
    uint64_t version;
} DsmMessage;

G_STATIC_ASSERT(sizeof(DsmMessage) == 24);

static inline DsmLane dsm_message_lane(const DsmMessage *message)
{
    return message->type < DSM_GRANT ? DSM_LANE_REQUEST : DSM_LANE_REPLY;
}

static inline bool dsm_message_has_data(const DsmMessage *message)
{
    return message->type == DSM_GRANT && message->content == DSM_CONTENT_DATA;
}

#endif
