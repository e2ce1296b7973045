"""Calls ggml.c."""

import ctypes
import weakref
from collections.abc import Callable
from typing import Any

import gguf
import numpy as np


def longs(*values: int) -> list[ctypes.c_long]:
    return [ctypes.c_long(value) for value in values]


class Ggml:
    def __init__(self, adapter: str) -> None:
        self.library = ctypes.CDLL(adapter)
        self.library.prepare.restype = ctypes.c_void_p
        self.library.run.restype = ctypes.POINTER(ctypes.c_float)

    def quantize(self, form: Any, weight: Any) -> Any:
        blocks = np.empty(gguf.quants.quant_shape_to_byte_shape(weight.shape, form), np.uint8)
        self.library.quantize(form, weight.ctypes, blocks.ctypes, *longs(*weight.shape))
        return blocks

    def prepare(
        self, form: Any, blocks: Any, x: Any, copies: int, threads: int, chosen: Any = None
    ) -> Callable[[], Any]:
        """A function that multiplies x by each copy of the weight, and returns the last result.

        For a stack of experts, `chosen` is int32 (products, tokens, choices). The products then
        take the copies in turn, and a result is (tokens, choices, outputs).
        """
        (m, k), n = x.shape, blocks.shape[-2]
        if chosen is None:
            routing, shape = [None, *longs(1, copies, 1)], (m, n)
        else:
            routing = [chosen.ctypes, *longs(len(blocks), len(chosen), chosen.shape[2])]
            shape = (*chosen.shape[1:], n)
        state = ctypes.c_void_p(
            self.library.prepare(
                form, blocks.ctypes, x.ctypes, *longs(m, n, k, copies), threads, *routing
            )
        )

        def run() -> Any:
            return np.ctypeslib.as_array(self.library.run(state), shape)

        weakref.finalize(run, self.library.release, state)
        return run
