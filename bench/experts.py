#!/usr/bin/env python3
"""Times a layer's experts beside PyTorch's grouped_mm, its loop of mm, and llama.cpp.

The method is scoreboard.py's. The exit status is 1 if matfuse failed a case.
"""

import argparse
import sys
from typing import NamedTuple

from cases import COLD_BYTES, MAX_COPIES
from quantised import FORMATS, add_race_options, race_beside_llama
from roster import EXPERT_PEERS

BYTES_OF_256 = {"f32": 1024, "bf16": 512} | FORMATS


class Case(NamedTuple):
    format: str
    packed: bool
    tokens: int
    n: int
    k: int
    experts: int
    choices: int
    skew: float
    threads: int

    @property
    def group(self) -> str:
        return self.format + " packed" * (self.packed and self.format not in FORMATS)

    def __str__(self) -> str:
        return f"{self.group}, {self.tokens} tokens, {self.k} to {self.n}"

    def operations(self) -> int:
        return 2 * self.tokens * self.choices * self.n * self.k

    def request(self) -> str:
        expert_bytes = self.n * self.k * BYTES_OF_256[self.format] // 256
        met = min(self.tokens * self.choices, self.experts)
        # A later routing meets some of the same experts, so there are twice as many.
        copies = min(MAX_COPIES, -(-2 * COLD_BYTES // (self.experts * expert_bytes)))
        routings = min(MAX_COPIES, max(copies, -(-COLD_BYTES // (met * expert_bytes))))
        sizes = (self.tokens, self.n, self.k, self.experts, self.choices, copies, routings)
        weights = f"{self.format} {'packed' if self.packed else 'plain'}"
        return f"case {weights} {self.skew} {' '.join(map(str, sizes))} {self.threads}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--format", nargs="+", choices=BYTES_OF_256, default=["f32", "bf16", "q4_0", "q4_K"])
    add("--tokens", type=int, nargs="+", default=[1, 16, 512])
    add("--sizes", type=int, nargs=2, default=[2048, 768], help="of an expert, run both ways round")
    add("--experts", type=int, default=64)
    add("--choices", type=int, default=8, help="the experts that each token goes to")
    add("--skew", type=float, default=0, help="the spread of the logarithms of their popularity")
    add_race_options(parser, EXPERT_PEERS)
    options = parser.parse_args()
    routing = (options.experts, options.choices, options.skew)
    cases = [
        Case(form, packed, tokens, n, k, *routing, options.threads)
        for form in options.format
        for packed in ([True] if form in FORMATS else [False, True])
        for tokens in options.tokens
        for k, n in (options.sizes, options.sizes[::-1])
    ]
    return race_beside_llama(parser, options, cases, "grouped.py", EXPERT_PEERS)


if __name__ == "__main__":
    sys.exit(main())
