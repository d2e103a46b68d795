"""Benchmarks, each measured beside its baseline in one run: python -m bench.

SPDX-License-Identifier: GPL-2.0-or-later
"""
