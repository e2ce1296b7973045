"""The extension's kernels, in PyTorch's dispatcher.

They are one key before PyTorch's own. In their place, they could reach those only in a way that
holds the GIL throughout.
"""

import collections
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch

from matfuse import _native
from matfuse._torch import find_shortcut
from matfuse.torch._profiler import Range
from matfuse.torch._threads import find_openmp

FORMS = (
    "mm", "mm.out",
    "bmm", "bmm.out",
    "addmm", "addmm.out", "addmm_",
    "baddbmm", "baddbmm.out", "baddbmm_",
    "addbmm", "addbmm.out", "addbmm_",
    "addmv", "addmv.out", "addmv_",
    "_addmm_activation", "_addmm_activation.out",
    "_int_mm", "_int_mm.out",
    "_scaled_mm", "_scaled_mm.out",
    "_scaled_dot_product_flash_attention_for_cpu",
    # A build for ROCm gives its result other strides, even on the CPU.
    *(() if torch.version.hip else ("_grouped_mm",)),
)  # fmt: skip
KEY = "BackendSelect"


def _find_kernel(form: str) -> Callable[..., Any]:
    """The operator's present CPU kernel. No mode and no subclass sees a call of it."""
    keys = torch.DispatchKeySet(torch.DispatchKey.CPU)
    return partial(torch.library.get_kernel(f"aten::{form}", "CPU").call_boxed, keys)


@cache
def _make_kernel(form: str) -> Callable[..., Any]:
    operator, _, overload = form.partition(".")
    return _native._make_aten_kernel(
        operator.removesuffix("_"),
        operator.endswith("_"),
        getattr(getattr(torch.ops.aten, operator), overload or "default")._handle.redispatch_boxed,
        torch._C._dispatch_keyset_full_after(getattr(torch._C.DispatchKey, KEY)).__and__,
        partial(Range, f"matfuse::{operator}"),
        vars(torch.autograd.profiler),
        _find_kernel("resize_"),
        _find_kernel("empty_like"),
        torch.get_num_threads,
        find_openmp(),
    )


def _check_pytorch() -> None:
    if not hasattr(torch.library, "get_kernel"):
        raise RuntimeError(f"enable() needs PyTorch 2.9 or later, not {torch.__version__}")
    if not find_shortcut():
        raise RuntimeError(
            f"enable() cannot read the tensors of PyTorch {torch.__version__} here; "
            "call it outside any transform, such as vmap"
        )


class Registration:
    """Either method may be called again, and then does nothing."""

    def __init__(self) -> None:
        self._library: torch.library.Library | None = None
        # A thread of C++ may still be entering a kernel that has been taken out, which is not seen.
        self._kept: collections.deque[object] = collections.deque(maxlen=100)

    def install(self) -> None:
        if self._library:
            return
        _check_pytorch()
        library = torch.library.Library("aten", "IMPL")
        for form in FORMS:
            library.impl(form, _make_kernel(form), KEY, with_keyset=True)
        self._library = library
        self._kept.append([torch.library.get_kernel(f"aten::{form}", KEY) for form in FORMS])

    def remove(self) -> None:
        if self._library:
            self._library._destroy()
            self._library = None
