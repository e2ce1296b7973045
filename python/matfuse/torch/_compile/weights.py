"""The parameters that have been packed, and how a change to one is noticed.

A tensor's version misses many writes, such as those through `.data` and those of fused optimisers.
So its storage is marked copy-on-write, and PyTorch clears that mark before any write.

Nothing here keeps a parameter or its memory alive, or refers to the parameter even weakly, with
which torch.utils.swap_tensors would fail. Graphs borrow the memory, and may run only after
locate() and Lease.holds() have shown that the caller's tensors still lie there.
"""

from __future__ import annotations

import functools
import logging
import operator
import threading
import weakref
from collections.abc import Callable, Container, Sequence
from typing import Any

import torch
from torch._C._dynamo.guards import TensorGuards

from matfuse.graph import Weight
from matfuse.torch._storage import Mover, address_of, borrow, is_marked, mark

# To pack costs as much as tens of calls. So a weight that has changed this many times in a row,
# each time within QUIET_CALLS calls, is read unpacked until it has stayed the same for so many.
MOST_QUICK_CHANGES = 8
QUIET_CALLS = 16

packing = threading.RLock()  # held while a storage is marked, and while a graph takes weights
_log = logging.getLogger("matfuse")
_version = operator.attrgetter("_version")
_storage_id = torch._C._storage_id


def locate(parameters: Sequence[torch.Tensor]) -> tuple[int, ...]:
    """What differs once a parameter has been given other memory."""
    return (
        *map(_storage_id, parameters),
        *map(torch._C._data_address, parameters),
        *map(torch.Tensor.storage_offset, parameters),
    )


def _versions(parameters: Sequence[torch.Tensor]) -> list[int]:
    """These still tell of a write if someone else's lazy clone has marked the storage again."""
    try:
        return list(map(_version, parameters))
    except RuntimeError:  # a tensor that was made in inference mode has none
        return [0 if each.is_inference() else each._version for each in parameters]


class Held:
    """One parameter's values, for all the graphs that read them. They share its packed copy."""

    def __init__(self, parameter: torch.Tensor) -> None:
        self.dtype = parameter.dtype
        self._tensor = borrow(parameter)
        self._weights: dict[torch.dtype, Weight] = {}

    def weight(self, dtype: torch.dtype) -> Weight:
        if dtype not in self._weights:
            self._weights[dtype] = Weight(self._tensor.to(dtype))
        return self._weights[dtype]


class _Watch:
    """One storage. It has one mark, so whoever finds that cleared must tell all its readers."""

    def __init__(self, parameter: torch.Tensor) -> None:
        forget = functools.partial(_forget, _storage_id(parameter))
        self._storage = weakref.ref(parameter.untyped_storage(), forget)
        self.leases: weakref.WeakSet[Lease] = weakref.WeakSet()
        self.held: weakref.WeakValueDictionary[Any, Held] = weakref.WeakValueDictionary()
        self.was_marked = False
        self.changes = self.quick_changes = 0
        self.calls = 0  # the most that an ended lease has served since the last change

    def look(self, parameter: torch.Tensor, mover: Mover) -> None:
        """Act on any change since the last look, and mark the storage if that can be done."""
        if self.was_marked and is_marked(parameter):
            return
        if self.was_marked:
            for lease in list(self.leases):
                if self in lease.packed:
                    lease.end()
            self.held.clear()
            self.changes += 1
            self.quick_changes = self.quick_changes + 1 if self.calls < QUIET_CALLS else 0
            self.calls = 0
        self.was_marked = mark(parameter) or (mover.move(parameter) and mark(parameter))

    def hold(self, parameter: torch.Tensor) -> Held:
        view = (address_of(parameter), parameter.dtype, parameter.shape, parameter.stride())
        key = (*view, *_versions([parameter]))
        return self.held.get(key) or self.held.setdefault(key, Held(parameter))


_watches: dict[int, _Watch] = {}


