"""Three ways to run a PyTorch model on matfuse, which can be combined.

    matfuse.torch.enable()                             # under PyTorch's own operators
    matfuse.torch.convert(model, quantize="int8")      # packed layers, in place
    model = torch.compile(model, backend="matfuse")    # fused across operators

explain() reports what ran where.
"""

from matfuse.torch._checkpoints.load import load_quantized
from matfuse.torch._compile.backend import backend
from matfuse.torch._compile.weights import repack
from matfuse.torch._convert import convert
from matfuse.torch._enable.switch import disable, enable
from matfuse.torch._explain import Explanation, Part, explain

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
