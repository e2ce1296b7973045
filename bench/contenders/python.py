"""Speaks the scoreboard's line protocol for a Python contender: `python.py numpy|torch|matfuse`."""

import math
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from serving import Call, Loaded, serve

Array = NDArray[Any]

TYPES: dict[str, Any] = {
    "f64": np.float64,
    "f32": np.float32,
    "bf16": ml_dtypes.bfloat16,
    "f16": np.float16,
    "i8": np.int8,
}
TOLERANCES = {"f64": 1e-12, "f32": 1e-4, "bf16": 1e-2, "f16": 2e-3, "i8": 0}

generator = np.random.default_rng(1)


class Problem(NamedTuple):
    """c = epilogue(a @ b)."""

    dtype: str
    epilogue: str
    constant: bool
    a: Array
    b: Array
    bias: Array
    residual: Array
    c: Array


def numpy_call(problem: Problem) -> Call | None:
    if problem.dtype not in ("f32", "f64") or problem.epilogue != "none":
        return None
    a, b, c = problem.a, problem.b, problem.c
    return lambda: np.matmul(a, b, out=c)


def torch_call(problem: Problem) -> Call | None:
    import torch

    def tensor(array: Array) -> torch.Tensor:
        if problem.dtype == "bf16":
            return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
        return torch.from_numpy(array)

    a, b, c = tensor(problem.a), tensor(problem.b), tensor(problem.c)
    bias, residual = tensor(problem.bias), tensor(problem.residual)
    if problem.dtype == "i8":
        return (lambda: torch._int_mm(a, b, out=c)) if a.ndim == 2 else None
    calls: dict[str, Call] = {
        "none": lambda: torch.matmul(a, b, out=c),
        "bias": lambda: torch.addmm(bias, a, b, out=c),
        "relu": lambda: torch.addmm(bias, a, b, out=c).relu_(),
        "gelu": lambda: torch.ops.aten.gelu_(torch.addmm(bias, a, b, out=c)),
        "residual": lambda: torch.addmm(bias, a, b, out=c).add_(residual),
    }
    return calls[problem.epilogue]


def matfuse_call(problem: Problem) -> Call:
    import matfuse as mf

    mf.set_reproducible("BENCH_REPRODUCIBLE" in os.environ)
    a, b, c, bias, residual = problem.a, problem.b, problem.c, problem.bias, problem.residual
    if problem.epilogue == "none" and (not problem.constant or b.ndim > 2):
        return lambda: mf.matmul(a, b, out=c)
    weight = mf.pack(b.T) if problem.constant else b.T
    calls: dict[str, Call] = {
        "none": lambda: mf.linear(a, weight, out=c),
        "bias": lambda: mf.linear(a, weight, bias, out=c),
        "relu": lambda: mf.linear(a, weight, bias, activation="relu", out=c),
        "gelu": lambda: mf.linear(a, weight, bias, activation="gelu", out=c),
        "residual": lambda: mf.linear(a, weight, bias, residual=residual, out=c),
    }
    return calls[problem.epilogue]


CONTENDERS = {"numpy": numpy_call, "torch": torch_call, "matfuse": matfuse_call}


def aligned(array: Array) -> Array:
    """A copy that starts on a cache line, as the C contenders' arrays do."""
    memory = np.empty(array.nbytes + 64, np.uint8)
    start = -memory.ctypes.data % 64
    copy: Array = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def random_array(dtype: str, shape: tuple[int, ...], scale: float = 1) -> Array:
    if dtype == "i8":
        return aligned(generator.integers(-128, 128, shape, np.int8))
    return aligned(generator.uniform(-scale, scale, shape).astype(TYPES[dtype]))


def result_is_right(problem: Problem) -> bool:
    """Compares a sample of the rows with float64."""
    height = problem.a.shape[-2]
    rows = np.unique(np.append(generator.integers(0, height, 6), height - 1))
    want = problem.a[..., rows, :].astype(np.float64) @ problem.b.astype(np.float64)
    if problem.epilogue != "none":
        want += problem.bias.astype(np.float64)
    if problem.epilogue == "relu":
        want = np.maximum(want, 0)
    if problem.epilogue == "gelu":
        want *= 0.5 * np.vectorize(math.erfc)(-want / math.sqrt(2))
    if problem.epilogue == "residual":
        want += problem.residual[..., rows, :].astype(np.float64)
    error = np.linalg.norm(problem.c[..., rows, :].astype(np.float64) - want)
    return bool(error <= TOLERANCES[problem.dtype] * np.linalg.norm(want))


def load(make_call: Callable[[Problem], Call | None], words: list[str]) -> Loaded | str:
    """One call for each copy of the weight, or the word that says why there is none."""
    calls: list[Call] = []
    _group, dtype, *sizes, layout, weight, epilogue, copies = words
    batch, m, n, k = map(int, sizes)
    lead = (batch,) if batch > 1 else ()
    a, bias = random_array(dtype, (*lead, m, k)), random_array(dtype, (n,))
    residual = random_array(dtype, (*lead, m, n))
    scale = 3 / math.sqrt(k)
    stored = random_array(dtype, (*lead, n, k) if layout == "nt" else (*lead, k, n), scale)
    c = aligned(np.zeros((*lead, m, n), np.int32 if dtype == "i8" else TYPES[dtype]))
    for _ in range(int(copies)):
        b = aligned(stored).swapaxes(-1, -2) if layout == "nt" else aligned(stored)
        problem = Problem(dtype, epilogue, weight == "constant", a, b, bias, residual, c)
        call = make_call(problem)
        if call is None:
            return "skip"
        calls.append(call)
    # A contender that kept a copy of a live operand on these calls has a stale one after them.
    calls[-1]()
    calls[-1]()
    a[...] = random_array(dtype, a.shape)
    if not problem.constant:
        b[...] = random_array(dtype, b.shape, scale)
    c[...] = -1 if dtype == "i8" else np.nan
    calls[-1]()
    return Loaded(calls) if result_is_right(problem) else "wrong"


if __name__ == "__main__":
    serve(sys.argv[1], partial(load, CONTENDERS[sys.argv[1]]))
