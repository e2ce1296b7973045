"""A converted layer's weight in a graph, where it is a packed constant and is never copied.

Dynamo records such a layer's call as it does any other's, with a PackedTensor for the weight.
"""

from __future__ import annotations

import operator
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace

import torch
from torch.fx import Node

from matfuse.graph import Graph, Value
from matfuse.torch._compile.examples import UnsupportedError, example_of, is_weight
from matfuse.torch._packed.dense import View
from matfuse.torch._packed.tensor import PackedTensor

_serial = operator.attrgetter("store.serial")


def is_converted(node: Node) -> bool:
    return isinstance(example_of(node), PackedTensor)


def is_converted_view(node: Node) -> bool:
    """Whether it is made from a converted weight and from nothing else, as its transpose is."""
    return is_converted(node) and [*map(is_converted, node.all_input_nodes)] == [True]


def identify(weights: Sequence[PackedTensor]) -> tuple[int, ...]:
    """What differs from model to model, and once new values have been loaded."""
    return tuple(map(_serial, weights))


def drop_inner_guards(graph: torch.fx.Graph) -> None:
    """Have Dynamo check a converted weight as it does any other: by class, type, shape and strides.

    A stretch is built for the weights that it is given, so it needs no more. The checks of each
    one's inside run Python code, and took 0.6 ms of SmolLM2's 7 ms for a token, on a Zen 5.
    """
    context = torch._guards.TracingContext.try_get()
    weights = (node for node in graph.nodes if is_converted(node) and is_weight(node))
    sources = {node.meta["grapharg"].source for node in weights if "grapharg" in node.meta}
    if context is None or not sources:
        return
    guards = context.guards_context.dynamo_guards.inner
    for guard in list(guards):
        source = guard.originating_source
        if source in sources:
            is_inner = guard.create_fn_name() == "TENSOR_SUBCLASS_METADATA_MATCH"
        else:
            is_part = type(source).__name__ == "SubclassAttrListSource" or (
                getattr(source, "member", None) == "handle"
            )
            is_inner = is_part and source.base in sources
        if is_inner:
            guards.discard(guard)


def _find_parts(weight: PackedTensor) -> tuple[range, bool]:
    """Which of its store's parts a view is, and whether it is their transpose."""
    rows, dense = weight.as_weight or weight.as_factor, weight.dense
    if weight.as_stack:
        return range(1), View.of(weight) == dense.as_factors
    if rows is None or weight.ndim != 2 or dense.groups:
        raise UnsupportedError("it reads a part of a converted weight")
    height = dense.out_features // dense.parts
    return range(rows[0] // height, rows[1] // height), weight.as_weight is None


@dataclass(frozen=True)
class Converted:
    """A rule gets this in place of a Value, and only as one of its `factors` or its `table`."""

    parts: tuple[Value, ...]  # one stack, or matrices of (outputs, inputs) that are joined by rows
    is_factor: bool  # it is the transpose of that
    input_types: Container[torch.dtype]

    @classmethod
    def add(cls, graph: Graph, name: str, weight: PackedTensor) -> Converted:
        """Dynamo's example becomes an input, which is enough to show whether a rule takes it."""
        dense = weight.dense
        places, is_factor = _find_parts(weight)
        if isinstance(weight.handle, torch._subclasses.FakeTensor):
            shape = (*weight.shape[:-2], dense.out_features // dense.parts, dense.in_features)
            part = graph.input(name, shape, dense.dtype)
            return cls((part,) * len(places), is_factor, {dense.dtype})
        store = weight.store
        parts = (graph.weight(store.constants[place]) for place in places)
        return cls(tuple(parts), is_factor, store.input_types)

    @property
    def ndim(self) -> int:
        return self.parts[0].ndim

    @property
    def mT(self) -> Converted:  # noqa: N802
        return replace(self, is_factor=not self.is_factor)

    def split(self, count: int) -> list[Converted]:
        if self.is_factor or len(self.parts) != count:
            raise UnsupportedError("it reads a converted weight across the way that it is packed")
        return [replace(self, parts=(part,)) for part in self.parts]

    def whole(self) -> Value:
        """The constant, if this is one part and is (outputs, inputs)."""
        return self.split(1)[0].parts[0]
