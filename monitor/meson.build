# SPDX-License-Identifier: GPL-2.0-or-later

dvm_ss.add(files(
  'commands.c',
  'hot-pages.c',
  'sampler.c',
  'stats.c',
  'status.c',
), capstone)
