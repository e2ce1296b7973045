#!/usr/bin/env python3
"""Single operators under matfuse.torch.enable(), beside PyTorch's own kernels.

A cell is PyTorch's time over the time under enable(). A star marks a call that is left to PyTorch.
"""

import argparse
import os
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from record import record

import matfuse.torch

TYPES = (
    *("float32", "float64", "bfloat16", "float16", "complex64", "complex128"),
    *("int8", "int16", "int32", "int64"),
)
# (batch, m, k, n), where a batch of 0 means none.
PRODUCTS = (
    *((0, size, size, size) for size in (4, 16, 48, 128, 512)),
    *((0, rows, 1024, 1024) for rows in (1, 4, 16, 64)),
    (0, 1024, 1024, 1), (0, 1024, 1024, 4), (0, 1, 100000, 1), (0, 16, 20000, 16),
    (0, 1000, 1, 1000), (0, 1000, 4, 1000), (0, 100000, 3, 3), (0, 3, 3, 100000),
    (0, 3, 100000, 3), (0, 100000, 1, 1), (0, 20000, 32, 32),
    (30000, 1, 1, 1), (30000, 1, 3, 1), (30000, 2, 2, 2), (30000, 3, 3, 1), (30000, 1, 3, 3),
    (30000, 3, 1, 3), (30000, 3, 3, 3), (30000, 4, 4, 4), (10000, 6, 6, 6), (10000, 8, 8, 8),
    (10000, 1, 64, 1), (10000, 16, 1, 16), (2000, 16, 16, 16), (500, 1, 64, 64), (500, 64, 64, 1),
    (200, 32, 32, 32), (12, 128, 64, 128),
)  # fmt: skip
# (batch, heads, queries, keys, depth)
ATTENTIONS = (
    (1, 1, 4, 4, 8), (1, 12, 32, 32, 32), (8, 12, 128, 128, 64), (1, 6, 1500, 1500, 64),
    (1, 8, 1, 128, 64), (1, 8, 1, 4096, 128), (2000, 4, 4, 4, 8), (2000, 4, 1, 1, 64),
    (64, 3, 49, 49, 32), (1, 8, 4096, 77, 40), (1, 1, 1024, 1024, 512),
)  # fmt: skip
# (groups, rows, k, n), with the rows shared out at random
GROUPED = (
    *((64, rows, 512, 384) for rows in (8, 128, 1024, 4096)),
    *((8, rows, 1024, 1024) for rows in (2, 32, 128, 1024, 4096)),
    (4, 16, 32, 32), (128, 1024, 64, 64), (16, 20000, 8, 64), (16, 20000, 64, 8),
)  # fmt: skip
GROUPED_FORMS = ("rows", "rows, by input", "columns", "depth")
LAYOUTS = ("nn", "nt", "tn", "tt")  # t is a factor that lies transposed
MASKS = ("plain", "causal", "masked")
ONE = torch.ones(())

Call = Callable[[], Any]
Cases = dict[str, Callable[[Any], Call]]  # each takes a type


def draw(dtype: Any, *shape: int, transposed: bool = False) -> Any:
    values = torch.randint(-3, 4, shape).to(dtype)
    return values.mT.contiguous().mT if transposed else values


def product(shape: tuple[int, ...], layout: str, dtype: Any, operator: Any = None) -> partial[Any]:
    batch, m, k, n = shape
    leading = (batch,) if batch else ()
    left = draw(dtype, *leading, m, k, transposed=layout[0] == "t")
    right = draw(dtype, *leading, k, n, transposed=layout[1] == "t")
    return partial(operator or (torch.bmm if batch else torch.mm), left, right)


def attention(shape: tuple[int, ...], mask: str, dtype: Any) -> Call:
    batch, heads, queries, keys, depth = shape
    lengths = (queries, keys, keys)
    tensors = [torch.randn(batch, length, heads, depth).to(dtype) for length in lengths]
    options = {
        "plain": {},
        "causal": {"is_causal": True},
        "masked": {"attn_mask": torch.zeros(batch, 1, queries, keys, dtype=dtype)},
    }
    attend = torch.nn.functional.scaled_dot_product_attention
    return partial(attend, *(each.transpose(1, 2) for each in tensors), **options[mask])


def grouped(shape: tuple[int, ...], form: str, dtype: Any) -> Call:
    """A layer of experts, and the products of its backward pass."""
    groups, rows, k, n = shape
    offs = torch.randint(groups, (rows,)).bincount(minlength=groups).cumsum(0, dtype=torch.int32)
    x, stack = draw(dtype, rows, k), draw(dtype, groups, k, n, transposed=form != "rows, by input")
    factors = {"columns": (stack.mT, x.T), "depth": (draw(dtype, rows, n).T, x)}
    return partial(torch._grouped_mm, *factors.get(form, (x, stack)), offs)


def adding(name: str, shape: tuple[int, ...], dtype: Any) -> Call:
    left, right = product(shape, "nn", dtype).args
    if name == "addmv":
        return partial(torch.addmv, draw(dtype, shape[1]), left, right[:, 0])
    return partial(getattr(torch, name), draw(dtype, shape[3]), left, right)


