/*
 * Nodes for the tests of the mesh, in this process or in one of their own.
 * Each checks every message that it gets, and records what its links do.
 *
 * RDMA is tested where DSM_TEST_RDMA is the IP address of an RDMA interface.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef TESTS_MESH_RIG_H
#define TESTS_MESH_RIG_H

#include <stdio.h>

#include "dsm/link/mesh-private.h"

#define RIG_NODES 16
#define RIG_FLOWS 8
#define RIG_TIMEOUT (60 * DSM_SECOND)
/* Every message is filled with this, so that it can be spotted on a wire. */
#define RIG_MARK "plain text"

/* How a test's nodes are linked. */
typedef struct Variant {
    const char *name;
    DsmTransport transport;
    const DsmKey *key;
    bool encrypt;
} Variant;

extern const DsmKey rig_key;

typedef struct Node {
    DsmLoop *loop;
    DsmMesh *mesh;
    /* A worker's. */
    DsmAddress address;
    /* Each flow is for one thread. */
    uint32_t sent[RIG_NODES][DSM_LANE_COUNT][RIG_FLOWS];

    /* Covers what follows. */
    GMutex lock;
    GCond changed;
    /* Sends every message back, or calls every one malformed. */
    bool echoes;
    bool objects;
    /* Its loop is blocked. */
    bool paused;
    bool resume;
    /* -1 until they are known. */
    int self;
    int state[RIG_NODES];
    unsigned changes[RIG_NODES];
    unsigned turned_away;
    /* From the last link_changed() or turned_away(). */
    char reason[256];
    unsigned received;
    /* How many bulk messages came before the last message of another lane. */
    unsigned bulk_before;
    uint32_t expected[RIG_NODES][DSM_LANE_COUNT][RIG_FLOWS];
} Node;

#define WAIT_FOR(node, condition) do { \
    int64_t deadline_ = g_get_monotonic_time() + RIG_TIMEOUT / DSM_US; \
    g_mutex_lock(&(node)->lock); \
    while (!(condition)) { \
        if (!g_cond_wait_until(&(node)->changed, &(node)->lock, deadline_)) { \
            g_error("%s: timed out on %s", G_STRLOC, #condition); \
        } \
    } \
    g_mutex_unlock(&(node)->lock); \
} while (0)

/* Call first. In a child's process it does not return. */
void rig_init(int *argc, char ***argv);
/*
 * Adds a test for each variant whose name matches the glob @names, or with
 * NULL, for one variant of each transport.
 */
void rig_add(const char *path, const char *names,
             void (*test)(const Variant *variant));

/* An address that is free to listen on. */
DsmAddress rig_address(DsmTransport transport);
DsmAddress rig_parse(const char *text);
/* Asserts that *@error is one line that holds @words, and clears it. */
void rig_expect_error(GError **error, const char *words);

/* A worker, or with no @listen a node 0. All guests have the same UUID. */
Node *node_try(const Variant *variant, const DsmAddress *listen,
               GError **error);
Node *node_zero(const Variant *variant);
Node *node_worker(const Variant *variant);
/* Says no goodbye. */
void node_free(Node *node);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Node, node_free)

void node_connect(Node *node, DsmNode id, const DsmAddress *address);
/* Sends the next message of a flow. @size is at least 8. */
void node_send(Node *node, DsmNode to, DsmLane lane, unsigned flow,
               size_t size);
void node_pause(Node *node);
void node_resume(Node *node);

/* A node that echoes, in a process of its own. */
typedef struct Child {
    GPid pid;
    int commands;
    FILE *answers;
    DsmAddress address;
} Child;

Child *child_start(const Variant *variant, bool worker);
void child_connect(Child *child, DsmNode id, const DsmAddress *address);
/* With SIGKILL. Frees @child. */
void child_kill(Child *child);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Child, child_kill)

#endif
