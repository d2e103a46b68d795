/*
 * The transport over RDMA: finding the peer and connecting, with rdma_cm.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <errno.h>
#include <glib-unix.h>
#include <string.h>
#include <sys/epoll.h>

#include "dsm/link/rdma-queue.h"

#define RESOLVE_TIMEOUT_MS 2000
#define BACKLOG 64
#define MAX_RETRIES 7
/* InfiniBand's reason for a rejection when nothing listens on the port. */
#define REJECT_INVALID_SERVICE_ID 8

typedef struct RdmaStream {
    DsmStream stream;
    DsmLoop *loop;
    struct rdma_event_channel *events;
    struct rdma_cm_id *id;
    DsmWatch event_watch;
    /* NULL until the device is known. */
    DsmRdmaQueue *queue;
    DsmWatch queue_watch;
    /* Why the connection has ended, once it has. */
    GError *error;
} RdmaStream;

typedef struct RdmaListener {
    DsmListener listener;
    DsmLoop *loop;
    struct rdma_event_channel *events;
    struct rdma_cm_id *id;
    DsmWatch watch;
} RdmaListener;

static void set_error(GError **error, int code)
{
    if (code == ENODEV || code == ENOENT || code == EADDRNOTAVAIL) {
        g_set_error(error, DSM_ERROR, ENODEV,
                    "this host has no RDMA device for that address; check "
                    "'rdma link' and /dev/infiniband, or use tcp:");
    } else {
        dsm_transport_set_error(error, code);
    }
}

static void get_endpoint(DsmEndpoint *endpoint, const struct sockaddr *address)
{
    endpoint->transport = DSM_TRANSPORT_RDMA;
    endpoint->size = address->sa_family == AF_INET ? sizeof(endpoint->in)
                                                   : sizeof(endpoint->in6);
    memcpy(&endpoint->in6, address, endpoint->size);
}

/* Sets @watch's descriptor, and adds it to the loop. */
static struct rdma_event_channel *open_events(DsmLoop *loop, DsmWatch *watch,
                                              GError **error)
{
    struct rdma_event_channel *events = rdma_create_event_channel();

    if (!events) {
        set_error(error, errno == EMFILE ? EMFILE : ENODEV);
        return NULL;
    }
    watch->fd = events->fd;
    if (!g_unix_set_fd_nonblocking(events->fd, true, error) ||
        !dsm_loop_add(loop, watch, EPOLLIN, error)) {
        g_clear_pointer(&events, rdma_destroy_event_channel);
    }
    return events;
}

static void close_events(DsmLoop *loop, DsmWatch *watch,
                         struct rdma_event_channel *events)
{
    if (events) {
        dsm_loop_remove(loop, watch);
        rdma_destroy_event_channel(events);
    }
}

static void queue_notified(void *opaque, uint32_t events)
{
    RdmaStream *s = opaque;

    dsm_rdma_queue_take_event(s->queue);
}

static void queue_poll(void *opaque)
{
    RdmaStream *s = opaque;
    DsmRdmaNews news = dsm_rdma_queue_poll(s->queue);

    if (news) {
        s->stream.ready(s->stream.opaque, news & DSM_RDMA_READABLE);
    }
}

static bool queue_arm(void *opaque)
{
    RdmaStream *s = opaque;

    return dsm_rdma_queue_arm(s->queue);
}

/* The receives are posted before the peer can know of the connection. */
static bool connect_queue(RdmaStream *s, bool dialled, GError **error)
{
    struct rdma_conn_param parameters = {
        .retry_count = MAX_RETRIES,
        .rnr_retry_count = MAX_RETRIES,
    };

    s->queue = dsm_rdma_queue_new(s->id, error);
    if (!s->queue) {
        return false;
    }
    get_endpoint(&s->stream.local, rdma_get_local_addr(s->id));
    get_endpoint(&s->stream.remote, rdma_get_peer_addr(s->id));
    s->queue_watch = (DsmWatch) {
        .fd = dsm_rdma_queue_fd(s->queue),
        .opaque = s,
        .ready = queue_notified,
        .poll = queue_poll,
        .arm = queue_arm,
    };
    if (!dsm_loop_add(s->loop, &s->queue_watch, EPOLLIN, error)) {
        return false;
    }
    if (dialled ? rdma_connect(s->id, &parameters)
                : rdma_accept(s->id, &parameters)) {
        set_error(error, errno);
        return false;
    }
    return true;
}

