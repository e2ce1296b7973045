"""PyTorch's operators, as Dynamo records them, in terms of a graph's.

Each function has PyTorch's parameters. Arguments that it lacks raise TypeError, and the node then
stays with PyTorch.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch.fx import Node
from torch.nn import functional

from matfuse.graph import Graph, Value
from matfuse.torch._examples import UnsupportedError, count_elements

if TYPE_CHECKING:
    from matfuse.torch._translate import Translation

# A graph's plain loops take about 10 ns an element on Zen 3, and PyTorch's vector kernels 1. Past
# this many, that costs more than to end the stretch.
MOST_LOOP_ELEMENTS = 1 << 14


class Call(NamedTuple):
    translation: Translation
    graph: Graph
    result: Any  # Dynamo's example of it

    def cast(self, x: Any) -> Any:
        """To the result's type. Autocast leaves no node for that."""
        return x if x is None else self.translation.cast(x, self.result.dtype)

    @property
    def shape(self) -> tuple[Any, ...]:
        return self.translation.shape(self.result)


class Operator(NamedTuple):
    translate: Callable[..., Any]
    views: bool = False  # PyTorch may give a view of the first argument, or that tensor itself
    reads_first: bool = False  # the result's type and shape say all that the other arguments do
    multiplies: bool = False  # it is worth a stretch
    in_place: bool = False


_NAMESPACES = {"torch": [torch], "F": [functional, torch._C._nn], "operator": [operator]}
_OPERATORS: dict[Any, Operator] = {}


def _register(names: str, rule: Operator) -> None:
    """A bare name is a method and a function of torch, and ".name" only the method."""
    for name in names.split():
        space, dot, last = name.rpartition(".")
        modules = [] if dot and not space else _NAMESPACES[space or "torch"]
        targets = [getattr(module, last) for module in modules if hasattr(module, last)]
        in_place = last in ("iadd", "isub", "imul", "itruediv") or (
            last.endswith("_") and space != "operator"
        )
        for target in targets if space else [last, *targets]:
            _OPERATORS[target] = rule._replace(in_place=in_place)


def _rule(names: str, **traits: bool) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(translate: Callable[..., Any]) -> Callable[..., Any]:
        _register(names, Operator(translate, **traits))
        return translate

    return register


def find_operator(node: Node) -> Operator:
    rule = _OPERATORS.get(node.target) if node.op in ("call_function", "call_method") else None
    if rule is None:
        raise UnsupportedError("matfuse has no such operator")
    # Only an activation of torch.nn.functional has a True among its arguments for this.
    flags = [node.kwargs.get("inplace"), *(node.args[1:] if rule.translate in _FLAGGED else ())]
    return (
        rule._replace(in_place=True)
        if not rule.views and any(flag is True for flag in flags)
        else rule
    )


def _require(condition: object, reason: str) -> None:
    if not condition:
        raise UnsupportedError(reason)


def _require_small(call: Call, times: Any = 1) -> None:
    count = count_elements(call.result) * (times if isinstance(times, int) else 1)
    _require(count <= MOST_LOOP_ELEMENTS, "PyTorch's kernel is faster at this size")


def _scaled(call: Call, x: Any, factor: Any) -> Any:
    return x if factor == 1 else call.graph.mul(x, factor) if isinstance(x, Value) else x * factor


def _gathered(arguments: tuple[Any, ...]) -> Sequence[Any]:
    """PyTorch takes axes one by one, or as one sequence."""
    return arguments[0] if arguments and isinstance(arguments[0], tuple | list) else arguments


@_rule("F.linear", multiplies=True)
def _linear(call: Call, input: Value, weight: Value, bias: Value | None = None) -> Value:
    return call.graph.linear(call.cast(input), call.cast(weight), call.cast(bias))


@_rule("matmul mm bmm mv operator.matmul", multiplies=True)
def _matmul(call: Call, input: Value, other: Value) -> Value:
    return call.graph.matmul(call.cast(input), call.cast(other))


@_rule("addmm baddbmm addmv", multiplies=True)
def _addmm(call: Call, input: Value, a: Value, b: Value, *, beta: Any = 1, alpha: Any = 1) -> Any:
    _require(alpha != 0, "its alpha is 0")
    product = _scaled(call, _matmul(call, a, b), alpha)
    return product if beta == 0 else product + _scaled(call, call.cast(input), beta)


