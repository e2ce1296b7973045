"""The order in which more than two operands are multiplied, a pair at a time."""

import itertools
import math
import string
import sys

import numpy as np

from matfuse._einsum.planner import Planner
from matfuse._einsum.program import Tensor

MOST_SEARCHED = 4  # operands whose every order is tried; five have ten times as many
LAYOUTS_KEPT = 3  # of a partial result, since the cheapest to make may cost the next step a copy

Path = list[tuple[int, ...]]  # as NumPy's: each entry takes out operands, and appends their result
Ways = list[Tensor]  # to one result, each with another layout, and the cheapest first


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


def _contract(
    planner: Planner, lefts: Ways, rights: Ways, kept: set[str], order: str | None
) -> Ways:
    ways: list[Tensor] = []
    for a, b in itertools.product(lefts[:LAYOUTS_KEPT], rights[:LAYOUTS_KEPT]):
        ways += planner.contract(a, b, kept, order, ways[0].cost if ways else math.inf)
        ways.sort(key=lambda way: way.cost)
    layouts: dict[tuple[str, ...], Tensor] = {}
    for way in ways:
        layouts.setdefault(tuple(way.strides), way)
    return list(layouts.values())


def _take_smallest_pair(planner: Planner, group: list[Ways]) -> tuple[Ways, Ways]:
    first, second = min(
        itertools.combinations(range(len(group)), 2),
        key=lambda pair: planner.count(group[pair[0]][0].strides | group[pair[1]][0].strides),
    )
    return group.pop(second), group.pop(first)


def follow(planner: Planner, path: Path, operands: list[Tensor], result: str) -> Ways:
    """NumPy leaves more than two operands in an entry if no pair of them saves any work."""
    pending = [[x] for x in operands]
    for entry in path:
        group = [pending.pop(index) for index in sorted(entry, reverse=True)]
        while len(group) > 1:
            pair = _take_smallest_pair(planner, group)
            others = pending + group
            kept = set(result).union(*(ways[0].strides for ways in others))
            group.append(_contract(planner, *pair, kept, None if others else result))
        pending += group
    return pending[0]
