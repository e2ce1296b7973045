"""Pointwise operators and activations."""

import operator
from collections.abc import Callable
from functools import reduce, wraps
from typing import Any, NewType

import numpy as np

from matfuse.graph import Graph, Value
from matfuse.paddle._program import DType
from matfuse.paddle._tensors import (
    FLOAT32,
    Known,
    Tensor,
    cast,
    cast_value,
    check_fits,
    find_axis,
    in_graph,
    is_integer,
    is_real,
    known,
    number_in,
    require_equal,
    same_type,
    wide_type,
    widen,
    with_shape,
)

# Values of the only kind for which an operator means here what it means in Paddle.
Real = NewType("Real", Value)
Numeric = NewType("Numeric", Value)
Truth = NewType("Truth", Value)

Translation = Callable[..., Tensor | list[Tensor]]
# From here up, softplus(x) is x in float32.
MISH_THRESHOLD = 20


def rounding_once(translate: Callable[..., Value]) -> Callable[..., Value]:
    """For an operator of several nodes, between which a narrow float must not be rounded."""

    @wraps(translate)
    def in_wide_type(g: Graph, x: Value, **others: Any) -> Value:
        wide = {name: widen(g, y) if isinstance(y, Value) else y for name, y in others.items()}
        return cast_value(g, translate(g, widen(g, x), **wide), x.dtype)

    return in_wide_type


