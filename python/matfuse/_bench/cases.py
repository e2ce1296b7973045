"""What is timed: a case, its arrays, and the check of its result."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

DTYPES = {"f32": np.float32, "f64": np.float64}
TOLERANCES = {"f32": 1e-4, "f64": 1e-12}  # of an error, where the sums are near 1
CHECKED = 32  # matrices, rows and columns that are compared with float64
CACHE_LINE = 64


def sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def gelu_tanh(x: Array) -> Array:
    return np.asarray(x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x)))


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x * np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2,
    "gelu_tanh": gelu_tanh,
    "silu": lambda x: x * sigmoid(x),
    "sigmoid": sigmoid,
    "tanh": np.tanh,
}


class Shape(NamedTuple):
    """`batch` products of (m, k) and (k, n)."""

    batch: int
    m: int
    n: int
    k: int

    def __str__(self) -> str:
        return "x".join(map(str, self[self.batch == 1 :]))


class Case(NamedTuple):
    """a @ b or, if `linear`, activation(a @ b + bias) with b stored as a layer's weight is."""

    shape: Shape
    dtype: str
    linear: bool
    activation: str | None

    def operations(self) -> int:
        return 2 * math.prod(self.shape)

    def bytes(self) -> int:
        batch, m, n, k = self.shape
        return batch * (m * k + k * n + m * n) * np.dtype(DTYPES[self.dtype]).itemsize


class Operands(NamedTuple):
    a: Array
    b: Array
    bias: Array
    out: Array


def aligned_empty(dtype: str, shape: tuple[int, ...]) -> Array:
    """Starts on a cache line, so that no library is luckier in its addresses than another."""
    size = math.prod(shape) * np.dtype(DTYPES[dtype]).itemsize
    memory = np.empty(size + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + size].view(DTYPES[dtype]).reshape(shape)


def make_operands(case: Case) -> Operands:
    """The same random values on every call, and an output of NaN."""
    generator = np.random.default_rng(1)

    def normal(*shape: int) -> Array:
        array = aligned_empty(case.dtype, shape)
        generator.standard_normal(dtype=array.dtype, out=array)
        return array

    batch, m, n, k = case.shape
    lead = (batch,) if batch > 1 else ()
    a = normal(*lead, m, k)
    b = normal(n, k).T if case.linear else normal(*lead, k, n)
    b /= math.sqrt(k)  # keeps the sums near 1, where an activation is not yet a straight line
    out = aligned_empty(case.dtype, (*lead, m, n))
    out.fill(np.nan)
    return Operands(a, b, normal(n), out)


def spread(size: int) -> Array:
    """Indices that are evenly spread, from the first to the last."""
    return np.linspace(0, size - 1, min(size, CHECKED)).round().astype(np.intp)


def is_right(case: Case, operands: Operands) -> bool:
    """Whether all of the output was written, and a sample of it agrees with float64."""
    a, b, out = (x if x.ndim == 3 else x[None] for x in (operands.a, operands.b, operands.out))
    matrices, rows, columns = map(spread, out.shape)
    left = a[np.ix_(matrices, rows)].astype(np.float64)
    want = left @ b.swapaxes(1, 2)[np.ix_(matrices, columns)].swapaxes(1, 2).astype(np.float64)
    if case.linear:
        want += operands.bias[columns]
    if case.activation:
        want = ACTIVATIONS[case.activation](want)
    error = np.abs(out[np.ix_(matrices, rows, columns)] - want).max()
    return bool(error <= TOLERANCES[case.dtype] and np.isfinite(out).all())
