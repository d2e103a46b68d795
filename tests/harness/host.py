"""A place where processes run: this machine, or (by a subclass) a lab.

SPDX-License-Identifier: GPL-2.0-or-later
"""

import contextlib
import itertools
import os
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn, Self

Argument = str | Path

POLL_SECONDS = 0.02


class HarnessError(Exception):
    """Something under test failed, or took too long."""


def wait_until(done: Callable[[], object], what: str, timeout: float) -> None:
    deadline = time.monotonic() + timeout
    while not done():
        if time.monotonic() > deadline:
            raise HarnessError(f"waited {timeout:g} s in vain for {what}")
        time.sleep(POLL_SECONDS)


def run_tool(main: Callable[[], int]) -> NoReturn:
    """Runs a command's main(), cleaning up on a signal and reporting a failure."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda caught, _: sys.exit(128 + caught))
    try:
        sys.exit(main())
    except HarnessError as error:
        sys.exit("\n".join([*getattr(error, "__notes__", []), f"error: {error}"]))


class Process(ABC):
    """A process whose standard output and error go to the file `log`."""

    def __init__(self, argv: Sequence[Argument], log: Path) -> None:
        self.command = shlex.join(map(str, argv))
        self.log = log
        log.touch()

    @abstractmethod
    def status(self) -> int | None:
        """The exit status, or None while it runs."""

    @abstractmethod
    def kill(self) -> None:
        """Ends it, if it still runs."""

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def wait(self, timeout: float) -> int:
        what = f"the end of {self.command}"
        wait_until(lambda: self.status() is not None, what, timeout)
        status = self.status()
        assert status is not None
        return status

    def report(self) -> str:
        state = "running" if self.status() is None else f"status {self.status()}"
        return f"--- {self.command} ({state})\n{self.output()}"


class _LocalProcess(Process):
    def __init__(self, argv: Sequence[Argument], log: Path, fds: Sequence[int]) -> None:
        super().__init__(argv, log)
        # The parent-death signal covers a harness that is itself killed. A
        # session of its own keeps Ctrl-C from ending it ahead of the clean-up.
        with log.open("ab") as output:
            self._child = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", "--", *argv],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=fds,
                start_new_session=True,
            )

    def status(self) -> int | None:
        return self._child.poll()

    def kill(self) -> None:
        self._child.kill()
        self._child.wait(timeout=60)


class Host(contextlib.ExitStack):
    """This machine. Leaving the `with` block ends all that was started on it."""

    #: How many times longer than usual to wait for anything here.
    slowness = 1

    def __init__(self, address: str = "127.0.0.1") -> None:
        super().__init__()
        self.address = address
        self._serial = itertools.count()
        self._child_ends: list[socket.socket] = []

    def __enter__(self) -> Self:
        # Disk images go here, and O_DIRECT means little on a /tmp held in memory.
        parent = os.environ.get("TMPDIR", "/var/tmp")
        folder = tempfile.TemporaryDirectory(prefix="dvm-", dir=parent)
        self.scratch = Path(self.enter_context(folder))
        return self

    def new_path(self, suffix: str) -> Path:
        """An unused name that both the harness and this host's processes see."""
        return self.scratch / f"{next(self._serial)}.{suffix}"

    def free_port(self) -> int:
        with socket.create_server((self.address, 0)) as probe:
            return int(probe.getsockname()[1])

    def hand_over(self, end: socket.socket) -> int:
        """Gives a socket to the next process started here, under this number."""
        self._child_ends.append(end)
        return end.fileno()

    def channel(self) -> tuple[str, socket.socket]:
        """A -chardev back end for the next QEMU started here, and our end of it."""
        ours, theirs = socket.socketpair()
        return f"socket,fd={self.hand_over(theirs)}", self.enter_context(ours)

    def spawn(self, argv: Sequence[Argument]) -> Process:
        ends, self._child_ends = self._child_ends, []
        process = _LocalProcess(argv, self.new_path("log"), [e.fileno() for e in ends])
        self.callback(process.kill)
        for end in ends:
            end.close()
        return process
