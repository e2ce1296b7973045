"""A packed weight, or any view of one, as a tensor that can be read and not written.

It has the shape, strides and type of the tensor that it replaces. Products and lookups become the
custom operators. Any other operator gets its values, which are unpacked for that one call.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.nn import functional
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

from matfuse._native import PackedWeight
from matfuse.torch import _packed_operators as operators
from matfuse.torch._dense import Dense, Rows, View
from matfuse.torch._store import find_store, load_parts, make_handle, save_parts

aten = torch.ops.aten

READ_ONLY = (
    "matfuse: a converted layer's weight is packed, and cannot be written in place. Change it "
    "before convert(), load new values with load_state_dict(), or give the layer a new Parameter."
)


class PackedTensor(torch.Tensor):  # type: ignore[misc]
    handle: torch.Tensor
    dense: Dense
    # Worked out once, so that a call need not, and so that a tracer sees constants.
    as_weight: Rows | None
    as_factor: Rows | None
    _context: tuple[Dense, int, torch.dtype]

    @staticmethod
    def __new__(cls: type[PackedTensor], handle: torch.Tensor, dense: Dense, view: View) -> Any:
        self = torch.Tensor._make_wrapper_subclass(
            cls, view.shape, view.strides, view.offset, dtype=view.dtype, device="cpu"
        )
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
        """Takes a layer's own call whole, before PyTorch has made views of the weight for it."""
        kwargs = kwargs or {}
        if func is functional.multi_head_attention_forward:  # whose own calls come back here
            return torch.overrides.redispatch_function(func, types, args, kwargs)
        with torch._C.DisableTorchFunctionSubclass():
            if func is functional.embedding:
                result = _embedding(args[1], args[0]) if kwargs["max_norm"] is None else None
            elif func in _FUNCTIONS and not kwargs and _is_plain_autograd():
                result = _FUNCTIONS[func](*args)
            else:
                result = None
            return func(*args, **kwargs) if result is None else result

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        # Inference mode hands over operators that PyTorch would otherwise have taken apart.
        if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
            return result
        if func in _PRODUCTS and not kwargs:
            # Autograd has done its part, so nothing is lost with the gradients.
            result = _PRODUCTS[func](*(each.detach() if _is_dense(each) else each for each in args))
            if result is not None:
                return result
        if func is aten.copy_.default and _is_same(*args[:2]):  # as load_state_dict() ends
            return args[0]
        if _writes_packed(func, args, kwargs):
            raise RuntimeError(READ_ONLY)
        if func.is_view and isinstance(args[0], PackedTensor):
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
        raise RuntimeError("matfuse: a packed weight has no memory to share; export its clone()")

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


def _is_plain_autograd() -> bool:
    """The operators have a formula for a backward pass. PyTorch's own serve everything else."""
    return forward_ad._current_level < 0 and not torch._C._are_functorch_transforms_active()


# Each of these gives None for a call that the operators do not take, a wrong one included.


def _is_dense(tensor: Any) -> bool:
    return (
        isinstance(tensor, torch.Tensor)
        and not isinstance(tensor, PackedTensor)
        and tensor.is_cpu
        and tensor.layout == torch.strided
        and not tensor.is_nested
    )


def _autocast(dtype: torch.dtype) -> torch.dtype:
    is_cast = dtype.is_floating_point and dtype != torch.float64
    return torch.get_autocast_dtype("cpu") if is_cast else dtype


def _multiply(input: Any, weight: PackedTensor, rows: Rows | None, bias: Any) -> Any:
    if rows is None or weight.requires_grad or not _is_dense(input):
        return None
    if input.ndim == 0 or input.shape[-1] != weight.dense.in_features:
        return None
    if bias is not None and not (_is_dense(bias) and bias.shape == (rows[1] - rows[0],)):
        return None
    dtype = weight.dense.dtype
    if torch.is_autocast_enabled("cpu"):
        dtype, input = _autocast(dtype), input.to(_autocast(input.dtype))
        bias = None if bias is None else bias.to(_autocast(bias.dtype))
    if input.dtype != dtype or (bias is not None and bias.dtype != dtype):
        return None
    return operators.linear(input, weight.handle, bias, rows[0], rows[1])


def _linear(input: Any, weight: Any, bias: Any = None) -> Any:
    is_packed = isinstance(weight, PackedTensor)
    return _multiply(input, weight, weight.as_weight, bias) if is_packed else None


def _addmm(bias: Any, input: Any, factor: Any, *rest: Any) -> Any:
    if rest or not (isinstance(factor, PackedTensor) and _is_dense(input)):
        return None
    return (
        _multiply(input, factor, factor.as_factor, bias) if input.ndim == factor.ndim == 2 else None
    )


def _bmm(input: Any, factor: Any) -> Any:
    if not (isinstance(factor, PackedTensor) and input.ndim == factor.ndim == 3):
        return None
    is_paired = input.shape[0] == factor.shape[0]
    return _multiply(input, factor, factor.as_factor, None) if is_paired else None


def _embedding(table: Any, rows: Any, *_: Any) -> Any:
    """The other arguments bear only on the table's gradient."""
    if not (isinstance(table, PackedTensor) and _is_dense(rows)) or table.requires_grad:
        return None
    dense = table.dense
    if table.as_weight != (0, dense.out_features) or rows.dtype not in (torch.int32, torch.int64):
        return None
    return operators.embedding(table.handle, rows, dense.in_features, dense.dtype)


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    functional.linear: _linear,
    torch.addmm: _addmm,
}
_PRODUCTS: dict[Any, Callable[..., Any]] = {
    aten.mm.default: lambda input, factor: _addmm(None, input, factor),
    aten.addmm.default: _addmm,
    aten.bmm.default: _bmm,
    aten.embedding.default: _embedding,
}
