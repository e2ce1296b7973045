"""What matfuse ran of a model, what stayed with PyTorch and why, and where the time goes."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import itertools
import re
import time
import weakref
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Node

from matfuse.graph import Graph
from matfuse.torch._compile.backend import Compiled, backend, observer
from matfuse.torch._compile.examples import is_weight
from matfuse.torch._compile.options import Options, read_options
from matfuse.torch._compile.partition import name_of
from matfuse.torch._compile.quantizing import check_effects
from matfuse.torch._compile.stretch import Profile
from matfuse.torch._profiler import Range, describe_weight
from matfuse.torch._recording import OURS, Recording

# A model whose cache grows is compiled for an empty one, for one length, and for any length.
MOST_CALLS = 4
_VIEWS = ("permute", "slice", "reshape", "cast")


@dataclass(frozen=True)
class Part:
    """Operators of one kind."""

    runner: str  # "matfuse" or "PyTorch"
    name: str
    note: str  # their weights' format and what was fused into them, or why they stay with PyTorch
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

    def _rows(self) -> Iterator[str]:
        for runner in ("matfuse", "PyTorch"):
            yield f"{self.share(runner):6.1%}  {runner}"
            for part in self.parts:
                if part.runner == runner:
                    note = f": {part.note}" if part.note else ""
                    yield f"  {part.seconds / self.seconds:6.1%}  {part.calls} x {part.name}{note}"
        rest = 1 - self.share("matfuse") - self.share("PyTorch")
        yield f"{max(rest, 0):6.1%}  Python, and all else"

    def __str__(self) -> str:
        if self.graphs:
            stretches = "1 stretch" if len(self.graphs) == 1 else f"{len(self.graphs)} stretches"
            summary = f"with {stretches} in matfuse"
        elif calls := sum(part.calls for part in self.parts if part.runner == "matfuse"):
            summary = f"with {calls} {'call' if calls == 1 else 'calls'} of matfuse"
        else:
            summary = "and matfuse did not run"
        rows = (row for row in self._rows() if not row.lstrip().startswith("0.0%"))
        return "\n".join([f"{self.seconds * 1e3:.2f} ms, {summary}", *rows])


def _find_fusions(graph: Graph) -> dict[int, list[str]]:
    """What the graph's own explanation says of each product, without the values' numbers."""
    lines = map(str.strip, graph.explain().partition("\nafter:\n")[2].splitlines())
    return {
        int(line.partition(":")[0][1:]): [
            re.sub(r"%\d+", "x", item)
            for item in note.removeprefix("fused: ").split(", ")
            if item not in ("nothing", "packed weight") and not item.startswith("strides of")
        ]
        for line, note in itertools.pairwise(lines)
        if note.startswith("fused: ")
    }


def _find_notes(graph: Graph, parameters: Container[str | None]) -> dict[int, str]:
    """Each node's weight, and what was fused into it. `parameters` names the inputs that are."""
    fusions = _find_fusions(graph)
    weights: dict[int, str] = {}  # by the labels of the weights, and of their views
    notes = {}
    for node in graph.nodes:
        if node.format:
            weights[node.label] = describe_weight(node.format, node.quantize_input)
        elif node.name in parameters:
            weights[node.label] = f"{node.dtype.name.replace('float', 'f')} weight"
        elif node.op in _VIEWS and node.inputs[0] in weights:
            weights[node.label] = weights[node.inputs[0]]
        read = node.inputs[1:2] if node.label in fusions else node.inputs[: node.op == "gather"]
        described = [weights[label] for label in read if label in weights]
        notes[node.label] = ", ".join([*described, *fusions.get(node.label, ())])
    return notes


class _Interpreter(torch.fx.Interpreter):  # type: ignore[misc]
    """Runs a compiled graph, and tells the profiler why each node stays with PyTorch."""

    def __init__(self, compiled: Compiled, profiles: list[Profile]) -> None:
        super().__init__(compiled.module)
        self.extra_traceback = False
        self._compiled, self._profiles = compiled, profiles
        self.busy = 0.0

    def run_node(self, node: Node) -> Any:
        if node.op not in ("call_function", "call_method", "call_module"):
            return super().run_node(node)
        args, kwargs = self.fetch_args_kwargs_from_env(node)
        why = self._compiled.reasons.get(node)
        start = time.perf_counter()
        if stretch := self._compiled.stretches.get(node):
            result = stretch.run(args, self._profiles)
        else:
            with Range(f"PyTorch::{name_of(node)}: {why}") if why else contextlib.nullcontext():
                result = getattr(self, node.op)(node.target, args, kwargs)
        self.busy += time.perf_counter() - start
        return result


