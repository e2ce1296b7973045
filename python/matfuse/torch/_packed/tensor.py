"""A packed weight, or any view of one, as a tensor that can be read and not written.

It has the shape, strides and type of the tensor that it replaces. Products and lookups become the
custom operators. Any other operator gets its values, which are unpacked for that one call.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch.nn import functional
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_map_only

from matfuse._native import PackedWeight
from matfuse._torch import find_tracer
from matfuse.torch._packed import operators
from matfuse.torch._packed.calls import Packed, find_stack_operator, take_function, take_operator
from matfuse.torch._packed.dense import Dense, View
from matfuse.torch._packed.read_only import (
    NO_MEMORY,
    READ_ONLY,
    guard_memory,
    refuse_writes,
    require_same,
    run_collective,
)
from matfuse.torch._packed.recipe import PACKED_TYPES, Recipe
from matfuse.torch._packed.store import (
    Store,
    find_store,
    is_quantized,
    load_parts,
    make_handle,
    replace,
    save_parts,
)

aten = torch.ops.aten

OLDEST = "2.9"

_redispatch = getattr(torch.overrides, "redispatch_function", None)  # PyTorch 2.9 has none
# These give views, though their schemas do not say so.
_UNSAFE_VIEWS = (aten._unsafe_view, aten.unsafe_split, aten.unsafe_split_with_sizes)
_THAWS = (torch.Tensor.requires_grad_, torch.Tensor.requires_grad.__set__)


class PackedTensor(Packed):
    _context: tuple[Dense, int, torch.dtype]

    @staticmethod
    def __new__(cls: type[PackedTensor], data: torch.Tensor, requires_grad: bool = False) -> Any:
        """Libraries such as accelerate make a parameter's successor by calling its class."""
        return torch.nn.Parameter(data, requires_grad)

    @classmethod
    def wrap(cls, handle: torch.Tensor, dense: Dense, view: View) -> Any:
        self = torch.Tensor._make_wrapper_subclass(
            cls, view.shape, view.strides, view.offset, dtype=view.dtype, device="cpu"
        )
        torch._C._set_throw_on_mutable_data_ptr(self)  # or DLPack would export a null pointer
        self.handle, self.dense, self._context = handle, dense, (dense, view.offset, view.dtype)
        self.as_weight, self.as_factor = dense.rows_as_weight(view), dense.rows_as_factor(view)
        self.as_stack = find_stack_operator(dense, view)
        return self

    def __tensor_flatten__(self) -> tuple[list[str], Any]:
        return ["handle"], self._context

    @staticmethod
    def __tensor_unflatten__(
        inner: Mapping[str, Any], context: Any, shape: Any, strides: Any
    ) -> Any:
        dense, offset, dtype = context
        return PackedTensor.wrap(inner["handle"], dense, View(shape, strides, offset, dtype))

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is functional.multi_head_attention_forward and _redispatch:
            return _redispatch(func, types, args, kwargs)  # so that its own calls come back here
        with torch._C.DisableTorchFunctionSubclass():
            if (result := take_function(func, args, kwargs)) is not None:
                return result
            if func is torch.Tensor.__getitem__ and (view := _find_expert(*args)):
                return PackedTensor.wrap(args[0].handle, args[0].dense, view)
            if func in _THAWS and all((*args[1:], *kwargs.values())) and args[0].is_whole:
                args[0]._thaw()
            return func(*args, **kwargs)

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        # Inference mode hands over operators that PyTorch would otherwise have taken apart.
        is_nested = getattr(args[0], "is_nested", False)  # which have kernels of their own
        if not is_nested and (result := func.decompose(*args, **kwargs)) is not NotImplemented:
            return result
        if (result := take_operator(func, args, kwargs)) is not None:
            return result
        if func.namespace == "c10d":
            return run_collective(func, args, kwargs)
        if func is aten.copy_.default and isinstance(args[0], PackedTensor):
            require_same(args[0], args[1].to(args[0].dtype))
            return args[0]
        refuse_writes(func, args, kwargs)
        if _is_view(func) and isinstance(args[0], PackedTensor):
            return return_and_correct_aliasing(func, args, kwargs, _view(func, *args, **kwargs))
        args, kwargs = tree_map_only(PackedTensor, PackedTensor.unpack, (args, kwargs))
        return func(*args, **kwargs)

    @functools.cached_property  # a compiled model reads it in each call
    def store(self) -> Store:
        return find_store(self.handle)

    @property
    def parts(self) -> tuple[PackedWeight, ...]:
        return self.store.parts

    def unpack(self) -> torch.Tensor:
        """Its values, in memory of their own."""
        dense, view = self.dense, View.of(self)
        start, stop = dense.rows_touched(view)
        rows = torch.arange(start, stop, device="cpu")
        values = operators.embedding(self.handle, rows, dense.in_features, dense.dtype)
        if dense.is_transposed:
            values = values.view(-1, dense.out_features, dense.in_features).mT
        values = values.reshape(-1).view(view.dtype)
        return values.as_strided(view.shape, view.strides, view.offset - start * dense.in_features)

    @property
    def is_whole(self) -> bool:
        """Whether it is a weight as convert() makes one, and not a view of it."""
        return isinstance(self, torch.nn.Parameter) and View.of(self) == self.dense.whole

    def retype(self, dtype: torch.dtype) -> None:
        """Give a whole weight another type. It stays one object, so its ties hold."""
        if dtype == self.dtype:
            return
        dense = self.dense._replace(dtype=dtype)
        if not is_quantized(self.parts[0]):
            values = self.unpack().to(dtype)
            replace(self.handle, Recipe().pack(values, dense.parts, dense.is_transposed))
        with torch.inference_mode(False), torch._C.DisableTorchFunctionSubclass():
            other = PackedTensor.wrap(self.handle, dense, dense.whole)
            torch.Tensor.data.__set__(self, other)
        self.__dict__.update(other.__dict__)

    def _thaw(self) -> None:
        """A weight that is to be trained becomes an ordinary one, in every module that has it."""
        with torch.inference_mode(False):
            torch.utils.swap_tensors(self, torch.nn.Parameter(self.unpack()))

    # Tensor's own forms of these pass no dispatcher, and would want memory.

    def _set_data(self, data: torch.Tensor) -> None:
        may_retype = self.is_whole and data.dtype in PACKED_TYPES
        if data.dtype != self.dtype and not may_retype:
            raise RuntimeError(READ_ONLY)
        require_same(self, data)
        self.retype(data.dtype)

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
        return self  # another process gets a copy

    def __repr__(self, **_: Any) -> str:
        if type(self.handle) is not torch.Tensor:  # a tracer's, which has no values
            return f"PackedTensor(..., size={tuple(self.shape)}, dtype={self.dtype})"
        return f"{self.parts[0].format} packed {self.unpack()!r}"

    # A copy of a layer's weight is packed. One of a view is its values.

    def _arguments(self, parts: Any) -> tuple[Any, ...]:
        return parts, self.dense.dtype, self.dense.is_transposed

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        return make_weight(*self._arguments(self.parts)) if self.is_whole else self.unpack()

    def __reduce_ex__(self, protocol: Any) -> Any:
        if self.is_whole:
            return restore_weight, self._arguments(save_parts(self.parts))
        return self.unpack().__reduce_ex__(protocol)


