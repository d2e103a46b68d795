/*
 * What follows "-accel dvm,".
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "qapi/error.h"
#include "qemu/config-file.h"
#include "qemu/cutils.h"
#include "qemu/option.h"
#include "qom/object.h"
#include "accel/dvm/cluster.h"
#include "accel/dvm/options.h"

typedef struct Option {
    const char *name;
    bool (*parse)(DvmOptions *options, const char *value, Error **errp);
    bool node0_only;
} Option;

static bool parse_number(uint32_t *result, const char *value, uint32_t max,
                         Error **errp)
{
    uint64_t number;

    if (parse_uint_full(value, 10, &number) || number > max) {
        error_setg(errp, "expected a whole number from 0 to %u", max);
        return false;
    }
    *result = number;
    return true;
}

static bool parse_switch(bool *result, const char *value, Error **errp)
{
    if (!qapi_bool_parse("", value, result, NULL)) {
        error_setg(errp, "expected on or off");
        return false;
    }
    return true;
}

static bool parse_address(DsmAddress *address, const char *value, Error **errp)
{
    g_autofree char *path = NULL, *absolute = NULL;
    GError *error = NULL;

    if (!dsm_address_parse(address, value, &error)) {
        return dvm_propagate_gerror(errp, error);
    }
    if (address->transport != DSM_TRANSPORT_UNIX ||
        strchr("/@", *address->name)) {
        return true;
    }
    /* Other workers dial it too, and -daemonize changes the directory. */
    path = g_canonicalize_filename(address->name, NULL);
    absolute = g_strconcat("unix:", path, NULL);
    return parse_address(address, absolute, errp);
}

static bool parse_engine(DvmOptions *options, const char *value, Error **errp)
{
    options->engine = qapi_enum_parse(&DvmEngine_lookup, value,
                                      DVM_ENGINE__MAX, NULL);
    if (options->engine == DVM_ENGINE__MAX && strcmp(value, "auto")) {
        error_setg(errp, "expected auto, kvm or tcg");
        return false;
    }
    return true;
}

static bool too_many_nodes(Error **errp)
{
    error_setg(errp, "too many nodes: a guest runs on at most %d, so name at "
               "most %d peers", DVM_MAX_NODES, DVM_MAX_NODES - 1);
    return false;
}

static bool parse_peer(DvmOptions *options, const char *value, Error **errp)
{
    if (options->peer_count == ARRAY_SIZE(options->peers)) {
        return too_many_nodes(errp);
    }
    return parse_address(&options->peers[options->peer_count++], value, errp);
}

static bool parse_local_peers(DvmOptions *options, const char *value,
                              Error **errp)
{
    return parse_number(&options->local_peers, value, DVM_MAX_NODES - 1, errp);
}

static bool parse_listen(DvmOptions *options, const char *value, Error **errp)
{
    if (options->is_worker) {
        error_setg(errp, "a worker listens on one address: give it once");
        return false;
    }
    options->is_worker = true;
    return parse_address(&options->listen, value, errp);
}

static bool parse_key_file(DvmOptions *options, const char *value, Error **errp)
{
    g_free(options->key_file);
    options->key_file = g_strdup(value);
    return true;
}

static bool parse_encrypt(DvmOptions *options, const char *value, Error **errp)
{
    return parse_switch(&options->encrypt, value, errp);
}

static bool parse_cpu_limit(DvmOptions *options, const char *value,
                            Error **errp)
{
    return parse_number(&options->cpu_limit, value, UINT16_MAX, errp);
}

static bool parse_join_timeout(DvmOptions *options, const char *value,
                               Error **errp)
{
    return parse_number(&options->join_timeout, value, 86400, errp);
}

static bool parse_link_timeout(DvmOptions *options, const char *value,
                               Error **errp)
{
    return parse_number(&options->link_timeout, value, INT32_MAX, errp);
}

static bool parse_on_node_loss(DvmOptions *options, const char *value,
                               Error **errp)
{
    options->poweroff_on_loss = !strcmp(value, "poweroff");
    if (!options->poweroff_on_loss && strcmp(value, "pause")) {
        error_setg(errp, "expected pause or poweroff");
        return false;
    }
    return true;
}

