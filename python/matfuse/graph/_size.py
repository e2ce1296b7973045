"""Sizes that are known only in a run, and arithmetic on them."""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable
from typing import Any, SupportsIndex, TypeAlias

from matfuse._native import GraphHandle

ANY = -1  # MF_ANY_SIZE
LIMIT = 2**56  # the most elements that an array has


class Op(enum.IntEnum):
    """mf_size_op."""

    ADD = 1
    SUBTRACT = 2
    MULTIPLY = 3
    DIVIDE = 4
    MINIMUM = 5
    MAXIMUM = 6


_ON_NUMBERS: dict[Op, Callable[[int, int], int]] = {
    Op.ADD: operator.add,
    Op.SUBTRACT: operator.sub,
    Op.MULTIPLY: operator.mul,
    Op.DIVIDE: operator.floordiv,
    Op.MINIMUM: min,
    Op.MAXIMUM: max,
}


def _operator(op: Op, *, reflected: bool = False) -> Callable[[Size, Any], Length]:
    def method(self: Size, other: Any) -> Any:
        if not isinstance(other, Size | SupportsIndex):
            return NotImplemented
        return combine(op, other, self) if reflected else combine(op, self, other)

    return method


class Size:
    """The size of an axis, or an integer computed from such sizes. Equal ones are always equal."""

    __slots__ = ("_graph", "_handle", "_signed")

    def __init__(self, graph: GraphHandle, handle: int, *, signed: bool = False) -> None:
        self._graph = graph
        self._handle = handle
        self._signed = signed  # whether it may be negative in a run

    __add__ = __radd__ = _operator(Op.ADD)
    __mul__ = __rmul__ = _operator(Op.MULTIPLY)
    __sub__ = _operator(Op.SUBTRACT)
    __rsub__ = _operator(Op.SUBTRACT, reflected=True)
    __floordiv__ = _operator(Op.DIVIDE)
    __rfloordiv__ = _operator(Op.DIVIDE, reflected=True)

    def __neg__(self) -> Length:
        return 0 - self

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Size):
            return NotImplemented
        return self._graph is other._graph and self._handle == other._handle

    def __hash__(self) -> int:
        return hash((self._graph, self._handle))

    def __repr__(self) -> str:
        return self._graph.format_size(self._handle)


Length: TypeAlias = int | Size


def as_length(size: Any) -> Length:
    if isinstance(size, Size):
        return size
    if not isinstance(size, SupportsIndex):
        raise TypeError(f"Graph: a size is {size!r}, but must be an integer or a Size")
    return operator.index(size)


def encode(graph: GraphHandle, size: Length) -> int:
    """The library's mf_size. It has no negative numbers, so one becomes a difference."""
    if isinstance(size, Size):
        if size._graph is not graph:
            raise ValueError(f"Graph: the size {size} belongs to another graph")
        return size._handle
    if abs(size) >= 2**63:
        raise ValueError(f"Graph: the size {size} is past what int64 can hold")
    return size if size >= 0 else graph.combine_sizes(Op.SUBTRACT, 0, -size)


def decode(graph: GraphHandle, handle: int, *, signed: bool = False) -> Length:
    return handle if handle >= 0 else Size(graph, handle, signed=signed)


def is_signed(size: Length) -> bool:
    return size._signed if isinstance(size, Size) else size < 0


def combine(op: Op, first: Any, second: Any) -> Length:
    left, right = as_length(first), as_length(second)
    if isinstance(left, int):
        if isinstance(right, int):
            return _ON_NUMBERS[op](left, right)
        if op not in (Op.SUBTRACT, Op.DIVIDE):
            left, right = right, left
    graph = next(size._graph for size in (left, right) if isinstance(size, Size))
    if isinstance(right, int) and right < 0 and op in (Op.ADD, Op.SUBTRACT):
        op, right = Op.SUBTRACT if op == Op.ADD else Op.ADD, -right
    if right == 0 and op in (Op.MINIMUM, Op.MAXIMUM) and not is_signed(left):
        return 0 if op == Op.MINIMUM else left
    signs = [is_signed(left), is_signed(right)]
    signed = all(signs) if op == Op.MAXIMUM else op == Op.SUBTRACT or any(signs)
    handle = graph.combine_sizes(op, encode(graph, left), encode(graph, right))
    return decode(graph, handle, signed=signed)


def from_start(index: Length, size: Length) -> Length:
    """An index that counts from the start, given one that counts from the end if it is negative."""
    if not is_signed(index):
        return index
    is_negative = combine(Op.MINIMUM, combine(Op.MAXIMUM, -index, 0), 1)
    return index + is_negative * size


def _clamp(index: Length, size: Length) -> Length:
    if isinstance(index, int) and abs(index) >= LIMIT:
        return size if index > 0 else 0
    place = from_start(index, size)
    if isinstance(index, Size) or index >= 0:
        place = combine(Op.MINIMUM, place, size)
    return combine(Op.MAXIMUM, place, 0)


def slice_bounds(start: Any, stop: Any, size: Length) -> tuple[Length, Length]:
    """Where NumPy's slice begins and ends, with 0 <= start <= stop <= size."""
    first = 0 if start is None else _clamp(as_length(start), size)
    last = size if stop is None else _clamp(as_length(stop), size)
    return first, last if last == size else combine(Op.MAXIMUM, first, last)
