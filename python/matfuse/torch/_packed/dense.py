"""The matrix that a packed weight seems to be, and which views of it a product can take."""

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
        return cls(tensor.shape, tensor.stride(), tensor.storage_offset(), tensor.dtype)


class Dense(NamedTuple):
    """It is contiguous. Its rows are its outputs, whichever way it lies."""

    out_features: int
    in_features: int
    parts: int
    dtype: torch.dtype
    is_transposed: bool  # it is (in_features, out_features), as a Conv1D's weight is

    @property
    def whole(self) -> View:
        shape = (self.out_features, self.in_features)[:: -1 if self.is_transposed else 1]
        return View(shape, (shape[1], 1), 0, self.dtype)

    def rows_as_weight(self, view: View) -> Rows | None:
        """The rows of a view that is (outputs, inputs), if they are whole parts."""
        steps = (1, self.out_features) if self.is_transposed else (self.in_features, 1)
        if (view.dtype, *view.shape[1:], *view.strides) != (self.dtype, self.in_features, *steps):
            return None
        start, rest = divmod(view.offset, steps[0])
        stop, height = start + view.shape[0], self.out_features // self.parts
        is_whole = not (rest or start % height or stop % height)
        return (start, stop) if is_whole and start < stop <= self.out_features else None

    def rows_as_factor(self, view: View) -> Rows | None:
        """The same of one that is (inputs, outputs), or is a batch that repeats such a matrix."""
        if any(view.strides[:-2]):
            return None
        turned = view._replace(shape=view.shape[:-3:-1], strides=view.strides[:-3:-1])
        return self.rows_as_weight(turned)

    def rows_touched(self, view: View) -> Rows:
        """Enough rows to hold a view, so that to read one does not unpack them all."""
        if self.is_transposed or view.dtype != self.dtype or not all(view.shape):
            return 0, self.out_features
        reach = sum((size - 1) * step for size, step in zip(view.shape, view.strides, strict=True))
        return view.offset // self.in_features, (view.offset + reach) // self.in_features + 1
