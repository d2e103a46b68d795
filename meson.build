# QEMU's build enters here, by one subdir() that patches/ adds.
# SPDX-License-Identifier: GPL-2.0-or-later

dvm_root = meson.current_source_dir()
dvm_tests = []

subdir('dsm')
subdir('tests/unit')
subdir('tests/guests/tiny')
subdir('tests/qtest')

alias_target('dvm-tests', libdsm, dvm_tests)
