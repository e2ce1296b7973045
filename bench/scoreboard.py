#!/usr/bin/env python3
"""Times matfuse beside every peer, case by case, and scores it against the fastest of each case.

bench/README.md gives the method. The exit status is 1 if matfuse failed a case.
"""

import argparse
import math
import os
import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from cases import SIZES, Case, Timed, draw_sweep, read_suite
from record import record
from roster import BASELINE, EVERY_PEER, OUR_BLAS, OURS, PEERS, Contender, Setup, make_contender

ROOT = Path(__file__).resolve().parents[1]
CAP = 2  # a win counts for at most this in a mean, so that one weak peer cannot carry it
LABEL_WIDTH = 51
SUITE_FLOOR, SWEEP_FLOOR = 0.9, 0.8
RETRIAL = 5  # a case under its floor is raced again with so many times the rounds
PLANNED_SECONDS = 1e-6  # a shorter case may use a plan, if one of these is its fastest peer
PREPARED_PEERS = ("libxsmm", "onednn", "onednn32")

# For each contender, seconds a call, or the word that says why it has no time.
Results = dict[str, float | str]


def is_settled(name: str, times: list[float], best: float) -> bool:
    """Whether a peer is so far behind that more turns would only cost time."""
    margin = 1.7 if len(times) > 1 else 5
    return name in EVERY_PEER and bool(times) and min(times) > margin * best


def race(case: Timed, contenders: list[Contender], rounds: int, seconds: float) -> Results:
    results: Results = {each.name: each.load(case) for each in contenders if each.name in OURS}
    if results and all(reply == "skip" for reply in results.values()):
        return results
    results |= {each.name: each.load(case) for each in contenders if each.name not in OURS}
    samples: dict[str, list[float]] = {name: [] for name in results if results[name] == "ready"}
    for turn in range(rounds):
        # Among the peers alone: the fastest of them is never dropped, however far ahead we are.
        best = min(
            (min(times) for name, times in samples.items() if times and name in EVERY_PEER),
            default=math.inf,
        )
        for contender in contenders[:: -1 if turn % 2 else 1]:
            times = samples.get(contender.name)
            if times is None or is_settled(contender.name, times, best):
                continue
            reply = contender.ask(f"time {seconds}")
            if reply[0].isdigit():
                times.append(float(reply))
            else:
                results[contender.name] = reply
                del samples[contender.name]
    return results | {name: statistics.median(times) for name, times in samples.items()}


def fastest(results: Results, names: tuple[str, ...]) -> float | None:
    times = [time for name in names if isinstance(time := results.get(name), float)]
    return min(times, default=None)


def ratio(theirs: float | None, ours: float | None) -> float | None:
    return theirs / ours if theirs and ours else None


def score(results: Results) -> float | None:
    """The fastest peer's time over ours: 0 if we failed, and None if either side is missing."""
    if any(results.get(name) in ("wrong", "crash", "error", "slow") for name in OURS):
        return 0.0
    return ratio(fastest(results, EVERY_PEER), fastest(results, OURS))


def judge(
    case: Timed, contenders: list[Contender], rounds: int, seconds: float, floor: float
) -> tuple[Results, str]:
    """The results that count, and a word on how they were come by."""
    results = race(case, contenders, rounds, seconds)
    notes = []
    best = fastest(results, EVERY_PEER)
    short = (fastest(results, OURS) or math.inf) < PLANNED_SECONDS
    prepared = best is not None and best == fastest(results, PREPARED_PEERS)
    if isinstance(case, Case) and case.group == "sweep" and short and prepared:
        case = case._replace(group="small")
        results = race(case, contenders, rounds, seconds)
        notes.append("planned")
    if 0 < (score(results) or 0) < floor:
        results = race(case, contenders, RETRIAL * rounds, seconds)
        notes.append("again")
    return results, ",".join(notes)


def leaders(results: Results) -> dict[str, float]:
    """Our time, the fastest peer's and the baseline's, of those that have one."""
    peer = min(EVERY_PEER, key=lambda name: fastest(results, (name,)) or math.inf)
    sides = {"matfuse": OURS, peer: (peer,), BASELINE: (BASELINE,)}
    return {name: time for name, side in sides.items() if (time := fastest(results, side))}


def cell(case: Timed, result: float | str) -> str:
    if isinstance(result, float):
        return f"{case.operations() / result / 1e9:.1f}"
    return "-" if result == "skip" else result


def print_row(label: str, cells: list[str]) -> None:
    print(f"{label:{LABEL_WIDTH}}", *(f"{text:>9}" for text in cells), flush=True)


def print_summary(name: str, ratios: list[float], cap: float = CAP) -> None:
    worst = min(ratios)
    mean = statistics.geometric_mean(min(value, cap) for value in ratios) if worst > 0 else 0
    print(f"{name}: geomean {mean:.2f} worst {worst:.2f} over {len(ratios)} cases")


