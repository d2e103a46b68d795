"""stress-ng verifies its own work on three nodes, none of which may grow.

SPDX-License-Identifier: GPL-2.0-or-later
"""

import re
import time
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.harness import Cluster, soak, workloads
from tests.harness.checks import rising
from tests.harness.mortal import Mortal

pytestmark = pytest.mark.usefixtures("needs_dvm")

MIB = 1 << 20

STRESSORS = {
    "vm": "--vm-bytes 8M",
    "futex": "",
    "fork": "",
    "mmap": "--mmap-bytes 4M",
    "hdd": "--hdd-bytes 4M --hdd-opts direct,wr-rnd,rd-rnd",
    "sock": "--sock-msgs 50",
}

# What is bounded, yet grows as the guest touches more of its 512 MiB: the state
# of its pages, I/O threads' stacks and malloc's free lists.
SLACK = 8 * MIB

# TCG indexes each translated block on the heap until its buffer is full and
# flushed. The entries take less than this share of the block's own size.
INDEX_PER_CODE = 1 / 4


class Memory(NamedTuple):
    """A process's RssAnon. TCG's buffer is its only executable part."""

    code: int
    data: int


def memory_of(pid):
    smaps = Path(f"/proc/{pid}/smaps").read_text()
    areas = re.findall(r"^\w+-\w+ ..(.).*?^Anonymous: +(\d+)", smaps, re.M | re.S)
    return Memory(*(sum(int(k) << 10 for x, k in areas if x == kind) for kind in "x-"))


def sample_for(guest, seconds):
    """Each node's memory, every second."""
    samples, end = [], time.monotonic() + seconds
    while time.monotonic() < end:
        guest.check()
        time.sleep(1)
        samples.append([memory_of(pid) for pid in guest.pids])
    return list(zip(*samples, strict=True))


@soak.sizes("seconds", short=20, full=1800)
def test_stress_ng_finds_no_error_and_no_node_grows(host, seconds):
    args = workloads.with_workloads(3, workloads.make_data_disk(host.new_path("img")))
    stressors = " ".join(f"--{name} 1 {more}" for name, more in STRESSORS.items())
    with Mortal(Cluster(nodes=3, link="tcp"), args, hosts=[host], timeout=300) as guest:
        workloads.boot(guest)
        with rising(guest, "misses", 1, 1000), rising(guest, "misses", 2, 1000):
            guest.begin(
                f"/usr/bin/stress-ng --verify --metrics-brief --temp-path /data"
                f" --timeout {seconds} {stressors}"
            )
            guest.expect(guest.shell, "dispatching hogs", "stress-ng to start")
            warm_up = min(seconds / 2, 120)
            early = sample_for(guest, warm_up)
            late = sample_for(guest, seconds - warm_up)
            status, output = guest.finish()

        print(output)
        assert status == 0
        assert not re.search(r"stress-ng: (fail|error|warn)", output)
        assert f"passed: {len(STRESSORS)}:" in output
        for name in STRESSORS:
            assert re.search(rf"\] {name} +[1-9]", output), f"{name} did no work"

        for node, (before, after) in enumerate(zip(early, late, strict=True)):
            code = after[-1].code - before[-1].code
            growth = max(m.data for m in after) - max(m.data for m in before)
            print(f"node {node}: code {code / MIB:+.1f} MiB, data {growth / MIB:+.1f}")
            assert growth <= SLACK + code * INDEX_PER_CODE
