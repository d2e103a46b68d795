/*
 * A link at work: it moves bytes between the state machine and the present
 * connection, and finds a new connection, or proof of death, when that fails.
 *
 * Only the end that made the link makes its later connections, so two of them
 * never cross. The other end dials too, but only to see whether it is refused.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "dsm/link/mesh-private.h"

#define MIN_BACKOFF (2 * DSM_MS)
#define MAX_BACKOFF (250 * DSM_MS)
/* Most cuts have healed by then, and need no probe. */
#define PROBE_DELAY (100 * DSM_MS)

static void report(DsmPeer *peer, DsmLinkState state, const char *reason)
{
    DsmMesh *mesh = peer->mesh;

    if (peer->state != state) {
        peer->state = state;
        if (!mesh->closing) {
            mesh->ops.link_changed(mesh->opaque, peer->node, state, reason);
        }
    }
}

static void replace_channel(DsmPeer *peer, DsmChannel *channel)
{
    DsmChannel *old = peer->channel;

    g_mutex_lock(&peer->lock);
    peer->channel = channel;
    if (channel) {
        dsm_link_restart(&peer->link);
    }
    g_mutex_unlock(&peer->lock);
    g_clear_pointer(&old, dsm_channel_free);
}

static void dial_in(DsmPeer *peer, int64_t delay)
{
    dsm_loop_set_timer(peer->mesh->loop, &peer->redial, dsm_now() + delay);
}

static void stop_dialling(DsmPeer *peer)
{
    dsm_loop_set_timer(peer->mesh->loop, &peer->redial, DSM_NEVER);
    g_clear_pointer(&peer->call, dsm_call_cancel);
    peer->backoff = MIN_BACKOFF;
}

static void end(DsmPeer *peer, DsmLinkState state, const char *reason)
{
    DsmMesh *mesh = peer->mesh;

    stop_dialling(peer);
    g_mutex_lock(&peer->lock);
    peer->ended = true;
    dsm_link_clear(&peer->link);
    /* A goodbye is answered before the callback can end the process. */
    dsm_peer_flush_locked(peer);
    g_mutex_unlock(&peer->lock);
    mesh->epoch += state == DSM_LINK_LOST && mesh->self == 0;
    report(peer, state, reason);
    dsm_mesh_count_links(mesh, -1);
}

void dsm_peer_lose(DsmPeer *peer, const char *reason)
{
    replace_channel(peer, NULL);
    if (!peer->ended) {
        end(peer, DSM_LINK_LOST, reason);
    }
}

static void dialled(void *opaque, DsmChannel *channel, const DsmHello *answer,
                    const GError *error)
{
    DsmPeer *peer = opaque;

    peer->call = NULL;
    if (channel && peer->dials) {
        dsm_peer_attach(peer, channel, answer);
    } else if (error && error->code == ECONNREFUSED) {
        dsm_peer_lose(peer, "its process is gone");
    } else if (error && error->code == DSM_DENIED) {
        dsm_peer_lose(peer, error->message);
    } else {
        g_clear_pointer(&channel, dsm_channel_free);
        dial_in(peer, error ? peer->backoff : MAX_BACKOFF);
        peer->backoff = MIN(2 * peer->backoff, MAX_BACKOFF);
    }
}

static void dial(void *opaque)
{
    DsmPeer *peer = opaque;
    DsmHello hello = dsm_mesh_make_hello(peer->mesh, peer->node);
    g_autoptr(GError) error = NULL;

    hello.probe = !peer->dials;
    hello.peer_incarnation = peer->incarnation;
    peer->call = dsm_call_dial(peer->mesh, &peer->endpoint, &hello,
                               DSM_CALL_TIMEOUT, dialled, peer, &error);
    if (!peer->call) {
        dialled(peer, NULL, NULL, error);
    }
}

static void disconnect(DsmPeer *peer)
{
    replace_channel(peer, NULL);
    if (peer->ended) {
        return;
    }
    if (!peer->call) {
        dial_in(peer, peer->dials ? 0 : PROBE_DELAY);
    }
    report(peer, DSM_LINK_RECONNECTING, "the connection was cut");
}

void dsm_peer_flush_locked(DsmPeer *peer)
{
    struct iovec parts[DSM_LINK_PARTS];
    unsigned count;

    if (!peer->channel || !dsm_channel_flush(peer->channel)) {
        return;
    }
    do {
        count = dsm_link_output(&peer->link, parts);
    } while (count && dsm_channel_write(peer->channel, parts, count));
}

void dsm_peer_flush_later(DsmPeer *peer)
{
    DsmMesh *mesh = peer->mesh;

    if (!peer->corked) {
        peer->corked = true;
        mesh->corked[mesh->corked_count++] = peer;
    }
}

static void lose_to_garbage(DsmPeer *peer, const char *problem)
{
    g_autofree char *reason = g_strconcat("it sent ", problem, NULL);

    dsm_peer_lose(peer, reason);
}

