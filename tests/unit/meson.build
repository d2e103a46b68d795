# Tests of dsm/ alone.
# SPDX-License-Identifier: GPL-2.0-or-later

# Each test, and what it needs besides its own source file.
dvm_unit_tests = {
  'test-address': ['mesh-rig.c'],
  'test-coherence': ['coherence-rig.c'],
  'test-key': ['mesh-rig.c'],
  'test-link': [],
  'test-loop': [],
  'test-mesh': ['mesh-rig.c'],
  'test-mesh-join': ['mesh-rig.c'],
  'test-mesh-wire': ['mesh-rig.c'],
  'test-readahead': [],
}

# How to build against the library as it ships, and under each sanitizer.
dsm_plain = {'implicit_include_directories': false, 'build_by_default': false}
dsm_variants = {'': dsm_plain + {'dependencies': dsm}}
dsm_sanitizers = {
  '-asan': ['-fsanitize=address,undefined', '-fno-sanitize-recover=all'],
  '-tsan': ['-fsanitize=thread'],
}
# These two cannot be mixed, so a QEMU that has one gets no more.
if get_option('asan') or get_option('tsan')
  dsm_sanitizers = {}
endif
foreach suffix, flags: dsm_sanitizers
  # -fwrapv would hide signed overflow from UBSan.
  sanitized = declare_dependency(compile_args: flags + ['-O1', '-g1',
                                                        '-fno-wrapv'],
                                 link_args: flags,
                                 include_directories: dsm_includes,
                                 dependencies: dsm_dependencies)
  library = static_library('dsm' + suffix, dsm_sources,
                           suffix == '-tsan' ? 'tsan-glib.c' : [],
                           dependencies: sanitized, kwargs: dsm_plain)
  dsm_variants += {suffix: dsm_plain + {
    'dependencies': declare_dependency(link_with: library,
                                       dependencies: sanitized)}}
endforeach

# glib's own allocator would hide blocks from the sanitizers.
sanitizer_env = {
  'G_SLICE': 'always-malloc',
  'TSAN_OPTIONS': 'halt_on_error=1',
  'UBSAN_OPTIONS': 'print_stacktrace=1',
}

foreach suffix, variant: dsm_variants
  foreach name, sources: dvm_unit_tests
    program = executable(name + suffix, name + '.c', sources, kwargs: variant)
    dvm_tests += program
    test(name + suffix, program, args: ['--tap', '-k'], protocol: 'tap',
         env: sanitizer_env, suite: 'dvm', timeout: 300)
  endforeach
endforeach
