#!/usr/bin/env python3
"""Times shapes that suit no general loop, each beside the library that a user would leave for us.

bench/README.md gives the method. A wrong result ends the run.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from pointwise import Call, Tensor, prepare, print_row, time_in_turns, uniform  # sets OpenMP's spin

# isort: split
import compiled
import numpy as np
import torch
from record import record
from threadpoolctl import threadpool_limits

import matfuse as mf

MOST_SHARE = 1.1
MORE_ROUNDS = 3  # times as many, for a case past that share
BATCH = 300_000
TINY_SHAPES = ((1, 3, 1), (2, 2, 2), (3, 3, 1))  # m, k and n
TINY_TYPES = (torch.bfloat16, torch.float16, torch.int8, torch.int32, torch.complex64)
COMPILED = [
    f"{name} float32 4096x512"
    for name in ("** 3", "erf", "maximum", "> 0.5", "mean(-1)", "sin", "mean(0)")
] + ["embedding 8192x40 of 4"]

Pair = tuple[Call, Call]  # ours and theirs


def checked(ours: Callable[..., Tensor], theirs: Callable[..., Tensor], *arguments: Any) -> Pair:
    torch.testing.assert_close(ours(*arguments), theirs(*arguments))
    return partial(ours, *arguments), partial(theirs, *arguments)


def tiny_products(dtype: Any, m: int, k: int, n: int) -> Pair:
    """Of small whole numbers, so that every type's sums are exact."""

    def draw(*shape: int) -> Tensor:
        real, imaginary = torch.randint(-4, 5, (2, BATCH, *shape))
        return (real + 1j * imaginary if dtype.is_complex else real).to(dtype)

    return checked(mf.bmm, torch.bmm, draw(m, k), draw(k, n))


def softmax(dtype: Any, shape: tuple[int, ...], axis: int) -> Pair:
    return checked(mf.softmax, torch.softmax, uniform(*shape, dtype=dtype), axis)


def gram(rows: int, columns: int) -> Pair:
    x = np.random.default_rng(0).standard_normal((rows, columns))
    return checked(mf.matmul, np.matmul, x.T, x)


CASES: dict[str, Callable[[], Pair]] = {
    **{f"compiled {label}": partial(compiled.checked_calls, label) for label in COMPILED},
    **{
        f"bmm {str(dtype)[6:]} {m}x{k} by {k}x{n}": partial(tiny_products, dtype, m, k, n)
        for dtype in TINY_TYPES
        for m, k, n in TINY_SHAPES
    },
    "softmax float32 2x2000000, 0": partial(softmax, torch.float32, (2, 2_000_000), 0),
    "softmax bfloat16 4x21x256x256, 1": partial(softmax, torch.bfloat16, (4, 21, 256, 256), 1),
    "x.T @ x float64 20000x500, NumPy": partial(gram, 20000, 500),
}


def main() -> None:
    labels, rounds, threads = prepare(__doc__, CASES)
    threadpool_limits(threads, "blas")
    print_row(f"us a call, {threads} thread(s)", "matfuse", "theirs", "share")
    shares = []
    for label in labels:
        calls = dict(zip(("matfuse", "theirs"), CASES[label](), strict=True))
        ours, theirs = time_in_turns(calls, rounds, threads).values()
        if ours > MOST_SHARE * theirs:
            ours, theirs = time_in_turns(calls, MORE_ROUNDS * rounds, threads).values()
        shares.append(ours / theirs)
        print_row(label, f"{ours * 1e6:.0f}", f"{theirs * 1e6:.0f}", f"{shares[-1]:.2f}")
        record(label, {"matfuse": ours, "theirs": theirs})
    over = sum(share > MOST_SHARE for share in shares)
    print(f"worst {max(shares):.2f} over {len(shares)} cases, {over} past {MOST_SHARE}")


if __name__ == "__main__":
    main()
