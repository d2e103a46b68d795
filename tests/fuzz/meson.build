# libFuzzer targets for all that DVM parses, under ASan and UBSan. libFuzzer
# needs clang, whatever compiles the rest, so these are custom targets.
# SPDX-License-Identifier: GPL-2.0-or-later

fuzz_clang = find_program('clang', required: false)
if not fuzz_clang.found()
  test('fuzz', sh, suite: ['dvm', 'dvm-soak'],
       args: ['-c', 'echo "clang is missing: make deps installs it"; exit 77'])
  subdir_done()
endif

fuzz_sanitizers = ['-fsanitize=fuzzer,address,undefined',
                   '-fno-sanitize-recover=all']
fuzz_pkg_config = [find_program('pkg-config'),
                   'glib-2.0', 'gnutls', 'libibverbs', 'librdmacm']
fuzz_cflags = fuzz_sanitizers + [
  '-std=gnu11', '-O1', '-gline-tables-only', '-D_GNU_SOURCE', '-I', dvm_root,
] + run_command(fuzz_pkg_config, '--cflags', check: true).stdout().split()
fuzz_libraries = run_command(fuzz_pkg_config, '--libs',
                             check: true).stdout().split()

fuzz_qemu_cflags = ['-iquote', meson.project_build_root()]
foreach folder: ['include', 'host/include/x86_64', 'host/include/generic']
  fuzz_qemu_cflags += ['-iquote', meson.project_source_root() / folder]
endforeach

# runs: how many inputs take a few seconds. The soak tries 30 times as many.
fuzz_targets = {
  'address': {'runs': 200000},
  'key': {'runs': 50000},
  'frames': {'runs': 100000},
  'handshake': {'runs': 3000},
  'protocol': {'runs': 30000,
               'sources': files('../sim/check.c', '../sim/node.c')},
  'options': {'runs': 100000, 'qemu': true,
              'sources': files('../../accel/dvm/options.c')},
}

fuzz_objects = {}
fuzz_groups = {'dsm': {'sources': dsm_sources}} + fuzz_targets
foreach name, group: fuzz_groups
  sources = group.get('sources', [])
  if name in fuzz_targets
    sources += files(name + '.c')
  endif
  uses_qemu = group.get('qemu', false)
  objects = []
  foreach source: sources
    object = '@0@-@1@.o'.format(name, objects.length())
    objects += custom_target(
      input: source, output: object, depfile: object + '.d',
      depends: uses_qemu ? libqemuutil : [],
      command: [fuzz_clang, fuzz_cflags, uses_qemu ? fuzz_qemu_cflags : [],
                '-MD', '-MF', '@DEPFILE@', '-c', '-o', '@OUTPUT@', '@INPUT@'])
  endforeach
  fuzz_objects += {name: objects}
endforeach

foreach name, target: fuzz_targets
  program = custom_target(
    input: [fuzz_objects[name], fuzz_objects['dsm'],
            target.get('qemu', false) ? [libqom, libqemuutil] : []],
    output: 'fuzz-' + name,
    command: [fuzz_clang, fuzz_sanitizers, '-o', '@OUTPUT@', '@INPUT@',
              fuzz_libraries, '-lnuma'])
  dvm_tests += program

  # A failing input is left beside the program, which replays it as an argument.
  arguments = ['-dict=' + meson.current_source_dir() / 'words.dict',
               '-artifact_prefix=' + program.full_path() + '-',
               '-max_len=1024', '-len_control=10', '-timeout=60',
               '-verbosity=0']
  test('fuzz-' + name, program, suite: 'dvm', timeout: 300, env: sanitizer_env,
       args: arguments + ['-seed=1', '-runs=@0@'.format(target['runs'])])
  test('soak-fuzz-' + name, program, suite: 'dvm-soak', timeout: 3600,
       env: sanitizer_env,
       args: arguments + ['-runs=@0@'.format(30 * target['runs'])])
endforeach
