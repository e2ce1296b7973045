"""Fit the coefficients of the activations and functions, and print src/kernels/coefficients.h.

    python tools/fit_activations.py > src/kernels/coefficients.h

It needs mpmath. Each fit minimises the largest weighted error over a grid, by Remez's exchange.
"""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import mpmath as mp  # type: ignore[import-untyped, import-not-found, unused-ignore]

Number = Any  # mpmath has no type annotations.
Function = Callable[[Number], Number]

GRID_POINTS = 1000
MOST_EXCHANGES = 30


@dataclass(frozen=True)
class Fit:
    """A ratio of polynomials, constant terms first, and its largest weighted error on the grid."""

    numerator: list[Number]
    denominator: list[Number]
    error: Number


def evaluate(coefficients: Sequence[Number], x: Number) -> Number:
    """Evaluate a polynomial whose constant term comes first."""
    total = mp.mpf(0)
    for coefficient in reversed(coefficients):
        total = total * x + coefficient
    return total


def chebyshev_grid(low: Number, high: Number) -> list[Number]:
    """Return points inside (low, high) that crowd at the ends, as the peaks of an error do."""
    angles = (mp.pi * (i + 0.5) / GRID_POINTS for i in range(GRID_POINTS))
    return [low + (high - low) * (1 - mp.cos(angle)) / 2 for angle in angles]


def level(samples: Sequence[tuple[Number, Number, Number]], degree: int) -> Fit:
    """Find the fit whose errors at the (x, value, weight) samples are equal and alternate."""
    denominator_degree = len(samples) - degree - 2
    denominator = [mp.mpf(1)]
    # The error times the denominator is not linear, so each pass takes the previous denominator.
    for _ in range(6 if denominator_degree else 1):
        rows = [
            [x**power for power in range(degree + 1)]
            + [-value * x**power for power in range(1, denominator_degree + 1)]
            + [(-1) ** i * evaluate(denominator, x) / weight]
            for i, (x, value, weight) in enumerate(samples)
        ]
        solution = list(mp.lu_solve(rows, [value for _, value, _ in samples]))
        denominator = [mp.mpf(1), *solution[degree + 1 : -1]]
    return Fit(solution[: degree + 1], denominator, abs(solution[-1]))


def alternating_peaks(errors: Sequence[Number], count: int) -> list[int]:
    """Return the indices of `count` neighbouring peaks of alternate signs."""
    runs = groupby(range(len(errors)), key=lambda i: errors[i] > 0)
    peaks = [max(run, key=lambda i: abs(errors[i])) for _, run in runs]
    while len(peaks) > count:
        peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
    return peaks


