"""The formats of compressed-tensors, which llm-compressor writes."""

from __future__ import annotations

import re
from typing import NamedTuple

import torch

from matfuse.torch._checkpoints.fp8 import CHANNEL, TENSOR, Block, read_block, read_scaled
from matfuse.torch._checkpoints.layer import (
    INDICES,
    WORDS,
    Codes,
    Layer,
    Stored,
    count_words,
    split_words,
)
from matfuse.torch._checkpoints.mxfp4 import read_blocks
from matfuse.torch._checkpoints.settings import Settings, lacking
from matfuse.torch._checkpoints.tensors import FLOATS

_FORMATS = ("pack-quantized", "int-quantized", "naive-quantized")
_FLOAT_FORMATS = ("float-quantized", "mxfp8-quantized", "mxfp4-pack-quantized")
_BYTES = (torch.int8,)
# The names of the integer presets. Those that round their inputs do so in each call.
_PRESET = re.compile(r"W(?P<bits>[2-8])A(4|8|16)(?P<asymmetric>_ASYM)?|INT8")
_MX_BLOCK = (1, 32)
_FLOAT_PRESETS = {
    "FP8_DYNAMIC": (8, CHANNEL),
    "FP8_BLOCK": (8, (128, 128)),
    "MXFP8": (8, _MX_BLOCK),
    "MXFP8A16": (8, _MX_BLOCK),
    "MXFP4": (4, _MX_BLOCK),
    "MXFP4A16": (4, _MX_BLOCK),
}


class _Scheme(NamedTuple):
    """How a config group of integers stores its layers."""

    place: str
    bits: int
    symmetric: bool
    per_tensor: bool
    group_size: int
    reordered: bool
    is_preset: bool = False


class _FloatScheme(NamedTuple):
    place: str
    bits: int
    block: Block

    def read(self, layer: Layer) -> Stored:
        if self.bits == 4:
            return read_blocks(layer, "weight_packed", "weight_scale")
        return read_scaled(layer, "weight_scale", [self.block], self.place)


def _check_format(format_: str, place: str) -> None:
    if format_ not in (*_FORMATS, *_FLOAT_FORMATS, "mixed-precision"):
        raise lacking(place, f"the {format_} format")


def _check_activations(group: Settings) -> None:
    """Rounding that is worked out in each call leaves nothing to load, and is ours to choose."""
    group.refuse({"output_activations": "quantised outputs"})
    inputs = group.part("input_activations")
    if inputs and not inputs.get(bool, "dynamic", default=False):
        raise lacking(inputs.place, "static activation scales")


def _read_float_scheme(weights: Settings, bits: int, strategy: str) -> _FloatScheme:
    if strategy == "block":
        block = read_block(weights, "block_structure")
    elif strategy == "group":
        block = (1, weights.get(int, "group_size"))
    else:
        block = TENSOR if strategy == "tensor" else CHANNEL
    if bits != 8 and (bits, block) != (4, _MX_BLOCK):
        raise lacking(weights.place, f"FP{bits} weights with the {strategy} strategy")
    if not weights.get(bool, "symmetric", default=True):
        raise lacking(weights.place, f"FP{bits} weights with zero points")
    return _FloatScheme(weights.place, bits, block)


def _read_scheme(group: Settings, model_format: str) -> _Scheme | _FloatScheme | None:
    weights = group.part("weights")
    if weights is None:
        _check_activations(group)
        return None
    bits = weights.get(int, "num_bits", default=8)
    format_ = group.word("format", default=model_format)
    if (kind := weights.word("type", default="int")) not in ("int", "float"):
        raise lacking(weights.place, f"{kind} weights, in the {format_} format")
    _check_format(format_, group.place)
    if not 2 <= bits <= 8:
        raise lacking(weights.place, f"codes of {bits} bits")
    _check_activations(group)
    size = weights.get(int, "group_size", default=None)
    implied = "tensor" if size is None else "channel" if size == -1 else "group"
    strategy = weights.word("strategy", default=implied)
    if strategy not in ("tensor", "channel", "group") and (kind, strategy) != ("float", "block"):
        raise lacking(weights.place, f"the {strategy} strategy")
    if kind == "float":
        return _read_float_scheme(weights, bits, strategy)
    return _Scheme(
        weights.place,
        bits,
        symmetric=weights.get(bool, "symmetric", default=True),
        per_tensor=strategy == "tensor",
        group_size=weights.get(int, "group_size") if strategy == "group" else -1,
        reordered=weights.get(object, "actorder", default=None) in (True, "group", "dynamic"),
    )


