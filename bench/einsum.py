#!/usr/bin/env python3
"""Races einsum against numpy.einsum(optimize=True), on well-known contractions and random ones.

bench/README.md gives the method. A wrong result ends the run.
"""

import argparse
import math
import os
import statistics
import string
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

# A BLAS's idle threads would spin for 100 ms or more after each of NumPy's turns. They get 2 ms in
# MKL, and 2^23 cycles in OpenBLAS.
os.environ.update(KMP_BLOCKTIME="2", OPENBLAS_THREAD_TIMEOUT="23")

import numpy as np
import threadpoolctl
from record import record

import matfuse as mf
from matfuse._bench.race import Turns, wait_until_idle

TURN_SECONDS = 0.002
RETRIAL = 4  # times as many rounds for a case that seems to lose
MOST_WORK = 2**28  # of a random case: the product of all its labels' sizes
MOST_ELEMENTS = 2**22  # of its operands and its result
TYPES = {"f32": 0.4, "f64": 0.4, "c64": 0.06, "c128": 0.06, "f16": 0.02, "i32": 0.03, "i64": 0.03}
DTYPES = dict(zip(TYPES, ["f4", "f8", "c8", "c16", "f2", "i4", "i8"], strict=True))
WITHOUT_BLAS = 64  # NumPy's own loops take the other types, so those get this much less work


class Case(NamedTuple):
    name: str
    equation: str
    sizes: dict[str, int]
    dtype: str = "f32"

    def shapes(self) -> list[list[int]]:
        terms = self.equation.partition("->")[0].split(",")
        return [[self.sizes[label] for label in term] for term in terms]

    def __str__(self) -> str:
        sizes = " ".join(f"{label}{size}" for label, size in self.sizes.items())
        return f"{self.name}: {self.dtype} {self.equation} {sizes}"


def same(labels: str, size: int) -> dict[str, int]:
    return dict.fromkeys(labels, size)


KNOWN = [
    Case("dot", "i,i->", same("i", 1000), "f64"),
    Case("outer", "i,j->ij", same("ij", 500)),
    Case("elementwise", "ij,ij->ij", same("ij", 300)),
    Case("dots of rows", "ij,ij->i", {"i": 4000, "j": 64}),
    Case("dots of columns", "ij,ij->j", {"i": 4000, "j": 64}),
    Case("trace of a product", "ij,ji->", same("ij", 500), "f64"),
    Case("matrix by vector", "ij,j->i", same("ij", 1000), "f64"),
    *(
        Case("matrices", "ij,jk->ik", same("ijk", size), dtype)
        for size in (4, 64, 512)
        for dtype in ("f32", "f64")
    ),
    Case("covariance", "ni,nj->ij", {"n": 20000} | same("ij", 32), "f64"),
    Case("batch", "bij,bjk->bik", {"b": 64} | same("ijk", 64)),
    Case("batch of rotations", "bij,bj->bi", {"b": 50000} | same("ij", 3), "f64"),
    Case("batch last", "ijb,jkb->ikb", {"b": 10000} | same("ijk", 3), "f64"),
    Case("scores", "bqhd,bkhd->bhqk", {"b": 2, "h": 8, "d": 64} | same("qk", 256)),
    Case("weighted values", "bhqk,bkhd->bqhd", {"b": 2, "h": 8, "d": 64} | same("qk", 256)),
    Case("heads", "bsd,dhe->bshe", {"b": 4, "s": 64, "d": 512, "h": 8, "e": 64}),
    Case("channels", "nchw,oc->nohw", {"n": 8, "c": 64, "o": 64} | same("hw", 28)),
    Case("quadratic forms", "ni,ij,nj->n", {"n": 5000} | same("ij", 32), "f64"),
    Case("bilinear layer", "bi,oij,bj->bo", {"b": 128} | same("oij", 48)),
    Case("chain", "ij,jk,kl,lm->im", {"i": 300, "j": 20, "k": 400, "l": 30, "m": 200}, "f64"),
    Case("Tucker", "abc,ia,jb,kc->ijk", same("abc", 16) | same("ijk", 80), "f64"),
    Case("MTTKRP", "ijk,jr,kr->ir", same("ijk", 100) | {"r": 16}, "f64"),
    Case("integrals", "pi,qj,ijkl,rk,sl->pqrs", same("ijklpqrs", 20), "f64"),
    Case("ladder", "ijcd,abcd->ijab", same("ij", 8) | same("abcd", 32), "f64"),
    Case("ring", "ikac,kbcj->ijab", same("ijk", 10) | same("abc", 40), "f64"),
    Case("transfer", "ab,asc,bsd->cd", same("abcd", 64) | {"s": 2}, "c128"),
    Case("gate", "abcdefghijklmnop,XYdk->abcXefghijYlmnop", same("abcdefghijklmnopXY", 2), "c64"),
]


