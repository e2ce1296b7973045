"""FP8 weights with a scale for each block, as DeepSeek and Qwen publish them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from matfuse import _native
from matfuse.torch._checkpoints.layer import EXPONENTS, Layer
from matfuse.torch._checkpoints.settings import Settings, lacking
from matfuse.torch._checkpoints.tensors import FLOATS
from matfuse.torch._threads import on_torch_threads

Block = tuple[int, int]  # the outputs and the inputs that share a scale; -1 means all
TENSOR, CHANNEL = (-1, -1), (1, -1)
_FP8 = (torch.float8_e4m3fn, torch.float8_e5m2)
_pack_scaled = on_torch_threads(_native.pack_scaled)


class Scaled(NamedTuple):
    """Each output has its own row of scales, so two weights can be joined at any row."""

    weight: torch.Tensor
    scales: torch.Tensor

    def pack(self, quantize_input: Any) -> _native.PackedWeight:
        return _pack_scaled(self.weight, self.scales)


def read_block(settings: Settings, key: str) -> Block:
    block = settings.get(list, key)
    are_sizes = (type(each) in (int, float) and each > 0 and each % 1 == 0 for each in block)
    if len(block) != 2 or not all(are_sizes):
        raise ValueError(f"{settings.place}: {key} is {block}, but must be two positive integers")
    return int(block[0]), int(block[1])


def read_scaled(layer: Layer, name: str, blocks: Sequence[Block], place: str) -> Scaled:
    """`name` is that of the scales, whose shape tells which of the blocks they have."""
    weight = layer.read("weight", _FP8, (layer.outputs, layer.inputs))
    sizes: dict[tuple[int, ...], Block] = {}
    for height, width in blocks:
        rows, (inputs, count) = layer.outputs if height == -1 else height, layer.split(width, place)
        sizes[math.ceil(layer.outputs / rows), count] = rows, inputs
    if (1, 1) in sizes:
        sizes[()] = sizes[1,] = sizes[1, 1]
    scales = layer.read(name, FLOATS + EXPONENTS, *sizes)
    height, width = sizes[scales.shape[len(layer.stack) :]]
    scales = scales.view(torch.uint8) if scales.dtype in EXPONENTS else scales.float()
    scales = scales.reshape(*layer.stack, math.ceil(layer.outputs / height), -1)
    # The widest that pack_scaled() takes.
    step = width if width == layer.inputs else 32 if width % 128 else 128
    down, across = torch.arange(layer.outputs), torch.arange(0, layer.inputs, step)
    return Scaled(weight, scales[..., down[:, None] // height, across // width])


class Fp8:
    markers = ("{}_scale_inv", "{}_scale")  # which both multiply the weight
    can_round_inputs = False

    def __init__(self, settings: Settings) -> None:
        self._place = settings.place
        if settings.word("activation_scheme", default="dynamic") != "dynamic":
            raise lacking(settings.place, "static activation scales")
        if (experts := settings.word("expert_dtype", default="fp8")) != "fp8":
            raise lacking(settings.place, f"{experts} experts in an FP8 checkpoint")
        self._blocks = [(128, 128), (1, 32), CHANNEL, TENSOR]
        if settings.get(list, "weight_block_size", default=None) is not None:
            self._blocks = [read_block(settings, "weight_block_size")]

    def read(self, layer: Layer) -> Scaled:
        name = "weight_scale_inv" if layer.has("weight_scale_inv") else "weight_scale"
        return read_scaled(layer, name, self._blocks, self._place)
