/*
 * Nodes with coherent memory, all in this process. Each has its own loop,
 * userfaultfd and view of a region, and they share only unix sockets.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef TESTS_COHERENCE_RIG_H
#define TESTS_COHERENCE_RIG_H

#include "dsm/coherence.h"

#define NODES 3
/* Each node in turn is the home of this many pages. */
#define EXTENT 64
#define PAGES (NODES * EXTENT)
#define REGION_SIZE (PAGES * DSM_PAGE_SIZE)

typedef struct Node {
    DsmNode id;
    DsmLoop *loop;
    DsmMesh *mesh;
    DsmCoherence *coherence;
    char *view;
    /* Atomic. */
    int joined;
    int losses[PAGES];
} Node;

extern Node nodes[NODES];
/* The id of the last region that was added. */
extern uint32_t region;

/* Adds a test that starts with linked nodes, and with a region if so asked. */
void rig_add(const char *path, bool with_region, void (*test)(void));

/* Of the next region, on @node. */
DsmRegionConfig rig_region_config(Node *node);
/* On every node. With @keep_content, node 0 is the home of all of it. */
void rig_add_region(bool keep_content);

/* Runs @func in a thread for each node. */
void rig_start_threads(GThread *threads[NODES], GThreadFunc func);
void rig_join_threads(GThread *threads[NODES]);

DsmProtocolStats stats_of(Node *node);

/* The alarm that each test starts with is the time-out. */
#define WAIT_UNTIL(condition) do { \
    while (!(condition)) { \
        g_usleep(100); \
    } \
} while (0)

static inline uint64_t *word_of(Node *node, unsigned page)
{
    return (uint64_t *)(node->view + page * DSM_PAGE_SIZE);
}

static inline uint64_t load(Node *node, unsigned page)
{
    return __atomic_load_n(word_of(node, page), __ATOMIC_RELAXED);
}

static inline void store(Node *node, unsigned page, uint64_t value)
{
    __atomic_store_n(word_of(node, page), value, __ATOMIC_RELAXED);
}

static inline void increment(Node *node, unsigned page)
{
    __atomic_fetch_add(word_of(node, page), 1, __ATOMIC_RELAXED);
}

#endif
