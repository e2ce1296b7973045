"""Embeddings, norms and the other layers round the products."""

import numpy as np

from matfuse.graph import Graph, Value
from matfuse.paddle._arithmetic import Real, as_operand, rounding_once
from matfuse.paddle._program import DType
from matfuse.paddle._tensors import FLOAT32, Tensor, cast_value, find_axis, number_in, wide_type
from matfuse.paddle._views import Indices

NO_PADDING = -1


def embedding(g: Graph, ids: Indices, table: Value, padding: int = NO_PADDING) -> Tensor:
    """The padding's row is zeros, whatever the table holds."""
    rows = g.gather(table, ids)
    if padding == NO_PADDING:
        return rows
    return g.where(g.equal(ids, padding)[..., None], np.zeros((), rows.dtype), rows)


def lookup_table(g: Graph, ids: Indices, table: Value, padding: int = NO_PADDING) -> Tensor:
    return embedding(g, Indices(g.reshape(ids, ids.shape[:-1])), table, padding)


def one_hot(g: Graph, ids: Indices, depth: int, dtype: DType = FLOAT32) -> Tensor:
    if dtype != FLOAT32:
        raise ValueError(f"a result of {dtype} is not supported")
    # Paddle refuses an id that is out of range, and so does a gather.
    classes = g.arange(0, depth)
    return g.cast(g.equal(g.gather(classes, ids)[..., None], classes), dtype)


def softmax(g: Graph, x: Real, axis: int = -1) -> Tensor:
    return g.softmax(x, find_axis(axis, max(x.ndim, 1)))


@rounding_once
def log_softmax(g: Graph, x: Real, axis: int = -1) -> Value:
    axis = find_axis(axis, x.ndim)
    shifted = x - g.amax(x, axis, keepdims=True)
    return shifted - g.log(g.sum(g.exp(shifted), axis, keepdims=True))


def layer_norm(
    g: Graph,
    x: Real,
    weight: Real | None = None,
    bias: Real | None = None,
    axis: int = 1,
    epsilon: float = 1e-5,
) -> Tensor:
    """The weight and the bias are flat, however many axes a row has."""
    for y in (weight, bias):
        if y is not None and y.dtype not in (x.dtype, wide_type(x.dtype)):
            raise ValueError(f"its input is {x.dtype}, but its weight or its bias is {y.dtype}")
    row = x.shape[find_axis(axis, x.ndim) :]
    shaped = [y if y is None or len(row) == 1 else g.reshape(y, row) for y in (weight, bias)]
    return g.layer_norm(x, shaped[0], shaped[1], axis=axis, eps=epsilon)


def by_channel(g: Graph, vector: Value, x: Value, layout: str) -> Value:
    if layout not in ("NCHW", "NHWC", "AnyLayout"):
        raise ValueError(f"the layout {layout!r} is not supported")
    return (
        vector if layout == "NHWC" or x.ndim <= 2 else g.reshape(vector, [-1] + [1] * (x.ndim - 2))
    )


@rounding_once
def batch_norm(
    g: Graph,
    x: Real,
    mean: Real,
    variance: Real,
    weight: Real | None = None,
    bias: Real | None = None,
    epsilon: float = 1e-5,
    layout: str = "NCHW",
    is_test: bool = False,
    stored_statistics: bool = False,
    trainable_statistics: bool = False,
) -> Value:
    if not stored_statistics and (trainable_statistics or not is_test):
        raise ValueError("it takes its statistics from the batch: call eval() before exporting")
    factor = g.rsqrt(variance + epsilon)
    factor = factor if weight is None else factor * weight
    shift = -(mean * factor) if bias is None else bias - mean * factor
    return x * by_channel(g, factor, x, layout) + by_channel(g, shift, x, layout)


def prelu(g: Graph, x: Real, slopes: Real, mode: str = "all", layout: str = "NCHW") -> Tensor:
    if mode not in ("all", "channel"):
        raise ValueError(f"the mode {mode!r} is not supported")
    slope = g.reshape(slopes, []) if mode == "all" else by_channel(g, slopes, x, layout)
    return g.where(x > 0, x, cast_value(g, x * slope, x.dtype))


def dropout(
    g: Graph, x: Real, rate: Tensor, is_test: bool = False, mode: str = "downgrade_in_infer"
) -> Tensor:
    if not is_test and number_in(rate) != 0:
        raise ValueError("it is in training mode: call eval() before exporting")
    if mode not in ("upscale_in_train", "downgrade_in_infer", "downscale_in_infer"):
        raise ValueError(f"the mode {mode!r} is not supported")
    probability = as_operand(g, rate, wide_type(x.dtype))
    return x if mode == "upscale_in_train" else cast_value(g, x * (1 - probability), x.dtype)
