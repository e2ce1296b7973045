"""What torch.compile(options=...) may hold."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from matfuse import _native


class Options(NamedTuple):
    pack: bool = False
    quantize: Any = None
    group_size: int | None = None


def read_options(given: Mapping[str, Any] | None) -> Options:
    for name in given or {}:
        if name not in Options._fields:
            known = ", ".join(Options._fields)
            raise ValueError(f"matfuse: the option {name!r} is unknown; use some of {known}")
    options = Options(**(given or {}))
    if not isinstance(options.pack, bool):
        raise TypeError(f"matfuse: the option pack is {options.pack!r}, but must be True or False")
    # pack() is the one judge of these two.
    weight = np.zeros((1, 1), np.float32)
    _native.pack(weight, quantize=options.quantize, group_size=options.group_size)
    if options.quantize is None:
        return options
    if given and given.get("pack") is False:
        raise ValueError("matfuse: the option quantize packs the weights, so pack cannot be False")
    return options._replace(pack=True)
