"""Stock devices work from a remote vCPU, which also takes their interrupts.

SPDX-License-Identifier: GPL-2.0-or-later
"""

import hashlib
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import Guest, Host, linux, probe
from tests.harness.checks import Disk, dvmtest, pattern, rising

REMOTE = 1

MODULES = [
    "virtio_pci",
    "virtio_blk",
    "virtio_scsi",
    "sd_mod",
    "ahci",
    "virtio_net",
    "e1000e",
]

MODES = [
    (cache, aio)
    for cache in ("none", "directsync", "writeback", "writethrough", "unsafe")
    for aio in ("threads", "io_uring", "native")
    if aio != "native" or cache in ("none", "directsync")
]

# The -device for each controller's n-th disk, and its name in /proc/interrupts.
CONTROLLERS = {
    "virtio-blk": (
        lambda n: f"virtio-blk-pci,addr={16 + n // 8:x}.{n % 8},multifunction=on",
        "virtio.*-req\\.",
    ),
    "virtio-scsi": (lambda n: f"scsi-hd,bus=scsi.0,scsi-id={n}", "virtio.*-request"),
    "ahci": (lambda n: f"ide-hd,bus=ahci{n // 6}.{n % 6}", "ahci"),
}

# Each card's PCI slot, which also numbers its subnet, and its interrupts' name.
CARDS = {"virtio-net-pci": (8, "virtio.*-input"), "e1000e": (9, "eth.*-rx")}

VGA_SLOT = 10


def pci_folder(slot):
    return f"/sys/bus/pci/devices/0000:00:{slot:02x}.0"


@pytest.fixture(scope="module")
def host():
    with Host() as this_machine:
        yield this_machine


@pytest.fixture(scope="module")
def disks(host):
    """Each has a size of its own."""
    keys = [(name, *mode) for name in CONTROLLERS for mode in MODES]
    return {
        key: Disk(host.new_path("img"), kib=400 + 4 * n)
        for n, key in enumerate(keys)
        if key[2] != "io_uring" or probe.has_io_uring()
    }


@pytest.fixture(scope="module")
def ports(host):
    return {card: host.free_port() for card in CARDS}


@pytest.fixture(scope="module")
def guest(cluster, host, disks, ports):
    args = linux(modules=MODULES)
    args += ["-device", f"VGA,addr={VGA_SLOT:x}", "-device", "virtio-scsi-pci,id=scsi"]
    args += ["-device", "ahci,id=ahci0", "-device", "ahci,id=ahci1"]
    for (name, cache, aio), disk in disks.items():
        device = CONTROLLERS[name][0](MODES.index((cache, aio)))
        args += disk.create(f"if=none,id=disk{disk.kib},cache={cache},aio={aio}")
        args += ["-device", f"{device},drive=disk{disk.kib}"]
    for card, (slot, _) in CARDS.items():
        forward = f"hostfwd=tcp:127.0.0.1:{ports[card]}-:7"
        args += [
            "-netdev",
            f"user,id=net{slot},restrict=on,net=10.0.{slot}.0/24,{forward}",
        ]
        args += ["-device", f"{card},netdev=net{slot},addr={slot},romfile="]

    with Guest(cluster(), args, hosts=[host]) as booted:
        booted.wait_for_shell()
        booted.run(f"echo {1 << REMOTE:x} > /proc/irq/default_smp_affinity")
        booted.run(f"modprobe -a {' '.join(MODULES)}", cpu=REMOTE)
        steer_interrupts(booted)
        yield booted


def steer_interrupts(guest):
    """Some are bound to a queue's vCPU, and refuse to move."""
    guest.run(
        f"for irq in /proc/irq/*/smp_affinity_list; do echo {REMOTE} > $irq; done"
        " 2> /dev/null; true"
    )


def remote_interrupts(guest, name):
    script = f"/{name}/ {{ sum += ${REMOTE + 2} }} END {{ print sum + 0 }}"
    return int(guest.run(f"awk '{script}' /proc/interrupts"))


@pytest.mark.parametrize(("cache", "aio"), MODES)
@pytest.mark.parametrize("controller", CONTROLLERS)
def test_disk(guest, disks, controller, cache, aio):
    if (controller, cache, aio) not in disks:
        pytest.skip("this machine does not allow io_uring")
    interrupt = CONTROLLERS[controller][1]
    before = remote_interrupts(guest, interrupt)
    with rising(guest, "io-accesses", node=1):
        disks[controller, cache, aio].exercise(guest, [REMOTE, REMOTE])
    assert remote_interrupts(guest, interrupt) > before


@pytest.mark.parametrize("card", CARDS)
def test_network_card_echoes(guest, ports, card):
    slot, interrupt = CARDS[card]
    name = guest.run(f"ls $(find {pci_folder(slot)}/ -name net)")
    guest.run(f"ip address add 10.0.{slot}.15/24 dev {name}")
    guest.run(f"ip link set {name} up", cpu=REMOTE)
    guest.run(
        f"until grep -q up /sys/class/net/{name}/operstate; do usleep 100000; done"
    )
    steer_interrupts(guest)
    guest.run(
        "nc -l -p 7 -e dd bs=16k 2> /dev/null &"
        " until netstat -ltn 2> /dev/null | grep -q ':7 '; do usleep 10000; done",
        cpu=REMOTE,
    )
    before = remote_interrupts(guest, interrupt)

    data = pattern(slot, 1 << 20)
    with (
        rising(guest, "io-accesses", node=1),
        socket.create_connection(("127.0.0.1", ports[card]), guest.timeout) as stream,
        stream.makefile("rb") as replies,
        ThreadPoolExecutor() as pool,
    ):
        pool.submit(stream.sendall, data)
        intact = replies.read(len(data)) == data
    assert intact
    assert remote_interrupts(guest, interrupt) > before


def test_serial_port_both_ways(guest):
    text = pattern(0, 2048).hex()
    before = remote_interrupts(guest, "ttyS1")
    with rising(guest, "io-accesses", node=1, least=len(text)):
        output = guest.run(f"echo {text}; printf {text} | md5sum", cpu=REMOTE)
    assert output.split() == [text, hashlib.md5(text.encode()).hexdigest(), "-"]
    assert remote_interrupts(guest, "ttyS1") > before


def test_screen_shows_what_was_drawn(guest, host):
    """The second picture appears only if remote writes mark the screen dirty."""
    for seed in (1, 2):
        guest.run(dvmtest("draw", [REMOTE], pci_folder(VGA_SLOT), seed))
        dump = host.new_path("ppm")
        guest.qmp("screendump", {"filename": str(dump)})

        _, size, _, rgb = dump.read_bytes().split(b"\n", 3)
        assert size == b"640 480"
        bgrx = pattern(seed, 640 * 480 * 4)
        same = all(rgb[colour::3] == bgrx[2 - colour :: 4] for colour in range(3))
        assert same, f"picture {seed} differs"
