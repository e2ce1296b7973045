"""enable() and disable(): matfuse's kernels under PyTorch's own CPU operators."""

import os
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch

from matfuse import _native
from matfuse.torch._enable.registration import Registration
from matfuse.torch._enable.rival import find_rival

_lock = threading.Lock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)
_registration = Registration()
_holds: set["_Hold"] = set()


def _take(hold: "_Hold") -> None:
    with _lock:
        _registration.install()
        _native._switch_aten_kernels(find_rival())
        _holds.add(hold)


def _release(holds: set["_Hold"]) -> None:
    with _lock:
        _holds.difference_update(holds)
        if _holds:
            return
        _native._switch_aten_kernels(None)
        # To take a kernel out may crash a thread that is just then calling its operator. So while
        # there are others, ours stay, and pass every call on.
        if len(sys._current_frames()) == 1:
            _registration.remove()


def _uncompiled(function: Callable[[Any], None]) -> Callable[[Any], None]:
    """Not a decorator, which would import Dynamo into programs that compile nothing."""
    return torch.compiler.disable(function) if "torch._dynamo" in sys.modules else function


class _Hold(AbstractContextManager[None]):
    """What enable() returns. The kernels are on while any is held."""

    def __enter__(self) -> None:
        _uncompiled(_take)(self)

    def __exit__(self, *exception: object) -> None:
        _uncompiled(_release)({self})


def enable() -> AbstractContextManager[None]:
    """Run PyTorch's CPU matrix products and attention on matfuse's kernels, in every thread.

    It covers any model, and its backward pass. Results, errors and gradients are PyTorch's, and
    a call that PyTorch does sooner, or that matfuse lacks, still goes to PyTorch's own kernel.

    It lasts until disable(). In a `with` statement it lasts until the block ends, unless another
    enable() is in force.
    """
    hold = _Hold()
    hold.__enter__()
    return hold


def disable() -> None:
    """Give PyTorch its own kernels back, however many calls of enable() are in force."""
    _uncompiled(_release)(_holds)
