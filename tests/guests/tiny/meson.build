# The tiny guests: one bare-metal program per topic, over lib/.
# SPDX-License-Identifier: GPL-2.0-or-later
#
# To build them and run one by hand, with its options from the table:
#
#   ninja -C build/qemu dvm-tiny-guests
#   build/qemu-system-x86_64 -accel dvm,local-peers=1 -smp 4 -M q35 \
#       -nodefaults -display none -serial stdio -device isa-debug-exit \
#       -kernel build/qemu/dvm/tests/guests/tiny/ipi.elf -cpu max
#
# It prints PASS and QEMU exits with 33, or FAIL and the reason, and 35.
# Every guest also passes on -accel tcg.

tiny_guests = {
  'smp': '',
  'ipi': '-cpu max',
  'atomics': '',
}

tiny_library = files('lib/start.S', 'lib/apic.c', 'lib/cpu.c', 'lib/report.c')
tiny_headers = files('lib/apic.h', 'lib/layout.h', 'lib/tiny.h', 'lib/x86.h')
tiny_script = files('lib/link.ld')

# Not executable(): none of QEMU's own compiler flags suits bare metal.
tiny_compile = cc.cmd_array() + [
  '-std=gnu11', '-O2', '-g', '-Wall', '-Werror', '-ffreestanding', '-fno-pie',
  '-fno-stack-protector', '-fcf-protection=none', '-mno-red-zone',
  '-mgeneral-regs-only', '-nostdlib', '-static', '-no-pie',
  '-Wl,--build-id=none,-z,noexecstack,-z,max-page-size=4096',
  '-Wl,--no-warn-rwx-segments', '-T', tiny_script,
]

tiny_images = []
foreach name, options : tiny_guests
  tiny_images += custom_target(
    output: name + '.elf',
    input: [name + '.c', tiny_library],
    depend_files: [tiny_headers, tiny_script],
    command: [tiny_compile, '-o', '@OUTPUT@', '@INPUT@'])
endforeach

alias_target('dvm-tiny-guests', tiny_images)
dvm_tests += tiny_images
