"""query-dvm-hot-pages finds the page and the instruction that nodes fight over.

SPDX-License-Identifier: GPL-2.0-or-later
"""

import re

import pytest
from qemu.qmp import ExecuteError

from tests.harness import Cluster, Guest, linux
from tests.harness.checks import dvmtest

pytestmark = pytest.mark.usefixtures("needs_dvm")


@pytest.fixture(scope="module")
def guest():
    """Both nodes add to one counter with `lock xadd`, for as long as it runs."""
    with Guest(Cluster(), linux(2)) as booted:
        booted.wait_for_shell()
        booted.run(f"{dvmtest('atomics', [0, 1], 10**9)} > /dev/null & usleep 500000")
        yield booted


def test_names_the_nodes_and_the_instruction(guest):
    pages = guest.qmp("query-dvm-hot-pages", {"count": 4})
    faults = [page["faults"] for page in pages]
    assert len(pages) == 4
    assert faults == sorted(faults, reverse=True)
    [counter] = [
        page
        for page in pages
        if page["instructions"]
        and page["instructions"][0]["address"] < 1 << 47
        and page["instructions"][0]["text"].startswith("lock xaddq")
    ]
    assert (counter["block"], counter["address"]) == ("pc.ram", counter["offset"])
    assert [node["node"] for node in counter["nodes"]] == [0, 1]
    assert all(node["write-faults"] for node in counter["nodes"])


def test_hmp_form(guest):
    text = guest.hmp("info dvm-hot-pages 4 1000")
    print(text)
    assert len(re.findall(r"^0x\w+: \d+ faults", text, re.M)) == 4
    assert re.search(r"vCPU 1  0x\w+  lock xaddq", text)


def test_a_paused_guest_has_none(guest):
    guest.qmp("stop")
    assert guest.qmp("query-dvm-hot-pages", {"duration": 50}) == []
    guest.qmp("cont")


@pytest.mark.parametrize(("name", "value"), [("count", 129), ("duration", 0)])
def test_limits(guest, name, value):
    with pytest.raises(ExecuteError, match=f"{name} must be from 1 to"):
        guest.qmp("query-dvm-hot-pages", {name: value})
