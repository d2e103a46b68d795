"""Guests whose nodes a test may freeze, kill and lose.

SPDX-License-Identifier: GPL-2.0-or-later
"""

import contextlib
import os
import random
import select
import signal
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from .cluster import Cluster
from .guest import Guest
from .host import Argument, HarnessError, Host, wait_until
from .images import qemu_binary

#: For tests of links and states, which need no more of a guest than SeaBIOS.
FIRMWARE_ONLY: list[Argument] = ["-M", "q35", "-smp", "3", "-m", "96M"]


class Watched(Guest):
    """A guest on any host. Its nodes must exit cleanly unless end() is used."""

    _ended = False

    def oob(self, command: str, arguments: dict[str, Any] | None = None) -> Any:
        """Runs a command without the main loop, which may be waiting for a page."""
        return self.monitor.execute(command, arguments or {}, oob=True)

    def states(self) -> list[str]:
        return [node["state"] for node in self.oob("query-dvm")["nodes"]]

    def await_state(self, node: int, state: str) -> dict[str, Any]:
        """Takes events up to this change, and gives its data."""
        while True:
            event: dict[str, Any] = self.monitor.take_event("DVM_NODE_STATE")
            if (event["node"], event["state"]) == (node, state):
                return event
            if event["state"] == "lost":
                raise HarnessError(f"node {node} was to be {state}, but: {event}")

    def cut(self, node: int) -> None:
        """Breaks node 0's connection to a worker, and waits for it to heal."""
        self.oob("x-dvm-cut-link", {"node": node})
        self.await_state(node, "reconnecting")
        self.await_state(node, "up")

    def ask_to_quit(self) -> None:
        self._ended = True
        self._quit()

    def end(self, *, ask: bool = True) -> list[int]:
        """Waits for the nodes to exit, after a `quit` if `ask`.

        Gives the statuses of those that the harness started.
        """
        self._ended = True
        if ask:
            self.ask_to_quit()
        return [process.wait(self.timeout) for process in self.processes]

    def wait_for_exit(self) -> None:
        if not self._ended:
            super().wait_for_exit()


class Mortal(Watched):
    """A guest whose nodes all run under this machine's kernel."""

    def __enter__(self) -> Self:
        super().__enter__()
        self.pids: list[int] = [node["pid"] for node in self.nodes()]
        self.pidfds = [os.pidfd_open(pid) for pid in self.pids]
        for pidfd in self.pidfds:
            self._stack.callback(os.close, pidfd)
        return self

    def signal(self, node: int, number: int) -> None:
        signal.pidfd_send_signal(self.pidfds[node], number)

    def await_exit(self, node: int) -> None:
        def gone() -> object:
            return select.select([self.pidfds[node]], [], [], 0)[0]

        wait_until(gone, f"node {node} to exit", self.timeout)

    def end(self, *, ask: bool = True) -> list[int]:
        statuses = super().end(ask=ask)
        for node in range(len(self.pids)):
            self.await_exit(node)
        return statuses

    def _threads(self, node: int, file: str) -> dict[str, str]:
        """One of /proc's files for each of a node's threads, by thread id."""
        found = {}
        for task in Path(f"/proc/{self.pids[node]}/task").iterdir():
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                found[task.name] = (task / file).read_text().strip()
        return found

    def freeze(self, node: int) -> None:
        def frozen() -> bool:
            return all(") T " in stat for stat in self._threads(node, "stat").values())

        self.signal(node, signal.SIGSTOP)
        self.wait(frozen, f"node {node} to freeze")

    def waiting_for_pages(self) -> list[str]:
        """The names of such threads of node 0. It takes -name debug-threads=on."""
        names = self._threads(0, "comm") | {str(self.pids[0]): "main loop"}
        places = self._threads(0, "wchan").items()
        return [names.get(id, "") for id, place in places if "userfault" in place]

    def freeze_when_awaited(self, node: int, thread: str) -> None:
        """Freezes a worker at a moment when it has a page that `thread` needs."""

        def caught() -> bool:
            time.sleep(random.uniform(0, 0.1))
            self.freeze(node)
            time.sleep(0.1)
            if any(name.startswith(thread) for name in self.waiting_for_pages()):
                return True
            self.signal(node, signal.SIGCONT)
            return False

        self.wait(caught, f"a thread '{thread}' to wait for a page")


def failure_to_start(
    cluster: Cluster, args: Sequence[Argument], hosts: Sequence[Host]
) -> str:
    """What the nodes say, or "" if the firmware ran to its end after all.

    Otherwise node 0 must exit with status 1, and no node by a signal.
    """
    accel, workers = cluster.start(hosts)
    argv: list[Argument] = [qemu_binary(), "-nodefaults", "-display", "none"]
    argv += ["-accel", accel, "-no-reboot", "-boot", "reboot-timeout=0", *args]
    processes = [hosts[0].spawn(argv), *workers]
    try:
        status = processes[0].wait(30 * hosts[0].slowness)
        if any(process.status() not in (None, 0, 1) for process in processes):
            raise HarnessError("a node did not fail cleanly")
    except HarnessError as error:
        error.add_note("\n".join(process.report() for process in processes))
        raise
    finally:
        for process in processes:
            process.kill()
    output = "".join(process.output() for process in processes)
    return (output or "(no message)") if status else ""
