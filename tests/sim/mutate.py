"""Copies a source file with one deliberate bug in it.

SPDX-License-Identifier: GPL-2.0-or-later
"""

import argparse
import sys
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("old", help="text that the source has exactly once")
    parser.add_argument("new", help="what takes its place")
    args = parser.parse_args()

    text = args.source.read_text()
    count = text.count(args.old)
    if count != 1:
        sys.exit(
            f"{args.source} has '{args.old}' {count} times instead of once; "
            "bring its mutant in tests/sim/meson.build up to date"
        )
    args.output.write_text(text.replace(args.old, args.new))


if __name__ == "__main__":
    main()
