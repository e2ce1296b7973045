"""Which layers are embedding tables or output layers. int4 costs a model most in those."""

from __future__ import annotations

from typing import Any

import torch

_TABLES = (torch.nn.Embedding, torch.nn.EmbeddingBag)


def may_have_embedding(kind: type[object]) -> bool:
    return issubclass(kind, _TABLES) or hasattr(kind, "get_output_embeddings")


def embedding_of(module: Any) -> Any:
    """Of a module of such a kind: itself, its output layer, or None."""
    return module if isinstance(module, _TABLES) else module.get_output_embeddings()
