"""What is timed: a case, its arrays, and the check of its result."""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from matfuse._exchange import numpy_dtype

Array = NDArray[Any]


class Types(NamedTuple):
    """The types of a case, by their names in NumPy and PyTorch."""

    factors: str
    result: str  # and the bias
    tolerance: float  # of an error, where the sums are near 1


DTYPES = {
    "f32": Types("float32", "float32", 1e-4),
    "f64": Types("float64", "float64", 1e-12),
    "bf16": Types("bfloat16", "bfloat16", 2**-4),
    "f16": Types("float16", "float16", 2**-7),
    "f8_e4m3fn": Types("float8_e4m3fn", "bfloat16", 2**-4),
    "f8_e5m2": Types("float8_e5m2", "bfloat16", 2**-4),
    "c64": Types("complex64", "complex64", 1e-4),
    "c128": Types("complex128", "complex128", 1e-12),
    "i8": Types("int8", "int32", 0),
    **{f"i{bits}": Types(f"int{bits}", f"int{bits}", 0) for bits in (16, 32, 64)},
    **{f"u{bits}": Types(f"uint{bits}", f"uint{bits}", 0) for bits in (8, 16, 32, 64)},
}
QUANTIZABLE = ("f32", "f64", "bf16", "f16")
Quantization = Literal["bf16", "int8", "int4"]
LOWEST_CODES = {"bf16": -127, "int8": -127, "int4": -8}
SMALLEST_GROUP = 32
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
    quantize: Quantization | None = None
    quantize_input: Literal["int8"] | None = None

    @property
    def types(self) -> Types:
        return DTYPES[self.dtype]

    def is_complex(self) -> bool:
        return "complex" in self.types.factors

    def is_integer(self) -> bool:
        return "int" in self.types.factors

    def operations(self) -> int:
        """Real multiplications and additions."""
        return (8 if self.is_complex() else 2) * math.prod(self.shape)

    def bytes(self) -> int:
        batch, m, n, k = self.shape
        factors = (m * k + k * n) * numpy_dtype(self.types.factors).itemsize
        return batch * (factors + m * n * numpy_dtype(self.types.result).itemsize)


class Operands(NamedTuple):
    a: Array
    b: Array
    bias: Array
    out: Array


def aligned_empty(dtype: str, shape: tuple[int, ...]) -> Array:
    """Starts on a cache line, so that no library is luckier in its addresses than another."""
    size = math.prod(shape) * numpy_dtype(dtype).itemsize
    memory = np.empty(size + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)


def random_values(case: Case, generator: np.random.Generator, shape: tuple[int, ...]) -> Array:
    if case.is_integer():  # even, so that an odd result is one that was not written
        return np.asarray(2 * generator.integers(-64, 64, shape, np.int8))
    part = np.float64 if case.types.factors in ("float64", "complex128") else np.float32
    values: Array = generator.standard_normal(shape, part)
    if case.is_complex():
        return np.asarray(values + 1j * generator.standard_normal(shape, part))
    return values


def quantized_values(
    form: Quantization, generator: np.random.Generator, shape: tuple[int, ...], variance: float
) -> Array:
    """Values that quantising keeps, so that every library has the same sums to do and to pass."""
    lowest = LOWEST_CODES[form]
    codes = generator.integers(lowest + 1, -lowest, shape, np.int8)
    codes[..., ::SMALLEST_GROUP] = lowest
    exponent = -round(math.log2(-lowest / math.sqrt(3 * variance)))
    return np.asarray(codes * np.float32(2.0**exponent))


def make_operands(case: Case) -> Operands:
    """The same random values on every call, and an output that no product gives."""
    generator = np.random.default_rng(1)

    def stored(dtype: str, values: Array) -> Array:
        array = aligned_empty(dtype, values.shape)
        array[...] = values
        return array

    batch, m, n, k = case.shape
    factors, result, _ = case.types
    lead = (batch,) if batch > 1 else ()
    if case.quantize_input:
        a = stored(factors, quantized_values(case.quantize_input, generator, (*lead, m, k), 1))
    else:
        a = stored(factors, random_values(case, generator, (*lead, m, k)))
    if case.quantize:
        b = quantized_values(case.quantize, generator, (n, k), 1 / k)  # keeps the sums near 1
    else:
        b = random_values(case, generator, (n, k) if case.linear else (*lead, k, n))
        if not case.is_integer():
            b /= math.sqrt(k)  # keeps the sums near 1, where an activation is not yet straight
    b = stored(factors, b)
    out = aligned_empty(result, (*lead, m, n))
    out.fill(1 if case.is_integer() else np.nan)
    bias = stored(result, random_values(case, generator, (n,)))
    return Operands(a, b.T if case.linear else b, bias, out)


def spread(size: int) -> Array:
    """Indices that are evenly spread, from the first to the last."""
    return np.linspace(0, size - 1, min(size, CHECKED)).round().astype(np.intp)


def is_right(case: Case, operands: Operands) -> bool:
    """Whether all of the output was written, and a sample of it agrees with 64-bit sums."""
    a, b, out = (x if x.ndim == 3 else x[None] for x in (operands.a, operands.b, operands.out))
    matrices, rows, columns = map(spread, out.shape)
    wide = np.int64 if case.is_integer() else np.complex128 if case.is_complex() else np.float64
    left = a[np.ix_(matrices, rows)].astype(wide)
    want = left @ b.swapaxes(1, 2)[np.ix_(matrices, columns)].swapaxes(1, 2).astype(wide)
    if case.linear:
        want += operands.bias[columns].astype(wide)
    if case.activation:
        want = ACTIVATIONS[case.activation](want)
    got = out[np.ix_(matrices, rows, columns)]
    if case.is_integer():
        return bool(np.array_equal(got, want.astype(out.dtype)) and not (out & 1).any())
    error = np.abs(got.astype(wide) - want).max()
    # Products with a quantised weight sum in f32.
    tolerance = max(case.types.tolerance, DTYPES["f32"].tolerance if case.quantize else 0)
    return bool(error <= tolerance and np.isfinite(out).all())
