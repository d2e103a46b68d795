/*
 * What follows "-accel dvm,", by way of QEMU's own splitting into options.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "qapi/error.h"
#include "qemu/config-file.h"
#include "qemu/option.h"
#include "accel/dvm/cluster.h"
#include "tests/fuzz/fuzz.h"

static QemuOptsList list = {
    .name = "accel",
    .head = QTAILQ_HEAD_INITIALIZER(list.head),
    .desc = { { } },
};

static QemuOptsList run_with = {
    .name = "run-with",
    .head = QTAILQ_HEAD_INITIALIZER(run_with.head),
    .desc = { { } },
};

static void __attribute__((constructor)) register_options(void)
{
    qemu_add_opts(&run_with);
}

/* The real one would bring the rest of the emulator along. */
bool dvm_propagate_gerror(Error **errp, GError *error)
{
    g_autoptr(GError) cause = error;

    fuzz_check_error(false, cause);
    error_setg(errp, "%s", cause->message);
    return false;
}

static void check_accepted(const DvmOptions *options)
{
    unsigned others = options->peer_count + options->local_peers;
    bool needs_key = options->listen.transport != DSM_TRANSPORT_UNIX;

    g_assert(others < DVM_MAX_NODES && !(others && options->is_worker));
    for (unsigned i = 0; i < options->peer_count; i++) {
        needs_key |= options->peers[i].transport != DSM_TRANSPORT_UNIX;
    }
    g_assert(options->key_file || !needs_key);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autofree char *text = g_strndup((const char *)data, size);
    QemuOpts *opts = qemu_opts_parse(&list, text, false, NULL);
    Error *error = NULL;
    DvmOptions options;

    if (!opts) {
        return 0;
    }
    if (dvm_options_parse(&options, opts, &error)) {
        g_assert(!error);
        check_accepted(&options);
    } else {
        g_assert(error);
        error_free(error);
    }
    g_free(options.key_file);
    qemu_opts_del(opts);
    return 0;
}
