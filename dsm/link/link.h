/*
 * One end of a link, as a pure state machine: messages and received bytes go
 * in, bytes to write and messages come out. It has no clock, thread, lock or
 * system call. Its user supplies connections, one at a time, each of which
 * carries bytes in order until it breaks.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef DSM_LINK_LINK_H
#define DSM_LINK_LINK_H

#include "dsm/link/buffer.h"

#define DSM_MAX_MESSAGE (64 * 1024)
/* The most parts that dsm_link_output() returns. */
#define DSM_LINK_PARTS (DSM_LANE_COUNT + 1)
/* This many ticks in a row with no input make a link silent. */
#define DSM_LINK_SILENT_TICKS 3

typedef enum DsmFrameType {
    DSM_FRAME_MESSAGE,
    /* Also the heartbeat. */
    DSM_FRAME_ACK,
    /* Follows the last message. */
    DSM_FRAME_GOODBYE,
    /* Answers a goodbye. */
    DSM_FRAME_FAREWELL,
} DsmFrameType;

/* Followed by @size bytes, and zeros up to a multiple of 8. */
typedef struct DsmFrame {
    uint32_t size;
    uint8_t type;
    uint8_t lane;
    /* Counts the lane's messages, and wraps. */
    uint16_t number;
    /* The number that the sender expects next on each lane. */
    uint16_t acks[DSM_LANE_COUNT];
    int64_t time;
} DsmFrame;

G_STATIC_ASSERT(sizeof(DsmFrame) == 24);

typedef struct DsmLinkLane {
    /* Frames, from the oldest that is not acknowledged. */
    DsmBuffer queue;
    /* How many of those bytes the present connection has been given. */
    size_t in_flight;
    /* A frame may start while @in_flight is less than this. */
    uint32_t window;
    uint16_t oldest;
    /* The first number that no connection has been given. */
    uint16_t unsent;
    uint16_t next;

    uint16_t expected;
    /* Bytes received since the last acknowledgement. */
    uint32_t owed;
} DsmLinkLane;

typedef struct DsmLink {
    DsmLinkLane lanes[DSM_LANE_COUNT];
    DsmFrame control;
    bool ack_due;
    bool leaving;
    bool goodbye_sent;
    bool farewell_due;
    bool spoke;
    unsigned silent_ticks;
    uint64_t messages_sent;
    uint64_t messages_received;
    uint64_t bytes_sent;
    uint64_t bytes_received;
} DsmLink;

typedef enum DsmInputKind {
    /* Not a whole frame yet. */
    DSM_INPUT_SHORT,
    /* An acknowledgement or a duplicate. */
    DSM_INPUT_NOTHING,
    DSM_INPUT_MESSAGE,
    /* The link has ended in good order. Write what output is left. */
    DSM_INPUT_CLOSED,
    DSM_INPUT_INVALID,
} DsmInputKind;

typedef struct DsmInput {
    DsmInputKind kind;
    /* How many bytes were used up. */
    size_t length;
    /* A message: its bytes follow the frame. */
    const DsmFrame *frame;
    /* Invalid input: what is wrong with it. */
    const char *problem;
} DsmInput;

/* The lanes' windows in bytes. They are part of the wire version. */
extern const uint32_t dsm_link_windows[DSM_LANE_COUNT];

/* Both ends must have the same @windows. */
void dsm_link_init(DsmLink *link, const uint32_t windows[DSM_LANE_COUNT]);
/* Drops all messages. The counters stay. */
void dsm_link_clear(DsmLink *link);

/* A new connection replaces the last: what is unacknowledged goes again. */
void dsm_link_restart(DsmLink *link);

/* Copies a message of at most DSM_MAX_MESSAGE bytes, unless it is leaving. */
void dsm_link_send(DsmLink *link, DsmLane lane, int64_t time,
                   const struct iovec *parts, unsigned count);
/* Says goodbye after the messages so far. */
void dsm_link_leave(DsmLink *link);

/*
 * Returns how many @parts to write next, or 0. They are valid until the next
 * call on @link, and all of them must go out before any later output. Asking
 * only when the connection has room is what lets urgent lanes overtake.
 */
unsigned dsm_link_output(DsmLink *link, struct iovec parts[DSM_LINK_PARTS]);

/* Takes the first frame of @data, which is 8-byte aligned and untrusted. */
DsmInput dsm_link_input(DsmLink *link, const void *data, size_t size);

/* One heartbeat period has passed. */
void dsm_link_tick(DsmLink *link);
bool dsm_link_is_silent(const DsmLink *link);

#endif
