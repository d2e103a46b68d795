/*
 * What every part of the DSM library agrees on.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef DSM_TYPES_H
#define DSM_TYPES_H

#include <glib.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Wire structs are sent as they lie in memory. */
G_STATIC_ASSERT(G_BYTE_ORDER == G_LITTLE_ENDIAN);

#define DSM_MAX_NODES 256
#define DSM_PAGE_BITS 12
#define DSM_PAGE_SIZE (1u << DSM_PAGE_BITS)

/* Durations are in nanoseconds. */
#define DSM_US INT64_C(1000)
#define DSM_MS (1000 * DSM_US)
#define DSM_SECOND (1000 * DSM_MS)
#define DSM_NEVER INT64_MAX

typedef uint16_t DsmNode;

/* The same on every node: a region's id, and a page's index in that region. */
typedef uint64_t DsmPage;

#define DSM_INDEX_BITS 40
#define DSM_MAX_REGIONS (1u << (64 - DSM_INDEX_BITS))

static inline DsmPage dsm_page(uint32_t region, uint64_t index)
{
    return (uint64_t)region << DSM_INDEX_BITS | index;
}

static inline uint32_t dsm_page_region(DsmPage page)
{
    return page >> DSM_INDEX_BITS;
}

static inline uint64_t dsm_page_index(DsmPage page)
{
    return page & ((UINT64_C(1) << DSM_INDEX_BITS) - 1);
}

/* What a node may do with a page. Each state allows more than the last. */
typedef enum DsmState {
    DSM_INVALID,
    DSM_SHARED,
    DSM_MODIFIED,
} DsmState;

/* Order holds within a lane, and not between lanes. */
typedef enum DsmLane {
    DSM_LANE_REQUEST,
    DSM_LANE_REPLY,
    DSM_LANE_IO,
    DSM_LANE_BULK,
    DSM_LANE_COUNT,
} DsmLane;

/* A GError of this domain is one line that names the cause and the remedy. */
#define DSM_ERROR g_quark_from_static_string("dsm")

#endif
