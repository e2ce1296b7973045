"""What a module gains when one of its weights is packed. Its forward() stays its own."""

from __future__ import annotations

import copy
import functools
import weakref
from collections.abc import Callable
from typing import Any

import torch

from matfuse.torch._packed_tensor import PackedTensor
from matfuse.torch._recipe import Recipe
from matfuse.torch._store import is_quantized, load_parts, replace, save_parts

# By the state's id and the weight's. Tied weights are one tensor in a state, as in any model's.
_saved: weakref.WeakValueDictionary[tuple[int, int], torch.Tensor] = weakref.WeakValueDictionary()


def _save(weight: PackedTensor, state: dict[str, Any]) -> torch.Tensor:
    key = (id(state), id(weight))
    known = _saved.get(key)
    if known is not None and any(each is known for each in state.values()):  # ids are reused
        return known
    parts = weight.parts
    _saved[key] = saved = save_parts(parts) if is_quantized(parts[0]) else weight.unpack()
    return saved


def _load(weight: PackedTensor, given: Any) -> None:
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
    elif (
        isinstance(given, PackedTensor)
        and given._context == weight._context
        and given.stride() == weight.stride()
    ):
        parts = list(given.parts)
    else:
        values = given.to("cpu", dense.dtype)
        parts = Recipe.of(weight.parts[0]).pack(values, dense.parts, dense.is_transposed)
    replace(weight.handle, parts)


def _move(weight: PackedTensor, move: Callable[..., Any]) -> Any:
    """What Module.to() and its like make of a weight. It stays packed while it is on the CPU."""
    dense = weight.dense
    sample = move(torch.empty(0, dtype=dense.dtype, device="cpu"))
    if not sample.is_cpu or sample.dtype not in Recipe.TYPES:
        return torch.nn.Parameter(move(weight.unpack()), weight.requires_grad)
    if sample.dtype != dense.dtype:
        if not is_quantized(weight.parts[0]):
            values = move(weight.unpack())
            replace(weight.handle, Recipe().pack(values, dense.parts, dense.is_transposed))
        weight.retype(sample.dtype)
    return weight


class PackedLayer(torch.nn.Module):  # type: ignore[misc]
    """It comes before the module's own class, so code that looks for a Linear still finds one."""

    _original_class: type[torch.nn.Module]

    def _packed_weights(self) -> dict[str, PackedTensor]:
        parameters = self._parameters.items()
        return {name: each for name, each in parameters if isinstance(each, PackedTensor)}

    def extra_repr(self) -> str:
        formats = {each.parts[0].format for each in self._packed_weights().values()}
        items = [super().extra_repr(), *(f"format={each}" for each in sorted(formats))]
        return ", ".join(filter(None, items))

    __repr__ = torch.nn.Module.__repr__  # Conv1D's own would hide the format

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if not keep_vars:
            for name, weight in self._packed_weights().items():
                destination[prefix + name] = _save(weight, destination)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *rest: Any) -> None:
        error_messages = rest[-1]
        for name, weight in self._packed_weights().items():
            if (key := prefix + name) in state_dict:
                try:
                    _load(weight, state_dict[key])
                except (TypeError, ValueError) as error:
                    error_messages.append(f'matfuse cannot load "{key}": {error}')
                state_dict[key] = weight  # in PyTorch's own copy of the state
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def _apply(self, fn: Callable[..., Any], recurse: bool = True) -> Any:
        """PyTorch would swap a packed weight even for a move to where it is, as some libraries make
        in each call. That fails once the model is compiled, or while another thread runs it."""
        packed = self._packed_weights()
        rest = copy.copy(self)
        rest._parameters = {k: each for k, each in self._parameters.items() if k not in packed}
        super(PackedLayer, rest)._apply(fn, recurse)
        moved = {name: _move(weight, fn) for name, weight in packed.items()}
        self._parameters.update(rest._parameters | moved)
        return self

    def __reduce_ex__(self, protocol: Any) -> Any:
        return (new_layer, (self._original_class,), *super().__reduce_ex__(protocol)[2:])


@functools.cache
def packed_class(original: Any) -> Any:
    if issubclass(original, PackedLayer):
        return original
    members = {"_original_class": original, "__module__": __name__}
    return type(original)(f"Packed{original.__name__}", (PackedLayer, original), members)


# Pickles name this function, so it keeps its module, its name and its parameter for good.
def new_layer(original: Any) -> Any:
    return object.__new__(packed_class(original))
