"""The rules for the layers of torch.nn that Dynamo records as one node, products and all."""

from __future__ import annotations

import math
from typing import Any

import torch

from matfuse.graph import Graph, Value
from matfuse.torch._compile.converted import Converted
from matfuse.torch._compile.rules import Call, Table, require

TABLE = Table()
PADDING = 1  # the mask_type of one that is (batch, keys)


def _split_heads(graph: Graph, x: Value, heads: int) -> Value:
    """(batch, length, width) as (batch, heads, length, width of a head)."""
    return graph.transpose(graph.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), 1, 2)


def _join_heads(graph: Graph, x: Value) -> Value:
    batch, heads, length, width = x.shape
    return graph.reshape(graph.transpose(x, 1, 2), (batch, length, heads * width))


def _thirds(x: Any) -> list[Any]:
    if x is None:
        return [None] * 3
    if isinstance(x, Converted):
        return x.split(3)
    third = x.shape[0] // 3
    return [x[place * third : (place + 1) * third] for place in range(3)]


def _project(call: Call, inputs: list[Value], weight: Any, bias: Value | None) -> list[Value]:
    """Queries, keys and values, by a weight that has the rows of all three."""
    if inputs[0] is inputs[1] is inputs[2] and isinstance(weight, Value):
        y, width = call.linear(inputs[0], weight, bias), weight.shape[0] // 3
        return [y[..., place * width : (place + 1) * width] for place in range(3)]
    return list(map(call.linear, inputs, _thirds(weight), _thirds(bias)))


def _hide(call: Call, hidden: Value) -> Any:
    """What to add to the scores, so as to leave out these keys."""
    return call.cast(call.graph.where(hidden, -math.inf, 0.0))


def _scores(query: Any, key: Value) -> Any:
    return (query * math.sqrt(1 / query.shape[-1])) @ key.mT


@TABLE.rule(
    "F.multi_head_attention_forward",
    multiplies=True,
    sized=True,
    factors=(
        *("in_proj_weight", "out_proj_weight"),
        *("q_proj_weight", "k_proj_weight", "v_proj_weight"),
    ),
)
def _multi_head_attention(
    call: Call,
    query: Value,
    key: Value,
    value: Value,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Value | None,
    in_proj_bias: Value | None,
    bias_k: Value | None,
    bias_v: Value | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Value,
    out_proj_bias: Value | None,
    training: bool = True,
    key_padding_mask: Value | None = None,
    need_weights: bool = True,
    attn_mask: Value | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Value | None = None,
    k_proj_weight: Value | None = None,
    v_proj_weight: Value | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[Value, Value | None]:
    require(not training or dropout_p == 0, "it has dropout")
    require(bias_k is None and bias_v is None and not add_zero_attn, "it adds a key")
    call = call._replace(result=call.result[0])
    graph, is_batched = call.graph, query.ndim == 3

    firsts = {x: graph.transpose(x, 0, 1) if is_batched else x[None] for x in (query, key, value)}
    firsts = {x: call.cast(first) for x, first in firsts.items()}
    inputs, bias = [firsts[x] for x in (query, key, value)], call.cast(in_proj_bias)
    if use_separate_proj_weight:
        weights = (q_proj_weight, k_proj_weight, v_proj_weight)
        projected = list(map(call.linear, inputs, weights, _thirds(bias)))
    else:
        projected = _project(call, inputs, call.cast(in_proj_weight), bias)
    q, k, v = (_split_heads(graph, x, num_heads) for x in projected)

    is_causal = is_causal and key_padding_mask is None and not need_weights
    masks = []
    if attn_mask is not None and not is_causal:
        by_head = (*q.shape[:3], k.shape[2])
        masks.append(graph.reshape(attn_mask, by_head) if attn_mask.ndim == 3 else attn_mask)
    if key_padding_mask is not None:
        masks.append(graph.reshape(key_padding_mask, (q.shape[0], 1, 1, k.shape[2])))
    terms = [_hide(call, x) if x.dtype == bool else x for x in masks]
    mask = sum(terms[1:], terms[0]) if terms else None
    if torch.is_autocast_enabled("cpu"):
        mask = call.cast(mask)

    shares = None
    if need_weights:
        scores = _scores(q, k)
        shares = graph.softmax(scores if mask is None else scores + mask)
        attended = shares @ v
        shares = graph.mean(shares, 1) if average_attn_weights else shares
        shares = shares if is_batched else shares[0]
    else:
        attended = graph.attention(q, k, v, mask, is_causal=is_causal)
    y = call.linear(_join_heads(graph, attended), out_proj_weight, out_proj_bias)
    return graph.transpose(y, 0, 1) if is_batched else y[0], shares


@TABLE.rule(
    "torch._transformer_encoder_layer_fwd",
    multiplies=True,
    sized=True,
    factors=("qkv_weight", "proj_weight", "ffn_weight_1", "ffn_weight_2"),
)
def _encoder_layer(
    call: Call,
    src: Value,
    embed_dim: int,
    num_heads: int,
    qkv_weight: Value,
    qkv_bias: Value,
    proj_weight: Value,
    proj_bias: Value,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    norm_weight_1: Value,
    norm_bias_1: Value,
    norm_weight_2: Value,
    norm_bias_2: Value,
    ffn_weight_1: Value,
    ffn_bias_1: Value,
    ffn_weight_2: Value,
    ffn_bias_2: Value,
    mask: Value | None = None,
    mask_type: int | None = None,
) -> Value:
    """nn.TransformerEncoderLayer's fast path."""
    graph = call.graph

    def attend(x: Value) -> Any:
        projected = _project(call, [x] * 3, qkv_weight, qkv_bias)
        q, k, v = (_split_heads(graph, each, num_heads) for each in projected)
        scores = _scores(q, k)
        if mask is not None:
            # This path leaves out a key for any number but 0, and adds nothing to a score.
            hidden = graph.cast(mask[:, None, None] if mask_type == PADDING else mask, bool)
            scores = scores + _hide(call, hidden)
        return call.linear(_join_heads(graph, graph.softmax(scores) @ v), proj_weight, proj_bias)

    def feed_forward(x: Value) -> Any:
        x = call.linear(x, ffn_weight_1, ffn_bias_1)
        return call.linear(
            graph.activate(x, "gelu" if use_gelu else "relu"), ffn_weight_2, ffn_bias_2
        )

    x = src
    for block, weight, bias in (
        (attend, norm_weight_1, norm_bias_1),
        (feed_forward, norm_weight_2, norm_bias_2),
    ):
        if norm_first:
            x = x + block(graph.layer_norm(x, weight, bias, eps=eps))
        else:
            x = graph.layer_norm(x + block(x), weight, bias, eps=eps)
    return x
