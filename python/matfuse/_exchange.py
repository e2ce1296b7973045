"""The extension's slow paths: arrays of unusual kinds, and the reasons for refusing one.

A function that takes `function` and `name` raises errors about that operator's argument.
"""

import functools
import importlib
import numbers
import re
import sys
from typing import Any, NoReturn

import numpy as np

DLPACK_VERSION = (1, 3)
DLPACK_CUDA = (2, 13)  # the device types of a GPU's own memory, and of managed memory
ML_DTYPES = ("bfloat16", "float8_e4m3fn", "float8_e5m2")  # the types that NumPy lacks
MAX_RANK = 12
EINSUM_PLANS = 1024  # the most that are kept

_type_names: dict[str, str] = {}


def is_instance(value: object, package: str, type_name: str) -> bool:
    """Whether `value` is of a package's type, found without importing the package."""
    return isinstance(value, getattr(sys.modules.get(package), type_name, ()))


def _type_name(value: object) -> str:
    return type(value).__qualname__


def add_type_name(in_library: str, in_python: str) -> None:
    _type_names[in_library] = in_python


def reword(message: str, function: str, out: str) -> str:
    """The library's message, with the names and the tuples that its Python callers know."""
    text = re.sub(r"\bout\b(?! of)", out, message.partition(": ")[2])
    text = text.replace("].tensor", "]")  # a step's operand goes by the step's name
    text = re.sub(r"\w+", lambda word: _type_names.get(word[0], word[0]), text)
    return f"{function}: " + re.sub(r"\((-?\d+)\)", r"(\1,)", text)


def reword_device_error(message: str, function: str, out: str) -> str:
    """The same for a message that may quote a path or the driver, whose words must stay."""
    text = re.sub(r"\bout(?= is on )", out, message.partition(": ")[2])
    return f"{function}: " + text.replace("].tensor", "]")


def export(value: Any, function: str, name: str) -> object:
    """View an array's memory as an exact ndarray or a DLPack capsule. A tensor stays itself.

    Another CUDA array gives its device's index, since it cannot be exported without a stream.
    """
    if is_instance(value, "torch", "Tensor"):
        # Such a subclass has its own idea of its values, whatever its memory holds.
        if type(value).__torch_dispatch__ is not sys.modules["torch"].Tensor.__torch_dispatch__:
            raise TypeError(
                f"{function}: {name} is a {_type_name(value)}, which overrides __torch_dispatch__; "
                "pass a plain tensor"
            )
        return value
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError(
            f"{function}: {name} is a masked array, whose mask would be lost; use {name}.filled(0)"
        )
    if isinstance(value, np.generic):
        return np.broadcast_to(value, ())
    if isinstance(value, np.ndarray):
        return np.asarray(value)
    if hasattr(type(value), "__dlpack__"):
        return _export_producer(value, function, name)
    if hasattr(value, "__array_interface__"):
        return np.asarray(value)
    try:
        return np.asarray(memoryview(value))
    except TypeError:
        raise TypeError(
            f"{function}: {name} is a {_type_name(value)}, not an array; "
            f"use numpy.asarray({name}, dtype) or torch.tensor({name})"
        ) from None


def _export_producer(value: Any, function: str, name: str) -> object:
    if hasattr(value, "__dlpack_device__"):
        device_type, index = value.__dlpack_device__()
        if device_type in DLPACK_CUDA:
            return int(index)
    return export_dlpack(value, function, name)


def export_dlpack(value: Any, function: str, name: str, **options: int) -> object:
    try:
        try:
            capsule = value.__dlpack__(max_version=DLPACK_VERSION, **options)
        except TypeError:  # a producer from before DLPack 1.0
            capsule = value.__dlpack__(**options)
    except BufferError as error:
        raise TypeError(f"{function}: {name} cannot be read through DLPack: {error}") from error
    if type(capsule).__name__ != "PyCapsule":
        raise TypeError(f"{function}: {name} has a __dlpack__ that gave {capsule!r}, not a capsule")
    return capsule


