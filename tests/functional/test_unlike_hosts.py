"""Hosts that cannot run one guest together are refused, with the difference named.

SPDX-License-Identifier: GPL-2.0-or-later
"""

import re

import pytest

from tests.harness import Cluster, images
from tests.lab import two_labs


@pytest.mark.parametrize(
    ("difference", "named"),
    [
        pytest.param({"tsc_error_ppm": 5000}, r"\bTSC\b", id="tsc-rate"),
        pytest.param({"second_cpu": "max,-adx"}, r"\badx\b", id="cpu-feature"),
    ],
)
def test_refused_at_joining(needs_dvm, difference, named):
    with two_labs(**difference) as labs:
        accel, (worker,) = Cluster(engine="kvm", link="rdma").start(labs)
        argv = [images.qemu_binary(), "-nodefaults", "-display", "none", "-S"]
        argv += ["-accel", accel, "-M", "q35", "-smp", "2", "-cpu", "qemu64,+adx"]
        node0 = labs[0].spawn(argv)
        try:
            assert node0.wait(120) == 1
            assert worker.wait(120) != 0
        finally:
            print(node0.report(), worker.report())

        lines = node0.output().splitlines()
        errors = [line for line in lines if ": warning: " not in line]
        assert len(errors) == 1
        assert re.search(named, errors[0])
