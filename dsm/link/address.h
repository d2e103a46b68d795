/*
 * Where a node listens: tcp:HOST:PORT, rdma:HOST:PORT or unix:PATH.
 * An IPv6 HOST stands in brackets; a PATH that starts with '@' is abstract.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef DSM_LINK_ADDRESS_H
#define DSM_LINK_ADDRESS_H

#include "dsm/types.h"

typedef enum DsmTransport {
    DSM_TRANSPORT_UNIX,
    DSM_TRANSPORT_TCP,
    DSM_TRANSPORT_RDMA,
} DsmTransport;

typedef struct DsmAddress {
    DsmTransport transport;
    /* The host, or the path. */
    char name[256];
    uint16_t port;
} DsmAddress;

/* Checks the syntax only: it looks up no name. */
bool dsm_address_parse(DsmAddress *address, const char *text, GError **error);
/* The caller frees the result. */
char *dsm_address_format(const DsmAddress *address);

#endif
