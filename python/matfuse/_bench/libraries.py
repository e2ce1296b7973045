"""How each library runs a case at its best. All of them write into the case's output."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

import matfuse as mf
from matfuse._bench.cases import ACTIVATIONS, Array, Case, Operands

Call = Callable[[], object]
OURS = "matfuse"


def matfuse_call(case: Case, operands: Operands) -> Call | None:
    a, b, bias, out = operands
    if not case.linear:
        return partial(mf.matmul, a, b, out=out)
    weight = mf.pack(b.T, quantize=case.quantize, quantize_input=case.quantize_input)
    return partial(mf.linear, a, weight, bias, activation=case.activation, out=out)


def numpy_call_in_float32(case: Case, operands: Operands) -> Call | None:
    """NumPy has no fast product of narrow floats, so it widens them and narrows the result."""
    wide = Operands(*(array.astype(np.float32) for array in operands))
    product = numpy_call(case._replace(dtype="f32"), wide)
    if product is None:
        return None

    def widened() -> None:
        wide.a[...] = operands.a
        if not case.linear:  # a layer's weight need be widened only once
            wide.b[...] = operands.b
        product()
        operands.out[...] = wide.out

    return widened


def numpy_call(case: Case, operands: Operands) -> Call | None:
    a, b, bias, out = operands
    if out.itemsize < 4 and not case.is_integer():
        return numpy_call_in_float32(case, operands)
    product: Call = partial(np.matmul, a, b, out=out)
    if a.dtype != out.dtype:
        product = partial(np.matmul, a, b, out=out, dtype=out.dtype)
    if not case.linear:
        return product
    if case.activation == "gelu":  # NumPy has no erf
        return None

    def layer() -> None:
        product()
        np.add(out, bias, out=out)
        if case.activation == "relu":
            np.maximum(out, 0, out=out)
        elif case.activation == "tanh":
            np.tanh(out, out=out)
        elif case.activation:
            out[...] = ACTIVATIONS[case.activation](out)

    return layer


def as_tensor(array: Array) -> Any:
    """Goes through integers where torch.from_numpy would not know a type of ml_dtypes."""
    import torch

    bits = array.view(f"i{array.itemsize}") if array.itemsize < 4 else array
    return torch.from_numpy(bits).view(getattr(torch, array.dtype.name))


def torch_product(case: Case, operands: Operands) -> Call | None:
    import torch

    a, b, bias, out = map(as_tensor, operands)
    if case.dtype in ("u16", "u32", "u64") or (a.dtype != out.dtype and case.shape.batch > 1):
        return None
    if case.dtype == "i8":
        exact: Call = partial(torch._int_mm, a, b, out=out)
        return (lambda: (exact(), out.add_(bias))[1]) if case.linear else exact
    if case.dtype.startswith("f8"):
        one, bias = torch.ones(1), bias if case.linear else None
        return partial(torch._scaled_mm, a, b, one, one, bias, out_dtype=out.dtype, out=out)
    if case.linear:
        return partial(torch.addmm, bias, a, b, out=out)
    return partial(torch.matmul, a, b, out=out)


def torch_call(case: Case, operands: Operands) -> Call | None:
    import torch

    product = torch_product(case, operands)
    if product is None or case.activation is None:
        return product
    if case.activation == "gelu_tanh":
        return lambda: torch.ops.aten.gelu_(product(), approximate="tanh")
    activate = getattr(torch.ops.aten, f"{case.activation}_")
    return lambda: activate(product())


# By the name of the module. A function gives None for a case that its library cannot run.
LIBRARIES = {OURS: matfuse_call, "numpy": numpy_call, "torch": torch_call}
PEERS = tuple(name for name in LIBRARIES if name != OURS)


def is_installed(name: str) -> bool:
    return find_spec(name) is not None
