"""A packed weight in a state_dict(): its bytes if it is quantised, and else its values."""

from __future__ import annotations

import copy
import weakref
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from matfuse.torch._packed.recipe import Recipe
from matfuse.torch._packed.store import is_quantized, load_parts, replace, save_parts
from matfuse.torch._packed.tensor import PackedTensor

# With which save_pretrained() gives weights the shapes that a published checkpoint has.
_CUTS = ("chunk", "split", "transpose")


def load(weight: PackedTensor, given: Any) -> None:
    """Stored bytes bring their own format, and values take the one that the weight has."""
    if not isinstance(given, torch.Tensor):
        raise TypeError(f"it is a {type(given).__name__}, but must be a tensor")
    if given.is_meta:
        raise ValueError("it has no values")
    dense = weight.dense
    if given.dtype == torch.uint8 and given.ndim == 2:
        parts = load_parts(given)
        found, wanted = [each.shape for each in parts], [each.shape for each in weight.parts]
        if found != wanted:
            raise ValueError(f"it has packed weights of the shapes {found}, not {wanted}")
    elif given.shape != weight.shape:
        raise ValueError(f"it has the shape {tuple(given.shape)}, not {tuple(weight.shape)}")
    elif isinstance(given, PackedTensor) and given.is_whole and given.dense == dense:
        parts = list(given.parts)
    else:
        values = given.to("cpu", dense.dtype)
        parts = Recipe.of(weight.parts[0]).pack(values, dense.parts, dense.is_transposed)
    replace(weight.handle, parts)


class _Source:
    """A weight, and the copy of it that a state has."""

    def __init__(self, weight: PackedTensor) -> None:
        self._weight, self._parts = weight, weight.parts
        as_bytes = weight.is_whole and is_quantized(weight.parts[0])
        with torch.inference_mode(False):  # or it would have no version
            self.copy = save_parts(weight.parts) if as_bytes else weight.unpack()

    def write_back(self) -> None:
        weight = self._weight
        try:
            if not (getattr(weight, "is_whole", False) and weight.parts is self._parts):
                raise ValueError("it has changed since the state was taken, or is only a view")
            load(weight, self.copy)
        except (TypeError, ValueError) as error:
            raise RuntimeError(f"matfuse cannot write a packed weight's state: {error}") from None
        self._parts = weight.parts

    def lend(self, tensor: Any) -> Any:
        """That tensor as an entry, if it is on the copy's memory."""
        is_plain = type(tensor) is torch.Tensor and torch._C._has_storage(tensor)
        if is_plain and torch._C._storage_id(tensor) == torch._C._storage_id(self.copy):
            tensor = tensor.as_subclass(Entry)
            tensor._source = self
        return tensor


class Entry(torch.Tensor):  # type: ignore[misc]
    """An ordinary tensor, but that a write to it reaches the model, as one to any state does."""

    _source: _Source

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            entries = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Entry)]
            if func.__name__ in _CUTS and any(each.dtype == torch.uint8 for each in entries):
                raise RuntimeError(
                    f"{func.__name__}: this is a quantised weight's stored bytes, which could not "
                    "be loaded again. Give save_pretrained() save_original_format=False, or "
                    "convert the whole model"
                )
            versions = [each._version for each in entries]
            result = func(*args, **(kwargs or {}))
            for entry, version in zip(entries, versions, strict=True):
                if entry._version != version:
                    entry._source.write_back()
                lend = entry._source.lend
                is_several = type(result) in (list, tuple)
                result = type(result)(map(lend, result)) if is_several else lend(result)
            return result

    def _plain(self) -> torch.Tensor:
        with torch._C.DisableTorchFunctionSubclass():
            return self.detach()

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        return copy.deepcopy(self._plain(), memo)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._plain().__reduce_ex__(protocol)


# By the state's id and the weight's. Tied weights are one tensor in a state, as in any model's.
_entries: weakref.WeakValueDictionary[tuple[int, int], Entry] = weakref.WeakValueDictionary()


def save(weight: PackedTensor, state: dict[str, Any]) -> torch.Tensor:
    key = (id(state), id(weight))
    entry = _entries.get(key)
    if entry is None or not any(each is entry for each in state.values()):  # ids are reused
        source = _Source(weight)
        entry = _entries[key] = source.lend(source.copy)
    return entry
