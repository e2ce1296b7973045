"""What torch.compile(options=...) may hold."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from matfuse.graph import Graph


class Options(NamedTuple):
    pack: bool = False
    quantize: Any = None
    group_size: int | None = None
    quantize_input: Any = None
    quantize_embeddings: Any = None

    def optimize(self, graph: Graph) -> Graph:
        # Merging copies weights, and the packed copy of a converted model is to be the only one.
        return graph.optimize(
            passes=[name for name in Graph.PASSES if self.pack or name != "merge"],
            quantize=self.quantize,
            group_size=self.group_size,
            quantize_input=self.quantize_input,
            quantize_embeddings=self.quantize_embeddings,
        )

    @property
    def quantizes(self) -> bool:
        return self.quantize is not None or self.quantize_embeddings is not None

    @property
    def asks_for_embeddings(self) -> bool:
        return self.quantize_embeddings is not None or self.quantize == "int4"


def read_options(given: Mapping[str, Any] | None) -> Options:
    for name in given or {}:
        if name not in Options._fields:
            known = ", ".join(Options._fields)
            raise ValueError(f"matfuse: the option {name!r} is unknown; use some of {known}")
    options = Options(**(given or {}))
    if not isinstance(options.pack, bool):
        raise TypeError(f"matfuse: the option pack is {options.pack!r}, but must be True or False")
    if given:
        options.optimize(Graph())  # which is the one judge of the others
    if not options.quantizes:
        return options
    if given and given.get("pack") is False:
        raise ValueError("matfuse: quantising packs the weights, so pack cannot be False")
    return options._replace(pack=True)
