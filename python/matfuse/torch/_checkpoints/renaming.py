"""Where a checkpoint's names differ from the model's, in the ways that from_pretrained allows."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any

import torch

from matfuse.torch._checkpoints.experts import owner_of


def _path_of(name: str) -> str:
    return name.rpartition(".")[0]


def _modernize(model: torch.nn.Module, paths: Collection[str]) -> dict[str, str]:
    """transformers 5 renamed some models' modules, such as LLaVA's. Files have the old names.

    Gives the name that each path's weight has today.
    """
    names = {path: f"{path}.weight".lstrip(".") for path in paths}
    if names and hasattr(model, "all_tied_weights_keys"):  # which came with version 5
        from transformers.conversion_mapping import get_model_conversion_mapping
        from transformers.core_model_loading import WeightRenaming

        for rule in get_model_conversion_mapping(model):
            if isinstance(rule, WeightRenaming):
                names = {path: rule.rename_source_key(name)[0] for path, name in names.items()}
    return names


def find_stored_paths(
    model: torch.nn.Module, own: Iterable[str], stored: Iterable[str]
) -> dict[str, str]:
    """The name that a module has in the checkpoint, by the model's, where the two differ."""
    holders = set(map(_path_of, own))
    prefix = getattr(model, "base_model_prefix", "") + "."
    paths = {}
    others = set(map(_path_of, stored)) - holders
    others |= set(map(owner_of, others)) - holders
    for path, name in _modernize(model, sorted(others)).items():
        # One of the two may be a base model, and the other have a head on it.
        choices = map(_path_of, (name, name.removeprefix(prefix), prefix + name))
        if (found := next((each for each in choices if each in holders), None)) is not None:
            paths[found] = path
    return paths


def find_head(model: Any, stored: Collection[str]) -> set[str]:
    """The tensors that a base model has no use for, in the checkpoint of a model with a head."""
    if not hasattr(model, "base_model") or model.base_model is not model:
        return set()
    prefix = model.base_model_prefix
    tops = {name: name.partition(".")[0] for name in stored}
    base = {prefix, *dict(model.named_children())}
    outside = {name for name in stored if tops[name] not in base} if prefix in tops.values() else ()
    # LLaVA's old names have the head within the language model.
    return {name for name in stored if name in outside or "lm_head" in name.split(".")}
