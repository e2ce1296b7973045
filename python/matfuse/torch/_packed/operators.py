"""The custom operators that converted layers call.

`matfuse::linear` multiplies by the rows of a packed weight from `start` to `stop`, which are whole
matrices of its store. `matfuse::embedding` gives some of its rows.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from matfuse import _native
from matfuse._native import PackedWeight
from matfuse.torch._packed.store import Store, find_store
from matfuse.torch._profiler import Range
from matfuse.torch._storage import is_unreadable
from matfuse.torch._threads import on_torch_threads

_library = torch.library.Library("matfuse", "FRAGMENT")
_library.define("linear(Tensor input, Tensor handle, Tensor? bias, int start, int stop) -> Tensor")
_library.define(
    "embedding(Tensor handle, Tensor rows, int in_features, ScalarType dtype) -> Tensor"
)
linear = torch.ops.matfuse.linear.default
embedding = torch.ops.matfuse.embedding.default

_multiply = on_torch_threads(_native.linear)
_unpack = on_torch_threads(_native.unpack)


def _read_rows(store: Store, rows: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    height, width = store.matrices[0].shape
    values = torch.empty((*rows.shape, width), dtype=dtype, device="cpu")
    if len(store.matrices) == 1:
        return _unpack(store.matrices[0], rows, out=values)
    rows, lines, start = rows.flatten(), values.view(-1, width), 0
    places, counts = (rows // height).unique_consecutive(return_counts=True)
    for place, stop in zip(places.tolist(), counts.cumsum(0).tolist(), strict=True):
        _unpack(store.matrices[place], rows[start:stop] % height, out=lines[start:stop])
        start = stop
    return values


def _run_embedding(
    handle: torch.Tensor, rows: torch.Tensor, in_features: int, dtype: torch.dtype
) -> torch.Tensor:
    store = find_store(handle)
    if rows.numel():
        least, most = map(int, rows.aminmax())
        if least < 0 or most >= len(store.matrices) * store.matrices[0].shape[0]:
            raise IndexError("index out of range in self")  # as PyTorch has it
    with Range(store.range_name):
        return _read_rows(store, rows, dtype)


def _run_linear(
    input: torch.Tensor, handle: torch.Tensor, bias: torch.Tensor | None, start: int, stop: int
) -> torch.Tensor:
    store = find_store(handle)
    with Range(store.range_name):
        return _multiply_rows(input, store, bias, start, stop)


def _multiply_rows(
    input: torch.Tensor, store: Store, bias: torch.Tensor | None, start: int, stop: int
) -> torch.Tensor:
    if input.dtype not in store.input_types:  # as under autocast, which would cast the weight too
        weight = _read_rows(store, torch.arange(start, stop, device="cpu"), input.dtype)
        return torch.nn.functional.linear(input, weight, bias).contiguous()
    try:
        return _multiply_parts(input, store.matrices, bias, start, stop)
    except ValueError:  # to look at the addresses first would slow every call
        if not (is_unreadable(input) or (bias is not None and is_unreadable(bias))):
            raise
    addend = None if bias is None else bias.clone()
    return _multiply_parts(input.clone(), store.matrices, addend, start, stop)


def _multiply_parts(
    input: torch.Tensor, parts: Sequence[PackedWeight], bias: Any, start: int, stop: int
) -> torch.Tensor:
    height = parts[0].shape[0]
    if stop - start == height:
        return _multiply(input, parts[start // height], bias)
    result = input.new_empty((*input.shape[:-1], stop - start))
    for first in range(start, stop, height):
        outputs = slice(first - start, first - start + height)
        addend = None if bias is None else bias[outputs]
        _multiply(input, parts[first // height], addend, out=result[..., outputs])
    return result


def _fake_embedding(
    handle: torch.Tensor, rows: torch.Tensor, in_features: int, dtype: torch.dtype
) -> torch.Tensor:
    return rows.new_empty((*rows.shape, in_features), dtype=dtype)


def _fake_linear(
    input: torch.Tensor, handle: torch.Tensor, bias: torch.Tensor | None, start: int, stop: int
) -> torch.Tensor:
    return input.new_empty((*input.shape[:-1], stop - start))


def _read_weight(handle: torch.Tensor, rows: Sequence[int], width: int, dtype: torch.dtype) -> Any:
    return embedding(handle, torch.arange(*rows, device="cpu"), width, dtype)


def below_autograd(operator: Any, keys: torch.DispatchKeySet, *arguments: Any) -> Any:
    with torch._C._AutoDispatchBelowAutograd():
        return operator.redispatch(keys & torch._C._after_autograd_keyset, *arguments)


class _Linear(torch.autograd.Function):  # type: ignore[misc]
    """The weight's values last only for its own product. Rounded inputs count as exact."""

    @staticmethod
    def forward(ctx: Any, keys: Any, input: Any, handle: Any, bias: Any, *rows: int) -> Any:
        ctx.save_for_backward(handle)
        ctx.rows, ctx.width = rows, input.shape[-1]
        return below_autograd(linear, keys, input, handle, bias, *rows)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        of_input = of_bias = None
        if ctx.needs_input_grad[1]:
            (handle,) = ctx.saved_tensors
            of_input = gradient @ _read_weight(handle, ctx.rows, ctx.width, gradient.dtype)
        if ctx.needs_input_grad[3]:
            of_bias = gradient.sum_to_size(gradient.shape[-1])
        return None, of_input, None, of_bias, None, None


def has_tangent(tensor: torch.Tensor | None) -> bool:
    """Each call asks, and autograd's keys are on, so it needs no guards, unlike _torch's."""
    return tensor is not None and torch._unpack_dual(tensor, 0)[1] is not None


def _differentiate_linear(keys: Any, input: Any, handle: Any, bias: Any, *rows: int) -> Any:
    """torch.library.register_autograd() would lose a tangent."""
    if torch._C._is_fwd_grad_enabled() and (has_tangent(input) or has_tangent(bias)):
        weight = _read_weight(handle, rows, input.shape[-1], input.dtype)
        return torch.nn.functional.linear(input, weight, bias)
    if torch.is_grad_enabled() and torch._C._any_requires_grad(input, bias):
        return _Linear.apply(keys, input, handle, bias, *rows)
    return below_autograd(linear, keys, input, handle, bias, *rows)


_library.impl("linear", _run_linear, "CPU")
_library.impl("linear", _differentiate_linear, "Autograd", with_keyset=True)
_library.impl("embedding", _run_embedding, "CPU")
torch.library.register_fake(linear, _fake_linear, lib=_library)
torch.library.register_fake(embedding, _fake_embedding, lib=_library)