def _read_preset(name: str, place: str, model_format: str) -> _Scheme | _FloatScheme | None:
    if name.upper() == "UNQUANTIZED":
        return None
    if name.upper() in _FLOAT_PRESETS:
        return _FloatScheme(place, *_FLOAT_PRESETS[name.upper()])
    preset = _PRESET.fullmatch(name.upper())
    if preset is None:
        raise lacking(place, f"the preset {name}")
    _check_format(model_format, place)
    bits, symmetric = int(preset["bits"] or 8), not preset["asymmetric"]
    return _Scheme(
        place, bits, symmetric, per_tensor=False, group_size=128, reordered=False, is_preset=True
    )


def _unsign(values: torch.Tensor, bits: int) -> torch.Tensor:
    """Signed bytes, as packed words would hold them."""
    return values.view(torch.uint8) + 2 ** (bits - 1)


class CompressedTensors:
    markers = ("weight_packed", "weight_scale")

    def __init__(self, settings: Settings) -> None:
        settings.refuse(
            {
                "kv_cache_scheme": "a quantised KV cache",
                "transform_config": "transforms, such as Hadamard rotations",
                "moe_sparsity_config": "sparsity of experts",
            }
        )
        # Weights that are sparse, but stored with their zeros, need nothing.
        sparsity = settings.part("sparsity_config")
        if sparsity and (stored := sparsity.word("format")) != "dense":
            raise lacking(sparsity.place, f"sparsity in the {stored} format")
        groups = settings.part("config_groups")
        if groups is None:
            raise ValueError(f"{settings.place}: config_groups is missing or empty")
        self._place = groups.place
        self._schemes: dict[str, _Scheme | _FloatScheme | None] = {}
        format_ = settings.word("format", default=_FORMATS[0])
        for name in groups:
            if isinstance(groups.get(object, name, default=None), list):
                scheme = _read_preset(name, groups.place, format_)
                self._schemes |= dict.fromkeys(groups.strings(name), scheme)
            elif group := groups.part(name):
                scheme = _read_scheme(group, format_)
                self._schemes |= dict.fromkeys(group.strings("targets"), scheme)
        self.can_round_inputs = not all(
            isinstance(each, _FloatScheme) and each.bits == 8
            for each in filter(None, self._schemes.values())
        )
        self._patterns = {
            target: groups.pattern(target.removeprefix("re:"))
            for target in sorted(self._schemes)
            if target.startswith("re:")
        }

    def _find_scheme(self, layer: Layer) -> _Scheme | _FloatScheme:
        """As in compressed-tensors, a name outranks a pattern, and a pattern outranks a class."""
        patterns = [target for target, each in self._patterns.items() if layer.matches(each)]
        classes = sorted(kind.__name__ for kind in layer.kind.__mro__)
        for target in (layer.name, layer.own_name, *patterns, *classes):
            if scheme := self._schemes.get(target):
                return scheme
        raise ValueError(f"{self._place}: no group targets {layer.name}, which is quantised")

    def read(self, layer: Layer) -> Stored:
        scheme = self._find_scheme(layer)
        if isinstance(scheme, _FloatScheme):
            return scheme.read(layer)
        bits, shape = scheme.bits, (layer.outputs, layer.inputs)
        # W8A8 has a scale for each channel, and so had W8A16 in earlier releases.
        is_whole = scheme.is_preset and layer.has_one_column("weight_scale")
        size, groups = layer.split(-1 if is_whole else scheme.group_size, scheme.place)
        if layer.has("weight_g_idx"):
            layer.check_order("weight_g_idx", size, unset=-1)
        elif scheme.reordered:
            raise lacking(scheme.place, "reordered groups (actorder 'group')")
        if layer.has("weight_shape"):
            stored = tuple(layer.read("weight_shape", INDICES, (2,)).tolist())
            if stored != shape:
                place = layer.place("weight_shape")
                raise ValueError(f"{place} is {stored}, but the model's weight has shape {shape}")

        if layer.has("weight"):
            codes = _unsign(layer.read("weight", _BYTES, shape), bits)
        else:
            words = (layer.outputs, count_words(layer.inputs, bits))
            codes = split_words(layer.read("weight_packed", WORDS, words), bits, layer.inputs)

        full = (layer.outputs, groups)
        shapes = [(1,), (), (1, 1)] if scheme.per_tensor else [full]
        scales = layer.read("weight_scale", FLOATS, *shapes).expand(full)
        if scheme.symmetric and not layer.has("weight_zero_point"):
            return Codes(codes, scales, None, bits, size)
        # Beside packed codes they are mostly packed too, but along the outputs.
        if layer.has_words("weight_zero_point"):
            zeros = layer.read(
                "weight_zero_point", WORDS, (count_words(layer.outputs, bits), groups)
            )
            zero_points = split_words(zeros.T, bits, layer.outputs).T
        else:
            zeros = layer.read("weight_zero_point", _BYTES, *shapes).expand(full)
            zero_points = zeros.bfloat16() + 2 ** (bits - 1)  # which is exact up to 256
        return Codes(codes, scales, zero_points, bits, size)
