"""Keeps a write to a packed weight from being lost: one that would change it raises."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from matfuse.torch._packed.calls import Packed
from matfuse.torch._packed.dense import View

aten = torch.ops.aten
_library = torch.library.Library("aten", "IMPL")

READ_ONLY = (
    "matfuse: a converted layer's weight is packed, and cannot be written in place. Change it "
    "before convert(), load new values with load_state_dict(), or give the layer a new Parameter."
)
NO_MEMORY = "matfuse: a packed weight has no memory that others can read or share; use its clone()"


def require_same(weight: Packed, values: torch.Tensor) -> None:
    """PyTorch's own code writes a weight back unchanged, as DistributedDataParallel's does."""
    is_itself = isinstance(values, Packed) and values.handle is weight.handle
    if is_itself and View.of(values) == View.of(weight):
        return
    if not (values.is_cpu and torch.equal(weight.unpack().to(values.dtype), values)):
        raise RuntimeError(READ_ONLY)


def refuse_writes(operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    written = [
        args[place] if place < len(args) else kwargs.get(parameter.name)
        for place, parameter in enumerate(operator._schema.arguments)
        if parameter.alias_info and parameter.alias_info.is_write
    ]
    if any(isinstance(each, Packed) for each in tree_leaves(written)):
        raise RuntimeError(READ_ONLY)
    if operator.overloadpacket is aten.set_:  # whose tensor would be an alias that can be written
        raise RuntimeError(NO_MEMORY)


def run_collective(operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Its schema does not say what it writes, so the values are compared once it has ended."""
    weights = {each: each.unpack() for each in tree_leaves(args) if isinstance(each, Packed)}
    result = operator(*tree_map_only(Packed, weights.get, args), **kwargs)
    for each in tree_leaves(result):
        if isinstance(each, torch.ScriptObject):
            torch.distributed.Work.unbox(each).wait()
    for weight, values in weights.items():
        require_same(weight, values)
    return result


def _may_lend_memory(taker: torch.Tensor, lender: torch.Tensor) -> Any:
    """`taker.data = lender` asks this. A yes would leave an ordinary tensor with a null pointer."""
    if isinstance(lender, Packed) and not isinstance(taker, Packed):
        raise RuntimeError(NO_MEMORY)
    return aten._has_compatible_shallow_copy_type.default.decompose(taker, lender)


def guard_memory() -> None:
    # PyTorch answers before it asks a subclass. Only subclasses and modes have this key.
    _library.impl("_has_compatible_shallow_copy_type", _may_lend_memory, "PythonTLSSnapshot")
