"""Builds the graph of a program."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from matfuse.graph import Graph
from matfuse.paddle._arguments import bind
from matfuse.paddle._operators import OPERATORS
from matfuse.paddle._program import Operation, Program, blaming
from matfuse.paddle._tensors import Tensor, in_graph, is_integer, is_small, known, with_shape


def lacking_operators(program: Program) -> list[str]:
    kinds = {operation.kind for operation in program.operations} | set(program.nested_kinds)
    return sorted(kinds - OPERATORS.keys())


class Translator:
    def __init__(self, program: Program, parameters: Mapping[str, NDArray[Any]]) -> None:
        self.program, self.parameters = program, parameters
        self.graph = Graph()
        self.tensors: dict[str, Tensor] = {}

    def look_up(self, name: str) -> Tensor:
        if name not in self.tensors:
            if name not in self.parameters:
                raise ValueError(
                    f"it reads {name!r}, which nothing before it computes for inference"
                )
            array = self.parameters[name]
            may_be_shape = is_integer(array.dtype) and is_small(array.shape)
            self.tensors[name] = (
                known(array, array.dtype) if may_be_shape else self.graph.weight(array)
            )
        return self.tensors[name]

    def add(self, operation: Operation) -> None:
        operator = OPERATORS[operation.kind]
        slots = {slot: list(map(self.look_up, names)) for slot, names in operation.slots.items()}
        arguments = bind(self.graph, operator, operation.attributes | slots)
        made = operator.translate(self.graph, **arguments)
        results = made if isinstance(made, list) else [made]
        if len(results) != len(operation.results):
            raise ValueError(f"it names {len(operation.results)} results, but has {len(results)}")
        for name, result in zip(operation.results, results, strict=True):
            if name in self.parameters:
                raise ValueError(f"it writes the parameter {name!r}, but a model can keep no state")
            widen = result.ndim == 0 and name in self.program.single_elements
            self.tensors[name] = with_shape(self.graph, result, [1]) if widen else result

    def run(self) -> None:
        if not self.program.outputs:
            raise ValueError("it has no outputs: it is cut short, or was not saved for inference")
        for name, dtype, shape in self.program.inputs:
            sizes = [f"{name}.{axis}" if size == -1 else size for axis, size in enumerate(shape)]
            self.tensors[name] = self.graph.input(name, sizes, dtype)
        for index, operation in enumerate(self.program.operations):
            with blaming(f"operation {index} ({operation.kind})"):
                self.add(operation)
        for name in self.program.outputs:
            self.graph.output(in_graph(self.graph, self.look_up(name)))
