"""The host's side of the in-guest checks in tests/guests/linux.

SPDX-License-Identifier: GPL-2.0-or-later
"""

import contextlib
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from .cluster import escaped
from .guest import Guest
from .host import HarnessError
from .machine import Machine

_MULTIPLIER = 0x9E3779B97F4A7C15


def pattern(seed: int, size: int) -> bytes:
    """`size` bytes of the twin of pattern() in dvmtest.h."""
    numbers = range((seed << 40) + 1, (seed << 40) + 1 + size // 8)
    return array("Q", (n * _MULTIPLIER % 2**64 for n in numbers)).tobytes()


def dvmtest(command: str, cpus: Iterable[int], *args: object) -> str:
    """The shell command that runs one check on `cpus`."""
    return " ".join(["dvmtest", command, ",".join(map(str, cpus)), *map(str, args)])


@contextlib.contextmanager
def rising(machine: Machine, counter: str, node: int, least: int = 1) -> Iterator[None]:
    """Proves that the block's work crossed nodes: a counter of DVM's must rise."""
    if machine.cluster.plain:
        yield
        return
    before = machine.stats()[node][counter]
    yield
    rise = machine.stats()[node][counter] - before
    if rise < least:
        raise HarnessError(f"{counter} rose by {rise} on node {node}, not by {least}")


@dataclass(frozen=True)
class Disk:
    """An image that starts out full of the pattern. The guest knows it by its size."""

    path: Path
    kib: int

    def create(self, options: str) -> list[str]:
        """Writes the image, and returns its -drive option."""
        self.path.write_bytes(pattern(self.kib, self.kib * 1024))
        return ["-drive", f"file={escaped(self.path)},format=raw,{options}"]

    def exercise(self, guest: Guest, cpus: list[int]) -> None:
        """Reads it, rewrites it and reads it again, then compares the image."""
        find = f"awk '$3 == {self.kib} {{ print $4; ok = 1 }} END {{ exit !ok }}'"
        name = guest.run(f"until {find} /proc/partitions; do usleep 100000; done")
        old, new = self.kib, self.kib + 1
        for action, seed in (("read", old), ("write", new), ("read", new)):
            guest.run(dvmtest("disk", cpus, action, f"/dev/{name}", self.kib, seed))
        if self.path.read_bytes() != pattern(new, self.kib * 1024):
            raise HarnessError(f"{self.path} differs from what the guest wrote")


@contextlib.contextmanager
def checking_memory(guest: Guest, cpus: Sequence[int]) -> Iterator[None]:
    """The guest moves and verifies pages throughout the block, and once after it."""
    work = dvmtest("memory", cpus, 256, 4)
    guest.run(
        f"rm -f /done /log /status; {{ (until [ -e /done ]; do {work} || exit; done;"
        f" {work}); echo $? > /status; }} > /log 2>&1 &"
        " until [ -s /log ]; do usleep 20000; done"
    )
    yield
    guest.run(
        "touch /done; until [ -s /status ]; do usleep 100000; done;"
        " tail /log; exit $(cat /status)"
    )


def generation_of(record: bytes, offset: int | None = None) -> int:
    """The seed of a whole record from output.c, which belongs at `offset` if given."""
    words = array("Q", record)
    number = words[0] * pow(_MULTIPLIER, -1, 2**64) % 2**64
    seed, index = divmod(number - 1, 1 << 40)
    right = array("Q", ((number + n) * _MULTIPLIER % 2**64 for n in range(len(words))))
    if words != right or offset not in (None, index * 8):
        raise HarnessError(f"a wrong record, at offset {offset}: {record.hex()}")
    return seed
