/*
 * Numbering, acknowledgements, replay and credits.
 *
 * A message is handed over as soon as it arrives, so its acknowledgement also
 * returns its credit. Every frame acknowledges all lanes.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <string.h>

#include "dsm/link/link.h"

#define KIB 1024
/* Keeps fewer than 2^15 messages in flight, so that numbers may wrap. */
#define MAX_WINDOW (512 * KIB)
/* What one lane may add to one output, so that no lane starves another. */
#define QUANTUM (64 * KIB)
/* A drained queue that a burst has made larger than this is freed. */
#define KEPT_CAPACITY (256 * KIB)

G_STATIC_ASSERT(MAX_WINDOW / sizeof(DsmFrame) < INT16_MAX);

const uint32_t dsm_link_windows[DSM_LANE_COUNT] = {
    [DSM_LANE_REQUEST] = 256 * KIB,
    [DSM_LANE_REPLY] = 512 * KIB,
    [DSM_LANE_IO] = 256 * KIB,
    /* Small: a demand page can find this much ahead of it on the wire. */
    [DSM_LANE_BULK] = 128 * KIB,
};

static size_t frame_length(size_t size)
{
    return sizeof(DsmFrame) + (size + 7) / 8 * 8;
}

static DsmFrame *frame_at(DsmLinkLane *lane, size_t offset)
{
    return (DsmFrame *)(dsm_buffer_data(&lane->queue) + offset);
}

void dsm_link_init(DsmLink *link, const uint32_t windows[DSM_LANE_COUNT])
{
    *link = (DsmLink) { 0 };
    for (int i = 0; i < DSM_LANE_COUNT; i++) {
        g_assert(windows[i] && windows[i] <= MAX_WINDOW);
        link->lanes[i].window = windows[i];
    }
}

void dsm_link_clear(DsmLink *link)
{
    for (int i = 0; i < DSM_LANE_COUNT; i++) {
        DsmLinkLane *lane = &link->lanes[i];

        dsm_buffer_clear(&lane->queue);
        lane->in_flight = 0;
        lane->oldest = lane->unsent = lane->next;
    }
}

void dsm_link_restart(DsmLink *link)
{
    for (int i = 0; i < DSM_LANE_COUNT; i++) {
        link->lanes[i].in_flight = 0;
    }
    /* The last acknowledgement may have gone down with the connection. */
    link->ack_due = true;
    link->goodbye_sent = false;
    link->silent_ticks = 0;
}

void dsm_link_send(DsmLink *link, DsmLane index, int64_t time,
                   const struct iovec *parts, unsigned count)
{
    DsmLinkLane *lane = &link->lanes[index];
    size_t size = dsm_iov_size(parts, count);
    size_t length = frame_length(size);
    DsmFrame *frame;

    g_assert(index < DSM_LANE_COUNT && size <= DSM_MAX_MESSAGE);
    if (link->leaving) {
        return;
    }
    frame = dsm_buffer_reserve(&lane->queue, length);
    memset((void *)frame + length - 8, 0, 8);
    *frame = (DsmFrame) {
        .size = size,
        .type = DSM_FRAME_MESSAGE,
        .lane = index,
        .number = lane->next++,
        .time = time,
    };
    dsm_iov_copy(frame + 1, size, parts, count, 0);
    lane->queue.size += length;
    link->messages_sent++;
    link->bytes_sent += size;
}

void dsm_link_leave(DsmLink *link)
{
    link->leaving = true;
}

static void write_acks(DsmLink *link, DsmFrame *frame)
{
    for (int i = 0; i < DSM_LANE_COUNT; i++) {
        frame->acks[i] = link->lanes[i].expected;
        link->lanes[i].owed = 0;
    }
    link->ack_due = false;
}

static bool output_lane(DsmLink *link, DsmLinkLane *lane, struct iovec *part)
{
    size_t start = lane->in_flight;
    size_t limit = MIN(MIN(lane->queue.size, lane->window), start + QUANTUM);

    if (start >= limit) {
        return false;
    }
    while (lane->in_flight < limit) {
        DsmFrame *frame = frame_at(lane, lane->in_flight);

        write_acks(link, frame);
        lane->unsent += frame->number == lane->unsent;
        lane->in_flight += frame_length(frame->size);
    }
    *part = (struct iovec) { frame_at(lane, start), lane->in_flight - start };
    link->spoke = true;
    return true;
}

static bool output_control(DsmLink *link, bool drained, struct iovec *part)
{
    if (link->farewell_due) {
        link->control.type = DSM_FRAME_FAREWELL;
        link->farewell_due = false;
    } else if (link->leaving && drained && !link->goodbye_sent) {
        link->control.type = DSM_FRAME_GOODBYE;
        link->goodbye_sent = true;
    } else if (link->ack_due) {
        link->control.type = DSM_FRAME_ACK;
    } else {
        return false;
    }
    write_acks(link, &link->control);
    *part = (struct iovec) { &link->control, sizeof(link->control) };
    return true;
}

