"""An option to quantise takes effect, or is an error.

A call must have a product by a weight, in a stretch that packs it. A layer that is out of reach
beside such a one is only logged.
"""

from __future__ import annotations

import itertools
import operator
import traceback
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import torch
from torch.fx import Node

from matfuse.torch._compile.converted import is_converted
from matfuse.torch._compile.examples import example_of, is_module_tensor, is_weight
from matfuse.torch._compile.operators import rule_of
from matfuse.torch._compile.options import Options
from matfuse.torch._compile.partition import Partition, name_of

CONVERT = "give it to matfuse.torch.convert(model, quantize=...) instead"
_MODULE_CALLS = ("_wrapped_call_impl", "_call_impl")  # with hooks there is a third


def ignored(cause: str, cure: str = CONVERT, option: str = "quantize") -> RuntimeError:
    return RuntimeError(f"matfuse: the option {option} would be ignored, because {cause}; {cure}")


def _factors(node: Node) -> Iterator[tuple[str, Node]]:
    """The arguments of a product that may be weights, with the names of their parameters."""
    if (rule := rule_of(node)) and rule.factors:
        given = rule.bind(node)
        yield from ((name, given[name]) for name in rule.factors if given.get(name) is not None)


def _is_stack(product: Node, factor: Node) -> bool:
    rule = rule_of(product)
    return bool(rule and rule.takes_stacks and example_of(factor).ndim == 3)


def _find_weighted(graph: torch.fx.Graph) -> Iterator[tuple[Node, Node, set[Node]]]:
    """Each product by a weight, with that factor and all the nodes that it is made from.

    A buffer is often a table that must stay exact, such as a bank of filters. So one counts alone
    only if the operator itself calls it a weight, or if it is a grouped product's stack.
    """
    origins: dict[Node, set[Node]] = {}
    for node in graph.nodes:
        reads = node.all_input_nodes
        if is_module_tensor(node) or (reads and all(read in origins for read in reads)):
            origins[node] = {node}.union(*(origins[read] for read in reads))
            continue
        for name, factor in _factors(node):
            if factor in origins and (
                name == "weight" or _is_stack(node, factor) or any(map(is_weight, origins[factor]))
            ):
                yield node, factor, origins[factor]


def _is_layer(product: Node, factor: Node) -> bool:
    example = example_of(factor)
    is_inexact = example.is_floating_point() or example.is_complex()
    return bool(is_inexact and (example.ndim == 2 or _is_stack(product, factor)))


def _find_picked(graph: torch.fx.Graph) -> Iterator[Node]:
    """The stacks of experts from which a tensor of indices picks a product's factors."""
    for node in graph.find_nodes(op="call_function", target=operator.getitem):
        stack, index = node.args
        is_stack = isinstance(index, Node) and is_weight(stack) and example_of(stack).ndim == 3
        if is_stack and any((rule := rule_of(user)) and rule.factors for user in node.users):
            yield stack


class Reach(NamedTuple):
    quantized: Collection[Node] = ()  # the inputs that stretches must pack
    misses: Sequence[str] = ()  # why each other layer stays exact


def find_reach(module: torch.fx.GraphModule, partition: Partition) -> Reach:
    if any(map(is_converted, module.graph.nodes)):
        raise ignored("a converted layer keeps the form that it has", "leave the option out")
    quantized: set[Node] = set()
    misses = []
    for inner in module.children():
        weighted = _find_weighted(inner.graph) if isinstance(inner, torch.fx.GraphModule) else ()
        if any(_is_layer(product, factor) for product, factor, _ in weighted):
            misses.append("a layer is inside a checkpoint, a condition or an autograd function")
    runs = {node: run for run in partition.runs for node in run.nodes}
    for product, factor, origins in _find_weighted(module.graph):
        tensors = set(filter(is_module_tensor, origins))
        if product in runs and origins - tensors <= runs[product].nodes.keys():
            quantized |= tensors
        elif _is_layer(product, factor):
            why = partition.reasons.get(product)
            misses.append(
                f"the {name_of(product)} by {factor.name} stays with PyTorch ({why})"
                if why
                else f"the weight {factor.name} is made outside the stretch of its product"
            )
    misses += (
        f"the experts of {stack.name} are picked by index, and not by a grouped product"
        for stack in dict.fromkeys(_find_picked(module.graph))
    )
    return Reach(quantized, misses)


def is_whole_call(module: torch.fx.GraphModule) -> bool:
    """Whether the graph that Dynamo is compiling is all that torch.compile was given.

    It is if it has no break, and if nothing but a module's __call__ is between it and the wrapper.
    """
    reason = getattr(module, "compile_subgraph_reason", None)
    stack = ((f.f_globals.get("__name__"), f.f_code.co_name) for f, _ in traceback.walk_stack(None))
    inner = itertools.takewhile(lambda frame: frame[0] != "torch._dynamo.eval_frame", stack)
    *_, outermost = (name for name, function in inner if function not in _MODULE_CALLS)
    return bool(reason and not reason.graph_break and outermost == "torch._dynamo.convert_frame")


def check_effects(options: Options, effects: Collection[str], misses: Sequence[str]) -> None:
    """`effects` has the names of the options that took effect in a whole call."""
    if options.quantize is not None and "quantize" not in effects:
        if misses:
            raise ignored(misses[0])
        raise ignored(
            "no matrix product that Dynamo captured has a weight as its second factor",
            f"make the weight a torch.nn.Parameter, or {CONVERT}",
        )
    if options.quantize_embeddings is not None and "quantize_embeddings" not in effects:
        raise ignored(
            "no product in the call is by an embedding table or an output layer",
            "leave the option out",
            "quantize_embeddings",
        )
