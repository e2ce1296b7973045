"""The custom operators that a converted stack of experts calls.

`offs` has the end of each expert's rows. `matfuse::grouped_mm` multiplies those rows as a linear
layer would, and `matfuse::grouped_mm_backward` by the transposes. So each is the other's gradient.
"""

from __future__ import annotations

import functools
import itertools
from typing import Any

import torch

from matfuse import _native
from matfuse.torch._packed.operators import below_autograd, has_tangent
from matfuse.torch._packed.store import Store, find_store
from matfuse.torch._profiler import Range
from matfuse.torch._storage import is_unreadable
from matfuse.torch._threads import on_torch_threads

_library = torch.library.Library("matfuse", "FRAGMENT")
_library.define("grouped_mm(Tensor input, Tensor handle, Tensor offs, int out_features) -> Tensor")
_library.define(
    "grouped_mm_backward(Tensor gradient, Tensor handle, Tensor offs, int in_features) -> Tensor"
)
grouped_mm = torch.ops.matfuse.grouped_mm.default
grouped_mm_backward = torch.ops.matfuse.grouped_mm_backward.default
_ADJOINTS = {grouped_mm: grouped_mm_backward, grouped_mm_backward: grouped_mm}

_multiply = on_torch_threads(_native.grouped_mm)
_unpack = on_torch_threads(_native.unpack)


def multiply(
    input: torch.Tensor, store: Store, offs: torch.Tensor, bias: Any, dtype: torch.dtype
) -> torch.Tensor:
    with Range(store.range_name):
        input = input.clone() if is_unreadable(input) else input
        bias = bias.clone() if bias is not None and is_unreadable(bias) else bias
        return _multiply(input, store.parts[0].mT, offs=offs, bias=bias, out_dtype=dtype)


def _multiply_values(
    input: torch.Tensor, store: Store, offs: torch.Tensor, is_backward: bool
) -> torch.Tensor:
    """The experts that have rows are unpacked, one at a time."""
    bounds = [0, *offs.tolist()]
    if len(offs) != len(store.matrices) or bounds != sorted(bounds) or bounds[-1] > len(input):
        raise ValueError(
            f"grouped_mm: offs must be {len(store.matrices)} ends, which never fall and are "
            f"from 0 to {len(input)}"
        )
    weight = input.new_empty(store.matrices[0].shape)
    factor = weight if is_backward else weight.T
    result = input.new_zeros((len(input), factor.shape[1]))
    with Range(store.range_name):
        for matrix, (start, stop) in zip(store.matrices, itertools.pairwise(bounds), strict=True):
            if start < stop:
                _unpack(matrix, out=weight)
                torch.mm(input[start:stop], factor, out=result[start:stop])
    return result


def _run(input: torch.Tensor, handle: torch.Tensor, offs: torch.Tensor, _: int) -> torch.Tensor:
    store = find_store(handle)
    if input.dtype in store.input_types:
        return multiply(input, store, offs, None, input.dtype)
    return _multiply_values(input, store, offs, is_backward=False)


def _run_backward(
    gradient: torch.Tensor, handle: torch.Tensor, offs: torch.Tensor, _: int
) -> torch.Tensor:
    return _multiply_values(gradient, find_store(handle), offs, is_backward=True)


def _fake(input: torch.Tensor, handle: torch.Tensor, offs: torch.Tensor, width: int) -> Any:
    return input.new_empty((input.shape[0], width))


class _Product(torch.autograd.Function):  # type: ignore[misc]
    """Either operator. Rounded inputs count as exact."""

    @staticmethod
    def forward(
        ctx: Any, operator: Any, keys: Any, input: Any, handle: Any, offs: Any, width: int
    ) -> Any:
        ctx.save_for_backward(handle, offs)
        ctx.adjoint, ctx.width = _ADJOINTS[operator], input.shape[1]
        return below_autograd(operator, keys, input, handle, offs, width)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return None, None, ctx.adjoint(gradient, *ctx.saved_tensors, ctx.width), None, None, None


def _differentiate(operator: Any, keys: Any, input: torch.Tensor, *rest: Any) -> Any:
    if torch._C._is_fwd_grad_enabled() and has_tangent(input):
        primal, tangent = (operator(each, *rest) for each in torch._unpack_dual(input, 0))
        return torch._make_dual(primal, tangent, 0)
    if input.requires_grad and torch.is_grad_enabled():
        return _Product.apply(operator, keys, input, *rest)
    return below_autograd(operator, keys, input, *rest)


for _operator, _kernel in ((grouped_mm, _run), (grouped_mm_backward, _run_backward)):
    _library.impl(_operator, _kernel, "CPU")
    _derivative = functools.partial(_differentiate, _operator)
    _library.impl(_operator, _derivative, "Autograd", with_keyset=True)
    torch.library.register_fake(_operator, _fake, lib=_library)
