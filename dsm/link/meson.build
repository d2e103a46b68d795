# SPDX-License-Identifier: GPL-2.0-or-later

dsm_sources += files(
  'address.c',
  'buffer.c',
  'call.c',
  'channel.c',
  'connect.c',
  'hello.c',
  'key.c',
  'link.c',
  'mesh.c',
  'peer.c',
  'rdma-queue.c',
  'rdma.c',
  'socket.c',
  'transport.c',
)
