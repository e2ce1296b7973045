"""Experts that a file keeps as separate linear layers, and a model as stacks."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch

from matfuse.torch._checkpoints.layer import Layer
from matfuse.torch._checkpoints.settings import lacking
from matfuse.torch._checkpoints.tensors import join_name

# An expert's layers in each stack, in order, as Qwen and as Mixtral name them.
LAYERS: dict[str, list[tuple[str, ...]]] = {
    "gate_up_proj": [("gate_proj", "up_proj"), ("w1", "w3")],
    "up_proj": [("up_proj",)],
    "down_proj": [("down_proj",), ("w2",)],
}
_Fields = TypeVar("_Fields", bound=tuple[Any, ...])


def owner_of(path: str) -> str:
    """The module that has the stacks, if this is one expert's layer, and else the path itself."""
    return re.sub(r"(?<=experts)\.\d+\.\w+$", "", path)


def split(whole: Layer, parts: Sequence[str]) -> list[list[Layer]]:
    """Each expert's layers."""

    def find(suffix: str) -> Layer:
        name, own_name = (join_name(path, suffix) for path in (whole.name, whole.own_name))
        outputs = whole.outputs // len(parts)
        return Layer(name, own_name, torch.nn.Linear, outputs, whole.inputs, whole.tensors)

    return [[find(f"{group}.{part}") for part in parts] for group in range(*whole.stack)]


def _outline(fields: tuple[Any, ...]) -> list[Any]:
    return [(each.dtype, each.shape) if torch.is_tensor(each) else each for each in fields]


def stack(experts: Sequence[Sequence[Layer]], read: Callable[[Layer], _Fields]) -> _Fields:
    """What `read` gives, with an axis for the experts, and each one's layers joined by rows."""
    first = read(experts[0][0])
    shape = (len(experts), len(experts[0]))
    fields = [
        each.new_empty(shape + each.shape) if torch.is_tensor(each) else each for each in first
    ]
    for group, layers in enumerate(experts):
        for part, layer in enumerate(layers):
            piece = read(layer) if group or part else first
            if type(piece) is not type(first) or _outline(piece) != _outline(first):
                raise lacking(
                    layer.tensors.place(layer.name),
                    f"experts in several forms, and this one's differs from {experts[0][0].name}'s",
                )
            for whole, each in zip(fields, piece, strict=True):
                if torch.is_tensor(each):
                    whole[group, part] = each
    return type(first)(*(each.flatten(1, 2) if torch.is_tensor(each) else each for each in fields))
