"""The order in which more than two operands are multiplied, a pair at a time."""

import itertools
import string
import sys
from collections.abc import Iterator

import numpy as np

from matfuse._einsum.planner import Planner
from matfuse._einsum.program import Tensor

MOST_SEARCHED = 4  # operands whose every order is tried; five have ten times as many
LAYOUTS_KEPT = 3  # of a partial result, since the cheapest to make may cost the next step a copy

Path = list[tuple[int, ...]]  # as NumPy's: each entry takes out operands, and appends their result


def find_paths(planner: Planner, operands: list[Tensor], result: str) -> list[Path]:
    """NumPy's own, which keeps partial results small, and one that has no such limit."""
    if len(operands) < 3:
        return [[tuple(range(len(operands)))]]
    labels = dict.fromkeys(label for x in operands for label in x.strides)
    if len(labels) > len(string.ascii_letters):
        raise ValueError(f"the operands have {len(labels)} different axes, but the most is 52")
    letters = dict(zip(map(ord, labels), string.ascii_letters, strict=False))
    equation = (",".join("".join(x.strides) for x in operands) + "->" + result).translate(letters)
    shapes = [[planner.sizes[label] for label in x.strides] for x in operands]
    arrays = [np.ndarray(shape, bool, b"0", strides=[0] * len(shape)) for shape in shapes]
    search = "optimal" if len(operands) <= MOST_SEARCHED else "greedy"
    frugal, free = (
        np.einsum_path(equation, *arrays, optimize=method)[0][1:]
        for method in ("greedy", (search, sys.maxsize))
    )
    return [frugal] if frugal == free else [frugal, free]


def _cheapest_layouts(ways: Iterator[Tensor]) -> list[Tensor]:
    layouts: dict[tuple[str, ...], Tensor] = {}
    for way in sorted(ways, key=lambda way: way.cost):
        layouts.setdefault(tuple(way.strides), way)
    return list(layouts.values())


def follow(planner: Planner, path: Path, operands: list[Tensor], result: str) -> list[Tensor]:
    """The ways to the result, each with another layout.

    NumPy leaves several operands in one entry if no pair of them saves any work. Those are taken
    by the smallest pair first.
    """
    pending = [[x] for x in operands]
    for entry in path:
        group = [pending.pop(index) for index in sorted(entry, reverse=True)]
        while len(group) > 1:
            first, second = min(
                itertools.combinations(range(len(group)), 2),
                key=lambda pair: planner.count(
                    group[pair[0]][0].strides | group[pair[1]][0].strides
                ),
            )
            pairs = itertools.product(
                group.pop(first)[:LAYOUTS_KEPT], group.pop(second - 1)[:LAYOUTS_KEPT]
            )
            others = pending + group
            kept = set(result).union(*(ways[0].strides for ways in others))
            order = None if others else result
            group.append(
                _cheapest_layouts(
                    way for a, b in pairs for way in planner.contract(a, b, kept, order)
                )
            )
        pending += group
    return pending[0]