static void explain_rejection(const struct rdma_cm_event *event, GError **error)
{
    const struct rdma_conn_param *from = &event->param.conn;

    if (event->status == REJECT_INVALID_SERVICE_ID ||
        event->status == -ECONNREFUSED) {
        set_error(error, ECONNREFUSED);
    } else if (from->private_data && from->private_data_len &&
               *(const uint8_t *)from->private_data == ENOMEM) {
        /* This can pass: the peer drops an idle caller to make room. */
        g_set_error(error, DSM_ERROR, EAGAIN, "it cannot lock memory for RDMA; "
                    "raise its memlock limit ('ulimit -l')");
    } else {
        /* A frozen process with a full backlog rejects too, but it lives. */
        set_error(error, ECONNRESET);
    }
}

static void handle_event(RdmaStream *s, const struct rdma_cm_event *event)
{
    switch (event->event) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        if (rdma_resolve_route(s->id, RESOLVE_TIMEOUT_MS)) {
            set_error(&s->error, errno);
        }
        break;
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        connect_queue(s, true, &s->error);
        break;
    case RDMA_CM_EVENT_ESTABLISHED:
        dsm_rdma_queue_start(s->queue);
        break;
    case RDMA_CM_EVENT_REJECTED:
        explain_rejection(event, &s->error);
        break;
    case RDMA_CM_EVENT_ADDR_ERROR:
    case RDMA_CM_EVENT_ROUTE_ERROR:
    case RDMA_CM_EVENT_UNREACHABLE:
        set_error(&s->error, event->status < 0 ? -event->status : EHOSTUNREACH);
        break;
    case RDMA_CM_EVENT_CONNECT_ERROR:
    case RDMA_CM_EVENT_DISCONNECTED:
    case RDMA_CM_EVENT_DEVICE_REMOVAL:
    case RDMA_CM_EVENT_ADDR_CHANGE:
        set_error(&s->error, ECONNRESET);
        break;
    default:
        break;
    }
}

static void stream_event(void *opaque, uint32_t events)
{
    RdmaStream *s = opaque;
    struct rdma_cm_event *event;

    if (rdma_get_cm_event(s->events, &event)) {
        return;
    }
    if (!s->error) {
        handle_event(s, event);
    }
    rdma_ack_cm_event(event);
    if (s->error) {
        if (s->queue) {
            dsm_rdma_queue_stop(s->queue);
        }
        s->stream.ready(s->stream.opaque, true);
    }
}

static void stream_close(DsmStream *stream)
{
    RdmaStream *s = (RdmaStream *)stream;

    if (s->queue) {
        dsm_loop_remove(s->loop, &s->queue_watch);
        rdma_disconnect(s->id);
        dsm_rdma_queue_free(s->queue);
    }
    g_clear_pointer(&s->id, rdma_destroy_id);
    close_events(s->loop, &s->event_watch, s->events);
    g_clear_error(&s->error);
    g_free(s);
}

/* Check @events of the result. */
static RdmaStream *stream_new(DsmLoop *loop, GError **error)
{
    RdmaStream *s = g_new0(RdmaStream, 1);

    s->stream.ops = &dsm_rdma_ops;
    s->loop = loop;
    s->event_watch = (DsmWatch) { .opaque = s, .ready = stream_event };
    s->events = open_events(loop, &s->event_watch, error);
    return s;
}