def scaled_mm(left: Any, right: Any) -> Any:
    return torch._scaled_mm(left, right, ONE, ONE, out_dtype=torch.float32)


def time_once(call: Call, count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - start) / count


def race(call: Call, rounds: int) -> tuple[float, float]:
    """The least seconds that a call took: PyTorch's, and under enable()."""
    best = []
    for _ in range(rounds):
        for setting in (nullcontext, matfuse.torch.enable):
            with setting():
                once = time_once(call, 1)
                best.append(
                    min(once, time_once(call, int(1e-3 / once) + 1)) if once < 0.03 else once
                )
    return min(best[::2]), min(best[1::2])


def is_taken(call: Call) -> bool:
    with matfuse.torch.enable(), torch.autograd.profiler.profile(use_kineto=False) as profile:
        call()
    ours = (event for event in profile.function_events if event.name.startswith("matfuse::"))
    # Where a grouped product is left to PyTorch, its loop calls our mm.
    inner = "matfuse::mm" if getattr(call, "func", None) is torch._grouped_mm else None
    return any(event.name != inner for event in ours)


def cell(call: Call, rounds: int) -> str:
    theirs, ours = race(call, rounds)
    return f"{theirs / ours:.2f}{'' if is_taken(call) else '*'}"


def print_table(head: list[str], rows: Iterator[list[str]]) -> None:
    print(f"\n| {' | '.join(head)} |\n{'|---' * len(head)}|")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def overheads(rounds: int) -> None:
    x, empty, heads = torch.ones(2, 2), torch.ones(2, 0), torch.ones(1, 1, 2, 2)
    attend = torch.nn.functional.scaled_dot_product_attention
    calls = {
        "mm, taken": partial(torch.mm, x, x),
        "addmm, taken": partial(torch.addmm, x, x, x),
        "attention, taken": partial(attend, heads, heads, heads),
        "mm, left": partial(torch.mm, empty, empty.T),
        "addmm, left": partial(torch.addmm, x, x, x, beta=2, alpha=0, out=x.clone()),
        "attention, left": partial(attend, *[heads.double()] * 3),
    }
    times = [(name, race(call, 20 * rounds)) for name, call in calls.items()]
    for name, (old, new) in times:
        record(name, {"matfuse": new, "PyTorch": old})
    rows = (
        [name, *(f"{t * 1e6:.2f}" for t in (old, new, new - old))] for name, (old, new) in times
    )
    print_table(["Microseconds for a tiny call", "PyTorch", "Enabled", "Difference"], rows)


def additions() -> Cases:
    cases: Cases = {}
    for shape in PRODUCTS:
        names = ["baddbmm", "addbmm"] if shape[0] else ["addmv" if shape[3] == 1 else "addmm"]
        cases |= {f"{name} {shape}": partial(adding, name, shape) for name in names}
    return cases


def products(layouts: list[str], operator: Any = None) -> Cases:
    """An operator other than the default takes no batch."""
    return {
        f"{shape} {layout}": partial(product, shape, layout, operator=operator)
        for shape in PRODUCTS
        for layout in layouts
        if not (operator and shape[0])
    }


def sweep(title: str, cases: Cases, names: list[str], rounds: int) -> None:
    types = [getattr(torch, name) for name in names]
    rows = ([label, *(cell(make(t), rounds) for t in types)] for label, make in cases.items())
    print_table([title, *names], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ("overhead", "products", "adding", "bytes", "grouped", "attention")
    parser.add_argument("--part", nargs="+", choices=parts, default=parts)
    parser.add_argument("--type", nargs="+", choices=TYPES, default=TYPES)
    parser.add_argument("--layout", nargs="+", choices=LAYOUTS, default=LAYOUTS[:3])
    parser.add_argument("--threads", type=int, default=1, choices=range(1, 257), metavar="N")
    parser.add_argument("--rounds", type=int, default=3, choices=range(1, 1000), metavar="N")
    options = parser.parse_args()
    os.environ["KINETO_LOG_LEVEL"] = "6"  # or the profiler logs each start and stop
    torch.set_num_threads(options.threads)
    torch.manual_seed(0)
    types, layouts, rounds = options.type, options.layout, options.rounds
    if "overhead" in options.part:
        overheads(rounds)
    if "products" in options.part:
        sweep("(batch, m, k, n)", products(layouts), types, rounds)
    if "adding" in options.part:
        sweep("(batch, m, k, n)", additions(), types, rounds)
    if "bytes" in options.part:
        sweep("_int_mm", products(layouts, torch._int_mm), ["int8"], rounds)
        sweep("_scaled_mm", products(layouts, scaled_mm), ["float8_e4m3fn"], rounds)
    floats = [name for name in types if name in ("float32", "bfloat16", "float16")]
    if "grouped" in options.part:
        cases: Cases = {f"{s} {f}": partial(grouped, s, f) for s in GROUPED for f in GROUPED_FORMS}
        sweep("(groups, rows, k, n)", cases, floats, rounds)
    if "attention" in options.part:
        cases = {f"{s} {m}": partial(attention, s, m) for s in ATTENTIONS for m in MASKS}
        sweep("(batch, heads, queries, keys, depth)", cases, floats, rounds)


if __name__ == "__main__":
    main()
