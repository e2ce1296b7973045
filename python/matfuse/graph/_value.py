"""The values of a graph, with Python's operators."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from matfuse._exchange import numpy_dtype
from matfuse.graph._size import Length, decode

if TYPE_CHECKING:
    from matfuse.graph._builder import Builder


def _operator(name: str, *, reflected: bool = False) -> Callable[[Value, Any], Value]:
    def method(self: Value, other: Any) -> Any:
        return getattr(self._graph, name)(*((other, self) if reflected else (self, other)))

    return method


class Value:
    """The result of one node. It has a shape and a type, and has elements only in a run."""

    __slots__ = ("_graph", "_handle", "dtype", "shape")
    __array_ufunc__ = None  # so that an array on the left leaves the operator to this class

    def __init__(self, graph: Builder, handle: int, *, is_bool: bool = False) -> None:
        _, _, type_name, sizes, *_ = graph._handle.describe(handle)
        self._graph = graph
        self._handle = handle
        self.dtype: np.dtype[Any] = np.dtype(bool) if is_bool else numpy_dtype(type_name)
        self.shape: tuple[Length, ...] = tuple(decode(graph._handle, size) for size in sizes)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def mT(self) -> Value:  # noqa: N802
        """The last two axes, swapped."""
        return self._graph.transpose(self, -2, -1)

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", reflected=True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", reflected=True)
    __lt__, __gt__ = _operator("less"), _operator("greater")
    __le__, __ge__ = _operator("less_equal"), _operator("greater_equal")

    def __eq__(self, other: Any) -> Value:  # type: ignore[override]  # noqa: PYI032
        return NotImplemented if other is None else self._graph.equal(self, other)

    def __ne__(self, other: Any) -> Value:  # type: ignore[override]  # noqa: PYI032
        return NotImplemented if other is None else self._graph.not_equal(self, other)

    __hash__ = object.__hash__  # a set or a dict goes by identity, as with PyTorch's tensors

    def __neg__(self) -> Value:
        return self * -1

    def __getitem__(self, key: Any) -> Value:
        items = list(key) if isinstance(key, tuple) else [key]
        gaps = [place for place, item in enumerate(items) if item is Ellipsis]
        spare = self.ndim - sum(item is not None and item is not Ellipsis for item in items)
        if len(gaps) > 1 or spare < 0:
            raise IndexError(f"Graph: {key!r} is no index of a value of shape {self.shape}")
        gap = gaps[0] if gaps else len(items)
        items[gap : gap + 1] = [slice(None)] * spare
        value, axis = self, 0
        shape: list[Length] = []
        for item in items:
            if item is None:
                shape.append(1)
                continue
            if isinstance(item, slice):
                value = self._graph.slice(value, axis, item.start, item.stop, item.step)
                shape.append(value.shape[axis])
            else:
                value = self._graph._pick(value, axis, item)
            axis += 1
        return value if value.shape == tuple(shape) else self._graph.reshape(value, shape)

    def __bool__(self) -> NoReturn:
        raise TypeError("Graph: a Value has no truth until the graph runs; use where()")

    # Python would otherwise index it, without end where the first size is not a number.
    __iter__ = None

    def __repr__(self) -> str:
        return f"Value(%{self._handle}, shape={self.shape}, dtype={self.dtype})"
