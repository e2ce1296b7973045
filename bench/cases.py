"""The scoreboard's cases, and the file that lists them."""

import random
from pathlib import Path
from typing import NamedTuple, Protocol

SIZES = {"f64": 8, "f32": 4, "bf16": 2, "f16": 2, "i8": 1}
CHOICES = {
    "dtype": tuple(SIZES),
    "layout": ("nn", "nt"),
    "weight": ("live", "constant"),
    "epilogue": ("none", "bias", "relu", "gelu", "residual"),
    "cache": ("warm", "cold"),
}
COLD_BYTES = 192 << 20  # cold cases rotate through this many bytes of weights, past one L3
MAX_COPIES = 1024
MOST_DRAWN_OPERATIONS = 4 << 30  # so that a sweep takes minutes
MOST_DRAWN_ELEMENTS = 1 << 25


class Timed(Protocol):
    """What a race needs of a case."""

    @property
    def group(self) -> str: ...
    def operations(self) -> int: ...
    def request(self) -> str: ...


class Case(NamedTuple):
    """One line of a suite."""

    group: str
    dtype: str
    batch: int
    m: int
    n: int
    k: int
    layout: str
    weight: str
    epilogue: str
    cache: str

    def __str__(self) -> str:
        lead = f"{self.batch}*" if self.batch > 1 else ""
        words = [self.group, self.dtype, f"{lead}{self.m}x{self.n}x{self.k}", self.layout]
        words += [self.weight, self.epilogue, self.cache]
        return " ".join(word for word in words if word not in ("live", "none", "warm"))

    def operations(self) -> int:
        """Multiplications and additions in the product."""
        return 2 * self.batch * self.m * self.n * self.k

    def request(self) -> str:
        """The line that asks a contender to load this case."""
        weight_bytes = self.batch * self.n * self.k * SIZES[self.dtype]
        copies = min(MAX_COPIES, -(-COLD_BYTES // weight_bytes)) if self.cache == "cold" else 1
        return " ".join(map(str, ("case", *self[:-1], copies)))


def draw_case(chance: random.Random) -> Case:
    """Each size is from 1 to 4096, and uniform in its logarithm. A quarter are batches."""
    m, n, k = (round(2 ** chance.uniform(0, 12)) for _ in range(3))
    dtype = chance.choice(["f32", "f32", "f32", "f64", "bf16", "f16", "i8"])
    batch = round(2 ** chance.uniform(1, 10)) if chance.random() < 0.25 else 1
    layout = chance.choice(CHOICES["layout"])
    weight = chance.choice(CHOICES["weight"]) if batch == 1 else "live"
    epilogue = chance.choice(CHOICES["epilogue"]) if batch == 1 and dtype != "i8" else "none"
    return Case("sweep", dtype, batch, m, n, k, layout, weight, epilogue, "warm")


def draw_sweep(seed: int, count: int = 200) -> list[Case]:
    chance = random.Random(seed)
    cases: list[Case] = []
    while len(cases) < count:
        case = draw_case(chance)
        elements = case.batch * (case.m * case.k + case.k * case.n + case.m * case.n)
        if case.operations() <= MOST_DRAWN_OPERATIONS and elements <= MOST_DRAWN_ELEMENTS:
            cases.append(case)
    return cases


def parse_case(words: list[str]) -> Case:
    if len(words) != len(Case._fields):
        raise ValueError(f"expected the columns {' '.join(Case._fields)}")
    batch, m, n, k = map(int, words[2:6])
    if min(batch, m, n, k) < 1:
        raise ValueError("sizes must be positive")
    case = Case(words[0], words[1], batch, m, n, k, *words[6:])
    for field, choices in CHOICES.items():
        if getattr(case, field) not in choices:
            raise ValueError(f"{field} must be one of {', '.join(choices)}")
    return case


def read_suite(path: Path) -> list[Case]:
    cases = []
    for number, line in enumerate(path.read_text().splitlines(), 1):
        if words := line.partition("#")[0].split():
            try:
                cases.append(parse_case(words))
            except ValueError as error:
                raise ValueError(f"{path}:{number}: {error}") from None
    return cases