static bool parse_local(DvmOptions *options, const char *value, Error **errp)
{
    return parse_switch(&options->is_local_peer, value, errp);
}

static const Option all_options[] = {
    { "peer", parse_peer, true },
    { "local-peers", parse_local_peers, true },
    { "listen", parse_listen },
    { "key-file", parse_key_file },
    { "encrypt", parse_encrypt },
    { "engine", parse_engine, true },
    { "cpu-limit", parse_cpu_limit },
    { "join-timeout", parse_join_timeout, true },
    { "link-timeout", parse_link_timeout },
    { "on-node-loss", parse_on_node_loss, true },
    { "x-local", parse_local },
};

static int parse_one(void *opaque, const char *name, const char *value,
                     Error **errp)
{
    ERRP_GUARD();
    g_autoptr(GString) known = g_string_new(NULL);

    if (!strcmp(name, "accel")) {
        return 0;
    }
    for (int i = 0; i < ARRAY_SIZE(all_options); i++) {
        const Option *option = &all_options[i];

        if (!strcmp(name, option->name)) {
            if (option->parse(opaque, value, errp)) {
                return 0;
            }
            error_prepend(errp, "%s: ", name);
            return -1;
        }
        if (!g_str_has_prefix(option->name, "x-")) {
            g_string_append_printf(known, "%s%s", i ? ", " : "", option->name);
        }
    }
    error_setg(errp, "unknown option '%s'; the options are %s", name,
               known->str);
    return -1;
}

static int parse_run_with(void *opaque, QemuOpts *opts, Error **errp)
{
    DvmOptions *options = opaque;

    options->user = qemu_opt_get(opts, "user") ?: options->user;
    options->chroot = qemu_opt_get(opts, "chroot") ?: options->chroot;
    return 0;
}

static bool check_address(const DvmOptions *options, const DsmAddress *address,
                          Error **errp)
{
    if (address->transport == DSM_TRANSPORT_RDMA && options->user) {
        error_setg(errp, "rdma: cannot go with -run-with user=, after which "
                   "the kernel refuses its descriptors; start QEMU as that "
                   "user");
        return false;
    }
    if (address->transport != DSM_TRANSPORT_UNIX && !options->key_file) {
        error_setg(errp, "tcp: and rdma: need key-file=PATH; make one with "
                   "'(umask 077; openssl rand -hex 32 > dvm.key)' and copy it "
                   "to every host");
        return false;
    }
    return true;
}

static bool check_worker(const DvmOptions *options, QemuOpts *opts,
                         Error **errp)
{
    for (int i = 0; i < ARRAY_SIZE(all_options); i++) {
        const Option *option = &all_options[i];

        if (option->node0_only && qemu_opt_get(opts, option->name)) {
            error_setg(errp, "'%s' cannot go with 'listen': give it to node 0",
                       option->name);
            return false;
        }
    }
    if (is_daemonized() && (options->user || options->chroot)) {
        error_setg(errp, "a worker cannot both -daemonize and -run-with a user "
                   "or root; start it as that user");
        return false;
    }
    return check_address(options, &options->listen, errp);
}

bool dvm_options_parse(DvmOptions *options, QemuOpts *opts, Error **errp)
{
    *options = (DvmOptions) {
        .engine = DVM_ENGINE__MAX,
        .encrypt = true,
        .cpu_limit = DVM_NO_LIMIT,
        .join_timeout = 30,
    };
    if (qemu_opt_foreach(opts, parse_one, options, errp)) {
        return false;
    }
    qemu_opts_foreach(qemu_find_opts("run-with"), parse_run_with, options,
                      NULL);
    if (options->is_worker) {
        return check_worker(options, opts, errp);
    }
    if (options->peer_count + options->local_peers >= DVM_MAX_NODES) {
        return too_many_nodes(errp);
    }
    for (unsigned i = 0; i < options->peer_count; i++) {
        if (!check_address(options, &options->peers[i], errp)) {
            return false;
        }
    }
    return true;
}

static void accept_property(Object *obj, const char *value, Error **errp)
{
}

void dvm_options_add_properties(ObjectClass *oc)
{
    for (int i = 0; i < ARRAY_SIZE(all_options); i++) {
        object_class_property_add_str(oc, all_options[i].name, NULL,
                                      accept_property);
    }
}
