"""GPTQ, as AutoGPTQ, GPTQModel and Optimum write it."""

from __future__ import annotations

import torch

from matfuse.torch._checkpoints.layer import WORDS, Codes, Layer, count_words, split_words
from matfuse.torch._checkpoints.settings import Settings, lacking
from matfuse.torch._checkpoints.tensors import FLOATS


class LayerSettings:
    """Each layer's settings, after GPTQModel's overrides. That tool writes AWQ's format too."""

    def __init__(self, settings: Settings) -> None:
        settings.refuse(
            {
                "is_marlin_format": "the Marlin format",
                "rotation": "rotated weights",
                "activation": "quantised activations",
                "adapter": "a checkpoint with an adapter",
            }
        )
        if (words := settings.word("pack_dtype", default="int32")) != "int32":
            raise lacking(settings.place, f"codes whose pack_dtype is {words}")
        self._settings = settings
        self._rules = []
        if dynamic := settings.part("dynamic"):
            for key in dynamic:
                pattern = dynamic.pattern(key.removeprefix("+:").removeprefix("-:"))
                self._rules.append((pattern, None if key.startswith("-:") else dynamic.part(key)))

    def of(self, layer: Layer) -> Settings:
        found = next((rule for pattern, rule in self._rules if layer.matches(pattern)), None)
        return found | self._settings if found else self._settings


class Gptq:
    markers = ("qweight",)
    can_round_inputs = True

    def __init__(self, settings: Settings) -> None:
        self._layers = LayerSettings(settings)
        self._format = settings.word("checkpoint_format", "format", default="gptq")
        if self._format not in ("gptq", "gptq_v2"):
            raise lacking(settings.place, f"GPTQ's {self._format} format")
        meta = settings.part("meta")
        self._borrows = meta is not None and "gptqmodel" in str(meta.objects).lower()

    def read(self, layer: Layer) -> Codes:
        settings = self._layers.of(layer)
        bits = settings.get(int, "bits", "wbits")
        if bits not in (2, 3, 4, 8):
            raise lacking(settings.place, f"GPTQ with {bits} bits")
        size, groups = layer.split(settings.get(int, "group_size", default=-1), settings.place)
        codes = layer.read("qweight", WORDS, (count_words(layer.inputs, bits), layer.outputs))
        scales = layer.read("scales", FLOATS, (groups, layer.outputs))
        zeros = layer.read("qzeros", WORDS, (groups, count_words(layer.outputs, bits)))
        if layer.has("g_idx") or settings.get(bool, "desc_act", default=False):
            layer.check_order("g_idx", size)
        zero_points = self._read_zero_points(zeros, bits, layer.outputs)
        return Codes(split_words(codes.T, bits, layer.inputs), scales.T, zero_points.T, bits, size)

    def _read_zero_points(self, words: torch.Tensor, bits: int, count: int) -> torch.Tensor:
        if self._format == "gptq_v2":
            return split_words(words, bits, count)
        # The first format stores each less one, so that 0 wraps round. GPTQModel subtracts from
        # whole words where no field spans two, and there a 0 has borrowed from its neighbour.
        if self._borrows and 32 % bits == 0:
            ones = sum(1 << shift for shift in range(0, 32, bits))
            return split_words((words.long() + ones).int(), bits, count)
        return (split_words(words, bits, count) + 1) & (2**bits - 1)
