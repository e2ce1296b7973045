"""What the extension needs of PyTorch. It is imported when the first tensor is met."""

import ctypes
from typing import Any, NamedTuple

import torch

OLDEST = (2, 5)
WORD = ctypes.sizeof(ctypes.c_uint64)
TENSOR_IMPL_BYTES = 192  # how far to look for the key set, which is that struct's last member

# The dispatch key by which each kind of tracer sees its thread's operators.
TRACERS = {
    key: tracer
    for name, tracer in [
        ("Python", "a dispatch mode, such as make_fx's or FakeTensorMode"),
        ("PreDispatch", "torch.export or make_fx"),
        ("Tracer", "torch.jit.trace"),  # which PyTorch is taking out
    ]
    if (key := torch._C._parse_dispatch_key(name)) is not None
}

# What torch.compile's code allocates with. It skips the argument parser and the dispatcher, which
# take over half of the time of torch.empty_strided.
try:
    _empty_on_current_device = torch._C._dynamo.guards._empty_strided_cuda
except AttributeError:
    _empty_on_current_device = None


class Shortcut(NamedTuple):
    """How to tell an ordinary dense tensor without a call, and where to find what reads it."""

    library: str  # loaded, and leads to PyTorch's stable C functions
    handle_offset: int  # in the Python object, of the pointer to its TensorImpl
    keys_offset: int  # in the TensorImpl, of its set of dispatch keys
    ordinary_keys: int
    inference_keys: int
    cuda_change: int  # the bits in which a CUDA tensor's keys differ from those; 0 if there is none
    negate_key: int
    conjugate_key: int
    tracer_keys: int


def _find_offset(size: int, samples: list[tuple[int, int]]) -> int:
    """The first offset at which the struct at each sample's address holds that sample's word."""
    for offset in range(0, size, WORD):
        if all(ctypes.c_uint64.from_address(at + offset).value == word for at, word in samples):
            return offset
    raise LookupError


def find_shortcut() -> Shortcut | None:
    """Compare tensors' memory with what PyTorch says of them, so that no layout is assumed."""
    try:
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            with torch.inference_mode(False):
                plain = torch.empty(1, dtype=torch.complex64, device="cpu")
                tensors = [plain, torch._neg_view(plain), plain.conj()]
            with torch.inference_mode():
                tensors.append(torch.empty(1, device="cpu"))
            pointers = [tensor._cdata for tensor in tensors]
            keys = [torch._C._dispatch_keys(tensor).raw_repr() for tensor in tensors]
        # Inside a transform the samples are its wrappers, which must not pass for ordinary.
        if len(set(keys)) < len(keys) or not all(map(_is_unwrapped, tensors)):
            return None
        objects = list(zip(map(id, tensors), pointers, strict=True))
        return Shortcut(
            torch._C.__file__,
            _find_offset(torch.Tensor.__basicsize__, objects),
            _find_offset(TENSOR_IMPL_BYTES, list(zip(pointers, keys, strict=True))),
            keys[0],
            keys[-1],
            _find_cuda_change(),
            keys[0] ^ keys[1],
            keys[0] ^ keys[2],
            sum(torch._C.DispatchKeySet(key).raw_repr() for key in TRACERS),
        )
    except (AttributeError, LookupError, RuntimeError):
        return None


def _find_cuda_change() -> int:
    """Worked out from the keys' names, since to make a sample would start the GPU."""
    if torch.version.hip:  # where AMD's GPUs have CUDA's keys
        return 0
    change = 0
    for name in ("CPU", "CUDA", "AutocastCPU", "AutocastCUDA"):
        change ^= torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, name)).raw_repr()
    return change


def _is_unwrapped(tensor: Any) -> bool:
    wrapped = torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    return type(tensor) is torch.Tensor and not wrapped and not torch._is_functional_tensor(tensor)


def find_tracer() -> str | None:
    """What records this thread's operators. Inside a custom operator, nothing does."""
    for key, name in TRACERS.items():
        is_on = torch._C._dispatch_tls_is_dispatch_key_included(key)
        if is_on and not torch._C._dispatch_tls_is_dispatch_key_excluded(key):
            return name
    return None


def has_tangent(value: object) -> bool:
    """The level is named because compiled code enters it without telling Python. There is one."""
    if not isinstance(value, torch.Tensor):
        return False
    # An operator's kernel runs with autograd's keys excluded, and the question needs them.
    exclude, keys = torch._C._SetExcludeDispatchKeyGuard, torch._C.DispatchKey
    with exclude(keys.AutogradFunctionality, False), exclude(keys.ADInplaceOrView, False):
        return torch.autograd.forward_ad.unpack_dual(value, level=0).tangent is not None


def cuda_stream(device: int) -> Any:
    return torch._C._cuda_getCurrentRawStream(device)


def cuda_empty(shape: tuple[int, ...], strides: tuple[int, ...], dtype: str, device: int) -> object:
    """A tensor from PyTorch's caching allocator, for that device's current stream."""
    if _empty_on_current_device and device == torch._C._cuda_getDevice():
        return _empty_on_current_device(shape, strides, getattr(torch, dtype))
    where = torch.device("cuda", device)
    return torch.empty_strided(shape, strides, dtype=getattr(torch, dtype), device=where)


def parts() -> tuple[object, ...]:
    """What the extension's start_torch() keeps."""
    if torch.__version__ < OLDEST:
        raise TypeError(f"matfuse reads tensors of PyTorch 2.5 and later, not {torch.__version__}")
    return (
        torch.Tensor,
        torch.nn.Parameter,
        find_shortcut(),
        getattr(torch.Tensor, "__dlpack_c_exchange_api__", None),
        torch,
        torch.utils.dlpack.to_dlpack,
        torch.is_grad_enabled,
        torch._C._increment_version,
        torch._C._dynamo.guards._empty_strided_cpu,  # the CPU's like of _empty_on_current_device
        cuda_stream,
        cuda_empty,
        vars(torch.autograd.forward_ad),
        torch.Tensor.requires_grad,
        "is_neg",
        "is_conj",
        "storage_offset",
        "_current_level",
    )
