"""AWQ's GEMM format, as AutoAWQ and GPTQModel write it."""

from __future__ import annotations

import torch

from matfuse.torch._checkpoints.gptq import LayerSettings
from matfuse.torch._checkpoints.layer import WORDS, Codes, Layer, count_words
from matfuse.torch._checkpoints.settings import Settings, lacking
from matfuse.torch._checkpoints.tensors import FLOATS

# The output that each of a word's fields belongs to, from the lowest.
_ORDER = (0, 2, 4, 6, 1, 3, 5, 7)


def _split_outputs(words: torch.Tensor, count: int) -> torch.Tensor:
    """A row of bytes for each output, from a column of words for each eight."""
    words = words.T.contiguous()
    fields = torch.empty(len(words), len(_ORDER), words.shape[1], dtype=torch.uint8)
    for index, output in enumerate(_ORDER):
        fields[:, output] = (words >> 4 * index) & 15
    return fields.flatten(0, 1)[:count]


class Awq:
    markers = ("qweight",)
    can_round_inputs = True

    def __init__(self, settings: Settings) -> None:
        self._layers = LayerSettings(settings)
        version = settings.word("version", "checkpoint_format", "format", default="gemm")
        if version != "gemm":
            raise lacking(settings.place, f"AWQ's {version} format")
        if settings.word("backend", default="") == "llm-awq":
            raise lacking(settings.place, "AWQ's llm-awq format")

    def read(self, layer: Layer) -> Codes:
        settings = self._layers.of(layer)
        if (bits := settings.get(int, "bits", "w_bit", default=4)) != 4:
            raise lacking(settings.place, f"AWQ with {bits} bits")
        group_size = settings.get(int, "group_size", "q_group_size", default=128)
        size, groups = layer.split(group_size, settings.place)
        words = count_words(layer.outputs, bits)
        codes = _split_outputs(layer.read("qweight", WORDS, (layer.inputs, words)), layer.outputs)
        zero_points = _split_outputs(layer.read("qzeros", WORDS, (groups, words)), layer.outputs)
        scales = layer.read("scales", FLOATS, (groups, layer.outputs))
        return Codes(codes, scales.T, zero_points, bits, size)
