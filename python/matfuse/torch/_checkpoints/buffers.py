"""Buffers that no checkpoint holds, such as rotary frequencies, for a model on the meta device."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from typing import Any

import torch


def find_unsaved(model: torch.nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    for prefix, module in model.named_modules(remove_duplicate=False):
        for name, buffer in module.named_buffers(prefix, recurse=False, remove_duplicate=False):
            if name.rpartition(".")[2] in module._non_persistent_buffers_set:
                yield name, buffer


def _find_initializer(model: torch.nn.Module, path: str) -> Callable[[torch.nn.Module], Any]:
    """That of the innermost transformers model round a module, as from_pretrained would use."""
    while not hasattr(owner := model.get_submodule(path), "_init_weights") and path:
        path = path.rpartition(".")[0]
    return getattr(owner, "_init_weights", lambda module: None)


def _compute(model: torch.nn.Module, name: str) -> torch.Tensor:
    path, _, attribute = name.rpartition(".")
    module = model.get_submodule(path)
    # The initialiser writes parameters too, so it gets a copy, in which those have no memory.
    stand_ins: dict[int, Any] = {
        id(each): torch.nn.Parameter(torch.empty(each.shape, device="meta"), requires_grad=False)
        for each in module.parameters()
    }
    stand_ins |= {id(each): torch.empty_like(each, device="cpu") for each in module.buffers()}
    blank = stand_ins[id(getattr(module, attribute))]
    module = copy.deepcopy(module, stand_ins)
    _find_initializer(model, path)(module)
    buffer = getattr(module, attribute)
    if buffer is blank and not buffer._version:
        raise ValueError(
            f"the buffer {name} is on the meta device, and is not saved in checkpoints. Build the "
            "model under accelerate.init_empty_weights(), which leaves buffers on the CPU"
        )
    return buffer


def compute_unsaved(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Values for those that have none, by name. The model does not change."""
    return {name: _compute(model, name) for name, buffer in find_unsaved(model) if buffer.is_meta}
