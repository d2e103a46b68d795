# SPDX-License-Identifier: GPL-2.0-or-later

dvm_ss.add(files(
  'commands.c',
  'stats.c',
  'status.c',
))
