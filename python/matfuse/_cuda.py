"""CUDA arrays of other frameworks than PyTorch, and calls that mix frameworks.

A stream is the integer in its cudaStream_t, so the legacy default stream is 0.
"""

import sys
from typing import Any

from matfuse._exchange import export_dlpack, is_instance, numpy_dtype

# What DLPack calls the legacy default stream, and its request for no ordering.
DL_LEGACY_STREAM, DL_NO_STREAM = 1, -1


class Framework:
    """Any producer of DLPack capsules, on one device. Its own streams are unknown."""

    always_writable = False

    def __init__(self, device: int) -> None:
        self.device = device

    def current_stream(self) -> int:
        return 0

    def export(self, array: Any, stream: int, function: str, name: str) -> object:
        """Have `stream` wait for the work on `array`, and give a capsule if one is needed."""
        return export_dlpack(array, function, name, stream=stream or DL_LEGACY_STREAM)

    def follow(self, stream: int) -> None:
        """Have the current stream wait for the work on `stream`, which DLPack has no way to ask."""

    def empty(self, like: Any, shape: tuple[int, ...], axes: list[int], type_name: str) -> object:
        """A row-major array with its axes then permuted, or None if there is no way to make one."""
        library = like.__array_namespace__() if hasattr(like, "__array_namespace__") else None
        if library is None or not hasattr(library, type_name):
            return None
        made = library.empty(shape, dtype=getattr(library, type_name), device=like.device)
        return made if axes == sorted(axes) else library.permute_dims(made, tuple(axes))


class CuPy(Framework):
    """CuPy's streams and allocations are those of its current device, so each step sets that."""

    always_writable = True  # though a release from before DLPack 1.0 cannot say so

    def __init__(self, device: int) -> None:
        super().__init__(device)
        self.cupy = sys.modules["cupy"]

    def current_stream(self) -> int:
        with self.cupy.cuda.Device(self.device):
            return int(self.cupy.cuda.get_current_stream().ptr)

    def export(self, array: Any, stream: int, function: str, name: str) -> object:
        with self.cupy.cuda.Device(self.device):
            return super().export(array, stream, function, name)

    def follow(self, stream: int) -> None:
        cuda = self.cupy.cuda
        with cuda.Device(self.device):
            done = cuda.Event(disable_timing=True)
            cuda.runtime.eventRecord(done.ptr, stream)
            cuda.get_current_stream().wait_event(done)

    def empty(self, like: Any, shape: tuple[int, ...], axes: list[int], type_name: str) -> object:
        with self.cupy.cuda.Device(self.device):
            made = self.cupy.empty(shape, numpy_dtype(type_name))
        return made if axes == sorted(axes) else made.transpose(axes)


class PyTorch(Framework):
    """The extension reads and makes tensors itself, since __dlpack__ refuses their lazy bits."""

    def __init__(self, device: int) -> None:
        super().__init__(device)
        self.cuda = sys.modules["torch"].cuda

    def current_stream(self) -> int:
        return int(self.cuda.current_stream(self.device).cuda_stream)

    def export(self, array: Any, stream: int, function: str, name: str) -> None:
        if stream not in (DL_NO_STREAM, self.current_stream()):
            self._wrap(stream).wait_stream(self.cuda.current_stream(self.device))

    def follow(self, stream: int) -> None:
        self.cuda.current_stream(self.device).wait_stream(self._wrap(stream))

    def _wrap(self, stream: int) -> Any:
        if stream in (0, DL_LEGACY_STREAM):
            return self.cuda.default_stream(self.device)
        return self.cuda.ExternalStream(stream, self.device)


def _framework_of(array: object) -> type[Framework]:
    if is_instance(array, "torch", "Tensor"):
        return PyTorch
    return CuPy if is_instance(array, "cupy", "ndarray") else Framework


class Exchange:
    """Orders one call, which runs on the stream of `leader`, with the frameworks of its arrays."""

    def __init__(self, leader: object, device: int, function: str) -> None:
        self.leader = leader
        self.function = function
        self.host = _framework_of(leader)(device)
        self.stream = self.host.current_stream()
        self.guests: dict[type[Framework], Framework] = {}

    def admit(self, array: object, device: int, name: str) -> tuple[object, bool]:
        """The array's capsule, or None for a tensor, and whether to write it whatever that says."""
        framework = _framework_of(array)(device)
        if type(framework) is not type(self.host):
            self.guests[type(framework)] = framework
        # The library will refuse an array of another device, to which our stream means nothing.
        stream = self.stream if device == self.host.device else DL_NO_STREAM
        return framework.export(array, stream, self.function, name), framework.always_writable

    def empty(self, shape: tuple[int, ...], strides: tuple[int, ...], type_name: str) -> object:
        """A new array of the leader's kind, with the given dense strides."""
        order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
        axes = [order.index(axis) for axis in range(len(shape))]
        made = self.host.empty(self.leader, tuple(shape[axis] for axis in order), axes, type_name)
        if made is None:
            raise TypeError(
                f"{self.function}: the result cannot be a {type(self.leader).__qualname__}, "
                f"which has no __array_namespace__ that makes {type_name} arrays; pass out="
            )
        return made

    def finish(self) -> None:
        """Keep the other frameworks from using or reusing the memory before the work ends."""
        for guest in self.guests.values():
            if guest.current_stream() != self.stream:
                guest.follow(self.stream)
