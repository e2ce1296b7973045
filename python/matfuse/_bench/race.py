"""Times libraries in turns, each in a process of its own.

A process lets the environment set each library's threads, and keeps their OpenMP runtimes apart.
A shared machine's speed drifts within seconds, so the turns are short and each keeps its median.
"""

import multiprocessing
import os
import signal
import statistics
import time
import timeit
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import NamedTuple

from matfuse._bench.cases import Case, is_right, make_operands
from matfuse._bench.libraries import LIBRARIES, Call

TURN_SECONDS = 0.02
NAP_SECONDS = 0.005
MAX_NAPS = 60  # LLVM's OpenMP spins the longest, for 0.2 s
THREAD_POOLS = ("MATFUSE", "OMP", "MKL", "OPENBLAS", "BLIS")


class Untimed(NamedTuple):
    """Why a library has no time for a case: a word for the table, and for a failure its cause."""

    word: str
    failure: str = ""


Result = float | Untimed  # seconds a call


def wait_until_idle() -> None:
    """Waits for this process's threads to stop spinning, which would slow the next library."""
    for _ in range(MAX_NAPS):
        start = time.process_time()
        time.sleep(NAP_SECONDS)
        if time.process_time() - start < NAP_SECONDS / 10:
            return


class Turns:
    """Times one call, again and again."""

    def __init__(self, call: Call, seconds: float = TURN_SECONDS) -> None:
        self.timer = timeit.Timer(call)
        self.calls = 1
        while self.timer.timeit(self.calls) < seconds:
            self.calls *= 2

    def take(self) -> float:
        self.timer.timeit(self.calls // 4)  # wakes the threads and fills the caches
        return self.timer.timeit(self.calls) / self.calls


def load(name: str, case: Case) -> Turns | Untimed:
    operands = make_operands(case)
    call = LIBRARIES[name](case, operands)
    if call is None:
        return Untimed("-")
    call()
    if not is_right(case, operands):
        return Untimed("wrong", "the result does not agree with float64")
    return Turns(call)


def serve(name: str, connection: Connection) -> None:
    """Answers each case that it is sent with the Result of one turn."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends this process
    loaded: dict[Case, Turns | Untimed] = {}
    while True:
        try:
            case = connection.recv()
        except EOFError:
            return
        try:
            if case not in loaded:
                loaded.clear()
                loaded[case] = load(name, case)
            turns = loaded[case]
            result = turns.take() if isinstance(turns, Turns) else turns
        except Exception as error:  # one library's refusal is no reason to stop the others
            result = Untimed("error", f"{type(error).__name__}: {error}")
        wait_until_idle()
        connection.send(result)


class Runner:
    """A library's process. Starting one sets this process's environment, which it inherits."""

    def __init__(self, name: str, threads: int) -> None:
        os.environ.update({f"{pool}_NUM_THREADS": str(threads) for pool in THREAD_POOLS})
        context = multiprocessing.get_context("spawn")
        self.name = name
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(name, theirs), daemon=True)
        self.process.start()
        theirs.close()

    def close(self) -> None:
        self.process.kill()
        self.process.join()
        self.connection.close()

    def turn(self, case: Case) -> Result:
        try:
            self.connection.send(case)
            result: Result = self.connection.recv()
        except (EOFError, OSError):
            self.process.join()
            return Untimed("crash", f"its process ended with status {self.process.exitcode}")
        return result


def race(
    case: Case, runners: list[Runner], rounds: int, after_round: Callable[[], None]
) -> dict[str, Result]:
    times: dict[str, list[float]] = {runner.name: [] for runner in runners}
    untimed: dict[str, Untimed] = {}
    for index in range(rounds):
        for runner in runners[:: -1 if index % 2 else 1]:
            if runner.name in untimed:
                continue
            result = runner.turn(case)
            if isinstance(result, Untimed):
                untimed[runner.name] = result
            else:
                times[runner.name].append(result)
        after_round()
    return {name: untimed.get(name) or statistics.median(times[name]) for name in times}
