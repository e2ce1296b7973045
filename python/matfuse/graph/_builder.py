"""The methods that add to a graph.

The library's truth values are uint8. Which of those are bool to the user is kept here.
"""

from __future__ import annotations

import array as arrays
import operator
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, overload

import numpy as np

from matfuse._exchange import dtype_name, has_bools, view_as
from matfuse._native import GraphHandle, PackedWeight, WeightHandle
from matfuse.graph import _size
from matfuse.graph._size import Length, Size
from matfuse.graph._value import Value

if TYPE_CHECKING:
    from matfuse._native import _Activation, _Factor, _Named

Operand: TypeAlias = "Value | Size | complex | _Factor"
Shape: TypeAlias = Iterable[Length | str | None]

# Of truth values alone, these give one.
_KEEP_BOOL = frozenset(
    ("reshape", "permute", "slice", "expand", "gather", "concat", "amax", "where")
) | {"mul", "minimum", "maximum"}
_COMPARISONS = frozenset(("equal", "not_equal", "less", "less_equal"))


def pack_integers(integers: Iterable[int]) -> bytes:
    """A C array of values or of passes."""
    return arrays.array("i", integers).tobytes()


def _axis(x: Value, axis: int) -> int:
    if not -x.ndim <= operator.index(axis) < x.ndim:
        raise ValueError(f"Graph: a value of shape {x.shape} has no axis {axis}")
    return operator.index(axis) % x.ndim


class Weight:
    """An array that graphs read in place, and whose packed copy they share. It must not change.

    It may be a PackedWeight. Graphs then share the copy that merging it with others makes.
    """

    __slots__ = ("__weakref__", "_handle", "_is_bool")

    def __init__(self, array: _Factor) -> None:
        self._is_bool = has_bools(array)
        self._handle = WeightHandle(view_as(array, "uint8") if self._is_bool else array)


