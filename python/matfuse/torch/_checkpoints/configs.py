"""The settings that a model of transformers keeps beside its tensors."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch

from matfuse.torch._checkpoints.formats import CONFIG_KEYS
from matfuse.torch._checkpoints.settings import Settings


def read_generation_config(model: Any, folder: Path) -> Any:
    """The folder's, or None. It has the tokens that end a chat model's turn."""
    path = folder / "generation_config.json"
    if not (hasattr(model, "can_generate") and model.can_generate() and path.exists()):
        return None
    (values,) = Settings.read(path).objects.values()
    try:
        return model.generation_config.from_dict(values)
    except (AttributeError, TypeError, ValueError) as error:
        raise ValueError(f"{path}: {error}") from None


def update_configs(model: torch.nn.Module, generation_config: Any) -> None:
    if generation_config is not None:
        model.generation_config = generation_config
    # Or save_pretrained() would label a converted model's state with the checkpoint's format.
    for module in model.modules():
        for key in CONFIG_KEYS:
            getattr(getattr(module, "config", None), "__dict__", {}).pop(key, None)
