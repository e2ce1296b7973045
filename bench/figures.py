#!/usr/bin/env python3
"""Makes the manual's tables and charts from results.json, which measure.py writes.

A table goes between the lines `<!-- table: NAME -->` and `<!-- end -->` of a page.
"""

import argparse
import random
import re
import sys
from pathlib import Path

import curves
import model_results
from chart import INK, OUR_COLOUR, save_chart, start_chart
from races import Race, Results, list_races, mean_of, models_of, read_results
from scoreboard import ROOT
from tables import TABLES

DOCS = ROOT / "docs"
MARKED = re.compile(r"(<!-- table: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)
LOSS_COLOUR = "#cf7f62"
TICKS = (0.5, 1, 2, 4, 8)


def fill_tables(text: str, results: Results) -> str:
    def fill(found: re.Match[str]) -> str:
        head, *rows = TABLES[found[2]](results)
        lines = ["| " + " | ".join(map(str, row)) + " |\n" for row in (head, *rows)]
        lines.insert(1, "|---" * len(head) + "|\n")
        return f"{found[1]}\n{''.join(lines)}\n{found[3]}"

    return MARKED.sub(fill, text)


def draw_races(races: list[Race], path: Path) -> None:
    """Every case is a dot, so that the losses show beside the wins."""
    figure, axes = start_chart(1, 1, (9, 0.9 + 0.4 * len(races)))
    scatter = random.Random(0)
    for row, race in enumerate(races):
        for colour, is_win in ((OUR_COLOUR, True), (LOSS_COLOUR, False)):
            ratios = [min(x.ratio, TICKS[-1]) for x in race.heats if (x.ratio >= 1) == is_win]
            spread = 0.3 if len(race.heats) > 10 else 0.1
            rows = [row + scatter.uniform(-spread, spread) for _ in ratios]
            axes.plot(ratios, rows, "o", color=colour, markersize=3.5, markeredgewidth=0)
        axes.vlines(mean_of(race.heats), row - 0.4, row + 0.4, color=INK, linewidth=2.5, zorder=3)
    axes.axvline(1, color=INK, linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.set_xticks(TICKS, [*(f"{tick}" for tick in TICKS[:-1]), f"{TICKS[-1]} or more"])
    axes.minorticks_off()
    labels = [f"{race.work}\nagainst {race.peers}" for race in races]
    axes.set_yticks(range(len(races)), labels, size=8)
    axes.tick_params(axis="y", length=0)
    axes.invert_yaxis()
    axes.spines[["left", "right", "top"]].set_visible(False)
    axes.set_title("How many times as fast matfuse is", loc="left", weight="bold")
    axes.set_xlabel(
        "A dot is one case, on 1 or 2 threads. A bar is the mean, with wins capped at 2."
    )
    save_chart(figure, path)


def draw_charts(results: Results) -> None:
    draw_races([race for race in list_races(results) if race.is_headline], DOCS / "speed.svg")
    model_results.draw(models_of(results), 2, DOCS / "models.svg")
    points: dict[curves.Curve, list[curves.Point]] = {curve: [] for curve in curves.CURVES}
    titled = {curve.title: curve for curve in curves.CURVES}
    for case, (speeds,) in results["curves"].items():
        title, size = case.split(": ")
        points[titled[title]].append(curves.Point(int(size), speeds["matfuse"], speeds["peer"]))
    curves.draw(points, 1, DOCS / "curves.svg")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="only fail if a table is out of date")
    options = parser.parse_args()
    results = read_results()
    pages = {page: page.read_text() for page in (ROOT / "README.md", *DOCS.glob("*.md"))}
    stale = {page: new for page, old in pages.items() if (new := fill_tables(old, results)) != old}
    if options.check:
        for page in stale:
            print(f"{page.relative_to(ROOT)} differs from results.json: run `make figures`")
        return int(bool(stale))
    for page, text in stale.items():
        page.write_text(text)
    draw_charts(results)
    return 0


if __name__ == "__main__":
    sys.exit(main())
