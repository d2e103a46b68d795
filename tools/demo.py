"""Boots Debian's kernel across nodes on this machine, and shows the page traffic.

On a terminal it gives a shell in the guest. Without one it runs a short script.

SPDX-License-Identifier: GPL-2.0-or-later
"""

import argparse
import contextlib
import os
import re
import select
import shlex
import shutil
import sys
import termios
import time
import tty
from collections.abc import Iterator
from typing import BinaryIO

from qemu.qmp import QMPError

from tests.harness import Cluster, Guest, HarnessError, images, linux
from tests.harness.checks import dvmtest
from tests.harness.host import run_tool

REFRESH_SECONDS = 0.5
LEAVE_KEY = b"\x1d"
HOW_TO_LEAVE = "To leave: exit, or Ctrl-]"

# Output that stops within an escape sequence or a character must not be cut into.
UNFINISHED = re.compile(rb"(\x1b(\[[0-?]*)?|[\x80-\xff])\Z")


def tour(guest: Guest) -> list[tuple[str, str]]:
    """Commands worth trying, and what each shows."""
    cpus = [node["cpus"][0] for node in guest.nodes()]
    return [
        ("cat /sys/devices/system/node/node*/cpulist", "a NUMA node per DVM node"),
        (dvmtest("memory", cpus, 8192, 2), "pass 8 MiB between the nodes"),
        (dvmtest("atomics", cpus, 200), "fight over one counter"),
    ]


class Traffic:
    """A table of the nodes, with rates over the time since it was last made."""

    def __init__(self, guest: Guest) -> None:
        self._guest = guest
        self._last = (guest.started, [0] * guest.cluster.nodes)

    def table(self) -> list[str]:
        nodes, stats, now = self._guest.nodes(), self._guest.stats(), time.monotonic()
        then, received = self._last
        self._last = (now, [counters["pages-received"] for counters in stats])

        layout = "{:<5}{:<7}{:>9}{:>10}{:>11}{:>12}{:>11}{:>11}"
        titles = ("resident", "pages in", "pages out", "pages in/s", "interrupts")
        lines = [layout.format("node", "vCPUs", *titles, "remote I/O")]
        for node, counters, old in zip(nodes, stats, received, strict=True):
            cpus, size = node["cpus"], f"{node['resident'] >> 20} MiB"
            lines.append(
                layout.format(
                    node["id"],
                    f"{cpus[0]}-{cpus[-1]}" if len(cpus) > 1 else cpus[0],
                    size if node["state"] == "up" else node["state"],
                    counters["pages-received"],
                    counters["pages-sent"],
                    round((counters["pages-received"] - old) / (now - then)),
                    counters["interrupts-sent"],
                    counters["io-accesses"],
                )
            )
        return lines


class Screen:
    """A terminal whose last lines are a panel, with the rest scrolling above it."""

    def __init__(self, panel_lines: int) -> None:
        self._panel_lines = panel_lines
        self._unfinished = False

    def size(self) -> tuple[int, int]:
        """The rows and columns above the panel."""
        columns, rows = shutil.get_terminal_size()
        return max(rows - self._panel_lines, 2), columns

    def write(self, data: bytes) -> None:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
        self._unfinished = bool(UNFINISHED.search(data))

    def draw_panel(self, lines: list[str]) -> None:
        """Also sets the scrolling region, which a resize or the guest may undo."""
        if self._unfinished:
            return
        rows, columns = self.size()
        text = f"\x1b7\x1b[1;{rows}r\x1b[0;7m"
        for row, line in enumerate(lines, rows + 1):
            text += f"\x1b[{row};1H{line:{columns}.{columns}}"
        self.write(f"{text}\x1b[0m\x1b8".encode())

    @contextlib.contextmanager
    def taken_over(self) -> Iterator[None]:
        saved = termios.tcgetattr(sys.stdin)
        self.write(b"\n" * self._panel_lines + b"\x1b[%dA" % self._panel_lines)
        try:
            tty.setraw(sys.stdin)
            yield
        finally:
            self.write(b"\x1b7\x1b[r\x1b8\r\n\x1b[J")
            termios.tcsetattr(sys.stdin, termios.TCSAFLUSH, saved)


