"""Turns FX nodes into a matfuse graph, one by one. It fuses nothing: the graph's passes do."""

from __future__ import annotations

import functools
import math
import traceback
from collections.abc import Container, Mapping
from typing import Any

import sympy
import torch
from torch.fx import Node
from torch.fx.node import map_aggregate
from torch.utils._pytree import tree_leaves

from matfuse._exchange import dtype_name
from matfuse.graph import Graph, Size, Value
from matfuse.torch._compile.converted import Converted, is_converted
from matfuse.torch._compile.examples import UnsupportedError, check_tensor, example_of
from matfuse.torch._compile.rules import Call, Operator
from matfuse.torch._compile.weights import Held
from matfuse.torch._packed.tensor import PackedTensor


def find_symbols(graph: torch.fx.Graph) -> dict[sympy.Symbol, Node]:
    """The input that gives each size its value. An integer that may be negative is no size."""
    symbols: dict[sympy.Symbol, Node] = {}
    for node in graph.nodes:
        example = example_of(node)
        if node.op == "placeholder" and isinstance(example, torch.SymInt):
            symbol = example.node.expr
            if symbol.is_Symbol and example.node.shape_env.var_to_range[symbol].lower >= 0:
                symbols.setdefault(symbol, node)
    return symbols


def _is_refusal(error: Exception) -> bool:
    """Whether a graph turned down its arguments. Any other error is a fault in a rule."""
    frames = traceback.walk_tb(error.__traceback__)
    return any(frame.f_globals.get("__package__") == "matfuse.graph" for frame, _ in frames)


def _check_converted(node: Node, operator: Operator) -> None:
    taken = (*operator.factors, operator.table)
    given = operator.bind(node)
    others = [*node.args[len(given) :], *(given[name] for name in given if name not in taken)]
    if any(isinstance(each, Node) and is_converted(each) for each in tree_leaves(others)):
        raise UnsupportedError("it needs the values of a converted weight")


