# Tests of whole clusters through their command lines, monitors and tiny guests.
# SPDX-License-Identifier: GPL-2.0-or-later
#
# Each also runs by hand; -l lists its cases and -p picks some:
#
#   build/qemu/dvm/tests/qtest/guests-test -p /guests/2+2/ipi
#
# cluster.h tells how to choose the engine and the transport, and process.h
# how to run the subset for the lab.

qtest_folder = meson.project_source_root() / 'tests/qtest'
qtest_binary = meson.project_build_root() / 'qemu-system-x86_64'
# This tree is a symbolic link, so no relative path leads to QEMU's.
qtest_cflags = ['-iquote', qtest_folder]

# QEMU's own build of libqtest comes later than our subdir().
qtest_harness = static_library(
  'dvm-qtest', 'cluster.c', 'process.c', genh,
  qtest_folder / 'libqtest.c', qtest_folder / 'libqmp.c',
  c_args: qtest_cflags + ['-DDVM_QEMU_BINARY="@0@"'.format(qtest_binary)],
  include_directories: tiny_includes,
  dependencies: qemuutil,
  build_by_default: false)

foreach name : ['bad-input', 'gdbstub', 'guests', 'join', 'monitor',
                'permissions', 'refusals']
  program = executable(name + '-test', name + '-test.c', genh,
                       c_args: qtest_cflags,
                       include_directories: tiny_includes,
                       link_with: qtest_harness,
                       dependencies: qemuutil,
                       build_by_default: false)
  dvm_tests += program
  test('qtest-' + name, program, args: ['--tap', '-k'], protocol: 'tap',
       env: {'QTEST_QEMU_BINARY': qtest_binary}, depends: tiny_images,
       suite: 'dvm', timeout: 900)
endforeach