def start_login_shell(guest: Guest, rows: int, columns: int, echo: BinaryIO) -> None:
    """Turns the harness's port into a terminal; the guest ends with its shell."""
    hints = [f"  {command:45}# {what}" for command, what in tour(guest)]
    greeting = "\n".join(["", "This shell is in the guest. Try:", *hints, ""])
    profile = [
        "PS1='guest# '",
        *(f"alias {name}='{name} -f'" for name in ("halt", "poweroff", "reboot")),
        f"echo {shlex.quote(greeting)}",
    ]
    text = shlex.quote("\n".join(profile))
    guest.run(f"mkdir /etc && echo {text} > /etc/profile")
    guest.shell.echo = echo
    line = f"stty sane rows {rows} cols {columns}; setsid -c sh -l; poweroff -f\n"
    guest.shell.send(line.encode())


def relay(guest: Guest, screen: Screen, from_guest: int, traffic: Traffic) -> None:
    """Copies keys in and output out, until the guest or the user ends it."""
    keyboard, next_refresh = sys.stdin.fileno(), 0.0
    while guest.processes[0].status() is None:
        ready = select.select([keyboard, from_guest], [], [], REFRESH_SECONDS / 2)[0]
        if from_guest in ready:
            screen.write(os.read(from_guest, 65536))
        if keyboard in ready:
            keys = os.read(keyboard, 4096)
            if not keys or LEAVE_KEY in keys:
                return
            guest.shell.send(keys)
        if time.monotonic() >= next_refresh:
            try:
                screen.draw_panel([*traffic.table(), HOW_TO_LEAVE])
            except (QMPError, HarnessError):
                # Either the guest has just powered off, or this raises the cause.
                guest.wait_for_exit()
            next_refresh = time.monotonic() + REFRESH_SECONDS


def interact(guest: Guest) -> None:
    screen = Screen(guest.cluster.nodes + 2)
    reading, writing = os.pipe()
    with (
        os.fdopen(writing, "wb", 0) as echo,
        os.fdopen(reading, "rb", 0),
        screen.taken_over(),
    ):
        start_login_shell(guest, *screen.size(), echo)
        try:
            relay(guest, screen, reading, Traffic(guest))
        finally:
            guest.shell.echo = None


def run_script(guest: Guest) -> None:
    for command, what in [("uname -sr", "Debian's own kernel"), *tour(guest)]:
        print(f"\nguest# {command}  # {what}", flush=True)
        print(guest.run(command))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m tools.demo", description=__doc__.partition("SPDX")[0]
    )
    parser.add_argument(
        "--nodes", type=int, choices=range(2, 17), default=2, metavar="2..16"
    )
    return parser.parse_args()


def main() -> int:
    nodes = parse_arguments().nodes
    cpus = nodes * (2 if len(os.sched_getaffinity(0)) >= 2 * nodes else 1)
    args = [*linux(cpus, "1G"), "-no-reboot"]
    print(f"Booting Linux {images.kernel_version()} with")
    print(f"  qemu-system-x86_64 -accel dvm,local-peers={nodes - 1} -smp {cpus} -m 1G")
    sys.stdout.flush()

    with Guest(Cluster(nodes, engine="auto"), args, timeout=60 * cpus) as guest:
        print(guest.processes[0].output(), end="", flush=True)
        seconds, engine = guest.wait_for_shell(), guest.qmp("query-dvm")["engine"]
        print(f"Up after {seconds:.1f} s on {nodes} nodes, on {engine.upper()}.")
        sys.stdout.flush()
        if sys.stdin.isatty() and sys.stdout.isatty():
            interact(guest)
        else:
            run_script(guest)
            print("", *Traffic(guest).table(), sep="\n")
    return 0


if __name__ == "__main__":
    run_tool(main)
