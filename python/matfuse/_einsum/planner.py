"""The ways to copy, multiply and sum labelled tensors in calls of the library.

A *run* is labels, outermost first, that one stride steps through, so they can be one axis. A pair's
product takes a run for each of m, n and k, and a second summed run as its terms. All other labels
are its batch, along which a factor may be broadcast. So only a third summed run forces a copy,
though a copy may pay for itself sooner.
"""

import itertools
import math
from collections.abc import Container, Iterable, Iterator

from matfuse._einsum import costs
from matfuse._einsum.program import Axis, Operation, Step, Tensor
from matfuse._exchange import numpy_dtype

Strides = dict[str, int]

FP8 = ("float8_e4m3fn", "float8_e5m2")
NARROW = ("float16", "bfloat16", *FP8)
FLOATS = ("float16", "bfloat16", "float32", "float64")
PARTS = {"complex64": "float32", "complex128": "float64"}
MOST_ONES = 4096  # a longer run is summed in two steps, so that its vector of ones stays in L1
FIRST_SPARE_LABEL = 0x1000


def in_memory_order(labels: Iterable[str], strides: Strides) -> str:
    """A broadcast axis counts as outermost."""
    return "".join(sorted(labels, key=lambda label: -abs(strides.get(label) or math.inf)))


def without(labels: Iterable[str], others: Container[str]) -> str:
    return "".join([label for label in labels if label not in others])


