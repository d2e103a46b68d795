/*
 * What must hold of every page after every step, and how a failure is told.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef TESTS_SIM_CHECK_H
#define TESTS_SIM_CHECK_H

#include "dsm/protocol/message.h"

/* One node's copy of a page. */
typedef struct SimCopy {
    /* What the protocol's actions have made of it. 0 is a page of zeros. */
    uint32_t value;
    uint8_t state;
    uint8_t filled;
    uint8_t pins;
    /* What the protocol says of it. */
    uint8_t keeper;
    uint64_t version;
} SimCopy;

/* What no single node knows of a page. Starts as zeros. */
typedef struct SimTruth {
    uint32_t last_write;
    /* The last grant of Modified that was sent, until it has taken effect. */
    uint32_t granted_to;
    uint64_t granted_version;
} SimTruth;

void check_sent(SimTruth *truth, DsmNode from, DsmNode to,
                const DsmMessage *message);
/* @copies has an entry for each of @nodes. */
void check_page(SimTruth *truth, DsmPage page, const SimCopy *copies,
                unsigned nodes);

/* Prints the message and calls @sim_explain. Exits with 1, or as below. */
G_GNUC_NORETURN G_GNUC_PRINTF(1, 2) void sim_fail(const char *format, ...);
extern void (*sim_explain)(void);
/* If set, a failure whose message has these words exits with 0. */
extern const char *sim_expected;

#define sim_check(condition, ...) do { \
    if (G_UNLIKELY(!(condition))) { \
        sim_fail(__VA_ARGS__); \
    } \
} while (0)

/* The result is valid until the next call. */
const char *sim_describe(DsmNode from, DsmNode to, const DsmMessage *message);

#endif