def run(
    title: str,
    cases: Sequence[Timed],
    contenders: list[Contender],
    rounds: int,
    seconds: float,
    floor: float = 0,
) -> bool:
    """Prints the table and the means, and tells whether matfuse passed every case that it ran."""
    names = [contender.name for contender in contenders]
    print_row(title, [*names, "ratio"])
    scores = defaultdict(list)
    gains = []
    for case in cases:
        results, note = judge(case, contenders, rounds, seconds, floor)
        cells = [cell(case, results.get(name, "skip")) for name in names]
        value = score(results)
        if value is None:
            cells.append("skipped" if set(results.values()) == {"skip"} else "-")
        else:
            cells.append(f"{value:.2f}")
            scores[case.group].append(value)
        if gain := ratio(fastest(results, (BASELINE,)), fastest(results, ("matfuse-c",))):
            gains.append(gain)
        print_row(str(case), [*cells, note] if note else cells)
        record(case, leaders(results))
    every_score = [value for values in scores.values() for value in values]
    for group, values in scores.items():
        print_summary(group, values)
    if every_score:
        print_summary("all", every_score)
    if floor:
        print(f"under {floor}: {sum(value < floor for value in every_score)} cases")
    if gains:
        print_summary("against the baseline", gains, cap=math.inf)
    return all(value > 0 for value in every_score)


def add_setup_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--skip", action="append", default=[], choices=PEERS + OURS, help="leave a contender out")
    add("--threads", type=int, default=1)
    add("--reproducible", action="store_true", help="run matfuse in its reproducible mode")
    add("--avx2", action="store_true", help="hold every contender to AVX2")
    add("--blas", action="store_true", help="call matfuse through its BLAS library alone")
    add("--library", type=Path, default=ROOT / "build/release/libmatfuse.so", help="for matfuse-c")
    add("--baseline", type=Path, help="a libmatfuse to compare with, run in the default mode")
    add("--peers", type=Path, default=ROOT / "build/peers", help="conda prefix of the C peers")
    add(
        "--python",
        default=str(ROOT / "build/torch/bin/python"),
        help="an interpreter with numpy, ml_dtypes, torch and matfuse",
    )


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--suite", type=Path, default=ROOT / "bench/suite.txt", help="the file of cases")
    add("--sweep", type=int, metavar="SEED", help="run 200 random cases in place of the suite")
    add("--group", action="append", help="run only this group; may be repeated")
    add("--dtype", action="append", choices=SIZES, help="run only this type; may be repeated")
    add("--case", action="append", help="run only rows whose label has this text; may be repeated")
    add("--rounds", type=int, default=15, help="turns that each contender takes at a case")
    add("--seconds", type=float, default=0.02, help="the length of a turn")
    add_setup_options(parser)
    return parser


def select_cases(options: argparse.Namespace) -> list[Case]:
    every = read_suite(options.suite) if options.sweep is None else draw_sweep(options.sweep)
    cases = [
        case
        for case in every
        if (not options.group or case.group in options.group)
        and (not options.dtype or case.dtype in options.dtype)
        and (not options.case or any(text in str(case) for text in options.case))
    ]
    if not cases:
        raise ValueError("no case is selected")
    return cases


def select_names(options: argparse.Namespace, cases: list[Case]) -> list[str]:
    ours = [name for name in OURS if (name == OUR_BLAS) == options.blas]
    names = [name for name in (*PEERS, *ours) if name not in options.skip]
    if all(case.dtype in ("f32", "f64") for case in cases):
        names = [name for name in names if not name.endswith("32")]
    if "matfuse-c" in names and not options.library.exists():
        raise ValueError(f"there is no {options.library}: run `make`, or give --library")
    return [*names, BASELINE] if options.baseline else names


@contextmanager
def open_contenders(
    parser: argparse.ArgumentParser, options: argparse.Namespace, cases: list[Case]
) -> Iterator[list[Contender]]:
    cores = sorted(os.sched_getaffinity(0))
    if not 1 <= options.threads <= len(cores):
        parser.error(f"--threads must be from 1 to {len(cores)}")
    try:
        names = select_names(options, cases)
    except ValueError as error:
        parser.error(str(error))
    os.sched_setaffinity(0, cores[-options.threads :])  # the same cores for everyone
    with tempfile.TemporaryDirectory() as scratch:
        setup = Setup(
            peers=options.peers.resolve(),
            python=options.python,
            library=options.library.resolve(),
            baseline=options.baseline and options.baseline.resolve(),
            threads=options.threads,
            reproducible=options.reproducible,
            avx2=options.avx2,
            scratch=Path(scratch),
        )
        contenders = [make_contender(name, setup) for name in names]
        try:
            yield contenders
        finally:
            for contender in contenders:
                contender.close()


def main() -> int:
    parser = make_parser()
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be positive")
    try:
        cases = select_cases(options)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    title = f"Gop/s, {options.threads} thread(s)"
    title += ", reproducible" if options.reproducible else ""
    title += ", AVX2" if options.avx2 else ""
    with open_contenders(parser, options, cases) as contenders:
        floor = SUITE_FLOOR if options.sweep is None else SWEEP_FLOOR
        return 0 if run(title, cases, contenders, options.rounds, options.seconds, floor) else 1


if __name__ == "__main__":
    sys.exit(main())
