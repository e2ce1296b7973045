"""How far a compiled value may be from eager mode's, worked out one operator at a time.

Each value has a radius for each element. It is 0 where eager mode's result is exact, and infinite
where anything goes: after an overflow, say, which more precision may have avoided.
"""

import functools
from typing import NamedTuple

import torch

INF = torch.inf
SAMPLES = 8


class Known(NamedTuple):
    value: torch.Tensor  # eager mode's
    radius: torch.Tensor


def exact(value):
    return Known(value, torch.zeros(value.shape, dtype=torch.float64))


def accumulator(dtype):
    return torch.finfo(torch.float64 if dtype == torch.float64 else torch.float32)


def same(one, other):
    return (one == other) | ((one != one) & (other != other))


def distance(one, other):
    return torch.where(same(one, other), 0, (one - other).abs().nan_to_num(INF, INF))


def either(masks, shape):
    return functools.reduce(torch.logical_or, masks).expand(shape)


def narrowed(known, dtype):
    """As autocast hands it to an operator."""
    if not known.value.is_floating_point() or known.value.dtype == torch.float64:
        return known
    value, info = known.value.to(dtype), torch.finfo(dtype)
    size = known.value.double().abs() + known.radius
    radius = torch.where(size <= info.max, known.radius + info.eps * size + info.tiny, INF)
    return Known(value, torch.where(known.radius > 0, radius, 0))


class Operation:
    """`compute` takes float64 tensors, and `numbers` are its other arguments."""

    def __init__(self, compute, numbers, operands, result):
        self.compute, self.numbers, self.result = compute, numbers, result
        self.values = [
            x.value if x.value.dtype == torch.bool else x.value.double() for x in operands
        ]
        self.lost = [x.radius == INF for x in operands]
        self.radii = [x.radius.nan_to_num(0, 0) for x in operands]
        self.is_exact = not any(x.radius.any() for x in operands)

    @functools.cached_property
    def true(self):
        return self.at(self.values)

    def at(self, values, numbers=None):
        return self.compute(values, numbers or self.numbers).double()

    def changed(self, change):
        return [x if x.dtype == torch.bool else change(x) for x in self.values]

    def moved(self, shifts):
        pairs = zip(self.values, shifts, strict=True)
        return self.at([x if x.dtype == torch.bool else x + shift for x, shift in pairs])

    def spread(self, shifts):
        """The sum of what each operand's shift does to the result, and what all do together."""
        alone = [[s * (i == j) for j, s in enumerate(shifts)] for i in range(len(shifts))]
        return sum(
            torch.maximum(
                *(distance(self.moved([way * s for s in each]), self.true) for way in (1, -1))
            )
            for each in [*alone, shifts]
        )

    def finish(self, spread, rounding, lost, may_be_exact=False, makes_nan=False):
        info, value = torch.finfo(self.result.dtype), self.result.double()
        radius = distance(value, self.true) + 2 * spread + rounding
        radius += info.eps * (self.true.abs() + spread) + info.tiny
        radius = torch.where((value.abs() + radius <= info.max), radius, INF)
        agrees = same(value, self.true) & (spread == 0)
        # A NaN that infinities make may be their limit instead, and an overflow may be avoided.
        tame = self.at(self.changed(lambda x: torch.where(x.isinf(), x.sign(), x)))
        inherited = torch.where(value.isnan(), tame.isnan() | makes_nan, tame.isfinite())
        radius = torch.where(
            agrees & torch.where(value.isfinite(), may_be_exact, inherited), 0, radius
        )
        return torch.where(lost, INF, radius)


def steps(operation):
    """A result that jumps, or an integer: it is exact, or else unknown."""
    masks = [lost | (r > 0) for lost, r in zip(operation.lost, operation.radii, strict=True)]
    return torch.where(either(masks, operation.result.shape), INF, 0).double()


def truncation(operation):
    (x,) = operation.values
    if operation.result.dtype == torch.bool or x.dtype == torch.bool:
        return steps(operation)
    info = torch.iinfo(operation.result.dtype)
    return torch.where((x >= info.min / 2) & (x <= info.max / 2), steps(operation), INF)


def arithmetic(operation):
    """One rounding of an exact result."""
    if not operation.result.is_floating_point():
        return steps(operation)
    shape, info = operation.result.shape, accumulator(operation.result.dtype)
    plain = all(float(torch.tensor(float(number))) == number for number in operation.numbers)
    # An operand of a wider type may be rounded first.
    shifts = [
        r
        + torch.where(
            same(x.to(operation.result.dtype).double(), x),
            0,
            x.double().abs() * torch.finfo(operation.result.dtype).eps
            + torch.finfo(operation.result.dtype).tiny,
        )
        for x, r in zip(operation.values, operation.radii, strict=True)
    ]
    unsure = either([s > 0 for s in shifts], shape)
    numbers = [
        n * (1 + info.eps) + info.tiny if isinstance(n, float) or abs(n) > 256 else n
        for n in operation.numbers
    ]
    rounding = 0 if plain else distance(operation.at(operation.values, numbers), operation.true)
    return operation.finish(
        operation.spread(shifts), rounding, either(operation.lost, shape), ~unsure & plain
    )


