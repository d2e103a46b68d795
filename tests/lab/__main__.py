"""Runs a command in a lab, streams its output and exits with its status.

The lab has one CPU, /dev/kvm, /dev/userfaultfd, and rxe on 10.77.0.1. It sees this
machine's files read-only, starts in the same folder, and keeps what it writes to
/tmp to itself. Variables named DVM_*, DSM_* and QTEST_* are passed on. A single
argument is a shell command; several are a program and its arguments.

SPDX-License-Identifier: GPL-2.0-or-later
"""

import argparse
import math
import sys

from tests.harness.host import run_tool, wait_until

from . import Lab


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m tests.lab",
        description=__doc__.partition("SPDX")[0],
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--memory", default="2G", help="the lab's RAM (default: 2G)")
    parser.add_argument("--timeout", type=float, default=math.inf, help="in seconds")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    argv = options.command
    if not argv:
        parser.error("name a command to run")

    with Lab(memory=options.memory) as lab:
        process = lab.spawn(["sh", "-c", *argv] if len(argv) == 1 else argv)
        with process.log.open("rb") as log:

            def copy_output() -> bool:
                ended = process.status() is not None
                sys.stdout.buffer.write(log.read())
                sys.stdout.buffer.flush()
                return ended

            wait_until(copy_output, process.command, options.timeout)
        return process.wait(0)


if __name__ == "__main__":
    run_tool(main)
