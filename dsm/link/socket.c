/*
 * The transport over TCP and unix sockets.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <errno.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/stat.h>
#include <unistd.h>

#include "dsm/link/transport.h"

#define SOCKET_FLAGS (SOCK_NONBLOCK | SOCK_CLOEXEC)
#define ACCEPT_PAUSE (100 * DSM_MS)

typedef struct SocketStream {
    DsmStream stream;
    DsmLoop *loop;
    DsmWatch watch;
    /* Atomic. A failed write takes the socket's error, which a read needs. */
    int write_error;
} SocketStream;

typedef struct SocketListener {
    DsmListener listener;
    DsmLoop *loop;
    DsmWatch watch;
    DsmTimer pause;
    /* The socket file that this listener made, if any. */
    struct stat file;
} SocketListener;

static void enable(int fd, int level, int option)
{
    int on = 1;

    setsockopt(fd, level, option, &on, sizeof(on));
}

static void get_local(int fd, uint32_t transport, DsmEndpoint *local)
{
    *local = (DsmEndpoint) { transport, sizeof(local->un) };
    getsockname(fd, &local->any, &local->size);
}

static bool is_vouched(int fd)
{
    struct ucred peer;
    socklen_t size = sizeof(peer);

    return !getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) &&
           (peer.uid == 0 || peer.uid == geteuid());
}

static void stream_ready(void *opaque, uint32_t events)
{
    SocketStream *s = opaque;

    /* A write that falls short from here on asks for EPOLLOUT again. */
    if (events & EPOLLOUT) {
        dsm_loop_modify(s->loop, &s->watch, EPOLLIN);
    }
    s->stream.ready(s->stream.opaque, events & ~EPOLLOUT);
}

/* Takes over @fd. */
static DsmStream *stream_new(DsmLoop *loop, int fd, const DsmEndpoint *remote,
                             GError **error)
{
    SocketStream *s = g_new0(SocketStream, 1);

    s->stream.ops = &dsm_socket_ops;
    s->stream.remote = *remote;
    get_local(fd, remote->transport, &s->stream.local);
    if (remote->transport == DSM_TRANSPORT_UNIX) {
        s->stream.vouched = is_vouched(fd);
    } else {
        enable(fd, IPPROTO_TCP, TCP_NODELAY);
    }
    s->loop = loop;
    s->watch = (DsmWatch) { .fd = fd, .opaque = s, .ready = stream_ready };
    if (!dsm_loop_add(loop, &s->watch, EPOLLIN, error)) {
        close(fd);
        g_free(s);
        return NULL;
    }
    return &s->stream;
}

/* TCP can pick the very port that it dials, if that is free on this host. */
static bool is_connected_to_itself(int fd, const DsmEndpoint *remote)
{
    DsmEndpoint local;

    get_local(fd, remote->transport, &local);
    return local.size == remote->size &&
           !memcmp(&local.un, &remote->un, local.size);
}

static DsmStream *socket_dial(DsmLoop *loop, const DsmEndpoint *remote,
                              GError **error)
{
    int fd = socket(remote->any.sa_family, SOCK_STREAM | SOCKET_FLAGS, 0);
    int code;

    if (fd < 0) {
        dsm_transport_set_error(error, errno);
        return NULL;
    }
    if (connect(fd, &remote->any, remote->size) && errno != EINPROGRESS) {
        code = errno == ENOENT ? ECONNREFUSED : errno;
    } else if (is_connected_to_itself(fd, remote)) {
        code = ECONNREFUSED;
    } else {
        return stream_new(loop, fd, remote, error);
    }
    dsm_transport_set_error(error, code);
    close(fd);
    return NULL;
}

static ssize_t socket_read(DsmStream *stream, void *data, size_t size,
                           GError **error)
{
    SocketStream *s = (SocketStream *)stream;
    ssize_t done = recv(s->watch.fd, data, size, 0);
    int code = done < 0 ? errno : ECONNRESET;

    if (done > 0) {
        return done;
    }
    if (code == EAGAIN || code == EINTR) {
        return 0;
    }
    dsm_transport_set_error(error, g_atomic_int_get(&s->write_error) ?: code);
    return -1;
}

static void socket_cut(DsmStream *stream)
{
    shutdown(((SocketStream *)stream)->watch.fd, SHUT_RDWR);
}

static size_t socket_write(DsmStream *stream, const struct iovec *parts,
                           unsigned count)
{
    SocketStream *s = (SocketStream *)stream;
    struct msghdr message = {
        .msg_iov = (struct iovec *)parts,
        .msg_iovlen = count,
    };
    size_t size = dsm_iov_size(parts, count);
    ssize_t done = count == 1 ?
                   send(s->watch.fd, parts->iov_base, size, MSG_NOSIGNAL) :
                   sendmsg(s->watch.fd, &message, MSG_NOSIGNAL);

    if (done < 0 && errno != EAGAIN && errno != EINTR) {
        g_atomic_int_compare_and_exchange(&s->write_error, 0, errno);
        socket_cut(stream);
    } else if (done != size) {
        dsm_loop_modify(s->loop, &s->watch, EPOLLIN | EPOLLOUT);
    }
    return MAX(done, 0);
}

