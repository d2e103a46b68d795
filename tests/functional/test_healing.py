"""A guest that checks its own memory survives cuts, partitions and frozen nodes.

SPDX-License-Identifier: GPL-2.0-or-later
"""

import random
import signal
import time

import pytest

from tests.harness import Cluster, Host, linux, soak
from tests.harness.checks import checking_memory, dvmtest, rising
from tests.harness.mortal import Mortal
from tests.harness.network import Network, reset_connection
from tests.harness.probe import Unavailable

pytestmark = pytest.mark.usefixtures("needs_dvm")

CPUS = [0, 1, 2]
ALL_UP = ["up"] * 3


@pytest.fixture(scope="module")
def host():
    with Host() as this_machine:
        yield this_machine


@pytest.fixture(scope="module")
def network(host):
    """Without the right to make one, all but the partitions run on loopback."""
    try:
        return Network(host, 3)
    except Unavailable:
        return None


@pytest.fixture(scope="module")
def booted(host, network):
    hosts = network.hosts if network else [host]
    with Mortal(Cluster(nodes=3, link="tcp"), linux(3, "256M"), hosts=hosts) as guest:
        guest.wait_for_shell()
        yield guest


@pytest.fixture
def guest(booted):
    booted.monitor.forget_events()
    yield booted
    assert booted.states() == ALL_UP
    assert booted.qmp("query-status")["running"]


def await_all_up(guest):
    guest.wait(lambda: guest.states() == ALL_UP, "every link to heal")
    guest.monitor.forget_events()


@soak.sizes("cuts", short=50, full=1000)
def test_cut_connections(guest, cuts):
    """Node 0 closes its connections, and the network resets each of the three."""
    before = guest.totals()
    with checking_memory(guest, CPUS):
        for cut in range(cuts):
            time.sleep(random.uniform(0, 0.05))
            if cut % 4 == 0:
                guest.cut(random.choice([1, 2]))
                continue
            pair = random.sample([(0, 1), (0, 2), (1, 2)][cut % 4 - 1], 2)
            reset_connection(guest, *pair)
            guest.await_state(max(pair), "reconnecting")
            guest.await_state(max(pair), "up")
            await_all_up(guest)
        during = guest.totals() - before
    assert during["reconnects"] >= cuts
    assert during["misses"] >= 10 * cuts, "the guest was idle"


def test_frozen_worker(guest):
    with checking_memory(guest, CPUS):
        guest.freeze(2)
        assert guest.await_state(2, "reconnecting")["reason"]
        assert guest.states() == ["up", "up", "reconnecting"]
        guest.signal(2, signal.SIGCONT)
        await_all_up(guest)


def test_frozen_node_0(guest):
    with checking_memory(guest, CPUS):
        guest.freeze(0)
        time.sleep(3)
        guest.signal(0, signal.SIGCONT)
        await_all_up(guest)


def test_partition_between_workers(guest, network):
    if not network:
        pytest.skip("this user may not make a net namespace")
    with checking_memory(guest, CPUS):
        network.keep_apart([1, 2], True)
        guest.wait(lambda: "reconnecting" in guest.states(), "node 0 to hear of it")
        network.keep_apart([1, 2], False)
        await_all_up(guest)


@soak.sizes("seconds", short=4, full=60)
def test_partition(guest, network, seconds):
    if not network:
        pytest.skip("this user may not make a net namespace")
    with checking_memory(guest, CPUS):
        network.unplug(1)
        end = time.monotonic() + seconds
        guest.await_state(1, "reconnecting")
        while time.monotonic() < end:
            assert guest.states() == ["up", "reconnecting", "up"]
            time.sleep(0.2)
        network.plug(1)
        guest.await_state(1, "up")
        await_all_up(guest)


@soak.sizes("turns", short=30, full=10_000)
def test_no_vcpu_starves_on_instructions_that_span_pages(guest, turns):
    with rising(guest, "misses", 1, turns), rising(guest, "misses", 2, turns):
        output = guest.run(dvmtest("spans", CPUS, turns), timeout=guest.timeout + turns)
    print(output)
    assert output.count(f"{turns} turns each") == 4
