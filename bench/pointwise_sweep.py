#!/usr/bin/env python3
"""Races random calls of the pointwise and row operators against eager PyTorch.

bench/README.md gives the method. A wrong result ends the run.
"""

import argparse
import ctypes
import math
import random
import statistics
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from pointwise import (
    Call,
    Tensor,
    add_race_options,
    start_race,
    time_in_turns,
)  # sets OpenMP's spin

# isort: split
import torch
from record import record
from torch.nn import functional

import matfuse as mf

FLOOR = 0.8
MOST_WIN = 2
MORE_ROUNDS = 5  # times as many, for a case under the floor
WORST_SHOWN = 5
MOST_ELEMENTS = 2**22

# Each list names a type as often as it is to be drawn.
REALS = [torch.float32] * 4 + [torch.bfloat16] * 2 + [torch.float16, torch.float64]
INTEGERS = [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64]
COMPLEX = [torch.complex64, torch.complex128]
ORDERED = REALS * 2 + INTEGERS
INEXACT = REALS * 2 + COMPLEX
NUMBERS = ORDERED + COMPLEX
STORED = [*NUMBERS, torch.float8_e4m3fn, torch.float8_e5m2]
LAYOUTS = ["dense"] * 5 + ["transposed", "permuted", "channels-last", "stepped", "sliced"]

Shape = tuple[int, ...]
Operator = Callable[..., Tensor]


class Operand(NamedTuple):
    """A tensor that is yet to be made. `order` lists its axes from the outermost in memory."""

    dtype: Any
    shape: Shape
    layout: str
    order: Shape
    steps: Shape
    margins: Shape

    def __str__(self) -> str:
        strides = "" if self.layout == "dense" else f" {self.layout} {self.make('meta').stride()}"
        return f"{str(self.dtype)[6:]}{list(self.shape)}{strides}".replace(", ", ",")

    def make(self, device: str = "cpu") -> Tensor:
        spans = [size * step for size, step in zip(self.shape, self.steps, strict=True)]
        sizes = [span + margin for span, margin in zip(spans, self.margins, strict=True)]
        whole = torch.empty_permuted(sizes, self.order, dtype=self.dtype, device=device)
        return whole[tuple(map(slice, self.margins, sizes, self.steps))]

    def fill(self, signed: bool) -> Tensor:
        """Values that every type holds, and that are safe to divide by."""
        parts = torch.empty(*self.shape, 1 + self.dtype.is_complex).uniform_(1, 4)
        if signed and self.dtype.is_signed:
            parts = torch.where(parts < 2, -parts, parts - 1)
        values = torch.view_as_complex(parts) if self.dtype.is_complex else parts[..., 0]
        return self.make().copy_(values)


class Case(NamedTuple):
    name: str
    ours: Operator
    theirs: Operator
    arguments: Sequence[object]
    out: Operand | None = None
    signed: bool = True
    normalises: bool = False

    def __str__(self) -> str:
        out = [f"out={self.out}"] if self.out else []
        return f"{self.name}({', '.join([*map(str, self.arguments), *out])})"


