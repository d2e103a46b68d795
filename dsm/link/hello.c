/*
 * Validates hellos. Pure, like the link.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <string.h>

#include "dsm/link/channel.h"
#include "dsm/link/hello.h"

const char *dsm_verdict_describe(DsmVerdict verdict)
{
    static const char *const texts[DSM_VERDICT_COUNT] = {
        [DSM_VERDICT_NOT_YET] =
            "the worker has not joined this guest; check its address",
        [DSM_VERDICT_OTHER_GUEST] =
            "the worker serves another guest; start one for each guest",
        [DSM_VERDICT_OTHER_NODE] =
            "the worker is another node of this guest; list each peer once",
        [DSM_VERDICT_RESTARTED] =
            "a new process has taken the place of the one that was called",
        [DSM_VERDICT_ENDED] =
            "the node that was called has given up this link",
    };

    return texts[verdict] ?:
           "the hello was malformed; run the same DVM release on every node";
}

static bool refuse(DsmVerdict verdict, GError **error)
{
    g_set_error_literal(error, DSM_ERROR,
                        verdict == DSM_VERDICT_NOT_YET ? EAGAIN : DSM_DENIED,
                        dsm_verdict_describe(verdict));
    return false;
}

static bool check_version(const DsmHello *hello, GError **error)
{
    if (hello->version != DSM_WIRE_VERSION) {
        g_set_error(error, DSM_ERROR, DSM_DENIED,
                    "the other end speaks wire version %u and this node %u; "
                    "run the same DVM release on every node",
                    hello->version, DSM_WIRE_VERSION);
    }
    return hello->version == DSM_WIRE_VERSION;
}

static bool is_callback(const DsmEndpoint *endpoint, DsmTransport transport)
{
    if (endpoint->transport != transport) {
        return false;
    }
    if (transport == DSM_TRANSPORT_UNIX) {
        return endpoint->un.sun_family == AF_UNIX &&
               endpoint->size > sizeof(sa_family_t) &&
               endpoint->size <= sizeof(endpoint->un) &&
               !endpoint->un.sun_path[0];
    }
    if (endpoint->any.sa_family == AF_INET) {
        return endpoint->size == sizeof(endpoint->in);
    }
    return endpoint->any.sa_family == AF_INET6 &&
           endpoint->size == sizeof(endpoint->in6);
}

bool dsm_hello_check(const DsmHello *hello, DsmTransport transport,
                     GError **error)
{
    if (!check_version(hello, error)) {
        return false;
    }
    if (hello->from >= DSM_MAX_NODES || hello->to >= DSM_MAX_NODES ||
        hello->from == hello->to || !hello->incarnation ||
        (hello->probe ? !hello->peer_incarnation
                      : !is_callback(&hello->callback, transport))) {
        return refuse(DSM_VERDICT_MALFORMED, error);
    }
    return true;
}

bool dsm_hello_check_answer(const DsmHello *hello, const DsmHello *answer,
                            GError **error)
{
    if (!check_version(answer, error)) {
        return false;
    }
    if (answer->verdict != DSM_VERDICT_WELCOME) {
        return refuse(answer->verdict < DSM_VERDICT_COUNT ?
                      answer->verdict : DSM_VERDICT_MALFORMED, error);
    }
    if (answer->from != hello->to || answer->to != hello->from ||
        memcmp(answer->uuid, hello->uuid, sizeof(hello->uuid)) ||
        answer->peer_incarnation != hello->incarnation ||
        !answer->incarnation) {
        return refuse(DSM_VERDICT_MALFORMED, error);
    }
    if (hello->peer_incarnation &&
        hello->peer_incarnation != answer->incarnation) {
        return refuse(DSM_VERDICT_RESTARTED, error);
    }
    return true;
}
