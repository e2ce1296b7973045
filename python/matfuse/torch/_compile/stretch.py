"""A run of FX nodes as one call of a matfuse graph."""

from __future__ import annotations

import functools
import logging
import operator
import weakref
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, NamedTuple

import sympy
import torch
from torch.autograd import forward_ad
from torch.fx import Node
from torch.fx.node import map_arg

from matfuse._torch import find_tracer, has_tangent
from matfuse.graph import Graph
from matfuse.graph._size import LIMIT
from matfuse.torch._compile.converted import identify, is_converted, is_converted_view
from matfuse.torch._compile.embeddings import find_embeddings
from matfuse.torch._compile.examples import (
    UnsupportedError,
    example_of,
    is_float,
    is_weight,
    memory_order,
)
from matfuse.torch._compile.gradients import StraightThrough
from matfuse.torch._compile.grouped import may_be_padded, pad_rows
from matfuse.torch._compile.options import Options
from matfuse.torch._compile.partition import Run
from matfuse.torch._compile.quantizing import ignored
from matfuse.torch._compile.rehearsal import call_eagerly, rehearse
from matfuse.torch._compile.translate import Translation
from matfuse.torch._compile.weights import Lease, locate, packing
from matfuse.torch._profiler import STRETCH, Range
from matfuse.torch._storage import is_unreadable, make_readable
from matfuse.torch._threads import find_openmp

# With dynamic=True a model's floats, such as a norm's eps, come with each call. A graph is made for
# each set of their values. One that keeps changing is no setting, and PyTorch takes the stretch.
MOST_SETS_OF_FLOATS = 8

_log = logging.getLogger("matfuse")
_POINT = torch.zeros((), dtype=torch.uint8, device="cpu")


class Profile(NamedTuple):
    """One run of a graph."""

    graph: Graph
    seconds: list[float]  # of each node
    storages: list[Any]  # of the weights that it borrows
    is_first: bool


def _picker(places: Sequence[int]) -> Callable[[Sequence[Any]], tuple[Any, ...]]:
    if len(places) > 1:
        return operator.itemgetter(*places)
    return lambda arguments: tuple(arguments[place] for place in places)


def needed(nodes: Sequence[Node], wanted: set[Node], reads: Callable[[Node], Any]) -> list[Node]:
    """Those of the nodes that are wanted, or that a needed one reads."""
    wanted = set(wanted)
    for node in reversed(nodes):
        if node in wanted:
            wanted.update(reads(node))
    return [node for node in nodes if node in wanted]


def _call_on(values: Mapping[Node, Any], node: Node) -> Any:
    return call_eagerly(node, *map_arg((node.args, node.kwargs), values.__getitem__))


def _operands(run: Run, node: Node) -> Sequence[Node]:
    """Those whose elements it reads. A graph takes types and sizes from Dynamo's examples."""
    rule = run.nodes[node]
    reads: list[Node] = node.all_input_nodes if rule else []
    return reads[:1] if rule and rule.reads_first else reads


