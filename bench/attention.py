#!/usr/bin/env python3
"""Times attention from Python, beside PyTorch's scaled_dot_product_attention.

bench/README.md gives the method. A wrong result ends the run.
"""

import statistics
from functools import partial
from typing import NamedTuple

from pointwise import Call, Tensor, prepare, print_row, time_in_turns  # sets OpenMP's spin

# isort: split
import torch
from record import record
from torch.nn.functional import scaled_dot_product_attention as sdpa

import matfuse as mf

LENGTHS = (128, 512, 2048)


class Case(NamedTuple):
    queries: int
    keys: int
    heads: int = 12
    key_heads: int = 12
    size: int = 64
    mask: str = ""  # "causal" is the flag; the others are tensors
    merged: bool = False  # whether the three are views of one projection
    dtype: torch.dtype = torch.float32


# The first word of a label names the mean that it counts in.
CASES = {
    **{f"plain {n}": Case(n, n) for n in LENGTHS},
    "plain 1 query, 2048 keys": Case(1, 2048),
    **{f"causal {n}": Case(n, n, mask="causal") for n in LENGTHS},
    **{
        f"masked {mask} {n}": Case(n, n, mask=mask)
        for mask in ("all", "triangle", "random", "additive")
        for n in LENGTHS[:2]
    },
    **{
        f"merged {n}, heads of {size}": Case(n, n, size=size, mask="all", merged=True)
        for size in (32, 64)
        for n in (8, 32, 128, 197)
    },
    "grouped causal 128": Case(128, 128, 9, 3, mask="causal"),
    **{f"grouped 1 query, {n} keys": Case(1, n, 9, 3, mask="all") for n in (32, *LENGTHS)},
    **{f"bf16 {n}": Case(n, n, dtype=torch.bfloat16) for n in LENGTHS[:2]},
    "bf16 1 query, 2048 keys": Case(1, 2048, dtype=torch.bfloat16),
}


def make_inputs(case: Case) -> list[Tensor]:
    if case.merged:
        merged = torch.randn(1, case.queries, 3, case.heads, case.size, dtype=case.dtype)
        return list(merged.permute(2, 0, 3, 1, 4))
    shapes = [(case.heads, case.queries), *[(case.key_heads, case.keys)] * 2]
    return [torch.randn(1, *shape, case.size, dtype=case.dtype) for shape in shapes]


def make_mask(case: Case) -> Tensor:
    noise = torch.rand(1, 1, case.queries, case.keys)
    masks = {"all": noise >= 0, "triangle": (noise >= 0).tril(), "random": noise > 0.2}
    return noise.to(case.dtype) if case.mask == "additive" else masks.get(case.mask)


def make_calls(case: Case) -> dict[str, Call]:
    """Ours and PyTorch's ways, each checked against float64."""
    query, key, value = inputs = make_inputs(case)
    mask, causal = make_mask(case), case.mask == "causal"
    grouped = case.key_heads < case.heads
    peer = partial(sdpa, is_causal=causal, enable_gqa=grouped)
    calls: dict[str, Call] = {
        "matfuse": partial(mf.attention, query, key, value, mask, is_causal=causal),
        "PyTorch": partial(peer, *inputs, mask),
    }
    if grouped and case.queries == 1:
        rows = query.view(1, case.key_heads, -1, case.size)
        calls["PyTorch, heads as rows"] = partial(sdpa, rows, key, value, mask)
    if case.dtype != torch.float32:
        calls["PyTorch, f32"] = partial(peer, *(x.float() for x in inputs), mask)
    wide_mask = mask.double() if case.mask == "additive" else mask
    expected = peer(*(x.double() for x in inputs), wide_mask)
    allowed = max(1e-5, 2 * torch.finfo(case.dtype).eps) * expected.abs().max()
    for name, call in calls.items():
        result: Tensor = call()
        if not (error := (result.reshape(expected.shape) - expected).abs().max()) <= allowed:
            raise SystemExit(f"The result of {name} is wrong by {error}")
    return calls


def main() -> None:
    labels, rounds, threads = prepare(__doc__, CASES)
    ratios: dict[str, list[float]] = {}
    print_row(f"us a call, {threads} thread(s)", "matfuse", "PyTorch", "ratio")
    for label in labels:
        times = time_in_turns(make_calls(CASES[label]), rounds, threads)
        ours = times.pop("matfuse")
        theirs = min(times.values())
        ratios.setdefault(label.split()[0], []).append(theirs / ours)
        print_row(label, f"{ours * 1e6:.1f}", f"{theirs * 1e6:.1f}", f"{theirs / ours:.2f}")
        record(label, {"matfuse": ours, "PyTorch": theirs})
    for name, values in ratios.items():
        mean = statistics.geometric_mean(values)
        print(f"{name}: geomean {mean:.2f} worst {min(values):.2f} over {len(values)} cases")


if __name__ == "__main__":
    main()
