/*
 * Workers that node 0 starts on its own host. They share no memory with it.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include <sys/prctl.h>
#include <sys/wait.h>
#include "qapi/error.h"
#include "system/system.h"
#include "accel/dvm/join.h"

static GPid children[DVM_MAX_NODES];

static void in_child(void *parent)
{
    /* Keys typed at node 0's terminal are not meant for its workers. */
    setsid();
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != GPOINTER_TO_INT(parent)) {
        _exit(EXIT_FAILURE);
    }
}

/* A local peer has nothing to save, and would get this signal anyway. */
static void end_children(Notifier *notifier, void *unused)
{
    dvm_cluster_close();
    for (int i = 0; i < ARRAY_SIZE(children); i++) {
        if (children[i]) {
            kill(children[i], SIGKILL);
            waitpid(children[i], NULL, 0);
        }
    }
}

/* In an option's value, a comma is written twice. */
static char *quote(const char *value)
{
    g_auto(GStrv) parts = g_strsplit(value ?: "", ",", 0);

    return g_strjoinv(",,", parts);
}

static char *accel_option(const DsmAddress *address)
{
    g_autofree char *listen = dsm_address_format(address);
    g_autofree char *key_file = quote(dvm.options.key_file);

    return g_strdup_printf("dvm,x-local=on,listen=%s,encrypt=%s%s%s", listen,
                           dvm.options.encrypt ? "on" : "off",
                           *key_file ? ",key-file=" : "", key_file);
}

/* The worker writes a byte to @ready when it listens. */
static bool spawn(DsmNode node, const char *program, int *ready, Error **errp)
{
    g_autofree char *accel = accel_option(&dvm.nodes[node].address);
    g_autofree char *name = g_strdup_printf("node%u,debug-threads=on", node);
    g_autofree char *user = quote(dvm.options.user);
    g_autofree char *run_with = g_strconcat("user=", user, NULL);
    const char *argv[] = {
        program, "-accel", accel, "-name", name,
        *user ? "-run-with" : NULL, run_with, NULL
    };
    g_autoptr(GError) error = NULL;

    if (!g_spawn_async_with_pipes(NULL, (char **)argv, NULL,
                                  G_SPAWN_DO_NOT_REAP_CHILD, in_child,
                                  GINT_TO_POINTER(getpid()), &children[node],
                                  NULL, ready, NULL, &error)) {
        error_setg(errp, "cannot start a local peer: %s; under -sandbox "
                   "spawn=deny, start workers yourself and name them in peer=",
                   error->message);
        return false;
    }
    return true;
}

bool dvm_start_local_peers(DsmNode first, Error **errp)
{
    g_autofree char *program = g_file_read_link("/proc/self/exe", NULL);
    g_autofree char *unique = g_uuid_string_random();
    static Notifier exit_notifier = { .notify = end_children };
    int ready[DVM_MAX_NODES];

    qemu_add_exit_notifier(&exit_notifier);
    if (!program && first < dvm.node_count) {
        error_setg(errp, "cannot start a local peer: /proc is not mounted");
        return false;
    }
    for (DsmNode node = first; node < dvm.node_count; node++) {
        DsmAddress *address = &dvm.nodes[node].address;

        address->transport = DSM_TRANSPORT_UNIX;
        snprintf(address->name, sizeof(address->name), "@dvm-%.8s-%u", unique,
                 node);
        if (!spawn(node, program, &ready[node], errp)) {
            return false;
        }
    }
    for (DsmNode node = first; node < dvm.node_count; node++) {
        char byte;
        ssize_t listening = RETRY_ON_EINTR(read(ready[node], &byte, 1));

        close(ready[node]);
        if (listening != 1) {
            error_setg(errp, "the local peer for node %u did not start", node);
            return false;
        }
    }
    return true;
}
