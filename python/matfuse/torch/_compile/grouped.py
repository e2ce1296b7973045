"""The rules for grouped products, of which transformers makes its experts."""

from __future__ import annotations

from typing import Any

import torch
from torch.fx import Node

from matfuse.graph import Value
from matfuse.torch._compile.converted import Converted, is_converted
from matfuse.torch._compile.examples import example_of
from matfuse.torch._compile.rules import Call, Operator, Table, require

TABLE = Table()

# PyTorch starts each row of a grouped product at a multiple of so many bytes.
_ALIGNMENT = 1 if torch.version.hip else 16


def _count_spare(result: torch.Tensor) -> Any:
    """The elements between one row and the next."""
    return -result.shape[-1] % max(_ALIGNMENT // result.element_size(), 1)


def may_be_padded(node: Node, rule: Operator) -> bool:
    """Whether eager mode's result may have gaps. Dynamo shows them only in a build for CUDA."""
    if not rule.pads:
        return False
    example = example_of(node)
    if example.ndim == 2 and any(map(is_converted, node.all_input_nodes)):
        return False  # eager mode then runs our own operator
    return not isinstance(example.shape[-1], int) or bool(_count_spare(example))


def pad_rows(result: torch.Tensor) -> torch.Tensor:
    """With eager mode's strides, without which it would refuse the result as a factor."""
    if not (spare := _count_spare(result)):
        return result
    *outer, length = result.shape
    return result.new_empty((*outer, length + spare))[..., :length].copy_(result).detach()


def _are_irregular(input: torch.Tensor, mat2: torch.Tensor, offs: torch.Tensor | None) -> bool:
    """Whether offsets fall or pass the end. PyTorch cuts as Python's slices do, so takes them."""
    if offs is None:
        return False
    length = mat2.shape[1] if input.ndim == 3 else input.shape[0 if mat2.ndim == 3 else 1]
    ends = [0, *offs.tolist(), length]
    return ends != sorted(ends)


@TABLE.rule(
    "torch._grouped_mm aten::_grouped_mm",
    multiplies=True,
    sized=True,
    factors=("mat2",),
    takes_stacks=True,
    pads=True,
    is_lenient=lambda given: _are_irregular(given["input"], given["mat2"], given.get("offs")),
)
def _grouped_mm(
    call: Call,
    input: Value,
    mat2: Any,
    offs: Value | None = None,
    bias: None = None,
    out_dtype: Any = None,
) -> Value:
    require(bias is None, "it has a bias")
    if isinstance(mat2, Converted):
        mat2 = mat2.mT.whole().mT
    return call.graph.grouped_mm(input, mat2, offs=offs)


@TABLE.rule(
    "transformers::grouped_mm_fallback",
    multiplies=True,
    sized=True,
    factors=("weight",),
    takes_stacks=True,
    is_lenient=lambda given: _are_irregular(given["input"], given["weight"], given["offs"]),
)
def _fallback(call: Call, input: Value, weight: Any, offs: Value) -> Value:
    """What transformers calls while it is compiled, in any type but bfloat16."""
    return _grouped_mm(call, input, weight, offs)
