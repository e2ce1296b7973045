"""What Dynamo knows of each node's value.

Asking a symbolic size for its truth or its number would add a guard, and so compile the model
again for each length. Its expression and its hint are safe to read.
"""

from __future__ import annotations

import math
import operator
from typing import Any

import torch
from torch.fx import Node

TYPES = frozenset(
    getattr(torch, name)
    for name in "float64 float32 bfloat16 float16 int64 int32 int16 int8 uint8 bool".split()  # noqa: SIM905
)


class UnsupportedError(Exception):
    """Says why a node stays with PyTorch."""


def example_of(node: Node) -> Any:
    if "example_value" not in node.meta and node.op == "get_attr":
        return operator.attrgetter(node.target)(node.graph.owning_module)
    return node.meta.get("example_value")


def hint(size: Any) -> int:
    """The size in the call that was traced."""
    number = size.node.hint if isinstance(size, torch.SymInt) else size
    if number is None:
        raise UnsupportedError("a size depends on the data")
    return int(number)


def count_elements(example: torch.Tensor) -> int:
    return math.prod(map(hint, example.shape))


def check_tensor(example: Any) -> None:
    plain = (torch.Tensor, torch.nn.Parameter, torch._subclasses.FakeTensor)
    if type(example) not in plain or example.layout != torch.strided or example.is_nested:
        raise UnsupportedError("it is not on plain, dense tensors")
    if torch._C._functorch.is_functorch_wrapped_tensor(example):
        raise UnsupportedError("it is inside a transform of torch.func")
    if example.device.type != "cpu":
        raise UnsupportedError(f"it is on {example.device.type}")
    if example.dtype not in TYPES:
        raise UnsupportedError(f"it has the type {example.dtype}")


def memory_order(example: torch.Tensor) -> list[int]:
    """The axes from the outermost. Those of size 1 stay where they are."""
    moving = [axis for axis, size in enumerate(example.shape) if hint(size) > 1]
    by_stride = iter(sorted(moving, key=lambda axis: -hint(example.stride()[axis])))
    return [next(by_stride) if axis in moving else axis for axis in range(example.ndim)]


def is_weight(node: Node) -> bool:
    example = example_of(node)
    return (
        node.op in ("placeholder", "get_attr")
        and isinstance(example, torch.nn.Parameter)
        and all(isinstance(size, int) for size in example.shape)
    )
