"""Fused matrix products with PyTorch's semantics, on NumPy, PyTorch and DLPack arrays.

    import matfuse as mf

    y = mf.linear(x, weight, bias, activation="gelu")

Arguments are read in place, and the result is the same kind of array as the first one. Bad shapes
or values raise ValueError, bad types raise TypeError, and a refused call leaves `out` untouched.
"""

from matfuse._info import Info, info
from matfuse._native import (
    PackedWeight,
    __version__,
    addbmm,
    addbmm_,
    addmm,
    addmm_,
    addmv,
    addmv_,
    baddbmm,
    baddbmm_,
    bmm,
    cast,
    copy,
    dot,
    get_num_threads,
    int_mm,
    linear,
    matmul,
    mm,
    mv,
    pack,
    scaled_mm,
    set_flush_denormal,
    set_num_threads,
    set_reproducible,
    vdot,
)

__all__ = [
    "Info",
    "PackedWeight",
    "__version__",
    "addbmm",
    "addbmm_",
    "addmm",
    "addmm_",
    "addmv",
    "addmv_",
    "baddbmm",
    "baddbmm_",
    "bmm",
    "cast",
    "copy",
    "dot",
    "get_num_threads",
    "info",
    "int_mm",
    "linear",
    "matmul",
    "mm",
    "mv",
    "pack",
    "scaled_mm",
    "set_flush_denormal",
    "set_num_threads",
    "set_reproducible",
    "vdot",
]
