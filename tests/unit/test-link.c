/*
 * The link's state machine alone: two ends, with buffers for a connection.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <string.h>

#include "dsm/link/link.h"

#define FRAME sizeof(DsmFrame)

typedef struct End {
    DsmLink link;
    /* Written by this end, and on the way. */
    DsmBuffer wire;
    DsmBuffer input;
    /* A message's time is its number, and its bytes follow from that. */
    int64_t sent[DSM_LANE_COUNT];
    int64_t received[DSM_LANE_COUNT];
    unsigned empty_frames;
    bool closed;
} End;

typedef struct Ends {
    End a;
    End b;
} Ends;

static const uint32_t tiny_windows[DSM_LANE_COUNT] = { 1, 100, 300, 1000 };

static void set_up(Ends *e, const void *windows)
{
    dsm_link_init(&e->a.link, windows);
    dsm_link_init(&e->b.link, windows);
}

static void lose_connection(End *end)
{
    dsm_buffer_clear(&end->wire);
    dsm_buffer_clear(&end->input);
    dsm_link_restart(&end->link);
}

static void cut(Ends *e)
{
    lose_connection(&e->a);
    lose_connection(&e->b);
}

static void tear_down(Ends *e, const void *windows)
{
    cut(e);
    dsm_link_clear(&e->a.link);
    dsm_link_clear(&e->b.link);
}

static void submit(End *end, DsmLane lane, size_t size)
{
    static uint8_t bytes[DSM_MAX_MESSAGE];
    int64_t number = end->sent[lane]++;

    memset(bytes, number, size);
    dsm_link_send(&end->link, lane, number, &(struct iovec) { bytes, size }, 1);
}

static bool transmit(End *end)
{
    struct iovec parts[DSM_LINK_PARTS];
    unsigned count = dsm_link_output(&end->link, parts);

    dsm_buffer_append(&end->wire, parts, count, 0);
    return count;
}

static void check_message(End *end, const DsmFrame *frame)
{
    const uint8_t *bytes = (const uint8_t *)(frame + 1);

    g_assert_cmpint(frame->time, ==, end->received[frame->lane]++);
    for (size_t i = 0; i < (frame->size + 7) / 8 * 8; i++) {
        g_assert_cmpuint(bytes[i], ==, i < frame->size ? frame->time % 256 : 0);
    }
}

static void deliver(End *from, End *to, size_t limit)
{
    struct iovec part = {
        dsm_buffer_data(&from->wire), MIN(from->wire.size, limit)
    };

    dsm_buffer_append(&to->input, &part, 1, 0);
    dsm_buffer_drop(&from->wire, part.iov_len);
    while (!to->closed) {
        DsmInput input = dsm_link_input(&to->link, dsm_buffer_data(&to->input),
                                        to->input.size);

        g_assert_cmpstr(input.problem, ==, NULL);
        if (input.kind == DSM_INPUT_SHORT) {
            break;
        }
        if (input.kind == DSM_INPUT_MESSAGE) {
            check_message(to, input.frame);
        }
        to->empty_frames += input.kind == DSM_INPUT_NOTHING;
        to->closed = input.kind == DSM_INPUT_CLOSED;
        dsm_buffer_drop(&to->input, input.length);
    }
}

static bool pass(End *from, End *to)
{
    bool busy = transmit(from) || from->wire.size;

    deliver(from, to, SIZE_MAX);
    return busy;
}

static void settle(Ends *e)
{
    while (pass(&e->a, &e->b) + pass(&e->b, &e->a)) {
        continue;
    }
    g_assert_cmpmem(e->a.sent, sizeof(e->a.sent),
                    e->b.received, sizeof(e->b.received));
    g_assert_cmpmem(e->b.sent, sizeof(e->b.sent),
                    e->a.received, sizeof(e->a.received));
}

/* Long enough for the numbers to wrap. */
static void test_ping_pong(Ends *e, const void *windows)
{
    const void *memory = NULL;

    for (int i = 0; i < 70000; i++) {
        submit(&e->a, DSM_LANE_REQUEST, 32);
        pass(&e->a, &e->b);
        submit(&e->b, DSM_LANE_REPLY, 40);
        pass(&e->b, &e->a);
        memory = memory ?: e->b.link.lanes[DSM_LANE_REPLY].queue.memory;
    }
    settle(e);
    g_assert_cmpuint(e->a.empty_frames + e->b.empty_frames, ==, 0);
    g_assert_cmpuint(e->a.link.lanes[DSM_LANE_REQUEST].queue.size, ==, 0);
    g_assert_true(memory == e->b.link.lanes[DSM_LANE_REPLY].queue.memory);
}

static void test_random(Ends *e, const void *windows)
{
    for (int step = 0; step < 300000; step++) {
        bool forth = g_test_rand_bit();
        End *from = forth ? &e->a : &e->b, *to = forth ? &e->b : &e->a;
        int dice = g_test_rand_int_range(0, 1000);

        if (dice < 400) {
            submit(from, dice % DSM_LANE_COUNT, g_test_rand_int_range(0, 200));
        } else if (dice < 650) {
            transmit(from);
        } else if (dice < 985) {
            deliver(from, to, g_test_rand_int_range(0, 2000));
        } else if (dice < 990) {
            dsm_link_tick(&from->link);
        } else if (dice < 999) {
            cut(e);
        } else {
            settle(e);
        }
    }
    settle(e);
}

