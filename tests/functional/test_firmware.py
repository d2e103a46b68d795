"""SeaBIOS and OVMF start the other nodes' vCPUs and boot from a disk.

SPDX-License-Identifier: GPL-2.0-or-later
"""

import shutil

import pytest

from tests.harness import Guest, escaped, images, linux
from tests.harness.checks import dvmtest, rising
from tests.harness.guest import KERNEL_OPTIONS

FIRMWARE = images.BUILD / "firmware"
MODULES = ["efivarfs"]


def from_disk(machine):
    disk = images.boot_disk(images.initramfs(MODULES), KERNEL_OPTIONS)
    drive = f"file={escaped(disk)},format=raw,snapshot=on"
    return ["-M", machine, "-smp", "2", "-m", "512M", "-drive", drive]


@pytest.mark.parametrize("machine", ["q35", "pc"])
def test_seabios_boots_a_disk(cluster, machine):
    with Guest(cluster(), from_disk(machine)) as guest:
        guest.wait_for_shell()
        assert "BOOT_IMAGE=linux" in guest.run("cat /proc/cmdline")
        guest.run(dvmtest("memory", [0, 1], 256, 2))


@pytest.mark.parametrize("build", ["plain-from-disk", "smm-with-kernel"])
def test_ovmf_boots_and_a_remote_vcpu_writes_its_flash(cluster, host, build):
    if build == "plain-from-disk":
        code, args = "OVMF_CODE_4M.fd", from_disk("q35")
    else:
        code, args = "OVMF_CODE_4M.secboot.fd", linux(modules=MODULES)
        args += [
            "-M",
            "smm=on",
            "-global",
            "driver=cfi.pflash01,property=secure,value=on",
        ]
    variables = shutil.copy(FIRMWARE / "OVMF_VARS_4M.fd", host.new_path("fd"))
    flash = "if=pflash,format=raw,file="
    args += ["-drive", f"{flash}{escaped(FIRMWARE / code)},readonly=on"]
    args += ["-drive", f"{flash}{escaped(variables)}"]

    with Guest(cluster(), args) as guest:
        guest.wait_for_shell()
        guest.run("modprobe efivarfs && mount -t efivarfs efivarfs /mnt")
        # Linux calls the firmware from a work queue.
        guest.run("echo 2 > /sys/devices/virtual/workqueue/cpumask")
        name = "/mnt/Test-12345678-1234-1234-1234-123456789abc"
        with rising(guest, "io-accesses", node=1):
            # The first four bytes are its attributes: it is non-volatile.
            guest.run(rf"printf '\7\0\0\0kept in flash' > {name}", cpu=1)
        assert guest.run(f"tail -c +5 {name}", cpu=1) == "kept in flash"
    assert b"kept in flash" in variables.read_bytes()
