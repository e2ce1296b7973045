"""Work on PyTorch's threads. They spin after each of its operators, so ours would fight them."""

import ctypes
import functools
import os
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from matfuse import _native

Operator = TypeVar("Operator", bound=Callable[..., Any])

# In a forked child, GNU's runtime waits for threads that are gone, and at times so does LLVM's.
os.register_at_fork(after_in_child=_native._forsake_openmp)


@functools.cache
def find_openmp() -> int:
    """The address of GOMP_parallel, which each OpenMP runtime that PyTorch uses has; or 0."""
    start = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    return (start and ctypes.cast(start, ctypes.c_void_p).value) or 0


def on_torch_threads(function: Operator) -> Operator:
    """One of matfuse's operators, run as PyTorch runs its own.

    A call uses torch.get_num_threads() of PyTorch's threads. A new array is a tensor from
    PyTorch's allocator, whatever kind the arguments are.
    """
    return _native._on_torch_threads(function, torch.get_num_threads, find_openmp())
