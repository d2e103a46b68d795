/*
 * Addresses as users type them.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <errno.h>
#include <string.h>
#include <sys/un.h>

#include "dsm/link/address.h"

#define MAX_PATH_LENGTH (sizeof(((struct sockaddr_un *)NULL)->sun_path) - 1)

static const char *const schemes[] = {
    [DSM_TRANSPORT_UNIX] = "unix:",
    [DSM_TRANSPORT_TCP] = "tcp:",
    [DSM_TRANSPORT_RDMA] = "rdma:",
};

/* The parsers below return what is wrong, or NULL. */
static const char *parse_path(DsmAddress *address, const char *path)
{
    if (!*path || g_str_equal(path, "@")) {
        return "the path is missing; write unix:PATH or unix:@NAME";
    }
    if (strlen(path) > MAX_PATH_LENGTH) {
        return "the path is longer than 107 bytes; choose a shorter one";
    }
    g_strlcpy(address->name, path, sizeof(address->name));
    return NULL;
}

static const char *parse_host_and_port(DsmAddress *address, const char *host)
{
    const char *colon = strrchr(host, ':');
    guint64 port;
    size_t length;

    if (!colon || strchr(colon, ']')) {
        return "the port is missing; add one, as in HOST:7700";
    }
    if (!g_ascii_string_to_unsigned(colon + 1, 10, 1, 65535, &port, NULL)) {
        return "the port must be a number from 1 to 65535";
    }
    length = colon - host;
    if (host[0] == '[' && colon[-1] == ']') {
        host++;
        length -= 2;
    } else if (memchr(host, ':', length)) {
        return "an IPv6 host needs brackets, as in [::1]:7700";
    }
    if (!length) {
        return "the host is missing; give a name or an IP address "
               "(0.0.0.0 listens on all)";
    }
    if (length >= sizeof(address->name)) {
        return "the host name is longer than 255 bytes; give its IP address";
    }
    for (size_t i = 0; i < length; i++) {
        if (!g_ascii_isalnum(host[i]) && !strchr(".-_:%", host[i])) {
            return "the host is neither a name nor an IP address; "
                   "write HOST:PORT with no slash or space";
        }
    }
    memcpy(address->name, host, length);
    address->port = port;
    return NULL;
}

bool dsm_address_parse(DsmAddress *address, const char *text, GError **error)
{
    const char *problem = "write tcp:HOST:PORT, rdma:HOST:PORT or unix:PATH";
    g_autofree char *quoted = NULL;

    for (size_t i = 0; i < G_N_ELEMENTS(schemes); i++) {
        if (g_str_has_prefix(text, schemes[i])) {
            const char *rest = text + strlen(schemes[i]);

            *address = (DsmAddress) { .transport = i };
            problem = i == DSM_TRANSPORT_UNIX ?
                      parse_path(address, rest) :
                      parse_host_and_port(address, rest);
        }
    }
    if (problem) {
        quoted = g_strescape(text, NULL);
        g_set_error(error, DSM_ERROR, EINVAL, "'%s' is not an address: %s",
                    quoted, problem);
    }
    return !problem;
}

char *dsm_address_format(const DsmAddress *address)
{
    const char *scheme = schemes[address->transport];
    bool ipv6 = strchr(address->name, ':');

    if (address->transport == DSM_TRANSPORT_UNIX) {
        return g_strconcat(scheme, address->name, NULL);
    }
    return g_strdup_printf("%s%s%s%s:%u", scheme, ipv6 ? "[" : "",
                           address->name, ipv6 ? "]" : "", address->port);
}
