/*
 * What a transport offers: listeners, and non-blocking streams of bytes.
 *
 * An error's code is an errno, and ECONNREFUSED is proof that nothing listens
 * there. Its message leaves out the address, which the caller knows better.
 * Everything is for the loop's thread unless it says otherwise.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef DSM_LINK_TRANSPORT_H
#define DSM_LINK_TRANSPORT_H

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "dsm/link/address.h"
#include "dsm/link/buffer.h"
#include "dsm/loop.h"

/* An address that needs no look-up. It is also sent in hellos. */
typedef struct DsmEndpoint {
    uint32_t transport;
    socklen_t size;
    union {
        struct sockaddr any;
        struct sockaddr_in in;
        struct sockaddr_in6 in6;
        struct sockaddr_un un;
    };
} DsmEndpoint;

G_STATIC_ASSERT(sizeof(DsmEndpoint) == 120);

typedef struct DsmTransportOps DsmTransportOps;

typedef struct DsmStream {
    const DsmTransportOps *ops;
    /* Known once the stream has carried a byte. */
    DsmEndpoint local;
    DsmEndpoint remote;
    /* The kernel says that the other end is this user or root. */
    bool vouched;
    /*
     * The user's. Runs while there is input or an error to read (@readable),
     * and when there is room after a short write. It may close the stream.
     */
    void (*ready)(void *opaque, bool readable);
    void *opaque;
} DsmStream;

/* Gets a stream, or the reason why a caller could not be given one. */
typedef void DsmAcceptFunc(void *opaque, DsmStream *stream,
                           const GError *error);

typedef struct DsmListener {
    const DsmTransportOps *ops;
    /* With the port or name that the kernel chose, if it was left to it. */
    DsmEndpoint local;
    DsmAcceptFunc *accepted;
    void *opaque;
} DsmListener;

struct DsmTransportOps {
    /* The caller sets @accepted before it returns to the loop. */
    DsmListener *(*listen)(DsmLoop *loop, const DsmEndpoint *local,
                           GError **error);
    void (*unlisten)(DsmListener *listener);
    /* Returns at once. A later failure shows as an error of @read. */
    DsmStream *(*dial)(DsmLoop *loop, const DsmEndpoint *remote,
                       GError **error);
    /* Returns 0 if nothing has come, and -1 once the stream has ended. */
    ssize_t (*read)(DsmStream *stream, void *data, size_t size, GError **error);
    /*
     * Returns how much it took. A failure is left for @read to report, after
     * the input that came before it. Any one thread at a time.
     */
    size_t (*write)(DsmStream *stream, const struct iovec *parts,
                    unsigned count);
    /* Breaks the connection, as the network might. Threads as for @write. */
    void (*cut)(DsmStream *stream);
    void (*close)(DsmStream *stream);
};

extern const DsmTransportOps dsm_socket_ops;
extern const DsmTransportOps dsm_rdma_ops;

const DsmTransportOps *dsm_transport_ops(const DsmEndpoint *endpoint);

/* Returns at least one DsmEndpoint. Blocks, so not for the loop's thread. */
GArray *dsm_endpoint_resolve(const DsmAddress *address, GError **error);
/* The caller frees the result. */
char *dsm_endpoint_format(const DsmEndpoint *endpoint);
/* Leaves the port, or the abstract name, for the kernel to choose. */
void dsm_endpoint_clear_port(DsmEndpoint *endpoint);
/*
 * If a listener at @listener can be reached at @local's host, changes @local
 * into the endpoint to dial for that.
 */
bool dsm_endpoint_adopt_port(DsmEndpoint *local, const DsmEndpoint *listener);

/* Says what @code means for a listener or a connection, and what to do. */
void dsm_transport_set_error(GError **error, int code);

#endif
