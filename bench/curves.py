#!/usr/bin/env python3
"""Times square and skinny products against their size, beside the fastest peer at each.

A cliff shows as a fall from one size to the next. bench/README.md gives the method.
"""

import argparse
import math
import sys
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from cases import Case
from chart import INK, OUR_COLOUR, save_chart, start_chart
from record import record
from roster import OURS, PEERS, Contender
from scoreboard import add_setup_options, fastest, open_contenders, race, score


class Curve(NamedTuple):
    """A product whose sizes of 0 grow together, up to just past `largest`."""

    title: str
    axis: str
    case: Case
    largest: int

    def at(self, size: int) -> Case:
        return self.case._replace(
            m=self.case.m or size, n=self.case.n or size, k=self.case.k or size
        )


class Point(NamedTuple):
    """Speeds in Gop/s."""

    size: int
    ours: float
    peer: float


SQUARE = Case("curve", "f32", 1, 0, 0, 0, "nn", "live", "none", "warm")
ROWS = SQUARE._replace(n=2048, k=1024, layout="nt")
CURVES = [
    Curve("Square", "n, in n x n x n", SQUARE, 2048),
    Curve("Few columns", "n, in 2048 x n x 512", ROWS._replace(m=2048, n=0, k=512), 256),
    Curve("Few rows", "m, in m x 2048 x 1024", ROWS, 256),
    Curve("Few rows, packed", "m, in m x 2048 x 1024", ROWS._replace(weight="constant"), 256),
]


def list_sizes(largest: int) -> list[int]:
    """Each power of two, its neighbours, and sizes between, among them where methods change."""
    powers = [1 << exponent for exponent in range(largest.bit_length())]
    near = {size for power in powers for size in (power - 1, power, power + 1) if size}
    between = {power * quarters // 4 for power in powers[:-1] for quarters in (5, 6, 7)}
    return sorted(near | between | {size + 1 for size in between if size < 64})


def measure(curve: Curve, contenders: list[Contender], options: argparse.Namespace) -> list[Point]:
    """Each speed is the best of several passes, since the machine drifts within one."""
    sizes = list_sizes(min(curve.largest, options.largest))
    times = {(side, size): math.inf for side in (OURS, PEERS) for size in sizes}
    for _ in range(options.passes):
        for size in sizes:
            results = race(curve.at(size), contenders, 1, options.seconds)
            if not score(results):
                raise RuntimeError(f"{curve.at(size)} has no score: {results}")
            for side in (OURS, PEERS):
                times[side, size] = min(times[side, size], fastest(results, side) or math.inf)
    giga = {size: curve.at(size).operations() / 1e9 for size in sizes}
    return [
        Point(size, giga[size] / times[OURS, size], giga[size] / times[PEERS, size])
        for size in sizes
    ]


def report(curve: Curve, points: list[Point]) -> None:
    print(f"{curve.title}: {curve.axis}, our Gop/s, and the fastest peer's")
    for point in points:
        print(f"{point.size:6} {point.ours:8.1f} {point.peer:8.1f}")
        record(f"{curve.title}: {point.size}", {"matfuse": point.ours, "peer": point.peer})
    before, after = min(pairwise(points), key=lambda pair: pair[1].ours / pair[0].ours)
    print(
        f"The steepest fall is from {before.size} to {after.size}:",
        f"to {after.ours / before.ours:.2f}, and for the peers to {after.peer / before.peer:.2f}\n",
        flush=True,
    )


def draw(curves: dict[Curve, list[Point]], threads: int, path: Path) -> None:
    figure, grid = start_chart(2, 2, (9, 5))
    for axes, (curve, points) in zip(grid.flat, curves.items(), strict=True):
        sizes, ours, peers = zip(*points, strict=True)
        axes.plot(sizes, peers, color=INK, linewidth=1, label="the fastest peer at that size")
        axes.plot(sizes, ours, color=OUR_COLOUR, linewidth=1.8, label="matfuse")
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:.0f}")
        axes.set(xlabel=curve.axis, ylim=(0, None))
        axes.set_title(curve.title, loc="left", weight="bold")
        axes.spines[["right", "top"]].set_visible(False)
    figure.supylabel(f"f32 Gop/s on {threads} thread{'s' * (threads > 1)}", size=9)
    figure.legend(
        *grid.flat[0].get_legend_handles_labels(),
        loc="outside lower center",
        ncols=2,
        frameon=False,
    )
    save_chart(figure, path)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_setup_options(parser)
    parser.add_argument("--passes", type=int, default=5, help="times that each size is visited")
    parser.add_argument("--seconds", type=float, default=0.005, help="the length of a turn")
    parser.add_argument("--largest", type=int, default=2048, help="leave out much larger sizes")
    parser.add_argument("--chart", type=Path, help="draw the curves there, which needs Matplotlib")
    options = parser.parse_args()
    if min(options.passes, options.largest) < 1:
        parser.error("--passes and --largest must be positive")
    curves = {}
    with open_contenders(parser, options, [SQUARE]) as contenders:
        for curve in CURVES:
            curves[curve] = measure(curve, contenders, options)
            report(curve, curves[curve])
    if options.chart:
        draw(curves, options.threads, options.chart)
    return 0


if __name__ == "__main__":
    sys.exit(main())
