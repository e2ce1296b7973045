"""How a layer's values become packed weights."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy
import torch

from matfuse import _native
from matfuse._native import PackedWeight
from matfuse.torch._packed.store import is_quantized
from matfuse.torch._storage import is_unreadable
from matfuse.torch._threads import on_torch_threads

PACKED_TYPES = (torch.float64, torch.float32, torch.bfloat16, torch.float16)
_GROUP_SIZES = (32, 64, 128, 256, 512)
_pack = on_torch_threads(_native.pack)


@dataclass(frozen=True)
class Recipe:
    """The options of mf.pack()."""

    quantize: Any = None
    group_size: int | None = None
    quantize_input: Any = None

    @classmethod
    def of(cls, part: PackedWeight) -> Recipe:
        if is_quantized(part) and not part.quantize:
            raise ValueError(
                f"only a checkpoint's own tool makes the layer's format, {part.format}"
            )
        # A weight that is narrower than its group gives its width as the group's size.
        sizes = (size for size in _GROUP_SIZES if size >= (part.group_size or 0))
        return cls(
            part.quantize, next(sizes) if part.quantize == "int4" else None, part.quantize_input
        )

    def checked(self) -> Recipe:
        """With the defaults filled in. mf.pack() is the one judge of what goes together."""
        try:
            return self.of(
                _native.pack(numpy.ones((1, _GROUP_SIZES[-1]), numpy.float32), **vars(self))
            )
        except (TypeError, ValueError) as error:
            raise type(error)(str(error).replace("pack:", "convert:", 1)) from None

    def matches(self, part: PackedWeight) -> bool:
        same_groups = not self.group_size or min(self.group_size, part.shape[-1]) == part.group_size
        return same_groups and (part.quantize, part.quantize_input) == (
            self.quantize,
            self.quantize_input,
        )

    def pack(self, values: torch.Tensor, parts: int, is_transposed: bool) -> list[PackedWeight]:
        values = values.detach()
        if type(values) is not torch.Tensor or is_unreadable(values):
            values = values.clone()
        rows = values.mT if is_transposed else values
        return [_pack(part, **vars(self)) for part in rows.chunk(parts)]
