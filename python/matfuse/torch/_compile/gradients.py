"""Gradients through a stretch whose weights are quantised.

Rounding has no useful derivative, so they are those of the exact operators, at the same inputs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

Runner = Callable[[Sequence[Any]], list[Any]]


class StraightThrough(torch.autograd.Function):  # type: ignore[misc]
    """Gives what `quantized` does. The backward pass repeats the work with `exact`."""

    @staticmethod
    def forward(
        ctx: Any, quantized: Runner, exact: Runner, constant: Sequence[int], *arguments: Any
    ) -> tuple[Any, ...]:
        results = quantized(arguments)
        ctx.exact = exact
        ctx.autocast = torch.get_autocast_dtype("cpu"), torch.is_autocast_enabled("cpu")
        ctx.numbers = [None if torch.is_tensor(each) else each for each in arguments]
        ctx.save_for_backward(*(each if torch.is_tensor(each) else None for each in arguments))
        ctx.mark_non_differentiable(*(results[place] for place in constant))
        ctx.set_materialize_grads(False)
        return tuple(results)

    @staticmethod
    @torch._disable_dynamo  # type: ignore[untyped-decorator]
    def backward(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        with torch.enable_grad(), torch.autocast("cpu", *ctx.autocast):
            # Views, so that a gradient stops at each argument though one is made from another.
            arguments = [
                number if tensor is None else tensor.view_as(tensor)
                for number, tensor in zip(ctx.numbers, ctx.saved_tensors, strict=True)
            ]
            results = ctx.exact(arguments)
        seeds = {
            result: gradient
            for result, gradient in zip(results, gradients, strict=True)
            if gradient is not None and result.requires_grad
        }
        needs = ctx.needs_input_grad[-len(arguments) :]
        found = iter(
            torch.autograd.grad(
                list(seeds),
                [each for each, need in zip(arguments, needs, strict=True) if need],
                list(seeds.values()),
                create_graph=torch.is_grad_enabled(),
                allow_unused=True,
            )
        )
        return tuple(next(found) if need else None for need in ctx.needs_input_grad)