def _forget(storage_id: int, _reference: object = None) -> None:
    watch = _watches.pop(storage_id, None)
    for lease in list(watch.leases) if watch else ():
        lease.end()


class Lease:
    """One graph's use of its weights, which ends when one is freed or a packed one changes.

    It is made with `packing` held. The weights at the places in `quantized` are packed however
    often they change.
    """

    def __init__(self, weights: Sequence[torch.Tensor], quantized: Container[int]) -> None:
        self.on_end: Callable[[], object] | None = None
        self.held: dict[int, Held] = {}  # by place; the other weights are read where they lie
        self.packed: set[_Watch] = set()
        self._restless: dict[int, _Watch] = {}
        self._owners = list(map(id, weights))
        self._has_ended = False
        self._calls = 1
        self._changes = self._quiet_calls = 0  # of the restless weights
        mover = Mover()
        for place, weight in enumerate(weights):
            self._take(place, weight, mover, place in quantized)
        self._versions = _versions(self._pick_held(weights))
        # Dynamo checks no frozen weight's shape, strides or type, and in PyTorch 2.6 no module's.
        self._layouts = TensorGuards(*weights, dynamic_dims_sizes=None, dynamic_dims_strides=None)

    def _take(self, place: int, weight: torch.Tensor, mover: Mover, insists: bool) -> None:
        key = _storage_id(weight)
        watch = _watches.get(key) or _watches.setdefault(key, _Watch(weight))
        watch.leases.add(self)
        if not weight.untyped_storage().nbytes() or weight.is_neg():
            return
        watch.look(weight, mover)
        if not watch.was_marked:
            _log.info("matfuse reads a weight unpacked: PyTorch cannot watch its memory")
        elif watch.quick_changes >= MOST_QUICK_CHANGES and not insists:
            _log.info("matfuse reads a weight unpacked: it keeps changing")
            self._restless[place] = watch
        else:
            self.held[place] = watch.hold(weight)
            self.packed.add(watch)

    def _pick_held(self, weights: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
        return weights if len(self.held) == len(weights) else [weights[at] for at in self.held]

    def _has_settled(self, weights: Sequence[torch.Tensor]) -> bool:
        with packing:
            for place, watch in self._restless.items():
                watch.look(weights[place], Mover())
            changes = sum(watch.changes for watch in self._restless.values())
            self._quiet_calls = self._quiet_calls + 1 if changes == self._changes else 0
            self._changes = changes
            if self._quiet_calls < QUIET_CALLS:
                return False
            for watch in self._restless.values():
                watch.quick_changes = 0
            self.end()
            return True

    def holds(self, weights: Sequence[torch.Tensor]) -> bool:
        """Whether the graph may serve a call with these, which lie where the first ones did."""
        if self._restless and self._has_settled(weights):
            return False
        held = self._pick_held(weights)
        valid = (
            all(map(is_marked, held))
            and self._layouts.check(*weights)
            # Other parameters on the same memory count their versions apart.
            and (_versions(held) == self._versions or not self.is_for(weights))
            and not self._has_ended  # last: a thread ends a lease before it marks a storage again
        )
        self._calls += valid
        return valid

    def is_for(self, weights: Sequence[torch.Tensor]) -> bool:
        return self._owners == list(map(id, weights))

    def end(self) -> None:
        self._has_ended = True
        for watch in self.packed:
            watch.calls = max(watch.calls, self._calls)
        on_end, self.on_end = self.on_end, None
        if on_end:
            on_end()


def repack(model: torch.nn.Module | None = None) -> None:
    """Drop the packed copies of a model's weights, or of all, so that the next call packs again.

    It is needed only after a write that PyTorch has no part in, such as one through a NumPy array
    that was made before the weight was packed.
    """
    with packing:
        dense = () if model is None else filter(torch._C._has_storage, model.parameters())
        for storage_id in list(_watches) if model is None else map(_storage_id, dense):
            _forget(storage_id)
