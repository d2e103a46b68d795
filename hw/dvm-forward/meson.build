# SPDX-License-Identifier: GPL-2.0-or-later

dvm_ss.add(files(
  'apic.c',
  'io.c',
  'memory-follow.c',
  'memory-publish.c',
  'pic.c',
  'timer.c',
))
