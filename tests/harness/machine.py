"""One running virtual machine: its processes, its monitor and its console.

SPDX-License-Identifier: GPL-2.0-or-later
"""

import contextlib
import os
import re
import select
import signal
import time
from collections import Counter
from collections.abc import Callable, Sequence
from types import TracebackType
from typing import Any, BinaryIO, ClassVar, Self

from qemu.qmp import QMPError

from .cluster import Cluster
from .host import Argument, HarnessError, Host, Process, wait_until
from .images import qemu_binary
from .monitor import Monitor
from .serial import Serial

#: Seconds for anything that takes a few on a quiet machine.
TIMEOUT = 120.0

LAST_WORDS_SECONDS = 0.1

KERNEL_TROUBLE = re.compile(
    r"\[ cut here \]|WARNING: (CPU|at)|\bBUG\b|Oops|Kernel panic|Call Trace:"
    r"|detected (expedited )?stall|blocked for more than|failed to report alive"
)


class Machine:
    """QEMU, as a context manager that leaves no process behind.

    Every wait fails as soon as QEMU exits or the guest's kernel complains. An
    exception that leaves the `with` block carries the consoles and QEMU's
    messages as a note; without one, every node must exit cleanly on `quit`.
    """

    #: Those inside their `with` block, for reports on failed tests.
    running: ClassVar[list["Machine"]] = []

    def __init__(
        self,
        cluster: Cluster,
        args: Sequence[Argument] = (),
        *,
        hosts: Sequence[Host] = (),
        echo: BinaryIO | None = None,
        timeout: float = TIMEOUT,
    ) -> None:
        """`hosts` default to this machine; `echo` gets a copy of the console."""
        self.cluster = cluster
        self.timeout = timeout * (hosts[0].slowness if hosts else 1)
        self.processes: list[Process] = []
        self._args = args
        self._hosts = hosts
        self._echo = echo
        self._ports: dict[str, Serial] = {}
        self._local_peers: list[int] = []
        self._stack = contextlib.ExitStack()

    def __enter__(self) -> Self:
        self.running.append(self)
        self._stack.callback(self.running.remove, self)
        try:
            self._start()
        except BaseException as error:
            self.__exit__(type(error), error, None)
            raise
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        with self._stack:
            if isinstance(error, Exception):
                error.add_note(self.report())
            elif error is None:
                try:
                    self._quit()
                except Exception as late_error:
                    late_error.add_note(self.report())
                    raise

    def _start(self) -> None:
        hosts = self._hosts or [self._stack.enter_context(Host())]
        self.host = hosts[0]
        self.started = time.monotonic()
        accel, workers = self.cluster.start(hosts)

        argv: list[Argument] = [qemu_binary(), "-nodefaults", "-display", "none"]
        argv += ["-accel", accel]
        for name, echo in (("console", self._echo), ("shell", None)):
            chardev, connection = self.host.channel()
            self._ports[name] = Serial(connection, echo)
            self._stack.callback(self._ports[name].close)
            argv += ["-chardev", f"{chardev},id={name}", "-serial", f"chardev:{name}"]
        self.console, self.shell = self._ports.values()
        chardev, connection = self.host.channel()
        argv += ["-chardev", f"{chardev},id=qmp", "-mon", "qmp,mode=control"]

        self.processes = [self.host.spawn([*argv, *self._args]), *workers]
        for process in self.processes:
            self._stack.callback(process.kill)
        self.monitor = Monitor(connection, self.wait)
        self._stack.callback(self.monitor.close)
        try:
            self.monitor.connect()
        except QMPError as error:
            status = self.processes[0].wait(self.timeout)
            raise HarnessError(f"QEMU exited with status {status}") from error
        if not self.cluster.plain and self.cluster.link == "local" and not self._hosts:
            self._watch_local_peers()

    def _watch_local_peers(self) -> None:
        """A pidfd names one process for good, even once its id is used again."""

        def end(pidfd: int) -> None:
            with contextlib.suppress(ProcessLookupError):
                signal.pidfd_send_signal(pidfd, signal.SIGKILL)
            os.close(pidfd)

        for node in self.nodes()[1:]:
            self._local_peers.append(os.pidfd_open(node["pid"]))
            self._stack.callback(end, self._local_peers[-1])

    def _quit(self) -> None:
        self._check_kernel()
        if self.processes[0].status() is None:
            # QEMU may be gone before its reply is read: the status tells.
            with contextlib.suppress(QMPError, HarnessError):
                self.qmp("quit")
        self.wait_for_exit()

    def wait_for_exit(self) -> None:
        """Waits until every node has exited, with status 0."""
        self._check_kernel()
        for node, process in enumerate(self.processes):
            if status := process.wait(self.timeout):
                raise HarnessError(f"node {node} exited with status {status}")
        for pidfd in self._local_peers:
            if not select.select([pidfd], [], [], self.timeout)[0]:
                raise HarnessError("a local peer outlived node 0")
        self._check_kernel()

    def _check_kernel(self) -> None:
        if trouble := KERNEL_TROUBLE.search(self.console.text()):
            # Let the rest of the trace arrive.
            time.sleep(self.host.slowness)
            raise HarnessError(f"the guest's kernel reported '{trouble[0]}'")

    def _check_workers(self) -> None:
        """The loss of one pauses the guest, which is then not worth waiting for."""
        ended = any(worker.status() is not None for worker in self.processes[1:])
        if ended or select.select(self._local_peers, [], [], 0)[0]:
            raise HarnessError("a worker has exited")

    def check(self) -> None:
        """Fails if QEMU has exited or the guest's kernel has complained."""
        self._check_kernel()
        if (status := self.processes[0].status()) is not None:
            raise HarnessError(f"QEMU exited with status {status}")

    def wait(
        self, done: Callable[[], object], what: str, timeout: float | None = None
    ) -> None:
        def done_or_failed() -> object:
            try:
                self.check()
            except HarnessError:
                # What was sent just before the end may still be on its way.
                time.sleep(LAST_WORDS_SECONDS)
                if not done():
                    raise
                return True
            return done()

        wait_until(done_or_failed, what, timeout or self.timeout)

    def expect(
        self, port: Serial, pattern: str, what: str, timeout: float | None = None
    ) -> tuple[str, re.Match[bytes]]:
        """Waits for a match on a serial port; also gives the text before it."""
        found = None

        def arrived() -> object:
            nonlocal found
            found = port.take_through(pattern)
            if not found:
                self._check_workers()
            return found

        self.wait(arrived, what, timeout)
        self._check_kernel()
        assert found
        return found

    def qmp(self, command: str, arguments: dict[str, Any] | None = None) -> Any:
        return self.monitor.execute(command, arguments or {})

    def hmp(self, line: str) -> str:
        reply: str = self.qmp("human-monitor-command", {"command-line": line})
        return reply.replace("\r", "")

    def nodes(self) -> list[dict[str, Any]]:
        return list(self.qmp("query-dvm")["nodes"])

    def stats(self) -> list[dict[str, Any]]:
        """DVM's statistics, by node and name. The plain engine has none."""
        if self.cluster.plain:
            return []
        query = {"target": "vm", "providers": [{"provider": "dvm"}]}
        results = self.qmp("query-stats", query)
        results.sort(key=lambda r: int(re.findall(r"\d+", r["qom-path"])[-1]))
        return [{s["name"]: s["value"] for s in r["stats"]} for r in results]

    def totals(self) -> Counter[str]:
        """Each counter, summed over the nodes."""
        totals: Counter[str] = Counter()
        for node in self.stats():
            totals.update({k: v for k, v in node.items() if isinstance(v, int)})
        return totals

    def report(self) -> str:
        """What a person needs in order to see why this machine failed."""
        parts = [process.report() for process in self.processes]
        for name, port in self._ports.items():
            parts.append(f"--- {name}\n" + "\n".join(port.text().splitlines()[-150:]))
        return "\n".join(parts)