static DsmStream *stream_dial(DsmLoop *loop, const DsmEndpoint *remote,
                              GError **error)
{
    RdmaStream *s = stream_new(loop, error);

    s->stream.remote = *remote;
    if (s->events) {
        if (!rdma_create_id(s->events, &s->id, NULL, RDMA_PS_TCP) &&
            !rdma_resolve_addr(s->id, NULL, &s->stream.remote.any,
                               RESOLVE_TIMEOUT_MS)) {
            return &s->stream;
        }
        set_error(error, errno);
    }
    stream_close(&s->stream);
    return NULL;
}

static ssize_t stream_read(DsmStream *stream, void *data, size_t size,
                           GError **error)
{
    RdmaStream *s = (RdmaStream *)stream;
    ssize_t done = s->queue ? dsm_rdma_queue_read(s->queue, data, size) : -1;

    if (done < 0 && s->error) {
        g_propagate_error(error, g_error_copy(s->error));
    } else if (done < 0) {
        g_set_error(error, DSM_ERROR, ECONNRESET, "the RDMA connection broke; "
                    "check that both hosts and the network have the same MTU");
    }
    return done;
}

static size_t stream_write(DsmStream *stream, const struct iovec *parts,
                           unsigned count)
{
    RdmaStream *s = (RdmaStream *)stream;

    return s->queue ? dsm_rdma_queue_write(s->queue, parts, count) : 0;
}

static void stream_cut(DsmStream *stream)
{
    /* This flushes the posted receives, which wakes the loop. */
    rdma_disconnect(((RdmaStream *)stream)->id);
}

static void accept_request(RdmaListener *l, struct rdma_cm_id *id)
{
    g_autoptr(GError) error = NULL;
    RdmaStream *s = stream_new(l->loop, &error);
    uint8_t code;

    s->id = id;
    if (s->events && rdma_migrate_id(id, s->events)) {
        set_error(&error, errno);
    }
    if (!error && connect_queue(s, false, &error)) {
        l->listener.accepted(l->listener.opaque, &s->stream, NULL);
        return;
    }
    code = error->code;
    rdma_reject(id, &code, sizeof(code));
    stream_close(&s->stream);
    l->listener.accepted(l->listener.opaque, NULL, error);
}

static void listener_event(void *opaque, uint32_t events)
{
    RdmaListener *l = opaque;
    struct rdma_cm_event *event;
    struct rdma_cm_id *id;

    if (rdma_get_cm_event(l->events, &event)) {
        return;
    }
    id = event->event == RDMA_CM_EVENT_CONNECT_REQUEST ? event->id : NULL;
    /* Moving or destroying an id waits until its events are acknowledged. */
    rdma_ack_cm_event(event);
    if (id) {
        accept_request(l, id);
    }
}

static void listener_close(DsmListener *listener)
{
    RdmaListener *l = (RdmaListener *)listener;

    g_clear_pointer(&l->id, rdma_destroy_id);
    close_events(l->loop, &l->watch, l->events);
    g_free(l);
}

static DsmListener *listener_new(DsmLoop *loop, const DsmEndpoint *local,
                                 GError **error)
{
    RdmaListener *l = g_new0(RdmaListener, 1);

    l->listener = (DsmListener) { .ops = &dsm_rdma_ops, .local = *local };
    l->loop = loop;
    l->watch = (DsmWatch) { .opaque = l, .ready = listener_event };
    l->events = open_events(loop, &l->watch, error);
    if (l->events) {
        if (!rdma_create_id(l->events, &l->id, NULL, RDMA_PS_TCP) &&
            !rdma_bind_addr(l->id, &l->listener.local.any) &&
            !rdma_listen(l->id, BACKLOG)) {
            get_endpoint(&l->listener.local, rdma_get_local_addr(l->id));
            return &l->listener;
        }
        set_error(error, errno);
    }
    listener_close(&l->listener);
    return NULL;
}

const DsmTransportOps dsm_rdma_ops = {
    .listen = listener_new,
    .unlisten = listener_close,
    .dial = stream_dial,
    .read = stream_read,
    .write = stream_write,
    .cut = stream_cut,
    .close = stream_close,
};
