"""Rough times of steps, in nanoseconds on one core of a Zen 5, by which a plan is chosen.

A plan decides the order of its sums, so these are the same on every CPU and any number of threads.
"""

import math
from collections.abc import Sequence

from matfuse._einsum.program import Axis

CALL = 150  # with the allocation of its result
MATRIX = 15  # to start on each matrix of a batch
ROW = 0.7  # and on each contiguous stretch
BYTE = 0.025  # read or written, in order
GATHER = 0.35  # an element that has to be moved alone
VECTOR_FMA = 0.14
LINE = 64  # bytes in a cache line, and in a vector


def access(itemsize: int, *axes: tuple[int, int]) -> float:
    """For each element of a block with these sizes and strides, by the axis that suits it best."""
    best = GATHER + LINE * BYTE
    for size, stride in axes:
        if size > 1 and abs(stride) * itemsize < LINE:
            if stride in (0, 1):
                best = min(best, itemsize * BYTE + ROW / size)
            else:
                best = min(best, abs(stride) * itemsize * BYTE + GATHER)
    return best


def least_pass(itemsize: int, elements: int) -> float:
    return CALL + 2 * elements * itemsize * BYTE


def pointwise(itemsize: int, axes: Sequence[Axis]) -> float:
    """The axes are in the order of out. A source that lies another way has to be transposed."""
    if not axes:
        return CALL
    inner = axes[-1]
    each = access(itemsize, (inner.size, 1))
    for source in (2, 3):
        if inner[source] in (0, 1):
            each += inner[source] * itemsize * BYTE
        else:
            each += 2 * access(itemsize, *[(axis.size, axis[source] or LINE) for axis in axes])
    return CALL + each * math.prod(axis.size for axis in axes)


def multiply_add(itemsize: int, is_complex: bool) -> float:
    return VECTOR_FMA * max(itemsize, 4) / LINE * (2 if is_complex else 1)


def product(itemsize: int, fma: float, axes: Sequence[Axis]) -> float:
    *batch, terms, m, n, k = axes
    lanes = LINE // max(itemsize, 4)
    # Vectors run along the result's rows or columns, or along k and are then summed across.
    padding = -(-n.size // lanes) * lanes / n.size
    if m.out == 1 or n.size == 1:
        padding = min(padding, -(-m.size // lanes) * lanes / m.size)
    if k.a == k.b == 1:
        padding = min(padding, 1 + 4 * lanes / k.size)
    term = (
        MATRIX
        + m.size * n.size * k.size * fma * padding
        + m.size * k.size * access(itemsize, (m.size, m.a), (k.size, k.a))
        + k.size * n.size * access(itemsize, (k.size, k.b), (n.size, n.b))
        + m.size * n.size * access(itemsize, (m.size, m.out), (n.size, n.out))
    )
    return CALL + term * terms.size * math.prod(axis.size for axis in batch)
