/*
 * What must hold of every page after every step, and how a failure is told.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/sim/check.h"

void (*sim_explain)(void);
const char *sim_expected;

void sim_fail(const char *format, ...)
{
    char text[256];
    va_list arguments;

    va_start(arguments, format);
    g_vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    printf("FAILED: %s\n", text);
    if (sim_explain) {
        sim_explain();
    }
    exit(!sim_expected || !strstr(text, sim_expected));
}

const char *sim_describe(DsmNode from, DsmNode to, const DsmMessage *m)
{
    static const char *const types[] = {
        "REQUEST", "FORWARD", "INVALIDATE", "GRANT", "ACK"
    };
    static char text[128];

    G_STATIC_ASSERT(G_N_ELEMENTS(types) == DSM_MESSAGE_TYPE_COUNT);
    g_snprintf(text, sizeof(text), "%u -> %u %s page %" PRIu64 " %c version %"
               PRIu64 " requester %u acks %u%s", from, to, types[m->type],
               m->page, "ISM"[m->state], m->version, m->requester, m->acks,
               dsm_message_has_data(m) ? " with data" : "");
    return text;
}

void check_sent(SimTruth *truth, DsmNode from, DsmNode to,
                const DsmMessage *message)
{
    if (message->type == DSM_GRANT && message->state == DSM_MODIFIED) {
        /* A node can get a page and pass it on in one step. */
        sim_check(!truth->granted_version ||
                  (from == truth->granted_to &&
                   message->version == truth->granted_version + 1),
                  "page %" PRIu64 " is granted to two writers", message->page);
        truth->granted_to = to;
        truth->granted_version = message->version;
    }
}

void check_page(SimTruth *truth, DsmPage page, const SimCopy *copies,
                unsigned nodes)
{
    const SimCopy *heir = &copies[truth->granted_to];
    unsigned valid = 0, writers = 0, keepers = 0;
    bool touched;

    if (heir->version >= truth->granted_version) {
        truth->granted_to = truth->granted_version = 0;
    }
    touched = truth->granted_version;
    for (unsigned node = 0; node < nodes; node++) {
        const SimCopy *copy = &copies[node];

        touched |= copy->filled;
        keepers += copy->keeper && copy->state != DSM_INVALID;
        writers += copy->state == DSM_MODIFIED;
        valid += copy->state != DSM_INVALID;
        sim_check(copy->state == DSM_INVALID ||
                  copy->value == truth->last_write,
                  "page %" PRIu64 " is stale on node %u: it reads %u, and the "
                  "last write was %u", page, node, copy->value,
                  truth->last_write);
    }
    sim_check(!writers || valid == 1,
              "page %" PRIu64 " has a writer and %u other copies", page,
              valid - 1);

    /* A grant under way stands in for the keeper, unless that is upgrading. */
    keepers += truth->granted_version && !heir->keeper;
    sim_check(keepers == touched, "page %" PRIu64 " has %u keepers", page,
              keepers);
}
