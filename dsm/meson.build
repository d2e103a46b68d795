# Coherent memory between processes. Nothing here may use a QEMU header.
# SPDX-License-Identifier: GPL-2.0-or-later

dsm_sources = files(
  'coherence.c',
  'loop.c',
  'pager/pager.c',
  'protocol/directory.c',
  'protocol/hold.c',
  'protocol/protocol.c',
  'protocol/table.c',
  'readahead.c',
  'stalls.c',
)
dsm_dependencies = [
  dependency('glib-2.0'),
  dependency('gnutls'),
  dependency('libibverbs'),
  dependency('librdmacm'),
  dependency('threads'),
]
dsm_includes = include_directories('..')

subdir('link')

libdsm = static_library('dsm', dsm_sources,
                        include_directories: dsm_includes,
                        implicit_include_directories: false,
                        dependencies: dsm_dependencies)
dsm = declare_dependency(link_with: libdsm,
                         include_directories: dsm_includes,
                         dependencies: dsm_dependencies)
