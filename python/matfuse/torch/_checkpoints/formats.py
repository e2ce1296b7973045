"""The formats, and which of them a folder has."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from matfuse.torch._checkpoints.awq import Awq
from matfuse.torch._checkpoints.compressed import CompressedTensors
from matfuse.torch._checkpoints.fp8 import Fp8
from matfuse.torch._checkpoints.gptq import Gptq
from matfuse.torch._checkpoints.layer import Layer, Stored
from matfuse.torch._checkpoints.mxfp4 import Mxfp4
from matfuse.torch._checkpoints.settings import Settings, lacking


class Format(Protocol):
    """It is made from the settings, and refuses there what it can."""

    can_round_inputs: bool  # whether any of its layers can, as FP8 ones cannot

    @property
    def markers(self) -> tuple[str, ...]:
        """A layer is quantised if one of these is among its tensors.

        {} stands for "weight", or for the name of a stack of experts that is stored whole.
        """

    def read(self, layer: Layer) -> Stored: ...


# By quant_method.
FORMATS: dict[str, Callable[[Settings], Format]] = {
    "gptq": Gptq,
    "awq": Awq,
    "compressed-tensors": CompressedTensors,
    "fp8": Fp8,
    "mxfp8": Fp8,
    "mxfp4": Mxfp4,
}
# The tools' own files, with the method that each implies.
_OWN_FILES = {"quantize_config.json": "gptq", "quant_config.json": "awq"}
# Where config.json has the settings.
CONFIG_KEYS = ("quantization_config", "compression_config")


def _read_config(path: Path) -> Settings | None:
    """A model that also sees or hears may have the settings with those of its language model."""
    config = Settings.read(path)
    text = config.part("text_config")
    return config.part(*CONFIG_KEYS) or (text.part(*CONFIG_KEYS) if text else None)


def find_format(folder: Path) -> Format:
    config = folder / "config.json"
    found = []
    if config.exists() and (outer := _read_config(config)):
        # Early releases of compressed-tensors kept all but the sparsity one level down.
        found += [outer.part("quantization_config"), outer]
    own = [name for name in _OWN_FILES if (folder / name).exists()]
    found += [Settings.read(folder / name) for name in own]
    if not any(found):
        raise ValueError(
            f"{folder} is no quantised checkpoint: it has no config.json with a "
            f"quantization_config, and no {' or '.join(_OWN_FILES)}"
        )
    settings = functools.reduce(operator.or_, filter(None, found))
    implied = {"default": _OWN_FILES[own[0]]} if own else {}
    method = settings.word("quant_method", "method", **implied)
    if method not in FORMATS:
        raise lacking(settings.place, f"the method {method!r}, only {', '.join(FORMATS)}")
    return FORMATS[method](settings)
