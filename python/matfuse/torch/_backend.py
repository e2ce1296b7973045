"""Rewrites an FX graph so that each run of nodes that matfuse takes is one call."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from matfuse.torch._memory import ModelWatch
from matfuse.torch._options import Options, read_options
from matfuse.torch._partition import Partition, Run, name_of
from matfuse.torch._stretch import Stretch, needed


class Compiled(NamedTuple):
    module: torch.fx.GraphModule
    stretches: dict[Node, Stretch]  # by the node of `module` that calls each
    reasons: dict[Node, str]  # why each of its other operators stays with PyTorch


class _Rewrite:
    def __init__(self, partition: Partition, options: Options, enters_dual_level: bool) -> None:
        self.graph = torch.fx.Graph()
        self.copies: dict[Node, Node] = {}
        self.stretches: dict[Node, Stretch] = {}
        self._partition, self._options = partition, options
        self._enters_dual_level = enters_dual_level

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
        stretch = Stretch(
            run, outputs, self._partition.symbols, self._options, self._enters_dual_level
        )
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
    partition = Partition(module.graph)
    enters_dual_level = any(name_of(node) == "_enter_dual_level" for node in module.graph.nodes)
    rewrite = _Rewrite(partition, options, enters_dual_level)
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
    return Compiled(torch.fx.GraphModule(module, rewrite.graph), rewrite.stretches, reasons)


def backend(
    module: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """What torch.compile(model, backend="matfuse") calls. `mode` is Inductor's, and is ignored."""
    forward: Callable[..., Any] = compile_graph(module, read_options(options)).module.forward
    return forward