@functools.cache
def _prepare_pytorch() -> None:
    """Nothing is changed for a process that has no packed weight."""
    if torch.__version__ < OLDEST:
        raise RuntimeError(
            f"matfuse: converted models need PyTorch {OLDEST} or later, not {torch.__version__}"
        )
    guard_memory()
    # After a graph break Dynamo would take these for the model's code, and meet half-made tensors.
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
    for method in (PackedTensor.__torch_function__, PackedTensor.__torch_dispatch__):
        frames.set_code_exec_strategy(method.__code__, skip)


def make_weight(parts: Sequence[PackedWeight], dtype: torch.dtype, is_transposed: bool) -> Any:
    """A frozen Parameter."""
    _prepare_pytorch()
    *groups, height, width = parts[0].shape
    dense = Dense(height * len(parts), width, len(parts), dtype, is_transposed, *groups)
    with torch.inference_mode(False):  # or no later backward pass could save it
        weight = PackedTensor.wrap(make_handle(parts), dense, dense.whole)
        return torch.nn.Parameter(weight, requires_grad=False)


# Pickles name this function, so it keeps its module, its name and its parameters for good.
def restore_weight(saved: torch.Tensor, dtype: torch.dtype, is_transposed: bool) -> Any:
    return make_weight(load_parts(saved), dtype, is_transposed)


torch.serialization.add_safe_globals([restore_weight])  # it checks all that it is given


def _send(tensor: PackedTensor) -> Any:
    """A tensor would go as a file descriptor, which is closed before a spawned process has it."""
    if tensor.is_whole:
        return make_weight, tensor._arguments(tensor.parts)
    return tensor.__reduce_ex__(2)


ForkingPickler.register(PackedTensor, _send)


def _is_view(operator: Any) -> bool:
    """A negated view would have other values."""
    is_view = operator.is_view or operator.overloadpacket in _UNSAFE_VIEWS
    return is_view and operator is not aten._neg_view.default


def _find_expert(stack: Any, index: Any) -> View | None:
    """A loop over experts asks for each in each call, and _view() takes five times as long."""
    if not getattr(stack, "as_stack", None) or stack.requires_grad or find_tracer():
        return None
    if type(index) is torch.Tensor and index.ndim == 0 and index.dtype == torch.int64:
        index = index.item()
    shape, strides, _, dtype = View.of(stack)
    is_expert = type(index) is int and 0 <= index < shape[0]
    return View(shape[1:], strides[1:], index * strides[0], dtype) if is_expert else None


def _view(func: Any, base: PackedTensor, *args: Any, **kwargs: Any) -> Any:
    """PyTorch works out the view on a tensor that has no values."""
    whole, view = base.dense.whole, View.of(base)
    outline = torch.empty(whole.shape, dtype=whole.dtype, device="meta").view(-1).view(view.dtype)
    views = func(outline.as_strided(view.shape, view.strides, view.offset), *args, **kwargs)
    with torch.inference_mode(base.is_inference()):  # a view shares its base's version counter
        return tree_map_only(
            torch.Tensor,
            lambda each: PackedTensor.wrap(base.handle, base.dense, View.of(each)),
            views,
        )
