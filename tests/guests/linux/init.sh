#!/bin/sh
# The test guests' /init. The first serial port carries the kernel's messages
# and the second a shell, so that neither breaks into the other's lines.
# SPDX-License-Identifier: GPL-2.0-or-later
export PATH=/bin

mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev

exec <> /dev/ttyS1 >&0 2>&0
stty raw -echo 115200
echo shell-is-ready

# Reading the port as a script, the shell prints no prompts and edits no lines.
exec sh /dev/ttyS1