def has_bools(array: Any) -> bool:
    if is_instance(array, "torch", "Tensor"):
        return str(array.dtype) == "torch.bool"
    return isinstance(array, np.ndarray | np.generic) and array.dtype == bool


def view_as(array: Any, type_name: str) -> Any:
    """The same bytes, as bool or as uint8."""
    if is_instance(array, "torch", "Tensor"):
        import torch

        return array.view(getattr(torch, type_name))
    return np.asanyarray(array).view(type_name)


def bools_as_bytes(array: object) -> object:
    return view_as(array, "uint8") if has_bools(array) else array


def e8m0_as_bytes(array: Any) -> object:
    """The library takes such scales as uint8, and nothing else takes them at all."""
    dtype = getattr(array, "dtype", None)
    if getattr(dtype, "itemsize", 0) == 1 and str(dtype).endswith("float8_e8m0fnu"):
        return view_as(array, "uint8")
    return array


def indices_as_array(indices: object) -> object:
    if not isinstance(indices, int | list | tuple | range):
        return indices
    array = np.asarray(indices)
    return array if array.size else array.astype(np.int64)  # NumPy takes no numbers for floats


def einsum_stand_in(value: Any) -> tuple[object, bytes | None]:
    """For an operand that cannot be read as it is: an array that can, and the operand's layout.

    Both start at the same element. The layout is None if it is that array's own.
    """
    if isinstance(value, (int, float, complex, np.bool_)):
        value = np.asarray(value)
    is_numpy = isinstance(value, np.ndarray)
    if not is_numpy and not is_instance(value, "torch", "Tensor"):
        return value, None
    array: Any = bools_as_bytes(value)
    if array is value and value.ndim <= MAX_RANK:
        return value, None
    if is_numpy and array is value and any(stride % value.itemsize for stride in value.strides):
        return einsum_stand_in(value.copy())
    if is_numpy and array is not value:  # a view of other bytes may have truths that are not 1
        distinct = array[(*(slice(None if stride else 1) for stride in array.strides), ...)]
        if np.asarray(distinct).max(initial=0) > 1:
            return einsum_stand_in(np.broadcast_to(distinct != 0, value.shape, subok=True))
    if value.ndim > MAX_RANK:
        array = array.reshape(0) if 0 in value.shape else array[(0,) * (value.ndim - 1)]
    strides, unit = (value.strides, value.itemsize) if is_numpy else (value.stride(), 1)
    return array, _write_layout(value.dtype, value.shape, strides, unit)


