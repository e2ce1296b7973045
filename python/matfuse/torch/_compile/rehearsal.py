"""Asks eager mode whether it takes a node's arguments.

Dynamo's examples come from kernels that skip many of the real ones' checks: of types that must
agree, say, or of a number that must fit a type. Those do not depend on sizes, so tiny tensors show
them, in whichever release of PyTorch and under whichever autocast is in force.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from matfuse.torch._compile.examples import UnsupportedError, example_of


def call_eagerly(node: Node, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if node.op == "call_method":
        return getattr(args[0], node.target)(*args[1:], **kwargs)
    return node.target(*args, **kwargs)


def _shrunk(argument: Any) -> Any:
    """A shape with no size past 2. Sizes that were equal, or that broadcast, stay so."""
    if not isinstance(argument, tuple | list):
        return argument
    return [
        min(each, 2) if isinstance(each, int) else 2 if isinstance(each, torch.SymInt) else each
        for each in argument
    ]


def rehearse(node: Node, given: Mapping[Node, Any]) -> bool:
    """Whether eager mode takes it. `given` has the values of the stretch's inputs."""

    def stand_in(read: Node) -> Any:
        example = example_of(read)
        if isinstance(example, torch.Tensor):
            return torch.zeros(_shrunk(example.shape), dtype=example.dtype, device="cpu")
        if read in given:
            return given[read]
        return example.node.hint or 0 if isinstance(example, torch.SymInt) else example

    args, kwargs = map_arg((node.args, node.kwargs), stand_in)
    args, kwargs = list(map(_shrunk, args)), {name: _shrunk(kwargs[name]) for name in kwargs}
    try:
        dtype = call_eagerly(node, args, kwargs).dtype
    except (RuntimeError, TypeError, ValueError, IndexError, OverflowError, AssertionError):
        return False
    if dtype != example_of(node).dtype:
        raise UnsupportedError(f"eager mode gives {node.name} the type {dtype}")
    return True
