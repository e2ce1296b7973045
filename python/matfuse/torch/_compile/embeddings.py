"""Which weights are a model's embedding tables, or its output layer.

Dynamo hands a back end tensors and no model, and may compile a model's lookup and its output layer
apart, or reuse one's graph for another model. So it is the live modules that are asked.
"""

from __future__ import annotations

import contextlib
import gc
import operator
from collections.abc import Iterator, Mapping

import torch
from torch.fx import Node

from matfuse.torch._compile.examples import example_of
from matfuse.torch._embeddings import embedding_of, may_have_embedding
from matfuse.torch._storage import address_of

_LOOKUPS = (torch.nn.functional.embedding, torch.embedding, torch.index_select, "index_select")


def _with_subclasses(kind: type[object]) -> Iterator[type[object]]:
    yield kind
    for each in kind.__subclasses__():
        yield from _with_subclasses(each)


def _find_addresses() -> set[int]:
    kinds = set(filter(may_have_embedding, _with_subclasses(torch.nn.Module)))
    addresses = set()
    for module in gc.get_referrers(*kinds):  # an instance refers to its class
        if type(module) not in kinds:
            continue
        # It may have no such layer, or be half built, and need not be the model that is running.
        with contextlib.suppress(Exception):
            addresses.add(address_of(embedding_of(module).weight))
    return addresses


def _looks_up(user: Node, table: Node) -> bool:
    if user.target is operator.getitem and user.args[0] is table:
        index = user.args[1]
        return isinstance(index, Node) and isinstance(example_of(index), torch.Tensor)
    return user.target in _LOOKUPS


def find_embeddings(weights: Mapping[Node, torch.Tensor]) -> set[Node]:
    """A table that no such module owns shows by a lookup, even one that stays with PyTorch."""
    matrices = {node: weight for node, weight in weights.items() if weight.ndim == 2}
    addresses = _find_addresses() if matrices else set()
    return {
        node
        for node, weight in matrices.items()
        if address_of(weight) in addresses or any(_looks_up(user, node) for user in node.users)
    }
