#!/usr/bin/env python3
"""matfuse against PyTorch on a CUDA GPU. The two take turns, and each result is checked first."""

import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.nn import functional

import matfuse as mf

DEVICE = "cuda"
ROUNDS = 15
TURN_SECONDS = 0.02


class Case(NamedTuple):
    name: str
    ours: Callable[[], Any]
    theirs: Callable[[], Any]
    moved_bytes: int = 0  # where memory is the limit


def random(dtype: str, *shape: int) -> Any:
    return torch.randn(shape, dtype=getattr(torch, dtype), device=DEVICE)


def same_call(name: str, dtype: str, *shapes: tuple[int, ...]) -> Case:
    tensors = [random(dtype, *shape) for shape in shapes]
    sizes = ", ".join("x".join(map(str, shape)) for shape in shapes)
    calls = (partial(getattr(library, name), *tensors) for library in (mf, torch))
    return Case(f"{name} {dtype} {sizes}", next(calls), next(calls))


def fused_linear(activation: str, rows: int, inputs: int, outputs: int) -> Case:
    x, weight = random("bfloat16", rows, inputs), random("bfloat16", outputs, inputs)
    bias = random("bfloat16", outputs)
    activate = {
        "relu": torch.relu_,
        "gelu_tanh": partial(functional.gelu, approximate="tanh"),
        "silu": partial(functional.silu, inplace=True),
    }[activation]
    return Case(
        f"linear+{activation} bfloat16 {rows}x{inputs}x{outputs}",
        lambda: mf.linear(x, weight, bias, activation=activation),
        lambda: activate(functional.linear(x, weight, bias)),
    )


def cases() -> Iterator[Case]:
    for dtype, size in [("float32", 4096), ("float64", 2048), ("float16", 4096)]:
        yield same_call("mm", dtype, (size, size), (size, size))
    yield same_call("mm", "bfloat16", (8192, 8192), (8192, 8192))
    yield same_call("bmm", "bfloat16", (64, 1024, 128), (64, 128, 1024))
    yield same_call("mv", "float16", (8192, 8192), (8192,))
    for dtype in ("float32", "bfloat16"):
        yield same_call("mm", dtype, (16, 16), (16, 16))
        yield same_call("addmm", dtype, (64,), (64, 64), (64, 64))
    yield same_call("bmm", "float32", (8, 16, 16), (8, 16, 16))
    for activation in ("relu", "gelu_tanh", "silu"):
        yield fused_linear(activation, 8192, 1024, 4096)
    yield fused_linear("relu", 8, 256, 256)
    count = 1 << 27  # far more than any GPU's cache holds
    for dtype in ("float32", "bfloat16"):
        moved = 4 * count * getattr(torch, dtype).itemsize
        yield same_call("addcmul", dtype, *[(count,)] * 3)._replace(moved_bytes=moved)


def seconds_a_call(call: Callable[[], Any], count: int) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(count):
        call()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / count


def race(*calls: Callable[[], Any]) -> list[float]:
    """Each call's median time. The order alternates, since a GPU slows as it warms."""
    count = max(3, round(TURN_SECONDS / max(seconds_a_call(call, 10) for call in calls)))
    times: list[list[float]] = [[] for _ in calls]
    for turn in range(ROUNDS):
        for call, kept in list(zip(calls, times, strict=True))[:: -1 if turn % 2 else 1]:
            kept.append(seconds_a_call(call, count))
    return [statistics.median(kept) for kept in times]


def check(case: Case) -> None:
    ours, theirs = case.ours(), case.theirs()
    # A few roundings of the result, or what another order of a long sum makes of it.
    limit = max(2 * torch.finfo(theirs.dtype).eps, 1e-5)
    error = (ours.double() - theirs.double()).norm() / theirs.double().norm()
    if not error <= limit:
        raise SystemExit(f"{case.name}: the results differ by {error:.2g} of their norm")


def bandwidth() -> tuple[float, str]:
    """Bytes a second, and where the figure is from."""
    gpu = torch.cuda.get_device_properties(0)
    if hasattr(gpu, "memory_clock_rate"):  # in kHz, with two transfers a cycle
        return 2e3 * gpu.memory_clock_rate * gpu.memory_bus_width / 8, "the memory's peak"
    source = random("float32", 1 << 27)
    (seconds,) = race(partial(torch.empty_like(source).copy_, source))
    return 2 * source.nbytes / seconds, "a copy's speed"


def main() -> None:
    if not torch.cuda.is_available():
        raise SystemExit("this needs a GPU, and a PyTorch that is built for CUDA")
    # So both have PyTorch's defaults: narrow sums, but no TF32.
    mf.set_allow_narrow_sums(True)
    limit, source = bandwidth()
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    print(f"{'microseconds a call':52} {'matfuse':>9} {'PyTorch':>9} {'speed':>6}")
    for case in cases():
        check(case)
        ours, theirs = race(case.ours, case.theirs)
        line = f"{case.name:52} {ours * 1e6:9.1f} {theirs * 1e6:9.1f} {theirs / ours:6.2f}"
        if case.moved_bytes:
            line += f"  {case.moved_bytes / ours / limit:.0%} of {source}, {limit / 1e9:.0f} GB/s"
        print(line, flush=True)


if __name__ == "__main__":
    main()
