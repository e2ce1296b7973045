"""Which of PyTorch's calls on a packed weight become the custom operators.

Each function here gives None for a call that they do not take. That includes a wrong one, so that
PyTorch raises its own error.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.nn import functional

from matfuse.torch._packed import operators
from matfuse.torch._packed.dense import Dense, Rows

aten = torch.ops.aten

NO_TORCHSCRIPT = "matfuse: TorchScript cannot hold a converted layer; use torch.export"


class Packed(torch.Tensor):  # type: ignore[misc]
    """What the modules under PackedTensor need of one."""

    handle: torch.Tensor
    dense: Dense
    # Worked out once, so that no call has to.
    as_weight: Rows | None
    as_factor: Rows | None
    unpack: Callable[..., torch.Tensor]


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


def _bmm(input: Any, factor: Any) -> Any:
    """As matmul() spells a product whose input cannot be folded into one matrix."""
    is_taken = isinstance(factor, Packed) and input.ndim == factor.ndim == 3
    is_taken = is_taken and input.shape[0] == factor.shape[0]
    return _multiply(input, factor, factor.as_factor, None) if is_taken else None


def _embedding(table: Any, rows: Any, *_: Any) -> Any:
    """The other arguments bear only on the table's gradient."""
    if not (isinstance(table, Packed) and _is_ordinary(rows)) or table.requires_grad:
        return None
    dense = table.dense
    if table.as_weight != (0, dense.out_features) or rows.dtype not in (torch.int32, torch.int64):
        return None
    return operators.embedding(table.handle, rows, dense.in_features, dense.dtype)


_FUNCTIONS: dict[Any, Callable[..., Any]] = {functional.linear: _linear, torch.addmm: _addmm}
_OPERATORS: dict[Any, Callable[..., Any]] = {
    aten.mm.default: lambda input, factor: _addmm(None, input, factor),
    aten.addmm.default: _addmm,
    aten.bmm.default: _bmm,
    aten.embedding.default: _embedding,
}


def take_function(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """A layer's own call, before PyTorch has spent time on views of the weight."""
    if function is functional.embedding:
        return _embedding(args[1], args[0]) if kwargs["max_norm"] is None else None
    if function not in _FUNCTIONS or kwargs or len(args) > 3:
        return None
    if torch._C._is_tracing():
        raise RuntimeError(NO_TORCHSCRIPT)
    # The transforms of torch.func have rules only for PyTorch's own operators.
    return None if torch._C._are_functorch_transforms_active() else _FUNCTIONS[function](*args)


def take_operator(operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Any other way to the same product. Autograd has done its part by now."""
    if operator not in _OPERATORS or kwargs:
        return None
    return _OPERATORS[operator](*(each.detach() if _is_ordinary(each) else each for each in args))
