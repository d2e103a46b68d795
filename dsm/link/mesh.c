/*
 * A node's links as a whole: where it listens, whom it lets in, and sending.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <gnutls/crypto.h>
#include <string.h>

#include "dsm/link/mesh-private.h"

#define HEARTBEAT (650 * DSM_MS)

static DsmPeer *find_peer(DsmMesh *mesh, DsmNode node)
{
    return node < DSM_MAX_NODES ? g_atomic_pointer_get(&mesh->peers[node])
                                : NULL;
}

static void for_each_peer(DsmMesh *mesh, void (*func)(DsmPeer *peer))
{
    for (DsmNode node = 0; node < DSM_MAX_NODES; node++) {
        if (mesh->peers[node]) {
            func(mesh->peers[node]);
        }
    }
}

static void beat(void *opaque)
{
    DsmMesh *mesh = opaque;

    dsm_loop_set_timer(mesh->loop, &mesh->heartbeat, dsm_now() + HEARTBEAT);
    for_each_peer(mesh, dsm_peer_tick);
}

void dsm_mesh_count_links(DsmMesh *mesh, int change)
{
    g_mutex_lock(&mesh->lock);
    mesh->live_links += change;
    g_cond_broadcast(&mesh->changed);
    g_mutex_unlock(&mesh->lock);

    if (!mesh->live_links) {
        dsm_loop_set_timer(mesh->loop, &mesh->heartbeat, DSM_NEVER);
    } else if (mesh->live_links == change) {
        dsm_loop_set_timer(mesh->loop, &mesh->heartbeat, dsm_now() + HEARTBEAT);
    }
}

GArray *dsm_mesh_resolve(DsmMesh *mesh, const DsmAddress *address,
                         GError **error)
{
    if (address->transport != DSM_TRANSPORT_UNIX && !mesh->keyed) {
        g_set_error(error, DSM_ERROR, ENOKEY, "tcp: and rdma: need a key; "
                    "give every node the same key-file");
        return NULL;
    }
    return dsm_endpoint_resolve(address, error);
}

static DsmListener *add_listener(DsmMesh *mesh, const DsmEndpoint *local,
                                 GError **error)
{
    const DsmTransportOps *ops = dsm_transport_ops(local);
    DsmListener *listener = ops->listen(mesh->loop, local, error);

    if (listener) {
        listener->accepted = dsm_call_accept;
        listener->opaque = mesh;
        g_ptr_array_add(mesh->listeners, listener);
    }
    return listener;
}

static void free_listener(void *opaque)
{
    DsmListener *listener = opaque;

    listener->ops->unlisten(listener);
}

/* Listens on the first of a name's addresses that this host has. */
static bool listen_at(DsmMesh *mesh, const DsmAddress *address, GError **errp)
{
    g_autofree char *text = dsm_address_format(address);
    GError *error = NULL;
    g_autoptr(GArray) found = dsm_mesh_resolve(mesh, address, &error);

    for (guint i = 0; found && i < found->len; i++) {
        g_clear_error(&error);
        if (add_listener(mesh, &g_array_index(found, DsmEndpoint, i), &error)) {
            return true;
        }
        if (error->code == EADDRINUSE) {
            break;
        }
    }
    g_propagate_prefixed_error(errp, error, "cannot listen on %s: ", text);
    return false;
}

bool dsm_mesh_find_callback(DsmMesh *mesh, DsmEndpoint *local, GError **error)
{
    DsmListener *listener;

    for (guint i = 0; i < mesh->listeners->len; i++) {
        listener = mesh->listeners->pdata[i];
        if (dsm_endpoint_adopt_port(local, &listener->local)) {
            return true;
        }
    }
    dsm_endpoint_clear_port(local);
    listener = add_listener(mesh, local, error);
    if (!listener) {
        g_prefix_error(error, "cannot listen for its probes: ");
        return false;
    }
    *local = listener->local;
    return true;
}

