"""The rules that make, join, convert or view tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from matfuse.graph import Value
from matfuse.torch._compile.rules import Call, Operator, Table, gathered, require, require_numbers

TABLE = Table()


@TABLE.rule("torch.cat torch.concat")
def _cat(call: Call, tensors: Sequence[Value], dim: int = 0) -> Value:
    # An empty vector goes with tensors of any rank, and a new cache starts as one.
    parts = [call.cast(x) for x in tensors if x.shape != (0,) or call.result.ndim == 1]
    return call.graph.concat(parts, dim)


@TABLE.rule("torch.stack")
def _stack(call: Call, tensors: Sequence[Value], dim: int = 0) -> Value:
    require_numbers(dim=dim)
    before = (slice(None),) * (dim % call.result.ndim)
    return call.graph.concat([call.cast(x)[(*before, None)] for x in tensors], dim)


@TABLE.rule("torch.arange")
def _arange(call: Call, *bounds: Any, dtype: Any = None, device: Any = None) -> Any:
    require(len(bounds) <= 2, "it has a step")
    start, stop = (0, *bounds) if len(bounds) == 1 else bounds
    return call.cast(call.graph.arange(start, stop))


@TABLE.rule("torch.tensor")
def _tensor(call: Call, data: Any, *, dtype: Any = None, device: Any = None) -> Value:
    require(data in ([], ()) or isinstance(data, int | float), "it is not one number, or empty")
    value = call.cast(call.graph.constant(data if call.result.ndim == 0 else 0))
    return call.graph.expand(value, call.shape)


@TABLE.rule(
    ".to .float .double .half .bfloat16 .long .int .bool .type .type_as",
    views=True,
    reads_first=True,
)
def _to(call: Call, input: Value) -> Any:
    return call.cast(input)


@TABLE.rule(".contiguous", views=True, reads_first=True)
def _same(call: Call, input: Value) -> Value:
    return input


@TABLE.rule("F.dropout", views=True)
def _dropout(
    call: Call, input: Value, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Value:
    require(not training or p == 0, "it is training")
    return input


@TABLE.rule(
    ".view .view_as reshape .reshape_as flatten unflatten squeeze unsqueeze",
    views=True,
    reads_first=True,
)
def _reshape(call: Call, input: Value) -> Value:
    return call.graph.reshape(input, call.shape)


@TABLE.rule(".expand .expand_as broadcast_to", views=True, reads_first=True)
def _expand(call: Call, input: Value) -> Value:
    return call.graph.expand(input, call.shape)


@TABLE.rule("transpose", views=True)
def _transpose(call: Call, input: Value, dim0: int, dim1: int) -> Value:
    return call.graph.transpose(input, dim0, dim1)


@TABLE.rule("permute", views=True)
def _permute(call: Call, input: Value, *dims: Any) -> Value:
    return call.graph.permute(input, gathered(dims))


@TABLE.rule("t", views=True)
def _reverse(call: Call, input: Value) -> Value:
    return call.graph.permute(input, reversed(range(input.ndim)))


def _attribute(call: Call, input: Value, name: str) -> Any:
    require(name in ("T", "mT"), "matfuse has no such operator")
    return input.mT if name == "mT" else _reverse(call, input)


# Dynamo records x.T and x.mT as the first in PyTorch 2.13, and as the others in 2.16.
TABLE[getattr] = Operator(_attribute, views=True)
TABLE[torch.ops.aten.numpy_T] = Operator(_reverse, views=True)
TABLE[torch.ops.aten.mT] = Operator(lambda call, x: x.mT, views=True)


@TABLE.rule("operator.getitem", views=True)
def _getitem(call: Call, input: Any, index: Any) -> Any:
    parts = index if isinstance(index, tuple) else (index,)
    require(
        not any(isinstance(part, Value | list | tuple) for part in parts),
        "it has a tensor or a list as an index",
    )
    return input[index]


@TABLE.rule("split chunk", views=True)
def _split(call: Call, input: Value, sizes: Any, dim: int = 0) -> tuple[Value, ...]:
    require_numbers(dim=dim)
    parts, start = [], 0
    for part in call.result:
        stop: Any = start + call.translation.shape(part)[dim]
        parts.append(call.graph.slice(input, dim, start, stop))
        start = stop
    return tuple(parts)


@TABLE.rule("unbind", views=True)
def _unbind(call: Call, input: Value, dim: int = 0) -> tuple[Value, ...]:
    require_numbers(dim=dim)
    before = (slice(None),) * (dim % input.ndim)
    return tuple(input[(*before, index)] for index in range(len(call.result)))