def function(operation):
    """A function with an error of a few units, of its argument's size where that is small."""
    if not operation.result.is_floating_point():
        return steps(operation)
    (x,), eps = operation.values, accumulator(operation.result.dtype).eps
    x = x.double()
    size = operation.true.abs() + x.abs().clamp(max=8)
    spread = operation.spread([operation.radii[0] + 8 * eps * x.abs().nan_to_num(0, 0)])
    lost = operation.lost[0] | (operation.radii[0] > 0.25 * x.abs() + 1e-3)
    return operation.finish(spread, 16 * eps * size, lost)


def rearrangement(operation):
    radii = [
        torch.where(lost, INF, r) for lost, r in zip(operation.lost, operation.radii, strict=True)
    ]
    if (
        any(x.dtype == torch.bool for x in operation.values)
        or not operation.result.is_floating_point()
    ):
        return torch.where(operation.at(radii) > 0, INF, 0).double()
    moved = operation.at(radii)
    return operation.finish(moved.nan_to_num(0, 0), 0, moved == INF, moved == 0)


def _whole(operation, radius):
    """`radius`, unless anything in any operand is unknown."""
    return torch.full_like(radius, INF) if any(lost.any() for lost in operation.lost) else radius


def sums(operation):
    """Sums of products, in any order. Those of small integers are exact."""
    if not operation.result.is_floating_point():
        return torch.full(operation.result.shape, 0 if operation.is_exact else INF).double()
    info = accumulator(operation.result.dtype)
    sizes = [x.double().abs().nan_to_num(0, 0) for x in operation.values]
    numbers = [abs(number) for number in operation.numbers]
    size = operation.at(sizes, numbers).abs()
    larger = [x + r for x, r in zip(sizes, operation.radii, strict=True)]
    spread = distance(operation.at(larger, numbers).abs(), size)
    unscaled = operation.at(larger, [max(number, 1) for number in numbers]).abs()
    whole = all(bool((x == x.round()).all()) for x in sizes) and not any(4 * n % 1 for n in numbers)
    # What is left to PyTorch may round a product to its type before it adds to it.
    eps = info.eps if operation.is_exact else torch.finfo(operation.result.dtype).eps
    rounding = 16 * (
        eps * size + info.tiny * (1 + max([0, *numbers]) + max(x.max() for x in sizes))
    )
    lost = ~(unscaled < info.max)
    if operation.result.dtype == torch.bfloat16:
        # On some CPUs eager mode reads a subnormal as 0, and 0 times infinity is NaN.
        has_subnormal = any(((x > 0) & (x < info.tiny)).any() for x in sizes)
        lost |= has_subnormal & ~operation.true.isfinite()
    may_be_exact = (unscaled < 2**21) & (whole and operation.is_exact)
    return _whole(operation, operation.finish(spread, rounding, lost, may_be_exact))


def difference(operation):
    """x - alpha * y, whose terms are as large as those of the sum."""
    compute = operation.compute
    operation.compute = lambda values, numbers: compute(values, [-numbers[0]])
    operation.numbers = [-operation.numbers[0]]
    return sums(operation)


def rows(operation, makes_nan=False):
    """A smooth function of whole rows, tried at random points round its operands."""
    if not operation.result.is_floating_point():
        return sums(operation)
    info = accumulator(operation.result.dtype)
    eps = info.eps if operation.is_exact else torch.finfo(operation.result.dtype).eps
    sizes = [x.double().abs().nan_to_num(0, 0) for x in operation.values]
    shifts = [r + 8 * eps * x for x, r in zip(sizes, operation.radii, strict=True)]
    random = torch.Generator().manual_seed(0)
    spread = sum(
        operation.spread([s * torch.randn(s.shape, generator=random) for s in shifts])
        for _ in range(SAMPLES)
    )
    size = operation.true.abs().nan_to_num(0, 0)
    spread, size = (x.amax(-1, True).expand_as(x) if x.ndim else x for x in (spread, size))
    # Where a small shift does much, a few samples say little.
    lost = spread > size / 2 + info.tiny
    return _whole(operation, operation.finish(spread, 16 * eps * size, lost, makes_nan=makes_nan))


def norm(operation):
    overflows = (
        operation.values[0].double().square().sum() > accumulator(operation.result.dtype).max
    )
    return torch.where(overflows, INF, rows(operation))


def softmax(operation):
    radius = rows(operation, makes_nan=True)
    return torch.where(operation.radii[0].max() > 1, INF, radius)


def attention(operation):
    query, key = (x.double().abs().nan_to_num(INF, INF).max() for x in operation.values[:2])
    errors = [r.max() for r in operation.radii]
    unsure = errors[0] * key + errors[1] * query + errors[0] * errors[1] + sum(errors[3:])
    is_steep = not (query * key < 1e4 and unsure < 0.1 and operation.values[2].isfinite().all())
    return torch.where(torch.tensor(is_steep), INF, rows(operation))


def find_fault(result, known):
    """What is wrong with a compiled result, or None."""
    value, radius = known
    if (result.dtype, result.shape) != (value.dtype, value.shape):
        return f"{result.dtype} {tuple(result.shape)}, not {value.dtype} {tuple(value.shape)}"
    near = (radius > 0) & (distance(result.double(), value.double()) <= radius)
    wrong = ~(same(result, value) | near)
    if not wrong.any():
        return None
    ours, theirs, bound = (x[wrong][0].item() for x in (result, value, radius))
    return f"{ours}, not {theirs} to within {bound:g}, at {wrong.nonzero()[0].tolist()}"
