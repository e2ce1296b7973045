"""The time of each operator in a call, from PyTorch's profiler, which changes no call's path."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._C._profiler import ProfilerConfig, ProfilerState, _ExperimentalConfig

from matfuse.torch._profiler import STRETCH

Kind = tuple[str, str, str]  # a runner, a name and a note
_COMPILED = "Torch-Compiled Region"
OURS = "a graph of matfuse's back end"  # the name of a range, which is no operator's


@dataclass
class _Range:
    name: str
    start: Any
    seconds: float = 0
    inner: list[_Range] = field(default_factory=list)

    @property
    def is_matfuses(self) -> bool:
        return self.name.startswith("matfuse::")

    @property
    def is_operator(self) -> bool:
        return "::" in self.name and not self.name.startswith(("autograd::", "torch::autograd::"))

    def walk(self) -> Iterator[_Range]:
        yield self
        for each in self.inner:
            yield from each.walk()


def _nest(events: Iterable[Any]) -> list[_Range]:
    """One thread's ranges. One that is not seen to end takes no time."""
    stack = [_Range("", None)]
    depths: dict[int, int] = {}
    for event in events:
        kind = event.kind()
        if kind == "push":
            depths[event.handle()] = len(stack)
            stack.append(_Range(event.name(), event))
            stack[-2].inner.append(stack[-1])
        elif kind == "pop" and 0 < (depth := depths.pop(event.handle(), 0)) < len(stack):
            stack[depth].seconds = stack[depth].start.cpu_elapsed_us(event) * 1e-6
            del stack[depth:]
    return stack[0].inner


def _split(name: str) -> tuple[str, str]:
    operator, _, note = name.partition("::")[2].partition(": ")
    return operator, note


class Recording:
    """The ranges of one call. A stretch's time is not counted: its graph times each node."""

    def __init__(self) -> None:
        self.times: dict[Kind, list[float]] = collections.defaultdict(list)
        self.has_compiled = False
        self._threads: list[list[Any]] = []

    def _pause(self, *_: Any) -> None:
        """Compiling runs far more operators than a call does."""
        self.has_compiled = True
        torch._C._autograd._enable_record_function(False)

    def _resume(self, *_: Any) -> None:
        torch._C._autograd._enable_record_function(True)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        if torch.autograd._profiler_enabled():
            raise RuntimeError("explain: it needs PyTorch's profiler, which is already running")
        callbacks = torch._dynamo.callback_handler
        # The newer profiler, Kineto, prints as it starts and stops.
        extras = [False] * 5  # shapes, memory, stacks, FLOPs and modules
        config = ProfilerConfig(ProfilerState.CPU, *extras, _ExperimentalConfig())
        torch.autograd._enable_profiler_legacy(config)
        torch.autograd.profiler._run_on_profiler_start()
        callbacks.register_start_callback(self._pause)
        callbacks.register_end_callback(self._resume)
        try:
            yield
        finally:
            with contextlib.suppress(ValueError):  # torch.compiler.reset() removes them too
                callbacks.remove_start_callback(self._pause)
                callbacks.remove_end_callback(self._resume)
            torch.autograd.profiler._run_on_profiler_stop()
            self._threads = torch.autograd._disable_profiler_legacy()

    def count(self) -> dict[Kind, list[float]]:
        for events in self._threads:
            self._count(_nest(events), is_in_operator=False)
        return self.times

    def _count(self, ranges: Iterable[_Range], is_in_operator: bool) -> float:
        """Count the outermost operators, and matfuse's work inside them. Give the time counted."""
        total = 0.0
        for each in ranges:
            if each.name == STRETCH:
                total += each.seconds
            elif each.is_matfuses:
                notes = (_split(inner.name)[1] for inner in each.walk() if inner.is_matfuses)
                kind = "matfuse", _split(each.name)[0], next(filter(None, notes), "")
                self.times[kind].append(each.seconds)
                total += each.seconds
            elif each.is_operator and not is_in_operator:
                ours = self._count(each.inner, is_in_operator=True)
                name, note = _split(each.name)
                note = note or ("what surrounds matfuse's work" if ours else "")
                self.times["PyTorch", name, note].append(each.seconds - ours)
                total += each.seconds
            elif each.name == OURS:  # whose other operators are views and checks
                named = (x for x in each.inner if x.name.startswith(("PyTorch::", "matfuse::")))
                total += self._count(named, is_in_operator)
            elif each.name.startswith(_COMPILED) and all(x.name != OURS for x in each.inner):
                rest = each.seconds - self._count(each.inner, is_in_operator)
                self.times["PyTorch", "compiled code", "another back end's"].append(rest)
                total += each.seconds
            else:
                total += self._count(each.inner, is_in_operator)
        return total
