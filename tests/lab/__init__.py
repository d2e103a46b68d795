"""The lab: a virtual host with real KVM and real verbs, for machines without them.

It is Debian's kernel on plain TCG, with kvm_amd and rdma_rxe, and it runs this
machine's own programs from a read-only view of its root. A Lab is a Host, so the
harness starts QEMU in one as it does here. Use it for correctness, never for timing.

SPDX-License-Identifier: GPL-2.0-or-later
"""

import contextlib
import functools
import itertools
import os
import shlex
import socket
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

from tests.harness import (
    PLAIN,
    Argument,
    Guest,
    HarnessError,
    Host,
    Process,
    escaped,
    images,
    linux,
)

ADDRESSES = ("10.77.0.1", "10.77.0.2")

#: A lab emulates the cipher's instructions, which triples the time that Linux takes.
IN_THE_CLEAR = ("encrypt=off",)

MODULES = (
    *("virtio_pci", "virtio_console", "virtio_net", "9pnet_virtio", "9p", "overlay"),
    *("kvm_amd", "crc32_generic", "dummy", "rdma_rxe", "rdma_ucm", "ib_uverbs"),
)

_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


@functools.cache
def host_tsc_khz() -> int:
    """The rate of a lab's TSC, which is this machine's, to the nearest 10 MHz."""
    cpu = min(os.sched_getaffinity(0))
    measured = images.output_of(images.dvmtest(), "tsc-rate", str(cpu))
    return round(int(measured.split()[0]), -4)


class _LabProcess(Process):
    """Started by the lab's shell, which leaves its id and status in files."""

    def __init__(self, lab: "Lab", argv: Sequence[Argument]) -> None:
        super().__init__(argv, lab.new_path("log"))
        self._lab = lab
        self._status = self.log.with_suffix(".status")
        self._status.touch()
        self._pid = f"/tmp/{self.log.stem}.pid"

        # What steers the tests comes along; the rest would not fit the lab.
        ours = ("DVM_", "DSM_", "QTEST_")
        env = [f"{k}={v}" for k, v in os.environ.items() if k.startswith(ours)]
        env += [f"HOME={Path.home()}", f"PATH={_PATH}"]
        enter = ["chroot", "/mnt", "/usr/bin/env", "-C", str(Path.cwd()), *env]
        log, status = (shlex.quote(f"/mnt{p}") for p in (self.log, self._status))
        lab.guest.run(
            f"{{ {shlex.join(enter)} {self.command} & echo $! > {self._pid};"
            f" wait $!; echo $? > {status}; }} >> {log} 2>&1 &"
            f" until [ -s {self._pid} ]; do usleep 10000; done"
        )

    def status(self) -> int | None:
        text = self._status.read_text()
        if text.endswith("\n"):
            return int(text)
        self._lab.guest.check()
        return None

    def kill(self) -> None:
        # A lab that has failed is about to end, and this process with it.
        with contextlib.suppress(HarnessError):
            if self.status() is None:
                self._lab.guest.run(f"kill -KILL $(cat {self._pid}) || true")


class Lab(Host):
    slowness = 5

    def __init__(
        self,
        address: str = ADDRESSES[0],
        *,
        cpu: str = "max",
        memory: str = "2G",
        tsc_error_ppm: int = 0,
        wire: socket.socket | None = None,
    ) -> None:
        """`tsc_error_ppm` shifts the TSC rate that the lab's kernel believes in."""
        super().__init__(address)
        self._cpu = cpu
        self._memory = memory
        self._tsc_khz = host_tsc_khz() * (1_000_000 + tsc_error_ppm) // 1_000_000
        self._wire = wire
        self._ports = itertools.count(7700)
        self._channels = itertools.count(1)

    def _qemu_args(self, outside: Host) -> list[Argument]:
        # Without the HPET and the PM timer, Linux cannot refine the TSC rate
        # that it is told, so that labs agree on it exactly.
        options = f"tsc=reliable tsc_early_khz={self._tsc_khz} nohpet pmtmr=0"
        options += " mitigations=off dummy.numdummies=0"
        # One CPU: with two, a misaligned locked instruction in a nested guest
        # wedges stock QEMU.
        args = linux(1, self._memory, modules=MODULES, kernel_options=options)
        args += ["-cpu", self._cpu, "-device", "virtio-serial-pci"]
        share = "local,security_model=none,multidevs=remap"
        args += ["-virtfs", f"{share},mount_tag=root,path=/,readonly=on"]
        args += ["-virtfs", f"{share},mount_tag=scratch,path={escaped(self.scratch)}"]
        if self._wire:
            fd = outside.hand_over(self._wire)
            mac = f"52:54:00:77:00:{int(self.address.split('.')[-1]):02x}"
            args += ["-netdev", f"stream,id=wire,addr.type=fd,addr.str={fd}"]
            args += ["-device", f"virtio-net-pci,netdev=wire,mac={mac},romfile="]
        return args

    def __enter__(self) -> Self:
        super().__enter__()
        try:
            outside = self.enter_context(Host())
            guest = Guest(PLAIN, self._qemu_args(outside), hosts=[outside])
            self.guest = self.enter_context(guest)
            guest.wait_for_shell()
            guest.run(f"modprobe -a {' '.join(MODULES)}")
            setup = Path(__file__).with_name("setup.sh").read_text()
            argv = ["sh", "-c", setup, "setup.sh", str(self.scratch), self.address]
            guest.run(f"PATH={_PATH} {shlex.join(argv)}")
        except BaseException as error:
            self.__exit__(type(error), error, None)
            raise
        return self

    def free_port(self) -> int:
        return next(self._ports)

    def channel(self) -> tuple[str, socket.socket]:
        """A virtio serial port of the lab, plugged in for the purpose."""
        number = next(self._channels)
        name = f"channel{number}"
        ours, theirs = socket.socketpair()
        with theirs:
            self.guest.monitor.send_fd(name, theirs.fileno())
        address = {"type": "fd", "data": {"str": name}}
        backend = {"type": "socket", "data": {"addr": address, "server": False}}
        self.guest.qmp("chardev-add", {"id": name, "backend": backend})
        port = {"driver": "virtserialport", "chardev": name, "nr": number}
        self.guest.qmp("device_add", port)
        path = self.guest.run(
            f"until ls /dev/vport*p{number} 2> /dev/null; do usleep 10000; done"
        )
        return f"pipe,path={path}", self.enter_context(ours)

    def spawn(self, argv: Sequence[Argument]) -> Process:
        return _LabProcess(self, argv)


@contextlib.contextmanager
def two_labs(*, second_cpu: str = "max", tsc_error_ppm: int = 0) -> Iterator[list[Lab]]:
    """Two hosts on one Ethernet link, with rxe across it.

    The arguments make the second differ from the first.
    """
    one, other = socket.socketpair()
    first = Lab(ADDRESSES[0], wire=one)
    second = Lab(ADDRESSES[1], wire=other, cpu=second_cpu, tsc_error_ppm=tsc_error_ppm)
    with one, other, first, second:
        yield [first, second]