DsmMesh *dsm_mesh_new(DsmLoop *loop, const DsmMeshConfig *config,
                      const DsmMeshOps *ops, void *opaque, GError **error)
{
    DsmMesh *mesh = g_new(DsmMesh, 1);

    *mesh = (DsmMesh) {
        .loop = loop,
        .ops = *ops,
        .opaque = opaque,
        .credentials = dsm_credentials_new(config->key, error),
        .keyed = config->key,
        .encrypt = config->encrypt,
        .joined = !config->listen,
        .listeners = g_ptr_array_new_with_free_func(free_listener),
        .heartbeat = { .expired = beat, .opaque = mesh },
    };
    memcpy(mesh->uuid, config->uuid, sizeof(mesh->uuid));
    g_mutex_init(&mesh->lock);
    g_cond_init(&mesh->changed);
    gnutls_rnd(GNUTLS_RND_RANDOM, &mesh->incarnation, sizeof(uint64_t));
    mesh->incarnation |= 1;

    if (!mesh->credentials ||
        (config->listen && !listen_at(mesh, config->listen, error))) {
        dsm_mesh_free(mesh);
        return NULL;
    }
    return mesh;
}

DsmHello dsm_mesh_make_hello(DsmMesh *mesh, DsmNode node)
{
    DsmHello hello = {
        .version = DSM_WIRE_VERSION,
        .encrypt = mesh->encrypt,
        .from = mesh->self,
        .to = node,
        .incarnation = mesh->incarnation,
        .epoch = mesh->epoch,
    };

    memcpy(hello.uuid, mesh->uuid, sizeof(hello.uuid));
    return hello;
}

static DsmVerdict judge_new_link(DsmMesh *mesh, const DsmHello *hello)
{
    if (hello->probe && g_atomic_int_get(&mesh->connecting[hello->from])) {
        /* Its welcome was lost on the way here, and it will be called again. */
        return DSM_VERDICT_NOT_YET;
    }
    if (hello->peer_incarnation || hello->to == 0 || mesh->closing) {
        return DSM_VERDICT_ENDED;
    }
    return mesh->joined || hello->from == 0 ? DSM_VERDICT_WELCOME
                                            : DSM_VERDICT_NOT_YET;
}

DsmVerdict dsm_mesh_judge(DsmMesh *mesh, const DsmHello *hello)
{
    DsmPeer *peer = mesh->peers[hello->from];

    if (hello->peer_incarnation &&
        hello->peer_incarnation != mesh->incarnation) {
        return DSM_VERDICT_RESTARTED;
    }
    if (!mesh->joined) {
        return judge_new_link(mesh, hello);
    }
    /* A second process with a known id proves nothing about the first. */
    if (memcmp(hello->uuid, mesh->uuid, sizeof(mesh->uuid)) ||
        (peer && peer->incarnation != hello->incarnation)) {
        return DSM_VERDICT_OTHER_GUEST;
    }
    if (hello->to != mesh->self) {
        return DSM_VERDICT_OTHER_NODE;
    }
    if (!peer) {
        return judge_new_link(mesh, hello);
    }
    if (peer->ended) {
        return DSM_VERDICT_ENDED;
    }
    return peer->dials == !!hello->probe ? DSM_VERDICT_WELCOME
                                         : DSM_VERDICT_MALFORMED;
}

void dsm_mesh_admit(DsmMesh *mesh, DsmChannel *channel, const DsmHello *hello)
{
    DsmPeer *peer = mesh->peers[hello->from];
    const DsmEndpoint *remote = &channel->stream->remote;
    DsmEndpoint callback = hello->callback;

    /* An interface's number means something on its own host only. */
    if (callback.any.sa_family == AF_INET6) {
        callback.in6.sin6_scope_id = remote->in6.sin6_scope_id;
    }
    peer = peer ?: dsm_peer_new(mesh, hello, &callback, false);
    peer->endpoint = callback;
    if (!mesh->joined) {
        mesh->joined = true;
        mesh->self = hello->to;
        memcpy(mesh->uuid, hello->uuid, sizeof(mesh->uuid));
        mesh->ops.joined(mesh->opaque, mesh->self);
    }
    dsm_peer_attach(peer, channel, hello);
}

void dsm_mesh_send(DsmMesh *mesh, DsmNode node, DsmLane lane,
                   const struct iovec *parts, unsigned count)
{
    DsmPeer *peer = find_peer(mesh, node);
    int64_t time;

    if (!peer) {
        return;
    }
    time = mesh->ops.clock(mesh->opaque);
    g_mutex_lock(&peer->lock);
    if (!peer->ended) {
        dsm_link_send(&peer->link, lane, time, parts, count);
        if (dsm_loop_is_current(mesh->loop) && mesh->cork_depth) {
            dsm_peer_flush_later(peer);
        } else {
            dsm_peer_flush_locked(peer);
        }
    }
    g_mutex_unlock(&peer->lock);
}

