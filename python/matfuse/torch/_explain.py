"""What was fused in a model, what stayed with PyTorch and why, and where the time goes."""

from __future__ import annotations

import collections
import contextlib
import contextvars
import copy
import functools
import itertools
import re
import time
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Node

from matfuse.graph import Graph
from matfuse.torch._backend import Compiled, compile_graph
from matfuse.torch._options import Options, read_options
from matfuse.torch._partition import name_of
from matfuse.torch._stretch import Profile

# A model whose cache grows is compiled for an empty one, for one length, and for any length.
MOST_CALLS = 4


@dataclass(frozen=True)
class Part:
    """Operators of one kind."""

    runner: str  # "matfuse" or "PyTorch"
    name: str
    note: str  # what was fused into them, or why they stay with PyTorch
    calls: int
    seconds: float


@dataclass
class Explanation:
    """One call of a model. Print it for a table."""

    parts: list[Part] = field(default_factory=list)  # the slowest first
    graphs: list[Graph] = field(default_factory=list)  # one for each stretch, to explain() in full
    seconds: float = 0  # of the whole call; the parts leave out Python's and Dynamo's

    def share(self, runner: str) -> float:
        """The fraction of the time that went to "matfuse" or to "PyTorch"."""
        return sum(part.seconds for part in self.parts if part.runner == runner) / self.seconds

    def __str__(self) -> str:
        stretches = "1 stretch" if len(self.graphs) == 1 else f"{len(self.graphs)} stretches"
        lines = [f"{self.seconds * 1e3:.2f} ms, with {stretches} in matfuse"]
        for runner in ("matfuse", "PyTorch"):
            lines.append(f"{self.share(runner):6.1%}  {runner}")
            lines += [
                f"  {part.seconds / self.seconds:6.1%}  {part.calls} x {part.name}"
                + (f": {part.note}" if part.note else "")
                for part in self.parts
                if part.runner == runner
            ]
        rest = 1 - self.share("matfuse") - self.share("PyTorch")
        return "\n".join([*lines, f"{rest:6.1%}  Python, and what Dynamo did not capture"])


def _find_fusions(graph: Graph) -> dict[int, str]:
    """What the graph's own explanation says of each product, without the values' numbers."""
    lines = graph.explain().partition("\nafter:\n")[2].splitlines()
    return {
        int(line.strip().partition(":")[0][1:]): re.sub(
            r"%\d+", "x", note.strip().removeprefix("fused: ")
        )
        for line, note in itertools.pairwise(lines)
        if note.strip().startswith("fused: ") and note.strip() != "fused: nothing"
    }


class _Tally:
    def __init__(self) -> None:
        self.times: dict[tuple[str, str, str], list[float]] = collections.defaultdict(list)
        self.profiles: list[Profile] = []
        self.compiled = False
        self.spent = 0.0  # on walking the graph, which a real call does not do


_tally: contextvars.ContextVar[_Tally] = contextvars.ContextVar("tally")


class _Timer(torch.fx.Interpreter):  # type: ignore[misc]
    def __init__(self, compiled: Compiled, tally: _Tally) -> None:
        super().__init__(compiled.module)
        self.extra_traceback = False
        self._compiled, self._tally = compiled, tally
        self.busy = 0.0

    def run_node(self, node: Node) -> Any:
        if node.op not in ("call_function", "call_method", "call_module"):
            return super().run_node(node)
        args, kwargs = self.fetch_args_kwargs_from_env(node)
        stretch = self._compiled.stretches.get(node)
        profiles: list[Profile] = []
        start = time.perf_counter()
        if stretch:
            result = stretch.run(args, profiles)
        else:
            result = getattr(self, node.op)(node.target, args, kwargs)
        elapsed = time.perf_counter() - start
        self.busy += elapsed
        self._tally.profiles += profiles
        times = self._tally.times
        if stretch and not profiles:
            times["PyTorch", "stretch", 'the logger "matfuse" says why'].append(elapsed)
        elif node in self._compiled.reasons:
            times["PyTorch", name_of(node), self._compiled.reasons[node]].append(elapsed)
        return result


@functools.cache  # Dynamo compiles again for each new back end, and gives up after a few
def _timing_backend(options: Options) -> Callable[..., Any]:
    def backend(module: torch.fx.GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
        _tally.get().compiled = True
        compiled = compile_graph(module, options)

        def forward(*inputs: Any) -> Any:
            start = time.perf_counter()
            tally = _tally.get()
            timer = _Timer(compiled, tally)
            result = timer.run(*inputs)
            tally.spent += time.perf_counter() - start - timer.busy
            return result

        return forward

    return backend


@contextlib.contextmanager
def _uncompiled(model: Any) -> Iterator[Any]:
    """The model without a back end of its own, which would win over the one that times it."""
    model = getattr(model, "_orig_mod", model)
    members = vars(model) if isinstance(model, torch.nn.Module) else {}
    kept = {name: members[name] for name in ("forward", "_compiled_call_impl") if name in members}
    for name, call in kept.items():
        members[name] = getattr(call, "_torchdynamo_orig_callable", call)
    try:
        yield model
    finally:
        members.update(kept)


def explain(
    model: Callable[..., Any],
    /,
    *args: Any,
    options: Mapping[str, Any] | None = None,
    **kwargs: Any,
) -> Explanation:
    """Compile a model with these options, call it until that compiles nothing, and describe it."""
    backend = _timing_backend(read_options(options))
    built: set[Graph] = set()
    for _ in range(MOST_CALLS):
        tally = _Tally()
        token = _tally.set(tally)
        try:
            with _uncompiled(model) as original:
                timed = torch.compile(original, backend=backend)
                start = time.perf_counter()
                timed(*args, **kwargs)
        finally:
            _tally.reset(token)
        explanation = Explanation(seconds=time.perf_counter() - start - tally.spent)
        used = {graph for graph, _, _ in tally.profiles}
        if not tally.compiled and used <= built:
            break
        built |= used
    for graph, seconds, storages in tally.profiles:
        fusions = _find_fusions(graph)
        # A graph only borrows its weights, and this one may be run after the model has gone.
        explanation.graphs.append(copy.copy(graph))
        weakref.finalize(explanation.graphs[-1], storages.clear)
        for node, elapsed in zip(graph.nodes, seconds, strict=True):
            if elapsed:
                tally.times["matfuse", node.op, fusions.get(node.label, "")].append(elapsed)
    parts = (Part(*kind, len(times), sum(times)) for kind, times in tally.times.items())
    explanation.parts = sorted(parts, key=lambda part: -part.seconds)
    return explanation
