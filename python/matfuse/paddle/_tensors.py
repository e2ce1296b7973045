"""Tensors as the importer holds them: in the graph, or known already.

Paddle computes shapes, axes and factors with its ordinary operators, on small tensors. Those are
evaluated here, as arrays of numbers and Sizes, and become nodes only if they are used as data.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from matfuse.graph import Graph, Size, Value
from matfuse.paddle._program import DType

MOST_KNOWN = 64  # elements, which is more than any shape has
MOST_AXES = 12  # as in the graph

FLOAT32, INT32, INT64 = np.dtype(np.float32), np.dtype(np.int32), np.dtype(np.int64)

Length = int | Size


@dataclass(frozen=True, eq=False)
class Known:
    items: NDArray[np.object_]  # Python numbers, and Sizes
    dtype: DType

    def __post_init__(self) -> None:
        # NumPy makes arrays with more axes than it can then walk.
        if self.ndim > MOST_AXES:
            raise ValueError(f"a tensor has {self.ndim} axes, past the limit of {MOST_AXES}")

    @property
    def shape(self) -> tuple[int, ...]:
        return self.items.shape

    @property
    def ndim(self) -> int:
        return self.items.ndim

    def has_sizes(self) -> bool:
        return any(isinstance(item, Size) for item in self.items.flat)


Tensor = Value | Known


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu"


def is_real(dtype: DType) -> bool:
    return dtype.kind not in "biu"


def wide_type(dtype: DType) -> DType:
    """The type in which Paddle computes between an operator's inputs and its result."""
    return FLOAT32 if is_real(dtype) and dtype.itemsize < FLOAT32.itemsize else dtype


def same_type(*tensors: Tensor | None) -> None:
    """Paddle promotes by writing casts into the program, and its kernels then take one type."""
    dtypes = dict.fromkeys(str(tensor.dtype) for tensor in tensors if tensor is not None)
    if len(dtypes) > 1:
        raise ValueError(f"its inputs are {' and '.join(dtypes)}, but must have one type")


def product(sizes: Sequence[Length]) -> Length:
    result: Length = 1
    for size in sizes:
        result = result * size
    return result


def require_equal(g: Graph, what: str, first: Length, second: Length) -> None:
    """The graph keeps a node's check of sizes for each run, even if nothing reads the node."""
    if first == second:
        return
    if isinstance(first, int) and isinstance(second, int):
        raise ValueError(f"the {what} {first} and {second} differ")
    g.reshape(g.arange(0, first), [second])


def broadcast_size(g: Graph, first: Length, second: Length) -> Length:
    return (g.arange(0, first) + g.arange(0, second)).shape[0]


def check_fits(number: Any) -> None:
    if isinstance(number, int) and not -(2**63) <= number < 2**63:
        raise ValueError("an integer is too large for 64 bits")


def is_small(shape: Sequence[Length]) -> bool:
    sizes = [size for size in shape if isinstance(size, int) and size >= 0]
    return len(sizes) == len(shape) and math.prod(max(size, 1) for size in sizes) <= MOST_KNOWN


def find_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"there is no axis {axis} among {rank}")
    return axis % rank


def convert(numbers: Any, dtype: DType) -> NDArray[Any]:
    """Converts as a C cast does. Paddle spells "no limit" as a number too large for the type."""
    with np.errstate(all="ignore"):
        return np.asarray(numbers).astype(dtype)


def known(items: Any, dtype: DType) -> Known:
    """Numbers are rounded to the type. Sizes are taken to fit it."""
    tensor = Known(np.array(items, object), dtype)
    for item in tensor.items.flat:
        check_fits(item)
    if tensor.has_sizes():
        items = [
            item if isinstance(item, Size) else convert(item, dtype).item()
            for item in tensor.items.flat
        ]
        return Known(np.array(items, object).reshape(tensor.shape), dtype)
    return Known(convert(tensor.items.tolist(), dtype).reshape(tensor.shape).astype(object), dtype)


def constant(g: Graph, array: NDArray[Any]) -> Tensor:
    return known(array, array.dtype) if is_small(array.shape) else g.constant(array)


def in_graph(g: Graph, x: Tensor) -> Value:
    if isinstance(x, Value):
        return x
    if not x.has_sizes():
        return g.constant(x.items.astype(x.dtype))
    parts = [
        cast_value(g, g.reshape(g.scalar(item), [1]), x.dtype)
        if isinstance(item, Size)
        else g.constant(np.array([item], x.dtype))
        for item in x.items.ravel().tolist()
    ]
    return g.reshape(g.concat(parts) if parts[1:] else parts[0], x.shape)


def number_in(x: Tensor) -> Any:
    """The number that a tensor is known to hold, if it holds just one; else None."""
    return (
        x.items.item() if isinstance(x, Known) and x.items.size == 1 and not x.has_sizes() else None
    )


def cast_value(g: Graph, x: Value, dtype: DType) -> Value:
    return x if x.dtype == dtype else g.cast(x, dtype)


def widen(g: Graph, x: Value) -> Value:
    return cast_value(g, x, wide_type(x.dtype))


def cast(g: Graph, x: Tensor, dtype: DType) -> Tensor:
    """A size might not fit a type of under 32 bits, so only a run can convert it to one."""
    if isinstance(x, Known) and (dtype.itemsize >= INT32.itemsize or not x.has_sizes()):
        return known(x.items, dtype)
    return cast_value(g, in_graph(g, x), dtype)


def reshaped(g: Graph, x: Value, shape: Sequence[Length]) -> Value:
    return x if tuple(shape) == x.shape else g.reshape(x, shape)


def permuted(g: Graph, x: Value, axes: list[int]) -> Value:
    return x if axes == sorted(axes) else g.permute(x, axes)


def with_shape(g: Graph, x: Tensor, shape: Sequence[Length]) -> Tensor:
    if tuple(shape) == x.shape:
        return x
    if isinstance(x, Known) and all(isinstance(size, int) and size >= -1 for size in shape):
        return Known(x.items.reshape([size for size in shape if isinstance(size, int)]), x.dtype)
    return g.reshape(in_graph(g, x), shape)


def pick(g: Graph, x: Tensor, key: Sequence[Length | slice]) -> Tensor:
    """Indexes as NumPy does."""
    for part, size in zip(key, x.shape, strict=False):
        if isinstance(part, int) and isinstance(size, int) and not -size <= part < size:
            raise ValueError(f"the index {part} is outside an axis of {size}")
    bounds = [(part.start, part.stop) if isinstance(part, slice) else (part,) for part in key]
    if isinstance(x, Known) and not any(isinstance(end, Size) for ends in bounds for end in ends):
        index: Any = (*key, ...)
        return Known(x.items[index], x.dtype)
    return in_graph(g, x)[tuple(key)]


def concat(g: Graph, parts: list[Tensor], axis: int = 0) -> Tensor:
    same_type(*parts)
    axis = find_axis(axis, parts[0].ndim)
    arrays = [part.items for part in parts if isinstance(part, Known)]
    if len(arrays) == len(parts) and sum(array.size for array in arrays) <= MOST_KNOWN:
        return Known(np.concatenate(arrays, axis), parts[0].dtype)
    return g.concat([in_graph(g, part) for part in parts], axis)


def fill(g: Graph, shape: list[Length], value: Tensor, dtype: DType) -> Tensor:
    element = cast(g, with_shape(g, value, []), dtype)
    if isinstance(element, Known) and is_small(shape):
        sizes = [size for size in shape if isinstance(size, int)]
        return Known(np.broadcast_to(element.items, sizes), dtype)
    return g.expand(in_graph(g, element), shape)