unsigned dsm_link_output(DsmLink *link, struct iovec parts[DSM_LINK_PARTS])
{
    unsigned count = 0;
    bool drained = true;

    for (int i = 0; i < DSM_LANE_COUNT; i++) {
        DsmLinkLane *lane = &link->lanes[i];

        count += output_lane(link, lane, &parts[count]);
        drained &= lane->in_flight == lane->queue.size;
    }
    return count + output_control(link, drained, &parts[count]);
}

/* Every check on a peer's frame is here. Returns what is wrong, or NULL. */
static const char *validate(const DsmLink *link, const DsmFrame *frame)
{
    const DsmLinkLane *lane;
    int16_t ahead;

    if (frame->type > DSM_FRAME_FAREWELL || frame->lane >= DSM_LANE_COUNT) {
        return "a frame of an unknown kind";
    }
    for (int i = 0; i < DSM_LANE_COUNT; i++) {
        lane = &link->lanes[i];
        if ((uint16_t)(frame->acks[i] - lane->oldest) >
            (uint16_t)(lane->unsent - lane->oldest)) {
            return "an acknowledgement of a message that is not in flight";
        }
    }
    if (frame->type == DSM_FRAME_FAREWELL && !link->leaving) {
        return "an answer to a goodbye that was not said";
    }
    if (frame->type != DSM_FRAME_MESSAGE) {
        return frame->size ? "a control frame with a payload" : NULL;
    }
    if (frame->size > DSM_MAX_MESSAGE) {
        return "a message that is too large";
    }
    lane = &link->lanes[frame->lane];
    ahead = frame->number - lane->expected;
    if (ahead > 0) {
        return "a message out of order";
    }
    if (ahead == 0 && lane->owed >= lane->window) {
        return "a message beyond its credit";
    }
    return NULL;
}

static void release(DsmLinkLane *lane, uint16_t ack)
{
    for (; lane->oldest != ack; lane->oldest++) {
        size_t length = frame_length(frame_at(lane, 0)->size);

        dsm_buffer_drop(&lane->queue, length);
        /* After a restart, this can overtake the replay. */
        lane->in_flight -= MIN(lane->in_flight, length);
    }
}

static DsmInputKind take_message(DsmLink *link, const DsmFrame *frame)
{
    DsmLinkLane *lane = &link->lanes[frame->lane];

    if (frame->number != lane->expected) {
        return DSM_INPUT_NOTHING;
    }
    lane->expected++;
    lane->owed += frame_length(frame->size);
    link->ack_due |= lane->owed >= lane->window / 4;
    link->messages_received++;
    link->bytes_received += frame->size;
    return DSM_INPUT_MESSAGE;
}

DsmInput dsm_link_input(DsmLink *link, const void *data, size_t size)
{
    const DsmFrame *frame = data;
    DsmInput input = { .kind = DSM_INPUT_SHORT, .frame = frame };

    if (size) {
        link->silent_ticks = 0;
    }
    if (size < sizeof(*frame)) {
        return input;
    }
    input.problem = validate(link, frame);
    if (input.problem) {
        input.kind = DSM_INPUT_INVALID;
        return input;
    }
    if (size < frame_length(frame->size)) {
        return input;
    }
    input.length = frame_length(frame->size);
    for (int i = 0; i < DSM_LANE_COUNT; i++) {
        release(&link->lanes[i], frame->acks[i]);
    }
    if (frame->type == DSM_FRAME_MESSAGE) {
        input.kind = take_message(link, frame);
    } else if (frame->type == DSM_FRAME_ACK) {
        input.kind = DSM_INPUT_NOTHING;
    } else {
        dsm_link_clear(link);
        link->leaving = link->goodbye_sent = true;
        link->farewell_due = frame->type == DSM_FRAME_GOODBYE;
        input.kind = DSM_INPUT_CLOSED;
    }
    return input;
}

void dsm_link_tick(DsmLink *link)
{
    link->ack_due |= !link->spoke;
    for (int i = 0; i < DSM_LANE_COUNT && !link->spoke; i++) {
        DsmBuffer *queue = &link->lanes[i].queue;

        if (!queue->size && queue->capacity > KEPT_CAPACITY) {
            dsm_buffer_clear(queue);
        }
    }
    link->spoke = false;
    link->silent_ticks += !dsm_link_is_silent(link);
}

bool dsm_link_is_silent(const DsmLink *link)
{
    /* The first tick ends a period that did have input. */
    return link->silent_ticks > DSM_LINK_SILENT_TICKS;
}
