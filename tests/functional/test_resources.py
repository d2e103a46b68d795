"""A node that runs out of something says so: it neither hangs nor crashes.

SPDX-License-Identifier: GPL-2.0-or-later
"""

import re
import resource
import time

import pytest

from tests.harness import Cluster, linux
from tests.harness.checks import checking_memory, dvmtest
from tests.harness.mortal import FIRMWARE_ONLY, Mortal, failure_to_start
from tests.harness.wrapped import Wrapped

pytestmark = pytest.mark.usefixtures("needs_dvm")

# Display memory is shared only when the firmware maps it, and then a failure is a loss.
CLUSTER = Cluster(link="tcp", node0_options=("join-timeout=2", "on-node-loss=poweroff"))
ROLES = pytest.mark.parametrize("node", [0, 1], ids=["node-0", "worker"])


def limited(host, node, limit):
    return [Wrapped(host, ["prlimit", limit]) if n == node else host for n in (0, 1)]


@ROLES
def test_too_few_descriptors_to_start(host, node):
    """Each limit fails at another descriptor, down to those of stock QEMU's."""
    failures = []
    for limit in range(18, 8, -1):
        hosts = limited(host, node, f"--nofile={limit}")
        if output := failure_to_start(CLUSTER, FIRMWARE_ONLY, hosts):
            failures.append(output)
    assert failures
    assert [f for f in failures if not re.search("many open files|ulimit -n", f)] == []


@ROLES
def test_link_heals_once_descriptors_are_back(host, node):
    with Mortal(CLUSTER, FIRMWARE_ONLY, hosts=[host], timeout=30) as guest:
        pid, kind = guest.pids[node], resource.RLIMIT_NOFILE
        old = resource.prlimit(pid, kind)
        resource.prlimit(pid, kind, (3, old[1]))
        guest.oob("x-dvm-cut-link", {"node": 1})
        guest.await_state(1, "reconnecting")
        time.sleep(1)
        assert guest.states() == ["up", "reconnecting"]
        resource.prlimit(pid, kind, old)
        guest.await_state(1, "up")


@ROLES
def test_too_little_address_space(host, node):
    hosts = limited(host, node, f"--as={16 << 30}")
    output = failure_to_start(CLUSTER, [*FIRMWARE_ONLY, "-m", "64G"], hosts)
    assert "Cannot allocate memory" in output


def test_balloon_takes_no_page_away():
    modules = ["virtio_pci", "virtio_balloon"]
    args = linux(2, "384M", modules=modules)
    args += ["-device", "virtio-balloon-pci,free-page-reporting=on"]

    def resize(size):
        guest.qmp("balloon", {"value": size})
        guest.wait(lambda: guest.qmp("query-balloon")["actual"] == size, "the balloon")

    with Mortal(Cluster(), args) as guest:
        guest.wait_for_shell()
        guest.run(f"modprobe -a {' '.join(modules)}")
        # Once used, the free pages that the balloon will take are resident.
        guest.run(dvmtest("memory", [1], 64 * 1024, 1))
        before = sum(node["resident"] for node in guest.nodes())
        with checking_memory(guest, [0, 1]):
            resize(256 << 20)
            # Two copies of a page may have become one, but no more than that.
            assert sum(node["resident"] for node in guest.nodes()) > before - (16 << 20)
            resize(384 << 20)
        guest.run(dvmtest("memory", [0, 1], 8 * 1024, 2))
