"""Operators that make tensors, or only pick and place elements."""

import math
from functools import reduce
from itertools import accumulate
from typing import Any, NewType

import numpy as np

from matfuse.graph import Graph, Size, Value
from matfuse.paddle._program import DType
from matfuse.paddle._tensors import (
    FLOAT32,
    INT32,
    INT64,
    Known,
    Length,
    Tensor,
    cast,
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
    product,
    require_equal,
    reshaped,
    same_type,
    wide_type,
    with_shape,
)

Indices = NewType("Indices", Value)

INDEX_TYPES = (INT32, INT64)
END = 2**31 - 1  # how Paddle spells the open end of a slice
MOST_PARTS = 4096  # of one split, each of which is a node


def identity(g: Graph, x: Tensor) -> Tensor:
    return x


def shape32(g: Graph, x: Tensor) -> Tensor:
    return known(x.shape, INT32)


def shape64(g: Graph, x: Tensor) -> Tensor:
    return known(x.shape, INT64)


def count_elements(g: Graph, x: Tensor) -> Tensor:
    return known(product(x.shape), INT64)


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


def whole(number: float | Size) -> Length:
    """A size that may have come as a real, as those of PIR's `eye` do."""
    if isinstance(number, float) and not number.is_integer():
        raise ValueError(f"{number} is not a whole number, as a size and the step to one must be")
    return number if isinstance(number, Size) else int(number)


def count_steps(g: Graph, first: Any, last: Any, stride: Any, dtype: DType) -> Length:
    """The length of a range. Reals are counted in their own type, where 0.3 / 0.1 may be 3."""
    if is_integer(dtype) or isinstance(first, Size) or isinstance(last, Size):
        span, step = whole(last) - whole(first), whole(abs(stride))
        return g.maximum(((span if stride > 0 else -span) + step - 1) // step, 0)
    with np.errstate(all="ignore"):
        count = (dtype.type(last) - dtype.type(first)) / dtype.type(stride)
    if not np.isfinite(count):
        raise ValueError(f"a range from {first} to {last} by {stride} has no length")
    return max(math.ceil(count), 0)


def arange(g: Graph, start: Known, stop: Known, step: Known, dtype: DType | None = None) -> Tensor:
    """The bounds take the result's type before anything is computed from them."""
    dtype = start.dtype if dtype is None else dtype
    if dtype == np.dtype(bool):
        raise ValueError("it is not supported on bool")
    wide = wide_type(dtype)
    first, last, stride = (known(bound.items, wide).items.item() for bound in (start, stop, step))
    if isinstance(stride, Size) or stride == 0:
        raise ValueError(f"the step is {stride}, but must be a fixed number other than 0")
    values = g.arange(0, count_steps(g, first, last, stride, wide))
    values = values if is_integer(dtype) else g.cast(values, np.float64)
    values = values if stride == 1 else values * stride
    values = values if first == 0 else values + first
    return cast_value(g, values, dtype)


def eye(g: Graph, rows: Known, columns: Known | None = None, dtype: DType = FLOAT32) -> Tensor:
    """A width of -1 is the height."""
    height = whole(rows.items.item())
    width = -1 if columns is None else whole(columns.items.item())
    across = g.arange(0, height if width == -1 else width)
    return cast_value(g, g.equal(g.arange(0, height)[:, None], across), dtype)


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


def broadcast_all(g: Graph, parts: list[Tensor]) -> list[Tensor]:
    same_type(*parts)
    values = [in_graph(g, part) for part in parts]
    shape = reduce(g.maximum, values).shape  # nothing reads that node
    return [g.expand(value, shape) for value in values]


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
    parts = [g.maximum(rest if length == -1 else length, 0) for length in lengths]
    ends = list(accumulate(parts))
    if isinstance(size, int) and isinstance(ends[-1], int) and ends[-1] != size:
        raise ValueError(f"parts of {lengths} do not make up an axis of {size}")
    require_equal(g, "sizes of the axis and of its parts", size, ends[-1])
    before = [slice(None)] * axis
    return [pick(g, x, [*before, slice(*span)]) for span in zip([0, *ends], ends, strict=False)]


def unstack(g: Graph, x: Tensor, axis: int = 0, count: int = 0) -> list[Tensor]:
    axis = find_axis(axis, x.ndim)
    parts = count_parts(count or x.shape[axis])
    require_equal(g, "size of the axis and the number of parts", x.shape[axis], parts)
    before = [slice(None)] * axis
    return [pick(g, x, [*before, index]) for index in range(parts)]


def stack(g: Graph, parts: list[Tensor], axis: int = 0) -> Tensor:
    return concat(g, [unsqueeze(g, part, [axis]) for part in parts], axis)


def wrap_indices(g: Graph, indices: Tensor, size: Length) -> Value:
    """A negative one counts from the end. One that is out of range stays, for the error to name."""
    places = in_graph(g, cast(g, indices, INT64))
    wrapped = places + size
    return g.where(g.minimum(places < 0, wrapped >= 0), wrapped, places)


def gather(g: Graph, x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    if indices.dtype not in INDEX_TYPES:
        raise ValueError(f"its indices are {indices.dtype}, but must be int32 or int64")
    axis = find_axis(axis, x.ndim)
    if indices.ndim == 2 and indices.shape[1] == 1:
        indices = with_shape(g, indices, indices.shape[:1])
    if isinstance(x, Known) and x.ndim == 1 and isinstance(index := number_in(indices), int):
        return with_shape(g, pick(g, x, [index]), indices.shape)
    return g.gather(in_graph(g, x), wrap_indices(g, indices, x.shape[axis]), axis)


def gather_nd(g: Graph, x: Value, indices: Indices) -> Tensor:
    """The last axis of the indices has one for each of the first axes of x."""
    depth = indices.shape[find_axis(-1, indices.ndim)]
    if not isinstance(depth, int) or not 1 <= depth <= x.ndim:
        raise ValueError(f"indices of shape {indices.shape} do not fit {x.shape}")
    places = wrap_indices(g, indices[..., 0], x.shape[0])
    for axis, size in enumerate(x.shape[1:depth], 1):
        # Once they are joined, an index that is out of range could pass for another.
        rows = g.gather(g.arange(0, product(x.shape[:axis])), places)
        columns = g.gather(g.arange(0, size), wrap_indices(g, indices[..., axis], size))
        places = rows * size + columns
    return g.gather(reshaped(g, x, [product(x.shape[:depth]), *x.shape[depth:]]), places)


def triangle(g: Graph, x: Value, diagonal: int = 0, lower: bool = True) -> Tensor:
    if x.ndim < 2:
        raise ValueError(f"it needs a matrix, not a tensor of shape {x.shape}")
    limits, columns = g.arange(0, x.shape[-2])[:, None] + diagonal, g.arange(0, x.shape[-1])
    return g.where(columns <= limits if lower else columns >= limits, x, np.zeros((), x.dtype))


def upper_triangle(g: Graph, x: Value, diagonal: int = 0) -> Tensor:
    return triangle(g, x, diagonal, lower=False)
