#!/usr/bin/env python3
"""The cost of one call from Python: a 4x4x4 f32 product by matfuse and by NumPy."""

import statistics
import timeit

import numpy as np
from record import record

import matfuse as mf

CALLS = 2000
ROUNDS = 201
STATEMENTS = (
    "mf.matmul(a, b)",
    "np.matmul(a, b)",
    "mf.matmul(a, b, out=c)",
    "np.matmul(a, b, out=c)",
)


def main() -> None:
    # Small integers, so that the sums are exact.
    a, b = np.random.default_rng(1).integers(-9, 10, (2, 4, 4)).astype(np.float32)
    c = np.full_like(a, np.nan)
    np.testing.assert_array_equal(mf.matmul(a, b), a @ b)
    mf.matmul(a, b, out=c)
    np.testing.assert_array_equal(c, a @ b)

    names = {"mf": mf, "np": np, "a": a, "b": b, "c": c}
    timers = [timeit.Timer(statement, globals=names) for statement in STATEMENTS]
    rounds = [[timer.timeit(CALLS) * 1e9 / CALLS for timer in timers] for _ in range(ROUNDS)]
    print(f"{'ns a call, 4x4x4 f32, from Python':36} {'median':>8} {'best':>8}")
    for statement, *times in zip(STATEMENTS, *rounds, strict=True):
        print(f"{statement:36} {statistics.median(times):8.1f} {min(times):8.1f}")
        record(statement, {"seconds": statistics.median(times) * 1e-9})


if __name__ == "__main__":
    main()
