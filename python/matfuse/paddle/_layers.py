"""Products, embeddings and norms. Nothing is fused here: that is for the graph's passes."""

import numpy as np

from matfuse.graph import Graph, Value
from matfuse.paddle._arithmetic import Real, as_operand
from matfuse.paddle._tensors import Tensor, find_axis

NO_PADDING = -1


def legacy_matmul(
    g: Graph, x: Value, y: Value, turn_x: bool = False, turn_y: bool = False, alpha: float = 1
) -> Tensor:
    return g.legacy_matmul(x, y, turn_x, turn_y, alpha)


def matmul(g: Graph, x: Value, y: Value, turn_x: bool = False, turn_y: bool = False) -> Tensor:
    return g.matmul_v2(x, y, turn_x, turn_y)


def mul(g: Graph, x: Value, y: Value, x_row_axes: int = 1, y_row_axes: int = 1) -> Tensor:
    return g.legacy_mul(x, y, x_row_axes, y_row_axes)


def fc(
    g: Graph,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    row_axes: int = 1,
    activation: str = "",
) -> Tensor:
    if activation not in ("", "relu"):
        raise ValueError(f"the activation {activation!r} is not supported")
    return g.fc(x, weight, bias, row_axes, "relu" if activation else None)


def embedding(g: Graph, ids: Value, table: Value, padding: int = NO_PADDING) -> Tensor:
    """The padding's row is zeros, whatever the table holds."""
    rows = g.gather(table, ids)
    if padding == NO_PADDING:
        return rows
    return g.where(g.equal(ids, padding)[..., None], np.zeros((), rows.dtype), rows)


def lookup_table(g: Graph, ids: Value, table: Value, padding: int = NO_PADDING) -> Tensor:
    return embedding(g, g.reshape(ids, ids.shape[:-1]), table, padding)


def one_hot(g: Graph, ids: Value, depth: int) -> Tensor:
    # Paddle refuses an id that is out of range, and so does a gather.
    classes = g.arange(0, depth)
    return g.cast(g.equal(g.gather(classes, ids)[..., None], classes), np.float32)


def softmax(g: Graph, x: Real, axis: int = -1) -> Tensor:
    return g.softmax(x, axis)


def log_softmax(g: Graph, x: Real, axis: int = -1) -> Tensor:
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
    row = x.shape[find_axis(axis, x.ndim) :]
    shaped = [y if y is None or len(row) == 1 else g.reshape(y, row) for y in (weight, bias)]
    return g.layer_norm(x, shaped[0], shaped[1], axis=axis, eps=epsilon)


def by_channel(g: Graph, vector: Value, x: Value, layout: str) -> Value:
    if layout not in ("NCHW", "NHWC", "AnyLayout"):
        raise ValueError(f"the layout {layout!r} is not supported")
    return (
        vector if layout == "NHWC" or x.ndim <= 2 else g.reshape(vector, [-1] + [1] * (x.ndim - 2))
    )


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
) -> Tensor:
    if not stored_statistics and (trainable_statistics or not is_test):
        raise ValueError("it takes its statistics from the batch: call eval() before exporting")
    factor = g.rsqrt(variance + epsilon)
    factor = factor if weight is None else factor * weight
    shift = -(mean * factor) if bias is None else bias - mean * factor
    y = x * by_channel(g, factor, x, layout) + by_channel(g, shift, x, layout)
    return y if y.dtype == x.dtype else g.cast(y, x.dtype)


def prelu(g: Graph, x: Real, slopes: Real, mode: str = "all", layout: str = "NCHW") -> Tensor:
    if mode not in ("all", "channel"):
        raise ValueError(f"the mode {mode!r} is not supported")
    slope = g.reshape(slopes, []) if mode == "all" else by_channel(g, slopes, x, layout)
    return g.where(x > 0, x, x * slope)


def dropout(
    g: Graph, x: Real, rate: Tensor, is_test: bool = False, mode: str = "downgrade_in_infer"
) -> Tensor:
    probability = as_operand(g, rate, x.dtype)
    if not is_test and probability != 0:
        raise ValueError("it is in training mode: call eval() before exporting")
    if mode not in ("upscale_in_train", "downgrade_in_infer", "downscale_in_infer"):
        raise ValueError(f"the mode {mode!r} is not supported")
    return x if mode == "upscale_in_train" else g.mul(x, 1 - probability)