class Builder:
    """The half of Graph that builds it."""

    def __init__(self) -> None:
        self._handle = GraphHandle()
        self._input_places: dict[str, int] = {}
        self._bool_inputs: tuple[int, ...] = ()
        self._output_count = 0
        self._bool_outputs: tuple[int, ...] = ()

    def _value(self, operand: Operand) -> Value:
        if isinstance(operand, Value):
            if operand._graph is not self:
                raise ValueError(f"Graph: {operand!r} belongs to another graph")
            return operand
        if isinstance(operand, Size):
            return self.scalar(operand)
        return self.constant(operand.item() if isinstance(operand, np.generic) else operand)

    def _length(self, size: Any) -> int:
        return _size.encode(self._handle, _size.as_length(size))

    def _shape(self, shape: Shape, open_size: int | None) -> tuple[int, ...]:
        def encode(size: Length | str | None) -> int:
            if size == open_size:
                return _size.ANY
            length = self.size(size) if isinstance(size, str) else _size.as_length(size)
            if isinstance(length, int) and length < 0:
                raise ValueError(f"Graph: a shape has the negative size {length}")
            return self._length(length)

        if isinstance(shape, str) or not isinstance(shape, Iterable):
            raise TypeError(f"Graph: a shape is {shape!r}, but must be a sequence of sizes")
        return tuple(map(encode, shape))

    def _node(self, op: str, *operands: Operand | None, **attributes: Any) -> Value:
        values = [None if operand is None else self._value(operand) for operand in operands]
        inputs = pack_integers(0 if value is None else value._handle for value in values)
        data = values[1:] if op == "where" else values[:1] if op == "gather" else values
        is_bool = op in _COMPARISONS or (
            op in _KEEP_BOOL and all(value is not None and value.dtype == bool for value in data)
        )
        return Value(self, self._handle.node(op, inputs, **attributes), is_bool=is_bool)

    def _pair(self, first: Operand, second: Operand) -> tuple[Value, Value]:
        """Beside an integer, a truth value takes its type. As uint8 it would wrap or widen."""
        x, y = self._value(first), self._value(second)
        if x.dtype == bool and y.dtype.kind in "iu":
            return self.cast(x, y.dtype), y
        if y.dtype == bool and x.dtype.kind in "iu":
            return x, self.cast(y, x.dtype)
        return x, y

    def size(self, name: str) -> Size:
        """The size of this name, which each run takes from an input that has it as an axis."""
        return Size(self._handle, self._handle.size(name))

    def input(self, name: str, shape: Shape, dtype: object = np.float32) -> Value:
        """Add the next input. A str in `shape` names a size, and None is a size of its own."""
        if name in self._input_places:
            raise ValueError(f"Graph: there is already an input named {name!r}")
        is_bool = dtype_name(dtype, "Graph", "dtype") == "bool"
        handle = self._handle.input(name, np.uint8 if is_bool else dtype, self._shape(shape, None))
        if is_bool:
            self._bool_inputs += (len(self._input_places),)
        self._input_places[name] = len(self._input_places)
        return Value(self, handle, is_bool=is_bool)

    def constant(self, value: complex | _Factor) -> Value:
        """Add a copy of an array. A Python number stays a number, in type promotion."""
        if isinstance(value, PackedWeight):  # which never changes, so needs no copy
            return self.weight(value)
        given: Any = np.asarray(value) if isinstance(value, bool | np.generic) else value
        is_bool = has_bools(given)
        handle = self._handle.constant(view_as(given, "uint8") if is_bool else given)
        return Value(self, handle, is_bool=is_bool)

    def weight(self, weight: Weight | _Factor, *, embedding: bool = False) -> Value:
        """Add a constant without copying it. The graph keeps the array alive.

        `embedding` says that it is a model's embedding table or output layer, for the
        `quantize_embeddings` of optimize(). One that gather() reads counts as such anyway.
        """
        shared = weight if isinstance(weight, Weight) else Weight(weight)
        handle = self._handle.weight(shared._handle)
        if embedding:
            self._handle.mark_embedding(handle)
        return Value(self, handle, is_bool=shared._is_bool)

    def output(self, *values: Value) -> None:
        """Make these the next outputs."""
        for value in [self._value(value) for value in values]:
            self._handle.output(value._handle)
            if value.dtype == bool:
                self._bool_outputs += (self._output_count,)
            self._output_count += 1

    def scalar(self, size: Length) -> Value:
        """A size, as an int64 value of rank 0."""
        if not _size.is_signed(_size.as_length(size)):
            return self._node("size", stop=self._length(size))
        # A node's size must not be negative.
        return self.scalar(self.maximum(size, 0)) - self.scalar(self.maximum(-size, 0))

    def arange(self, start: Length, stop: Length) -> Value:
        """The int64 vector from `start` up to `stop`."""
        if _size.is_signed(_size.as_length(start)):
            return self.arange(0, stop - start) + start
        return self._node("range", start=self._length(start), stop=self._length(stop))

    def matmul(self, a: Operand, b: Operand, /) -> Value:
        """The product, as matfuse.matmul() has it."""
        return self._node("matmul", a, b)

    def linear(
        self,
        x: Operand,
        /,
        weight: Operand,
        bias: Operand | None = None,
        *,
        activation: _Activation = None,
    ) -> Value:
        """activation(x @ weight.T + bias)."""
        x, weight = self._value(x), self._value(weight)
        factor = weight.mT if weight.ndim > 1 else weight
        row = None if bias is None else self._value(bias)
        if row is None:
            y = self.matmul(x, factor)
        elif row.ndim == 1 and (row.dtype, row.shape) == (x.dtype, weight.shape[:-1]):
            y = self.addmm(row, x, factor)
        else:  # it promotes and broadcasts as any operand does
            y = self.matmul(x, factor) + row
        return y if activation is None else self.activate(y, activation)

    def addmm(
        self,
        addend: Operand | None,
        a: Operand,
        b: Operand,
        /,
        *,
        beta: float = 1,
        alpha: float = 1,
    ) -> Value:
        """beta * addend + alpha * (a @ b), of one type, and rounded once."""
        return self._node("addmm", a, b, addend, number=alpha, beta=beta)

    def grouped_mm(
        self,
        mat_a: Operand,
        mat_b: Operand,
        *,
        offs: Operand | None = None,
        bias: Operand | None = None,
        activation: _Activation = None,
    ) -> Value:
        """A product for each group, as matfuse.grouped_mm() has it. Each run checks `offs`."""
        return self._node("grouped_mm", mat_a, mat_b, offs, bias, activation=activation)

    def legacy_matmul(
        self,
        x: Operand,
        y: Operand,
        /,
        transpose_x: bool = False,
        transpose_y: bool = False,
        alpha: float = 1,
    ) -> Value:
        """Paddle's old `matmul`."""
        return self._node(
            "legacy_matmul", x, y, transpose_x=transpose_x, transpose_y=transpose_y, number=alpha
        )

    def matmul_v2(
        self, x: Operand, y: Operand, /, trans_x: bool = False, trans_y: bool = False
    ) -> Value:
        """Paddle's `matmul_v2`."""
        return self._node("matmul_v2", x, y, transpose_x=trans_x, transpose_y=trans_y)

    def legacy_mul(
        self, x: Operand, y: Operand, /, x_num_col_dims: int = 1, y_num_col_dims: int = 1
    ) -> Value:
        """Paddle's `mul`: a product of the two, each flattened to a matrix."""
        return self._node("legacy_mul", x, y, list=(x_num_col_dims, y_num_col_dims))

    def fc(
        self,
        x: Operand,
        w: Operand,
        /,
        bias: Operand | None = None,
        in_num_col_dims: int = 1,
        activation: _Activation = None,
    ) -> Value:
        """Paddle's `fc`."""
        return self._node("fc", x, w, bias, axis=in_num_col_dims, activation=activation)

    def reshape(self, x: Operand, /, shape: Shape) -> Value:
        """The same elements in another shape. One size may be -1."""
        return self._node("reshape", x, list=self._shape(shape, -1))

    def permute(self, x: Operand, /, axes: Iterable[int]) -> Value:
        """Put the axes in this order."""
        return self._node("permute", x, list=tuple(axes))

    def transpose(self, x: Operand, /, axis0: int, axis1: int) -> Value:
        """Swap two axes."""
        x = self._value(x)
        axes = list(range(x.ndim))
        first, second = _axis(x, axis0), _axis(x, axis1)
        axes[first], axes[second] = second, first
        return self.permute(x, axes)

    def expand(self, x: Operand, /, shape: Shape) -> Value:
        """Broadcast to a shape, in which -1 keeps a size."""
        return self._node("expand", x, list=self._shape(shape, -1))

    def slice(
        self,
        x: Operand,
        /,
        axis: int,
        start: Length | None,
        stop: Length | None,
        step: int | None = 1,
    ) -> Value:
        """`start:stop:step` along one axis, by NumPy's rules. The step must be positive."""
        x = self._value(x)
        size = x.shape[_axis(x, axis)]
        step = 1 if step is None else min(operator.index(step), _size.LIMIT)
        if step < 1:
            raise ValueError(f"Graph: the step of a slice is {step}, but must be positive")
        first, last = map(self._length, _size.slice_bounds(start, stop, size))
        if (first, last, step) == (0, self._length(size), 1):
            return x
        return self._node("slice", x, axis=axis, start=first, stop=last, step=step)

    def _pick(self, x: Value, axis: int, index: Any) -> Value:
        """The slice that has one index. It is an error for that to be out of range."""
        if isinstance(index, Value | bool):
            raise TypeError(f"Graph: an index is {index!r}; use gather() or where()")
        size = x.shape[axis]
        place = _size.from_start(_size.as_length(index), size)
        if isinstance(place, int) and isinstance(size, int) and not 0 <= place < size:
            raise IndexError(f"Graph: index {index} is out of range for axis {axis} of {x.shape}")
        start, stop = self._length(place), self._length(place + 1)
        return self._node("slice", x, axis=axis, start=start, stop=stop)

    def add(self, x: Operand, y: Operand, /, *, alpha: float = 1) -> Value:
        """x + alpha * y, rounded once. Of two truth values, whether either holds."""
        x, y = self._pair(x, y)
        if alpha != 1:
            if x.dtype == bool and y.dtype == bool:
                raise TypeError("Graph: a sum of two bools takes no alpha")
            return self._node("scaled_add", x, y, number=alpha)
        return self._node("maximum" if x.dtype == bool and y.dtype == bool else "add", x, y)

    def sub(self, x: Operand, y: Operand, /) -> Value:
        """x - y."""
        x, y = self._pair(x, y)
        if x.dtype == bool and y.dtype == bool:
            raise TypeError("Graph: one bool cannot be taken from another; use not_equal()")
        return self._node("sub", x, y)

    def mul(self, x: Operand, y: Operand, /) -> Value:
        """x * y. Of two truth values, whether both hold."""
        return self._node("mul", *self._pair(x, y))

    def div(self, x: Operand, y: Operand, /) -> Value:
        """x / y. Integers give float32."""
        return self._node("div", x, y)

    def pow(self, x: Operand, y: Operand, /) -> Value:
        """x ** y."""
        return self._node("pow", *self._pair(x, y))

    def _extreme(self, op: _size.Op, x: Operand, y: Operand) -> Value | Length:
        if not (isinstance(x, int | Size) and isinstance(y, int | Size)):
            return self._node(op.name.lower(), *self._pair(x, y))
        for size in (x, y):
            self._length(size)  # which refuses one of another graph
        return _size.combine(op, x, y)

    @overload
    def minimum(self, x: Length, y: Length, /) -> Length: ...  # type: ignore[overload-overlap]
    @overload
    def minimum(self, x: Operand, y: Operand, /) -> Value: ...
    def minimum(self, x: Operand, y: Operand, /) -> Value | Length:
        """The smaller of two values, or of two sizes."""
        return self._extreme(_size.Op.MINIMUM, x, y)

    @overload
    def maximum(self, x: Length, y: Length, /) -> Length: ...  # type: ignore[overload-overlap]
    @overload
    def maximum(self, x: Operand, y: Operand, /) -> Value: ...
    def maximum(self, x: Operand, y: Operand, /) -> Value | Length:
        """The larger of two values, or of two sizes."""
        return self._extreme(_size.Op.MAXIMUM, x, y)

    def equal(self, x: Operand, y: Operand, /) -> Value:
        """x == y."""
        return self._node("equal", *self._pair(x, y))

    def not_equal(self, x: Operand, y: Operand, /) -> Value:
        """x != y."""
        return self._node("not_equal", *self._pair(x, y))

    def less(self, x: Operand, y: Operand, /) -> Value:
        """x < y."""
        return self._node("less", *self._pair(x, y))

    def less_equal(self, x: Operand, y: Operand, /) -> Value:
        """x <= y."""
        return self._node("less_equal", *self._pair(x, y))

    def greater(self, x: Operand, y: Operand, /) -> Value:
        """x > y."""
        return self.less(y, x)

    def greater_equal(self, x: Operand, y: Operand, /) -> Value:
        """x >= y."""
        return self.less_equal(y, x)

    def where(self, condition: Operand, x: Operand, y: Operand, /) -> Value:
        """`x` where the condition holds, and `y` elsewhere."""
        return self._node("where", condition, *self._pair(x, y))

    def activate(self, x: Operand, /, activation: _Named) -> Value:
        """An activation, named as for matfuse.linear()."""
        return self._node("activation", x, activation=activation)

    def cast(self, x: Operand, /, dtype: object) -> Value:
        """Convert to a type. To bool, that is `x != 0`."""
        x = self._value(x)
        if dtype_name(dtype, "Graph", "dtype") != "bool":
            return self._node("cast", x, dtype=dtype)
        return x if x.dtype == bool else self.not_equal(x, 0)

    def exp(self, x: Operand, /) -> Value:
        """e ** x."""
        return self._node("exp", x)

    def log(self, x: Operand, /) -> Value:
        """The natural logarithm."""
        return self._node("log", x)

    def erf(self, x: Operand, /) -> Value:
        """The error function."""
        return self._node("erf", x)

    def rsqrt(self, x: Operand, /) -> Value:
        """1 / sqrt(x)."""
        return self._node("rsqrt", x)

    def sin(self, x: Operand, /) -> Value:
        """The sine."""
        return self._node("sin", x)

    def cos(self, x: Operand, /) -> Value:
        """The cosine."""
        return self._node("cos", x)

    def softmax(self, x: Operand, /, axis: int = -1) -> Value:
        """The softmax along an axis."""
        return self._node("softmax", x, axis=axis)

    def layer_norm(
        self,
        x: Operand,
        /,
        weight: Operand | None = None,
        bias: Operand | None = None,
        *,
        axis: int = -1,
        eps: float = 1e-5,
    ) -> Value:
        """Normalise to mean 0 and variance 1, over `axis` and all that follow it."""
        return self._node("layer_norm", x, weight, bias, axis=axis, number=eps)

    def rms_norm(
        self,
        x: Operand,
        /,
        weight: Operand | None = None,
        *,
        axis: int = -1,
        eps: float | None = None,
    ) -> Value:
        """Divide by the root mean square, over `axis` and all that follow it."""
        return self._node("rms_norm", x, weight, axis=axis, number=eps)

    def attention(
        self,
        query: Operand,
        key: Operand,
        value: Operand,
        attn_mask: Operand | None = None,
        *,
        is_causal: bool | Literal["lower_right"] = False,
        scale: float | None = None,
    ) -> Value:
        """softmax(scale * query @ key.T + attn_mask) @ value. A bool mask says what to keep."""
        return self._node("attention", query, key, value, attn_mask, causal=is_causal, number=scale)

    def _reduce(self, op: str, x: Operand, axis: int, keepdims: bool) -> Value:
        y = self._node(op, x, axis=axis)
        axis = _axis(y, axis)
        return y if keepdims else self.reshape(y, y.shape[:axis] + y.shape[axis + 1 :])

    def sum(self, x: Operand, /, axis: int, keepdims: bool = False) -> Value:
        """The sum along an axis. Integers give int64."""
        return self._reduce("sum", x, axis, keepdims)

    def mean(self, x: Operand, /, axis: int, keepdims: bool = False) -> Value:
        """The mean along an axis. Integers give float32."""
        return self._reduce("mean", x, axis, keepdims)

    def amax(self, x: Operand, /, axis: int, keepdims: bool = False) -> Value:
        """The largest along an axis."""
        return self._reduce("amax", x, axis, keepdims)

    def argmax(self, x: Operand, /, axis: int, keepdims: bool = False) -> Value:
        """The first place of the largest along an axis, as int64."""
        return self._reduce("argmax", x, axis, keepdims)

    def cumsum(self, x: Operand, /, axis: int) -> Value:
        """The running sum along an axis. Integers give int64."""
        return self._node("cumsum", x, axis=axis)

    def gather(self, x: Operand, /, indices: Operand, axis: int = 0) -> Value:
        """The slices of an axis at these indices, from 0, as numpy.take() has them."""
        return self._node("gather", x, indices, axis=axis)

    def concat(self, values: Sequence[Operand], axis: int = 0) -> Value:
        """Join values of one type along an axis."""
        return self._node("concat", *values, axis=axis)
