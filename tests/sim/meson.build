# The simulator and the explorer, and mutants that show that they can fail.
# SPDX-License-Identifier: GPL-2.0-or-later

sim_common = files('check.c', 'cluster.c', 'events.c', 'network.c', 'node.c')
sim_sources = files('automaton.c', 'explore.c', 'main.c', 'workload.c')

# Each is built once for every variant of the library: see tests/unit/.
foreach suffix, variant: dsm_variants
  common = static_library('sim' + suffix, sim_common, sim_sources, 'inspect.c',
                          kwargs: variant)
  flows = executable('test-flows' + suffix, 'test-flows.c', link_with: common,
                     kwargs: variant)
  sim = executable('sim' + suffix, link_whole: common, kwargs: variant)
  dvm_tests += [flows, sim]

  test('sim-flows' + suffix, flows, args: ['--tap', '-k'], protocol: 'tap',
       env: sanitizer_env, suite: 'dvm')
  if suffix == ''
    sim_library = common
    sim_runs = {
      'sim-seeds': ['--seeds=5000'],
      'sim-crowd': ['--seeds=3', '--crowd'],
      'sim-explore': ['--explore=4'],
      'soak-sim-seeds': ['--seeds=100000'],
      'soak-sim-crowd': ['--seeds=100', '--crowd'],
      'soak-sim-report': ['--report'],
      'soak-sim-explore': ['--explore=5'],
    }
  else
    sim_runs = {'sim' + suffix: ['--seeds=150', '--explore=2']}
  endif
  foreach name, arguments: sim_runs
    soak = name.startswith('soak')
    test(name, sim, args: arguments, env: sanitizer_env,
         suite: soak ? 'dvm-soak' : 'dvm', timeout: soak ? 3600 : 300)
  endforeach
endforeach

# file, old, new: the bug. Then, for each way to run that must catch it, words
# of the failure. They are few where any of several checks may come first.
sim_mutants = {
  'sharer-forgotten': {
    'file': 'protocol/directory.c',
    'old': 'entry->sharers |= 1u << node;',
    'new': 'entry->sharers = 1u << node;',
    'seeds': 'page', 'explore': 'page',
  },
  'large-set-forgotten': {
    'file': 'protocol/directory.c',
    'old': '*large_set(directory, entry) = set;',
    'new': '*large_set(directory, entry) = set; directory->sets->data[0] = 0;',
    'seeds': 'has a writer and',
  },
  'acks-not-awaited': {
    'file': 'protocol/protocol.c',
    'old': 'a->granted && a->acks == a->grant.acks',
    'new': 'a->granted',
    'seeds': 'page', 'explore': 'page',
  },
  'data-taken-for-zeros': {
    'file': 'protocol/protocol.c',
    'old': 'memcmp(data, zero_page, DSM_PAGE_SIZE)',
    'new': 'memcmp(data, zero_page, DSM_PAGE_SIZE / 2)',
    'seeds': 'is stale', 'explore': 'is stale',
  },
  'reader-becomes-keeper': {
    'file': 'protocol/protocol.c',
    'old': 'copy->keeper = state == DSM_MODIFIED;',
    'new': 'copy->keeper = true;',
    'seeds': 'has 2 keepers', 'explore': 'has 2 keepers',
  },
  'pin-ignored': {
    'file': 'protocol/protocol.c',
    'old': '(pins && copy->state == DSM_MODIFIED)',
    'new': 'false',
    'seeds': 'gives up a pinned page', 'explore': 'gives up a pinned page',
  },
  'pin-keeps-shared-copy': {
    'file': 'protocol/protocol.c',
    'old': '(pins && copy->state == DSM_MODIFIED)',
    'new': 'pins',
    'seeds': 'is never served', 'explore': 'is never served',
  },
  'holds-not-renewed': {
    'file': 'protocol/hold.c',
    'old': 'holds->patience = PATIENT_MISSES;',
    'new': '',
    'crowd': 'starves',
  },
  'no-replay': {
    'file': 'link/link.c',
    'old': 'link->lanes[i].in_flight = 0;',
    'new': '',
    'seeds': 'a message',
  },
  'duplicates-delivered': {
    'file': 'link/link.c',
    'old': 'frame->number != lane->expected',
    'new': 'false',
    'seeds': 'repeated',
  },
}
sim_modes = {
  'seeds': ['--seeds=3000'],
  'crowd': ['--seeds=10', '--crowd'],
  'explore': ['--explore=4'],
}

foreach name, mutant: sim_mutants
  # inspect.c includes this one.
  included = mutant['file'] == 'protocol/protocol.c'
  output = 'mutant-' + name + (included ? '.c.inc' : '.c')
  source = custom_target(input: files('mutate.py', '../../dsm' / mutant['file']),
                         output: output,
                         command: [python, '@INPUT@', '@OUTPUT@',
                                   mutant['old'], mutant['new']])
  # The linker takes the mutant, and so leaves the original in its archive.
  program = executable(
    'mutant-' + name, source, included ? 'inspect.c' : [],
    c_args: '-DPROTOCOL_SOURCE="@0@"'.format(source.full_path()),
    link_with: sim_library, kwargs: dsm_variants[''])
  dvm_tests += program
  foreach mode, arguments: sim_modes
    if mode in mutant
      test('mutant-@0@-@1@'.format(name, mode), program, suite: 'dvm',
           args: arguments + ['--expect', mutant[mode]], timeout: 300)
    endif
  endforeach
endforeach
