# QEMU's build enters here, by one subdir() that patches/ adds.
# SPDX-License-Identifier: GPL-2.0-or-later

dvm_root = meson.current_source_dir()
dvm_tests = []

subdir('dsm')

dvm_ss = ss.source_set()
dvm_ss.add(dsm)
subdir('accel/dvm')
subdir('hw/dvm-forward')
subdir('monitor')
specific_ss.add_all(when: ['CONFIG_SYSTEM_ONLY', 'TARGET_X86_64'],
                    if_true: dvm_ss)

subdir('tests/unit')
subdir('tests/sim')
subdir('tests/fuzz')
subdir('tests/guests/tiny')
subdir('tests/qtest')

alias_target('dvm-tests', libdsm, dvm_tests)