static void socket_close(DsmStream *stream)
{
    SocketStream *s = (SocketStream *)stream;

    dsm_loop_remove(s->loop, &s->watch);
    close(s->watch.fd);
    g_free(s);
}

static void listener_resume(void *opaque)
{
    SocketListener *l = opaque;

    dsm_loop_modify(l->loop, &l->watch, EPOLLIN);
}

static void listener_ready(void *opaque, uint32_t events)
{
    SocketListener *l = opaque;
    DsmEndpoint remote = { l->listener.local.transport, sizeof(remote.un) };
    int fd = accept4(l->watch.fd, &remote.any, &remote.size, SOCKET_FLAGS);
    g_autoptr(GError) error = NULL;
    DsmStream *stream = NULL;

    if (fd >= 0) {
        stream = stream_new(l->loop, fd, &remote, &error);
    } else if (errno == EAGAIN || errno == EINTR || errno == ECONNABORTED) {
        return;
    } else {
        /* The caller stays in the backlog, and would make the loop spin. */
        dsm_transport_set_error(&error, errno);
        dsm_loop_modify(l->loop, &l->watch, 0);
        dsm_loop_set_timer(l->loop, &l->pause, dsm_now() + ACCEPT_PAUSE);
    }
    l->listener.accepted(l->listener.opaque, stream, error);
}

static const char *file_of(const DsmEndpoint *local)
{
    return local->transport == DSM_TRANSPORT_UNIX && local->un.sun_path[0] ?
           local->un.sun_path : NULL;
}

/* A datagram cannot reach a live listener, but gets a different error. */
static bool is_stale(const DsmEndpoint *local)
{
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCKET_FLAGS, 0);
    bool stale = connect(fd, &local->any, local->size) && errno == ECONNREFUSED;

    close(fd);
    return stale;
}

static bool bind_and_listen(SocketListener *l, const DsmEndpoint *local,
                            GError **error)
{
    const char *path = file_of(local);
    int fd = l->watch.fd;
    struct stat old;

    if (path && !lstat(path, &old)) {
        if (!S_ISSOCK(old.st_mode)) {
            g_set_error(error, DSM_ERROR, EEXIST, "a file that is not a socket "
                        "is there; remove it, or choose another path");
            return false;
        }
        if (is_stale(local)) {
            unlink(path);
        }
    }
    enable(fd, SOL_SOCKET, SO_REUSEADDR);
    /* The file takes its mode from the socket, so it is never open to all. */
    if ((path && fchmod(fd, S_IRUSR | S_IWUSR)) ||
        bind(fd, &local->any, local->size) ||
        (path && lstat(path, &l->file)) || listen(fd, SOMAXCONN)) {
        dsm_transport_set_error(error, errno);
        return false;
    }
    get_local(fd, local->transport, &l->listener.local);
    return true;
}

static void socket_unlisten(DsmListener *listener)
{
    SocketListener *l = (SocketListener *)listener;
    const char *path = file_of(&listener->local);
    struct stat file;

    if (path && !lstat(path, &file) && file.st_dev == l->file.st_dev &&
        file.st_ino == l->file.st_ino) {
        unlink(path);
    }
    dsm_loop_set_timer(l->loop, &l->pause, DSM_NEVER);
    dsm_loop_remove(l->loop, &l->watch);
    close(l->watch.fd);
    g_free(l);
}

static DsmListener *socket_listen(DsmLoop *loop, const DsmEndpoint *local,
                                  GError **error)
{
    int fd = socket(local->any.sa_family, SOCK_STREAM | SOCKET_FLAGS, 0);
    SocketListener *l;

    if (fd < 0) {
        dsm_transport_set_error(error, errno);
        return NULL;
    }
    l = g_new0(SocketListener, 1);
    l->listener = (DsmListener) { .ops = &dsm_socket_ops, .local = *local };
    l->loop = loop;
    l->watch = (DsmWatch) { .fd = fd, .opaque = l, .ready = listener_ready };
    l->pause = (DsmTimer) { .expired = listener_resume, .opaque = l };
    if (!bind_and_listen(l, local, error) ||
        !dsm_loop_add(loop, &l->watch, EPOLLIN, error)) {
        socket_unlisten(&l->listener);
        return NULL;
    }
    return &l->listener;
}

const DsmTransportOps dsm_socket_ops = {
    .listen = socket_listen,
    .unlisten = socket_unlisten,
    .dial = socket_dial,
    .read = socket_read,
    .write = socket_write,
    .cut = socket_cut,
    .close = socket_close,
};
