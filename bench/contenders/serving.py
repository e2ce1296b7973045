"""The line protocol, from the side of a contender that is written in Python."""

import statistics
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

SLICE_SECONDS = 2e-3

Call = Callable[[], object]


class Loaded(NamedTuple):
    """A case that is ready to be timed."""

    calls: list[Call]
    products: int = 1  # in each call


def measure(calls: list[Call], seconds: float) -> float:
    """Seconds a call: the median over slices of time, taken for about `seconds`."""
    slices: list[float] = []
    end = time.perf_counter() + seconds
    while (len(slices) < 2 and sum(slices) * len(calls) < 0.5) or time.perf_counter() < end:
        start = time.perf_counter()
        for call in calls:
            call()
        spent = time.perf_counter() - start
        if spent < SLICE_SECONDS:
            calls = calls * 2
        else:
            slices.append(spent / len(calls))
    return statistics.median_low(slices)


def serve(name: str, load: Callable[[list[str]], Loaded | str]) -> None:
    """Answers requests. `load` gives a case, or the word that says why there is none."""
    case: Loaded | str = "skip"
    for line in sys.stdin:
        verb, *words = line.split()
        if verb == "time" and isinstance(case, Loaded):
            print(measure(case.calls, float(words[0])) / case.products, flush=True)
            continue
        case = "error"
        try:
            case = load(words)
        except Exception as error:  # a contender's refusal is a result, not a reason to stop
            print(f"{name}: {line.strip()}: {error!r}", file=sys.stderr)
        print("ready" if isinstance(case, Loaded) else case, flush=True)