def random_case(rng: np.random.Generator, name: str) -> Case:
    """Each label is in two operands or more, or in the result. Some label is summed."""
    count = rng.choice([2, 3, 4], p=[0.7, 0.2, 0.1])
    labels = string.ascii_lowercase[: rng.integers(count + 1, count + 6)]
    terms: list[list[str]] = [[] for _ in range(count + 1)]  # the last is the result's
    while not all(terms[:-1]) or len(terms[-1]) == len(labels):
        terms = [[] for _ in terms]
        for label in rng.permutation(list(labels)):
            for index in rng.choice(len(terms), rng.choice([2, 3], p=[0.8, 0.2]), replace=False):
                terms[index].insert(rng.integers(len(terms[index]) + 1), label)
    dtype = str(rng.choice(list(TYPES), p=list(TYPES.values())))
    most = MOST_WORK // (1 if dtype in ("f32", "f64", "c64", "c128") else WITHOUT_BLAS)
    bits = rng.uniform(len(labels), math.log2(most)) * rng.dirichlet([2] * len(labels))
    sizes = {label: max(2, round(2**share)) for label, share in zip(labels, bits, strict=True)}
    for term in terms:
        while math.prod(sizes[label] for label in term) > MOST_ELEMENTS:
            sizes[max(term, key=sizes.__getitem__)] //= 2
    *operands, result = map("".join, terms)
    return Case(name, ",".join(operands) + "->" + result, sizes, dtype)


def make_operands(case: Case) -> Iterator[Any]:
    rng = np.random.default_rng(0)
    dtype = np.dtype(DTYPES[case.dtype])
    for shape in case.shapes():
        real, imaginary = rng.uniform(-1, 1, (2, *shape))
        values = {"c": real + 1j * imaginary, "i": 4 * real}.get(dtype.kind, real)
        yield values.astype(dtype)


def check(case: Case, operands: list[Any]) -> None:
    """Against NumPy in the widest type, to a few roundings of the sum of the terms' magnitudes."""
    result = mf.einsum(case.equation, *operands)
    wide = [x.astype(np.result_type(x, np.int64)) for x in operands]
    expected, bound = (np.einsum(case.equation, *x, optimize=True) for x in (wide, map(abs, wide)))
    bound = 0 if result.dtype.kind == "i" else 16 * np.finfo(result.dtype).eps * (bound + 1)
    if result.dtype != operands[0].dtype or not np.all(abs(result - expected) <= bound):
        raise SystemExit(f"The result is wrong for {case}")


def race(case: Case, rounds: int, threads: int) -> list[float]:
    """The median seconds of matfuse and of NumPy."""
    operands = list(make_operands(case))
    check(case, operands)
    einsums = (mf.einsum, partial(np.einsum, optimize=True))
    turns = [Turns(partial(einsum, case.equation, *operands), TURN_SECONDS) for einsum in einsums]
    for count in (rounds, RETRIAL * rounds):
        times: list[list[float]] = [[], []]
        for index in range(count):
            for side in (index % 2, 1 - index % 2):
                if threads > 1:
                    wait_until_idle()
                times[side].append(turns[side].take())
        medians = list(map(statistics.median, times))
        if medians[0] <= medians[1]:
            break
    return medians


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--case", action="append", help="run only rows whose label has this text; may be repeated")
    add("--sweep", type=int, default=200, help="the number of random cases")
    add("--seed", type=int, default=0)
    add("--threads", type=int, default=1)
    add("--rounds", type=int, default=5, help="turns that each library takes at a case")
    options = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))
    if not 1 <= options.threads <= len(cores):
        parser.error(f"--threads must be from 1 to {len(cores)}")
    if options.rounds < 1:
        parser.error("--rounds must be positive")
    threadpoolctl.threadpool_limits(options.threads)  # matfuse's too
    pools = {pool["internal_api"] for pool in threadpoolctl.threadpool_info()} - {"matfuse"}
    print(f"{'matfuse':>10} {'NumPy':>10} {'ratio':>6}  us a call, on {options.threads} thread(s)")

    rng = np.random.default_rng(options.seed)
    sweep = [random_case(rng, f"random {index}") for index in range(options.sweep)]
    summary = [f"NumPy {np.__version__}, with {' and '.join(sorted(pools))}"]
    for group, cases in (("well-known", KNOWN), ("random", sweep)):
        ratios = []
        for case in cases:
            if any(text in str(case) for text in options.case or [""]):
                ours, theirs = race(case, options.rounds, options.threads)
                ratios.append(theirs / ours)
                row = f"{ours * 1e6:10.1f} {theirs * 1e6:10.1f} {ratios[-1]:6.2f}  {case}"
                print(row, flush=True)
                record(case, {"matfuse": ours, "NumPy": theirs})
        if ratios:
            mean, lost = statistics.geometric_mean(ratios), sum(ratio < 1 for ratio in ratios)
            summary.append(
                f"{group}: geomean {mean:.2f}, worst {min(ratios):.2f}, "
                f"{lost} of {len(ratios)} cases under 1"
            )
    print(*summary, sep="\n")


if __name__ == "__main__":
    main()
