"""How each library runs a case at its best. All of them write into the case's output."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import numpy as np

import matfuse as mf
from matfuse._bench.cases import ACTIVATIONS, Case, Operands

Call = Callable[[], object]
OURS = "matfuse"


def matfuse_call(case: Case, operands: Operands) -> Call | None:
    a, b, bias, out = operands
    if not case.linear:
        return partial(mf.matmul, a, b, out=out)
    return partial(mf.linear, a, mf.pack(b.T), bias, activation=case.activation, out=out)


def numpy_call(case: Case, operands: Operands) -> Call | None:
    a, b, bias, out = operands
    if not case.linear:
        return partial(np.matmul, a, b, out=out)
    if case.activation == "gelu":  # NumPy has no erf
        return None

    def layer() -> None:
        np.matmul(a, b, out=out)
        np.add(out, bias, out=out)
        if case.activation == "relu":
            np.maximum(out, 0, out=out)
        elif case.activation == "tanh":
            np.tanh(out, out=out)
        elif case.activation:
            out[...] = ACTIVATIONS[case.activation](out)

    return layer


def torch_call(case: Case, operands: Operands) -> Call | None:
    import torch

    a, b, bias, out = map(torch.from_numpy, operands)
    if not case.linear:
        return partial(torch.matmul, a, b, out=out)
    product: Call = partial(torch.addmm, bias, a, b, out=out)
    if case.activation is None:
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