class Draw(random.Random):
    """Each choice is blind to how fast either library is."""

    def one_in(self, count: int) -> bool:
        return self.randrange(count) == 0

    def shape(self, least_rank: int = 1) -> Shape:
        """The count of elements is log-uniform, and the axes share its logarithm at random."""
        elements = MOST_ELEMENTS ** self.random()
        cuts = sorted(self.random() for _ in range(self.randint(least_rank, 5) - 1))
        sizes = [elements ** (end - cut) for cut, end in zip([0, *cuts], [*cuts, 1], strict=True)]
        if self.one_in(3):
            return tuple(2 ** round(math.log2(size)) for size in sizes)
        return tuple(map(round, sizes))

    def operand(self, dtype: Any, shape: Shape) -> Operand:
        rank = len(shape)
        layout = self.choice(LAYOUTS) if rank else "dense"
        order, steps, margins = list(range(rank)), [1] * rank, [0] * rank
        if layout == "transposed":
            order[-2:] = order[:-3:-1]
        elif layout == "permuted":
            self.shuffle(order)
        elif layout == "channels-last":
            order = order[:1] + order[2:] + order[1:2]
        elif layout == "stepped":
            steps[self.randrange(rank)] = self.randint(2, 3)
        elif layout == "sliced":
            margins[self.randrange(rank)] = self.randint(1, 8)
        return Operand(dtype, shape, layout, tuple(order), tuple(steps), tuple(margins))

    def beside(self, first: Operand, types: Sequence[Any] = ()) -> Operand:
        """Another input, which may be broadcast, or have another of these types."""
        dtype = self.choice(types) if types and self.one_in(6) else first.dtype
        if self.one_in(3):
            return first._replace(dtype=dtype)
        if self.one_in(2):
            return self.operand(dtype, first.shape)
        kept = first.shape[self.randint(0, len(first.shape)) if self.one_in(2) else 0 :]
        if dtype.is_complex and not first.dtype.is_complex:
            # With no axes it would promote f16 to complex32, which matfuse lacks.
            kept = kept or (1,)
        return self.operand(dtype, tuple(self.choice((1, size)) for size in kept))

    def out(self, first: Operand) -> Operand | None:
        return self.choice([None, None, first, self.operand(first.dtype, first.shape)])


def draw_arithmetic(draw: Draw) -> Case:
    name = draw.choice(["add", "sub", "mul", "div", "addcmul", "addcdiv", "lerp"])
    types = INEXACT if name in ("addcdiv", "lerp") else NUMBERS
    first = draw.operand(draw.choice(types), draw.shape())
    count = 2 if name in ("addcmul", "addcdiv", "lerp") else 1
    others = [draw.beside(first, () if name == "lerp" else types) for _ in range(count)]
    arguments: list[object] = [first, *others]
    if not name.startswith("addc") and draw.one_in(5):
        arguments[-1] = 0.3 if name == "lerp" else 3
    keyword = {"add": "alpha", "sub": "alpha", "addcmul": "value", "addcdiv": "value"}.get(name)
    options = {keyword: 2} if keyword and draw.one_in(3) else {}
    keeps_type = all(other.dtype == first.dtype for other in others) and (
        name != "div" or first.dtype in INEXACT
    )
    in_place = keeps_type and draw.one_in(6)
    name += "_" * in_place
    ours, theirs = getattr(mf, name), getattr(torch.Tensor if in_place else torch, name)
    out = draw.out(first) if keeps_type and not in_place else None
    name += "".join(f"[{key}]" for key in options)
    return Case(name, partial(ours, **options), partial(theirs, **options), arguments, out)


# PyTorch's function, the types that it takes, whether it has `out`, and further arguments.
ACTIVATIONS: dict[str, tuple[Operator, list[Any], bool, tuple[float, ...]]] = {
    "abs": (torch.abs, ORDERED, True, ()),
    "clamp": (torch.clamp, ORDERED, True, (1, 2)),
    "gelu": (functional.gelu, REALS, True, ()),
    "gelu_tanh": (partial(functional.gelu, approximate="tanh"), REALS, True, ()),
    "hardsigmoid": (torch._C._nn.hardsigmoid, REALS, True, ()),
    "hardswish": (torch._C._nn.hardswish, REALS, True, ()),
    "hardtanh": (torch._C._nn.hardtanh, REALS, True, ()),
    "leaky_relu": (torch._C._nn.leaky_relu, REALS, True, (0.1,)),
    "mish": (torch._C._nn.mish, REALS, True, ()),
    "relu": (torch.relu, ORDERED, False, ()),
    "relu6": (torch._C._nn.relu6, ORDERED, False, ()),
    "sigmoid": (torch.sigmoid, ORDERED, True, ()),
    "silu": (torch._C._nn.silu, REALS, True, ()),
    "sqrt": (torch.sqrt, ORDERED, True, ()),
    "tanh": (torch.tanh, ORDERED, True, ()),
}


