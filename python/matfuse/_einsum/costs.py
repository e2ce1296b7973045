"""Rough times of steps, in nanoseconds on one core, by which a plan is chosen.

The constants were fitted on a Zen 5, to the times of several ways through each of some hundreds of
random contractions. A plan decides the order of its sums, so they are the same on every CPU and for
any number of threads.
"""

import math
from collections.abc import Sequence

from matfuse._einsum.program import Axis

OUT, A, B = TENSORS = 1, 2, 3  # where an axis has each tensor's stride

LINE = 64  # bytes in a cache line, and in a vector
L1_BYTES, L2_BYTES, L3_BYTES = 24 << 10, 512 << 10, 4 << 20  # the share that a step can count on
REACH = 4 * LINE  # the widest gap that the hardware's prefetch crosses
STREAMS = 32  # and the most places that it follows at once

NEGLIGIBLE = 1000  # a gain that is not worth a search
CALL = 300  # with the allocation of its result
MATRIX = 3.5  # to start on a matrix of a batch
STAGING = 25  # more, if some of the matrix has to be rearranged
TERM = 100  # more, if it is added to others
CHUNK = 5  # to start on a rectangle of pointwise work
VECTOR_FMA = 0.13
VECTOR = 0.3  # loaded or stored
STRIP_VECTOR = 1  # more for one of out, which is written in strips if L1 cannot hold b
STEP = 1  # along k, however narrow the tile, since each waits for the last
BROADCAST = 0.07  # of an element to a vector
DOT = 4.5  # to sum a vector's lanes
TRANSPOSED_VECTOR = 2
ELEMENT = 0.27  # that is moved alone
FROM_L2 = 0.007  # for each byte
FROM_AFAR = 0.012
ROW_MISS = 5  # a row that comes from afar, and that no prefetch has foreseen
MATRIX_MISS = 14  # and such a matrix


def _footprint(itemsize: int, axes: Sequence[Axis], tensor: int) -> tuple[int, int]:
    """The bytes in the cache lines that these axes cover, and the streams that those make."""
    length = reach = itemsize
    stretches = streams = 1
    for stride, size in sorted((abs(axis[tensor]) * itemsize, axis.size) for axis in axes):
        if stride < length + LINE:
            length += stride * (size - 1)
        else:
            stretches *= size
        if stride < reach + REACH:
            reach += stride * (size - 1)
        else:
            streams *= size
    return stretches * (length + LINE - itemsize), streams


def _memory(itemsize: int, loops: Sequence[Axis], block: Sequence[Axis]) -> float:
    """For nested loops round a block, which the library cuts up for the caches itself.

    A cache keeps what the most inner loops that fit it cover, but not from one turn to the next.
    """
    whole = [_footprint(itemsize, [*loops, *block], tensor)[0] for tensor in TENSORS]
    if sum(whole) <= L1_BYTES:
        return 0
    for outer in range(len(loops), -1, -1):
        inner = [*loops[outer:], *block]
        sizes, streams = zip(*(_footprint(itemsize, inner, x) for x in TENSORS), strict=True)
        if outer < len(loops) and sum(sizes) > L2_BYTES:
            break
        turns = math.prod(axis.size for axis in loops[:outer])
        past_l2 = [turns * size for size in sizes]
        if outer == len(loops) or (sum(sizes) <= L1_BYTES and max(streams) <= STREAMS):
            past_l1, starts = turns * sum(sizes), [turns * count for count in streams]
    time = past_l1 * FROM_L2 + (sum(whole) > L2_BYTES) * sum(past_l2) * FROM_AFAR
    for tensor, size, rows, missed in zip(TENSORS, whole, starts, past_l2, strict=True):
        if size <= (L2_BYTES if tensor == OUT else L3_BYTES):  # out is new, so L3 lacks it
            continue
        # A gather has many misses in flight, and so hides them.
        if any(axis[tensor] == 1 and axis.size > 1 for axis in block):
            time += min(rows, missed / LINE) * ROW_MISS
        if loops and loops[-1].size > STREAMS and abs(loops[-1][tensor]) * itemsize > REACH:
            time += math.prod(axis.size for axis in loops) * MATRIX_MISS
    return time


