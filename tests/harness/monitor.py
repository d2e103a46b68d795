"""QMP, for callers that are not coroutines.

SPDX-License-Identifier: GPL-2.0-or-later
"""

import asyncio
import contextlib
import logging
import socket
from collections.abc import Callable, Coroutine
from typing import Any

from qemu.qmp import QMPClient

from .host import POLL_SECONDS

#: Waits until a function returns true, giving up if the machine fails.
Waiter = Callable[[Callable[[], object], str], None]

# The library logs each disconnection; those that matter raise exceptions too.
logging.getLogger("qemu.qmp").setLevel(logging.CRITICAL)


class Monitor:
    def __init__(self, connection: socket.socket, wait: Waiter) -> None:
        self._connection = connection
        self._wait = wait
        self._loop = asyncio.new_event_loop()
        self._client = QMPClient()
        self._events: list[Any] = []

    def _finish(self, work: Coroutine[Any, Any, Any], what: str) -> Any:
        task = self._loop.create_task(work)

        def done() -> bool:
            self._loop.run_until_complete(asyncio.wait([task], timeout=POLL_SECONDS))
            return task.done()

        try:
            self._wait(done, what)
            return task.result()
        finally:
            task.cancel()
            self._loop.run_until_complete(asyncio.gather(task, return_exceptions=True))

    def connect(self) -> None:
        self._finish(self._client.connect(self._connection), "QMP to answer")

    def close(self) -> None:
        # This raises whatever ended the connection, which is usually QEMU's exit.
        with contextlib.suppress(Exception):
            self._loop.run_until_complete(
                asyncio.wait_for(self._client.disconnect(), 5)
            )
        self._loop.close()

    def execute(
        self, command: str, arguments: dict[str, Any], oob: bool = False
    ) -> Any:
        return self._finish(
            self._client.execute(command, arguments, oob), f"QMP's {command}"
        )

    def send_fd(self, name: str, fd: int) -> None:
        self._client.send_fd_scm(fd)
        self.execute("getfd", {"fdname": name})

    def take_event(self, name: str) -> Any:
        """Waits for the oldest such event that has not been taken yet."""

        async def arrival() -> Any:
            while True:
                for event in self._events:
                    if event["event"] == name:
                        self._events.remove(event)
                        return event.get("data")
                self._events.append(await self._client.events.get())

        return self._finish(arrival(), f"the event {name}")

    def forget_events(self) -> None:
        """Drops all that were sent so far, which a command's reply follows."""
        self.execute("query-status", {})
        self._client.events.clear()
        self._events.clear()
