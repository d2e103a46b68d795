# SPDX-License-Identifier: GPL-2.0-or-later

dvm_ss.add(files(
  'query.c',
  'stats.c',
  'status.c',
))
