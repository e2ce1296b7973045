#!/usr/bin/env python3
"""Times a few cases against the number of threads, beside PyTorch and NumPy.

bench/README.md gives the method. The exit status is 1 if matfuse failed a case.
"""

import argparse
import math
import os
import shutil
import sys
import time
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from cases import Case, Timed
from chart import INK, OUR_COLOUR, save_chart, start_chart
from record import record
from roster import PATIENCE, SOURCES, Contender, environment_for
from scoreboard import Results, cell, leaders, print_row, race, score

MOST_THREADS = 256  # in a call of matfuse
LINES: dict[str, dict[str, object]] = {
    "numpy": {"label": "NumPy", "color": INK, "linewidth": 1, "linestyle": "--"},
    "torch": {"label": "PyTorch", "color": INK, "linewidth": 1},
    "matfuse": {"label": "matfuse", "color": OUR_COLOUR, "linewidth": 1.8},
}
Table = dict[int, Results]  # by the number of threads


class Layer(NamedTuple):
    """A packed weight against f32 inputs, which each call rounds if the weight is int8."""

    dtype: str
    m: int
    n: int
    k: int
    group: str = "layer"

    def operations(self) -> int:
        return 2 * self.m * self.n * self.k

    def request(self) -> str:
        return f"case {self.group} {self.dtype} {self.m} {self.n} {self.k}"


class Decoding(NamedTuple):
    """Attention in f32, for one query in each head."""

    heads: int
    key_heads: int
    keys: int
    size: int
    group: str = "attention"

    def operations(self) -> int:
        return 4 * self.heads * self.keys * self.size

    def request(self) -> str:
        return f"case {self.group} {self.heads} {self.key_heads} {self.keys} {self.size}"


SQUARE = Case("scaling", "f32", 1, 2048, 2048, 2048, "nn", "live", "none", "warm")
ROW = SQUARE._replace(m=1, n=4096, layout="nt", weight="constant", cache="cold")
CASES: dict[str, Timed] = {
    "f32 2048x2048x2048": SQUARE,
    "f32 512x512x512": SQUARE._replace(m=512, n=512, k=512),
    "bf16 2048x2048x2048": SQUARE._replace(dtype="bf16", layout="nt"),
    "f32 layer 128x4096x2048": Layer("f32", 128, 4096, 2048),
    "f32 row 1x4096x2048, cold": ROW,
    "int8 layer 128x4096x2048": Layer("int8", 128, 4096, 2048),
    "attention 1x8192, 8 heads on 2": Decoding(8, 2, 8192, 128),
}


@dataclass
class Hurried(Contender):
    """A contender that is `late` with whatever it has not answered by a deadline."""

    deadline: float

    def ask(self, request: str, patience: float = PATIENCE) -> str:
        left = self.deadline - time.monotonic()
        reply = super().ask(request, min(patience, left)) if left > 0 else "slow"
        return "late" if reply == "slow" and left < patience else reply


def one_cpu_of_each_core(cpus: set[int]) -> set[int]:
    def core(cpu: int) -> str:
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        return siblings.read_text() if siblings.exists() else str(cpu)

    return set({core(cpu): cpu for cpu in sorted(cpus, reverse=True)}.values())


def list_counts(cores: int, cpus: int) -> list[int]:
    import matfuse  # only once it is known to be there

    counts = {1 << exponent for exponent in range(cores.bit_length())} | {cores, cpus}
    most = min(matfuse.info().quota or cpus, MOST_THREADS)
    return sorted({min(count, most) for count in counts})


def measure(
    cases: dict[str, Timed], names: list[str], counts: list[int], options: argparse.Namespace
) -> dict[str, Table]:
    cpus = os.sched_getaffinity(0)
    cores = one_cpu_of_each_core(cpus)
    deadline = time.monotonic() + options.limit
    tables: dict[str, Table] = {title: {count: {} for count in counts} for title in cases}
    # If time runs out, the ends of the curves matter most.
    for count in (counts[0], *reversed(counts[1:])):
        print(f"Timing {count} thread(s)", file=sys.stderr)
        os.sched_setaffinity(0, cores if count <= len(cores) else cpus)
        environment = environment_for(count) | {"MKL_DYNAMIC": "FALSE"}
        contenders: list[Contender] = []
        for name in names:
            python = options.numpy if name == "numpy" else sys.executable
            command = [python, str(SOURCES / "inference.py"), name, str(count)]
            contenders.append(Hurried(name, command, environment, deadline))
        try:
            for title, case in cases.items():
                tables[title][count] = race(case, contenders, options.rounds, options.seconds)
        finally:
            for contender in contenders:
                contender.close()
    return tables


