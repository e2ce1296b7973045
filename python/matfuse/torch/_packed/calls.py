"""Which of PyTorch's calls on a packed weight become the custom operators.

Each function here gives None for a call that they do not take. That includes a wrong one, so that
PyTorch raises its own error.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.nn import functional

from matfuse.torch._packed import grouped, operators
from matfuse.torch._packed.dense import Dense, Rows, View

aten = torch.ops.aten

NO_TORCHSCRIPT = "matfuse: TorchScript cannot hold a converted layer; use torch.export"
_INDICES = (torch.int32, torch.int64)


class Packed(torch.Tensor):  # type: ignore[misc]
    """What the modules under PackedTensor need of one."""

    handle: torch.Tensor
    dense: Dense
    # Worked out once, so that no call has to.
    as_weight: Rows | None
    as_factor: Rows | None
    as_stack: Any  # the operator that multiplies by it, if it is a whole stack, either way round
    unpack: Callable[..., torch.Tensor]


def find_stack_operator(dense: Dense, view: View) -> Any:
    if not dense.groups or len(view.shape) != 3:
        return None
    if view == dense.as_factors:
        return grouped.grouped_mm
    return grouped.grouped_mm_backward if view == dense.as_factors.mT else None


def _is_ordinary(tensor: Any) -> bool:
    return (
        isinstance(tensor, torch.Tensor)
        and not isinstance(tensor, Packed)
        and tensor.is_cpu
        and tensor.layout == torch.strided
        and not tensor.is_nested
    )


def _autocast(dtype: torch.dtype) -> torch.dtype:
    is_cast = dtype.is_floating_point and dtype != torch.float64
    return torch.get_autocast_dtype("cpu") if is_cast else dtype


def _multiply(input: Any, weight: Packed, rows: Rows | None, bias: Any) -> Any:
    if rows is None or weight.requires_grad or not _is_ordinary(input):
        return None
    if input.ndim == 0 or input.shape[-1] != weight.dense.in_features:
        return None
    if bias is not None and not (_is_ordinary(bias) and bias.shape == (rows[1] - rows[0],)):
        return None
    dtype = weight.dense.dtype
    if torch.is_autocast_enabled("cpu"):
        dtype, input = _autocast(dtype), input.to(_autocast(input.dtype))
        bias = None if bias is None else bias.to(_autocast(bias.dtype))
    if input.dtype != dtype or (bias is not None and bias.dtype != dtype):
        return None
    return operators.linear(input, weight.handle, bias, rows[0], rows[1])


def _linear(input: Any, weight: Any, bias: Any = None) -> Any:
    return _multiply(input, weight, weight.as_weight, bias) if isinstance(weight, Packed) else None


def _addmm(bias: Any, input: Any, factor: Any) -> Any:
    is_taken = isinstance(factor, Packed) and input.ndim == factor.ndim == 2
    return _multiply(input, factor, factor.as_factor, bias) if is_taken else None


def _takes_stack(input: Any, stack: Any) -> bool:
    is_stack = isinstance(stack, Packed) and stack.as_stack and not stack.requires_grad
    return bool(is_stack and _is_ordinary(input) and input.shape[-1:] == stack.shape[1:2])


def _grouped_mm(
    input: Any, stack: Any, offs: Any = None, bias: Any = None, out_dtype: Any = None
) -> Any:
    if not (_takes_stack(input, stack) and _is_ordinary(offs)) or bias is not None:
        return None
    if input.ndim != 2 or input.dtype != stack.dtype or out_dtype not in (None, input.dtype):
        return None
    if offs.shape != stack.shape[:1] or offs.dtype not in _INDICES:
        return None
    return stack.as_stack(input, stack.handle, offs, stack.shape[2])


def _bmm(input: Any, factor: Any) -> Any:
    """A stack has as many rows for each expert. A matrix is here since matmul() repeats it for an
    input that cannot be folded."""
    is_taken = isinstance(factor, Packed) and input.ndim == factor.ndim == 3
    if not (is_taken and input.shape[0] == factor.shape[0]):
        return None
    if not _takes_stack(input, factor):
        return _multiply(input, factor, factor.as_factor, None)
    dtype = factor.dtype
    if torch.is_autocast_enabled("cpu"):
        dtype, input = _autocast(dtype), input.to(_autocast(input.dtype))
    if input.dtype != dtype:
        return None
    groups, rows, _ = input.shape
    offs = torch.arange(1, groups + 1, device="cpu") * rows
    result = factor.as_stack(input.flatten(0, 1), factor.handle, offs, factor.shape[2])
    return result.view(groups, rows, factor.shape[2])


def _index(stack: Any, indices: Any) -> Any:
    """Only the experts that are chosen are unpacked."""
    if not (isinstance(stack, Packed) and stack.as_stack and len(indices) == 1):
        return None
    (chosen,), dense = indices, stack.dense
    if not (_is_ordinary(chosen) and chosen.dtype in _INDICES):
        return None
    rows = torch.arange(dense.groups * dense.out_features, device="cpu").view(dense.groups, -1)
    values = operators.embedding(stack.handle, rows[chosen], dense.in_features, dense.dtype)
    return (values.mT if stack.as_stack is grouped.grouped_mm else values).contiguous()


def _embedding(table: Any, rows: Any, *_: Any) -> Any:
    """The other arguments bear only on the table's gradient."""
    if not (isinstance(table, Packed) and _is_ordinary(rows)) or table.requires_grad:
        return None
    dense = table.dense
    if dense.groups or table.as_weight != (0, dense.out_features) or rows.dtype not in _INDICES:
        return None
    return operators.embedding(table.handle, rows, dense.in_features, dense.dtype)


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    functional.linear: _linear,
    torch.addmm: _addmm,
    torch.bmm: _bmm,
}
_OPERATORS: dict[Any, Callable[..., Any]] = {
    aten.mm.default: lambda input, factor: _addmm(None, input, factor),
    aten.addmm.default: _addmm,
    aten.bmm.default: _bmm,
    aten.embedding.default: _embedding,
    aten.index.Tensor: _index,
}
_GROUPED_NAMES = ("_grouped_mm", "grouped_mm_fallback")


def _is_grouped_mm(function: Any) -> bool:
    """PyTorch's, or the one that transformers defines for the types that torch.compile lacks."""
    return getattr(function, "__name__", "").removesuffix(".default") in _GROUPED_NAMES


def take_function(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """A layer's own call, before PyTorch has spent time on views of the weight."""
    if function is functional.embedding:
        return _embedding(args[1], args[0]) if kwargs["max_norm"] is None else None
    if function in _FUNCTIONS and not kwargs and len(args) <= 3:
        take = _FUNCTIONS[function]
    elif _is_grouped_mm(function) and len(args) >= 2:
        take = _grouped_mm
    else:
        return None
    if torch._C._is_tracing():
        raise RuntimeError(NO_TORCHSCRIPT)
    # The transforms of torch.func have rules only for PyTorch's own operators.
    return None if torch._C._are_functorch_transforms_active() else take(*args, **kwargs)


def take_operator(operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Any other way to the same product. Autograd has done its part by now."""
    take = _grouped_mm if _is_grouped_mm(operator) else _OPERATORS.get(operator)
    if take is None or kwargs:
        return None
    return take(*(each.detach() if _is_ordinary(each) else each for each in args))
