/*
 * The first message each way on an authenticated connection: the caller says
 * who it is and whom it wants, and the answer carries a verdict.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef DSM_LINK_HELLO_H
#define DSM_LINK_HELLO_H

#include "dsm/link/transport.h"

#define DSM_WIRE_VERSION 1

typedef enum DsmVerdict {
    DSM_VERDICT_WELCOME,
    /* The only refusal that is worth another try. */
    DSM_VERDICT_NOT_YET,
    DSM_VERDICT_MALFORMED,
    DSM_VERDICT_OTHER_GUEST,
    DSM_VERDICT_OTHER_NODE,
    DSM_VERDICT_RESTARTED,
    DSM_VERDICT_ENDED,
    DSM_VERDICT_COUNT,
} DsmVerdict;

/* Its size and the place of @version are the same in every wire version. */
typedef struct DsmHello {
    uint16_t version;
    uint8_t verdict;
    /* Only asks whether the peer lives, and carries no messages. */
    uint8_t probe;
    uint8_t encrypt;
    uint8_t padding[7];
    DsmNode from;
    DsmNode to;
    uint8_t uuid[16];
    /* Drawn at random by each process. Never 0. */
    uint64_t incarnation;
    /* What the sender knows the receiver's to be, or 0 on a new link. */
    uint64_t peer_incarnation;
    /* How many links node 0 has lost, as far as the sender has heard. */
    uint64_t epoch;
    /* From a caller that is no probe: where it can be probed. */
    DsmEndpoint callback;
    uint8_t reserved[80];
} DsmHello;

G_STATIC_ASSERT(sizeof(DsmHello) == 256);

/* Is a caller's hello, which came over @transport, well formed? */
bool dsm_hello_check(const DsmHello *hello, DsmTransport transport,
                     GError **error);
/* Is @answer a well-formed welcome to @hello? */
bool dsm_hello_check_answer(const DsmHello *hello, const DsmHello *answer,
                            GError **error);
/* Says, of the node that gave it, why it refused. */
const char *dsm_verdict_describe(DsmVerdict verdict);

#endif
