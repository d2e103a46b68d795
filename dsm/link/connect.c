/*
 * Makes a new link, on a thread that may block and wait for a late peer.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "dsm/link/mesh-private.h"

#define CONNECT_PAUSE (20 * DSM_MS)
/* What one try is given, however little of the time-out is left. */
#define MIN_CALL_TIMEOUT DSM_SECOND

/* One try of dsm_mesh_connect(), on that caller's stack. */
typedef struct Attempt {
    DsmMesh *mesh;
    DsmNode node;
    const DsmEndpoint *endpoint;
    int64_t timeout;
    GError *error;
    bool finished;
} Attempt;

static void finish_attempt(void *opaque, DsmChannel *channel,
                           const DsmHello *answer, const GError *error)
{
    Attempt *attempt = opaque;
    DsmMesh *mesh = attempt->mesh;

    if (error) {
        attempt->error = g_error_copy(error);
    } else if (mesh->peers[attempt->node] || mesh->closing) {
        dsm_channel_free(channel);
        g_set_error(&attempt->error, DSM_ERROR, DSM_DENIED,
                    "the link was made or closed in the meantime");
    } else {
        dsm_peer_attach(dsm_peer_new(mesh, answer, attempt->endpoint, true),
                        channel, answer);
    }
    g_mutex_lock(&mesh->lock);
    attempt->finished = true;
    g_cond_broadcast(&mesh->changed);
    g_mutex_unlock(&mesh->lock);
}

static void start_attempt(void *opaque)
{
    Attempt *attempt = opaque;
    DsmMesh *mesh = attempt->mesh;
    DsmHello hello = dsm_mesh_make_hello(mesh, attempt->node);
    g_autoptr(GError) error = NULL;

    if (mesh->closing) {
        g_set_error(&error, DSM_ERROR, DSM_DENIED,
                    "this node is shutting down");
    } else if (!mesh->joined || mesh->peers[attempt->node] ||
               attempt->node == mesh->self) {
        g_set_error(&error, DSM_ERROR, DSM_DENIED, "no new link is due to it");
    } else if (dsm_call_dial(mesh, attempt->endpoint, &hello, attempt->timeout,
                             finish_attempt, attempt, &error)) {
        return;
    }
    finish_attempt(attempt, NULL, NULL, error);
}

static GError *try_endpoint(DsmMesh *mesh, DsmNode node,
                            const DsmEndpoint *endpoint, int64_t time_left)
{
    Attempt attempt = {
        .mesh = mesh,
        .node = node,
        .endpoint = endpoint,
        .timeout = CLAMP(time_left, MIN_CALL_TIMEOUT, DSM_CALL_TIMEOUT),
    };

    dsm_loop_call(mesh->loop, start_attempt, &attempt);
    g_mutex_lock(&mesh->lock);
    while (!attempt.finished) {
        g_cond_wait(&mesh->changed, &mesh->lock);
    }
    g_mutex_unlock(&mesh->lock);
    return attempt.error;
}

/* Could a host or a worker that is still starting cause this? */
static bool may_pass(const GError *error)
{
    switch (error->code) {
    case EAGAIN:
    case ECONNREFUSED:
    case ECONNRESET:
    case EHOSTDOWN:
    case EHOSTUNREACH:
    case ENETUNREACH:
    case EPIPE:
    case ETIMEDOUT:
        return true;
    default:
        return false;
    }
}

/* Tries each of @endpoints in turn, and drops those that are hopeless. */
static GError *try_endpoints(DsmMesh *mesh, DsmNode node, GArray *endpoints,
                             int64_t timeout)
{
    int64_t start = dsm_now();
    g_autoptr(GError) passing = NULL;

    for (guint i = 0;;) {
        GError *error = try_endpoint(mesh, node,
                                     &g_array_index(endpoints, DsmEndpoint, i),
                                     timeout - (dsm_now() - start));

        if (!error || error->code == DSM_DENIED ||
            (!may_pass(error) && endpoints->len == 1)) {
            return error;
        }
        if (may_pass(error)) {
            g_clear_error(&passing);
            passing = error;
            i++;
        } else {
            g_error_free(error);
            g_array_remove_index(endpoints, i);
        }
        if (i == endpoints->len) {
            if (dsm_now() - start >= timeout) {
                return g_steal_pointer(&passing);
            }
            g_usleep(CONNECT_PAUSE / DSM_US);
            i = 0;
        }
    }
}

bool dsm_mesh_connect(DsmMesh *mesh, DsmNode node, const DsmAddress *address,
                      int64_t timeout, GError **errp)
{
    g_autofree char *text = dsm_address_format(address);
    GError *error = NULL;
    g_autoptr(GArray) endpoints = dsm_mesh_resolve(mesh, address, &error);

    g_assert(node < DSM_MAX_NODES && !dsm_loop_is_current(mesh->loop));
    if (endpoints) {
        g_atomic_int_inc(&mesh->connecting[node]);
        error = try_endpoints(mesh, node, endpoints, timeout);
        g_atomic_int_add(&mesh->connecting[node], -1);
    }
    if (error) {
        g_propagate_prefixed_error(errp, error,
                                   "cannot connect to node %u at %s: ",
                                   node, text);
        return false;
    }
    return true;
}