class Program:
    """A stretch's graph, for one set of weights and of floats."""

    def __init__(self, stretch: Stretch, arguments: Sequence[Any], lease: Lease) -> None:
        given = dict(zip(stretch.inputs, arguments, strict=True))
        self.lease, self._pick_weights = lease, stretch.pick_weights
        held = {stretch.weights[place]: each for place, each in lease.held.items()}
        floats = {node: given[node] for node in stretch.floats}
        embeddings: set[Node] = set()
        if stretch.options.asks_for_embeddings:
            embeddings = find_embeddings({node: given[node] for node in held})
        converted = {node: given[node] for node in stretch.converted}
        for node in filter(is_converted_view, stretch.nodes):
            converted[node] = _call_on(converted, node)
        # Dynamo keeps a stretch for good, which must not keep a model's weights.
        self._watches = [
            weakref.ref(weight.store.constants[0], lambda _: lease.end())
            for weight in converted.values()
        ]
        translation = Translation(stretch.symbols, floats, held, embeddings, converted)
        graph = translation.graph
        for node, rule in stretch.rules.items():
            translation.add(node, rule)
        # What follows may rely on the strides that eager mode gives, as view() does.
        self._turns: list[tuple[int, list[int]]] = []
        for place, node in enumerate(stretch.outputs):
            order = memory_order(example_of(node))
            graph.output(graph.permute(translation.values[node], order))
            if order != sorted(order):
                self._turns.append((place, sorted(order, key=order.__getitem__)))
        self._padded = stretch.padded
        # A size that is no tensor's comes as the length of one that takes no memory.
        loose = [stretch.symbols[symbol] for symbol in translation.loose_symbols()]
        for symbol in translation.loose_symbols():
            graph.input(str(symbol), (str(symbol),), torch.uint8)
        places = {node: place for place, node in enumerate(stretch.inputs)}
        self._tensors = _picker([places[node] for node in translation.inputs])
        self._lengths = [places[node] for node in loose]
        # Results are arrays of the first input's kind.
        self._lacks_input = not translation.inputs and not loose
        if self._lacks_input:
            graph.input("kind", (), torch.uint8)
        self.graph = stretch.options.optimize(graph)
        if stretch.quantized and any(node.packed for node in self.graph.nodes):
            stretch.effects.add("quantize")
        if embeddings.intersection(stretch.quantized.values()):
            stretch.effects.add("quantize_embeddings")
        self._has_run = False

    def inputs(self, arguments: Sequence[Any]) -> tuple[Any, ...]:
        tensors = (_POINT,) if self._lacks_input else self._tensors(arguments)
        return tensors + tuple(_POINT.expand(arguments[place]) for place in self._lengths)

    def _compute(self, inputs: tuple[Any, ...], seconds: list[float] | None) -> list[Any]:
        # PyTorch's threads spin after each of its operators, so ours would fight them for cores.
        team = (torch.get_num_threads(), find_openmp())
        try:
            return self.graph._run(inputs, None, seconds, team)
        except (TypeError, ValueError):  # to look at every input first would slow every call
            if not any(map(is_unreadable, inputs)):
                raise
        return self.graph._run(make_readable(inputs), None, seconds, team)

    def run(self, arguments: Sequence[Any], profiles: list[Profile] | None) -> list[Any]:
        if profiles is None:
            results = self._compute(self.inputs(arguments), None)
        else:
            seconds: list[float] = []
            results = self._compute(self.inputs(arguments), seconds)
            storages = [each.untyped_storage() for each in self._pick_weights(arguments)]
            profiles.append(Profile(self.graph, seconds, storages, not self._has_run))
        self._has_run = True
        for place, axes in self._turns:
            # Autograd limits what may be done to a view, and eager mode's result is none.
            results[place] = results[place].permute(axes).detach()
        for place in self._padded:
            results[place] = pad_rows(results[place])
        return results


