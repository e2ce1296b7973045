"""Float64 references for the operators and activations, and the bounds that results must meet."""

import math

import ml_dtypes
import numpy as np

BF16, E4M3, E5M2 = map(
    np.dtype, [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]
)
FLOATS = [np.float32, np.float64]
HALVES = [BF16, np.dtype("f2")]
FP8 = [E4M3, E5M2]
COMPLEX = [np.dtype("c8"), np.dtype("c16")]
INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
TYPES = [*map(np.dtype, FLOATS), *HALVES, *FP8, *COMPLEX, *INTEGERS]

erfc = np.vectorize(math.erfc, otypes=[float])


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


ACTIVATIONS = {
    None: lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x * erfc(-x / math.sqrt(2)) / 2,
    "gelu_tanh": lambda x: x * sigmoid(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)),
    "silu": lambda x: x * sigmoid(x),
    "swish": lambda x: x * sigmoid(x),
    ("swish", 1.702): lambda x: x * sigmoid(1.702 * x),
    "sigmoid": sigmoid,
    "tanh": np.tanh,
    "leaky_relu": lambda x: np.where(x < 0, 0.01 * x, x),
    ("leaky_relu", 0.25): lambda x: np.where(x < 0, 0.25 * x, x),
    ("clip", -0.5, 2): lambda x: np.clip(x, -0.5, 2),
    ("clip", None, 1): lambda x: np.minimum(x, 1),
    ("clamp", 0.5): lambda x: np.maximum(x, 0.5),
    "hardtanh": lambda x: np.clip(x, -1, 1),
    ("hardtanh", None, 3): lambda x: np.clip(x, -1, 3),
    "relu6": lambda x: np.clip(x, 0, 6),
    "hard_sigmoid": lambda x: np.clip(x / 6 + 0.5, 0, 1),
    "hardsigmoid": lambda x: np.clip(x / 6 + 0.5, 0, 1),
    ("hard_sigmoid", 0.2, 0.4): lambda x: np.clip(0.2 * x + 0.4, 0, 1),
    "hard_swish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "hardswish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
    ("abs",): np.abs,
}
STEEPEST_SLOPE = 1.5  # hard_swish's, just below 3


def wide(array):
    return np.asarray(array, np.float64)


def assert_within(result, expected, magnitude, roundings):
    """Allow `roundings` errors of one epsilon each, relative to the terms' summed `magnitude`."""
    assert result.shape == np.shape(expected)
    bound = roundings * np.finfo(result.dtype).eps * np.asarray(magnitude)
    excess = np.abs(wide(result) - expected) - bound
    assert np.all(excess <= 0), f"an error passes its bound by {np.max(excess)}"


def assert_same(result, expected):
    """Equal shapes and values, with no broadcasting."""
    assert np.shape(result) == np.shape(expected)
    np.testing.assert_array_equal(result, expected)


def integers(*shape, dtype=np.float32, seed=0):
    """Values whose products and sums are exact."""
    return np.random.default_rng(seed).integers(-8, 9, shape).astype(dtype)


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)
