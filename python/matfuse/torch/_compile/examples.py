"""What Dynamo knows of each node's value.

Asking a symbolic size for its truth or its number would add a guard, and so compile the model
again for each length. Its expression and its hint are safe to read.
"""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch.fx import Node

TYPES = frozenset((torch.float64, torch.float32, torch.bfloat16, torch.float16, torch.bool)) | {
    torch.int64,
    torch.int32,
    torch.int16,
    torch.int8,
    torch.uint8,
}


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


def is_float(node: Node) -> bool:
    return isinstance(example_of(node), float | torch.SymFloat)


def guess_float(node: Node) -> float:
    """Its value in the call that was traced. For one that depends on the data, any will do."""
    example = example_of(node)
    number = example.node.hint if isinstance(example, torch.SymFloat) else example
    return 0.5 if number is None else float(number)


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


def _if_large(size: Any) -> int:
    """The size if all its symbols are large, which is enough to put strides in order."""
    if not isinstance(size, torch.SymInt):
        return int(size)
    return int(size.node.expr.subs(dict.fromkeys(size.node.expr.free_symbols, 1 << 20)))


def memory_order(example: torch.Tensor) -> list[int]:
    """The axes from the outermost. Those of size 1 stay where they are."""
    try:
        sizes, strides = (list(map(hint, each)) for each in (example.shape, example.stride()))
    except UnsupportedError:
        sizes, strides = (list(map(_if_large, each)) for each in (example.shape, example.stride()))
    moving = [axis for axis, size in enumerate(sizes) if size > 1]
    by_stride = iter(sorted(moving, key=lambda axis: -strides[axis]))
    return [next(by_stride) if axis in moving else axis for axis in range(example.ndim)]


def is_module_tensor(node: Node) -> bool:
    """Whether it is a parameter, or a module's buffer or other tensor, and has a fixed shape."""
    example = example_of(node)
    is_owned = "_dynamo_static_input_type" in node.meta.get("tensor_dict", ())
    return (
        node.op in ("placeholder", "get_attr")
        and isinstance(example, torch.Tensor if is_owned else torch.nn.Parameter)
        and all(isinstance(size, int) for size in example.shape)
    )


def is_weight(node: Node) -> bool:
    return is_module_tensor(node) and isinstance(example_of(node), torch.nn.Parameter)