def draw_activation(draw: Draw) -> Case:
    name = draw.choice(list(ACTIVATIONS))
    theirs, types, has_out, parameters = ACTIVATIONS[name]
    x = draw.operand(draw.choice(types), draw.shape())
    out = draw.out(x) if has_out and x.dtype in REALS else None
    return Case(name, getattr(mf, name), theirs, [x, *parameters], out, signed=name != "sqrt")


def draw_copy(draw: Draw) -> Case:
    x = draw.operand(draw.choice(STORED), draw.shape())
    dtype = draw.choice([t for t in STORED if t.is_complex or not x.dtype.is_complex])
    if dtype != x.dtype and draw.one_in(2):
        return Case("cast", mf.cast, torch.Tensor.to, [x, dtype], signed=dtype.is_signed)
    out = draw.operand(draw.choice([x.dtype, dtype]), x.shape)
    return Case("copy", mf.copy, lambda x, out: out.copy_(x), [x], out, signed=dtype.is_signed)


def draw_chain(draw: Draw) -> Case:
    x = draw.operand(draw.choice(REALS), draw.shape())
    name = draw.choice(["relu", "gelu", "silu"])
    activation = ACTIVATIONS[name][0]
    return Case(
        f"chain[mul,add,{name}]",
        lambda x, scale, shift: mf.chain(x, ("mul", scale), ("add", shift), name),
        lambda x, scale, shift: activation((x * scale).add_(shift)),
        [x, draw.beside(x), draw.beside(x)],
    )


def draw_softmax(draw: Draw) -> Case:
    x = draw.operand(draw.choice(REALS), draw.shape())
    arguments = [x, draw.randrange(len(x.shape))]
    return Case("softmax", mf.softmax, torch.softmax, arguments, draw.out(x), normalises=True)


def draw_norm(draw: Draw) -> Case:
    name = draw.choice(["layer_norm", "rms_norm"])
    x = draw.operand(draw.choice(REALS), draw.shape())
    row = x.shape[-draw.choice([1, 1, 2, 3]) :]
    terms = [draw.operand(x.dtype, row) for _ in range(1 + (name == "layer_norm"))]
    arguments = [x, row, *(None if draw.one_in(4) else term for term in terms), 1e-5]
    ours, theirs = getattr(mf, name), getattr(torch, name)
    if not draw.one_in(4):
        return Case(name, ours, theirs, arguments, normalises=True)
    return Case(
        f"{name}[residual]",
        lambda residual, *rest: ours(*rest, residual=residual),
        lambda residual, x, *rest: theirs(x + residual, *rest),
        [draw.beside(x), *arguments],
        normalises=True,
    )


