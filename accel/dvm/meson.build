# SPDX-License-Identifier: GPL-2.0-or-later

block_ss.add(files('hooks.c'))

dvm_ss.add(files(
  'accel.c',
  'clock.c',
  'cluster.c',
  'cpu-model.c',
  'debug.c',
  'dirty-log.c',
  'engine-kvm.c',
  'engine-tcg.c',
  'engine.c',
  'fence.c',
  'health.c',
  'join.c',
  'kvmclock.c',
  'local-peers.c',
  'message.c',
  'options.c',
  'placement.c',
  'ram.c',
  'refusals.c',
  'runstate.c',
  'vcpu.c',
  'worker.c',
))
