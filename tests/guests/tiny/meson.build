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
# Every guest also passes on this build's -accel tcg.

tiny_guests = {
  'smp': '',
  'ipi': '-cpu max',
  'atomics': '',
  'timer': '',
  'ioapic': '-device pc-testdev',
  'pic': '-device pc-testdev',
  'msi': '-device edu',
  'msix': '-device virtio-rng-pci,vectors=2',
  'io': '-device pc-testdev -device edu',
  'memory-map': '-device bochs-display',
  'smm': '-device VGA',
  'code': '',
  'tsc': '-device edu',
  'reset': '',
}
# These reach no verdict by themselves: a qtest drives them.
tiny_driven_guests = ['counter', 'hotplug']

tiny_library = files('lib/start.S', 'lib/apic.c', 'lib/cpu.c', 'lib/devices.c',
                     'lib/report.c')
tiny_headers = files('lib/apic.h', 'lib/devices.h', 'lib/layout.h',
                     'lib/tiny.h', 'lib/x86.h')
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
foreach name : tiny_guests.keys() + tiny_driven_guests
  tiny_images += custom_target(
    output: name + '.elf',
    input: [name + '.c', tiny_library],
    depend_files: [tiny_headers, tiny_script],
    command: [tiny_compile, '-o', '@OUTPUT@', '@INPUT@'])
endforeach

# The table again, for the qtests.
tiny_rows = []
foreach name, options : tiny_guests
  tiny_rows += '{ "@0@", "@1@" }'.format(name, options)
endforeach
tiny_table = configuration_data({'TINY_GUESTS': ', '.join(tiny_rows)})
tiny_table.set_quoted('TINY_GUEST_FOLDER', meson.current_build_dir())
configure_file(output: 'tiny-guests.h', configuration: tiny_table)
tiny_includes = include_directories('.')

alias_target('dvm-tiny-guests', tiny_images)
dvm_tests += tiny_images
