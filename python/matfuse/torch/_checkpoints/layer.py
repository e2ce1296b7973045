"""What every format's reader is given, and what it gives back."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, Protocol

import torch

from matfuse import _native
from matfuse.torch._checkpoints.settings import lacking
from matfuse.torch._checkpoints.tensors import Tensors, join_name
from matfuse.torch._threads import on_torch_threads

WORDS = (torch.int32,)
INDICES = (torch.int32, torch.int64)
# E8M0, which a file may have as bytes. PyTorch has had the type since 2.7.
EXPONENTS = (torch.uint8, getattr(torch, "float8_e8m0fnu", torch.uint8))
_pack_codes = on_torch_threads(_native.pack_codes)


class Layer(NamedTuple):
    """One of the model's weights, and the tensors that are stored under its module's name."""

    name: str
    own_name: str  # the model's, if transformers has renamed it. Settings may have either.
    kind: type[torch.nn.Module]
    outputs: int
    inputs: int
    tensors: Tensors
    # A stack that is stored whole has its own name for "weight", and an axis before the others.
    key: str = "weight"
    stack: tuple[int, ...] = ()
    is_transposed: bool = False  # the file has its matrices as (inputs, outputs)

    def _name_of(self, tensor: str) -> str:
        return join_name(self.name, re.sub("^weight", self.key, tensor))

    def matches(self, pattern: re.Pattern[str]) -> bool:
        return bool(pattern.match(self.name) or pattern.match(self.own_name))

    def has(self, tensor: str) -> bool:
        return self._name_of(tensor) in self.tensors

    def has_words(self, tensor: str) -> bool:
        return self.has(tensor) and self.tensors.stored_type(self._name_of(tensor)) == "I32"

    def has_one_column(self, tensor: str) -> bool:
        return self.has(tensor) and self.tensors.stored_shape(self._name_of(tensor))[1:] == [1]

    def place(self, tensor: str) -> str:
        return self.tensors.place(self._name_of(tensor))

    def read(
        self, tensor: str, dtypes: Collection[torch.dtype], *shapes: Sequence[int]
    ) -> torch.Tensor:
        step = -1 if self.is_transposed else 1
        stacked = ((*self.stack, *shape[::step]) for shape in shapes)
        values = self.tensors.read(self._name_of(tensor), dtypes, *stacked)
        return values.mT if self.is_transposed and values.ndim == len(self.stack) + 2 else values

    def split(self, group_size: int, place: str) -> tuple[int, int]:
        """The size of a group, and their count. A `group_size` of -1 means all the inputs."""
        if group_size == -1 or group_size >= self.inputs:
            return self.inputs, 1
        if group_size <= 0:
            raise ValueError(f"{place}: group_size is {group_size}, but must be positive, or -1")
        if group_size % 32:
            raise lacking(place, f"a group size of {group_size}, which is no multiple of 32")
        return group_size, math.ceil(self.inputs / group_size)

    def check_order(self, tensor: str, group_size: int, unset: int | None = None) -> None:
        """`tensor` has the group of each input, or `unset` throughout."""
        groups = self.read(tensor, INDICES, (self.inputs,))
        if unset is not None and (groups == unset).all():
            return
        if (groups != torch.arange(self.inputs) // group_size).any():
            raise lacking(self.place(tensor), "reordered groups (desc_act, or actorder 'group')")


class Stored(Protocol):
    """A weight as it was read: a named tuple, each of whose tensors has a row for each output."""

    def pack(self, quantize_input: Any) -> _native.PackedWeight: ...


class Codes(NamedTuple):
    """The weight (code - zero_point) * scale."""

    codes: torch.Tensor
    scales: torch.Tensor
    zero_points: torch.Tensor | None
    bits: int
    group_size: int

    def pack(self, quantize_input: Any) -> _native.PackedWeight:
        zero_points = self.zero_points
        if zero_points is not None and (zero_points == 2 ** (self.bits - 1)).all():
            zero_points = None  # which is smaller, and faster
        return _pack_codes(
            self.codes,
            self.scales,
            zero_points,
            bits=self.bits,
            group_size=self.group_size,
            quantize_input=quantize_input,
        )


def count_words(fields: int, bits: int) -> int:
    return math.ceil(fields * bits / 32)


def split_words(words: torch.Tensor, bits: int, count: int) -> torch.Tensor:
    """Each row's first `count` fields, one to a byte. They run on from the lowest bit."""
    # The pattern repeats once a field ends where a byte does.
    period = math.lcm(bits, 8)
    stream = words.flatten().view(torch.uint8).view(len(words), -1)
    if spare := -stream.shape[1] % (period // 8):
        stream = torch.nn.functional.pad(stream, (0, spare))
    stream = stream.unflatten(1, (-1, period // 8))
    fields = stream.new_empty((*stream.shape[:2], period // bits))
    for index in range(period // bits):
        byte, shift = divmod(index * bits, 8)
        field = stream[..., byte] >> shift
        if shift + bits > 8:
            field |= stream[..., byte + 1] << (8 - shift)
        fields[..., index] = field
    return fields.bitwise_and_(2**bits - 1).flatten(1)[:, :count]