def _vectors(size: int, itemsize: int) -> int:
    return -(-size * itemsize // LINE)


def _rearranging(itemsize: int, rows: Axis, columns: Axis, tensor: int) -> float:
    """To make the rows of a tensor's matrix contiguous."""
    if columns[tensor] in (0, 1) or columns.size == 1:
        return 0
    one_by_one = rows.size * columns.size * ELEMENT
    if rows[tensor] != 1:
        return one_by_one
    squares = _vectors(rows.size, itemsize) * _vectors(columns.size, itemsize)
    return min(one_by_one, squares * LINE / itemsize * TRANSPOSED_VECTOR)


def pointwise(itemsize: int, axes: Sequence[Axis]) -> float:
    """The axes are in the order of out. One along which a source is contiguous gives the rows."""
    if not axes:
        return CALL
    *loops, columns = axes
    turned = [axis for axis in loops if any(axis[x] == 1 and columns[x] > 1 for x in (A, B))]
    rows = (turned or loops or [Axis(1, 0)])[-1]
    loops = [axis for axis in loops if axis is not rows]
    chunk = CHUNK + 2 * rows.size * _vectors(columns.size, itemsize) * VECTOR
    chunk += sum(_rearranging(itemsize, rows, columns, source) for source in (A, B))
    chunks = math.prod(axis.size for axis in loops)
    return CALL + chunks * chunk + _memory(itemsize, loops, [rows, columns])


def least_copy(itemsize: int, elements: int) -> float:
    return 2 * _vectors(elements, itemsize) * VECTOR


def multiply_add(itemsize: int, is_complex: bool) -> float:
    """Of a vector of elements. Narrow ones are widened to four bytes."""
    return VECTOR_FMA * max(4 / itemsize, 1) * (2 if is_complex else 1)


def _by_tiles(itemsize: int, fma: float, m: Axis, n: Axis, k: Axis, b: int) -> float:
    """With vectors along n, of the tensor `b`."""
    staging = _rearranging(itemsize, k, n, b) + _rearranging(itemsize, m, n, OUT)
    vectors = _vectors(n.size, itemsize)
    sums = m.size * k.size * (vectors * fma + BROADCAST) + (m.size + k.size) * vectors * VECTOR
    sums = max(sums, k.size * STEP)
    if k.size * vectors * LINE > L1_BYTES:
        sums += m.size * vectors * STRIP_VECTOR
    return sums + (staging and STAGING + staging)


def _by_dots(itemsize: int, fma: float, m: Axis, n: Axis, k: Axis) -> float:
    staging = _rearranging(itemsize, m, k, A) + _rearranging(itemsize, n, k, B)
    vectors = _vectors(k.size, itemsize)
    sums = m.size * n.size * (vectors * fma + DOT) + (m.size + n.size) * vectors * VECTOR
    return sums + (staging and STAGING + staging)


def _matrix(itemsize: int, fma: float, m: Axis, n: Axis, k: Axis) -> float:
    """The library runs its vectors along whichever of n, m and k suits the matrices."""
    return MATRIX + min(
        _by_tiles(itemsize, fma, m, n, k, B),
        _by_tiles(itemsize, fma, n, m, k, A),
        _by_dots(itemsize, fma, m, n, k),
    )


def product(itemsize: int, fma: float, axes: Sequence[Axis]) -> float:
    *loops, terms, m, n, k = axes
    matrix = _matrix(itemsize, fma, m, n, k)
    if terms.size > 1:
        matrix += TERM
        loops.append(terms)
    matrices = math.prod(axis.size for axis in loops)
    return CALL + matrices * matrix + _memory(itemsize, loops, [m, n, k])


def least_product(itemsize: int, fma: float, batch: int, m: int, n: int, k: int) -> float:
    """Of dense matrices that are contiguous along whichever axis the library would like."""
    matrix = _matrix(itemsize, fma, *(Axis(size, 1, 1, 1) for size in (m, n, k)))
    size = batch * (m * k + k * n + m * n) * itemsize
    memory = size * ((size > L1_BYTES) * FROM_L2 + (size > L2_BYTES) * FROM_AFAR)
    return CALL + batch * matrix + memory
