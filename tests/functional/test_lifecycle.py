"""Stopping, resetting, debugging and ending a guest act on all of its nodes.

SPDX-License-Identifier: GPL-2.0-or-later
"""

import re
import time

import pytest

from tests.harness import Guest, escaped, linux
from tests.harness.checks import dvmtest, rising

CPUS = [0, 1, 2]
REMOTE = 2
BOOT_ID = "cat /proc/sys/kernel/random/boot_id"


@pytest.fixture(scope="module")
def guest(cluster):
    with Guest(cluster(nodes=3), linux(len(CPUS), "256M")) as booted:
        booted.wait_for_shell()
        yield booted


def assert_all_vcpus_work(guest):
    assert guest.run("nproc") == str(len(CPUS))
    guest.run(dvmtest("memory", CPUS, 256, 2))
    guest.run(dvmtest("clocks", CPUS, 20))


def test_cpus_go_offline_and_online(guest):
    def set_online(cpu, state):
        guest.run(f"echo {state} > /sys/devices/system/cpu/cpu{cpu}/online")

    for _ in range(3):
        for cpu in CPUS[1:]:
            set_online(cpu, 0)
        assert guest.run("cat /sys/devices/system/cpu/online") == "0"
        for cpu in CPUS[1:]:
            set_online(cpu, 1)
    assert_all_vcpus_work(guest)


def test_stop_holds_every_vcpu_and_cont_loses_nothing(guest):
    work = f"{dvmtest('atomics', CPUS, 5)} && {dvmtest('clocks', CPUS, 20)}"
    pid = guest.run(
        f"(until [ -e /done ]; do {work} || exit; done; touch /good) > /log 2>&1 &"
        " echo $!"
    )
    seen = set()
    for _ in range(10):
        time.sleep(0.1)
        guest.qmp("stop")
        assert guest.qmp("query-status")["status"] == "paused"
        registers = guest.hmp("info registers -a")
        time.sleep(0.1)
        assert guest.hmp("info registers -a") == registers
        seen.add(registers.split("CPU#")[1 + REMOTE])
        guest.qmp("cont")
    assert len(seen) > 1, "the remote vCPU's registers never changed"
    guest.run(
        f"touch /done; while kill -0 {pid} 2> /dev/null; do usleep 100000; done;"
        " tail /log; [ -e /good ]"
    )


def test_gdb_breaks_steps_and_sets_registers_on_a_remote_vcpu(guest):
    """gdb makes getppid() return a number of its own choosing."""
    entry = int(guest.run("grep ' __x64_sys_getppid$' /proc/kallsyms").split()[0], 16)
    path = guest.host.new_path("sock")
    guest.hmp(f"gdbserver unix:{escaped(path)},server=on,wait=off")
    script = [
        f"target remote {path}",
        f"break *{entry:#x}",
        "continue",
        r'printf "stopped %d %lu %d\n", $_thread, $rip, $cs',
        "delete",
        "set scheduler-locking step",
        "stepi",
        r'printf "stepped %d %lu\n", $_thread, $rip',
        "set $rax = 424242",
        "set $rip = *(unsigned long *)$rsp",
        "set $rsp = $rsp + 8",
        "detach",
    ]
    guest.monitor.forget_events()
    argv = ["gdb", "-batch", "-nx", "-iex", "set debuginfod enabled off"]
    gdb = guest.host.spawn(argv + [word for line in script for word in ("-ex", line)])
    guest.monitor.take_event("RESUME")
    parent = guest.run("echo $PPID", cpu=REMOTE)

    assert gdb.wait(guest.timeout) == 0, gdb.report()
    output = gdb.output()
    assert f"stopped {REMOTE + 1} {entry} 16\n" in output
    thread, rip = map(int, re.search(r"stepped (\d+) (\d+)", output).groups())
    assert thread == REMOTE + 1
    assert 0 < rip - entry <= 15
    assert parent == "424242"


def test_reboot_by_the_guest(guest):
    first = guest.run(BOOT_ID)
    guest.monitor.forget_events()
    guest.begin("reboot -f", cpu=REMOTE)
    assert guest.monitor.take_event("RESET")["guest"]
    guest.wait_for_shell()
    assert guest.run(BOOT_ID) != first
    assert_all_vcpus_work(guest)


def test_system_reset_while_pages_are_in_flight(guest):
    first = guest.run(BOOT_ID)
    with rising(guest, "misses", node=2):
        guest.run(f"{dvmtest('atomics', CPUS, 10**9)} > /dev/null 2>&1 & sleep 1")
    guest.qmp("system_reset")
    guest.wait_for_shell()
    assert guest.run(BOOT_ID) != first
    assert_all_vcpus_work(guest)


@pytest.mark.parametrize("link", ["local", "tcp"])
def test_power_off_ends_every_node(cluster, link):
    with Guest(cluster(link=link), linux(2, "256M")) as guest:
        guest.wait_for_shell()
        guest.begin("poweroff -f", cpu=1)
        assert guest.monitor.take_event("SHUTDOWN")["reason"] == "guest-shutdown"
        guest.wait_for_exit()
