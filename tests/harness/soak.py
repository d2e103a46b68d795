"""A test's two sizes: one for every run, and one for 'make soak'.

SPDX-License-Identifier: GPL-2.0-or-later
"""

import math
import os

import pytest

MARKS = [pytest.mark.soak, pytest.mark.timeout(6 * 3600)]


def scaled(full: int) -> int:
    """A soak's count, of which DVM_SOAK_PERCENT may ask for a part."""
    text = os.environ.get("DVM_SOAK_PERCENT", "100")
    try:
        return max(1, math.ceil(full * float(text) / 100))
    except (ValueError, OverflowError):
        raise SystemExit(f"DVM_SOAK_PERCENT is {text!r}: set it to a number") from None


def sizes(name: str, *, short: int, full: int) -> pytest.MarkDecorator:
    """Runs a test with its argument `name` at both sizes."""
    return pytest.mark.parametrize(
        name,
        [
            pytest.param(short, id="short"),
            pytest.param(max(short, scaled(full)), id="full", marks=MARKS),
        ],
    )