def turn_halves(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return (x * cos).addcmul_(torch.cat([-second, first], -1), sin)


def turn_neighbours(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return (x * cos).addcmul_(torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2), sin)


def draw_rotary(draw: Draw) -> Case:
    *outer, length = draw.shape(least_rank=2)
    x = draw.operand(draw.choice(REALS), (*outer, length + length % 2))
    table = draw.operand(x.dtype, x.shape[-2:])
    if draw.one_in(2):
        return Case("rotary_embedding", mf.rotary_embedding, turn_halves, [x, table, table])
    ours = partial(mf.rotary_embedding, interleaved=True)
    return Case("rotary_embedding[interleaved]", ours, turn_neighbours, [x, table, table])


KINDS = {
    draw_arithmetic: 6,
    draw_activation: 4,
    draw_copy: 2,
    draw_chain: 1,
    draw_softmax: 3,
    draw_norm: 3,
    draw_rotary: 1,
}


def draw_cases(seed: int, count: int) -> list[Case]:
    draw = Draw(seed)
    return [draw.choices(list(KINDS), list(KINDS.values()))[0](draw) for _ in range(count)]


def check(case: Case, arguments: list[Any], result: Tensor, given: Tensor) -> None:
    """To a few roundings of the largest value, since PyTorch rounds each of its steps."""
    if (result.dtype, result.shape) != (given.dtype, given.shape):
        raise SystemExit(f"{case} gives {result.dtype} {result.shape}, unlike PyTorch")
    types = {t.dtype for t in (given, *filter(torch.is_tensor, arguments))} - set(INTEGERS)
    unit = 0 if given.dtype in INTEGERS else max(torch.finfo(dtype).eps for dtype in types)
    wide = torch.complex128 if given.is_complex() else torch.float64
    expected = given.to(wide)
    size = max(expected.abs().max().item(), case.name != "softmax")
    allowed = (1 if case.name in ("cast", "copy") else 16) * unit * size
    if case.normalises:  # a long or nearly constant row costs PyTorch more than that, even in f64
        expected = case.theirs(*(a.double() if torch.is_tensor(a) else a for a in arguments))
        allowed += 2 * (given - expected).abs().max().item() + 1e-12 * size
    if not (error := (result.to(wide) - expected).abs().max().item()) <= allowed:
        raise SystemExit(f"{case} is wrong by {error}")


def checked_calls(case: Case) -> dict[str, Call]:
    arguments: list[Any] = [
        a.fill(case.signed) if isinstance(a, Operand) else a for a in case.arguments
    ]
    options = {"out": case.out.make()} if case.out else {}
    calls: dict[str, Call] = {
        "matfuse": partial(case.ours, *arguments, **options),
        "PyTorch": partial(case.theirs, *arguments, **options),
    }
    first = arguments[0].clone()  # which a call may overwrite
    results = []
    for operator in (case.ours, case.theirs):
        fresh = {"out": case.out.make().zero_()} if case.out else {}
        results.append(operator(*arguments, **fresh).clone())
        arguments[0].copy_(first)
    check(case, arguments, *results)
    return calls


def race(case: Case, rounds: int, threads: int) -> tuple[float, float]:
    calls = checked_calls(case)
    ours, theirs = time_in_turns(calls, rounds, threads).values()
    if theirs < FLOOR * ours:
        ours, theirs = time_in_turns(calls, MORE_ROUNDS * rounds, threads).values()
    return ours, theirs


def keep_freed_memory() -> None:
    """Else glibc gives large results back, and one library or the other pays for page faults."""
    trim_threshold, mmap_max = -1, -4
    ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
    ctypes.CDLL(None).mallopt(mmap_max, 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sweep", type=int, default=1, metavar="SEED")
    parser.add_argument("--count", type=int, default=200, help="cases to draw")
    add_race_options(parser, rounds=5)
    options = parser.parse_args()
    cases = {
        f"#{number:03} {case}": case
        for number, case in enumerate(draw_cases(options.sweep, options.count))
    }
    labels = start_race(parser, options, cases)
    print(f"{'ratio':>6} {'matfuse':>10} {'PyTorch':>10}  us a call, {options.threads} thread(s)")
    keep_freed_memory()
    scores = []
    for label in labels:
        ours, theirs = race(cases[label], options.rounds, options.threads)
        line = f"{theirs / ours:6.2f} {ours * 1e6:10.2f} {theirs * 1e6:10.2f}  {label}"
        print(line, flush=True)
        record(label, {"matfuse": ours, "PyTorch": theirs})
        scores.append((theirs / ours, line))
    mean = statistics.geometric_mean(min(ratio, MOST_WIN) for ratio, _ in scores)
    under = sum(ratio < FLOOR for ratio, _ in scores)
    print(f"\ngeomean {mean:.2f} over {len(scores)} cases, {under} under {FLOOR}. The worst:")
    for _, line in sorted(scores)[: max(under, WORST_SHOWN)]:
        print(line)


if __name__ == "__main__":
    main()
