"""The scoreboard's cases, and the file that lists them."""

from pathlib import Path
from typing import NamedTuple

SIZES = {"f64": 8, "f32": 4, "bf16": 2, "f16": 2, "i8": 1}
CHOICES = {
    "dtype": tuple(SIZES),
    "layout": ("nn", "nt"),
    "weight": ("live", "constant"),
    "epilogue": ("none", "bias", "relu", "gelu", "residual"),
    "cache": ("warm", "cold"),
}
COLD_BYTES = 192 << 20  # cold cases rotate through this many bytes of weights, past any L3
MAX_COPIES = 1024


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
