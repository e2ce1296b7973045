"""A back end for torch.compile.

    model = torch.compile(model, backend="matfuse")
    model = torch.compile(model, backend="matfuse", options={"pack": True})

PyTorch finds it through an entry point, so this module is needed only for explain() and repack().
"""

from matfuse.torch._backend import backend
from matfuse.torch._checkpoints.load import load_quantized
from matfuse.torch._convert import convert
from matfuse.torch._enable import disable, enable
from matfuse.torch._explain import Explanation, Part, explain
from matfuse.torch._weights import repack

__all__ = [
    "Explanation",
    "Part",
    "backend",
    "convert",
    "disable",
    "enable",
    "explain",
    "load_quantized",
    "repack",
]
