/*
 * The table of hooks, in a file of its own because QEMU's tools link it too.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "hooks.h"

DvmHooks dvm_hooks;
