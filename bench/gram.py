#!/usr/bin/env python3
"""A matrix by its own transpose, beside NumPy, which also sums one triangle of that."""

import argparse
import os
import statistics
import time
from typing import Any

from record import record

ROUNDS = 9
CASES = (
    ("x.T, x", "float64", (20000, 500)),
    ("x, x.T", "float64", (500, 20000)),
    ("x.T, x", "float32", (20000, 500)),
    ("x.T, x", "float32", (2000, 2000)),
)
WAYS = ("matfuse", "matfuse, with a copy of x", "NumPy")
REST_SECONDS = 0.15  # so that the other library's threads have stopped spinning


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    threads = parser.parse_args().threads
    for library in ("MATFUSE", "OPENBLAS", "MKL"):
        os.environ[f"{library}_NUM_THREADS"] = str(threads)
    import numpy as np

    import matfuse as mf

    print(f"| ms | {' | '.join(WAYS)} |")
    for form, dtype, shape in CASES:
        # Small integers, so that the sums are exact.
        x = np.random.default_rng(1).integers(-9, 10, shape).astype(dtype)
        b = x if form == "x.T, x" else x.T
        ways: list[tuple[Any, Any]] = [
            (mf.matmul, b),
            (mf.matmul, b.copy(order="K")),
            (np.matmul, b),
        ]
        expected = b.T @ b
        times: list[list[float]] = [[] for _ in ways]
        for _ in range(ROUNDS):
            for (matmul, other), own in zip(ways, times, strict=True):
                time.sleep(REST_SECONDS if threads > 1 else 0)
                start = time.perf_counter()
                result = matmul(b.T, other)
                own.append(time.perf_counter() - start)
                np.testing.assert_array_equal(result, expected)
        label = f"`matmul({form})`, {dtype}, {shape[0]} x {shape[1]}"
        medians = dict(zip(WAYS, map(statistics.median, times), strict=True))
        print(f"| {label} | {' | '.join(f'{each * 1e3:.1f}' for each in medians.values())} |")
        record(label, medians)


if __name__ == "__main__":
    main()
