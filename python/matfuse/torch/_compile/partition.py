"""Cuts an FX graph into runs of nodes that matfuse takes.

No node is moved past one that stays with PyTorch. So whatever such a node does, to a tensor or to
the modes of gradients and autocast, it does at the same point as in eager mode.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from operator import getitem
from typing import Any

import torch
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from matfuse.torch._compile.converted import is_converted, is_converted_view
from matfuse.torch._compile.examples import UnsupportedError, example_of, guess_float, is_float
from matfuse.torch._compile.grouped import may_be_padded
from matfuse.torch._compile.operators import find_operator
from matfuse.torch._compile.rules import Operator
from matfuse.torch._compile.translate import Translation, find_symbols

_NUMBERS = (int, float, torch.SymInt, torch.SymFloat, torch.SymBool, torch.Size)
_PURE_MODULES = ("_operator", "math", "builtins")
_PURE = (
    "size",
    "numel",
    "dim",
    torch.sym_float,
    torch.sym_int,
    torch.sym_max,
    torch.sym_min,
    getattr(torch, "sym_sum", sum),
)
# Dynamo keeps one example of a tensor, so after these the earlier nodes' examples are wrong.
_SPOIL_EXAMPLES = (
    *("as_strided_", "resize_", "resize_as_", "set_", "squeeze_", "unsqueeze_"),
    *("swapaxes_", "swapdims_", "t_", "transpose_", "detach_", "requires_grad_"),
)


def name_of(node: Node) -> str:
    return str(getattr(node.target, "__name__", node.target))


def _why_spoiled(graph: torch.fx.Graph) -> str | None:
    """Why Dynamo's examples of this graph's tensors cannot be trusted."""
    calls = (node for node in graph.nodes if node.op in ("call_function", "call_method"))
    names = {name_of(node).split(".")[0] for node in calls}
    if not names.isdisjoint(_SPOIL_EXAMPLES):
        return "the graph changes a tensor's shape or history in place"
    may_autocast = torch.is_autocast_enabled("cpu") or "_enter_autocast" in names
    if may_autocast and "_transformer_encoder_layer_fwd" in names:
        return "under autocast, Dynamo mistakes the type of an encoder layer's result"
    return None


@dataclass
class Run:
    """Neighbouring nodes. Views and numbers are cheap, so PyTorch repeats those that it needs."""

    nodes: dict[Node, Operator | None] = field(default_factory=dict)  # None for bookkeeping
    computed: set[Node] = field(default_factory=set)  # those with memory of their own
    early: set[Node] = field(default_factory=set)  # those that need nothing else of the run
    has_gradient: bool = False


def _is_bookkeeping(node: Node) -> bool:
    """Whether a node does no more than fetch a value, or work out a size or a setting."""
    if node.op in ("placeholder", "get_attr") or node.target is torch._C._log_api_usage_once:
        return True
    if is_converted(node):  # only a view of such a weight is one too
        return True
    if node.target == "item":
        return bool(node.args[0].op == "placeholder")
    return isinstance(example_of(node), _NUMBERS) and (
        node.target in _PURE or getattr(node.target, "__module__", None) in _PURE_MODULES
    )


def _is_copy(node: Node) -> bool:
    """Whether what is usually a view has memory of its own."""
    first = node.args[0]
    before, after = example_of(first) if isinstance(first, Node) else first, example_of(node)
    return (
        isinstance(before, torch.Tensor)
        and isinstance(after, torch.Tensor)
        and before.dtype != after.dtype
    )


def _meets_gradient(node: Node, gradients_on: bool) -> bool:
    """An integer or a truth value has none, so there the operands must tell."""
    example = example_of(node)
    is_exact = isinstance(example, torch.Tensor) and not example.is_floating_point()
    witnesses = node.all_input_nodes if is_exact and gradients_on else [node]
    examples = tree_leaves(list(map(example_of, witnesses)))
    return any(getattr(each, "requires_grad", False) for each in examples)


class Partition:
    def __init__(self, graph: torch.fx.Graph, takes_gradients: bool) -> None:
        self.symbols = find_symbols(graph)
        self.runs: list[Run] = []
        self.reasons: dict[Node, str] = {}  # why each other node stays with PyTorch
        self._takes_gradients = takes_gradients
        self._floats: dict[Node, float] = {}
        self._run = Run()
        self._trial = Translation(self.symbols, self._floats, {})
        self._why_spoiled = _why_spoiled(graph)
        self._may_have_gradients = torch.is_grad_enabled() or any(
            node.target is torch._C._set_grad_enabled and node.args[0] for node in graph.nodes
        )
        for node in graph.nodes:
            if _is_bookkeeping(node):
                self._keep_books(node)
                continue
            try:
                self._take(node)
            except UnsupportedError as error:
                self.reasons[node] = str(error)
                self._end_run()
            # Autograd has no node inside a stretch, so a tensor that others may read must end it.
            if self._run.has_gradient and len(node.users) > 1 and torch.is_tensor(example_of(node)):
                self._end_run()

    def _can_be_early(self, node: Node) -> bool:
        run = self._run
        return all(read in run.early or read not in run.nodes for read in node.all_input_nodes)

    def _keep_books(self, node: Node) -> None:
        if is_converted_view(node):  # slow to make, so a stretch does that only as it is built
            self._run.nodes[node] = None
            return
        if is_converted(node) and not self._can_be_early(node):
            self._end_run()  # such as weight.type_as(y), which a stretch must be given
        self._run.nodes[node] = None
        if self._can_be_early(node):
            self._run.early.add(node)
            if is_float(node) and not self._follows_sizes(node):
                self._floats[node] = guess_float(node)

    def _follows_sizes(self, node: Node) -> bool:
        """Such a float would need a new graph for each length."""
        example = example_of(node)
        return isinstance(example, torch.SymFloat) and any(
            symbol in self.symbols for symbol in example.node.expr.free_symbols
        )

    def _is_private(self, node: Any) -> bool:
        """Whether nothing but one node could see a change to this one's memory.

        That must have no gaps, as a part or a padded result has, since ours would have none.
        """
        run = self._run
        while isinstance(node, Node) and (rule := run.nodes.get(node)) and len(node.users) == 1:
            if node in run.computed:
                return not may_be_padded(node, rule)
            if node.target is getitem:
                return False
            node = node.args[0]
        return False

    def _is_result(self, node: Node) -> bool:
        """Whether it picks one of an operator's several results, which are no tensor together."""
        source = self._run.nodes.get(node.args[0]) if node.target is getitem else None
        return bool(source and not source.views and isinstance(example_of(node.args[0]), tuple))

    def _take(self, node: Node) -> None:
        if self._why_spoiled:
            raise UnsupportedError(self._why_spoiled)
        operator = find_operator(node)
        computes = not operator.views or _is_copy(node) or self._is_result(node)
        has_gradient = computes and _meets_gradient(node, self._may_have_gradients)
        if has_gradient and not self._takes_gradients:
            raise UnsupportedError("it needs a gradient")
        if operator.in_place and not self._is_private(node.args[0]):
            raise UnsupportedError("it changes a tensor that others may read")
        self._trial.add(node, operator)
        self._run.nodes[node] = operator
        self._run.has_gradient |= has_gradient
        if computes and not isinstance(example_of(node), tuple):
            self._run.computed.add(node)

    def _end_run(self) -> None:
        run = self._run
        if any(operator and operator.multiplies for operator in run.nodes.values()):
            self.runs.append(run)
        else:
            self.reasons.update(dict.fromkeys(run.computed, "no product is next to it"))
        self._run = Run()
        self._trial = Translation(self.symbols, self._floats, {})
