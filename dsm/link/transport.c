/*
 * What the transports share: endpoints, and the words for their errors.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <errno.h>
#include <netdb.h>
#include <string.h>

#include "dsm/link/transport.h"

#define PATH_OFFSET offsetof(struct sockaddr_un, sun_path)

const DsmTransportOps *dsm_transport_ops(const DsmEndpoint *endpoint)
{
    return endpoint->transport == DSM_TRANSPORT_RDMA ? &dsm_rdma_ops
                                                     : &dsm_socket_ops;
}

static DsmEndpoint resolve_path(const char *path)
{
    DsmEndpoint endpoint = { DSM_TRANSPORT_UNIX, .un.sun_family = AF_UNIX };
    g_autofree char *directory = g_get_current_dir();
    g_autofree char *absolute = g_build_filename(directory, path, NULL);
    char *name = endpoint.un.sun_path;

    /* The path is used again later, perhaps from another directory. */
    if (path[0] != '@' && path[0] != '/' &&
        strlen(absolute) < sizeof(endpoint.un.sun_path)) {
        path = absolute;
    }
    g_strlcpy(name, path, sizeof(endpoint.un.sun_path));
    endpoint.size = PATH_OFFSET + strlen(name);
    if (name[0] == '@') {
        name[0] = '\0';
    }
    return endpoint;
}

GArray *dsm_endpoint_resolve(const DsmAddress *address, GError **error)
{
    g_autoptr(GArray) found = g_array_new(false, false, sizeof(DsmEndpoint));
    struct addrinfo hints = { .ai_socktype = SOCK_STREAM }, *list;
    DsmEndpoint endpoint;
    char port[8];
    int result;

    if (address->transport == DSM_TRANSPORT_UNIX) {
        endpoint = resolve_path(address->name);
        g_array_append_val(found, endpoint);
        return g_steal_pointer(&found);
    }
    g_snprintf(port, sizeof(port), "%u", address->port);
    result = getaddrinfo(address->name, port, &hints, &list);
    if (result) {
        g_set_error(error, DSM_ERROR, ENXIO,
                    "unknown host '%s' (%s); check the name, or give its IP "
                    "address", address->name, gai_strerror(result));
        return NULL;
    }
    for (struct addrinfo *info = list; info; info = info->ai_next) {
        memset(&endpoint, 0, sizeof(endpoint));
        endpoint.transport = address->transport;
        endpoint.size = info->ai_addrlen;
        memcpy(&endpoint.in6, info->ai_addr, info->ai_addrlen);
        g_array_append_val(found, endpoint);
    }
    freeaddrinfo(list);
    return g_steal_pointer(&found);
}

char *dsm_endpoint_format(const DsmEndpoint *endpoint)
{
    DsmAddress address = { .transport = endpoint->transport, .name = "?" };

    if (endpoint->transport == DSM_TRANSPORT_UNIX) {
        /* A caller's socket has no name. */
        return g_strdup("a local process");
    }
    getnameinfo(&endpoint->any, endpoint->size, address.name,
                sizeof(address.name), NULL, 0, NI_NUMERICHOST);
    address.port = ntohs(endpoint->in.sin_port);
    return dsm_address_format(&address);
}

/* The functions here use @in's port for both families. */
G_STATIC_ASSERT(offsetof(struct sockaddr_in, sin_port) ==
                offsetof(struct sockaddr_in6, sin6_port));

void dsm_endpoint_clear_port(DsmEndpoint *endpoint)
{
    if (endpoint->transport == DSM_TRANSPORT_UNIX) {
        endpoint->un = (struct sockaddr_un) { .sun_family = AF_UNIX };
        endpoint->size = PATH_OFFSET;
    } else {
        endpoint->in.sin_port = 0;
    }
}

bool dsm_endpoint_adopt_port(DsmEndpoint *local, const DsmEndpoint *listener)
{
    bool reachable;

    if (local->transport != listener->transport ||
        local->any.sa_family != listener->any.sa_family) {
        return false;
    }
    if (local->transport == DSM_TRANSPORT_UNIX) {
        /* A file could be removed, or be closed to the peer's user. */
        reachable = !listener->un.sun_path[0];
        *local = reachable ? *listener : *local;
        return reachable;
    }
    if (local->any.sa_family == AF_INET) {
        reachable = listener->in.sin_addr.s_addr == htonl(INADDR_ANY) ||
                    listener->in.sin_addr.s_addr == local->in.sin_addr.s_addr;
    } else {
        reachable = IN6_IS_ADDR_UNSPECIFIED(&listener->in6.sin6_addr) ||
                    IN6_ARE_ADDR_EQUAL(&listener->in6.sin6_addr,
                                       &local->in6.sin6_addr);
    }
    if (reachable) {
        local->in.sin_port = listener->in.sin_port;
    }
    return reachable;
}

static const char *remedy(int code)
{
    switch (code) {
    case ECONNREFUSED:
        return "start a worker that listens there, or correct the address";
    case EADDRINUSE:
        return "stop the process that listens there, or choose another address";
    case EADDRNOTAVAIL:
    case EAFNOSUPPORT:
        return "use an address that this host has";
    case EACCES:
    case EPERM:
        return "use a path that this user may write, or a port above 1023";
    case ENOENT:
    case ENOTDIR:
        return "create the directory, or correct the path";
    case EMFILE:
    case ENFILE:
        return "raise 'ulimit -n'";
    default:
        return "check the address, the network and any firewall";
    }
}

void dsm_transport_set_error(GError **error, int code)
{
    g_set_error(error, DSM_ERROR, code, "%s; %s", g_strerror(code),
                remedy(code));
}