class Planner:
    """For one equation, whose labels all have sizes above 1.

    Where `order` may be None, it is the labels of the final result if the step makes that. One of
    the ways then lays them out in that order.
    """

    def __init__(self, sizes: dict[str, int], dtype: str) -> None:
        self.sizes = dict(sizes)
        self.operation = Operation.PRODUCT_OF_TRUTHS if dtype == "bool" else Operation.PRODUCT
        self.dtype = "uint8" if dtype == "bool" else dtype  # of the final result
        self.wide = "float32" if dtype in NARROW else self.dtype  # of partial results
        self.itemsize = numpy_dtype(self.dtype).itemsize
        self.fma = costs.multiply_add(self.itemsize, dtype.startswith("complex"))

    def count(self, labels: Iterable[str]) -> int:
        return math.prod(map(self.sizes.__getitem__, labels))

    def dense(self, labels: str) -> Strides:
        strides, stride = {}, 1
        for label in reversed(labels):
            strides[label] = stride
            stride *= self.sizes[label]
        return strides

    def runs(self, labels: str, *tensors: Strides) -> list[str]:
        """Joins the neighbours that make a run in each of the tensors."""
        runs = list(labels[:1])
        for outer, inner in itertools.pairwise(labels):
            size = self.sizes[inner]
            if all(x.get(outer, 0) == x.get(inner, 0) * size for x in tensors):
                runs[-1] += inner
            else:
                runs.append(inner)
        return runs

    def axis(self, run: str, *tensors: Strides) -> Axis:
        return Axis(self.count(run), *[x.get(run[-1:], 0) for x in tensors])

    def pointwise(self, operation: Operation, dtype: str, order: str, *sources: Tensor) -> Tensor:
        tensors = [self.dense(order), *[x.strides for x in sources]]
        axes = [self.axis(run, *tensors) for run in self.runs(order, *tensors)]
        cost = costs.pointwise(self.itemsize, axes) + sum(x.cost for x in sources)
        return Tensor(dtype, tensors[0], self.count(order), Step(operation, sources, axes), cost)

    def cast(self, x: Tensor, dtype: str) -> Tensor:
        """What is broadcast stays so."""
        if x.dtype == dtype:
            return x
        order = in_memory_order(filter(x.strides.get, x.strides), x.strides)
        copy = self.pointwise(Operation.COPY, dtype, order, x)
        return copy._replace(strides=dict.fromkeys(x.strides, 0) | copy.strides)

    def finish(self, x: Tensor) -> Tensor:
        """The result is never an operand's memory."""
        if x.dtype == self.dtype and isinstance(x.origin, Step):
            return x
        return self.pointwise(Operation.COPY, self.dtype, in_memory_order(x.strides, x.strides), x)

    def contract(
        self, a: Tensor, b: Tensor, kept: Container[str], order: str | None, best: float = math.inf
    ) -> list[Tensor]:
        """Ways to multiply a pair, and to sum the labels of both that are not `kept`.

        There may be none if `best`, the cost of a way that is known, is hard to beat.
        """
        if a.elements < b.elements:
            a, b = b, a
        summed = "".join(label for label in a.strides if label in b.strides and label not in kept)
        if not summed:
            return self.multiply(a, b, order)
        ways = self.products(a, b, summed, order, best)
        # If the matrices are only vectors, and run across memory, two plain passes may be faster.
        passes = costs.NEGLIGIBLE + 2 * costs.least_copy(self.itemsize, a.elements)
        best = min([best, *(way.cost for way in ways)])
        if not without(b.strides, a.strides) and a.cost + b.cost + passes < best:
            ways.append(self.sum_all_but(self.multiply(a, b, None)[0], kept))
        return ways

    def multiply(self, a: Tensor, b: Tensor, order: str | None) -> list[Tensor]:
        """`a` is the larger. The library widens floats as it reads them."""
        is_wide = order is None or self.wide in (a.dtype, b.dtype)
        factor = self.wide if is_wide else self.dtype
        a = a if a.dtype in FLOATS else self.cast(a, factor)
        b = self.cast(b, factor)
        dtype = self.wide if order is None else self.dtype
        ours, theirs = (in_memory_order(x.strides, x.strides) for x in (a, b))
        theirs = without(theirs, ours)
        orders = dict.fromkeys([order or ours + theirs, ours + theirs, theirs + ours])
        return [self.pointwise(Operation.MULTIPLY, dtype, each, a, b) for each in orders]

    def products(
        self, a: Tensor, b: Tensor, summed: str, order: str | None, best: float
    ) -> list[Tensor]:
        """`a` is the larger. A copy is tried only if an ideal product could then repay it."""
        factor = self.wide if self.wide in (a.dtype, b.dtype) else self.dtype
        # A product's FP8 result would saturate, which a cast's does not.
        dtype = self.wide if order is None or factor in FP8 else factor
        depth = self.count(summed)
        would_wrap = self.operation == Operation.PRODUCT_OF_TRUTHS and depth >= 2**31
        sums = "float32" if would_wrap else dtype

        shared = self.count(label for label in a.strides if label in b.strides)
        m, n = (self.count(x.strides) // shared for x in (a, b))
        ideal = costs.least_product(self.itemsize, self.fma, shared // depth, m, n, depth)
        ideal += costs.NEGLIGIBLE
        ways: list[Tensor] = []
        for copies_a, copies_b in itertools.product((False, True), repeat=2):
            copied = copies_a * a.elements + copies_b * b.elements
            if a.cost + b.cost + costs.least_copy(self.itemsize, copied) + ideal >= best:
                continue
            inner = in_memory_order(summed, (b if copies_a and not copies_b else a).strides)
            lefts = self.as_matrices(a, b, inner, factor) if copies_a else [self.cast(a, factor)]
            rights = self.as_matrices(b, a, inner, factor) if copies_b else [self.cast(b, factor)]
            for left, right in itertools.product(lefts, rights):
                if left.cost + right.cost + ideal < best:
                    ways += self.in_place(left, right, inner, sums, order)
                    best = min([best, *(way.cost for way in ways)])
        return [self.cast(way, dtype) for way in ways]

    def as_matrices(self, x: Tensor, other: Tensor, inner: str, dtype: str) -> list[Tensor]:
        """Copies of a factor as a dense batch of matrices, which lie either way round."""
        own = in_memory_order(without(x.strides, other.strides), x.strides)
        batch = without(x.strides, own + inner)
        orders = dict.fromkeys(
            in_memory_order(batch, leader.strides) + matrix
            for leader in (x, other)
            for matrix in (own + inner, inner + own)
        )
        return [
            self.pointwise(Operation.COPY, dtype, order, x)
            for order in orders
            if x.strides != self.dense(order)
        ]

    def likely_runs(self, labels: str, *tensors: Strides) -> Iterable[str]:
        """The longest, and the innermost."""
        runs = self.runs(labels, *tensors) or [""]
        return dict.fromkeys([max(runs, key=self.count), runs[-1]])

    def in_place(
        self, a: Tensor, b: Tensor, inner: str, dtype: str, order: str | None
    ) -> Iterator[Tensor]:
        """The products that read both factors where they lie."""
        depths = self.runs(inner, a.strides, b.strides)
        if len(depths) > 2:
            return
        for k, terms in itertools.permutations([*depths, ""][:2]):
            if k:
                yield from self.laid_out(a, b, terms, k, dtype, order)

    def laid_out(
        self, a: Tensor, b: Tensor, terms: str, k: str, dtype: str, order: str | None
    ) -> Iterator[Tensor]:
        """The same for one choice of summed runs."""
        rows = in_memory_order(without(a.strides, b.strides), a.strides)
        columns = in_memory_order(without(b.strides, a.strides), b.strides)
        kept = in_memory_order(without(a.strides, terms + k), a.strides) + columns
        choices: dict[tuple[str, str, str], None] = {}
        for m in self.likely_runs(rows, a.strides):
            for n in self.likely_runs(columns, b.strides):
                batch = without(kept, m + n)
                choices[batch + m + n, m, n] = choices[batch + n + m, m, n] = None
        if order is not None:
            out = self.dense(order)
            for m in self.likely_runs(rows, a.strides, out):
                for n in self.likely_runs(columns, b.strides, out):
                    choices[order, m, n] = None
        for labels, m, n in choices:
            # The library's vectors run along n.
            if m and labels.endswith(m):
                yield self.product(b, a, kept, (terms, n, m, k), dtype, labels)
            else:
                yield self.product(a, b, kept, (terms, m, n, k), dtype, labels)

    def product(
        self, a: Tensor, b: Tensor, loops: str, last: tuple[str, ...], dtype: str, order: str
    ) -> Tensor:
        """`last` is the runs for the terms, m, n and k. The batch has the order of `loops`."""
        tensors = (self.dense(order), a.strides, b.strides)
        batch = self.runs(without(loops, "".join(last)), *tensors)
        axes = [self.axis(run, *tensors) for run in (*batch, *last)]
        cost = a.cost + b.cost + costs.product(self.itemsize, self.fma, axes)
        step = Step(self.operation, (a, b), axes)
        return Tensor(dtype, tensors[0], self.count(order), step, cost)

    def sum_all_but(self, x: Tensor, kept: Container[str]) -> Tensor:
        """Each run of the other labels is summed by a product with ones, the longest first."""
        if self.dtype in PARTS and without(x.strides, kept):
            return self.sum_parts(x, kept)
        while labels := without(x.strides, kept):
            run = max(self.runs(in_memory_order(labels, x.strides), x.strides), key=self.count)
            if self.count(run) > MOST_ONES:
                x, run = self.split(x, run)
            factor = self.wide if x.dtype == self.wide else self.dtype
            ones = self.pointwise(Operation.ONES, factor, run)
            x = min(self.products(x, ones, run, None, math.inf), key=lambda way: way.cost)
        return x

    def sum_parts(self, x: Tensor, kept: Container[str]) -> Tensor:
        """The same as reals, since a complex one would turn an infinity's other part to NaN."""
        part = chr(FIRST_SPARE_LABEL + len(self.sizes))
        reals = Planner(self.sizes | {part: 2}, PARTS[self.dtype])
        order = in_memory_order(x.strides, x.strides)
        left = "".join(label for label in order if label in kept)
        x = self.pointwise(Operation.COPY_TO_PARTS, reals.dtype, order, x)
        x = x._replace(strides=reals.dense(order + part), elements=2 * x.elements)
        x = reals.sum_all_but(x, left + part)
        if x.strides != reals.dense(left + part):
            x = reals.pointwise(Operation.COPY, reals.dtype, left + part, x)
        x = x._replace(strides=self.dense(left))
        return self.pointwise(Operation.COPY_FROM_PARTS, self.dtype, left, x)

    def split(self, x: Tensor, run: str) -> tuple[Tensor, str]:
        """Gives a run two new labels, and the inner of those, if its length has a useful factor."""
        length = self.count(run)
        size = next((size for size in range(MOST_ONES, 15, -1) if length % size == 0), None)
        if size is None:
            return x, run
        outer, inner = (chr(FIRST_SPARE_LABEL + len(self.sizes) + i) for i in range(2))
        self.sizes |= {outer: length // size, inner: size}
        stride = x.strides[run[-1]]
        strides = {label: step for label, step in x.strides.items() if label not in run}
        return x._replace(strides=strides | {outer: stride * size, inner: stride}), inner
