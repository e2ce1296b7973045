"""What PyTorch's own kernels have on this CPU. The extension's aten_rivals.c acts on it."""

import platform
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch


class Rival(NamedTuple):
    bf16_dots: bool
    byte_dots: bool
    matrix_units: bool
    get_precision: Callable[[], str]


def find_rival() -> Rival:
    # These are oneDNN's kernels, which ONEDNN_MAX_CPU_ISA may have held below AVX-512.
    has_onednn = (
        torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )
    return Rival(
        bf16_dots=has_onednn and torch.cpu._is_avx512_bf16_supported(),
        byte_dots=has_onednn and torch.cpu._is_vnni_supported(),
        matrix_units=has_onednn
        and (torch.cpu._is_amx_tile_supported() or platform.machine() == "aarch64"),
        get_precision=partial(torch._C._get_fp32_precision_getter, "mkldnn", "matmul"),
    )
