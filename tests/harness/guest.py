"""Debian's kernel and a busybox shell, on a Machine.

SPDX-License-Identifier: GPL-2.0-or-later
"""

import shlex
from collections.abc import Sequence
from typing import NamedTuple

from . import images
from .host import Argument, HarnessError
from .machine import Machine

#: Level 5 shows the kernel's warnings, and spares the serial port its chatter.
KERNEL_OPTIONS = "console=ttyS0,115200 loglevel=5"

_END_OF_COMMAND = "end-of-command"


def linux(
    cpus: int = 2,
    memory: str = "512M",
    *,
    modules: Sequence[str] = (),
    kernel_options: str = "",
) -> list[Argument]:
    """QEMU's arguments for the usual guest. Later ones override -M, -smp and -m."""
    return [
        *("-M", "q35", "-smp", str(cpus), "-m", memory, "-kernel", images.kernel()),
        *("-initrd", images.initramfs(modules)),
        *("-append", f"{KERNEL_OPTIONS} {kernel_options}".strip()),
    ]


class Result(NamedTuple):
    status: int
    #: Standard output and error, without white space at either end.
    output: str


class Guest(Machine):
    """A machine that runs tests/guests/linux/init.sh."""

    def wait_for_shell(self) -> float:
        """Waits for a boot to end, and returns the seconds since QEMU's start."""
        self.expect(self.shell, "shell-is-ready\n", "the guest's shell")
        return self.shell.last_arrival - self.started

    def begin(self, command: str, cpu: int | None = None) -> None:
        """Starts a shell command, optionally with all its processes on one vCPU."""
        line = f"(eval {shlex.quote(command)})"
        if cpu is not None:
            line = f"taskset -c {cpu} sh -c {shlex.quote(command)}"
        self._command = command
        self.shell.send(f"{line} < /dev/null; echo {_END_OF_COMMAND} $?\n".encode())

    def finish(self, timeout: float | None = None) -> Result:
        """Waits for the command that begin() started."""
        pattern = rf"{_END_OF_COMMAND} (\d+)\n"
        output, end = self.expect(self.shell, pattern, repr(self._command), timeout)
        return Result(int(end[1]), output.strip())

    def run(
        self, command: str, cpu: int | None = None, timeout: float | None = None
    ) -> str:
        """The output of a shell command, which must succeed."""
        self.begin(command, cpu)
        status, output = self.finish(timeout)
        if status:
            raise HarnessError(f"{command!r} ended with status {status}:\n{output}")
        return output
