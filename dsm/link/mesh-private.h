/*
 * What the parts of the mesh share: mesh.c (the interface and who may join),
 * connect.c (new links), call.c (a connection until its hellos are through)
 * and peer.c (a link from then on). All is for the loop's thread unless it
 * says otherwise.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef DSM_LINK_MESH_PRIVATE_H
#define DSM_LINK_MESH_PRIVATE_H

#include "dsm/link/channel.h"
#include "dsm/link/hello.h"
#include "dsm/link/mesh.h"

#define DSM_CALL_TIMEOUT (5 * DSM_SECOND)
/* Callers that have not got through their handshake. */
#define DSM_MAX_CALLERS 16

typedef struct DsmCall DsmCall;

typedef struct DsmPeer {
    DsmMesh *mesh;
    DsmNode node;
    uint64_t incarnation;
    /* This end made the link, and remakes it. The other end only probes. */
    bool dials;
    DsmEndpoint endpoint;
    DsmLinkState state;
    /* It has had a connection. */
    bool attached;
    DsmCall *call;
    DsmTimer redial;
    int64_t backoff;
    /* In the mesh's @corked. */
    bool corked;

    /* Covers what follows. Only the loop's thread changes the last three. */
    GMutex lock;
    DsmLink link;
    DsmChannel *channel;
    bool ended;
    uint64_t reconnects;
} DsmPeer;

struct DsmMesh {
    DsmLoop *loop;
    DsmMeshOps ops;
    void *opaque;
    DsmCredentials *credentials;
    bool keyed;
    bool encrypt;
    uint64_t incarnation;

    /* Whether @self and @uuid are known. */
    bool joined;
    DsmNode self;
    uint8_t uuid[16];
    uint64_t epoch;
    bool closing;

    GPtrArray *listeners;
    GQueue dialled;
    /* Oldest first. */
    GQueue callers;
    DsmTimer heartbeat;
    /* Each is set once, atomically, and lives as long as the mesh. */
    DsmPeer *peers[DSM_MAX_NODES];
    /* Atomic: dsm_mesh_connect() is at work on this node. */
    int connecting[DSM_MAX_NODES];

    unsigned cork_depth;
    unsigned corked_count;
    DsmPeer *corked[DSM_MAX_NODES];

    /* For threads that wait for the loop's. */
    GMutex lock;
    GCond changed;
    unsigned live_links;
};

/* mesh.c */

/* Fails for an address that needs a key, if there is none. Blocks. */
GArray *dsm_mesh_resolve(DsmMesh *mesh, const DsmAddress *address,
                         GError **error);
/* A hello to @node, with all that the mesh knows filled in. */
DsmHello dsm_mesh_make_hello(DsmMesh *mesh, DsmNode node);
/* Changes a connection's @local end into a place where this node listens. */
bool dsm_mesh_find_callback(DsmMesh *mesh, DsmEndpoint *local, GError **error);
/* Changes nothing. @hello is well formed. */
DsmVerdict dsm_mesh_judge(DsmMesh *mesh, const DsmHello *hello);
/* Takes over the @channel of a caller that has been welcomed. */
void dsm_mesh_admit(DsmMesh *mesh, DsmChannel *channel, const DsmHello *hello);
void dsm_mesh_count_links(DsmMesh *mesh, int change);

/* call.c */

/* Gets a @channel and its @answer, or an @error. The call is gone by then. */
typedef void DsmCallFunc(void *opaque, DsmChannel *channel,
                         const DsmHello *answer, const GError *error);

/* Calls @done later and once, unless it fails here or is cancelled. */
DsmCall *dsm_call_dial(DsmMesh *mesh, const DsmEndpoint *remote,
                       const DsmHello *hello, int64_t timeout,
                       DsmCallFunc *done, void *opaque, GError **error);
/* A DsmAcceptFunc, whose @opaque is the mesh. */
void dsm_call_accept(void *opaque, DsmStream *stream, const GError *error);
void dsm_call_cancel(DsmCall *call);
/* Fails every call of @mesh. */
void dsm_call_abort_all(DsmMesh *mesh);

/* peer.c */

/* Adds a link to the sender of @hello. It is up once it is given a channel. */
DsmPeer *dsm_peer_new(DsmMesh *mesh, const DsmHello *hello,
                      const DsmEndpoint *endpoint, bool dials);
void dsm_peer_free(DsmPeer *peer);
/* Takes over @channel, in place of any other. @hello is the peer's. */
void dsm_peer_attach(DsmPeer *peer, DsmChannel *channel, const DsmHello *hello);
void dsm_peer_tick(DsmPeer *peer);
/* Drops the connection, and loses the link unless its state is final. */
void dsm_peer_lose(DsmPeer *peer, const char *reason);
/* Writes what there is room for. Any thread, with @peer->lock held. */
void dsm_peer_flush_locked(DsmPeer *peer);
/* Flushes when the cork comes out. */
void dsm_peer_flush_later(DsmPeer *peer);

#endif
