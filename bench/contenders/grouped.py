"""A contender for experts.py, behind the line protocol: `grouped.py NAME GGML-ADAPTER`."""

import itertools
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import gguf
import numpy as np
from ggml_binding import Ggml
from serving import Loaded, serve

TOLERANCES = {"f32": 1e-4, "bf16": 1e-2}
QUANTISED_TOLERANCE = 0.015  # inputs of 8 bits cost about 0.006
DISTINCT_ROWS = 251  # quantising is slow, so the weights' rows repeat

# Does the product of every routing, and returns the last result as (tokens, choices, outputs). It
# may leave that in the order of the experts.
Run = Callable[[], Any]


class Problem(NamedTuple):
    format: str
    packed: bool
    stack: Any  # (experts, outputs, inputs) in f32, or their blocks
    x: Any  # (tokens, inputs)
    chosen: Any  # (routings, tokens, choices)
    copies: int
    threads: int

    def form(self) -> Any:
        return gguf.GGMLQuantizationType[self.format.upper()]

    def sort(self, chosen: Any) -> tuple[Any, Any]:
        """The token of each row, once the rows are in the order of their experts, and `offs`."""
        experts = chosen.ravel()
        counts = np.bincount(experts, minlength=len(self.stack))
        return experts.argsort(kind="stable") // chosen.shape[1], counts.cumsum(dtype=np.int32)


def on_tensors(problem: Problem, multiply: Callable[..., Any], pack: Any = None) -> Run | None:
    """Every contender gets sorted rows and the same layout, which is that of transformers."""
    import torch

    if problem.format not in TOLERANCES:
        return None
    dtype = torch.float32 if problem.format == "f32" else torch.bfloat16
    stacks = [torch.tensor(problem.stack, dtype=dtype) for _ in range(problem.copies)]
    stacks = [(pack(stack) if pack else stack).mT for stack in stacks]
    calls = [
        partial(multiply, torch.tensor(problem.x[rows], dtype=dtype), b, offs=torch.tensor(offs))
        for (rows, offs), b in zip(map(problem.sort, problem.chosen), itertools.cycle(stacks))
    ]

    def run() -> Any:
        for call in calls[:-1]:
            call()
        return calls[-1]()

    return run


def on_torch(problem: Problem) -> Run | None:
    import torch

    return on_tensors(problem, torch.nn.functional.grouped_mm)


def on_torch_loop(problem: Problem) -> Run | None:
    import torch

    def loop(a: Any, b: Any, offs: Any) -> Any:
        out = a.new_empty(len(a), b.shape[2])
        for i, (start, end) in enumerate(itertools.pairwise([0, *offs.tolist()])):
            if start < end:
                torch.mm(a[start:end], b[i], out=out[start:end])
        return out

    return on_tensors(problem, loop)


def on_ggml(problem: Problem) -> Run | None:
    if problem.format in TOLERANCES:
        return None
    _, _, stack, x, chosen, copies, threads = problem
    return ggml.prepare(problem.form(), stack, x, copies, threads, chosen)


def on_matfuse(problem: Problem) -> Run | None:
    import matfuse as mf

    if problem.format in TOLERANCES:
        return on_tensors(problem, mf.grouped_mm, mf.pack if problem.packed else None)
    stacks = [
        mf.pack_blocks(problem.stack, problem.format, quantize_input="int8").mT
        for _ in range(problem.copies)
    ]
    count = problem.chosen[0].size
    a, y = (np.empty((count, width), np.float32) for width in stacks[0].shape[1:])

    # llama.cpp sorts and gathers the rows itself, so that counts for us too.
    def run() -> Any:
        for chosen, b in zip(problem.chosen, itertools.cycle(stacks)):
            rows, offs = problem.sort(chosen)
            mf.grouped_mm(problem.x.take(rows, 0, a, "clip"), b, offs=offs, out=y)
        return y

    return run


def load(name: str, words: list[str]) -> Loaded | str:
    form, packed, skew, *sizes = words
    tokens, n, k, experts, choices, copies, routings, threads = map(int, sizes)
    chance = np.random.default_rng(1)
    x = chance.standard_normal((tokens, k), np.float32)
    distinct = chance.standard_normal((DISTINCT_ROWS, k), np.float32) / 50
    scores = chance.gumbel(chance.normal(0, float(skew), experts), 1, (routings, tokens, experts))
    chosen = np.ascontiguousarray(scores.argsort()[..., -choices:], np.int32)
    problem = Problem(form, packed == "packed", None, x, chosen, copies, threads)
    stored = distinct
    if form not in TOLERANCES:
        stored = ggml.quantize(problem.form(), distinct)
        distinct = gguf.quants.dequantize(stored, problem.form())
    rows = np.arange(experts * n).reshape(experts, n) % DISTINCT_ROWS
    run = CONTENDERS[name](problem._replace(stack=stored[rows]))
    if run is None:
        return "skip"

    products = x.astype(np.float64) @ distinct.T
    exact = products[np.arange(tokens)[:, None, None], rows[chosen[-1]]].reshape(-1, n)
    if name != "llama.cpp":
        exact = exact[chosen[-1].ravel().argsort(kind="stable")]
    result = run()
    result = np.reshape(result.float().numpy() if form in TOLERANCES else result, exact.shape)
    error = np.linalg.norm(result - exact) / np.linalg.norm(exact)
    return (
        Loaded([run], routings) if error <= TOLERANCES.get(form, QUANTISED_TOLERANCE) else "wrong"
    )


CONTENDERS = {
    "torch": on_torch,
    "torch-mm": on_torch_loop,
    "llama.cpp": on_ggml,
    "matfuse": on_matfuse,
}

if __name__ == "__main__":
    ggml = Ggml(sys.argv[2])
    serve(sys.argv[1], partial(load, sys.argv[1]))