@functools.lru_cache(EINSUM_PLANS)
def _write_layout(
    dtype: object, shape: tuple[int, ...], strides: tuple[int, ...], unit: int
) -> bytes:
    from matfuse._einsum.program import Layout

    name = dtype.name if isinstance(dtype, np.dtype) else str(dtype).removeprefix("torch.")
    return Layout(name, shape, [stride // unit for stride in strides]).write()


@functools.lru_cache(EINSUM_PLANS)
def plan_einsum(equation: str, layouts: tuple[bytes, ...]) -> object:
    from matfuse import _einsum

    return _einsum.plan(equation, layouts)


def cuda_exchange(leader: object, device: int, function: str) -> object:
    from matfuse import _cuda

    return _cuda.Exchange(leader, device, function)


def same_kind(result: Any, like: Any) -> object:
    """Hand a NumPy result to the library that `like` is from, if it follows the array API."""
    if isinstance(like, np.generic) or not hasattr(like, "__array_namespace__"):
        return result
    library = like.__array_namespace__()
    if result.dtype.name in ML_DTYPES:  # which NumPy does not export through DLPack
        return library.asarray(result)
    return library.from_dlpack(result)


def is_number(value: object) -> bool:
    return isinstance(value, numbers.Number | np.generic)


def builtin_number(value: Any, function: str, name: str) -> complex:
    """Turn a NumPy scalar, an array of rank 0 or a fraction into an int, a float or a complex."""
    if is_instance(value, "torch", "Tensor"):
        check_gradient(value, function, name)
    is_scalar = getattr(value, "shape", None) == () and hasattr(value, "item")
    number = value.item() if is_scalar else value
    if isinstance(number, numbers.Integral):
        return int(number)
    if isinstance(number, numbers.Real):
        return float(number)
    if isinstance(number, numbers.Complex):
        return complex(number)
    raise TypeError(f"{function}: {name} is a {_type_name(value)}, but must be a number")


def dtype_name(value: Any, function: str, name: str) -> str:
    """The name that NumPy and PyTorch share for a type."""
    if is_instance(value, "torch", "dtype"):
        return str(value).removeprefix("torch.")
    if isinstance(value, str) and value in ML_DTYPES:
        return value
    try:
        if value is None:  # which NumPy would read as float64
            raise TypeError
        hash(value)  # NumPy would read a list as a record, and take an array's own type
        dtype = np.dtype(value)
    except (TypeError, ValueError):
        raise TypeError(f"{function}: {name} is {value!r}, not a NumPy or PyTorch type") from None
    if not dtype.isnative:
        order = "big" if sys.byteorder == "little" else "little"
        raise TypeError(
            f"{function}: {name} is {order}-endian, and this machine is not; "
            f"convert with astype('{dtype.name}')"
        )
    return str(dtype.name)


def numpy_dtype(type_name: str) -> np.dtype[Any]:
    if type_name in ML_DTYPES:
        importlib.import_module("ml_dtypes")  # which tells NumPy of them
    return np.dtype(type_name)


def numpy_table() -> object:
    """The capsule of NumPy's C functions."""
    core = "core" if np.__version__.startswith("1.") else "_core"
    return importlib.import_module(f"numpy.{core}._multiarray_umath")._ARRAY_API


def torch_parts() -> tuple[object, ...]:
    from matfuse import _torch

    return _torch.parts()


def check_gradient(tensor: Any, function: str, name: str) -> None:
    """Refuse a tensor whose gradient would be lost, in either mode of autograd."""
    import torch

    from matfuse._torch import has_tangent

    if tensor.requires_grad and torch.is_grad_enabled():
        raise ValueError(
            f"{function}: {name} requires a gradient, which matfuse does not compute; "
            f"call it under torch.no_grad(), or use {name}.detach()"
        )
    if has_tangent(tensor):
        raise ValueError(
            f"{function}: {name} has a forward-mode gradient, which matfuse does not compute; "
            f"use {name}.detach()"
        )


def check_tracer(_tensor: object, function: str, name: str) -> None:
    """Refuse a call that a tracer would miss. It would take the result for a constant."""
    from matfuse._torch import find_tracer

    if tracer := find_tracer():
        raise RuntimeError(
            f"{function}: {name} is a tensor under {tracer}, which cannot see what matfuse does; "
            "make the call inside a torch.library.custom_op, or use PyTorch's operator"
        )


def refuse_storage(tensor: Any, function: str, name: str) -> NoReturn:
    """Say why a tensor has no strided memory to read."""
    import torch

    if tensor.device.type not in ("cpu", "cuda"):
        raise ValueError(
            f"{function}: {name} is on the device {tensor.device}, not on the CPU or a CUDA device"
        )
    if tensor.is_nested:
        reason = f"is nested; pass each of {name}.unbind()"
    elif tensor.layout != torch.strided:
        reason = f"has the layout {tensor.layout}; use {name}.to_dense()"
    elif tensor.is_quantized:
        reason = f"is quantized; use {name}.dequantize()"
    else:
        reason = "has no memory to read, as inside torch.func or once its storage is freed"
    raise TypeError(f"{function}: {name} {reason}")