def align(g: Graph, x: Tensor, y: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """Puts the first axis of the lower rank at `axis` of the higher. -1 aligns their last."""
    same_type(x, y)
    if x.ndim < y.ndim:
        return align(g, y, x, axis)[::-1]
    if axis == -1 or y.ndim == 0:
        return x, y
    shape = list(y.shape)
    while len(shape) + axis > x.ndim and shape[-1:] == [1]:
        shape.pop()
    if not 0 <= axis <= x.ndim - len(shape):
        raise ValueError(f"{y.shape} does not fit into {x.shape} at axis {axis}")
    return x, with_shape(g, y, shape + [1] * (x.ndim - axis - len(shape)))


def on_known_integers(function: Callable[..., Any], x: Tensor, y: Tensor) -> Known | None:
    if not (isinstance(x, Known) and isinstance(y, Known)):
        return None
    if not (is_integer(x.dtype) and is_integer(y.dtype)) or max(x.ndim, y.ndim) > 1:
        return None
    return known(np.frompyfunc(function, 2, 1)(x.items, y.items), x.dtype)


def binary(method: str, on_sizes: Callable[..., Any] | None = None) -> Translation:
    def translate(g: Graph, x: Tensor, y: Tensor, axis: int = -1) -> Tensor:
        x, y = align(g, x, y, axis)
        function = getattr(g, method)
        result = on_sizes and on_known_integers(lambda a, b: on_sizes(g, a, b), x, y)
        return result or function(in_graph(g, x), in_graph(g, y))

    return translate


def on_sizes_only(function: Callable[..., Any]) -> Translation:
    """Paddle's releases round negative quotients in different ways, but sizes are not negative."""

    def checked(x: Any, y: Any) -> Any:
        if any(isinstance(item, int) and item < 0 for item in (x, y)):
            raise ValueError("it is not supported on negative numbers")
        if y == 0:
            raise ValueError("it divides by 0")
        return function(x, y)

    def translate(g: Graph, x: Tensor, y: Tensor, axis: int = -1) -> Tensor:
        if result := on_known_integers(checked, *align(g, x, y, axis)):
            return result
        raise ValueError("it is supported on sizes, but not on data")

    return translate


multiply = binary("mul", lambda _, x, y: x * y)
minimum = binary("minimum", Graph.minimum)
maximum = binary("maximum", Graph.maximum)
floor_divide = on_sizes_only(operator.floordiv)
remainder = on_sizes_only(lambda x, y: x - x // y * y)


def add(g: Graph, x: Tensor, y: Tensor, axis: int = -1) -> Tensor | list[Tensor]:
    """This one mix of types has a kernel on GPUs, so their exports have no cast for it."""
    y = cast(g, y, FLOAT32) if x.dtype == FLOAT32 == wide_type(y.dtype) else y
    return binary("add", lambda _, x, y: x + y)(g, x, y, axis)


def subtract(g: Graph, x: Tensor, y: Tensor, axis: int = -1) -> Tensor | list[Tensor]:
    if x.dtype == bool:
        raise ValueError("it is not supported on bool")
    return binary("sub", lambda _, x, y: x - y)(g, x, y, axis)


def divide(g: Graph, x: Real, y: Real, axis: int = -1) -> Tensor | list[Tensor]:
    return binary("div")(g, x, y, axis)


def power(g: Graph, x: Real, y: Real, axis: int = -1) -> Tensor | list[Tensor]:
    return binary("pow")(g, x, y, axis)


def add_all(g: Graph, parts: list[Tensor]) -> Tensor:
    same_type(*parts)
    terms = [in_graph(g, part) for part in parts]
    terms = [widen(g, term) for term in terms] if len(terms) > 2 else terms
    return cast_value(g, reduce(g.add, terms), parts[0].dtype)


def as_operand(g: Graph, x: Tensor, dtype: DType) -> Any:
    """A tensor of one element, as a number if that is known."""
    number = number_in(x)
    return in_graph(g, cast(g, with_shape(g, x, []), dtype)) if number is None else number


def scale(
    g: Graph, x: Tensor, factor: Tensor | None = None, bias: float = 0, after: bool = True
) -> Tensor:
    times, plus = 1 if factor is None else as_operand(g, factor, wide_type(x.dtype)), bias
    if not is_real(x.dtype):
        if any(isinstance(item, float) and not item.is_integer() for item in (times, plus)):
            raise ValueError(f"a fraction is not supported as the scale or bias of {x.dtype}")
        times, plus = times if isinstance(times, Value) else int(times), int(plus)
        check_fits(times)
        check_fits(plus)
    on_sizes = isinstance(x, Known) and is_integer(x.dtype) and isinstance(times, int)
    y: Any = x.items if isinstance(x, Known) and on_sizes else in_graph(g, x)
    number = None if isinstance(times, Value) else times
    if plus and number not in (1, -1) and not on_sizes:  # two steps, each of which would round
        y = widen(g, y)
    y = y + plus if plus and not after else y
    y = y if number == 1 else y * times
    y = y + plus if plus and after else y
    return known(y, x.dtype) if on_sizes else cast_value(g, y, x.dtype)


def raise_to(g: Graph, x: Real, exponent: Tensor) -> Tensor:
    return cast_value(g, g.pow(x, as_operand(g, exponent, wide_type(x.dtype))), x.dtype)


def unary(function: Callable[[Graph, Value], Value]) -> Translation:
    def translate(g: Graph, x: Real) -> Tensor:
        return function(g, x)

    return translate


def activation(name: str) -> Translation:
    return unary(lambda g, x: g.activate(x, name))


def absolute(g: Graph, x: Numeric) -> Tensor:
    return g.activate(x, "abs") if is_real(x.dtype) else g.maximum(x, -x)


def square(g: Graph, x: Value) -> Tensor:
    return x * x


def gelu(g: Graph, x: Real, approximate: bool = False) -> Tensor:
    return g.activate(x, "gelu_tanh" if approximate else "gelu")


def leaky_relu(g: Graph, x: Real, slope: float = 0.02) -> Tensor:
    return g.activate(x, ("leaky_relu", slope))


def swish(g: Graph, x: Real, beta: float = 1) -> Tensor:
    return g.activate(x, "silu" if beta == 1 else ("swish", beta))


def relu6(g: Graph, x: Real, threshold: float = 6) -> Tensor:
    return g.activate(x, "relu6" if threshold == 6 else ("clip", 0, threshold))


def hard_sigmoid(g: Graph, x: Real, slope: float = 0.2, offset: float = 0.5) -> Tensor:
    return g.activate(x, ("hard_sigmoid", slope, offset))


def hard_swish(
    g: Graph, x: Real, threshold: float = 6, divisor: float = 6, offset: float = 3
) -> Tensor:
    if (threshold, divisor, offset) == (6, 6, 3):
        return g.activate(x, "hard_swish")
    y = widen(g, x)
    return cast_value(g, y * g.activate(y + offset, ("clip", 0, threshold)) / divisor, x.dtype)


def mish(g: Graph, x: Real, threshold: float = MISH_THRESHOLD) -> Tensor:
    if threshold < MISH_THRESHOLD:
        raise ValueError(f"a threshold of {threshold}, below {MISH_THRESHOLD}, is not supported")
    return g.activate(x, "mish")


@rounding_once
def softplus(g: Graph, x: Real, beta: float = 1, threshold: float = 20) -> Value:
    scaled = x * beta
    return g.where(scaled > threshold, x, g.log(g.exp(scaled) + 1) / beta)


@rounding_once
def softsign(g: Graph, x: Real) -> Value:
    return x / (g.activate(x, "abs") + 1)


@rounding_once
def swiglu(g: Graph, x: Real, y: Real | None = None) -> Value:
    """With one input, the gate is the first half of its last axis."""
    if y is not None:
        same_type(x, y)
        return g.activate(x, "silu") * y
    half = x.shape[find_axis(-1, x.ndim)] // 2
    require_equal(g, "length and twice its half", x.shape[-1], 2 * half)
    return g.activate(x[..., :half], "silu") * x[..., half:]


@rounding_once
def elu(g: Graph, x: Real, alpha: float = 1) -> Value:
    return g.where(x > 0, x, (g.exp(x) - 1) * alpha)


def clip(g: Graph, x: Numeric, low: Tensor, high: Tensor) -> Tensor:
    bounds = [as_operand(g, bound, x.dtype) for bound in (low, high)]
    are_numbers = not any(isinstance(bound, Value) for bound in bounds)
    if are_numbers and not bounds[0] <= bounds[1]:
        raise ValueError(f"its bounds {bounds[0]} and {bounds[1]} are out of order")
    if is_real(x.dtype) and are_numbers:
        return g.activate(x, ("clip", bounds[0], bounds[1]))
    if is_integer(x.dtype):
        limits = np.iinfo(x.dtype)
        bounds = [
            bound if isinstance(bound, Value) else int(min(max(bound, limits.min), limits.max))
            for bound in bounds
        ]
    return g.minimum(g.maximum(x, bounds[0]), bounds[1])


def logical(method: str) -> Translation:
    def translate(g: Graph, x: Value, y: Value) -> Tensor:
        result: Value = getattr(g, method)(*(cast_value(g, z, np.dtype(bool)) for z in (x, y)))
        return result

    return translate


def bitwise(method: str) -> Translation:
    def translate(g: Graph, x: Truth, y: Truth) -> Tensor | list[Tensor]:
        return logical(method)(g, x, y)

    return translate


def logical_not(g: Graph, x: Value) -> Tensor:
    return g.equal(x, 0)


def bitwise_not(g: Graph, x: Truth) -> Tensor:
    return logical_not(g, x)


def where(g: Graph, condition: Truth, x: Value, y: Value) -> Tensor:
    same_type(x, y)
    return g.where(condition, x, y)


def masked_fill(g: Graph, x: Value, mask: Truth, value: Tensor) -> Tensor:
    return g.where(mask, in_graph(g, cast(g, value, x.dtype)), x)