/* As many messages as can be in flight come twice. */
static void test_full_replay(Ends *e, const void *windows)
{
    for (int i = 0; i < 100000; i++) {
        submit(&e->a, DSM_LANE_REPLY, 0);
    }
    for (int i = 0; i < 2; i++) {
        while (pass(&e->a, &e->b)) {
            continue;
        }
        cut(e);
    }
    g_assert_cmpuint(e->b.empty_frames, >=,
                     dsm_link_windows[DSM_LANE_REPLY] / FRAME);
    settle(e);
}

static void test_credits(Ends *e, const void *windows)
{
    for (int i = 0; i < 1000; i++) {
        submit(&e->a, DSM_LANE_BULK, 4096 - FRAME);
    }
    while (transmit(&e->a)) {
        continue;
    }
    g_assert_cmpuint(e->a.wire.size, ==, dsm_link_windows[DSM_LANE_BULK]);

    submit(&e->a, DSM_LANE_REPLY, 4096);
    pass(&e->a, &e->b);
    g_assert_cmpint(e->b.received[DSM_LANE_REPLY], ==, 1);
    settle(e);
}

static void test_priority(Ends *e, const void *windows)
{
    submit(&e->a, DSM_LANE_BULK, DSM_MAX_MESSAGE);
    submit(&e->a, DSM_LANE_REPLY, 8);
    transmit(&e->a);
    deliver(&e->a, &e->b, FRAME + 8);
    g_assert_cmpint(e->b.received[DSM_LANE_REPLY], ==, 1);
    settle(e);
}

static void test_goodbye(Ends *e, const void *windows)
{
    for (int i = 0; i < 100; i++) {
        submit(&e->a, i % DSM_LANE_COUNT, 50);
    }
    dsm_link_leave(&e->a.link);
    dsm_link_send(&e->a.link, DSM_LANE_IO, 0, NULL, 0);
    while (!e->a.link.goodbye_sent) {
        pass(&e->a, &e->b);
        pass(&e->b, &e->a);
        transmit(&e->a);
    }
    cut(e);
    settle(e);
    g_assert_true(e->a.closed && e->b.closed);
}

static void test_heartbeat(Ends *e, const void *windows)
{
    submit(&e->a, DSM_LANE_IO, 8);
    settle(e);
    for (int i = 0; i < 10; i++) {
        dsm_link_tick(&e->a.link);
        dsm_link_tick(&e->b.link);
        g_assert_false(dsm_link_is_silent(&e->a.link));
        g_assert_false(dsm_link_is_silent(&e->b.link));
        settle(e);
    }
    g_assert_cmpuint(e->a.empty_frames, ==, 10);
    g_assert_cmpuint(e->b.empty_frames, ==, 9);
    g_assert_cmpuint(e->a.link.lanes[DSM_LANE_IO].queue.size, ==, 0);

    for (int i = 0; i <= DSM_LINK_SILENT_TICKS; i++) {
        g_assert_false(dsm_link_is_silent(&e->a.link));
        dsm_link_tick(&e->a.link);
    }
    g_assert_true(dsm_link_is_silent(&e->a.link));
    dsm_link_tick(&e->b.link);
    settle(e);
    g_assert_false(dsm_link_is_silent(&e->a.link));
}

static void expect_invalid(End *end, const DsmFrame *frame, const char *words)
{
    DsmInput input = dsm_link_input(&end->link, frame, FRAME);

    g_assert_cmpint(input.kind, ==, DSM_INPUT_INVALID);
    g_assert_nonnull(strstr(input.problem, words));
}

static void test_invalid(Ends *e, const void *windows)
{
    static const struct {
        DsmFrame frame;
        const char *words;
    } cases[] = {
        { { .type = DSM_FRAME_FAREWELL + 1 }, "unknown" },
        { { .lane = DSM_LANE_COUNT }, "unknown" },
        { { .size = DSM_MAX_MESSAGE + 1 }, "too large" },
        { { .size = UINT32_MAX }, "too large" },
        { { .number = 1 }, "out of order" },
        { { .acks[DSM_LANE_IO] = 1 }, "not in flight" },
        { { .acks[DSM_LANE_BULK] = UINT16_MAX }, "not in flight" },
        { { .type = DSM_FRAME_ACK, .size = 8 }, "payload" },
        { { .type = DSM_FRAME_FAREWELL }, "not said" },
    };

    /* Queued is not sent. */
    submit(&e->b, DSM_LANE_IO, 8);
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        expect_invalid(&e->b, &cases[i].frame, cases[i].words);
    }
    submit(&e->a, DSM_LANE_REQUEST, 0);
    pass(&e->a, &e->b);
    expect_invalid(&e->b, &(DsmFrame) { .number = 1 }, "credit");
}

static void add(const char *path, const void *windows,
                void (*test)(Ends *e, const void *windows))
{
    g_test_add(path, Ends, windows, set_up, test, tear_down);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    add("/link/ping-pong", dsm_link_windows, test_ping_pong);
    add("/link/random", dsm_link_windows, test_random);
    add("/link/random-tiny-windows", tiny_windows, test_random);
    add("/link/full-replay", dsm_link_windows, test_full_replay);
    add("/link/credits", dsm_link_windows, test_credits);
    add("/link/priority", dsm_link_windows, test_priority);
    add("/link/goodbye", tiny_windows, test_goodbye);
    add("/link/heartbeat", dsm_link_windows, test_heartbeat);
    add("/link/invalid", tiny_windows, test_invalid);
    return g_test_run();
}