def speeds(case: Timed, table: Table, name: str) -> dict[int, float]:
    """In Gop/s, for the numbers of threads at which a contender has a time."""
    times = {count: results.get(name) for count, results in table.items()}
    return {n: case.operations() / t / 1e9 for n, t in times.items() if isinstance(t, float)}


def report(title: str, case: Timed, table: Table, names: list[str]) -> None:
    print_row(f"{title}, in Gop/s", [*names, "ratio", "efficiency"])
    ours = speeds(case, table, "matfuse")
    for count, results in table.items():
        cells = [cell(case, results.get(name, "skip")) for name in names]
        cells.append("-" if (ratio := score(results)) is None else f"{ratio:.2f}")
        cells.append(f"{ours[count] / ours[1] / count:.0%}" if {1, count} <= set(ours) else "-")
        print_row(f"{count:5} thread(s)", cells)
        record(f"{title}: {count}", leaders(results))
    print()


def draw(tables: dict[str, Table], names: list[str], path: Path) -> None:
    columns = min(len(tables), 4)
    rows = math.ceil(len(tables) / columns)
    figure, _ = start_chart(rows, columns, (3 * columns, 0.5 + 2.5 * rows))
    for axes in figure.axes[len(tables) :]:
        axes.remove()
    for axes, (title, table) in zip(figure.axes, tables.items(), strict=True):
        for name in names:
            points = speeds(CASES[title], table, name)
            axes.plot(list(points), list(points.values()), marker=".", **LINES[name])
        axes.update_datalim([(1, 0)])  # so that the margin above is a share of the whole height
        axes.set_xscale("log", base=2)
        axes.set_xticks(list(table), list(map(str, table)))
        axes.minorticks_off()
        axes.set(xlabel="threads", ylim=(0, None))
        axes.set_title(title, loc="left", weight="bold", size=9)
        axes.spines[["right", "top"]].set_visible(False)
    figure.supylabel("Gop/s", size=9)
    legend = figure.axes[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=len(names), frameon=False)
    save_chart(figure, path)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--threads", type=int, nargs="+", help="these numbers of threads, beside 1")
    add("--case", action="append", help="run only cases whose title has this text; may be repeated")
    add("--rounds", type=int, default=5, help="turns that each contender takes at a point")
    add("--seconds", type=float, default=0.04, help="the length of a turn")
    add("--limit", type=float, default=170, help="the seconds after which nothing more is timed")
    add("--numpy", default=sys.executable, metavar="PYTHON", help="whose NumPy is the peer")
    add("--chart", type=Path, help="draw the curves there, if Matplotlib is installed")
    options = parser.parse_args()
    if missing := [name for name in ("matfuse", "numpy", "ml_dtypes") if not find_spec(name)]:
        parser.error(f"{sys.executable} lacks {' and '.join(missing)}")
    cpus = os.sched_getaffinity(0)
    cores = len(one_cpu_of_each_core(cpus))
    counts = sorted({1, *(options.threads or list_counts(cores, len(cpus)))})
    if counts[0] < 1 or counts[-1] > MOST_THREADS:
        parser.error(f"--threads must be from 1 to {MOST_THREADS}")
    if min(options.rounds, options.seconds, options.limit) <= 0:
        parser.error("--rounds, --seconds and --limit must be positive")
    cases = {t: case for t, case in CASES.items() if any(x in t for x in options.case or [""])}
    if not cases:
        parser.error("no case is selected")
    if not shutil.which(options.numpy):
        parser.error(f"there is no {options.numpy} to run")
    names = [name for name in LINES if find_spec(name)]
    if "torch" not in names:
        print(f"PyTorch is left out, since {sys.executable} does not have it.")
    print(f"{cores} core(s) with {len(cpus)} CPU(s)", flush=True)

    tables = measure(cases, names, counts, options)
    for title, table in tables.items():
        report(title, cases[title], table, names)
    every = [results for table in tables.values() for results in table.values()]
    if any("late" in results.values() for results in every):
        print(f"The cells marked late were not timed within --limit, {options.limit:g} seconds.")
    if options.chart and find_spec("matplotlib"):
        draw(tables, names, options.chart)
        print(f"The chart is {options.chart}.")
    elif options.chart:
        print(f"The chart is left out, since {sys.executable} does not have Matplotlib.")
    return int(any(score(results) == 0 for results in every))


if __name__ == "__main__":
    sys.exit(main())
