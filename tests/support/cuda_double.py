"""The double of cuBLAS and the CUDA runtime, as tests/cuda/double/double.h declares it."""

import contextlib
import ctypes as c
import os
from pathlib import Path

MODULE = os.environ.get("MATFUSE_CUDA_DOUBLE")
DEVICES, NO_DRIVER = 0, 1
GEMM, GEMV, DOT, DOTC, LT_MATMUL, HEURISTIC, KERNEL, MEMCPY, MEMSET, ALLOCATE, FREE, WAIT = range(
    12
)


class Call(c.Structure):
    _fields_ = (
        ("kind", c.c_int),
        ("device", c.c_int),
        ("stream", c.c_size_t),
        ("sizes", c.c_int64 * 4),
        ("addresses", c.c_size_t * 4),
        ("enums", c.c_int * 5),
        ("tf32", c.c_bool),
        ("narrow_sums", c.c_bool),
        ("other_flags", c.c_bool * 5),
        ("bytes", c.c_size_t),
    )


class Double:
    def __init__(self):
        os.environ["MATFUSE_CUDA_MODULE"] = MODULE
        self.library = c.CDLL(str(Path(MODULE).with_name("libcuda_double.so")))
        self.library.double_count.restype = c.c_int64
        self.library.double_latest.restype = Call
        self.library.double_first_refusal.restype = c.c_char_p
        self.library.double_reset()

    def latest(self, *kinds):
        """The latest call of each kind that there has been."""
        made = filter(self.library.double_count, kinds)
        return [self.library.double_latest(kind) for kind in made]

    def product(self):
        """The one product since the last look."""
        (call,) = self.latest(GEMM, LT_MATMUL)
        self.library.double_forget_calls()
        return call

    def places(self):
        """The devices and streams of the work since the last look, which must not have waited."""
        assert not self.latest(WAIT)
        calls = self.latest(GEMM, GEMV, DOT, DOTC, LT_MATMUL, KERNEL, MEMCPY, MEMSET)
        self.library.double_forget_calls()
        return {(call.device, call.stream) for call in calls}


@contextlib.contextmanager
def watched():
    """A fresh double, which must refuse nothing."""
    fresh = Double()
    yield fresh
    assert not fresh.library.double_refusals(), fresh.library.double_first_refusal()
