"""How a guest is spread: the -accel option of node 0, and the workers it needs.

SPDX-License-Identifier: GPL-2.0-or-later
"""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .host import Host, Process
from .images import qemu_binary

LINKS = ("local", "unix", "tcp", "rdma")


def escaped(value: str | Path) -> str:
    """`value` as part of a QEMU option, where a comma is written twice."""
    return str(value).replace(",", ",,")


def _key_option(host: Host, key: str) -> str:
    path = host.new_path("key")
    path.touch(mode=0o600)
    path.write_text(key + "\n")
    return f"key-file={escaped(path)}"


@dataclass(frozen=True)
class Cluster:
    nodes: int = 2
    #: "local" lets node 0 start its workers; the others start them separately.
    link: str = "local"
    engine: str = "tcg"
    #: More options of -accel dvm, for every node that the harness starts.
    options: tuple[str, ...] = ()
    #: The same, for node 0 alone.
    node0_options: tuple[str, ...] = ()
    #: No DVM, only its engine: the baseline.
    plain: bool = False

    def describe(self) -> str:
        if self.plain:
            return f"plain -accel {self.engine}"
        link = "local-peers" if self.link == "local" else f"{self.link}:"
        words = [f"{self.nodes} nodes", f"engine={self.engine}", link]
        return ", ".join([*words, *self.options, *self.node0_options])

    def start(self, hosts: Sequence[Host]) -> tuple[str, list[Process]]:
        """Starts the workers, dealing nodes out to `hosts` in turn.

        Returns node 0's -accel option, and the workers.
        """
        if self.plain:
            return self.engine, []
        accel = ["dvm", f"engine={self.engine}", *self.options, *self.node0_options]
        if self.link == "local":
            return ",".join([*accel, f"local-peers={self.nodes - 1}"]), []

        key = secrets.token_hex(32)
        workers = []
        for node in range(1, self.nodes):
            host = hosts[node % len(hosts)]
            if self.link == "unix":
                address = f"unix:{escaped(host.new_path('sock'))}"
            else:
                address = f"{self.link}:{host.address}:{host.free_port()}"
            worker = ["dvm", f"listen={address}", _key_option(host, key), *self.options]
            workers.append(host.spawn([qemu_binary(), "-accel", ",".join(worker)]))
            accel.append(f"peer={address}")
        return ",".join([*accel, _key_option(hosts[0], key)]), workers


PLAIN = Cluster(nodes=1, plain=True)