class Translation:
    """A graph in the making. A tensor that no translated node makes is one of its inputs."""

    def __init__(
        self,
        symbols: Mapping[sympy.Symbol, Node],
        floats: Mapping[Node, float],
        weights: Mapping[Node, Held],
        embeddings: Container[Node] = (),
        converted: Mapping[Node, PackedTensor] | None = None,
    ) -> None:
        self.graph = Graph()
        self.values: dict[Node, Any] = {}
        self.inputs: list[Node] = []
        self._symbols = symbols
        self._floats = floats
        self._weights = weights
        self._embeddings = embeddings
        self._converted = converted or {}
        self._held: dict[Value, Node] = {}
        self._sizes: dict[sympy.Expr, int | Size] = {}
        self._axes: set[int | Size] = set()

    def _expression(self, size: sympy.Expr) -> int | Size:
        if size.is_Integer:
            return int(size)
        if size not in self._sizes:
            self._sizes[size] = self._combine(size, [self._expression(each) for each in size.args])
        return self._sizes[size]

    def _combine(self, size: sympy.Expr, parts: list[Any]) -> Any:
        kind = type(size).__name__
        if size in self._symbols:
            return self.graph.size(str(size))
        if kind == "Add":
            return sum(parts)
        if kind == "Mul":
            return math.prod(parts)
        if kind in ("Pow", "PowByNatural") and parts[1] in range(8):
            return math.prod([parts[0]] * parts[1])
        if kind in ("FloorDiv", "CleanDiv", "Mod", "PythonMod"):
            quotient: int | Size = parts[0] // parts[1]
            return quotient if kind.endswith("Div") else parts[0] - quotient * parts[1]
        if kind in ("Min", "Max"):
            pick: Any = self.graph.minimum if kind == "Min" else self.graph.maximum
            return functools.reduce(pick, parts)
        raise UnsupportedError(f"it needs the size {size}")

    def _size(self, size: int | torch.SymInt) -> int | Size:
        return size if isinstance(size, int) else self._expression(size.node.expr)

    def shape(self, example: torch.Tensor) -> tuple[int | Size, ...]:
        return tuple(map(self._size, example.shape))

    def _add_weight(self, node: Node, dtype: torch.dtype) -> Value:
        weight = self._weights[node].weight(dtype)
        return self.graph.weight(weight, embedding=node in self._embeddings)

    def cast(self, x: Value, dtype: torch.dtype) -> Value:
        """A packed weight is cast once for all graphs, so that they share its packed copy."""
        if x.dtype.name == dtype_name(dtype, "matfuse", "dtype"):
            return x
        if x in self._held:
            return self._add_weight(self._held[x], dtype)
        return self.graph.cast(x, dtype)

    def _take_tensor(self, node: Node, example: torch.Tensor) -> Value | Converted:
        if is_converted(node):
            return Converted.add(self.graph, node.name, self._converted.get(node, example))
        check_tensor(example)
        if held := self._weights.get(node):
            if held.dtype != example.dtype:  # Dynamo does not trace a frozen weight again
                raise UnsupportedError(f"{node.name} has changed its type since it was traced")
            value = self._add_weight(node, example.dtype)
            self._held[value] = node
            return value
        value = self.graph.input(node.name, self.shape(example), example.dtype)
        self._axes.update(value.shape)
        self.inputs.append(node)
        return value

    def _argument(self, argument: Any) -> Any:
        if not isinstance(argument, Node):
            return argument
        if argument in self.values:
            return self.values[argument]
        example = example_of(argument)
        if isinstance(example, torch.Tensor):
            self.values[argument] = self._take_tensor(argument, example)
            return self.values[argument]
        if isinstance(example, torch.SymInt):
            return self._size(example)
        if isinstance(example, torch.Size):
            return tuple(map(self._size, example))
        if argument in self._floats:
            return self._floats[argument]
        raise UnsupportedError(f"it needs the value of {argument.name}")

    def add(self, node: Node, operator: Operator) -> None:
        example = example_of(node)
        examples = example if isinstance(example, tuple | list) else [example]
        for each in examples:
            if each is not None or len(examples) == 1:
                check_tensor(each)
        if any(map(is_converted, node.all_input_nodes)):
            _check_converted(node, operator)
        arguments = (node.args[:1], {}) if operator.reads_first else (node.args, node.kwargs)
        try:
            args, kwargs = map_aggregate(arguments, self._argument)
            result = operator.translate(Call(self, self.graph, example), *args, **kwargs)
            results = result if isinstance(result, tuple) else [result]
            fitted = [
                None if theirs is None else self._fit(ours, theirs, operator)
                for ours, theirs in zip(results, examples, strict=True)
            ]
        except (TypeError, ValueError, IndexError, OverflowError) as error:
            if not _is_refusal(error):
                raise
            raise UnsupportedError(f"its arguments are not taken: {error}") from error
        self.values[node] = tuple(fitted) if isinstance(result, tuple) else fitted[0]

    def _fit(self, value: Value, example: torch.Tensor, operator: Operator) -> Value:
        """Hold a result to PyTorch's type and shape, so that a rule that differs does no harm."""
        shape = self.shape(example)
        if (
            not isinstance(value, Value)
            or value.dtype.name != dtype_name(example.dtype, "matfuse", "dtype")
            or value.ndim != example.ndim
            or any(
                isinstance(ours, int) and isinstance(theirs, int) and ours != theirs
                for ours, theirs in zip(value.shape, shape, strict=True)
            )
        ):
            raise UnsupportedError("its result would have another type or shape")
        # PyTorch knows more about sizes: that a slice is not cut short, say.
        return (
            self.graph.reshape(value, shape) if operator.views and value.shape != shape else value
        )

    def loose_symbols(self) -> list[sympy.Symbol]:
        """The sizes that are used, and that no input has as an axis."""
        return [
            size
            for size, ours in self._sizes.items()
            if size in self._symbols and ours not in self._axes
        ]
