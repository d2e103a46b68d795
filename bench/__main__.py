"""Runs benchmarks in turn with their baselines, and prints the ratios.

SPDX-License-Identifier: GPL-2.0-or-later
"""

import argparse
import json
import os
import platform
import re
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from tests.harness import images
from tests.harness.host import run_tool

from .model import Measured, Result, Row, Sample, Settings, Side
from .rows import ROWS


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description=__doc__.partition("SPDX")[0],
        epilog="rows:\n" + "\n".join(f"  {row.name:14}{row.title}" for row in ROWS),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help="default: all")
    add("--quick", action="store_true", help="one small round, for tuning")
    add("--rounds", type=int, help="default: 5")
    add("--engine", choices=("tcg", "kvm"), default="tcg", help="default: tcg")
    add("--json", type=Path, default=images.BUILD / "bench.json", metavar="FILE")
    options = parser.parse_args()

    names = [row.name for row in ROWS]
    for name in options.rows:
        if name not in names:
            parser.error(f"there is no row '{name}': choose from {', '.join(names)}")
    if options.rounds is None:
        options.rounds = 1 if options.quick else 5
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not os.access(options.json.parent, os.W_OK):
        parser.error(f"--json: cannot write in {options.json.parent}")
    return options


def describe_bed(settings: Settings) -> dict[str, str]:
    cpuinfo = Path("/proc/cpuinfo").read_text()
    model = re.findall(r"model name\s*: (.*)", cpuinfo)[0]
    kind = "a virtual machine" if " hypervisor" in cpuinfo else "hardware"
    cores = len(os.sched_getaffinity(0))
    return {
        "host": f"{model}, {cores} cores, {kind}, Linux {platform.release()}",
        "load": f"{os.getloadavg()[0]:.1f} at the start",
        "binary": images.output_of(images.qemu_binary(), "-version").splitlines()[0],
        "guest": f"Debian's Linux {images.kernel_version()}, on {settings.engine}",
        "nodes": "all on this host, and no thread pinned",
    }


def measure(rows: Sequence[Row], settings: Settings, rounds: int) -> list[Result]:
    samples: dict[Side, list[Sample]] = {
        side: [] for row in rows for side in (row.subject, row.baseline)
    }
    for number in range(1, rounds + 1):
        # Alternate the order, so that a drift favours neither side.
        for side in samples if number % 2 else reversed(samples):
            sample = side.run(settings)
            samples[side].append(sample)
            shown = ", ".join(f"{name} {value:.5g}" for name, value in sample.items())
            print(f"round {number}/{rounds}: {side.label}: {shown}", file=sys.stderr)
    sides = {side: Measured.of(side, settings, s) for side, s in samples.items()}
    return [Result.of(row, sides[row.subject], sides[row.baseline]) for row in rows]


def print_result(result: Result) -> None:
    print(f"\n{result.name}: {result.title}")
    sides = (result.subject, result.baseline)
    print(f"  {'':18}{result.subject.label:28}{result.baseline.label}")
    for name in result.subject.figures:
        ours, theirs = (str(side.figures.get(name, "-")) for side in sides)
        print(f"  {name:18}{ours:28}{theirs}")
    print(f"  ran on            {result.subject.ran_on}; {result.baseline.ran_on}")
    verdict = ""
    if result.target is not None:
        verdict = f"at most {result.target:g}: {'met' if result.met else 'MISSED'}"
    print(f"  {'ratio':18}{result.ratio!s:28}{verdict}".rstrip())


def main() -> int:
    options = parse_arguments()
    settings = Settings(options.engine, options.quick)
    rows = [row for row in ROWS if row.name in options.rows or not options.rows]
    bed = describe_bed(settings)
    results = measure(rows, settings, options.rounds)

    print()
    for name, text in bed.items():
        print(f"{name:8}{text}")
    print(f"figures median (least-most) of {options.rounds} interleaved round(s)")
    for result in results:
        print_result(result)
    record = {"bed": bed, **asdict(settings), "rows": [asdict(r) for r in results]}
    options.json.write_text(json.dumps(record, indent=2) + "\n")
    print(f"\nEvery sample is in {options.json}")
    return 0


if __name__ == "__main__":
    run_tool(main)
