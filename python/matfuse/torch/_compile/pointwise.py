"""The rules for arithmetic, comparisons, activations and reductions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch

from matfuse.graph import Size, Value
from matfuse.torch._compile.rules import Call, Operator, Table, gathered, require, require_numbers

TABLE = Table()


def _require_kernel(call: Call) -> None:
    """For the operators that are plain loops in other types, which PyTorch's vectors beat."""
    dtype = call.result.dtype
    has_kernel = dtype.is_floating_point and dtype != torch.float64
    require(has_kernel, f"PyTorch's kernel for {dtype} is faster")


def _require_fit(call: Call, *operands: Any) -> None:
    """For the operators that refuse a number past their type's range."""
    has_size = any(isinstance(operand, Size) for operand in operands)
    is_wide = call.result.dtype in (torch.int64, torch.float32, torch.float64)
    require(is_wide or not has_size, "only a run knows whether its size fits the type")


@TABLE.rule("add add_ operator.add operator.iadd")
def _add(call: Call, input: Any, other: Any, *, alpha: Any = 1) -> Value:
    require_numbers(alpha=alpha)
    return call.graph.add(input, other, alpha=alpha)


@TABLE.rule("sub sub_ operator.sub operator.isub")
def _sub(call: Call, input: Any, other: Any, *, alpha: Any = 1) -> Value:
    require_numbers(alpha=alpha)
    return call.graph.sub(input, other) if alpha == 1 else _add(call, input, other, alpha=-alpha)


@TABLE.rule("pow operator.pow")
def _pow(call: Call, input: Any, exponent: Any) -> Value:
    _require_fit(call, exponent)
    number = exponent if isinstance(exponent, int | float) else None
    # PyTorch takes these as roots, which differ from powers at minus zero and minus infinity.
    if number in (0.5, -0.5) and call.result.dtype != torch.float16:
        return call.graph.activate(input, "sqrt") if exponent > 0 else call.graph.rsqrt(input)
    if call.result.dtype == torch.float64 and number not in range(-2, 4):  # those are products
        _require_kernel(call)
    return call.graph.pow(input, exponent)


def _method(name: str, call: Call, *operands: Any) -> Any:
    return getattr(call.graph, name)(*operands)


def _function(name: str, call: Call, input: Value) -> Any:
    _require_kernel(call)
    return _method(name, call, input)


def _logical(name: str, call: Call, *operands: Any) -> Any:
    require(call.result.dtype == torch.bool, "it works on the bits of integers")
    return _method(name, call, *operands)


def _activation(name: Any, call: Call, input: Value, inplace: bool = False) -> Value:
    return call.graph.activate(input, name)


def _reduce(
    name: str, call: Call, input: Value, dim: Any, keepdim: bool = False, *, dtype: Any = None
) -> Any:
    axis, *others = gathered((dim,)) or [None]
    require(isinstance(axis, int) and not others and input.ndim, "it is not along one axis")
    if (name, axis % input.ndim) != ("mean", input.ndim - 1):  # as norms have
        _require_kernel(call)
    return getattr(call.graph, name)(input if dtype is None else call.cast(input), axis, keepdim)


def _add_named(translate: Callable[..., Any], names: Mapping[str, str]) -> None:
    """`names` has PyTorch's for each of the graph's."""
    for ours, theirs in names.items():
        TABLE.add(theirs, Operator(functools.partial(translate, ours)))


_add_named(
    _activation,
    {name: f"{name} {name}_ F.{name}" for name in ("relu", "relu6", "silu", "mish", "hardswish")}
    | {name: f"{name} {name}_" for name in ("sigmoid", "tanh", "abs", "sqrt")},
)
_add_named(
    _method,
    {
        "mul": "mul mul_ operator.mul operator.imul",
        "div": "div div_ true_divide operator.truediv operator.itruediv",
        "minimum": "minimum",
        "maximum": "maximum",
        "equal": "eq operator.eq",
        "not_equal": "ne operator.ne",
        "less": "lt operator.lt",
        "less_equal": "le operator.le",
        "greater": "gt operator.gt",
        "greater_equal": "ge operator.ge",
        "rsqrt": "rsqrt",
    },
)
_add_named(_function, {name: name for name in ("exp", "log", "erf", "sin", "cos")})
_add_named(_logical, {"mul": "operator.and_", "maximum": "operator.or_"})
_add_named(_reduce, {name: name for name in ("sum", "mean", "amax")})
TABLE.add("neg operator.neg", Operator(lambda call, x: -x))
TABLE.add("square", Operator(lambda call, x: x * x))
TABLE.add("operator.invert", Operator(lambda call, x: _logical("equal", call, x, False)))
TABLE.add("clone", Operator(lambda call, x: x, reads_first=True))


@TABLE.rule("F.gelu")
def _gelu(call: Call, input: Value, *, approximate: str = "none") -> Value:
    return call.graph.activate(input, "gelu_tanh" if approximate == "tanh" else "gelu")


@TABLE.rule("F.hardsigmoid")
def _hardsigmoid(call: Call, input: Value, inplace: bool = False) -> Value:
    # The activation multiplies by a rounded sixth, which only a narrow result cannot show.
    if call.result.element_size() < 4:
        return call.graph.activate(input, "hardsigmoid")
    return call.graph.activate(input + 3, "relu6") / 6


@TABLE.rule("F.leaky_relu")
def _leaky_relu(
    call: Call, input: Value, negative_slope: float = 0.01, inplace: bool = False
) -> Value:
    return call.graph.activate(input, ("leaky_relu", negative_slope))


@TABLE.rule("F.hardtanh")
def _hardtanh(
    call: Call, input: Value, min_val: float = -1, max_val: float = 1, inplace: bool = False
) -> Value:
    return call.graph.activate(input, ("clip", min_val, max_val))


@TABLE.rule("clamp clip")
def _clamp(call: Call, input: Value, min: Any = None, max: Any = None) -> Any:
    require(not isinstance(min, Value) and not isinstance(max, Value), "a bound is a tensor")
    return _hardtanh(
        call, input, -torch.inf if min is None else min, torch.inf if max is None else max
    )


@TABLE.rule("torch.where")
def _where(call: Call, condition: Value, input: Any, other: Any) -> Value:
    _require_fit(call, input, other)
    return call.graph.where(condition, input, other)


@TABLE.rule("masked_fill masked_fill_")
def _masked_fill(call: Call, input: Value, mask: Value, value: Any) -> Value:
    is_known_to_fit = isinstance(value, int | float) or (
        isinstance(value, Value) and value.dtype == input.dtype
    )
    require(is_known_to_fit, "only a run knows whether its value fits the type")
    return call.graph.where(mask, value, input)
