"""What needs a kernel of its own: cuts on RDMA under KVM, and hostile host settings.

SPDX-License-Identifier: GPL-2.0-or-later
"""

import contextlib
import random
import re
import socket
import threading
import time

import pytest

from tests.harness import Cluster, linux, soak
from tests.harness.checks import checking_memory, dvmtest, rising
from tests.harness.mortal import FIRMWARE_ONLY, Watched, failure_to_start
from tests.harness.wrapped import Wrapped
from tests.lab import ADDRESSES, IN_THE_CLEAR, Lab

pytestmark = pytest.mark.usefixtures("needs_dvm")

RDMA = Cluster(link="rdma", engine="kvm", options=IN_THE_CLEAR)
CPUS = [1, 0]
HUGE_PAGES = "/sys/kernel/mm/transparent_hugepage"


def with_memlock(lab, limit):
    """Root heeds the limit only without CAP_IPC_LOCK."""
    without = ["setpriv", "--bounding-set=-ipc_lock"]
    return Wrapped(lab, ["prlimit", f"--memlock={limit}", *without])


@pytest.fixture(scope="module")
def lab():
    with Lab() as place:
        for setting, value in (("enabled", "always"), ("shmem_enabled", "force")):
            place.guest.run(f"echo {value} > {HUGE_PAGES}/{setting}")
        yield place


@pytest.mark.parametrize("node", [0, 1], ids=["node-0", "worker"])
def test_too_little_memlock(lab, node):
    hosts = [with_memlock(lab, 65536) if n == node else lab for n in (0, 1)]
    assert "ulimit -l" in failure_to_start(RDMA, FIRMWARE_ONLY, hosts)


class TestOneGuest:
    """It has libvirt's 8 MiB of memlock, on a host that forces huge pages."""

    @pytest.fixture(scope="class")
    def guest(self, lab):
        hosts = [with_memlock(lab, 8 << 20)]
        with Watched(RDMA, linux(2, "256M"), hosts=hosts) as booted:
            booted.wait_for_shell()
            yield booted

    def test_page_exact_under_forced_huge_pages(self, guest):
        """The writers of neighbouring pages differ, so each page must fault."""
        with rising(guest, "misses", node=1, least=128):
            guest.run(dvmtest("memory", CPUS, 1024, 2))

    @soak.sizes("cuts", short=10, full=200)
    def test_cuts_on_rdma(self, guest, cuts):
        before = guest.totals()["reconnects"]
        with checking_memory(guest, CPUS), rising(guest, "misses", 1, least=cuts):
            for _ in range(cuts):
                time.sleep(random.uniform(0, 0.3))
                guest.cut(1)
        assert guest.totals()["reconnects"] - before >= cuts

    @soak.sizes("turns", short=2, full=300)
    def test_no_vcpu_starves_on_kvm(self, guest, turns):
        output = guest.run(dvmtest("spans", CPUS, turns), timeout=guest.timeout + turns)
        print(output)
        assert output.count(f"{turns} turns each") == 4

    def test_worker_exceeds_its_cgroup(self, lab, guest):
        """This ends the guest, and so comes last."""
        group = "/sys/fs/cgroup/worker"
        # The report of the kill would look like a fault of the lab's kernel.
        lab.guest.run(
            "dmesg -n 3 && mount -t cgroup2 none /sys/fs/cgroup"
            f" && echo +memory > /sys/fs/cgroup/cgroup.subtree_control && mkdir {group}"
            f" && echo 8M > {group}/memory.max"
            f" && echo {guest.nodes()[1]['pid']} > {group}/cgroup.procs"
        )
        guest.begin(dvmtest("memory", [1], 96 * 1024, 1))
        guest.await_state(1, "lost")
        guest.monitor.take_event("STOP")
        node0, worker = guest.end()
        assert node0 == 0
        assert worker in (1, 128 + 9), "neither an error of its own nor the OOM killer"
        assert "lost node 1" in guest.processes[0].output()
        assert not re.search(
            "^max 0", lab.guest.run(f"cat {group}/memory.events"), re.M
        )


def forward_small_frames(source, sink):
    """One direction of a switch whose MTU is 1500, for -netdev stream."""
    with contextlib.suppress(OSError), source.makefile("rb") as frames:
        while length := frames.read(4):
            frame = frames.read(int.from_bytes(length))
            if len(frame) <= 14 + 1500:
                sink.sendall(length + frame)


@pytest.mark.soak
def test_path_mtu_above_the_links():
    """Both hosts believe in jumbo frames, and the switch between them does not."""
    with contextlib.ExitStack() as stack:
        ports, wires = zip(socket.socketpair(), socket.socketpair(), strict=True)
        for end in (*ports, *wires):
            stack.enter_context(end)
        for way in (ports, ports[::-1]):
            threading.Thread(target=forward_small_frames, args=way, daemon=True).start()
        labs = [
            stack.enter_context(Lab(address, wire=wire))
            for address, wire in zip(ADDRESSES, wires, strict=True)
        ]
        for lab in labs:
            lab.guest.run("ip link set eth0 mtu 9000")
        assert "MTU" in failure_to_start(RDMA, FIRMWARE_ONLY, labs)
