#!/usr/bin/env python3
"""Times the pointwise and row operators from Python, beside PyTorch, NumPy and memcpy.

bench/README.md gives the method. A wrong result ends the run.
"""

import argparse
import ctypes
import os
import statistics
import timeit
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

# OpenMP's idle threads would spin for 200 ms, into the next library's turn. This is still far
# longer than the gap between two calls in a turn. It is read when PyTorch is loaded.
os.environ["KMP_BLOCKTIME"] = "2"

import ml_dtypes
import numpy as np
import torch
from record import record

import matfuse as mf
from matfuse._bench.race import wait_until_idle

TURN_SECONDS = 0.004
LARGE = 2**24  # 64 MiB of f32 for each operand, which no cache holds
ROW_LENGTHS = (64, 256, 1000, 4096)
ROW_ELEMENTS = 2**18
VALUE = 0.5
EPS = 1e-5

Tensor = Any
Call = Callable[[], object]


class Race(NamedTuple):
    """Calls that each return `expected`, by the name of their column."""

    calls: dict[str, Call]
    out: Tensor
    expected: Tensor
    moved: int = 0  # bytes read and written, where the case is also held against memcpy


def as_array(tensor: Tensor) -> Any:
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return tensor.numpy()


def uniform(*shape: int, dtype: object = torch.float32) -> Tensor:
    return torch.empty(shape).uniform_(-2, 2).to(dtype)


def addcmul(make: Callable[[], list[Tensor]], against_memcpy: bool = False) -> Race:
    a, b, c = make()
    out = torch.empty(torch.broadcast_shapes(a.shape, b.shape, c.shape), dtype=a.dtype)
    x, y, z, result = map(as_array, (a, b, c, out))
    value = result.dtype.type(VALUE)

    def in_numpy() -> Tensor:
        np.add(x, np.multiply(np.multiply(y, z, out=result), value, out=result), out=result)
        return out

    calls: dict[str, Call] = {
        "matfuse": lambda: mf.addcmul(a, b, c, value=VALUE, out=out),
        "PyTorch": lambda: torch.addcmul(a, b, c, value=VALUE, out=out),
        "NumPy": in_numpy,
    }
    expected = a.float() + VALUE * b.float() * c.float()
    return Race(calls, out, expected, 4 * out.nbytes if against_memcpy else 0)


def three(*shape: int, dtype: object = torch.float32) -> Callable[[], list[Tensor]]:
    return lambda: [uniform(*shape, dtype=dtype) for _ in range(3)]


def streaming(name: str, inputs: int) -> Race:
    """An operator that has the same name and arguments in all three libraries."""
    tensors, out = [uniform(LARGE) for _ in range(inputs)], torch.empty(LARGE)
    in_numpy = partial(getattr(np, name), *map(as_array, tensors), out=as_array(out))
    calls: dict[str, Call] = {
        "matfuse": partial(getattr(mf, name), *tensors, out=out),
        "PyTorch": partial(getattr(torch, name), *tensors, out=out),
        "NumPy": lambda: (in_numpy(), out)[1],
    }
    return Race(calls, out, getattr(torch, name)(*tensors), (inputs + 1) * out.nbytes)


