/*
 * All the links of one node: authenticated, ordered per lane, and exactly once
 * for as long as both ends live, whatever happens to their connections.
 *
 * Node 0 dials each worker and thereby gives it its id; workers then dial each
 * other. The mesh does its work on the loop's thread.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef DSM_LINK_MESH_H
#define DSM_LINK_MESH_H

#include <sys/uio.h>

#include "dsm/link/address.h"
#include "dsm/link/key.h"
#include "dsm/link/link.h"
#include "dsm/loop.h"

typedef struct DsmMesh DsmMesh;

typedef enum DsmLinkState {
    DSM_LINK_UP,
    /* Silent or cut. Messages are kept, and sent when it is up again. */
    DSM_LINK_RECONNECTING,
    /* Final: the peer's process is gone, or the peer broke the protocol. */
    DSM_LINK_LOST,
    /* Final: the peer said goodbye with dsm_mesh_close(). */
    DSM_LINK_CLOSED,
} DsmLinkState;

/* No lock of the mesh is held during a callback: each may send. */
typedef struct DsmMeshOps {
    /*
     * Loop thread. @data is 8-byte aligned, and valid during the call. @time
     * is what the sender's @clock said in dsm_mesh_send(). Returns false for
     * a malformed message, which loses the link.
     */
    bool (*receive)(void *opaque, DsmNode from, DsmLane lane, int64_t time,
                    const void *data, size_t size);
    /* Loop thread. DSM_LINK_UP comes before a link's first message. */
    void (*link_changed)(void *opaque, DsmNode node, DsmLinkState state,
                         const char *reason);
    /*
     * Loop thread, on a worker. Node 0 has authenticated, and this is node
     * @self of its guest from now on. Called once, before any other callback
     * but @turned_away.
     */
    void (*joined)(void *opaque, DsmNode self);
    /* Loop thread. A caller failed the handshake; the mesh listens on. */
    void (*turned_away)(void *opaque, const char *reason);
    /* The thread that sends. */
    int64_t (*clock)(void *opaque);
} DsmMeshOps;

typedef struct DsmMeshConfig {
    /* NULL on node 0. */
    const DsmAddress *listen;
    /* Node 0 only: names the guest. Workers learn it in the handshake. */
    uint8_t uuid[16];
    /*
     * May be NULL if only unix sockets are used, where the kernel vouches that
     * the peer is this user or root. A node that has a key demands it.
     */
    const DsmKey *key;
    /* A tcp: or rdma: link is encrypted unless both ends turn this off. */
    bool encrypt;
} DsmMeshConfig;

typedef struct DsmMeshStats {
    uint64_t messages_sent;
    uint64_t messages_received;
    uint64_t bytes_sent;
    uint64_t bytes_received;
    uint64_t reconnects;
} DsmMeshStats;

/* Copies @config. A worker listens from here on. Before the loop starts. */
DsmMesh *dsm_mesh_new(DsmLoop *loop, const DsmMeshConfig *config,
                      const DsmMeshOps *ops, void *opaque, GError **error);

/*
 * Makes the link to @node, and blocks until it is up. A peer that is not
 * listening yet is tried again for @timeout; one that answers with a wrong
 * key, or that serves another guest, fails at once. Of two nodes, one calls
 * this. Any thread but the loop's.
 */
bool dsm_mesh_connect(DsmMesh *mesh, DsmNode node, const DsmAddress *address,
                      int64_t timeout, GError **error);

/*
 * Copies a message of at most DSM_MAX_MESSAGE bytes, and writes it out on the
 * calling thread if it can. Never blocks. Does nothing if there is no link to
 * @node, or if that link's state is final. Any thread. @parts are read under
 * the link's lock, so they must not lie in memory that faults into the DSM.
 */
void dsm_mesh_send(DsmMesh *mesh, DsmNode node, DsmLane lane,
                   const struct iovec *parts, unsigned count);

/*
 * The bytes that wait for credit or room. Since sending never refuses, a
 * sender that has no bound of its own should pause on this. Any thread.
 */
size_t dsm_mesh_backlog(DsmMesh *mesh, DsmNode node, DsmLane lane);

/* Breaks the present connection, as a network might. It heals. Any thread. */
void dsm_mesh_cut(DsmMesh *mesh, DsmNode node);

/* Loses the link soon, and turns the peer away from then on. Any thread. */
void dsm_mesh_fence(DsmMesh *mesh, DsmNode node);

/*
 * Between these, what the loop's thread sends is gathered into as few writes
 * as can be. They nest, and a batch of @receive calls has them around it.
 * Loop thread.
 */
void dsm_mesh_cork(DsmMesh *mesh);
void dsm_mesh_uncork(DsmMesh *mesh);

/* Any thread. */
void dsm_mesh_get_stats(DsmMesh *mesh, DsmMeshStats *stats);

/*
 * Stops listening, delivers what was sent, and says goodbye on every link.
 * Returns within @timeout. From its start, @link_changed is not called and
 * new messages are dropped. Any thread but the loop's.
 */
void dsm_mesh_close(DsmMesh *mesh, int64_t timeout);

/* After the loop has stopped. */
void dsm_mesh_free(DsmMesh *mesh);

#endif