@_rule("torch.conv2d", multiplies=True)
def _patches(
    call: Call,
    input: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Value:
    """A convolution whose windows tile the image, as a vision transformer's first does."""

    def pair(value: Any) -> tuple[Any, ...]:
        return tuple(value) if isinstance(value, tuple | list) else (value, value)

    graph, window = call.graph, weight.shape[2:]
    tiles = (pair(stride), pair(padding), pair(dilation), groups) == (window, (0, 0), (1, 1), 1)
    _require(tiles and input.ndim == 4 and window != (1, 1), "it is not a plain cut into patches")
    batch, channels, rows, columns = call.shape
    x = call.cast(input)[:, :, : rows * window[0], : columns * window[1]]
    x = graph.reshape(x, (batch, weight.shape[1], rows, window[0], columns, window[1]))
    weight = graph.reshape(call.cast(weight), (channels, -1))
    x = graph.reshape(graph.permute(x, (0, 2, 4, 1, 3, 5)), (batch, rows, columns, weight.shape[1]))
    return graph.permute(graph.linear(x, weight, call.cast(bias)), (0, 3, 1, 2))


@_rule("F.scaled_dot_product_attention", multiplies=True)
def _attention(
    call: Call,
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Value:
    _require(dropout_p == 0, "it has dropout")
    heads = [x.shape[-3] for x in (query, key, value)] if enable_gqa else []
    _require(all(isinstance(count, int) for count in heads), "its number of heads varies")
    mask = attn_mask if attn_mask is None or attn_mask.dtype == bool else call.cast(attn_mask)
    return call.graph.attention(
        *map(call.cast, (query, key, value)), mask, is_causal=is_causal, scale=scale
    )


@_rule("F.layer_norm")
def _layer_norm(
    call: Call,
    input: Value,
    normalized_shape: Sequence[int],
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float = 1e-5,
) -> Value:
    return call.graph.layer_norm(input, weight, bias, axis=-len(normalized_shape), eps=eps)


@_rule("F.rms_norm torch.rms_norm")
def _rms_norm(
    call: Call,
    input: Value,
    normalized_shape: Sequence[int],
    weight: Value | None = None,
    eps: float | None = None,
) -> Value:
    return call.graph.rms_norm(input, weight, axis=-len(normalized_shape), eps=eps)


@_rule("softmax F.softmax")
def _softmax(
    call: Call, input: Value, dim: int, *_: Any, _stacklevel: int = 3, dtype: Any = None
) -> Value:
    return call.graph.softmax(call.cast(input), dim)


@_rule("F.embedding")
def _embedding(
    call: Call, input: Value, weight: Value, padding_idx: Any = None, max_norm: Any = None, *_: Any
) -> Value:
    _require(max_norm is None, "max_norm changes its weight")
    return call.graph.gather(weight, input)


@_rule("add add_ operator.add operator.iadd")
def _add(call: Call, input: Any, other: Any, *, alpha: Any = 1) -> Value:
    return call.graph.add(input, _scaled(call, other, alpha))


@_rule("sub sub_ operator.sub operator.isub")
def _sub(call: Call, input: Any, other: Any, *, alpha: Any = 1) -> Value:
    return call.graph.sub(input, _scaled(call, other, alpha))


@_rule("pow operator.pow")
def _pow(call: Call, input: Any, exponent: Any) -> Value:
    if exponent not in (2, 3):  # as norms and GELU have
        _require_small(call)
    return call.graph.pow(input, exponent)


def _method(name: str, call: Call, *operands: Any) -> Any:
    return getattr(call.graph, name)(*operands)


def _loop(name: str, call: Call, input: Value) -> Any:
    _require_small(call)
    return _method(name, call, input)


def _logical(name: str, call: Call, *operands: Any) -> Any:
    _require(call.result.dtype == torch.bool, "it works on the bits of integers")
    return _method(name, call, *operands)


def _activation(name: str, call: Call, input: Value, inplace: bool = False) -> Value:
    return call.graph.activate(input, name)  # type: ignore[arg-type]


def _reduce(
    name: str, call: Call, input: Value, dim: Any, keepdim: bool = False, *, dtype: Any = None
) -> Any:
    (axis,) = _gathered((dim,))
    if (name, axis % max(input.ndim, 1)) != ("mean", input.ndim - 1):  # as norms have
        _require_small(call, input.shape[axis])
    return getattr(call.graph, name)(input if dtype is None else call.cast(input), axis, keepdim)


_FLAGGED = []
for _name in (
    "relu",
    "relu6",
    "silu",
    "mish",
    "hardswish",
    "hardsigmoid",
    "sigmoid",
    "tanh",
    "abs",
    "sqrt",
):
    _FLAGGED.append(functools.partial(_activation, _name))
    _register(f"{_name} {_name}_ F.{_name}", Operator(_FLAGGED[-1]))
for _how, _table in {
    _method: {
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
        "where": "torch.where",
        "erf": "erf",
        "rsqrt": "rsqrt",
    },
    _loop: {name: name for name in ("exp", "log", "sin", "cos")},
    _logical: {"mul": "operator.and_", "maximum": "operator.or_"},
    _reduce: {name: name for name in ("sum", "mean", "amax")},
}.items():
    for _name, _names in _table.items():
        _register(_names, Operator(functools.partial(_how, _name)))  # type: ignore[arg-type]

_register("neg operator.neg", Operator(lambda call, x: -x))
_register("square", Operator(lambda call, x: x * x))
_register("operator.invert", Operator(lambda call, x: _logical("equal", call, x, False)))
_register("clone", Operator(lambda call, x: x, reads_first=True))


@_rule("F.gelu")
def _gelu(call: Call, input: Value, *, approximate: str = "none") -> Value:
    return call.graph.activate(input, "gelu_tanh" if approximate == "tanh" else "gelu")


@_rule("F.leaky_relu")
def _leaky_relu(
    call: Call, input: Value, negative_slope: float = 0.01, inplace: bool = False
) -> Value:
    return call.graph.activate(input, ("leaky_relu", negative_slope))


@_rule("F.hardtanh")
def _hardtanh(
    call: Call, input: Value, min_val: float = -1, max_val: float = 1, inplace: bool = False
) -> Value:
    return call.graph.activate(input, ("clip", min_val, max_val))


_FLAGGED += [_leaky_relu, _hardtanh]


@_rule("clamp clip")
def _clamp(call: Call, input: Value, min: Any = None, max: Any = None) -> Any:
    _require(not isinstance(min, Value) and not isinstance(max, Value), "a bound is a tensor")
    return _hardtanh(
        call, input, -torch.inf if min is None else min, torch.inf if max is None else max
    )


@_rule("masked_fill masked_fill_")
def _masked_fill(call: Call, input: Value, mask: Value, value: Any) -> Value:
    return call.graph.where(mask, value, input)


@_rule("torch.cat torch.concat")
def _cat(call: Call, tensors: Sequence[Value], dim: int = 0) -> Value:
    # An empty vector goes with tensors of any rank, and a new cache starts as one.
    parts = [call.cast(x) for x in tensors if x.shape != (0,) or call.result.ndim == 1]
    return call.graph.concat(parts, dim)


@_rule("torch.stack")
def _stack(call: Call, tensors: Sequence[Value], dim: int = 0) -> Value:
    before = (slice(None),) * (dim % call.result.ndim)
    return call.graph.concat([call.cast(x)[(*before, None)] for x in tensors], dim)


@_rule("torch.arange")
def _arange(call: Call, *bounds: Any, dtype: Any = None, device: Any = None) -> Any:
    start, stop = (0, *bounds) if len(bounds) == 1 else bounds
    return call.cast(call.graph.arange(start, stop))


@_rule("torch.tensor")
def _tensor(call: Call, data: Any, *, dtype: Any = None, device: Any = None) -> Value:
    _require(data in ([], ()) or isinstance(data, int | float), "it is not one number, or empty")
    value = call.cast(call.graph.constant(data if call.result.ndim == 0 else 0))
    return call.graph.expand(value, call.shape)


@_rule(
    ".to .float .double .half .bfloat16 .long .int .bool .type .type_as",
    views=True,
    reads_first=True,
)
def _to(call: Call, input: Value) -> Any:
    return call.cast(input)


@_rule(".contiguous", views=True, reads_first=True)
def _same(call: Call, input: Value) -> Value:
    return input


@_rule("F.dropout", views=True)
def _dropout(
    call: Call, input: Value, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Value:
    _require(not training, "it is training")
    return input


@_rule(
    ".view .view_as reshape .reshape_as flatten unflatten squeeze unsqueeze",
    views=True,
    reads_first=True,
)
def _reshape(call: Call, input: Value) -> Value:
    return call.graph.reshape(input, call.shape)


@_rule(".expand .expand_as broadcast_to", views=True, reads_first=True)
def _expand(call: Call, input: Value) -> Value:
    return call.graph.expand(input, call.shape)


@_rule("transpose", views=True)
def _transpose(call: Call, input: Value, dim0: int, dim1: int) -> Value:
    return call.graph.transpose(input, dim0, dim1)


@_rule("permute", views=True)
def _permute(call: Call, input: Value, *dims: Any) -> Value:
    return call.graph.permute(input, _gathered(dims))


@_rule("t", views=True)
def _reverse(call: Call, input: Value) -> Value:
    return call.graph.permute(input, reversed(range(input.ndim)))


def _attribute(call: Call, input: Value, name: str) -> Any:
    _require(name in ("T", "mT"), "matfuse has no such operator")
    return input.mT if name == "mT" else _reverse(call, input)


_OPERATORS[getattr] = Operator(_attribute, views=True)


@_rule("operator.getitem", views=True)
def _getitem(call: Call, input: Any, index: Any) -> Any:
    parts = index if isinstance(index, tuple) else (index,)
    _require(
        not any(isinstance(part, Value | list | tuple) for part in parts),
        "it has a tensor or a list as an index",
    )
    return input[index]


@_rule("split chunk", views=True)
def _split(call: Call, input: Value, sizes: Any, dim: int = 0) -> tuple[Value, ...]:
    parts, start = [], 0
    for part in call.result:
        stop: Any = start + call.translation.shape(part)[dim]
        parts.append(call.graph.slice(input, dim, start, stop))
        start = stop
    return tuple(parts)


@_rule("unbind", views=True)
def _unbind(call: Call, input: Value, dim: int = 0) -> tuple[Value, ...]:
    before = (slice(None),) * (dim % input.ndim)
    return tuple(input[(*before, index)] for index in range(len(call.result)))