def minimax(
    function: Function,
    weight: Function,
    grid: Sequence[Number],
    degree: int,
    denominator_degree: int = 0,
) -> Fit:
    """Minimise the largest of weight(x) * |fit(x) - function(x)| over the grid."""
    samples = [(x, function(x), weight(x)) for x in grid]
    count = degree + denominator_degree + 2
    chosen = [len(grid) * (2 * i + 1) // (2 * count) for i in range(count)]
    for _ in range(MOST_EXCHANGES):
        fit = level([samples[i] for i in chosen], degree)
        errors = [
            scale * (evaluate(fit.numerator, x) / evaluate(fit.denominator, x) - value)
            for x, value, scale in samples
        ]
        if max(map(abs, errors)) < 1.001 * fit.error:
            return fit
        chosen = alternating_peaks(errors, count)
    raise ArithmeticError(f"the fit of degree {degree} did not converge")


def to_f32(value: Number) -> float:
    """Round to the nearest f32."""
    return float(struct.unpack("f", struct.pack("f", float(value)))[0])


def normal_tail(a: Number) -> Number:
    """Return the probability that a standard normal variable exceeds a."""
    return mp.erfc(a / mp.sqrt(2)) / 2


def fit_exponential(degree: int) -> Fit:
    """Fit P in expm1(r) = r + r^2 * P(r), for the relative error of expm1."""
    # A little more than log(2) / 2, since the multiple of log(2) comes from a rounded product.
    edge = mp.mpf("0.3467")
    return minimax(
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: abs(r**2 / mp.expm1(r)),
        chebyshev_grid(-edge, edge),
        degree,
    )


def fit_tail_root() -> Fit:
    """Fit P in normal_tail(a) = P(a)^4, for the absolute error of the tail."""
    # Rounding the constant term first lets the other terms make up for it.
    constant = to_f32(mp.root(0.5, 4))
    fit = minimax(
        lambda a: (mp.root(normal_tail(a), 4) - constant) / a,
        lambda a: 4 * a * normal_tail(a) ** 0.75,
        chebyshev_grid(0, mp.mpf("5.4")),
        7,
    )
    root = [constant, *fit.numerator]
    if evaluate(root, 6) >= 0:
        raise ArithmeticError("gelu needs a polynomial that is negative at its limit of 6")
    return Fit(root, fit.denominator, fit.error)


def fit_tail_ratio() -> Fit:
    """Fit P / Q in normal_tail(a) = exp(-a^2 / 2) * P(a) / Q(a), for the relative error."""

    def ratio(a: Number) -> Number:
        return normal_tail(a) * mp.exp(a**2 / 2)

    # The ratio flattens as a grows, so the grid is laid out in a / (a + 4).
    end = mp.mpf("37.7")
    grid = [4 * t / (1 - t) for t in chebyshev_grid(0, end / (end + 4))]
    fit = minimax(ratio, lambda a: 1 / ratio(a), grid, 9, 10)
    if min(fit.numerator + fit.denominator) <= 0:
        raise ArithmeticError("gelu needs positive coefficients, whose sums do not cancel")
    return fit


def fit_relative(function: Function, share: Function, ends: tuple[Any, Any], degree: int) -> Fit:
    """Fit a term of some result, of which a unit of the term is `share`."""
    return minimax(function, lambda x: abs(share(x)), chebyshev_grid(*map(mp.mpf, ends)), degree)


def print_table(name: str, coefficients: Sequence[Number], bits: int, kind: str = "real") -> None:
    """Print a C array, with a comment on each line that keeps clang-format from joining them."""
    literals = [f"{to_f32(c):.8e}F," if bits == 32 else f"{float(c):.16e}," for c in coefficients]
    width = max(map(len, literals))
    print(f"static const {kind} {name}[] = {{")
    for power, literal in enumerate(literals):
        print(f"    {literal:{width}} /* {power} */")
    print("};")


def print_exponential(degree: int, bits: int) -> None:
    """Fit and print the table of the exponential."""
    fit = fit_exponential(degree)
    print("/* (expm1(r) - r) / r^2 for |r| <= log(2) / 2.")
    print(f" * Relative error of expm1 {float(fit.error):.1e}. */")
    print_table("exponential_terms", fit.numerator, bits)


def print_fit(name: str, meaning: str, fit: Fit, bits: int = 32) -> None:
    """Print a table of an f32 function, which is of doubles if it has 64 bits."""
    print(f"\n/* {meaning}.\n * Relative error of the function {float(fit.error):.1e}. */")
    print_table(name, fit.numerator, bits, "real" if bits == 32 else "double")


def print_functions() -> None:
    """Fit and print the tables of the functions, which only f32 has."""
    root = mp.sqrt
    print_fit(
        "logarithm_terms",
        "(log(1 + f) - f) / f^2 for sqrt(1 / 2) <= 1 + f <= sqrt(2)",
        fit_relative(
            lambda f: (mp.log1p(f) - f) / f**2,
            lambda f: f**2 / mp.log1p(f),
            (root(0.5) - 1, root(2) - 1),
            8,
        ),
    )
    print_fit(
        "small_erf_terms",
        "erf(a) / a - 1 in s = a^2, for a <= 1",
        fit_relative(
            lambda s: mp.erf(root(s)) / root(s) - 1, lambda s: root(s) / mp.erf(root(s)), (0, 1), 6
        ),
    )
    print_fit(
        "large_erf_terms",
        "The fourth root of erfc(1 + d), for 0 <= d <= 3",
        fit_relative(
            lambda d: mp.root(mp.erfc(1 + d), 4),
            lambda d: 4 * mp.erfc(1 + d) ** 0.75 / mp.erf(1 + d),
            (0, 3),
            8,
        ),
    )
    # More than (pi / 4)^2, since the multiple of pi / 2 comes from a rounded product.
    quadrant = (0, "0.765")
    print_fit(
        "sine_terms",
        "(sin(r) - r) / r^3 in s = r^2, for |r| <= 0.874",
        fit_relative(
            lambda s: (mp.sinc(root(s)) - 1) / s, lambda s: s / mp.sinc(root(s)), quadrant, 2
        ),
    )
    print_fit(
        "cosine_terms",
        "(cos(r) - 1) / r^2, likewise",
        fit_relative(
            lambda s: (mp.cos(root(s)) - 1) / s, lambda s: s / mp.cos(root(s)), quadrant, 3
        ),
    )

    def slope(s: Number) -> Number:
        return 2 * mp.atanh(root(s)) / root(s) / mp.log(2)

    print_fit(
        "power_log_terms",
        "log2((1 + q) / (1 - q)) / q in s = q^2, for |q| <= 3 - sqrt(8)",
        fit_relative(slope, lambda s: 1 / slope(s), (0, (3 - root(8)) ** 2), 4),
        64,
    )
    print_fit(
        "power_exp_terms",
        "2^r for |r| <= 1 / 2",
        fit_relative(lambda r: 2**r, lambda r: 2**-r, ("-0.5001", "0.5001"), 6),
        64,
    )


def main() -> None:
    """Print the header."""
    mp.mp.dps = 60
    print("/* Polynomials of the activations and functions, constant term first. Written by")
    print(" * tools/fit_activations.py. The errors are those of the fits, before any rounding. */")
    print('#pragma once\n\n#include "vector.h"\n\n#if MF_REAL_BITS == 32\n')
    print_exponential(4, 32)
    root = fit_tail_root()
    print("\n/* The fourth root of erfc(a / sqrt(2)) / 2 for 0 <= a <= 5.4; negative at a = 6.")
    print(f" * Absolute error of its fourth power {float(root.error):.1e}. */")
    print_table("tail_root_terms", root.numerator, 32)
    print_functions()
    print("\n#else\n")
    print_exponential(9, 64)
    ratio = fit_tail_ratio()
    print("\n/* Their ratio is exp(a^2 / 2) * erfc(a / sqrt(2)) / 2 for 0 <= a <= 37.7.")
    print(f" * Relative error {float(ratio.error):.1e}. */")
    print_table("tail_numerator_terms", ratio.numerator, 64)
    print_table("tail_denominator_terms", ratio.denominator, 64)
    print("\n#endif")


if __name__ == "__main__":
    main()
