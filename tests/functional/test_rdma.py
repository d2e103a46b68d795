"""The C tests again, over real verbs: rxe in the lab, and this machine's own.

SPDX-License-Identifier: GPL-2.0-or-later
"""

import re

import pytest

from tests.harness import Host, images, probe
from tests.lab import Lab

pytestmark = pytest.mark.usefixtures("needs_dvm")

# Each program, and the options that choose its cases.
RDMA_CASES = ["-p", "/rdma", "-p", "/rdma-clear"]
PROGRAMS = {"unit/test-mesh": RDMA_CASES, "unit/test-mesh-join": RDMA_CASES} | {
    f"qtest/{source.stem}": []
    for source in sorted(images.ROOT.glob("tests/qtest/*-test.c"))
}


@pytest.fixture(scope="module", params=["lab", "host"])
def bed(request):
    """Where to run, and the best engine there."""
    if request.param == "lab":
        place, engine = Lab(), "kvm"
    else:
        place, engine = Host(probe.rdma_address()), "kvm"
        try:
            probe.require_kvm()
        except probe.Unavailable:
            engine = "tcg"
    with place:
        yield place, engine


@pytest.mark.parametrize("name", PROGRAMS)
def test_over_rdma(bed, name):
    place, engine = bed
    program = images.BUILD / "qemu/dvm/tests" / name
    assert program.exists(), "'make check-functional' builds it"
    variables = {
        "DSM_TEST_RDMA": place.address,
        "DVM_TEST_RDMA": place.address,
        "DVM_TEST_ENGINE": engine,
        "QTEST_QEMU_BINARY": images.qemu_binary(),
    }
    if isinstance(place, Lab):
        variables["DVM_TEST_SUBSET"] = "1"
    settings = [f"{key}={value}" for key, value in variables.items()]
    process = place.spawn(["env", *settings, program, "--tap", *PROGRAMS[name]])
    try:
        assert process.wait(180 * place.slowness) == 0
    finally:
        print(process.report())
        process.kill()

    passed = re.findall(r"^ok \d+ (\S+)$", process.output(), re.MULTILINE)
    assert passed, "every case was skipped"
