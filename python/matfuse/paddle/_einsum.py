"""`einsum` of one or two operands. Paddle exports more as a chain of those."""

import re
from typing import NamedTuple

from matfuse._equation import parse
from matfuse.graph import Graph, Value
from matfuse.paddle._reductions import reduce_axes, sum_of_axis
from matfuse.paddle._tensors import (
    Length,
    Tensor,
    broadcast_size,
    cast_value,
    in_graph,
    is_real,
    permuted,
    product,
    require_equal,
    reshaped,
    same_type,
    widen,
)

EQUATION = re.compile(r"[a-z.,]*->[a-z.]*")  # as Paddle exports one


class Operand(NamedTuple):
    value: Value
    labels: str  # one for each axis

    def size(self, label: str) -> Length:
        return self.value.shape[self.labels.index(label)]

    def arranged(self, g: Graph, labels: str) -> Value:
        return permuted(g, self.value, [self.labels.index(label) for label in labels])


def label_operands(equation: str, values: list[Value]) -> tuple[list[Operand], str]:
    if not EQUATION.fullmatch(equation):
        raise ValueError(f"{equation!r:.60} is no equation of small letters, with a '->'")
    terms, result = parse(equation, [value.shape for value in values])
    return list(map(Operand, values, terms)), result


def take_diagonals(g: Graph, x: Operand) -> Operand:
    """The result has each label once."""
    label = next((label for label in x.labels if x.labels.count(label) > 1), None)
    if label is None:
        return x
    pair = [x.labels.index(label), x.labels.rindex(label)]
    others = [axis for axis in range(len(x.labels)) if axis not in pair]
    y = permuted(g, x.value, pair + others)
    side, other_side, *rest = y.shape
    require_equal(g, f"sizes of {label}", side, other_side)
    y = g.gather(g.reshape(y, [side * side, *rest]), g.arange(0, side) * (side + 1))
    return take_diagonals(g, Operand(y, label + "".join(x.labels[axis] for axis in others)))


def sum_all_but(g: Graph, x: Operand, needed: str) -> Operand:
    chosen = [axis for axis, label in enumerate(x.labels) if label not in needed]
    labels = "".join(label for label in x.labels if label in needed)
    return Operand(reduce_axes(g, sum_of_axis, x.value, chosen, False), labels) if chosen else x


def contract(g: Graph, x: Operand, y: Operand, result: str) -> Operand:
    """One product. A size of 1 broadcasts, also where it is summed over."""
    batch = "".join(label for label in result if label in x.labels and label in y.labels)
    rows = "".join(label for label in result if label not in y.labels)
    columns = "".join(label for label in result if label not in x.labels)
    inner = "".join(label for label in x.labels if label not in result)
    depth = {label: broadcast_size(g, x.size(label), y.size(label)) for label in inner}

    def as_matrices(factor: Operand, down: str, across: str) -> Value:
        value = factor.arranged(g, batch + down + across)
        sizes = [
            [depth.get(label, factor.size(label)) for label in group]
            for group in (batch, down, across)
        ]
        whole = tuple(size for group in sizes for size in group)
        value = value if value.shape == whole else g.expand(value, whole)
        return reshaped(g, value, [*sizes[0], product(sizes[1]), product(sizes[2])])

    z = as_matrices(x, rows, inner) @ as_matrices(y, inner, columns)
    shape = [*z.shape[:-2], *map(x.size, rows), *map(y.size, columns)]
    return Operand(reshaped(g, z, shape), batch + rows + columns)


def einsum(g: Graph, parts: list[Tensor], equation: str) -> Tensor:
    same_type(*parts)
    if len(parts) > 2 or not is_real(dtype := parts[0].dtype):
        raise ValueError("it is supported on one or two floating-point operands")
    operands, result = label_operands(equation, [in_graph(g, part) for part in parts])
    operands = [take_diagonals(g, operand) for operand in operands]
    if len(operands) == 1:
        return sum_all_but(g, operands[0], result).arranged(g, result)
    x, y = operands
    if (set(x.labels) ^ set(y.labels)) - set(result):  # a sum comes before the product
        x, y = (Operand(widen(g, value), labels) for value, labels in operands)
        x, y = sum_all_but(g, x, result + y.labels), sum_all_but(g, y, result + x.labels)
    return cast_value(g, contract(g, x, y, result).arranged(g, result), dtype)
