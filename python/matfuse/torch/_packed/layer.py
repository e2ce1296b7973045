"""What a module gains when one of its weights is packed."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from matfuse.torch._packed import state
from matfuse.torch._packed.calls import NO_TORCHSCRIPT
from matfuse.torch._packed.mixing import can_mix, mix
from matfuse.torch._packed.recipe import PACKED_TYPES
from matfuse.torch._packed.tensor import PackedTensor


def _move(weight: PackedTensor, move: Callable[..., Any]) -> Any:
    """What Module.to() and its like make of a weight. It stays packed while it is on the CPU."""
    sample = move(torch.empty(0, dtype=weight.dtype, device="cpu"))
    if weight.is_whole and sample.is_cpu and sample.dtype in PACKED_TYPES:
        weight.retype(sample.dtype)
        return weight
    return torch.nn.Parameter(move(weight.unpack()), weight.requires_grad)


@contextlib.contextmanager
def _stand_in(module: torch.nn.Module, **changes: Any) -> Iterator[Any]:
    """The module with other members, which no other thread sees. What else is set on it holds."""
    other = object.__new__(type(module))
    before = vars(module) | changes
    vars(other).update(before)
    yield other
    after = vars(other).items()
    vars(module).update({name: each for name, each in after if each is not before.get(name, other)})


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
                destination[prefix + name] = state.save(weight, destination)

    def _load_packed(self, state_dict: Any, prefix: str, *rest: Any) -> None:
        error_messages = rest[-1]
        for name, weight in self._packed_weights().items():
            if (key := prefix + name) in state_dict and weight.is_whole:
                try:
                    state.load(weight, state_dict[key])
                except (TypeError, ValueError) as error:
                    error_messages.append(f'matfuse cannot load "{key}": {error}')
                state_dict[key] = weight  # in PyTorch's own copy of the state

    def _load_from_state_dict(self, *arguments: Any) -> None:
        """The weights are loaded by a last hook, since the module's own may change the state."""
        hooks = self._load_state_dict_pre_hooks | {__name__: self._load_packed}
        with _stand_in(self, _load_state_dict_pre_hooks=hooks) as layer:
            super(PackedLayer, layer)._load_from_state_dict(*arguments)

    def _apply(self, fn: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """PyTorch would swap a packed weight even to move it to where it is, as some libraries do
        in each call. That fails once the model is compiled, or while another thread runs it."""
        packed = self._packed_weights()
        others = {name: each for name, each in self._parameters.items() if name not in packed}
        with _stand_in(self, _parameters=others) as layer:
            super(PackedLayer, layer)._apply(fn, *args, **kwargs)
        self._parameters.update(others | {name: _move(each, fn) for name, each in packed.items()})
        return self

    def __prepare_scriptable__(self) -> Any:
        if self._packed_weights():
            raise RuntimeError(NO_TORCHSCRIPT)
        return self

    def __reduce_ex__(self, protocol: Any) -> Any:
        return (new_layer, (self._original_class,), *super().__reduce_ex__(protocol)[2:])


class PackedExperts(PackedLayer):
    """transformers' experts, whose own forward() only chooses an implementation by the config."""

    _grouped_forward: Callable[..., Any]

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        choice = self.config._experts_implementation
        if choice in ("grouped_mm", "batched_mm", "auto") and not kwargs and can_mix(self, *args):
            return mix(self, *args)
        if choice == "batched_mm":  # which would copy an expert for each token
            return self._grouped_forward(*args, **kwargs)
        return super().forward(*args, **kwargs)


@functools.cache
def packed_class(original: Any) -> Any:
    if issubclass(original, PackedLayer):
        return original
    base, members = PackedLayer, {"_original_class": original, "__module__": __name__}
    # The forward() that chooses among the implementations is in the same module as they are.
    if grouped := getattr(original.forward, "__globals__", {}).get("grouped_mm_experts_forward"):
        base, members["_grouped_forward"] = PackedExperts, grouped
    return type(original)(f"Packed{original.__name__}", (base, original), members)


# Pickles name this function, so it keeps its module, its name and its parameter for good.
def new_layer(original: Any) -> Any:
    return object.__new__(packed_class(original))
