#!/usr/bin/env python3
"""Times one operator beside a cheap product, under torch.compile and in eager mode.

bench/README.md gives the method. A wrong result ends the run.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from pointwise import Call, Tensor, prepare, print_row, time_in_turns, uniform  # sets OpenMP's spin

# isort: split
import torch
from record import record

import matfuse.torch

Program = tuple[Callable[..., Tensor], Callable[[int], list[Tensor]], int]

DEPTH = 32
FIRST_ROWS = (4, 5)  # traced first, so that the timed call reuses a graph that was made for few
OPERATORS: dict[str, Callable[[Tensor], Tensor]] = {
    "product alone": lambda y: y,
    "** 3": lambda y: y**3,
    "** -2": lambda y: y**-2,
    "** 1.7": lambda y: y.abs() ** 1.7,
    "erf": torch.erf,
    "exp": torch.exp,
    "log": lambda y: y.abs().log(),
    "rsqrt": lambda y: y.abs().rsqrt(),
    "sin": torch.sin,
    "cos": torch.cos,
    "maximum": lambda y: torch.maximum(y, y[:1]),
    "> 0.5": lambda y: y > 0.5,
    "where": lambda y: torch.where(y > 0.5, y, 0),
    "mean(-1)": lambda y: y.mean(-1),
    "mean(0)": lambda y: y.mean(0),
    "sum(-1)": lambda y: y.sum(-1),
    "amax(-1)": lambda y: y.amax(-1),
    "amax(0)": lambda y: y.amax(0),
}
SETTINGS = (
    (torch.float32, 4096, 512),
    (torch.float32, 256, 256),
    (torch.float32, 65536, 6),
    (torch.bfloat16, 1024, 512),
    (torch.float64, 1024, 512),
)


def after_product(name: str, dtype: Any, rows: int, columns: int) -> Program:
    # Quarters, so that the product is exact and both modes give the operator the same input.
    def draw(*shape: int) -> Tensor:
        return (uniform(*shape).round() / 4).to(dtype)

    weight, operator = draw(DEPTH, columns), OPERATORS[name]
    return lambda x, w: operator(x @ w), lambda count: [draw(count, DEPTH), weight], rows


def before_product(rows: int, length: int, width: int) -> Program:
    table, weight = uniform(1000, width), uniform(length * width, 16)

    def program(indices: Tensor, table: Tensor, weight: Tensor) -> Tensor:
        return torch.nn.functional.embedding(indices, table).flatten(1) @ weight

    return program, lambda count: [torch.randint(1000, (count, length)), table, weight], rows


CASES: dict[str, Callable[[], Program]] = {
    f"{name} {str(dtype)[6:]} {rows}x{columns}": partial(after_product, name, dtype, rows, columns)
    for dtype, rows, columns in SETTINGS
    for name in OPERATORS
} | {
    f"embedding {rows}x{length} of {width}": partial(before_product, rows, length, width)
    for rows, length, width in ((8192, 40, 4), (8192, 40, 1), (512, 4, 768))
}


def checked_calls(label: str) -> tuple[Call, Call]:
    """A case's program, compiled and eager."""
    program, make_inputs, rows = CASES[label]()
    torch.compiler.reset()
    compiled = torch.compile(program, backend=matfuse.torch.backend)
    for count in FIRST_ROWS:
        compiled(*make_inputs(count))
    inputs = make_inputs(rows)
    tolerance = max(4 * torch.finfo(inputs[-1].dtype).eps, 1e-3)
    torch.testing.assert_close(compiled(*inputs), program(*inputs), rtol=tolerance, atol=tolerance)
    return partial(compiled, *inputs), partial(program, *inputs)


def main() -> None:
    labels, rounds, threads = prepare(__doc__, CASES)
    print_row(f"us a call, {threads} thread(s)", "compiled", "eager", "share")
    for label in labels:
        calls = dict(zip(("compiled", "eager"), checked_calls(label), strict=True))
        ours, theirs = time_in_turns(calls, rounds, threads).values()
        print_row(label, f"{ours * 1e6:.0f}", f"{theirs * 1e6:.0f}", f"{ours / theirs:.2f}")
        record(label, {"matfuse": ours, "eager": theirs})


if __name__ == "__main__":
    main()
