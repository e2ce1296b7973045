#!/usr/bin/env python3
"""Times FP8 with block scales against our own bf16.

bench/README.md gives the method. A wrong result ends the run.
"""

import argparse
import itertools
import statistics
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray
from record import record

import matfuse as mf
from matfuse._bench.race import Turns

Array = NDArray[Any]
Way = tuple[Callable[[], Array], Array, Array]  # a call, and the values of its input and weight

BF16 = np.dtype(ml_dtypes.bfloat16)
SIDE = 1024
COLD_BYTES = 384 << 20  # of each way's weights, which is past any L3
CACHE_LINE = 64
RANDOM = np.random.default_rng(0)


class Recipe(NamedTuple):
    scale_type: DTypeLike
    inputs: int  # that share a scale
    outputs: int  # of a weight, likewise


RECIPES = {
    "128 x 128, f32": Recipe(np.float32, 128, 128),
    "MXFP8": Recipe(ml_dtypes.float8_e8m0fnu, 32, 1),
}


def aligned(values: Array, dtype: DTypeLike) -> Array:
    """A dense copy that starts at a cache line, as PyTorch's tensors do."""
    size = values.size * np.dtype(dtype).itemsize
    memory = np.empty(size + CACHE_LINE, np.uint8)
    copy = memory[-memory.ctypes.data % CACHE_LINE :][:size].view(dtype).reshape(values.shape)
    copy[...] = values.astype(dtype)
    return copy


def normal(rows: int, columns: int, dtype: DTypeLike) -> Array:
    return aligned(RANDOM.standard_normal((rows, columns), np.float32), dtype)


def scaled(rows: int, k: int, recipe: Recipe) -> tuple[Array, Array, Array]:
    """Codes, their scales, and their values."""
    codes = normal(rows, k, ml_dtypes.float8_e4m3fn)
    shape = (-(-rows // recipe.outputs), -(-k // recipe.inputs))
    scales = (2 ** RANDOM.uniform(-10, -5, shape)).astype(recipe.scale_type)
    spread = scales.astype(np.float32).repeat(recipe.outputs, 0).repeat(recipe.inputs, 1)
    return codes, scales, codes.astype(np.float32) * spread[:rows, :k]


def plain_ways(by_output: bool) -> dict[str, Way]:
    def as_factor(weight: Array) -> Array:
        return weight.T if by_output else aligned(weight.T, weight.dtype)

    x, weight, out = (normal(SIDE, SIDE, BF16) for _ in range(3))
    ways: dict[str, Way] = {"bf16": (partial(mf.mm, x, as_factor(weight), out=out), x, weight)}
    for name, recipe in RECIPES.items():
        a, scale_a, x = scaled(SIDE, SIDE, recipe._replace(outputs=1))
        b, scale_b, weight = scaled(SIDE, SIDE, recipe)
        factors = (a, as_factor(b), scale_a, as_factor(scale_b))
        call: Callable[[], Any] = partial(mf.scaled_mm, *factors, out=out)
        ways[name] = (call, x, weight)
    return ways


def packed_ways(m: int, n: int, k: int, dtype: DTypeLike, total_bytes: int) -> dict[str, Way]:
    x, out = normal(m, k, dtype), normal(m, n, dtype)

    def in_turn(pack: Callable[[], mf.PackedWeight]) -> Callable[[], Array]:
        first = pack()
        weights = itertools.cycle([first, *(pack() for _ in range(total_bytes // first.nbytes))])
        return lambda: mf.linear(x, next(weights), out=out)

    weight = normal(n, k, BF16)
    pack = partial(mf.pack, weight, quantize=None if x.dtype == BF16 else "bf16")
    ways: dict[str, Way] = {"bf16": (in_turn(pack), x, weight)}
    for name, recipe in RECIPES.items():
        codes, scales, weight = scaled(n, k, recipe)
        ways[name] = (in_turn(partial(mf.pack_scaled, codes, scales)), x, weight)
    return ways


def compare(label: str, ways: dict[str, Way], rounds: int) -> None:
    for name, (call, x, weight) in ways.items():
        expected = x[-8:].astype(np.float64) @ weight.astype(np.float64).T
        error = np.linalg.norm(call()[-8:].astype(np.float64) - expected)
        if not error <= 2**-8 * np.linalg.norm(expected):  # the rounding of a bf16 result
            raise SystemExit(f"{label}: {name} gave a wrong result")
    turns = [Turns(call) for call, _, _ in ways.values()]
    times = [[turn.take() for turn in turns] for _ in range(rounds)]
    ratios = [statistics.median(row[0] / row[i] for row in times) for i in range(1, len(turns))]
    first = statistics.median(row[0] for row in times)
    print(f"{label:44}{first * 1e6:10.0f}", *(f"{ratio:15.2f}" for ratio in ratios), flush=True)
    record(label, dict(zip(RECIPES, ratios, strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--rows", type=int, nargs="*", default=[1], help="against cold weights")
    options = parser.parse_args()
    mf.set_num_threads(options.threads)
    heading = f"{mf.info().kernels}, {options.threads} thread(s)"
    print(f"{heading:44}{'bf16, us':>10}", *(f"{name:>15}" for name in RECIPES))
    for layout, by_output in (("nt", True), ("nn", False)):
        compare(f"scaled_mm {SIDE}x{SIDE}x{SIDE} {layout}", plain_ways(by_output), options.rounds)
    cold = [(m, n, k, COLD_BYTES) for m in options.rows for n, k in ((4096, 4096), (1536, 2048))]
    for m, n, k, total_bytes in [(SIDE, SIDE, SIDE, 0), *cold]:
        for name, dtype in (("bf16", BF16), ("f32", np.dtype(np.float32))):
            label = f"{'cold' if total_bytes else 'packed'} {m}x{n}x{k}, {name} inputs"
            compare(label, packed_ways(m, n, k, dtype, total_bytes), options.rounds)


if __name__ == "__main__":
    main()
