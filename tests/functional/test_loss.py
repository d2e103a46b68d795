"""How a node comes to be lost, what the operator sees then, and how all ends.

SPDX-License-Identifier: GPL-2.0-or-later
"""

import contextlib
import signal
import time

import pytest
from qemu.qmp import ExecuteError

from tests.harness import Cluster
from tests.harness.mortal import FIRMWARE_ONLY, Mortal
from tests.harness.network import Network

pytestmark = pytest.mark.usefixtures("needs_dvm")


@contextlib.contextmanager
def three_nodes(host, silencer, *node0_options, options=()):
    """Gives a guest, and functions that make a node silent and bring it back."""
    network = Network(host, 3) if silencer == "drop" else None
    cluster = Cluster(3, "tcp", options=options, node0_options=node0_options)
    hosts = network.hosts if network else [host]
    with Mortal(cluster, FIRMWARE_ONLY, hosts=hosts, timeout=30) as guest:
        if network:
            yield guest, network.unplug, network.plug
        else:
            yield guest, guest.freeze, lambda node: guest.signal(node, signal.SIGCONT)


def assert_stopped_for_good(guest, lost):
    guest.monitor.take_event("STOP")
    assert guest.states() == ["lost" if n == lost else "up" for n in range(3)]
    assert "lost" in guest.hmp("info dvm")
    file = guest.host.new_path("dump")
    region = {"val": 0, "size": 4096, "filename": str(file)}
    for command, arguments in {
        "cont": {},
        "memsave": region,
        "pmemsave": region,
        "dump-guest-memory": {"paging": False, "protocol": f"file:{file}"},
    }.items():
        with pytest.raises(ExecuteError, match=f"is gone .*node {lost}"):
            guest.qmp(command, arguments)
    assert not file.exists()
    assert not guest.qmp("query-status")["running"]
    assert f"lost node {lost}" in guest.processes[0].output()


@pytest.mark.parametrize("victim", [1, 2])
def test_killed_worker(host, victim):
    with three_nodes(host, "freeze") as (guest, _, _):
        guest.signal(victim, signal.SIGKILL)
        assert guest.await_state(victim, "lost")["reason"]
        assert_stopped_for_good(guest, victim)
        assert guest.end()[0] == 0


@pytest.mark.parametrize("silencer", ["freeze", "drop"])
def test_link_timeout(host, silencer):
    with three_nodes(host, silencer, "link-timeout=1") as (guest, silence, revive):
        start = time.monotonic()
        silence(1)
        guest.await_state(1, "reconnecting")
        assert "link-timeout" in guest.await_state(1, "lost")["reason"]
        assert time.monotonic() - start > 2, "silence takes 1.35 s at least to notice"
        revive(1)
        assert guest.processes[1].wait(guest.timeout) == 1
        assert_stopped_for_good(guest, 1)
        assert guest.end()[0] == 0


def test_link_timeout_counts_each_silence_anew(host):
    with three_nodes(host, "freeze", "link-timeout=2") as (guest, _, _):
        guest.cut(1)
        time.sleep(2.5)
        guest.cut(1)
        assert guest.states() == ["up"] * 3


def test_worker_gives_up_on_node_0(host):
    with three_nodes(host, "drop", options=("link-timeout=1",)) as (guest, silence, _):
        silence(0)
        for worker in guest.processes[1:]:
            assert worker.wait(guest.timeout) == 1
            assert "link-timeout" in worker.output()
        guest.end()


@pytest.mark.parametrize(("silencer", "monitor"), [("freeze", "hmp"), ("drop", "qmp")])
def test_fenced_node_is_turned_away(host, silencer, monitor):
    with three_nodes(host, silencer) as (guest, silence, revive):
        for node in (0, 2, 3):
            with pytest.raises(ExecuteError):
                guest.oob("dvm-fence-node", {"node": node})
        silence(2)
        guest.await_state(2, "reconnecting")
        if monitor == "hmp":
            assert guest.hmp("dvm_fence_node 2") == ""
        else:
            guest.oob("dvm-fence-node", {"node": 2})
        assert "fenced" in guest.await_state(2, "lost")["reason"]
        revive(2)
        assert guest.processes[2].wait(guest.timeout) == 1
        assert_stopped_for_good(guest, 2)
        assert guest.end()[0] == 0


@pytest.mark.parametrize("cause", ["kill", "drop"])
def test_poweroff_on_loss(host, cause):
    options = "on-node-loss=poweroff", "link-timeout=1"
    with three_nodes(host, cause, *options) as (guest, silence, revive):
        if cause == "kill":
            guest.signal(1, signal.SIGKILL)
        else:
            silence(1)
        assert guest.processes[0].wait(guest.timeout) == 1
        assert "lost node 1" in guest.processes[0].output()
        if cause == "drop":
            revive(1)
        assert guest.end(ask=False)[1] != 0


@pytest.mark.parametrize("how", ["quit", "sigterm"])
def test_ending_with_a_silent_worker(host, how):
    with three_nodes(host, "freeze") as (guest, silence, revive):
        silence(1)
        if how == "quit":
            guest.ask_to_quit()
        else:
            guest.signal(0, signal.SIGTERM)
        assert guest.processes[0].wait(guest.timeout) == 0
        revive(1)
        guest.end(ask=False)


@pytest.mark.parametrize("victim", [0, 1, 2])
@pytest.mark.parametrize("link", ["local", "unix", "tcp"])
def test_nothing_is_left_running(link, victim):
    cluster = Cluster(3, link, node0_options=("on-node-loss=poweroff",))
    with Mortal(cluster, FIRMWARE_ONLY, timeout=30) as guest:
        guest.signal(victim, signal.SIGKILL)
        statuses = guest.end(ask=False)
        assert statuses[0] == (1 if victim else -signal.SIGKILL)
        if not victim:
            assert set(statuses[1:]) <= {1}
