"""An operator of Paddle's rounds a narrow float once. Paddle has few such kernels for CPUs."""

import ml_dtypes
import numpy as np
import pytest

from matfuse.paddle import load
from paddle_files import Pdmodel, Pir

RANDOM = np.random.default_rng(2)
# Rounding a square, an exponential or a partial sum of these to float16 would overflow.
X = np.array([[300, -400, 15, -0.001], [60000, 60000, -60000, 12], *RANDOM.normal(0, 3, (30, 4))])
ROW = np.array([0.3, 900, 0.07, 2])
SQUARE = np.array([[1, 1, 0, 0], [1, 1, 0, 0], [0, 1, 1, 3], [0.5, 0, 0, 1]])
OPERANDS = {"x": X, "opposite": -X, "row": ROW, "square": SQUARE}


def log_softmax(x):
    shifted = x - x.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def swiglu(x, y):
    return x / (1 + np.exp(-x)) * y


STATISTICS = {"X": "x", "Mean": "row", "Variance": "row", "Scale": "row", "Bias": "row"}
# An operator's kind, its inputs, its attributes, and its value from the operands in that order.
CASES = [
    ("scale", {"X": "x"}, {"scale": 1.5, "bias": -30000.0}, lambda x: 1.5 * x - 30000),
    ("sum", {"X": ["x", "x", "opposite"]}, {}, lambda x, *_: x),
    ("softplus", {"X": "x"}, {}, lambda x: np.logaddexp(x, 0)),
    ("softsign", {"X": "x"}, {}, lambda x: x / (1 + abs(x))),
    ("elu", {"X": "x"}, {"alpha": 3.0}, lambda x: np.where(x > 0, x, 3 * np.expm1(x))),
    ("hard_swish", {"X": "x"}, {"scale": 8.0}, lambda x: x * (x + 3).clip(0, 6) / 8),
    ("log_softmax", {"X": "x"}, {}, log_softmax),
    ("p_norm", {"X": "x"}, {}, lambda x: np.linalg.norm(x, axis=-1)),
    ("reduce_sum", {"X": "x"}, {}, np.sum),
    (
        "batch_norm",
        STATISTICS,
        {"is_test": True, "epsilon": 0.0},
        lambda x, row, *_: (x - row) * np.sqrt(row) + row,
    ),
    ("matmul", {"X": "x", "Y": "square"}, {"alpha": 0.375}, lambda x, y: 0.375 * x @ y),
    ("fc", {"Input": "x", "W": "square", "Bias": "row"}, {}, lambda x, y, b: x @ y + b),
    (
        "addmm",
        {"Input": "opposite", "X": "x", "Y": "square"},
        {"Beta": 1.5, "Alpha": 1.25},
        lambda c, x, y: 1.5 * c + 1.25 * x @ y,
    ),
    (
        "einsum",
        {"Operands": ["x", "row"]},
        {"equation": "ij,k->ik"},
        lambda x, y: np.outer(x.sum(1), y),
    ),
    ("1.swiglu", {0: "x", 1: "row"}, {}, swiglu),
    ("1.std", {0: "x"}, {"axis": [1]}, lambda x: x.std(1, ddof=1)),
    ("1.linear_v2", {0: "x", 1: "square", 2: "row"}, {}, lambda x, y, b: x @ y + b),
]


@pytest.mark.parametrize("passes", [None, []], ids=["optimised", "plain"])
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_an_operator_rounds_once(tmp_path, case, dtype, passes):
    kind, slots, attributes, reference = case
    names = [name for given in slots.values() for name in np.ravel(given).tolist()]
    arrays = {name: OPERANDS[name].astype(dtype) for name in names}
    p = Pir() if kind.startswith("1.") else Pdmodel()
    values = {name: p.input(name, x.shape, x.dtype.name) for name, x in arrays.items()}
    inputs = [values[name] for name in names] if isinstance(p, Pir) else slots
    path = p.output(p.add(kind, inputs, **attributes)).save(tmp_path / "m")
    (result,) = load(path, passes=passes)(**arrays)
    assert result.dtype == dtype

    # It is the rounding of a value whose error is that of float32.
    with np.errstate(over="ignore"):
        exact = reference(*(arrays[name].astype(float) for name in names))
        slack = 1e-6 * (1 + abs(exact))
        low, high = (np.asarray(exact + side).astype(dtype) for side in (-slack, slack))
    np.testing.assert_array_equal(result.astype(float), result.clip(low, high).astype(float))
    assert not np.isnan(result.astype(float)).any()
