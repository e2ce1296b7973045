"""A plan as the extension takes it. einsum.c has the same records."""

import enum
import functools
import math
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from matfuse._exchange import MAX_RANK, is_instance, view_as

MAX_ELEMENTS = 2**56


class Layout(NamedTuple):
    dtype: str
    shape: Sequence[int]
    strides: Sequence[int]  # in elements, as are all strides here

    @classmethod
    def read(cls, data: bytes) -> "Layout":
        name, *numbers = struct.unpack(f"16s{len(data) // 8 - 2}q", data)
        return cls(name.rstrip(b"\0").decode(), tuple(numbers[::2]), numbers[1::2])

    def write(self) -> bytes:
        return _record(self.dtype, *zip(self.shape, self.strides, strict=True))


class Operation(enum.IntEnum):
    ZEROS = 0
    ONES = 1
    COPY = 2
    COPY_TO_PARTS = 3  # whose out is reals, which its axes step through as complex numbers
    COPY_FROM_PARTS = 4  # whose source is
    MULTIPLY = 5
    PRODUCT = 6
    PRODUCT_OF_TRUTHS = 7  # whose sums stop at 1


class Axis(NamedTuple):
    """A size, and the strides of a step's three tensors."""

    size: int
    out: int
    a: int = 0
    b: int = 0


class Step(NamedTuple):
    operation: Operation
    sources: Sequence["Tensor"]
    axes: Sequence[Axis]  # a product's are its batch, and then its terms, m, n and k


class Tensor(NamedTuple):
    """An operand, or the dense result of a step."""

    dtype: str
    strides: dict[str, int]  # by label
    elements: int
    origin: int | Step  # an operand's index
    cost: float = 0  # of all the steps that lead to it


class Program(NamedTuple):
    steps: tuple[bytes, ...]  # the last one fills the result
    result: bytes  # its layout
    finish: Callable[[Any], Any] | None


def check_size(name: str, shape: Sequence[int]) -> None:
    if min(shape, default=0) < 0 or math.prod(filter(None, shape)) > MAX_ELEMENTS:
        raise ValueError(f"{name} has shape {tuple(shape)}, but may have 0 to 2^56 elements")


def _record(dtype: str, *rows: Sequence[int]) -> bytes:
    numbers = [number for row in rows for number in row]
    return struct.pack(f"16s{len(numbers)}q", dtype.encode(), *numbers)


def _write_steps(result: Tensor, operand_count: int) -> tuple[bytes, ...]:
    tensors = [result]
    for tensor in tensors:  # which grows, so that each tensor comes before its sources
        if isinstance(tensor.origin, Step):
            tensors += tensor.origin.sources
    buffers: dict[int, int] = {}
    steps: list[bytes] = []
    for tensor in reversed(tensors):
        if isinstance(step := tensor.origin, int):
            buffers[id(tensor)] = step
            continue
        check_size("a partial result", [tensor.elements])
        sources = [buffers[id(source)] for source in step.sources]
        head = (tensor.elements, step.operation, len(sources), *[*sources, 0, 0][:2])
        buffers[id(tensor)] = operand_count + len(steps)
        steps.append(_record(tensor.dtype, head, [len(step.axes)], *step.axes))
    return tuple(steps)


def _finish(layout: Layout, made: Any) -> Any:
    if layout.dtype == "bool":
        made = view_as(made, "bool")
    if len(layout.shape) <= MAX_RANK:
        return made
    if is_instance(made, "torch", "Tensor"):
        return made.as_strided(layout.shape, layout.strides)
    order = sorted(range(len(layout.shape)), key=lambda axis: -layout.strides[axis])
    made = made.reshape([layout.shape[axis] for axis in order])
    return made.transpose([order.index(axis) for axis in range(len(order))])


def write(result: Tensor | None, layout: Layout, operand_count: int) -> Program:
    """`result` is None if it is empty. The library makes bools as bytes, and many axes as one."""
    made = layout._replace(dtype="uint8") if layout.dtype == "bool" else layout
    if len(layout.shape) > MAX_RANK:
        made = Layout(made.dtype, [math.prod(layout.shape)], [1])
    steps = () if result is None else _write_steps(result, operand_count)
    finish = None if made is layout else functools.partial(_finish, layout)
    return Program(steps, made.write(), finish)
