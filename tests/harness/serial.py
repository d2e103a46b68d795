"""The harness's end of a guest's serial port.

SPDX-License-Identifier: GPL-2.0-or-later
"""

import contextlib
import re
import socket
import threading
import time
from typing import BinaryIO


class Serial:
    """Drains a port on a thread, so that the guest never waits for the harness."""

    def __init__(self, connection: socket.socket, echo: BinaryIO | None = None) -> None:
        #: Where to copy what arrives, as it arrives.
        self.echo = echo
        #: When the last bytes arrived, by time.monotonic().
        self.last_arrival = 0.0
        self._connection = connection
        self._received = bytearray()
        self._taken = 0
        self._reader = threading.Thread(target=self._drain, daemon=True)
        self._reader.start()

    def _drain(self) -> None:
        with contextlib.suppress(OSError):
            while data := self._connection.recv(65536):
                self.last_arrival = time.monotonic()
                if echo := self.echo:
                    echo.write(data)
                    echo.flush()
                self._received += data

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)
        self._reader.join(timeout=10)

    def send(self, data: bytes) -> None:
        self._connection.sendall(data)

    def text(self) -> str:
        """All that has ever arrived."""
        return bytes(self._received).decode(errors="replace").replace("\r", "")

    def take_through(self, pattern: str) -> tuple[str, re.Match[bytes]] | None:
        """Consumes up to the end of a match, and gives the text before it too."""
        fresh = bytes(self._received[self._taken :])
        match = re.search(pattern.encode(), fresh)
        if not match:
            return None
        self._taken += match.end()
        return fresh[: match.start()].decode(errors="replace"), match
