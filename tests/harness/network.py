"""What a network can do to links: drop their packets, reset them, read them.

SPDX-License-Identifier: GPL-2.0-or-later
"""

import contextlib
import ctypes
import os
import select
import socket
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from . import images
from .host import Argument, HarnessError, Host, Process, wait_until
from .mortal import Mortal
from .wrapped import Wrapped, require_namespace

_SYS_PIDFD_GETFD = 438
_libc = ctypes.CDLL(None, use_errno=True)


class Namespace(Wrapped):
    """A host with a network stack of its own, which ends with `base`."""

    def __init__(self, base: Host, address: str = "") -> None:
        holder = base.spawn(["unshare", "--net", "sh", "-c", "echo $$; exec sleep inf"])
        wait_until(lambda: holder.output().endswith("\n"), "a namespace", 30)
        self.pid = int(holder.output())
        super().__init__(base, ["nsenter", f"--net=/proc/{self.pid}/ns/net"])
        self.address = address

    def ip(self, words: str) -> None:
        images.output_of(*self._before, "ip", *words.split())


class Network:
    """Namespaces on one bridge, which has no way out.

    The faults are the bridge's, so a node sees nothing but silence.
    """

    def __init__(self, base: Host, nodes: int) -> None:
        require_namespace("net")
        self._switch = Namespace(base)
        self._switch.ip("link add switch up type bridge")
        self.hosts = [Namespace(base, f"10.78.0.{n + 1}") for n in range(nodes)]
        for node, host in enumerate(self.hosts):
            peer = f"peer name eth0 netns {host.pid}"
            self._switch.ip(f"link add port{node} up master switch type veth {peer}")
            host.ip(f"address add {host.address}/24 dev eth0")
            host.ip("link set eth0 up")
            host.ip("link set lo up")

    def unplug(self, node: int) -> None:
        self._switch.ip(f"link set port{node} nomaster")

    def plug(self, node: int) -> None:
        self._switch.ip(f"link set port{node} master switch")

    def keep_apart(self, nodes: Sequence[int], apart: bool) -> None:
        """These cannot reach each other, yet they reach the rest."""
        for node in nodes:
            state = "on" if apart else "off"
            self._switch.ip(f"link set port{node} type bridge_slave isolated {state}")


@contextlib.contextmanager
def _connections(guest: Mortal, node: int) -> Iterator[list[socket.socket]]:
    """Duplicates of a node's connected TCP sockets."""
    with contextlib.ExitStack() as stack:
        found = []
        for entry in Path(f"/proc/{guest.pids[node]}/fd").iterdir():
            fd = _libc.syscall(_SYS_PIDFD_GETFD, guest.pidfds[node], int(entry.name), 0)
            if fd < 0:
                continue
            stack.callback(os.close, fd)
            with contextlib.suppress(OSError):
                copy = socket.socket(fileno=fd)
                stack.callback(copy.detach)
                if copy.family == socket.AF_INET and copy.getpeername():
                    found.append(copy)
        yield found


def reset_connection(guest: Mortal, node: int, other: int) -> None:
    """Resets the TCP connection between two nodes, dropping what is in flight."""
    with _connections(guest, node) as ours, _connections(guest, other) as theirs:
        for near in ours:
            for far in theirs:
                with contextlib.suppress(OSError):
                    ends = near.getsockname(), near.getpeername()
                    # Connecting to AF_UNSPEC, which is 0, aborts a connection.
                    if ends == (far.getpeername(), far.getsockname()) and (
                        _libc.connect(near.fileno(), bytes(16), 16) == 0
                    ):
                        return
    raise HarnessError(f"cannot reset a connection from node {node} to node {other}")


class Wiretap(Wrapped):
    """A host for one worker, which is reached through a relay that keeps a copy."""

    def __init__(self, base: Host) -> None:
        super().__init__(base)
        self._listener = base.enter_context(socket.create_server((self.address, 0)))
        self._port = base.free_port()
        #: What went each way on each connection.
        self.streams: list[bytearray] = []

    def free_port(self) -> int:
        return int(self._listener.getsockname()[1])

    def spawn(self, argv: Sequence[Argument]) -> Process:
        ports = f":{self.free_port()},", f":{self._port},"
        threading.Thread(target=self._serve, daemon=True).start()
        self._base.callback(self._listener.shutdown, socket.SHUT_RDWR)
        return super().spawn([str(word).replace(*ports) for word in argv])

    def _serve(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                caller, _ = self._listener.accept()
                with caller, contextlib.suppress(OSError):
                    self._relay(caller)

    def _relay(self, caller: socket.socket) -> None:
        with socket.create_connection((self.address, self._port)) as worker:
            routes = {caller: (worker, bytearray()), worker: (caller, bytearray())}
            for end, (_, copy) in routes.items():
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self.streams.append(copy)
            while True:
                for source in select.select(list(routes), [], [])[0]:
                    if not (data := source.recv(1 << 16)):
                        return
                    sink, copy = routes[source]
                    copy += data
                    sink.sendall(data)
