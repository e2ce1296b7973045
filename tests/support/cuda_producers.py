"""Stand-ins for libraries of CUDA arrays. Their memory is the host's, as the double's is."""

import contextlib
from types import SimpleNamespace

import numpy as np

from producers import described

DL_CUDA, DL_CUDA_MANAGED = 2, 13


class Bare:
    """Has DLPack and nothing else, and keeps the streams that it is given."""

    def __init__(self, host, device=0, device_type=DL_CUDA, **members):
        self.host, self.device, self.device_type = host, device, device_type
        self.members = {"device_type": device_type, "device_id": device} | members
        self.streams, self.exports = [], []

    def __dlpack_device__(self):
        return self.device_type, self.device

    def __dlpack__(self, *, stream, max_version):
        self.streams.append(stream)
        self.exports.append(described(self.host, **self.members))
        return self.exports[-1].__dlpack__(max_version=max_version)


class Standard(Bare):
    """Of a library that follows the array API standard, and has float32 alone."""

    def __array_namespace__(self):
        return SimpleNamespace(
            float32=np.float32,
            empty=lambda shape, *, dtype, device: Standard(
                np.full(shape, np.nan, dtype), device, **self.members
            ),
            permute_dims=lambda x, axes: Standard(x.host.transpose(axes), x.device, **x.members),
        )


class CuPy:
    """The part of the cupy module that matfuse uses, as it was before DLPack 1.0."""

    def __init__(self, streams):
        self.device = 0
        self.streams = streams  # each device's current one
        self.waits = []  # (the stream that waits, the one that it waits for)
        module = self

        class Array(Bare):
            def __dlpack__(self, stream=None):
                assert module.device == self.device, "CuPy would order another device's stream"
                self.streams.append(stream)
                self.exports.append(described(self.host, **self.members))
                return self.exports[-1].unversioned()

            def transpose(self, axes):
                return Array(self.host.transpose(axes), self.device)

        self.ndarray = Array
        self.cuda = SimpleNamespace(
            Device=self._use,
            Event=lambda disable_timing: SimpleNamespace(ptr=[]),
            get_current_stream=self._current_stream,
            runtime=SimpleNamespace(eventRecord=list.append),
        )

    def empty(self, shape, dtype):
        return self.ndarray(np.full(shape, 99, dtype), self.device)

    @contextlib.contextmanager
    def _use(self, device):
        before, self.device = self.device, device
        yield
        self.device = before

    def _current_stream(self):
        stream = self.streams[self.device]
        return SimpleNamespace(
            ptr=stream, wait_event=lambda event: self.waits.append((stream, *event.ptr))
        )
