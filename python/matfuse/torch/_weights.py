"""The parameters that have been packed, and how a change to one is noticed."""

from __future__ import annotations

import functools
import operator
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch

from matfuse.graph import Weight

packing = threading.RLock()  # held while a graph takes weights, and while repack() drops them
_version = operator.attrgetter("_version")


class User(Protocol):
    forget: Callable[[], object]


def stamp(parameters: Sequence[torch.Tensor]) -> tuple[list[int], list[int]]:
    """What differs once a parameter has been changed or given other memory."""
    try:
        versions = list(map(_version, parameters))
    except RuntimeError:  # a tensor that was made in inference mode has none
        versions = [0 if each.is_inference() else each._version for each in parameters]
    return list(map(torch.Tensor.data_ptr, parameters)), versions


def _describe(parameter: torch.Tensor) -> tuple[Any, ...]:
    return stamp([parameter]), parameter.dtype, parameter.shape, parameter.stride()


def is_misaligned(tensor: torch.Tensor) -> bool:
    """Weights are, if they are mapped from an old safetensors file such as GPT-2's."""
    return bool(tensor.data_ptr() % tensor.element_size())


class Held:
    """One parameter, for all the graphs that read it. They share its packed copy."""

    def __init__(self, parameter: torch.Tensor) -> None:
        self.users: weakref.WeakSet[User] = weakref.WeakSet()
        self.description = _describe(parameter)
        # This keeps the memory, so that other values cannot turn up at the same address.
        self._tensor = parameter.detach()
        self._weights: dict[torch.dtype, Weight] = {}
        self._watch = weakref.ref(parameter, functools.partial(_drop, id(parameter)))

    def weight(self, dtype: torch.dtype) -> Weight:
        if dtype not in self._weights:
            self._weights[dtype] = Weight(self._tensor.to(dtype, copy=is_misaligned(self._tensor)))
        return self._weights[dtype]


_held: dict[int, Held] = {}


def _drop(key: int, _reference: object = None) -> None:
    held = _held.pop(key, None)
    for user in list(held.users) if held else ():
        user.forget()


def hold(parameter: torch.Tensor) -> Held:
    key = id(parameter)
    if key in _held and _held[key].description != _describe(parameter):
        _drop(key)
    return _held.get(key) or _held.setdefault(key, Held(parameter))


def repack(model: torch.nn.Module | None = None) -> None:
    """Drop the packed copies of a model's weights, or of all, so that the next call packs again.

    It is needed after a change that PyTorch does not count, such as one through `weight.data`.
    """
    with packing:
        for key in list(_held) if model is None else map(id, model.parameters()):
            _drop(key)
