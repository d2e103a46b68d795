"""A node's memory follows what the guest touches there, not what -m says.

SPDX-License-Identifier: GPL-2.0-or-later
"""

import re
from pathlib import Path

import pytest

from tests.harness import Cluster, Guest, Machine, linux
from tests.harness.checks import dvmtest

pytestmark = pytest.mark.usefixtures("needs_dvm")

MIB = 1 << 20


def memory_of(pid):
    """By the host's count: private memory, page tables, and each memfd once."""
    status = Path(f"/proc/{pid}/status").read_text()
    private = sum(map(int, re.findall(r"(?:RssAnon|VmPTE):\s*(\d+) kB", status)))
    memfds = {
        fd.stat().st_ino: fd.stat().st_blocks * 512
        for fd in Path(f"/proc/{pid}/fd").iterdir()
        if str(fd.readlink()).startswith("/memfd:")
    }
    return private * 1024 + sum(memfds.values())


def usage(machine):
    """For each node, what DVM reports and what the host does."""
    return [(node["resident"], memory_of(node["pid"])) for node in machine.nodes()]


def test_only_the_node_that_touches_memory_grows():
    with Guest(Cluster(), linux(2, "2G")) as guest:
        guest.wait_for_shell()
        assert sum(resident for resident, _ in usage(guest)) < 400 * MIB

        for toucher in (1, 0):
            before = usage(guest)
            guest.run(dvmtest("memory", [toucher], 200 * 1024, 1))
            for node, figures in enumerate(usage(guest)):
                for old, new in zip(before[node], figures, strict=True):
                    expected = 200 if node == toucher else 0
                    # The guest may use again some pages that it freed in booting.
                    assert (new - old) / MIB == pytest.approx(expected, abs=50)


def test_a_huge_guest_starts_as_small_as_a_tiny_one():
    def at_start(memory):
        with Machine(Cluster(), ["-M", "q35", "-smp", "2", "-m", memory, "-S"]) as vm:
            return usage(vm)

    for small, huge in zip(at_start("256M"), at_start("768G"), strict=True):
        assert huge == pytest.approx(small, abs=8 * MIB)
