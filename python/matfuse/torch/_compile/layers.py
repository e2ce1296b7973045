"""The rules for products, attention, norms and embeddings."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from matfuse.graph import Value
from matfuse.torch._compile.converted import Converted
from matfuse.torch._compile.rules import Call, Table, require, require_numbers

TABLE = Table()


@TABLE.rule("F.linear", multiplies=True, factors=("weight",))
def _linear(call: Call, input: Value, weight: Value, bias: Value | None = None) -> Any:
    return call.linear(input, weight, bias)


@TABLE.rule("matmul mm bmm mv operator.matmul", multiplies=True, factors=("other",))
def _matmul(call: Call, input: Value, other: Value) -> Any:
    return call.multiply(input, other)


@TABLE.rule("addmm baddbmm addmv", multiplies=True, factors=("b",))
def _addmm(call: Call, input: Value, a: Value, b: Value, *, beta: Any = 1, alpha: Any = 1) -> Any:
    require_numbers(alpha=alpha, beta=beta)
    # Whether a NaN spreads from under a zero depends on which of its kernels PyTorch picks.
    require(alpha != 0, "its alpha is 0")
    return call.multiply(a, b, input if beta else None, beta=beta, alpha=alpha)


@TABLE.rule("torch.conv2d", multiplies=True, factors=("weight",))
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
    require(tiles and input.ndim == 4 and window != (1, 1), "it is not a plain cut into patches")
    batch, channels, rows, columns = call.shape
    x = call.cast(input)[:, :, : rows * window[0], : columns * window[1]]
    x = graph.reshape(x, (batch, weight.shape[1], rows, window[0], columns, window[1]))
    weight = graph.reshape(call.cast(weight), (channels, -1))
    x = graph.reshape(graph.permute(x, (0, 2, 4, 1, 3, 5)), (batch, rows, columns, weight.shape[1]))
    return graph.permute(graph.linear(x, weight, call.cast(bias)), (0, 3, 1, 2))


@TABLE.rule("F.scaled_dot_product_attention", multiplies=True)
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
    require(dropout_p == 0, "it has dropout")
    heads = [x.shape[-3] for x in (query, key, value)] if enable_gqa else []
    require(all(isinstance(count, int) for count in heads), "its number of heads varies")
    query, key, value = map(call.cast, (query, key, value))
    # Autocast narrows a mask with the rest. Without it, one of float32 keeps its precision.
    if torch.is_autocast_enabled("cpu") and attn_mask is not None and attn_mask.dtype != bool:
        attn_mask = call.cast(attn_mask)
    return call.graph.attention(query, key, value, attn_mask, is_causal=is_causal, scale=scale)


@TABLE.rule("F.layer_norm")
def _layer_norm(
    call: Call,
    input: Value,
    normalized_shape: Sequence[int],
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float = 1e-5,
) -> Value:
    return call.graph.layer_norm(input, weight, bias, axis=-len(normalized_shape), eps=eps)


@TABLE.rule("F.rms_norm torch.rms_norm")
def _rms_norm(
    call: Call,
    input: Value,
    normalized_shape: Sequence[int],
    weight: Value | None = None,
    eps: float | None = None,
) -> Value:
    return call.graph.rms_norm(input, weight, axis=-len(normalized_shape), eps=eps)


@TABLE.rule("softmax F.softmax")
def _softmax(
    call: Call, input: Value, dim: int, *_: Any, _stacklevel: int = 3, dtype: Any = None
) -> Value:
    return call.graph.softmax(call.cast(input), dim)


@TABLE.rule("F.embedding", indexes=True, table="weight")
def _embedding(
    call: Call, input: Value, weight: Any, padding_idx: Any = None, max_norm: Any = None, *_: Any
) -> Any:
    require(max_norm is None, "max_norm changes its weight")
    table = weight.whole() if isinstance(weight, Converted) else weight
    return call.cast(call.graph.gather(table, input))
