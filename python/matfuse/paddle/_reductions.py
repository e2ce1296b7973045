"""Operators that reduce along axes."""

import math
import operator
from collections.abc import Callable

import ml_dtypes
import numpy as np

from matfuse.graph import Graph, Value
from matfuse.paddle._arithmetic import Numeric, Real, Translation, rounding_once
from matfuse.paddle._program import DType
from matfuse.paddle._tensors import (
    Tensor,
    cast_value,
    find_axis,
    is_real,
    permuted,
    product,
    reshaped,
)

# It reduces one axis, and keeps it.
Reducer = Callable[[Graph, Value, int], Value]


def choose_axes(x: Value, axes: list[int] | None) -> list[int]:
    """With none named, all are meant. A tensor of rank 0 has none, whichever are named."""
    if not axes or x.ndim == 0:
        return list(range(x.ndim))
    return sorted({find_axis(axis, x.ndim) for axis in axes})


def reduce_axes(g: Graph, reducer: Reducer, x: Value, chosen: list[int], keep: bool) -> Value:
    """The axes become one, so that there is one rounding and one promotion, however many."""
    others = [axis for axis in range(x.ndim) if axis not in chosen]
    place = chosen[0] if chosen else 0
    order = [*others[:place], *chosen, *others[place:]]
    rest = [x.shape[axis] for axis in others]
    joined = [*rest[:place], product([x.shape[axis] for axis in chosen]), *rest[place:]]
    y = reducer(g, reshaped(g, permuted(g, x, order), joined), place)
    kept = [1 if axis in chosen else size for axis, size in enumerate(x.shape)]
    return reshaped(g, y, kept if keep else rest)


def reduction(reducer: Reducer) -> Translation:
    def translate(
        g: Graph,
        x: Value,
        axes: list[int] | None = None,
        keep: bool = False,
        everything: bool = False,
        dtype: DType | None = None,
    ) -> Tensor:
        chosen = choose_axes(x, None if everything else axes)
        if dtype is None:
            return reduce_axes(g, reducer, x, chosen, keep)
        return cast_value(g, reduce_axes(g, reducer, cast_value(g, x, dtype), chosen, keep), dtype)

    return translate


def sum_of_axis(g: Graph, x: Value, axis: int) -> Value:
    """Paddle sums bool and int32 in int64, and any other type in itself."""
    y = g.sum(x, axis, keepdims=True)
    return y if x.dtype in (np.dtype(bool), np.dtype(np.int32)) else cast_value(g, y, x.dtype)


def mean_of_axis(g: Graph, x: Value, axis: int) -> Value:
    if not is_real(x.dtype):
        raise ValueError(f"it is not supported on {x.dtype}")
    return g.mean(x, axis, keepdims=True)


def least_of_axis(g: Graph, x: Value, axis: int) -> Value:
    # Unlike negation, -1 - x turns the order of integers round with no overflow.
    flip = operator.neg if is_real(x.dtype) else lambda value: -1 - value
    return cast_value(g, flip(g.amax(flip(x), axis, keepdims=True)), x.dtype)


total = reduction(sum_of_axis)
mean = reduction(mean_of_axis)
largest = reduction(lambda g, x, axis: g.amax(x, axis, keepdims=True))
least = reduction(least_of_axis)
# These count, since an empty axis has no largest element.
any_true = reduction(lambda g, x, axis: sum_of_axis(g, g.cast(x, bool), axis) > 0)
all_true = reduction(lambda g, x, axis: g.equal(sum_of_axis(g, g.equal(x, 0), axis), 0))


@rounding_once
def variance(
    g: Graph, x: Real, axes: list[int] | None = None, keep: bool = False, correction: float = 1
) -> Value:
    chosen = choose_axes(x, axes)
    centred = x - reduce_axes(g, mean_of_axis, x, chosen, keep=True)
    count = g.cast(g.scalar(product([x.shape[axis] for axis in chosen])), np.float64)
    freedom = cast_value(g, g.maximum(count - correction, 0), x.dtype)
    return reduce_axes(g, sum_of_axis, centred * centred, chosen, keep) / freedom


@rounding_once
def deviation(
    g: Graph, x: Real, axes: list[int] | None = None, keep: bool = False, correction: float = 1
) -> Value:
    return g.activate(variance(g, x, axes=axes, keep=keep, correction=correction), "sqrt")


@rounding_once
def p_norm(
    g: Graph, x: Real, order: float = 2, axis: int = -1, keep: bool = False, whole: bool = False
) -> Value:
    chosen = choose_axes(x, None if whole else [axis])
    if order == 2:
        return g.activate(reduce_axes(g, sum_of_axis, x * x, chosen, keep), "sqrt")
    if not 0 < order < math.inf:
        raise ValueError(f"a norm of order {order} is not supported")
    return reduce_axes(g, sum_of_axis, g.activate(x, "abs") ** order, chosen, keep) ** (1 / order)


def argmax(
    g: Graph,
    x: Value,
    axis: int,
    keep: bool = False,
    flatten: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    """Paddle starts from the lowest finite number, and passes over all that is not greater."""
    if is_real(x.dtype):
        x = g.activate(x, ("relu_fmax", float(ml_dtypes.finfo(x.dtype).min)))
    chosen = choose_axes(x, None if flatten else [axis])
    y = reduce_axes(g, lambda g, x, axis: g.argmax(x, axis, keepdims=True), x, chosen, keep)
    y = reshaped(g, y, [1]) if keep and not flatten and x.ndim == 0 else y
    return y if dtype is None else cast_value(g, y, dtype)


def cumsum(g: Graph, x: Numeric, axis: int = -1, flatten: bool = False) -> Tensor:
    if not flatten and x.ndim == 0:
        return x
    y = g.cumsum(g.reshape(x, [-1]), 0) if flatten else g.cumsum(x, find_axis(axis, x.ndim))
    return cast_value(g, y, x.dtype)
