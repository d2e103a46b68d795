/*
 * Frames from a peer, among all that a link's own user may do.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "dsm/link/link.h"
#include "tests/fuzz/fuzz.h"

static uint8_t scratch[DSM_MAX_MESSAGE];

/* Returns false when the link has ended. */
static bool feed(DsmLink *link, const void *bytes, size_t size)
{
    /* Of the exact size, so that reading beyond it is seen. */
    g_autofree uint8_t *data = g_memdup2(bytes, size);
    size_t done = 0;
    DsmInput input;

    do {
        input = dsm_link_input(link, data + done, size - done);
        done += input.length;
        g_assert(done <= size);
        g_assert((input.kind == DSM_INPUT_INVALID) == !!input.problem);
        if (input.kind == DSM_INPUT_MESSAGE) {
            g_assert(input.frame->lane < DSM_LANE_COUNT);
            memcpy(scratch, input.frame + 1, input.frame->size);
        }
    } while (input.kind == DSM_INPUT_MESSAGE ||
             input.kind == DSM_INPUT_NOTHING);
    return input.kind == DSM_INPUT_SHORT;
}

static bool feed_damaged_frame(DsmLink *link, Fuzz *fuzz)
{
    DsmLane lane = fuzz_byte(fuzz) % DSM_LANE_COUNT;
    struct {
        DsmFrame frame;
        uint8_t payload[256];
    } all = { { .lane = lane, .number = link->lanes[lane].expected } };

    for (int i = 0; i < DSM_LANE_COUNT; i++) {
        all.frame.acks[i] = link->lanes[i].oldest;
    }
    fuzz_damage(fuzz, &all.frame, sizeof(all.frame));
    return feed(link, &all, MIN(sizeof(all), sizeof(all.frame) +
                                             (all.frame.size + 7ull) / 8 * 8));
}

static void drain(DsmLink *link)
{
    struct iovec parts[DSM_LINK_PARTS];
    unsigned count = dsm_link_output(link, parts);

    dsm_iov_copy(scratch, sizeof(scratch), parts, count, 0);
}

static bool step(DsmLink *link, Fuzz *fuzz)
{
    uint8_t choice = fuzz_byte(fuzz);

    switch (choice % 8) {
    case 0:
        dsm_link_send(link, choice / 8 % DSM_LANE_COUNT, 0,
                      &(struct iovec) { scratch, fuzz_byte(fuzz) * 5 }, 1);
        return true;
    case 1:
        drain(link);
        return true;
    case 2:
        dsm_link_restart(link);
        return true;
    case 3:
        dsm_link_tick(link);
        return true;
    case 4:
        dsm_link_leave(link);
        return true;
    case 5:
        return !fuzz->size || feed(link, fuzz->data, fuzz->size);
    default:
        return feed_damaged_frame(link, fuzz);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    /* Small, so that a short input can use them up. */
    static const uint32_t windows[DSM_LANE_COUNT] = { 1, 64, 512, 4096 };
    Fuzz fuzz = { data, size };
    DsmLink link;

    dsm_link_init(&link, windows);
    while (fuzz.size && step(&link, &fuzz)) {
        continue;
    }
    drain(&link);
    dsm_link_clear(&link);
    return 0;
}
