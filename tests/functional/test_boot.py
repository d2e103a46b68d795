"""Debian's kernel boots on clusters of many shapes, and sees the shape it should.

SPDX-License-Identifier: GPL-2.0-or-later
"""

import re

import pytest

from tests.harness import Guest, linux
from tests.harness.checks import dvmtest, rising

NODES = "/sys/devices/system/node"


def guest_numa(guest):
    """The vCPUs and the distances of each NUMA node, as the guest sees them."""
    count = len(guest.run(f"echo {NODES}/node[0-9]*").split())
    files = [f"node{n}/{name}" for n in range(count) for name in ("cpumap", "distance")]
    lines = guest.run(f"cd {NODES}; cat {' '.join(files)}").splitlines()
    masks = [int(line.replace(",", ""), 16) for line in lines[::2]]
    cpus = [[cpu for cpu in range(64) if mask >> cpu & 1] for mask in masks]
    return cpus, [[int(word) for word in line.split()] for line in lines[1::2]]


def numa_mib(guest):
    """The RAM that the firmware's tables give to each NUMA node."""
    sizes = {}
    log = guest.run("dmesg | grep 'SRAT: Node' | grep -v hotplug")
    for node, first, last in re.findall(r"Node (\d+) .*mem (\w+)-(\w+)", log):
        sizes[int(node)] = sizes.get(int(node), 0) + int(last, 16) + 1 - int(first, 16)
    return [round(sizes[node] / 2**20) for node in sorted(sizes)]


# On TCG, Linux turns x2APIC on only where it can remap interrupts.
X2APIC = ["-cpu", "max", "-device", "intel-iommu,intremap=on,eim=on"]

# The vCPUs that each node should get, the RAM in MiB, the cluster, QEMU's arguments.
SHAPES = {
    "1-node": ([[0, 1]], 512, {}, []),
    "2-uneven-pc-unix": ([[0, 1, 2], [3, 4]], 777, {"link": "unix"}, ["-M", "pc"]),
    "2-none-on-node-0": ([[], [0, 1]], 512, {"node0_options": ("cpu-limit=0",)}, []),
    "3-tcp-x2apic": ([[0], [1], [2]], 1000, {"link": "tcp"}, X2APIC),
    "4-above-4G": ([[0], [1], [2], [3]], 5120, {}, []),
    "16": ([[cpu] for cpu in range(16)], 512, {}, []),
}


@pytest.mark.parametrize(
    "shape",
    [pytest.param(s, marks=pytest.mark.soak if s == "16" else ()) for s in SHAPES],
)
def test_shape(cluster, shape):
    placement, mib, options, args = SHAPES[shape]
    slices = [cpus for cpus in placement if cpus]
    count = sum(map(len, slices))
    nodes = cluster(nodes=len(placement), **options)

    with Guest(nodes, linux(count, f"{mib}M") + args, timeout=60 * count) as guest:
        guest.wait_for_shell()
        assert guest.run("nproc") == str(count)
        guest.run(dvmtest("memory", range(count), 256, 2))
        if "x2apic" in shape:
            guest.run("dmesg | grep 'x2apic enabled'")
        if nodes.plain:
            return

        assert [node["cpus"] for node in guest.nodes()] == placement
        assert {node["state"] for node in guest.nodes()} == {"up"}
        indexes = range(len(slices))
        distances = [[10 if a == b else 40 for b in indexes] for a in indexes]
        assert guest_numa(guest) == (slices, distances)
        if len(slices) > 1:
            sizes = numa_mib(guest)
            assert sum(sizes) == pytest.approx(mib, abs=len(slices))
            assert sizes == pytest.approx([mib / len(slices)] * len(slices), rel=0.05)


def test_numa_option_is_kept(cluster):
    args = [*linux(3, "512M"), "-smp", "sockets=3"]
    for node, (size, cpus) in enumerate([("384M", "0"), ("128M", "1-2")]):
        args += ["-object", f"memory-backend-ram,id=ram{node},size={size}"]
        args += ["-numa", f"node,nodeid={node},memdev=ram{node},cpus={cpus}"]
    args += ["-numa", "dist,src=0,dst=1,val=25"]

    with Guest(cluster(), args) as guest:
        guest.wait_for_shell()
        assert guest_numa(guest) == ([[0], [1, 2]], [[10, 25], [25, 10]])
        assert numa_mib(guest) == [384, 128]
        if not guest.cluster.plain:
            assert [node["cpus"] for node in guest.nodes()] == [[0], [1, 2]]


@pytest.mark.parametrize(
    ("nodes", "boots"),
    [
        (2, 20),
        pytest.param(2, 100, marks=pytest.mark.soak),
        pytest.param(3, 30, marks=pytest.mark.soak),
        pytest.param(4, 30, marks=pytest.mark.soak),
    ],
)
def test_boots_in_a_row(cluster, nodes, boots):
    for _ in range(boots):
        with Guest(cluster(nodes=nodes), linux(nodes, "256M")) as guest:
            guest.wait_for_shell()
            with rising(guest, "misses", node=nodes - 1):
                online = guest.run("cat /sys/devices/system/cpu/online", cpu=nodes - 1)
            assert online == f"0-{nodes - 1}"
