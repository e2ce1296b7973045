"""Where a checkpoint's names differ from the model's, in the ways that from_pretrained allows."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable
from itertools import filterfalse
from typing import Any

import torch

from matfuse.torch._checkpoints.experts import owner_of
from matfuse.torch._checkpoints.tensors import join_name


def _path_of(name: str) -> str:
    return name.rpartition(".")[0]


def _modernize(model: torch.nn.Module, stored: Iterable[str]) -> dict[str, str]:
    """transformers 5 renamed some models' modules, such as LLaVA's. Files have the old names.

    Gives the name that each tensor has today.
    """
    names = {name: name for name in sorted(stored)}
    if names and hasattr(model, "all_tied_weights_keys"):  # which came with version 5
        from transformers.conversion_mapping import get_model_conversion_mapping
        from transformers.core_model_loading import WeightRenaming

        for rule in get_model_conversion_mapping(model):
            if isinstance(rule, WeightRenaming):
                names = {old: rule.rename_source_key(name)[0] for old, name in names.items()}
    return names


def _match(
    model: torch.nn.Module, stored: Iterable[str], is_own: Callable[[str], bool]
) -> dict[str, str]:
    """The stored names, by those of the model that they stand for."""
    prefix = getattr(model, "base_model_prefix", "") + "."
    matches = {}
    for old, name in _modernize(model, filterfalse(is_own, stored)).items():
        # One of the two may be a base model, and the other have a head on it.
        if found := next(filter(is_own, (name, name.removeprefix(prefix), prefix + name)), None):
            matches[found] = old
    return matches


def find_stored_names(
    model: torch.nn.Module, own: Collection[str], stored: Collection[str]
) -> dict[str, str]:
    """What the checkpoint calls each of the model's tensors, or would if it had it in floats."""
    holders = set(map(_path_of, own))
    weights = {join_name(owner_of(_path_of(name)), "weight") for name in stored}
    modules = _match(model, weights, lambda name: _path_of(name) in holders)
    paths = {_path_of(name): _path_of(old) for name, old in modules.items()}
    places = {name: name.rpartition(".") for name in own}
    names = {name: join_name(paths.get(path, path), key) for name, (path, _, key) in places.items()}
    # A tensor may also have moved alone, as the bias of some routers has.
    return names | _match(model, set(stored) - set(names.values()), own.__contains__)


def find_predictors(stored: Collection[str]) -> set[str]:
    """The tensors of the layers that guess further tokens, which follow the model's own."""
    found = (re.match(r"(.*layers\.\d+\.)eh_proj\.", name) for name in stored)
    layers = tuple(each[1] for each in found if each)
    return {name for name in stored if name.startswith(layers)}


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
