"""Random arrays for the property tests."""

import numpy as np
from hypothesis import strategies as st

SIZES = st.sampled_from([1, 2, 3, 4, 5, 7, 8, 13, 16, 17, 33, 70, 0])
DEPTHS = SIZES | st.sampled_from([129, 600])
SEEDS = st.integers(0, 2**32)


def shapes_of(draw, *patterns):
    sizes = {"b": draw(st.integers(0, 4)), "m": draw(SIZES), "n": draw(SIZES), "k": draw(DEPTHS)}
    return [tuple(sizes[letter] for letter in pattern) for pattern in patterns]


class Arrays:
    """Makes arrays with random values and layouts."""

    def __init__(self, seed, dtype):
        self.random = np.random.default_rng(seed)
        self.dtype = np.dtype(dtype)

    def blank(self, shape):
        """NaNs (or 99s), amid more, with the axes in any order, direction and spacing."""
        plain = self.random.random() < 0.3
        order = np.arange(len(shape)) if plain else self.random.permutation(len(shape))
        steps = [1 if plain else self.random.choice([1, 1, 1, 2, -1, -2]) for _ in shape]
        sizes = [shape[axis] * abs(steps[axis]) for axis in order]
        whole = np.full(sizes, 99 if self.dtype.kind in "iu" else np.nan, self.dtype).transpose(
            np.argsort(order)
        )
        return whole[(*(slice(None, None, step) for step in steps), ...)]

    def filled(self, shape):
        array = self.blank(shape)
        if self.dtype.kind in "iu":
            limits = np.iinfo(self.dtype)
            array[...] = self.random.integers(limits.min, limits.max, shape, self.dtype, True)
        else:
            array[...] = self.random.standard_normal(shape)
        if self.dtype.kind == "c":
            array.imag = self.random.standard_normal(shape)
        return array

    def stretchable(self, shape):
        return [min(size, 1) if self.random.random() < 0.3 else size for size in shape]

    def factor(self, shape):
        if self.random.random() < 0.15:
            return np.broadcast_to(self.filled(self.stretchable(shape)), shape)
        return self.filled(shape)

    def term(self, shape):
        """An array that broadcasts to the shape."""
        return self.filled(self.stretchable(shape)[self.random.integers(len(shape) + 1) :])

    def call(self, operator, shape, *arguments, **options):
        out = self.blank(shape) if self.random.random() < 0.5 else None
        result = operator(*arguments, out=out, **options)
        assert result.flags.c_contiguous if out is None else result is out
        assert result.dtype == self.dtype
        return result
