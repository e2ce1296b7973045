"""How work shows in PyTorch's profiler: as a range named "runner::operator: note"."""

from __future__ import annotations

import torch

# Unlike torch.profiler.record_function, it costs next to nothing while the profiler is off.
Range = torch._C._profiler._RecordFunctionFast

STRETCH = "matfuse::stretch"
_FLOATS = ("f64", "f32", "bf16", "f16")


def describe_weight(format: str, quantize_input: str | None) -> str:
    """A packed weight, by those attributes of matfuse.PackedWeight."""
    weight = f"packed {format} weight" if format in _FLOATS else f"{format} weight"
    return f"{weight}, {quantize_input} inputs" if quantize_input else weight
