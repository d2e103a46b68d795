"""Boots Linux once, runs commands in it, prints their output and exits.

Any other argument goes to QEMU, after -M q35 -smp NODES -m 512M. Example:
  python -m tests.harness --nodes 3 --run 'dvmtest atomics 0,2 100' --stats -cpu max

SPDX-License-Identifier: GPL-2.0-or-later
"""

import argparse
import contextlib
import sys

from qemu.qmp import QMPError

from tests.lab import Lab, two_labs

from . import Cluster, Guest, HarnessError, linux
from .cluster import LINKS
from .host import run_tool
from .machine import TIMEOUT


def parse_arguments() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(
        prog="python -m tests.harness",
        description=__doc__.partition("SPDX")[0],
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
        add_help=False,
    )
    add = parser.add_argument
    add("--help", action="help", help="show this text")
    add("--nodes", type=int, default=2, help="default: 2")
    add("--link", choices=LINKS, default="local", help="default: local-peers")
    add("--engine", choices=("tcg", "kvm", "auto"), default="tcg", help="default: tcg")
    add("--plain", action="store_true", help="the engine alone, without DVM")
    add("--labs", type=int, choices=(1, 2), help="run the nodes in so many labs")
    add("--option", action="append", default=[], help="for -accel dvm on all nodes")
    add("--option0", action="append", default=[], help="the same, on node 0 alone")
    add("--module", action="append", default=[], help="a kernel module to load")
    add("--append", default="", help="more for the kernel's command line")
    add("--run", action="append", default=[], help="a shell command for the guest")
    add("--hmp", action="append", default=[], help="run last, even after a failure")
    add("--stats", action="store_true", help="print each node's counters last")
    add("--verbose", action="store_true", help="show the kernel's whole log, live")
    add("--timeout", type=float, default=TIMEOUT, help="seconds for each step")
    return parser.parse_known_args()


def use(guest: Guest, options: argparse.Namespace) -> int:
    print(f"shell after {guest.wait_for_shell():.1f} s", file=sys.stderr)
    if options.module:
        guest.run(f"modprobe -a {' '.join(options.module)}")
    for command in options.run:
        guest.begin(command)
        status, output = guest.finish()
        print(output, flush=True)
        if status:
            return status
    return 0


def inspect(guest: Guest, options: argparse.Namespace) -> None:
    for line in options.hmp:
        print(guest.hmp(line))
    for node, stats in enumerate(guest.stats() if options.stats else []):
        print(f"node {node}:", *(f"{name}={value}" for name, value in stats.items()))


def main() -> int:
    options, qemu_args = parse_arguments()
    cluster = Cluster(
        nodes=options.nodes,
        link=options.link,
        engine=options.engine,
        options=tuple(options.option),
        node0_options=tuple(options.option0),
        plain=options.plain,
    )
    echo = None
    if options.verbose:
        echo = sys.stderr.buffer
        options.append += " earlyprintk=serial,ttyS0,115200 loglevel=7"
    args = linux(options.nodes, modules=options.module, kernel_options=options.append)

    args += qemu_args
    with contextlib.ExitStack() as stack:
        hosts = []
        if options.labs == 1:
            hosts = [stack.enter_context(Lab())]
        elif options.labs == 2:
            hosts = stack.enter_context(two_labs())
        guest = Guest(cluster, args, hosts=hosts, echo=echo, timeout=options.timeout)
        stack.enter_context(guest)
        try:
            status = use(guest, options)
        finally:
            with contextlib.suppress(HarnessError, QMPError):
                inspect(guest, options)
        for process in guest.processes:
            sys.stderr.write(process.output())
    return status


if __name__ == "__main__":
    run_tool(main)
