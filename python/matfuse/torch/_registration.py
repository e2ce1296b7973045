"""The extension's kernels, in PyTorch's dispatcher."""

import warnings
from collections.abc import Callable
from functools import partial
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
)  # fmt: skip


def _find_kernel(form: str) -> Callable[..., Any]:
    """The operator's present CPU kernel. No mode and no subclass sees a call of it."""
    keys = torch.DispatchKeySet(torch.DispatchKey.CPU)
    return partial(torch.library.get_kernel(f"aten::{form}", "CPU").call_boxed, keys)


def _make_kernel(form: str) -> Callable[..., Any]:
    operator = form.removesuffix(".out")
    return _native._make_aten_kernel(
        operator.removesuffix("_"),
        operator.endswith("_"),
        _find_kernel(form),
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
        self._kept: list[object] = []

    def install(self) -> None:
        if self._library:
            return
        _check_pytorch()
        kernels = {form: _make_kernel(form) for form in FORMS}
        library = torch.library.Library("aten", "IMPL")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            for form, kernel in kernels.items():
                library.impl(form, kernel, "CPU", allow_override=True)
        self._library = library
        # PyTorch takes them out at exit, and would free one that a daemon thread is inside.
        self._kept = list(map(_find_kernel, FORMS))

    def remove(self) -> None:
        if self._library:
            self._library._destroy()
            self._library = None
