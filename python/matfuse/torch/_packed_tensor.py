"""A packed weight, or any view of one, as a tensor that can be read and not written.

It has the shape, strides and type of the tensor that it replaces. Products and lookups become the
custom operators. Any other operator gets its values, which are unpacked for that one call.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch.nn import functional
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

from matfuse._native import PackedWeight
from matfuse.torch import _packed_operators as operators
from matfuse.torch._dense import Dense, View
from matfuse.torch._packed_calls import Packed, take_function, take_operator
from matfuse.torch._store import find_store, load_parts, make_handle, save_parts

aten = torch.ops.aten

READ_ONLY = (
    "matfuse: a converted layer's weight is packed, and cannot be written in place. Change it "
    "before convert(), load new values with load_state_dict(), or give the layer a new Parameter."
)
NO_MEMORY = "matfuse: a packed weight has no memory that others can read or share; use its clone()"


class PackedTensor(Packed):
    _context: tuple[Dense, int, torch.dtype]

    @staticmethod
    def __new__(cls: type[PackedTensor], handle: torch.Tensor, dense: Dense, view: View) -> Any:
        self = torch.Tensor._make_wrapper_subclass(
            cls, view.shape, view.strides, view.offset, dtype=view.dtype, device="cpu"
        )
        torch._C._set_throw_on_mutable_data_ptr(self)  # or DLPack would export a null pointer
        self.handle, self.dense, self._context = handle, dense, (dense, view.offset, view.dtype)
        self.as_weight, self.as_factor = dense.rows_as_weight(view), dense.rows_as_factor(view)
        return self

    def __tensor_flatten__(self) -> tuple[list[str], Any]:
        return ["handle"], self._context

    @staticmethod
    def __tensor_unflatten__(
        inner: Mapping[str, Any], context: Any, shape: Any, strides: Any
    ) -> Any:
        dense, offset, dtype = context
        return PackedTensor(inner["handle"], dense, View(shape, strides, offset, dtype))

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is functional.multi_head_attention_forward:  # whose own calls come back here
            return torch.overrides.redispatch_function(func, types, args, kwargs)
        with torch._C.DisableTorchFunctionSubclass():
            result = take_function(func, args, kwargs)
            return func(*args, **kwargs) if result is None else result

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        # Inference mode hands over operators that PyTorch would otherwise have taken apart.
        if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
            return result
        if (result := take_operator(func, args, kwargs)) is not None:
            return result
        if func is aten.copy_.default and _is_same(*args[:2]):  # as load_state_dict() ends
            return args[0]
        if _writes_packed(func, args, kwargs):
            raise RuntimeError(READ_ONLY)
        if (
            func.is_view
            and isinstance(args[0], PackedTensor)
            and func is not aten._neg_view.default
        ):
            return return_and_correct_aliasing(func, args, kwargs, _view(func, *args, **kwargs))
        args, kwargs = tree_map_only(PackedTensor, PackedTensor.unpack, (args, kwargs))
        return func(*args, **kwargs)

    @property
    def parts(self) -> tuple[PackedWeight, ...]:
        return find_store(self.handle).parts

    def unpack(self) -> torch.Tensor:
        """Its values, in memory of their own."""
        dense, view = self.dense, View.of(self)
        start, stop = dense.rows_touched(view)
        rows = torch.arange(start, stop, device="cpu")
        values = operators.embedding(self.handle, rows, dense.in_features, dense.dtype)
        values = (values.T if dense.is_transposed else values).reshape(-1).view(view.dtype)
        return values.as_strided(view.shape, view.strides, view.offset - start * dense.in_features)

    def retype(self, dtype: torch.dtype) -> None:
        """Show a whole weight in another type. It stays one object, so its ties hold."""
        dense = self.dense._replace(dtype=dtype)
        with torch.inference_mode(False), torch._C.DisableTorchFunctionSubclass():
            other = PackedTensor(self.handle, dense, dense.whole)
            torch.Tensor.data.__set__(self, other)
        self.__dict__.update(other.__dict__)

    # Tensor's own forms of these pass no dispatcher, and would want memory.

    def _set_data(self, data: torch.Tensor) -> None:
        if not _is_same(self, data):
            raise RuntimeError(READ_ONLY)

    data = property(torch.Tensor.detach, _set_data)

    def numpy(self, *, force: bool = False) -> Any:
        array = self.unpack().numpy()
        array.flags.writeable = False
        return array

    def tolist(self) -> Any:
        return self.unpack().tolist()

    def __format__(self, specification: str) -> str:
        return format(self.unpack(), specification) if self.ndim == 0 else repr(self)

    def __dlpack__(self, **_: Any) -> Any:
        raise RuntimeError(NO_MEMORY)

    def data_ptr(self) -> int:
        """No address, but a number that tells weights apart, which is what it is mostly for."""
        return (1 << 62) + (id(self.handle) << 12) + int(self.storage_offset())

    def is_shared(self) -> bool:
        return False

    def share_memory_(self) -> PackedTensor:
        return self  # nobody can write it, so another process's copy is as good

    def __repr__(self, **_: Any) -> str:
        if type(self.handle) is not torch.Tensor:  # a tracer's, which has no values
            return f"PackedTensor(..., size={tuple(self.shape)}, dtype={self.dtype})"
        return f"{self.parts[0].format} packed {self.unpack()!r}"

    # A copy of a layer's weight is packed. One of a view is its values.

    def _copy_with(self, parts: Any) -> tuple[Any, ...]:
        return parts, self.dense.dtype, self.dense.is_transposed

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        return make_weight(*self._copy_with(self.parts)) if _is_weight(self) else self.unpack()

    def __reduce_ex__(self, protocol: Any) -> Any:
        if _is_weight(self):
            return restore_weight, self._copy_with(save_parts(self.parts))
        return self.unpack().__reduce_ex__(protocol)


def make_weight(parts: Sequence[PackedWeight], dtype: torch.dtype, is_transposed: bool) -> Any:
    """A frozen Parameter."""
    height, width = parts[0].shape
    dense = Dense(height * len(parts), width, len(parts), dtype, is_transposed)
    with torch.inference_mode(False):  # or no later backward pass could save it
        weight = PackedTensor(make_handle(parts), dense, dense.whole)
        return torch.nn.Parameter(weight, requires_grad=False)


# Pickles name this function, so it keeps its module, its name and its parameters for good.
def restore_weight(saved: torch.Tensor, dtype: torch.dtype, is_transposed: bool) -> Any:
    return make_weight(load_parts(saved), dtype, is_transposed)


def _send(tensor: PackedTensor) -> Any:
    """A tensor would go as a file descriptor, which is closed before a spawned process has it."""
    if _is_weight(tensor):
        return make_weight, tensor._copy_with(tensor.parts)
    return tensor.__reduce_ex__(2)


ForkingPickler.register(PackedTensor, _send)


def _may_lend_memory(taker: torch.Tensor, lender: torch.Tensor) -> Any:
    """`taker.data = lender` asks this. A yes would leave an ordinary tensor with a null pointer."""
    if isinstance(lender, PackedTensor) and not isinstance(taker, PackedTensor):
        raise RuntimeError(NO_MEMORY)
    return aten._has_compatible_shallow_copy_type.default.decompose(taker, lender)


# PyTorch answers before it asks a subclass. Only subclasses and modes have this key.
_library = torch.library.Library("aten", "IMPL")
_library.impl("_has_compatible_shallow_copy_type", _may_lend_memory, "PythonTLSSnapshot")


def _is_weight(tensor: PackedTensor) -> bool:
    return isinstance(tensor, torch.nn.Parameter) and View.of(tensor) == tensor.dense.whole


def _is_same(first: Any, second: Any) -> bool:
    both = isinstance(first, PackedTensor) and isinstance(second, PackedTensor)
    return both and first.handle is second.handle and View.of(first) == View.of(second)


def _writes_packed(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    written = [
        args[place] if place < len(args) else kwargs.get(parameter.name)
        for place, parameter in enumerate(func._schema.arguments)
        if parameter.alias_info and parameter.alias_info.is_write
    ]
    return any(isinstance(each, PackedTensor) for each in tree_leaves(written))


def _view(func: Any, base: PackedTensor, *args: Any, **kwargs: Any) -> Any:
    """PyTorch works out the view on a tensor that has no values."""
    whole, view = base.dense.whole, View.of(base)
    outline = torch.empty(whole.shape, dtype=whole.dtype, device="meta").view(-1).view(view.dtype)
    views = func(outline.as_strided(view.shape, view.strides, view.offset), *args, **kwargs)
    with torch.inference_mode(base.is_inference()):  # a view shares its base's version counter
        return tree_map_only(
            torch.Tensor, lambda each: PackedTensor(base.handle, base.dense, View.of(each)), views
        )
