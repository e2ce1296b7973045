"""MXFP4, as gpt-oss has it: codes of 4 bits, and a power of two for each 32."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from matfuse import _native
from matfuse.torch._checkpoints.layer import EXPONENTS, Layer
from matfuse.torch._checkpoints.settings import Settings, lacking
from matfuse.torch._threads import on_torch_threads

_BLOCK = 32
_NAN = 255  # of E8M0. GGUF takes it for a number.
_pack_blocks = on_torch_threads(_native.pack_blocks)


class Blocks(NamedTuple):
    """GGUF's, with a row of bytes for each output."""

    blocks: torch.Tensor

    def pack(self, quantize_input: Any) -> _native.PackedWeight:
        return _pack_blocks(self.blocks, "mxfp4", quantize_input=quantize_input)


def read_blocks(layer: Layer, codes_name: str, scales_name: str) -> Blocks:
    """A byte of the file has two neighbours. One of GGUF's has codes that are 16 apart."""
    count, rest = divmod(layer.inputs, _BLOCK)
    if rest:
        raise lacking(
            layer.place(codes_name), f"MXFP4 with {layer.inputs} inputs, a part of a block"
        )
    shapes = (layer.outputs, count, _BLOCK // 2), (layer.outputs, layer.inputs // 2)
    codes = layer.read(codes_name, (torch.uint8,), *shapes)
    scales = layer.read(scales_name, EXPONENTS, (layer.outputs, count)).view(torch.uint8)
    if (scales == _NAN).any():
        raise ValueError(f"{layer.place(scales_name)} has a {_NAN}, which is NaN")
    first, second = codes.view(*scales.shape, _BLOCK // 2).chunk(2, -1)
    blocks = scales.new_empty((*scales.shape, 1 + _BLOCK // 2))
    blocks[..., 0] = scales
    blocks[..., 1::2] = first & 0x0F | second << 4
    blocks[..., 2::2] = first >> 4 | second & 0xF0
    return Blocks(blocks.flatten(-2))


class Mxfp4:
    markers = ("{}_blocks",)
    can_round_inputs = True

    def __init__(self, settings: Settings) -> None:
        """The tensors' names say which layers are quantised, and there is no other setting."""

    def read(self, layer: Layer) -> Blocks:
        return read_blocks(layer, "weight_blocks", "weight_scales")
