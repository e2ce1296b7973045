"""The forward pass of transformers' experts, for inference.

Its own makes seven arrays that have a row for each choice of an expert, and takes some thirty
operators. Beside int8 weights, that is a third of the experts' time.
"""

from __future__ import annotations

from typing import Any

import torch
from torch.autograd import forward_ad
from torch.nn import functional

from matfuse._torch import find_tracer
from matfuse.torch._packed import grouped
from matfuse.torch._packed.tensor import PackedTensor
from matfuse.torch._profiler import Range


def _is_inference() -> bool:
    """Whether nothing records the operators, for derivatives or for a graph."""
    return not (
        torch.compiler.is_compiling()
        or torch.is_grad_enabled()
        or forward_ad._current_level >= 0
        or torch._C._are_functorch_transforms_active()
        or find_tracer()
    )


def _names_of(experts: Any) -> tuple[str, str]:
    return "gate_up_proj" if getattr(experts, "has_gate", True) else "up_proj", "down_proj"


def can_mix(experts: Any, *arguments: Any) -> bool:
    if (
        not _is_inference()
        or len(arguments) != 3
        or getattr(experts, "has_post_expert_norm", False)
    ):
        return False
    if not all(type(each) is torch.Tensor and each.is_cpu and each.ndim == 2 for each in arguments):
        return False
    states, chosen, weights = arguments
    if chosen.shape != weights.shape or len(chosen) != len(states) or not chosen.numel():
        return False
    operator = grouped.grouped_mm if experts.is_transposed else grouped.grouped_mm_backward
    return all(
        isinstance(each, PackedTensor)
        and each.as_stack is operator
        and each.dense.dtype == states.dtype
        and states.dtype in each.store.input_types
        for each in map(experts._parameters.get, _names_of(experts))
    )


def mix(experts: Any, states: torch.Tensor, chosen: torch.Tensor, weights: torch.Tensor) -> Any:
    """For each row of `states`, the weighted sum of what its chosen experts make of it."""
    up, down = _names_of(experts)
    ids, order = chosen.flatten().sort()
    count = experts._parameters[up].dense.groups
    offs = torch.searchsorted(ids, torch.arange(1, count + 1, device="cpu"))

    def project(rows: torch.Tensor, name: str, dtype: torch.dtype) -> torch.Tensor:
        bias = getattr(experts, f"{name}_bias") if experts.has_bias else None
        with Range("matfuse::grouped_mm"):
            return grouped.multiply(rows, experts._parameters[name].store, offs, bias, dtype)

    activate = experts._apply_gate if up == "gate_up_proj" else experts.act_fn
    wide = torch.promote_types(states.dtype, torch.float32)
    rows = states.index_select(0, order // chosen.shape[1])
    rows = project(rows, up, states.dtype)
    rows = activate(rows).to(states.dtype)
    rows = project(rows, down, wide)
    places = order.argsort().view(chosen.shape)
    sums = functional.embedding_bag(places, rows, mode="sum", per_sample_weights=weights.to(wide))
    return sums.to(states.dtype)
