"""A converted layer's packed weights, and the tensor that stands for them in PyTorch.

An operator takes only tensors, and tracers copy those. So a handle is a tensor that holds a key,
and any copy of it finds the weights for as long as the first one is alive.
"""

from __future__ import annotations

import ctypes
import itertools
import secrets
import weakref
from collections.abc import Sequence

import torch

from matfuse._native import PackedWeight, load_packed, save_packed
from matfuse.graph import Weight
from matfuse.torch._profiler import describe_weight

_NARROW = frozenset((torch.float32, torch.bfloat16, torch.float16))


class Store(ctypes.c_int64):
    """The memory of a handle, which so keeps the weights alive."""

    parts: tuple[PackedWeight, ...]  # of one shape and format, and stacked by rows; or one stack
    constants: tuple[Weight, ...]  # the same, for graphs, whose owners watch for these to go
    matrices: tuple[PackedWeight, ...]  # the same, or the groups of that stack
    input_types: frozenset[torch.dtype]
    serial: int  # which no other weights have had
    range_name: str  # which gives the profiler their format


_stores: weakref.WeakValueDictionary[int, Store] = weakref.WeakValueDictionary()
_serials = itertools.count()


def is_quantized(part: PackedWeight) -> bool:
    return bool(part.quantize or part.group_size)


def type_of(part: PackedWeight) -> torch.dtype:
    return getattr(torch, part.dtype.name)


def _fill(store: Store, parts: Sequence[PackedWeight]) -> None:
    store.parts = tuple(parts)
    store.constants = tuple(map(Weight, parts))
    *groups, _, _ = parts[0].shape
    store.matrices = tuple(parts[0][each] for each in range(*groups)) if groups else store.parts
    store.input_types = (_NARROW if is_quantized(parts[0]) else frozenset()) | {type_of(parts[0])}
    description = describe_weight(parts[0].format, parts[0].quantize_input)
    store.range_name = f"matfuse::weight: {description}"
    store.serial = next(_serials)


def make_handle(parts: Sequence[PackedWeight]) -> torch.Tensor:
    store = Store(secrets.randbits(63))  # so that a key from another process finds nothing
    _fill(store, parts)
    _stores[store.value] = store
    return torch.frombuffer(store, dtype=torch.int64)


def find_store(handle: torch.Tensor) -> Store:
    try:
        return _stores[handle.item()]
    except KeyError:
        raise RuntimeError(
            "matfuse: this copy of a packed weight's handle has outlived the weight, or is from "
            "another process. Save an exported program before run_decompositions(), not after."
        ) from None


def replace(handle: torch.Tensor, parts: Sequence[PackedWeight]) -> None:
    """The serial changes too, so whatever was built for the old weights is not found again."""
    _fill(find_store(handle), parts)
    torch.autograd.graph.increment_version(handle)


def save_parts(parts: Sequence[PackedWeight]) -> torch.Tensor:
    """The stored form: uint8, with what save_packed() makes of a part in each row."""
    data = bytearray().join(map(save_packed, parts))
    return torch.frombuffer(data, dtype=torch.uint8).view(len(parts), -1)


def load_parts(saved: torch.Tensor) -> list[PackedWeight]:
    return [load_packed(row) for row in saved.cpu().contiguous()]
