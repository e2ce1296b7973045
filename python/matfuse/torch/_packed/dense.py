"""The matrix, or stack, that a packed weight seems to be, and which views a product can take."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch

Rows = tuple[int, int]  # the first, and the one after the last


class View(NamedTuple):
    shape: Sequence[int]
    strides: Sequence[int]
    offset: int
    dtype: torch.dtype

    @classmethod
    def of(cls, tensor: torch.Tensor) -> View:
        return cls(tuple(tensor.shape), tensor.stride(), tensor.storage_offset(), tensor.dtype)

    @property
    def mT(self) -> View:  # noqa: N802
        shape, strides = ((*each[:-2], *each[:-3:-1]) for each in (self.shape, self.strides))
        return View(shape, strides, self.offset, self.dtype)


class Dense(NamedTuple):
    """It is contiguous. Its rows are its outputs, whichever way it lies."""

    out_features: int
    in_features: int
    parts: int
    dtype: torch.dtype
    is_transposed: bool  # it is (in_features, out_features), as a Conv1D's weight is
    groups: int = 0  # if it is a stack of such matrices, whose rows are counted straight through

    @property
    def whole(self) -> View:
        rows, columns = (self.out_features, self.in_features)[:: -1 if self.is_transposed else 1]
        if self.groups:
            return View((self.groups, rows, columns), (rows * columns, columns, 1), 0, self.dtype)
        return View((rows, columns), (columns, 1), 0, self.dtype)

    @property
    def as_factors(self) -> View:
        """The whole, as (groups, inputs, outputs)."""
        return self.whole if self.is_transposed else self.whole.mT

    def rows_as_weight(self, view: View) -> Rows | None:
        """The rows of a view that is (outputs, inputs), if they are whole parts of one matrix."""
        steps = (1, self.out_features) if self.is_transposed else (self.in_features, 1)
        if (view.dtype, *view.shape[1:], *view.strides) != (self.dtype, self.in_features, *steps):
            return None
        group, offset = divmod(view.offset, self.out_features * self.in_features)
        start, rest = divmod(offset, steps[0])
        stop, height = start + view.shape[0], self.out_features // self.parts
        if rest or start % height or stop % height or not start < stop <= self.out_features:
            return None
        return group * self.out_features + start, group * self.out_features + stop

    def rows_as_factor(self, view: View) -> Rows | None:
        """The same of one that is (inputs, outputs), or is a batch that repeats such a matrix."""
        if any(view.strides[:-2]):
            return None
        turned = View(view.shape[:-3:-1], view.strides[:-3:-1], view.offset, view.dtype)
        return self.rows_as_weight(turned)

    def rows_touched(self, view: View) -> Rows:
        """Enough rows to hold a view, so that to read one does not unpack them all."""
        if view.dtype != self.dtype or not all(view.shape):
            return 0, self.out_features * (self.groups or 1)
        reach = sum((size - 1) * step for size, step in zip(view.shape, view.strides, strict=True))
        rows = self.out_features if self.is_transposed else 1  # which lie together in memory
        size = rows * self.in_features
        return view.offset // size * rows, ((view.offset + reach) // size + 1) * rows
