"""What a rule is: one of PyTorch's operators, as Dynamo records it, in terms of a graph's.

A rule's function has PyTorch's parameters. A node with arguments that it lacks stays with PyTorch.
A rule must give eager mode's result with no pass at all, so what PyTorch rounds once is one node.
It need not refuse what eager mode refuses: rehearsal.py asks eager mode.
"""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import torch
from torch.fx import Node
from torch.nn import functional

from matfuse.graph import Graph, Value
from matfuse.torch._compile.converted import Converted
from matfuse.torch._compile.examples import UnsupportedError

if TYPE_CHECKING:
    from matfuse.torch._compile.translate import Translation

_Function = TypeVar("_Function", bound=Callable[..., Any])
_AUGMENTED = ("iadd", "isub", "imul", "itruediv")
_NAMESPACES = {"torch": [torch], "F": [functional, torch._C._nn], "operator": [operator]}


class Call(NamedTuple):
    translation: Translation
    graph: Graph
    result: Any  # Dynamo's example of it

    def cast(self, x: Any) -> Any:
        """To the result's type, as promotion and autocast do without leaving a node."""
        if x is None or isinstance(x, Converted):  # which multiply() sees to
            return x
        return self.translation.cast(x, self.result.dtype)

    def multiply(self, a: Value, b: Any, addend: Value | None = None, **scales: float) -> Any:
        """beta * addend + alpha * (a @ b), in the result's type, and rounded once."""
        a, b, addend = map(self.cast, (a, b, addend))
        if isinstance(b, Converted):
            if self.result.dtype not in b.input_types:
                # Autocast would round a copy of the weight. Widening the rest needs none.
                require(torch.float32 in b.input_types, "its converted weight has another type")
                a = self.translation.cast(a, torch.float32)
                addend = None if addend is None else self.translation.cast(addend, torch.float32)
            b = b.mT.whole().mT
        if addend is None and not scales:
            return self.cast(self.graph.matmul(a, b))
        return self.cast(self.graph.addmm(addend, a, b, **scales))

    def linear(self, input: Value, weight: Any, bias: Value | None = None) -> Any:
        weight = self.cast(weight)
        return self.multiply(input, weight.mT if weight.ndim > 1 else weight, bias)

    @property
    def shape(self) -> tuple[Any, ...]:
        return self.translation.shape(self.result)


class Operator(NamedTuple):
    translate: Callable[..., Any]
    views: bool = False  # PyTorch may give a view of the first argument, or that tensor itself
    reads_first: bool = False  # the result's type and shape say all that the other arguments do
    multiplies: bool = False  # it is worth a stretch
    indexes: bool = False  # whether its indices are in range shows in a run, not in a rehearsal
    in_place: bool = False
    sized: bool = False  # sizes are among its rules, so tiny tensors cannot rehearse it
    factors: tuple[str, ...] = ()  # its parameters that a graph packs, if they are constants
    takes_stacks: bool = False  # those have 3 axes, and not 2
    table: str = ""  # its parameter whose rows it looks up
    pads: bool = False  # PyTorch leaves gaps between the rows of its result
    # Given real arguments by name: whether PyTorch has an answer for data that a graph refuses.
    is_lenient: Callable[[Any], bool] | None = None

    def bind(self, node: Node) -> dict[str, Any]:
        """A node's arguments, by the names of their parameters."""
        _, *names = inspect.signature(self.translate).parameters
        return dict(zip(names, node.args, strict=False), **node.kwargs)


class Table(dict[Any, Operator]):
    """Rules, by the target of an FX node: a function, a method's name, or an operator's."""

    def add(self, names: str, rule: Operator) -> None:
        """A bare name is a method and a function of torch, and ".name" only the method.

        "library::name" is an operator that need not have been registered yet.
        """
        for name in names.split():
            if "::" in name:
                self[name] = rule
                continue
            space, dot, last = name.rpartition(".")
            modules = [] if dot and not space else _NAMESPACES[space or "torch"]
            targets = [getattr(module, last) for module in modules if hasattr(module, last)]
            if not space and hasattr(torch.Tensor, last):
                targets.append(last)
            in_place = last in _AUGMENTED if space == "operator" else last.endswith("_")
            self.update(dict.fromkeys(targets, rule._replace(in_place=in_place)))

    def rule(self, names: str, **traits: Any) -> Callable[[_Function], _Function]:
        def register(translate: _Function) -> _Function:
            self.add(names, Operator(translate, **traits))
            return translate

        return register


def require(condition: object, reason: str) -> None:
    if not condition:
        raise UnsupportedError(reason)


def require_numbers(**arguments: Any) -> None:
    """Their values decide what is computed, and a tensor's or a size's is known only in a run."""
    for name, argument in arguments.items():
        require(isinstance(argument, int | float), f"its {name} is not a plain number")


def gathered(arguments: tuple[Any, ...]) -> Sequence[Any]:
    """PyTorch takes axes one by one, or as one sequence."""
    return arguments[0] if arguments and isinstance(arguments[0], tuple | list) else arguments
