"""Runs the races under a progress bar, and prints their table."""

from contextlib import ExitStack, closing

from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Column, Table

from matfuse._bench.cases import Case
from matfuse._bench.libraries import OURS
from matfuse._bench.race import Result, Runner, Untimed, race

Row = tuple[Case, dict[str, Result]]


def measure(cases: list[Case], names: list[str], threads: int, rounds: int) -> list[Row]:
    console = Console(stderr=True)
    progress = Progress(console=console, transient=True, disable=not console.is_terminal)
    with ExitStack() as stack, progress:
        runners = [stack.enter_context(closing(Runner(name, threads))) for name in names]
        task = progress.add_task("", total=len(cases) * rounds)
        rows = []
        for case in cases:
            progress.update(task, description=str(case.shape))
            rows.append((case, race(case, runners, rounds, lambda: progress.advance(task))))
    return rows


def duration(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3), ("us", 1e-6)):
        if seconds >= size:
            return f"{seconds / size:.2f} {unit}"
    return f"{seconds * 1e9:.0f} ns"


def cells(case: Case, results: dict[str, Result]) -> list[str]:
    """The shape, our time, each library's rate, and the fastest peer's time over ours."""
    times = {name: result for name, result in results.items() if not isinstance(result, Untimed)}
    rates = [
        result.word if isinstance(result, Untimed) else f"{case.operations() / result / 1e9:.1f}"
        for result in results.values()
    ]
    ours = times.pop(OURS, None)
    speedup = f"{min(times.values()) / ours:.2f}x" if ours and times else "-"
    return [str(case.shape), duration(ours) if ours else "-", *rates, speedup]


def report(rows: list[Row], heading: str) -> bool:
    """Prints the table and the cause of each failure, and tells whether matfuse had none."""
    headers = [f"{OURS}\ntime", *(f"{name}\nGFLOP/s" for name in rows[0][1]), "speedup"]
    table = Table(
        Column("shape", overflow="fold"),
        *(Column(header, justify="right", overflow="fold") for header in headers),
        box=box.SIMPLE_HEAD,
    )
    for case, results in rows:
        table.add_row(*cells(case, results))
    console = Console(highlight=False, markup=False)
    console.print(heading, soft_wrap=True)
    console.print(table)
    console.print("Speedup is the fastest peer's time over matfuse's.")
    errors = Console(stderr=True, highlight=False, markup=False, soft_wrap=True)
    for case, results in rows:
        for name, result in results.items():
            if isinstance(result, Untimed) and result.failure:
                errors.print(f"{name} failed on {case.shape}: {result.failure}")
    return not any(isinstance(results[OURS], Untimed) for _, results in rows)
