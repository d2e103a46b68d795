/*
 * One node's side of the coherence protocol, as a pure state machine: faults,
 * messages and the time go in, and actions come out. It has no thread, clock
 * or system call, and its caller serialises all calls.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef DSM_PROTOCOL_PROTOCOL_H
#define DSM_PROTOCOL_PROTOCOL_H

#include "dsm/protocol/message.h"

#define DSM_LATENCY_BUCKETS 36

typedef struct DsmProtocol DsmProtocol;

/* An action is complete when it returns, and does not call the protocol. */
typedef struct DsmProtocolOps {
    DsmNode (*home)(void *opaque, DsmPage page);
    /* @data is the page that follows the message, or NULL. */
    void (*send)(void *opaque, DsmNode to, const DsmMessage *message,
                 const void *data);
    /* The local bytes of a page that was mapped at some time. */
    const void *(*bytes)(void *opaque, DsmPage page);
    /*
     * Invalid to @state, with @data, or with the local bytes if that is NULL.
     * @first: this node has never had the page.
     */
    void (*map)(void *opaque, DsmPage page, DsmState state, const void *data,
                bool first);
    /* Between Shared and Modified, to @state. */
    void (*protect)(void *opaque, DsmPage page, DsmState state);
    /* To Invalid. The local bytes stay. */
    void (*unmap)(void *opaque, DsmPage page);
} DsmProtocolOps;

typedef struct DsmProtocolStats {
    uint64_t read_faults;
    uint64_t write_faults;
    /* Faults that waited for another node. */
    uint64_t misses;
    uint64_t prefetches;
    uint64_t pages_sent;
    uint64_t pages_received;
    /* Grants from another node that needed no data. */
    uint64_t zero_pages;
    uint64_t upgrades;
    /* Copies given up. */
    uint64_t invalidations;
    /* Times that another node had to wait for a hold or a pin. */
    uint64_t holds;
    /* Bucket n counts the misses of 2^(n-1) to 2^n - 1 ns. */
    uint64_t miss_latency[DSM_LATENCY_BUCKETS];
} DsmProtocolStats;

/* A node's knowledge of one page. */
typedef struct DsmPageInfo {
    DsmState state;
    /* Of the local bytes, valid or not; 0 if there are none. */
    uint64_t version;
    /* This node answers for the page's content. */
    bool keeper;
} DsmPageInfo;

DsmProtocol *dsm_protocol_new(DsmNode self, uint64_t seed,
                              const DsmProtocolOps *ops, void *opaque);
void dsm_protocol_free(DsmProtocol *protocol);

/*
 * A thread waits for @page in @state. Returns the page's state if that is
 * enough already, and then takes no action. Otherwise returns DSM_INVALID, and
 * a map or protect action follows, at once or later.
 */
DsmState dsm_protocol_fault(DsmProtocol *protocol, DsmPage page, DsmState state,
                            int64_t now);

/* Asks for a page that nobody waits for yet. It gets no hold. */
void dsm_protocol_prefetch(DsmProtocol *protocol, DsmPage page, DsmState state,
                           int64_t now);

/*
 * Gets @page Modified, and from then on keeps it so until it is unpinned. Take
 * pins in the order of their pages, each after the last is Modified, and
 * release them before any other fault: that is what rules out deadlock.
 */
void dsm_protocol_pin(DsmProtocol *protocol, DsmPage page, int64_t now);
void dsm_protocol_unpin(DsmProtocol *protocol, DsmPage page, int64_t now);

/*
 * The caller has checked that the page exists, and that @data is there if
 * dsm_message_has_data(). Returns false for a message that no correct peer
 * sends.
 */
bool dsm_protocol_receive(DsmProtocol *protocol, DsmNode from,
                          const DsmMessage *message, const void *data,
                          int64_t now);

/* When dsm_protocol_expire() is next due, or DSM_NEVER. */
int64_t dsm_protocol_deadline(const DsmProtocol *protocol);
void dsm_protocol_expire(DsmProtocol *protocol, int64_t now);

/* The threads that faulted are done, or wait for other nodes: ends holds. */
void dsm_protocol_release(DsmProtocol *protocol, int64_t now);

/* Drops all knowledge of a region that every node is giving up. */
void dsm_protocol_forget(DsmProtocol *protocol, uint32_t region);

DsmPageInfo dsm_protocol_query(const DsmProtocol *protocol, DsmPage page);
/* Requests of this node that are not answered yet. */
unsigned dsm_protocol_outstanding(const DsmProtocol *protocol);
int64_t dsm_protocol_typical_miss(const DsmProtocol *protocol);
const DsmProtocolStats *dsm_protocol_stats(const DsmProtocol *protocol);
size_t dsm_protocol_directory_bytes(const DsmProtocol *protocol);

#endif
