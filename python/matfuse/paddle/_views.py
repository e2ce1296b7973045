"""Operators that make tensors, or only pick and place elements."""

import math
from itertools import accumulate

import numpy as np

from matfuse.graph import Graph, Size, Value
from matfuse.paddle._program import DType
from matfuse.paddle._tensors import (
    Known,
    Length,
    Tensor,
    cast_value,
    concat,
    constant,
    convert,
    fill,
    find_axis,
    in_graph,
    is_integer,
    known,
    number_in,
    pick,
    with_shape,
)

FLOAT32, INT32, INT64 = np.dtype(np.float32), np.dtype(np.int32), np.dtype(np.int64)
END = 2**31 - 1  # how Paddle spells the open end of a slice
MOST_PARTS = 4096  # of one split, each of which is a node


def product(sizes: tuple[Length, ...]) -> Length:
    result: Length = 1
    for size in sizes:
        result = result * size
    return result


def identity(g: Graph, x: Tensor) -> Tensor:
    return x


def shape32(g: Graph, x: Tensor) -> Tensor:
    return known(x.shape, INT32)


def shape64(g: Graph, x: Tensor) -> Tensor:
    return known(x.shape, INT64)


def full(g: Graph, shape: list[Length], value: Tensor, dtype: DType = FLOAT32) -> Tensor:
    return fill(g, shape, value, dtype)


def full_like(g: Graph, x: Tensor, value: Tensor, dtype: DType | None = None) -> Tensor:
    return fill(g, list(x.shape), value, x.dtype if dtype is None else dtype)


def full_batch(
    g: Graph, x: Tensor, shape: list[int], value: Tensor, dtype: DType, source: int, target: int
) -> Tensor:
    sizes: list[Length] = list(shape)
    sizes[find_axis(target, len(sizes))] = x.shape[find_axis(source, x.ndim)]
    return fill(g, sizes, value, dtype)


def literal(
    g: Graph, dtype: DType, values: list[float] | None = None, shape: list[int] | None = None
) -> Tensor:
    array = convert(values or [], dtype)
    return constant(g, array if shape is None else array.reshape(shape))


def assign_value(
    g: Graph, dtype: DType, values: list[float], shape: list[int], target: Tensor | None = None
) -> Tensor:
    """PIR passes the tensor to be written, whose elements are not read."""
    return literal(g, dtype, values, shape)


def arange(g: Graph, start: Known, stop: Known, step: Known, dtype: DType | None = None) -> Tensor:
    first, last, stride = (bound.items.item() for bound in (start, stop, step))
    if isinstance(stride, Size) or stride == 0:
        raise ValueError(f"the step is {stride}, but must be a fixed number other than 0")
    if not isinstance(first, Size) and not isinstance(last, Size):
        count = math.ceil((last - first) / stride)
    elif stride > 0 and all(is_integer(bound.dtype) for bound in (start, stop, step)):
        count = (last - first + (stride - 1)) // stride
    else:
        raise ValueError("a range with a run-time end must be of integers, and must rise")
    values = g.arange(0, g.maximum(count, 0))
    if not is_integer(step.dtype) or not is_integer(start.dtype):
        values = g.cast(values, np.float64)
    values = values if stride == 1 else values * stride
    values = values if first == 0 else values + first
    return cast_value(g, values, start.dtype if dtype is None else dtype)


def reshape(g: Graph, x: Tensor, shape: list[Length] | None = None) -> Tensor:
    """A 0 keeps the size that the axis has."""
    sizes = enumerate(shape or [])
    return with_shape(g, x, [x.shape[find_axis(i, x.ndim)] if n == 0 else n for i, n in sizes])


def flatten(g: Graph, x: Tensor, start: int = 1, stop: int = 1) -> Tensor:
    if x.ndim == 0:
        return with_shape(g, x, [1])
    first, end = find_axis(start, x.ndim), find_axis(stop, x.ndim) + 1
    return with_shape(g, x, [*x.shape[:first], product(x.shape[first:end]), *x.shape[end:]])


def flatten_to_matrix(g: Graph, x: Tensor, axis: int = 1) -> Tensor:
    return with_shape(g, x, [product(x.shape[:axis]), product(x.shape[axis:])])


def squeeze(g: Graph, x: Tensor, axes: list[int] | None = None) -> Tensor:
    """A named axis stays if it is not 1. One of a run-time size goes, so that must be 1."""
    if not axes and any(isinstance(size, Size) for size in x.shape):
        raise ValueError(f"with no axes, the rank of a squeezed {x.shape} would depend on the run")
    named = {find_axis(axis, max(x.ndim, 1)) for axis in axes} if axes else set(range(x.ndim))
    kept = [
        size
        for axis, size in enumerate(x.shape)
        if axis not in named or (isinstance(size, int) and size != 1)
    ]
    return with_shape(g, x, kept)