def softmax(length: int) -> Race:
    x = uniform(ROW_ELEMENTS // length, length)
    out = torch.empty_like(x)
    source, result = as_array(x), as_array(out)

    def in_numpy() -> Tensor:
        np.exp(np.subtract(source, source.max(-1, keepdims=True), out=result), out=result)
        np.divide(result, result.sum(-1, keepdims=True), out=result)
        return out

    calls: dict[str, Call] = {
        "matfuse": lambda: mf.softmax(x, -1, out=out),
        "PyTorch": lambda: torch.softmax(x, -1, out=out),
        "NumPy": in_numpy,
    }
    return Race(calls, out, torch.softmax(x.double(), -1))


def norm(name: str, length: int) -> Race:
    centred = name == "layer_norm"
    x = uniform(ROW_ELEMENTS // length, length)
    out = torch.empty_like(x)
    terms = [uniform(length) for _ in range(1 + centred)]
    source, result, weight, *bias = map(as_array, (x, out, *terms))

    def in_numpy() -> Tensor:
        rows = source
        if centred:
            rows = np.subtract(source, source.mean(-1, keepdims=True), out=result)
        squares = np.einsum("ij,ij->i", rows, rows)[:, None]
        np.multiply(rows, 1 / np.sqrt(squares / length + EPS), out=result)
        np.multiply(result, weight, out=result)
        if centred:
            np.add(result, bias[0], out=result)
        return out

    ours, theirs = getattr(mf, name), getattr(torch, name)
    calls: dict[str, Call] = {
        "matfuse": partial(ours, x, (length,), *terms, EPS, out=out),
        "PyTorch": partial(theirs, x, (length,), *terms, EPS),  # it has no `out`
        "NumPy": in_numpy,
        "allocating": partial(ours, x, (length,), *terms, EPS),
    }
    return Race(calls, out, theirs(x.double(), (length,), *(t.double() for t in terms), EPS))


# A label's first word is the operator, by which the ratios are grouped.
CASES: dict[str, Callable[[], Race]] = {
    "addcmul 8 elements": partial(addcmul, three(8)),
    "addcmul in cache, 2^14": partial(addcmul, three(2**14)),
    "addcmul in cache, 2^18": partial(addcmul, three(2**18)),
    "addcmul in memory, 2^24": partial(addcmul, three(LARGE), against_memcpy=True),
    "addcmul broadcast, 512x512": partial(
        addcmul, lambda: [uniform(512, 512), uniform(512, 1), uniform(512)]
    ),
    "addcmul transposed, 1024x1024": partial(
        addcmul, lambda: [uniform(1024, 1024), uniform(1024, 1024).T, uniform(1024, 1024)]
    ),
    "addcmul inner axis of 3, 2^16x3": partial(
        addcmul, lambda: [uniform(2**16, 3), uniform(2**16, 3), uniform(3)]
    ),
    "addcmul bf16, 2^18": partial(addcmul, three(2**18, dtype=torch.bfloat16)),
    "add in memory, 2^24": partial(streaming, "add", 2),
    "abs in memory, 2^24": partial(streaming, "abs", 1),
    **{f"softmax rows of {n}": partial(softmax, n) for n in ROW_LENGTHS},
    **{
        f"{name} rows of {n}": partial(norm, name, n)
        for name in ("layer_norm", "rms_norm")
        for n in ROW_LENGTHS
    },
}
COLUMNS = ("matfuse", "PyTorch", "NumPy", "allocating")


def check(race: Race) -> None:
    """To a few roundings of the largest value, since NumPy rounds each of its steps."""
    allowed = 8 * torch.finfo(race.out.dtype).eps * race.expected.abs().max()
    for name, call in race.calls.items():
        race.out.fill_(torch.nan)
        if not (error := (call() - race.expected).abs_().max()) <= allowed:
            raise SystemExit(f"The result of {name} is wrong by {error}")


def memcpy(moved: int, threads: int, pool: ThreadPoolExecutor) -> Call:
    """Moves as many bytes, half of them read and half written. ctypes releases the GIL."""
    part = moved // 2 // threads
    source = torch.empty(threads, part // 4).uniform_()
    target = torch.zeros_like(source)

    def copy(index: int) -> None:
        ctypes.memmove(target[index].data_ptr(), source[index].data_ptr(), part)

    def copy_all() -> None:
        others = [pool.submit(copy, index) for index in range(1, threads)]
        copy(0)
        for other in others:
            other.result()

    return copy_all


def time_in_turns(calls: dict[str, Call], rounds: int, threads: int) -> dict[str, float]:
    """The median of each one's seconds a call."""
    timers = {name: timeit.Timer(call) for name, call in calls.items()}
    counts = dict.fromkeys(calls, 1)
    for name, timer in timers.items():
        while timer.timeit(counts[name]) < TURN_SECONDS:
            counts[name] *= 2
    times: dict[str, list[float]] = {name: [] for name in calls}
    for turn in range(rounds):
        for name in list(calls)[:: -1 if turn % 2 else 1]:
            if threads > 1:
                wait_until_idle()
            timers[name].timeit(counts[name] // 2)  # wakes the threads and fills the caches
            times[name].append(timers[name].timeit(counts[name]) / counts[name])
    return {name: statistics.median(values) for name, values in times.items()}


def print_row(label: str, *cells: str) -> None:
    print(f"{label:34}", *(f"{cell:>10}" for cell in cells), flush=True)


def run(labels: list[str], rounds: int, threads: int, pool: ThreadPoolExecutor) -> None:
    ratios: dict[str, list[float]] = {}
    rates: dict[str, tuple[float, float]] = {}
    print_row(f"us a call, {threads} thread(s)", *COLUMNS, "ratio")
    for label in labels:
        race = CASES[label]()
        check(race)
        copying = {"memcpy": memcpy(race.moved, threads, pool)} if race.moved else {}
        times = time_in_turns(race.calls | copying, rounds, threads)
        ratio = times["PyTorch"] / times["matfuse"]
        ratios.setdefault(label.split()[0], []).append(ratio)
        cells = (f"{times[name] * 1e6:.2f}" if name in times else "-" for name in COLUMNS)
        print_row(label, *cells, f"{ratio:.2f}")
        record(label, times)
        if race.moved:
            rates[label] = race.moved / times["matfuse"] / 1e9, race.moved / times["memcpy"] / 1e9
    for name, values in ratios.items():
        if len(values) > 1:
            mean = statistics.geometric_mean(values)
            print(f"{name}: geomean {mean:.2f} worst {min(values):.2f} over {len(values)} cases")
    if rates:
        print_row("GB/s, read and written", "matfuse", "memcpy", "share")
    for label, (ours, theirs) in rates.items():
        print_row(label, f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.0%}")


def add_race_options(parser: argparse.ArgumentParser, rounds: int) -> None:
    add = parser.add_argument
    add("--case", action="append", help="run only rows whose label has this text; may be repeated")
    add("--threads", type=int, default=1)
    add("--rounds", type=int, default=rounds, help="turns that each library takes at a case")


def start_race(
    parser: argparse.ArgumentParser, options: argparse.Namespace, cases: Collection[str]
) -> list[str]:
    """Check those options and set the threads. Gives the chosen cases."""
    cores = sorted(os.sched_getaffinity(0))
    labels = [label for label in cases if any(text in label for text in options.case or [""])]
    if not 1 <= options.threads <= len(cores):
        parser.error(f"--threads must be from 1 to {len(cores)}")
    if options.rounds < 1:
        parser.error("--rounds must be positive")
    if not labels:
        parser.error(f"no case is selected; they are: {'; '.join(cases)}")
    os.sched_setaffinity(0, cores[-options.threads :])
    mf.set_num_threads(options.threads)
    torch.set_num_threads(options.threads)
    torch.manual_seed(0)
    return labels


def prepare(description: str | None, cases: Collection[str]) -> tuple[list[str], int, int]:
    """Read the command line and set the threads. Gives the chosen cases, the rounds and threads."""
    parser = argparse.ArgumentParser(description=description)
    add_race_options(parser, rounds=11)
    options = parser.parse_args()
    return start_race(parser, options, cases), options.rounds, options.threads


def main() -> None:
    labels, rounds, threads = prepare(__doc__, CASES)
    with ThreadPoolExecutor(threads) as pool:
        run(labels, rounds, threads, pool)


if __name__ == "__main__":
    main()
