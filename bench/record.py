"""Hands a benchmark's figures to measure.py. record.h does the same for C."""

import os
from collections.abc import Mapping
from pathlib import Path


def record(case: object, figures: Mapping[str, float]) -> None:
    """A time is in seconds, under its contender's name."""
    if path := os.environ.get("BENCH_RECORD"):
        with Path(path).open("a") as file:
            file.writelines(f"{case}\t{name}\t{value}\n" for name, value in figures.items())
