#!/usr/bin/env python3
"""Times products with GGUF's weights and int8 inputs, beside llama.cpp and ONNX Runtime.

The method is scoreboard.py's. The exit status is 1 if matfuse failed a case.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cases import COLD_BYTES, MAX_COPIES, Timed
from roster import QUANTISED_PEERS, SOURCES, Contender
from scoreboard import ROOT, run

# The bytes that 256 weights take.
FORMATS = {"q4_0": 144, "q4_1": 160, "q5_0": 176, "q5_1": 192, "q8_0": 272}
FORMATS |= {"q4_K": 144, "q5_K": 176, "q6_K": 210, "iq4_nl": 144, "mxfp4": 136}


class Case(NamedTuple):
    """One line of quantised.txt, on some threads."""

    group: str
    format: str
    m: int
    n: int
    k: int
    threads: int

    def __str__(self) -> str:
        return f"{self.group} {self.format} {self.m}x{self.n}x{self.k}"

    def operations(self) -> int:
        return 2 * self.m * self.n * self.k

    def request(self) -> str:
        # Many rows hardly notice where the weight comes from, so they get fewer copies.
        cold_bytes = COLD_BYTES // max(1, self.m // 64)
        copies = min(MAX_COPIES, -(-cold_bytes * 256 // (self.n * self.k * FORMATS[self.format])))
        return f"case {self.format} {self.m} {self.n} {self.k} {copies} {self.threads}"


def read_suite(path: Path, threads: int) -> list[Case]:
    rows = (line.split("#")[0].split() for line in path.read_text("utf-8-sig").splitlines())
    return [
        Case(group, form, int(m), int(n), int(k), threads)
        for group, form, m, n, k in filter(None, rows)
    ]


def draw_sweep(seed: int, threads: int, count: int = 40) -> list[Case]:
    """Sizes are uniform in their logarithms, and a third of the cases have one row."""
    chance = random.Random(seed)
    cases = []
    for index in range(count):
        form = list(FORMATS)[index % len(FORMATS)]
        block = 256 if form.endswith("K") else 32
        m = 1 if chance.random() < 1 / 3 else round(2 ** chance.uniform(1, 9))
        # llama.cpp's faster layouts need a multiple of 8 outputs.
        n, k = (step * round(2 ** chance.uniform(8, 12.5) / step) for step in (8, block))
        cases.append(Case("sweep", form, m, n, k, threads))
    return cases


def select_cases(options: argparse.Namespace) -> list[Case]:
    if options.shape:
        m, n, k = options.shape
        return [Case("shape", form, m, n, k, options.threads) for form in FORMATS]
    if options.sweep is not None:
        return draw_sweep(options.sweep, options.threads)
    return read_suite(options.suite, options.threads)


def build_adapter(llama: Path, into: Path) -> Path:
    paths = [f"-I{llama}/include", f"-L{llama}/lib", f"-Wl,-rpath,{llama}/lib"]
    compiler = [os.environ.get("CC", "cc"), "-O2", "-shared", "-fPIC", str(SOURCES / "ggml.c")]
    subprocess.run([*compiler, *paths, "-lggml-cpu", "-lggml-base", "-o", into], check=True)
    return into


def add_race_options(parser: argparse.ArgumentParser, peers: tuple[str, ...]) -> None:
    add = parser.add_argument
    add("--case", action="append", help="run only rows whose label has this text; may be repeated")
    add("--skip", action="append", default=[], choices=peers, help="leave a peer out")
    add("--threads", type=int, default=1)
    add("--rounds", type=int, default=7, help="turns that each contender takes at a case")
    add("--seconds", type=float, default=0.05, help="the length of a turn")
    add("--llama", type=Path, default=ROOT / "build/llama", help="has llama.cpp's lib and include")


def race_beside_llama(
    parser: argparse.ArgumentParser,
    options: argparse.Namespace,
    every: Sequence[Timed],
    program: str,
    peers: tuple[str, ...],
) -> int:
    """Runs `program` for each peer and for us, and returns the exit status."""
    cores, threads = sorted(os.sched_getaffinity(0)), options.threads
    if not 1 <= threads <= len(cores):
        parser.error(f"--threads must be from 1 to {len(cores)}")
    if not (options.llama / "include/ggml.h").exists():
        parser.error(f"there is no llama.cpp in {options.llama}: run `make bench-quantised`")
    os.sched_setaffinity(0, cores[-threads:])  # the same cores for everyone

    cases = [case for case in every if any(text in str(case) for text in options.case or [""])]
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    environment |= {f"{pool}_NUM_THREADS": str(threads) for pool in ("OMP", "MKL", "MATFUSE")}
    with tempfile.TemporaryDirectory() as scratch:
        adapter = str(build_adapter(options.llama.resolve(), Path(scratch) / "ggml.so"))
        contenders = [
            Contender(name, [sys.executable, str(SOURCES / program), name, adapter], environment)
            for name in (*peers, "matfuse")
            if name not in options.skip
        ]
        try:
            title = f"Gop/s, {threads} thread(s)"
            return 0 if run(title, cases, contenders, options.rounds, options.seconds) else 1
        finally:
            for contender in contenders:
                contender.close()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--suite", type=Path, default=ROOT / "bench/quantised.txt", help="the file of cases")
    add("--sweep", type=int, metavar="SEED", help="run 40 random cases in place of the suite")
    add(
        "--shape", type=int, nargs=3, metavar=("M", "N", "K"), help="run every format at this shape"
    )
    add_race_options(parser, QUANTISED_PEERS)
    options = parser.parse_args()
    return race_beside_llama(parser, options, select_cases(options), "blocks.py", QUANTISED_PEERS)


if __name__ == "__main__":
    sys.exit(main())
