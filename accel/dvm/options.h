/*
 * What follows "-accel dvm,". docs/reference.md describes each option.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef DVM_OPTIONS_H
#define DVM_OPTIONS_H

#include "dsm/link/address.h"
#include "qapi/qapi-types-dvm.h"

#define DVM_MAX_NODES 16
#define DVM_NO_LIMIT UINT32_MAX

typedef struct DvmOptions {
    /* DVM_ENGINE__MAX stands for "auto". */
    DvmEngine engine;
    DsmAddress peers[DVM_MAX_NODES - 1];
    unsigned peer_count;
    uint32_t local_peers;
    bool is_worker;
    DsmAddress listen;
    char *key_file;
    bool encrypt;
    uint32_t cpu_limit;
    /* In seconds. A link's time-out of 0 means never. */
    uint32_t join_timeout;
    uint32_t link_timeout;
    bool poweroff_on_loss;
    /* From -run-with, which takes effect once the machine is built. */
    const char *user;
    const char *chroot;
    /* This worker is a child of node 0, which does the talking. */
    bool is_local_peer;
} DvmOptions;

bool dvm_options_parse(DvmOptions *options, QemuOpts *opts, Error **errp);

/* QEMU insists that an accelerator has a property for each of its options. */
void dvm_options_add_properties(ObjectClass *oc);

#endif