def unsqueeze(g: Graph, x: Tensor, axes: list[int]) -> Tensor:
    """Each axis counts those that were added before it."""
    shape: list[Length] = list(x.shape)
    for axis in axes:
        shape.insert(find_axis(axis, len(shape) + 1), 1)
    return with_shape(g, x, shape)


def transpose(g: Graph, x: Value, axes: list[int]) -> Tensor:
    return g.permute(x, axes)


def expand(g: Graph, x: Value, shape: list[Length]) -> Tensor:
    return g.expand(x, shape)


def expand_as(
    g: Graph, x: Value, like: Tensor | None = None, shape: list[int] | None = None
) -> Tensor:
    return g.expand(x, shape or [] if like is None else like.shape)


def tile(g: Graph, x: Value, repeats: list[Length]) -> Tensor:
    rank = max(x.ndim, len(repeats))
    sizes = [1] * (rank - x.ndim) + list(x.shape)
    pairs = list(zip([1] * (rank - len(repeats)) + repeats, sizes, strict=True))
    narrow = [size for count, own in pairs for size in ((own,) if count == 1 else (1, own))]
    wide = [size for count, own in pairs for size in ((own,) if count == 1 else (count, own))]
    return g.reshape(g.expand(g.reshape(x, narrow), wide), [count * own for count, own in pairs])


def slice_axes(
    g: Graph,
    x: Tensor,
    axes: list[int],
    starts: list[Length],
    stops: list[Length],
    dropped: list[int] | None = None,
    steps: list[int] | None = None,
) -> Tensor:
    steps = steps or [1] * len(axes)
    if not len(axes) == len(starts) == len(stops) == len(steps):
        raise ValueError("it needs one start, one end and one stride for each axis")
    if any(step < 1 for step in steps):
        raise ValueError(f"the strides {steps} are not supported, since they must be positive")
    drop = {find_axis(axis, x.ndim) for axis in dropped or ()}
    key: list[Length | slice] = [0 if axis in drop else slice(None) for axis in range(x.ndim)]
    for given, start, stop, step in zip(axes, starts, stops, steps, strict=True):
        axis = find_axis(given, x.ndim)
        is_open = isinstance(stop, int) and stop >= END
        key[axis] = start if axis in drop else slice(start, None if is_open else stop, step)
    return pick(g, x, key)


def count_parts(count: Length) -> int:
    if not isinstance(count, int) or not 1 <= count <= MOST_PARTS:
        raise ValueError(f"it has {count} parts, but must have from 1 to {MOST_PARTS}")
    return count


def split(
    g: Graph, x: Tensor, axis: int = 0, sections: list[Length] | None = None, count: int = 0
) -> list[Tensor]:
    axis = find_axis(axis, x.ndim)
    size = x.shape[axis]
    lengths = sections or [size // count_parts(count)] * count
    rest = size - sum((length for length in lengths if length != -1), 0)
    if -1 not in lengths and isinstance(rest, int) and rest:
        raise ValueError(f"parts of {lengths} do not make up an axis of {size}")
    ends = list(accumulate(rest if length == -1 else length for length in lengths))
    whole = [slice(None)] * axis
    return [pick(g, x, [*whole, slice(*span)]) for span in zip([0, *ends], ends, strict=False)]


def unstack(g: Graph, x: Tensor, axis: int = 0, count: int = 0) -> list[Tensor]:
    axis = find_axis(axis, x.ndim)
    whole = [slice(None)] * axis
    return [pick(g, x, [*whole, index]) for index in range(count_parts(count or x.shape[axis]))]


def stack(g: Graph, parts: list[Tensor], axis: int = 0) -> Tensor:
    return concat(g, [unsqueeze(g, part, [axis]) for part in parts], axis)


def gather(g: Graph, x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    if indices.ndim == 2 and indices.shape[1] == 1:
        indices = with_shape(g, indices, indices.shape[:1])
    if isinstance(x, Known) and x.ndim == 1 and isinstance(index := number_in(indices), int):
        find_axis(axis, 1)
        return with_shape(g, pick(g, x, [index]), indices.shape)
    return g.gather(in_graph(g, x), in_graph(g, indices), axis)


def triangle(g: Graph, x: Value, diagonal: int = 0, lower: bool = True) -> Tensor:
    if x.ndim < 2:
        raise ValueError(f"it needs a matrix, not a tensor of shape {x.shape}")
    limits, columns = g.arange(0, x.shape[-2])[:, None] + diagonal, g.arange(0, x.shape[-1])
    return g.where(columns <= limits if lower else columns >= limits, x, np.zeros((), x.dtype))


def upper_triangle(g: Graph, x: Value, diagonal: int = 0) -> Tensor:
    return triangle(g, x, diagonal, lower=False)
