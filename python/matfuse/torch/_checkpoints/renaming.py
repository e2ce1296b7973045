"""transformers 5 renamed some models' modules, such as LLaVA's. Their files have the old names."""

from __future__ import annotations

from collections.abc import Iterable

import torch


def find_stored_paths(model: torch.nn.Module, tensors: Iterable[str]) -> dict[str, str]:
    """The name that a module has in the checkpoint, by the model's, where the two differ."""
    modules = dict(model.named_modules(remove_duplicate=False))
    strangers = sorted({name.rpartition(".")[0] for name in tensors} - modules.keys())
    if not strangers or not hasattr(model, "all_tied_weights_keys"):  # which came with version 5
        return {}
    from transformers.conversion_mapping import get_model_conversion_mapping
    from transformers.core_model_loading import WeightRenaming

    rules = [
        each for each in get_model_conversion_mapping(model) if isinstance(each, WeightRenaming)
    ]
    paths = {}
    for stored in strangers:
        name = f"{stored}.weight"
        for rule in rules:
            name, _ = rule.rename_source_key(name)
        paths[name.rpartition(".")[0]] = stored
    return {path: stored for path, stored in paths.items() if path in modules}
