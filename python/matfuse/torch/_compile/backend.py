"""Rewrites an FX graph so that each run of nodes that matfuse takes is one call."""

from __future__ import annotations

import contextvars
import functools
import logging
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from matfuse.torch._compile.converted import drop_inner_guards
from matfuse.torch._compile.memory import ModelWatch
from matfuse.torch._compile.options import Options, read_options
from matfuse.torch._compile.partition import Partition, Run, name_of
from matfuse.torch._compile.quantizing import Reach, check_effects, find_reach, is_whole_call
from matfuse.torch._compile.stretch import Stretch, needed

_log = logging.getLogger("matfuse")


class Compiled(NamedTuple):
    module: torch.fx.GraphModule
    stretches: dict[Node, Stretch]  # by the node of `module` that calls each
    reasons: dict[Node, str]  # why each of its other operators stays with PyTorch
    misses: Sequence[str]  # why each layer that should be quantised is not

    @property
    def effects(self) -> set[str]:
        return set().union(*(stretch.effects for stretch in self.stretches.values()))


# What runs compiled graphs in place of their own code, while explain() is looking.
observer: contextvars.ContextVar[Callable[..., Any] | None] = contextvars.ContextVar(
    "observer", default=None
)


class _Rewrite:
    def __init__(self, make_stretch: Callable[[Run, list[Node]], Stretch]) -> None:
        self.graph = torch.fx.Graph()
        self.copies: dict[Node, Node] = {}
        self.stretches: dict[Node, Stretch] = {}
        self._make_stretch = make_stretch

    def copy(self, node: Node) -> None:
        self.copies[node] = self.graph.node_copy(node, self.copies.__getitem__)
        # This has a weak reference to the argument, with which torch.utils.swap_tensors fails.
        self.copies[node].meta.pop("grapharg", None)

    def add_run(self, run: Run) -> None:
        late = [node for node in run.nodes if node not in run.early]
        wanted = {node for node in late if any(user not in run.nodes for user in node.users)}
        shown = needed(
            late, wanted, lambda node: () if node in run.computed else node.all_input_nodes
        )
        outputs = [node for node in shown if node in run.computed]
        stretch = self._make_stretch(run, outputs)
        for node in run.nodes:
            if node in run.early and node not in self.copies and node.users:
                self.copy(node)

        model = ModelWatch(stretch.inputs)

        def call_stretch(*arguments: Any) -> list[Any]:
            if model.is_missing:
                model.watch(arguments)
            return stretch.run(arguments)

        call = self.graph.call_function(
            call_stretch, tuple(self.copies[node] for node in stretch.inputs)
        )
        self.stretches[call] = stretch
        for place, node in enumerate(outputs):
            self.copies[node] = self.graph.call_function(operator.getitem, (call, place))
        for node in shown:
            if node not in run.computed:
                self.copy(node)


def compile_graph(module: torch.fx.GraphModule, options: Options) -> Compiled:
    partition = Partition(module.graph, takes_gradients=options.quantizes)
    reach = find_reach(module, partition) if options.quantizes else Reach()
    make_stretch = functools.partial(
        Stretch,
        symbols=partition.symbols,
        options=options,
        quantized=reach.quantized,
        enters_dual_level=any(name_of(node) == "_enter_dual_level" for node in module.graph.nodes),
    )
    rewrite = _Rewrite(make_stretch)
    runs = {node: run for run in partition.runs for node in run.nodes}
    for node in module.graph.nodes:
        if node.op == "placeholder":
            rewrite.copy(node)
    for node in module.graph.nodes:
        if node in runs and node is next(iter(runs[node].nodes)):
            rewrite.add_run(runs[node])
        elif node not in runs and node.op != "placeholder":
            rewrite.copy(node)
    reasons = {
        rewrite.copies[node]: why for node, why in partition.reasons.items() if node.op != "output"
    }
    return Compiled(
        torch.fx.GraphModule(module, rewrite.graph), rewrite.stretches, reasons, reach.misses
    )


def backend(
    module: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """What torch.compile(model, backend="matfuse") calls. `mode` is Inductor's, and is ignored."""
    chosen = read_options(options)
    compiled = compile_graph(module, chosen)
    drop_inner_guards(module.graph)
    for miss in compiled.misses:
        _log.warning("matfuse does not quantise a layer: %s", miss)
    must_take_effect = chosen.quantizes and is_whole_call(module)
    if must_take_effect and not compiled.misses:  # the weights may be on a branch that came before
        must_take_effect = not torch._guards.CompileContext.current_compile_id().frame_compile_id

    def forward(*inputs: Any) -> Any:
        observe = observer.get()
        results = observe(compiled, *inputs) if observe else compiled.module.forward(*inputs)
        if must_take_effect:
            check_effects(chosen, compiled.effects, compiled.misses)
        return results

    return forward
