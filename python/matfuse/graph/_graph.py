"""What is done with a graph once it is built."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from matfuse import _native
from matfuse._exchange import has_bools, numpy_dtype, view_as
from matfuse.graph._builder import Builder, pack_integers
from matfuse.graph._size import Length, decode

if TYPE_CHECKING:
    from matfuse._native import _Quantize

_FORMATS = ("text", "graphviz")  # mf_format


@dataclass(frozen=True)
class Node:
    """One node, and the value that it makes."""

    op: str
    label: int  # its number in explain()
    dtype: np.dtype[Any]  # uint8 for a truth value
    shape: tuple[Length, ...]
    inputs: tuple[int, ...]  # their labels, without the optional ones that are left out
    packed: bool
    name: str | None  # an input's
    format: str | None = None  # this and the next are a packed constant's, as in PackedWeight
    quantize_input: str | None = None


def _as_bytes(arrays: Iterable[Any], places: Sequence[int], what: str) -> tuple[Any, ...]:
    """The same arrays, with those at these places, which must be bool, viewed as uint8."""
    viewed = list(arrays)
    for place in places:
        if place >= len(viewed) or viewed[place] is None:
            continue
        if not has_bools(viewed[place]):
            raise TypeError(f"run: {what} {place} must be a NumPy or PyTorch array of bool")
        viewed[place] = view_as(viewed[place], "uint8")
    return tuple(viewed)


class Graph(Builder):
    """Operators on values whose sizes may change from run to run, for the CPU.

    One thread at a time may build a graph. While none does, any number may run it.
    """

    PASSES: ClassVar[tuple[str, ...]] = _native.PASSES
    _source: _native.GraphHandle | None = None  # what it was optimised from

    def optimize(
        self,
        *,
        passes: Iterable[str] | None = None,
        quantize: _Quantize = None,
        group_size: int | None = None,
        quantize_input: Literal["int8"] | None = None,
        quantize_embeddings: _Quantize = None,
        verify: bool = False,
    ) -> Graph:
        """A new graph with the same inputs and outputs, fused and with its weights packed.

        `passes` are names from Graph.PASSES. `quantize`, `group_size` and `quantize_input` are
        those of matfuse.pack(). A weight that is also an embedding gets `quantize_embeddings`,
        which by default is `quantize`, but "int8" for "int4". `verify` checks the graph after each
        pass.
        """
        if isinstance(passes, str):
            raise TypeError(f"optimize: passes is {passes!r}, but must be a list of names")
        names = list(dict.fromkeys(self.PASSES if passes is None else passes))
        for name in names:
            if name not in self.PASSES:
                known = ", ".join(self.PASSES)
                raise ValueError(f"optimize: the pass {name!r} is unknown; use some of {known}")
        numbers = pack_integers(self.PASSES.index(name) + 1 for name in names)
        made = copy.copy(self)
        made._input_places = dict(self._input_places)
        made._handle = self._handle.optimize(
            numbers, quantize, group_size, quantize_input, quantize_embeddings, verify
        )
        made._source = self._handle
        return made

    def _bind(self, inputs: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        if named:
            for name in named:
                if name not in self._input_places:
                    raise TypeError(f"run: the graph has no input named {name!r}")
                if self._input_places[name] < len(inputs):
                    raise TypeError(f"run: the input {name!r} is given twice")
            rest = list(self._input_places)[len(inputs) :]
            if missing := [repr(name) for name in rest if name not in named]:
                raise TypeError(f"run: no array is given for {', '.join(missing)}")
            inputs += tuple(named[name] for name in rest)
        return inputs

    def _run(
        self,
        inputs: tuple[Any, ...],
        out: Sequence[Any] | None,
        seconds: list[float] | None = None,
        team: tuple[int, int] = (0, 0),
    ) -> list[Any]:
        """`seconds` gets each node's time. `team` is a thread count and the address of OpenMP's
        GOMP_parallel, with 0 for the package's own.
        """
        if self._bool_inputs:
            inputs = _as_bytes(inputs, self._bool_inputs, "input")
        outs = out and _as_bytes(out, self._bool_outputs, "output")
        results = self._handle.run(inputs, outs, seconds, team)
        for place in self._bool_outputs:
            given = out[place] if out else None
            results[place] = view_as(results[place], "bool") if given is None else given
        return results

    def run(
        self, /, *inputs: Any, out: Sequence[Any] | None = None, **named_inputs: Any
    ) -> list[Any]:
        """Compute the outputs, as arrays of the first input's kind.

        `out` has an array to write, or None, for each output.
        """
        if out is not None and not isinstance(out, list | tuple):
            raise TypeError("run: out must be a list, with an array or None for each output")
        return self._run(self._bind(inputs, named_inputs), out)

    __call__ = run

    def profile(self, /, *inputs: Any, **named_inputs: Any) -> list[tuple[Node, float]]:
        """Run once, and give each node that touched data with the seconds that it took."""
        times: list[float] = []
        self._run(self._bind(inputs, named_inputs), None, times)
        return [pair for pair in zip(self.nodes, times, strict=False) if pair[1]]

    @property
    def nodes(self) -> list[Node]:
        """Every node, in the order in which they run."""
        nodes: list[Node] = []
        for value in range(1, self._handle.count() + 1):
            op, label, type_name, sizes, inputs, packed, *names = self._handle.describe(value)
            shape = tuple(decode(self._handle, size) for size in sizes)
            labels = tuple(nodes[each - 1].label for each in inputs if each)
            nodes.append(Node(op, label, numpy_dtype(type_name), shape, labels, packed, *names))
        return nodes

    def explain(self, format: Literal["text", "graphviz"] = "text") -> str:
        """Describe the graph. An optimised one shows its source too, and what was fused."""
        if format not in _FORMATS:
            raise ValueError(f"explain: format is {format!r}, but must be 'text' or 'graphviz'")
        if self._source is None:
            return self._handle.explain(_FORMATS.index(format))
        return self._source.explain(_FORMATS.index(format), self._handle)