class Stretch:
    """Takes the values of `inputs`, and gives those of `outputs`."""

    def __init__(
        self,
        run: Run,
        outputs: list[Node],
        symbols: Mapping[sympy.Symbol, Node],
        options: Options,
        quantized: Container[Node],
        enters_dual_level: bool,
    ) -> None:
        self.symbols, self.options = symbols, options
        late = [node for node in run.nodes if node not in run.early]
        # With what nothing reads: the graph drops that, but eager mode may refuse it.
        self.nodes = needed(late, run.computed, lambda node: node.all_input_nodes)
        # The graph gets no tensor that only lends its type or shape: that may need a gradient.
        operands = functools.partial(_operands, run)
        used = needed(late, run.computed, operands)
        self.rules = {node: rule for node in used if (rule := run.nodes[node])}
        # But only a run can check an index, so the graph must keep even an unread lookup.
        live = set(needed(late, set(outputs), operands))
        unread = [node for node, rule in self.rules.items() if rule.indexes and node not in live]
        self.outputs = [*outputs, *unread]
        self.padded = [
            at for at, node in enumerate(outputs) if may_be_padded(node, self.rules[node])
        ]
        inside = set(self.nodes)
        read = [each for node in self.nodes for each in node.all_input_nodes if each not in inside]
        self.inputs = list(dict.fromkeys([*read, *symbols.values()]))
        self.converted = list(filter(is_converted, self.inputs))
        self.weights = [
            node
            for node in self.inputs
            if node in quantized or (options.pack and is_weight(node) and not is_converted(node))
        ]
        self.quantized = {at: node for at, node in enumerate(self.weights) if node in quantized}
        self.effects: set[str] = set()  # the options to quantise that have taken effect
        self.floats = list(filter(is_float, self.inputs))
        places = {node: place for place, node in enumerate(self.inputs)}
        self.pick_weights = _picker([places[node] for node in self.weights])
        self._pick_converted = _picker([places[node] for node in self.converted])
        self._pick_floats = _picker([places[node] for node in self.floats])
        self._programs: dict[tuple[Any, ...], Program] = {}
        self._usable: dict[tuple[str, ...], bool] = {}  # by the floats' values
        self._enters_dual_level = enters_dual_level
        self._has_gradient = run.has_gradient

    def _key(self, floats: tuple[str, ...], arguments: Sequence[Any]) -> tuple[Any, ...]:
        return (
            floats,
            locate(self.pick_weights(arguments)) if self.weights else (),
            identify(self._pick_converted(arguments)) if self.converted else (),
        )

    def _current(self, key: tuple[Any, ...], weights: Sequence[torch.Tensor]) -> Program | None:
        program = self._programs.get(key)
        return program if program and (not weights or program.lease.holds(weights)) else None

    def _rehearse(self, arguments: Sequence[Any]) -> None:
        given = dict(zip(self.inputs, arguments, strict=True))
        asked = [node for node, rule in self.rules.items() if not (rule.views or rule.indexes)]
        if any(rule.sized for rule in self.rules.values()):
            self._evaluate(arguments)
        elif not all(rehearse(node, given) for node in asked):
            self.run_eagerly(arguments)  # which raises, unless only the tiny sizes were at fault

    def _build(self, floats: tuple[str, ...], arguments: Sequence[Any]) -> Program:
        if floats not in self._usable:  # other weights change nothing that a rehearsal sees
            self._rehearse(arguments)
        weights = self.pick_weights(arguments)
        # The old packed weights go before the new ones come.
        for old in [each.lease for key, each in self._programs.copy().items() if key[0] == floats]:
            if weights and old.is_for(weights):
                old.end()
        lease = Lease(weights, self.quantized)
        for place, node in self.quantized.items():
            if place not in lease.held and weights[place].numel():
                raise ignored(
                    f"{node.name} is in shared memory or another library's, "
                    "where a change to it could not be noticed"
                )
        key = self._key(floats, arguments)  # a weight may just have been moved
        program = self._programs[key] = Program(self, arguments, lease)
        lease.on_end = functools.partial(self._programs.pop, key, None)
        return program

    def _must_be_seen(self, arguments: Sequence[Any]) -> bool:
        """Whether a tracer, or forward-mode autograd, has to meet each of PyTorch's operators."""
        may_be_dual = self._enters_dual_level or forward_ad._current_level >= 0
        return bool(find_tracer()) or (may_be_dual and any(map(has_tangent, arguments)))

    def _leave(self, cause: str, level: int = logging.INFO) -> None:
        if self.quantized:
            raise ignored(f"a stretch is left to PyTorch ({cause})")
        _log.log(level, "matfuse leaves a stretch to PyTorch: %s", cause)

    def find_program(self, arguments: Sequence[Any]) -> Program | None:
        if self._must_be_seen(arguments):
            self._leave("this call is traced, or has a tangent")
            return None
        weights = self.pick_weights(arguments)
        floats = tuple(map(float.hex, map(float, self._pick_floats(arguments))))  # -0.0 == 0.0
        if program := self._current(self._key(floats, arguments), weights):
            return program
        if not self._usable.get(floats, len(self._usable) < MOST_SETS_OF_FLOATS):
            self._leave("its floats keep changing, or it failed")
            return None
        with packing:
            if program := self._current(self._key(floats, arguments), weights):
                return program  # another thread has just made it
            try:
                program = self._build(floats, arguments)
            except UnsupportedError as error:
                self._leave(str(error), logging.WARNING)
                self._usable[floats] = False
                return None
            self._usable[floats] = True
            return program

    def run(self, arguments: Sequence[Any], profiles: list[Profile] | None = None) -> list[Any]:
        """The outputs. If matfuse computed them, its times are appended to `profiles`."""
        if not self._has_gradient:
            return self._run(arguments, profiles)
        # They are kept for the backward pass, and the model may go on to change one in place.
        kept = [
            each.clone() if torch.is_tensor(each) and node not in self.weights else each
            for node, each in zip(self.inputs, arguments, strict=True)
        ]
        constant = [
            at for at, node in enumerate(self.outputs) if not example_of(node).requires_grad
        ]
        quantized = functools.partial(self._run, profiles=profiles)
        return list(StraightThrough.apply(quantized, self._evaluate, constant, *kept))

    def _run(self, arguments: Sequence[Any], profiles: list[Profile] | None) -> list[Any]:
        try:
            if program := self.find_program(arguments):
                with Range(STRETCH):
                    return program.run(arguments, profiles)
        except ValueError:
            # If the data are at fault, as an index out of range is, PyTorch raises its own error.
            # If it has none, the fault is ours, and must not be hidden.
            outputs = self.run_eagerly(arguments)
            if any(isinstance(each, int) and each >= LIMIT for each in arguments):
                return outputs  # no graph has such a size, but a slice may end at sys.maxsize
            if self._is_lenient(arguments):
                return outputs
            raise
        return self.run_eagerly(arguments)

    def _is_lenient(self, arguments: Sequence[Any]) -> bool:
        values = self._find_values(arguments)
        return any(
            rule.is_lenient and rule.is_lenient(map_arg(rule.bind(node), values.__getitem__))
            for node, rule in self.rules.items()
        )

    def run_eagerly(self, arguments: Sequence[Any]) -> list[Any]:
        with Range('PyTorch::stretch: the logger "matfuse" says why'):
            return self._evaluate(arguments)

    def _find_values(self, arguments: Sequence[Any]) -> dict[Node, Any]:
        values = dict(zip(self.inputs, arguments, strict=True))
        for node in self.nodes:
            values[node] = _call_on(values, node)
        return values

    def _evaluate(self, arguments: Sequence[Any]) -> list[Any]:
        values = self._find_values(arguments)
        return [values[node] for node in self.outputs]
