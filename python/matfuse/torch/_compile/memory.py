"""Gives back working memory when a model is gone."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

from torch.fx import Node

from matfuse._native import trim_memory
from matfuse.torch._compile.examples import is_weight
from matfuse.torch._packed.tensor import PackedTensor


class ModelWatch:
    """Dynamo keeps a stretch for the next model of its class, so only a weight's end shows it."""

    def __init__(self, inputs: Sequence[Node]) -> None:
        self._places = [place for place, node in enumerate(inputs) if is_weight(node)]
        self._storage: weakref.ref[Any] | None = None
        self.is_missing = bool(self._places)

    def watch(self, arguments: Sequence[Any]) -> None:
        # torch.utils.swap_tensors refuses a tensor that has a weak reference of its own.
        weight = arguments[self._places[0]]
        memory = weight.handle if isinstance(weight, PackedTensor) else weight
        self._storage = weakref.ref(memory.untyped_storage(), self._end)
        self.is_missing = False

    def _end(self, _storage: object) -> None:
        self.is_missing = True
        trim_memory()
