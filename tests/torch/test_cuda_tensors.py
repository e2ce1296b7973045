"""PyTorch's CUDA tensors, on the double. They are CPU tensors whose device and dispatch keys have
been overwritten, and PyTorch's streams and CUDA allocator are stand-ins."""

import ctypes
import sys
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
import torch

import cuda_double
import matfuse as mf
from cuda_producers import Bare, CuPy
from matfuse import _torch
from reference import assert_same, integers

A, B, C = (torch.from_numpy(integers(4, 4, seed=seed)) for seed in range(3))
STREAMS = [0x7F00_0000_1000, 0x7F00_0000_2000]
CUPY_STREAM = 0x7F00_0000_3000
SHORTCUT = _torch.find_shortcut()
# In a TensorImpl the device comes just before the keys: a type, an index, and whether it is set.
DEVICE_OFFSET = ctypes.string_at(A._cdata, SHORTCUT.keys_offset).rindex(b"\0\xff\1")


def on_gpu(source, device=0):
    """A CUDA tensor that shares the memory of `source`, which it keeps as `host`."""
    tensor = source.detach()
    ctypes.memmove(tensor._cdata + DEVICE_OFFSET, bytes([1, device]), 2)
    ctypes.c_uint64.from_address(tensor._cdata + SHORTCUT.keys_offset).value ^= SHORTCUT.cuda_change
    tensor.host = source
    assert tensor.device == torch.device("cuda", device)
    return tensor


@pytest.fixture(autouse=True)
def double():
    with cuda_double.watched() as fresh:
        yield fresh


@pytest.fixture(autouse=True)
def cuda(monkeypatch):
    state = SimpleNamespace(streams=list(STREAMS), waits=[])
    empty_strided = torch.empty_strided

    @dataclass
    class Stream:
        cuda_stream: int
        device: int

        def wait_stream(self, other):
            state.waits.append((self.cuda_stream, other.cuda_stream))

    def empty(shape, strides, dtype, device=None):
        return on_gpu(empty_strided(shape, strides, dtype=dtype), device.index if device else 0)

    for owner, name, value in [
        (torch._C, "_cuda_getCurrentRawStream", state.streams.__getitem__),
        (torch._C, "_cuda_getDevice", lambda: 0),
        (torch.cuda, "current_stream", lambda device: Stream(state.streams[device], device)),
        (torch.cuda, "default_stream", lambda device: Stream(0, device)),
        (torch.cuda, "ExternalStream", Stream),
        (torch, "empty_strided", empty),
        (_torch, "_empty_on_current_device", empty),
    ]:
        monkeypatch.setattr(owner, name, value, raising=owner is not torch._C)
    return state


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("device", [0, 1])
def test_work_goes_on_the_current_stream_without_asking_python(device, mode, cuda, double):
    asked = []

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            asked.append(function.__name__)
            return function(*args, **kwargs or {})

    with mode():
        a, b, c = (on_gpu(x.clone().T, device) for x in (A, B, C))
        with Watch():
            results = [mf.addmm(c, a, b), mf.mul(torch.tensor(2.0), a)]
    assert "is_neg" not in asked
    for result, expected in zip(results, [C.T + A.T @ B.T, 2 * A.T], strict=True):
        assert result.device == a.device
        assert torch.equal(result.host, expected)
    assert double.places() == {(device, STREAMS[device])}
    assert not cuda.waits


def test_lazy_bits():
    z = torch.complex(A, B)
    result = mf.mm(on_gpu(z.conj(), 1), on_gpu(torch._neg_view(z), 1))
    assert torch.equal(result.host, z.conj() @ -z)


def test_out_and_amax():
    a, b = (on_gpu(x.to(torch.float8_e4m3fn), 1) for x in (A, B))
    out = on_gpu(torch.zeros(4, 4), 1)
    result, amax = mf.scaled_mm(a, b, 2.0, out=out, return_amax=True)
    assert (result is out, out._version, amax.device) == (True, 1, out.device)
    assert torch.equal(out.host, 2 * A @ B)
    assert amax.host == out.host.abs().max()


def test_tensors_that_are_refused():
    with pytest.raises(RuntimeError, match="mat2 is on the CPU"):
        mf.mm(on_gpu(A), B)
    with pytest.raises(RuntimeError, match="must be on one device"):
        mf.mm(on_gpu(A), on_gpu(B, 1))
    with pytest.raises(ValueError, match="mat2 requires a gradient"):
        mf.mm(on_gpu(A), on_gpu(B).requires_grad_())


def test_the_allocators_error_stands(monkeypatch):
    def fail(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(_torch, "_empty_on_current_device", fail)
    with pytest.raises(torch.OutOfMemoryError):
        mf.mm(on_gpu(A), on_gpu(B))


@pytest.fixture
def cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", CuPy([CUPY_STREAM]))
    return sys.modules["cupy"]


def test_other_libraries_join_pytorchs_stream(cupy, cuda, double):
    b, c = cupy.ndarray(B.numpy()), Bare(C.numpy())
    assert torch.equal(mf.addcmul(on_gpu(A), b, c).host, A + B * C)
    assert double.places() == {(0, STREAMS[0])}
    assert b.streams == c.streams == [STREAMS[0]]
    assert (cuda.waits, cupy.waits) == ([], [(CUPY_STREAM, STREAMS[0])])


@pytest.mark.parametrize("stream", [0, CUPY_STREAM, STREAMS[0]])
def test_pytorch_joins_another_librarys_stream(stream, cupy, cuda, double):
    cupy.streams[0] = stream
    assert_same(mf.mm(cupy.ndarray(A.numpy()), on_gpu(B)).host, A @ B)
    assert double.places() == {(0, stream)}
    there_and_back = [(stream, STREAMS[0]), (STREAMS[0], stream)]
    assert cuda.waits == ([] if stream == STREAMS[0] else there_and_back)