/* Returns false when no more can be delivered for now. */
static bool deliver_one(DsmPeer *peer)
{
    DsmMesh *mesh = peer->mesh;
    DsmBuffer *bytes = &peer->channel->input;
    DsmInput input;

    g_mutex_lock(&peer->lock);
    input = dsm_link_input(&peer->link, dsm_buffer_data(bytes), bytes->size);
    g_mutex_unlock(&peer->lock);
    dsm_buffer_drop(bytes, input.length);

    switch (input.kind) {
    case DSM_INPUT_MESSAGE:
        if (!mesh->ops.receive(mesh->opaque, peer->node, input.frame->lane,
                               input.frame->time, input.frame + 1,
                               input.frame->size)) {
            lose_to_garbage(peer, "a malformed message");
            return false;
        }
        return bytes->size;
    case DSM_INPUT_NOTHING:
        return bytes->size;
    case DSM_INPUT_CLOSED:
        /* The connection stays until the peer, having its answer, ends it. */
        end(peer, DSM_LINK_CLOSED, "it said goodbye");
        return false;
    case DSM_INPUT_INVALID:
        lose_to_garbage(peer, input.problem);
        return false;
    default:
        return false;
    }
}

static void deliver(DsmPeer *peer)
{
    DsmChannel *channel = peer->channel;
    bool intact = true;

    if (channel->session) {
        g_mutex_lock(&peer->lock);
        intact = dsm_channel_decrypt(channel, SIZE_MAX, NULL);
        g_mutex_unlock(&peer->lock);
    }
    if (!intact) {
        /* Anyone on the path can cause this, so it is not held against it. */
        disconnect(peer);
    } else if (peer->ended) {
        dsm_buffer_clear(&channel->input);
    } else if (channel->input.size) {
        if (peer->state != DSM_LINK_UP) {
            stop_dialling(peer);
            report(peer, DSM_LINK_UP, "it speaks again");
        }
        while (deliver_one(peer)) {
            continue;
        }
    }
}

static void ready(void *opaque, bool readable)
{
    DsmPeer *peer = opaque;

    dsm_mesh_cork(peer->mesh);
    /* There may be new room or credit, or an acknowledgement to give. */
    dsm_peer_flush_later(peer);
    if (readable && dsm_channel_read(peer->channel, NULL)) {
        deliver(peer);
    } else if (readable) {
        disconnect(peer);
    }
    dsm_mesh_uncork(peer->mesh);
}

void dsm_peer_attach(DsmPeer *peer, DsmChannel *channel, const DsmHello *hello)
{
    DsmMesh *mesh = peer->mesh;

    if (peer->attached) {
        g_mutex_lock(&peer->lock);
        peer->reconnects++;
        g_mutex_unlock(&peer->lock);
    }
    peer->attached = true;
    mesh->epoch = MAX(mesh->epoch, hello->epoch);
    channel->stream->ready = ready;
    channel->stream->opaque = peer;
    stop_dialling(peer);
    replace_channel(peer, channel);

    dsm_mesh_cork(mesh);
    dsm_peer_flush_later(peer);
    report(peer, DSM_LINK_UP, "it is connected");
    /* Messages can have come in the same read as the hello. */
    deliver(peer);
    dsm_mesh_uncork(mesh);
}

void dsm_peer_tick(DsmPeer *peer)
{
    bool silent;

    if (peer->ended) {
        return;
    }
    g_mutex_lock(&peer->lock);
    dsm_link_tick(&peer->link);
    dsm_peer_flush_locked(peer);
    silent = dsm_link_is_silent(&peer->link);
    g_mutex_unlock(&peer->lock);

    if (silent && peer->state == DSM_LINK_UP) {
        /*
         * The connection stays, as the peer may only be frozen. But a network
         * can also forget one, or leave it backing off long after a partition.
         */
        if (peer->dials && peer->endpoint.transport != DSM_TRANSPORT_UNIX) {
            dial_in(peer, 0);
        }
        report(peer, DSM_LINK_RECONNECTING, "it is silent");
    }
}

DsmPeer *dsm_peer_new(DsmMesh *mesh, const DsmHello *hello,
                      const DsmEndpoint *endpoint, bool dials)
{
    DsmPeer *peer = g_new(DsmPeer, 1);

    *peer = (DsmPeer) {
        .mesh = mesh,
        .node = hello->from,
        .incarnation = hello->incarnation,
        .dials = dials,
        .endpoint = *endpoint,
        .state = DSM_LINK_RECONNECTING,
        .redial = { .expired = dial, .opaque = peer },
    };
    g_mutex_init(&peer->lock);
    dsm_link_init(&peer->link, dsm_link_windows);
    g_atomic_pointer_set(&mesh->peers[peer->node], peer);
    dsm_mesh_count_links(mesh, 1);
    return peer;
}

void dsm_peer_free(DsmPeer *peer)
{
    g_assert(peer->ended && !peer->channel);
    g_mutex_clear(&peer->lock);
    g_free(peer);
}
