# Tests of dsm/ alone.
# SPDX-License-Identifier: GPL-2.0-or-later

# Each test, and what it needs besides its own source file.
dvm_unit_tests = {
  'test-address': ['mesh-rig.c'],
  'test-key': ['mesh-rig.c'],
  'test-link': [],
  'test-mesh': ['mesh-rig.c'],
  'test-mesh-join': ['mesh-rig.c'],
  'test-mesh-wire': ['mesh-rig.c'],
}

foreach name, sources: dvm_unit_tests
  program = executable(name, name + '.c', sources, dependencies: dsm,
                       implicit_include_directories: false)
  dvm_tests += program
  test(name, program, args: ['--tap', '-k'], protocol: 'tap', suite: 'dvm',
       timeout: 300)
endforeach
