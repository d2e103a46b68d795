"""A busy guest loses a node: it stops, and nothing wrong comes out of it.

Node 0 releases its waiting threads onto pages of zeros, so the worst moment is
when a device is halfway through copying a buffer. A frozen worker lets the test
wait for that moment.

SPDX-License-Identifier: GPL-2.0-or-later
"""

import contextlib
import random
import signal
import socket
import threading
import time

import pytest

from tests.harness import Cluster, linux, soak
from tests.harness.checks import Disk, dvmtest, generation_of, pattern
from tests.harness.mortal import Mortal
from tests.harness.network import Network

pytestmark = pytest.mark.usefixtures("needs_dvm")

MODULES = ["virtio_pci", "virtio_blk", "virtio_net"]
CACHES = ["none", "directsync", "writeback", "writethrough", "unsafe"]
THREAD_NAMES = ["-name", "debug-threads=on"]
BLOCK, STRIPE, DISK_KIB = 4096, 65536, 512
HEADERS, PACKET = 14 + 20 + 8, 1024

PROMISED_SECONDS = 2


def kill_worker(guest):
    """The guest must stop in time, with nothing left waiting for a page."""
    start = time.monotonic()
    guest.signal(1, signal.SIGKILL)
    guest.await_state(1, "lost")
    guest.monitor.take_event("STOP")
    assert time.monotonic() - start < PROMISED_SECONDS
    assert_monitor_works_and_quit(guest)


def assert_monitor_works_and_quit(guest):
    guest.qmp("stop")
    assert guest.qmp("query-status")["status"] == "paused"
    assert guest.waiting_for_pages() == []
    assert guest.end()[0] == 0


def generations(disk):
    """For each of the two writers, those of its blocks. Each must be whole."""
    image, found = disk.path.read_bytes(), (set(), set())
    for at in range(0, len(image), BLOCK):
        found[at // STRIPE % 2].add(generation_of(image[at : at + BLOCK], at))
    return found


def start_writing(guest, disks):
    def rewritten(disk):
        with disk.path.open("rb") as image:
            return all(image.read(STRIPE) != stripe for stripe in first_stripes)

    first_stripes = [pattern(0, 2 * STRIPE)[at : at + STRIPE] for at in (0, STRIPE)]
    guest.wait_for_shell()
    guest.run(f"modprobe -a {' '.join(MODULES)}")
    writer = dvmtest("blocks", [0, 1], "$disk", DISK_KIB)
    guest.run(f"for disk in /dev/vd?; do {writer} & done")
    guest.wait(lambda: all(map(rewritten, disks)), "both nodes to write to each disk")


def write_until(host, ending):
    disks = [Disk(host.new_path("img"), DISK_KIB) for _ in CACHES]
    args = linux(2, "256M", modules=MODULES) + THREAD_NAMES
    for disk, cache in zip(disks, CACHES, strict=True):
        args += disk.create(f"if=none,id={cache},cache={cache}")
        disk.path.write_bytes(pattern(0, DISK_KIB * 1024))
        args += ["-object", f"iothread,id=io-{cache}"]
        args += ["-device", f"virtio-blk-pci,drive={cache},iothread=io-{cache}"]
    network = Network(host, 2) if ending == "drop" else None
    hosts = network.hosts if network else [host]

    with Mortal(Cluster(link="tcp"), args, hosts=hosts) as guest:
        start_writing(guest, disks)
        time.sleep(random.uniform(0, 1))
        if ending == "drop":
            network.unplug(1)
            guest.await_state(1, "reconnecting")
            guest.oob("dvm-fence-node", {"node": 1})
            network.plug(1)
            assert_monitor_works_and_quit(guest)
        elif ending == "kill-node-0":
            guest.signal(0, signal.SIGKILL)
            assert guest.end(ask=False)[1] == 1
        else:
            if ending == "kill-mid-copy":
                guest.freeze_when_awaited(1, "IO ")
            kill_worker(guest)

    for disk in disks:
        for written in generations(disk):
            assert 0 < max(written) <= min(written) + 1, "a block went back in time"


ENDINGS = ["kill-mid-copy", "drop", "kill", "kill-node-0"]


@soak.sizes("losses", short=2, full=40)
def test_nothing_wrong_reaches_a_disk(host, losses):
    for loss in range(losses):
        write_until(host, ENDINGS[loss % len(ENDINGS)])


@contextlib.contextmanager
def wire(host):
    """Gives a network card's options, and the frames that leave it."""
    frames, done = [], threading.Event()

    def receive():
        while True:
            try:
                frames.append(ours.recv(65536))
            except TimeoutError:
                if done.is_set():
                    return

    with socket.socket(type=socket.SOCK_DGRAM) as ours:
        ours.bind((host.address, 0))
        ours.settimeout(0.2)
        ports = {"local": 0, "remote": ours.getsockname()[1]}
        ends = [
            f"{end}.type=inet,{end}.host={host.address},{end}.port={port}"
            for end, port in ports.items()
        ]
        args = ["-netdev", f"dgram,id=net,{','.join(ends)}"]
        receiver = threading.Thread(target=receive)
        receiver.start()
        try:
            yield [*args, "-device", "virtio-net-pci,netdev=net,romfile="], frames
        finally:
            done.set()
            receiver.join()


@soak.sizes("losses", short=1, full=20)
def test_nothing_wrong_reaches_the_network(host, losses):
    """This card's thread is the main loop, and it is waiting when the node dies."""
    for _ in range(losses):
        send_until_the_loss(host)


def send_until_the_loss(host):
    args = linux(2, "256M", modules=MODULES, kernel_options="ipv6.disable=1")
    with (
        wire(host) as (card, frames),
        Mortal(Cluster(link="tcp"), args + card + THREAD_NAMES, hosts=[host]) as guest,
    ):
        guest.wait_for_shell()
        guest.run(
            f"modprobe -a {' '.join(MODULES)} && ip address add 10.0.0.1/24 dev eth0"
            " && ip link set eth0 up && arp -s 10.0.0.2 02:00:00:00:00:02"
        )
        guest.run(dvmtest("packets", [0, 1], "10.0.0.2", 9) + " &")
        guest.wait(lambda: len(frames) > 1000, "packets")
        guest.freeze_when_awaited(1, "main loop")
        guest.await_state(1, "reconnecting")
        assert guest.states() == ["up", "reconnecting"]
        kill_worker(guest)

    assert {(frame[:6].hex(), len(frame)) for frame in frames} == {
        ("020000000002", HEADERS + PACKET)
    }
    assert {generation_of(frame[HEADERS:]) for frame in frames} == {0, 1}


def test_monitor_answers_while_a_vcpu_waits_for_a_dead_node():
    with Mortal(Cluster(), linux(2, "256M") + THREAD_NAMES) as guest:
        guest.wait_for_shell()
        guest.begin(dvmtest("memory", [0, 1], 4096, 10**9))
        guest.freeze_when_awaited(1, "CPU 0")
        kill_worker(guest)
        assert "dvmtest:" not in guest.shell.text(), "the guest saw a wrong page"