void dsm_mesh_cork(DsmMesh *mesh)
{
    mesh->cork_depth++;
}

void dsm_mesh_uncork(DsmMesh *mesh)
{
    if (--mesh->cork_depth) {
        return;
    }
    for (unsigned i = 0; i < mesh->corked_count; i++) {
        DsmPeer *peer = mesh->corked[i];

        peer->corked = false;
        g_mutex_lock(&peer->lock);
        dsm_peer_flush_locked(peer);
        g_mutex_unlock(&peer->lock);
    }
    mesh->corked_count = 0;
}

size_t dsm_mesh_backlog(DsmMesh *mesh, DsmNode node, DsmLane lane)
{
    DsmPeer *peer = find_peer(mesh, node);
    size_t size = 0;

    if (peer) {
        g_mutex_lock(&peer->lock);
        size = peer->link.lanes[lane].queue.size -
               peer->link.lanes[lane].in_flight;
        g_mutex_unlock(&peer->lock);
    }
    return size;
}

void dsm_mesh_get_stats(DsmMesh *mesh, DsmMeshStats *stats)
{
    *stats = (DsmMeshStats) { 0 };
    for (DsmNode node = 0; node < DSM_MAX_NODES; node++) {
        DsmPeer *peer = find_peer(mesh, node);

        if (peer) {
            g_mutex_lock(&peer->lock);
            stats->messages_sent += peer->link.messages_sent;
            stats->messages_received += peer->link.messages_received;
            stats->bytes_sent += peer->link.bytes_sent;
            stats->bytes_received += peer->link.bytes_received;
            stats->reconnects += peer->reconnects;
            g_mutex_unlock(&peer->lock);
        }
    }
}

void dsm_mesh_cut(DsmMesh *mesh, DsmNode node)
{
    DsmPeer *peer = find_peer(mesh, node);

    if (peer) {
        g_mutex_lock(&peer->lock);
        if (peer->channel) {
            peer->channel->stream->ops->cut(peer->channel->stream);
        }
        g_mutex_unlock(&peer->lock);
    }
}

static void fence(void *opaque)
{
    dsm_peer_lose(opaque, "it was fenced");
}

void dsm_mesh_fence(DsmMesh *mesh, DsmNode node)
{
    DsmPeer *peer = find_peer(mesh, node);

    if (peer) {
        dsm_loop_post(mesh->loop, fence, peer);
    }
}

static void say_goodbye(DsmPeer *peer)
{
    g_mutex_lock(&peer->lock);
    dsm_link_leave(&peer->link);
    dsm_peer_flush_locked(peer);
    g_mutex_unlock(&peer->lock);
}

static void start_closing(void *opaque)
{
    DsmMesh *mesh = opaque;

    mesh->closing = true;
    for_each_peer(mesh, say_goodbye);
}

static void abandon(DsmPeer *peer)
{
    dsm_peer_lose(peer, NULL);
}

static void finish_closing(void *opaque)
{
    DsmMesh *mesh = opaque;

    mesh->closing = true;
    /* First, so that a peer that dials on seeing the end is refused. */
    g_ptr_array_set_size(mesh->listeners, 0);
    for_each_peer(mesh, abandon);
    dsm_call_abort_all(mesh);
}

void dsm_mesh_close(DsmMesh *mesh, int64_t timeout)
{
    int64_t deadline = g_get_monotonic_time() + timeout / DSM_US;

    /* Listeners stay until the end: a goodbye can need a new connection. */
    dsm_loop_call(mesh->loop, start_closing, mesh);
    g_mutex_lock(&mesh->lock);
    while (mesh->live_links &&
           g_cond_wait_until(&mesh->changed, &mesh->lock, deadline)) {
        continue;
    }
    g_mutex_unlock(&mesh->lock);
    dsm_loop_call(mesh->loop, finish_closing, mesh);
}

void dsm_mesh_free(DsmMesh *mesh)
{
    finish_closing(mesh);
    for_each_peer(mesh, dsm_peer_free);
    g_ptr_array_unref(mesh->listeners);
    g_clear_pointer(&mesh->credentials, dsm_credentials_free);
    g_cond_clear(&mesh->changed);
    g_mutex_clear(&mesh->lock);
    g_free(mesh);
}
