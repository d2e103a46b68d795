"""Programs pinned to vCPUs on different nodes see one x86 machine, on every bed.

SPDX-License-Identifier: GPL-2.0-or-later
"""

import contextlib
import re
from dataclasses import dataclass

import pytest

from tests.harness import Guest, Host, linux, probe
from tests.harness.checks import Disk, dvmtest, rising
from tests.harness.soak import scaled
from tests.lab import IN_THE_CLEAR, Lab, two_labs

MODULES = ["virtio_pci", "virtio_blk"]


@dataclass(frozen=True)
class Bed:
    where: str
    engine: str
    link: str
    #: Each check's rounds are a multiple of this.
    effort: float
    nodes: int = 2
    #: Ordered so that a check's first two threads are on different nodes.
    cpus: tuple[int, ...] = (1, 0)
    options: tuple[str, ...] = ()

    def hosts(self, stack):
        if self.where == "two labs":
            return stack.enter_context(two_labs())
        if self.where == "lab":
            return [stack.enter_context(Lab())]
        if self.engine == "kvm":
            probe.require_kvm()
        if self.link == "rdma":
            return [stack.enter_context(Host(probe.rdma_address()))]
        return [stack.enter_context(Host())]


BEDS = {
    "tcg-2-nodes": Bed("here", "tcg", "tcp", 20),
    "tcg-3-nodes": Bed("here", "tcg", "local", 4, nodes=3, cpus=(2, 0, 3, 1)),
    "one-lab-kvm-rdma": Bed("lab", "kvm", "rdma", 0.3, options=IN_THE_CLEAR),
    "two-labs-kvm-rdma": Bed("two labs", "kvm", "rdma", 0.3, options=IN_THE_CLEAR),
    "host-kvm": Bed("here", "kvm", "tcp", 20),
    "host-rdma": Bed("here", "tcg", "rdma", 20),
    "host-kvm-rdma": Bed("here", "kvm", "rdma", 20),
}
SOAK_BEDS = {
    "long-tcg-2-nodes": Bed("here", "tcg", "tcp", scaled(10_000)),
    "long-tcg-4-nodes": Bed("here", "tcg", "local", 200, nodes=4, cpus=(3, 0, 2, 1)),
    "long-two-labs": Bed("two labs", "kvm", "rdma", 5),
}
SOAK = [pytest.mark.soak, pytest.mark.timeout(6 * 3600)]


@pytest.fixture(
    scope="module",
    params=[pytest.param(bed, id=name) for name, bed in BEDS.items()]
    + [pytest.param(bed, id=name, marks=SOAK) for name, bed in SOAK_BEDS.items()],
)
def bed(request):
    return request.param


@pytest.fixture(scope="module")
def hosts(bed):
    with contextlib.ExitStack() as stack:
        yield bed.hosts(stack)


@pytest.fixture(scope="module")
def disk(hosts):
    return Disk(hosts[0].new_path("img"), kib=512)


@pytest.fixture(scope="module")
def guest(cluster, bed, hosts, disk):
    args = linux(len(bed.cpus), "256M", modules=MODULES)
    args += disk.create("if=virtio,cache=none,aio=native")
    nodes = cluster(
        nodes=bed.nodes, engine=bed.engine, link=bed.link, options=bed.options
    )
    with Guest(nodes, args, hosts=hosts) as booted:
        booted.wait_for_shell()
        yield booted


@pytest.fixture
def check(guest, bed):
    """Runs a check for `rounds` times the bed's effort, and returns its lines."""

    def run(command, *args, rounds):
        rounds = max(2, round(rounds * bed.effort))
        line = dvmtest(command, bed.cpus, *args, rounds)
        with rising(guest, "misses", node=1, least=rounds // 2):
            output = guest.run(line, timeout=guest.timeout + rounds)
        print(output)
        return output.splitlines()

    return run


def test_runs_on_the_chosen_engine_and_link(needs_dvm, guest, bed):
    info = guest.qmp("query-dvm")
    assert info["engine"] == bed.engine
    assert len(info["nodes"]) == bed.nodes
    if bed.link != "local":
        assert info["nodes"][1]["address"].startswith(f"{bed.link}:")


def test_memory_reads_as_written(check):
    assert len(check("memory", 256, rounds=2)) == 1


def test_atomic_counters_are_exact(check):
    lines = check("atomics", rounds=10)
    assert sum("exactly" in line for line in lines) == 7


def test_no_forbidden_ordering(check):
    lines = check("litmus", rounds=10)
    outcomes = [int(re.search(r"(\d+) allowed", line)[1]) for line in lines]
    assert len(outcomes) == 20
    assert max(outcomes) > 1, "the threads never raced"


def test_changed_code_runs(check):
    assert len(check("code", rounds=10)) == 3


def test_tlb_shoot_down(check, guest):
    with rising(guest, "interrupts-sent", node=1):
        assert len(check("tlb", rounds=5)) == 3


def test_clocks_stay_in_order(check, guest):
    assert len(check("clocks", rounds=50)) == 1
    if guest.cluster.plain:
        return
    # Linux moves on from tsc-early a second after boot, if the TSC has held up.
    source = "/sys/devices/system/clocksource/clocksource0/current_clocksource"
    guest.run(f"while grep -q tsc-early {source}; do usleep 100000; done")
    assert guest.run(f"cat {source}") == "tsc"


def test_direct_io_from_a_remote_vcpu(guest, bed, disk):
    guest.run(f"modprobe -a {' '.join(MODULES)}")
    remote = bed.cpus[0]
    with rising(guest, "io-accesses", node=1):
        disk.exercise(guest, [remote, remote])