class _Observation:
    """One call."""

    def __init__(self, call: Callable[[], object]) -> None:
        self.graphs: list[Compiled] = []
        self._profiles: list[Profile] = []
        self._recording = Recording()
        self._seconds = 0.0
        token = observer.set(self._run_graph)
        try:
            with self._recording.running():
                start = time.perf_counter()
                call()
                self._seconds += time.perf_counter() - start
        finally:
            observer.reset(token)

    def _run_graph(self, compiled: Compiled, *inputs: Any) -> Any:
        start = time.perf_counter()
        self.graphs.append(compiled)
        interpreter = _Interpreter(compiled, self._profiles)
        with Range(OURS):
            results = interpreter.run(*inputs)
        # A real call does not walk the graph.
        self._seconds -= time.perf_counter() - start - interpreter.busy
        return results

    @property
    def is_typical(self) -> bool:
        return not (self._recording.has_compiled or any(each.is_first for each in self._profiles))

    def describe(self) -> Explanation:
        explanation, times = Explanation(seconds=self._seconds), self._recording.count()
        stretches = {each for compiled in self.graphs for each in compiled.stretches.values()}
        parameters = {node.name for each in stretches for node in filter(is_weight, each.inputs)}
        find_notes = functools.cache(lambda graph: (graph.nodes, _find_notes(graph, parameters)))
        for graph, seconds, storages, _ in self._profiles:
            # A graph only borrows its weights, and this one may be run after the model has gone.
            explanation.graphs.append(copy.copy(graph))
            weakref.finalize(explanation.graphs[-1], storages.clear)
            nodes, notes = find_notes(graph)
            for node, elapsed in zip(nodes, seconds, strict=True):
                if elapsed:
                    times["matfuse", node.op, notes[node.label]].append(elapsed)
        parts = (Part(*kind, len(each), sum(each)) for kind, each in times.items())
        explanation.parts = sorted(parts, key=lambda part: -part.seconds)
        return explanation


def _observe(call: Callable[[], object]) -> _Observation:
    """The first call that compiles and packs nothing, or else the last."""
    for _ in range(MOST_CALLS):
        observation = _Observation(call)
        if observation.is_typical:
            break
    return observation


@contextlib.contextmanager
def _uncompiled(model: Any) -> Iterator[Any]:
    """The model without a back end of its own, which would win over the one that is asked for."""
    model = getattr(model, "_orig_mod", model)
    members = vars(model) if isinstance(model, torch.nn.Module) else {}
    kept = {name: members[name] for name in ("forward", "_compiled_call_impl") if name in members}
    for name, call in kept.items():
        members[name] = getattr(call, "_torchdynamo_orig_callable", call)
    try:
        yield model
    finally:
        members.update(kept)


def _check_keywords(model: Any, keywords: Container[str]) -> None:
    """Many models take any keyword, and would drop an option without a word."""
    for name in (name for name in Options._fields if name in keywords):
        function = getattr(getattr(model, "_orig_mod", model), "forward", model)
        if name not in inspect.signature(function).parameters:
            raise TypeError(f"explain: the model has no parameter {name}; put it in options")


def explain(
    model: Callable[..., Any],
    /,
    *args: Any,
    options: Mapping[str, Any] | None = None,
    compile: bool = True,
    **kwargs: Any,
) -> Explanation:
    """Call a model, or any function, and describe what ran where.

    It is first compiled with `options`. With compile=False it runs as it stands: plain, enabled,
    converted or compiled. A call that compiles or packs anything is repeated, a few times at most.
    """
    _check_keywords(model, kwargs)
    if not isinstance(compile, bool):
        raise TypeError(f"explain: compile is {compile!r}, but must be True or False")
    if not compile:
        if options:
            raise ValueError(
                "explain: with compile=False the options would be ignored; "
                "give them to torch.compile() or to convert()"
            )
        return _observe(functools.partial(model, *args, **kwargs)).describe()
    chosen = read_options(options)
    # Dynamo gives up on a class after a few models or options, and then nothing would run.
    config = torch._dynamo.config
    with (
        _uncompiled(model) as original,
        config.patch(cache_size_limit=config.accumulated_cache_size_limit),
    ):
        compiled = torch.compile(original, backend=backend, options=options)
        observation = _observe(functools.partial(compiled, *args, **kwargs))
    effects = set().union(*(each.effects for each in observation.graphs))
    check_effects(chosen, effects, [miss for each in observation.graphs for miss in each.misses])
    return observation.describe()
