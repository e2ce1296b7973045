"""A record of what torch.compile's back end did, and comparisons with eager mode."""

import contextlib
from unittest import mock

import torch
from torch.utils._pytree import tree_leaves

from matfuse.torch._compile import backend
from matfuse.torch._compile.partition import name_of
from matfuse.torch._compile.stretch import Program, Stretch

PRODUCTS = {"linear", "matmul", "mm", "bmm", "addmm", "conv2d", "scaled_dot_product_attention"}


class Record:
    def __init__(self):
        self.graphs = []  # one for each time that Dynamo called the back end
        self.programs = 0  # how many were built
        self.runs = 0
        self.fallbacks = 0

    @property
    def left(self):
        """The names of the operators that stayed with PyTorch."""
        return {name_of(node) for graph in self.graphs for node in graph.reasons}

    @property
    def taken(self):
        """The targets of the nodes that matfuse took."""
        stretches = [each for graph in self.graphs for each in graph.stretches.values()]
        return {node.target for stretch in stretches for node in stretch.rules}

    def assert_ran_products(self):
        assert self.runs
        assert not self.fallbacks
        assert not self.left & PRODUCTS


@contextlib.contextmanager
def recording():
    """Starts Dynamo afresh, without gradients. It keeps no argument of a call alive."""
    record = Record()
    compile_graph = backend.compile_graph

    def keep_graph(*arguments):
        record.graphs.append(compile_graph(*arguments))
        return record.graphs[-1]

    def counting(owner, name, counter):
        method = getattr(owner, name)

        def count(*arguments):
            result = method(*arguments)
            setattr(record, counter, getattr(record, counter) + 1)
            return result

        return mock.patch.object(owner, name, count)

    torch.compiler.reset()
    torch.manual_seed(0)
    with (
        mock.patch.object(backend, "compile_graph", keep_graph),
        counting(Program, "__init__", "programs"),
        counting(Program, "run", "runs"),
        counting(Stretch, "run_eagerly", "fallbacks"),
        torch.no_grad(),
    ):
        yield record


def compiled(model, *, dynamic=None, fullgraph=True, **options):
    return torch.compile(
        model, backend="matfuse", dynamic=dynamic, fullgraph=fullgraph, options=options
    )


def randomize(model):
    """Biases start as 0 and norms' weights as 1, which would hide the loss of either."""
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.ndim == 1:
                parameter.add_(torch.randn_like(parameter) * 0.3)
    return model.eval()


def mlp(width=16):
    layers = [torch.nn.Linear(width, 2 * width), torch.nn.GELU(), torch.nn.Linear(2 * width, width)]
    return randomize(torch.nn.Sequential(*layers, torch.nn.LayerNorm(width)))


def error_of(ours, theirs):
    """The largest difference, as a part of the largest value."""
    return float((ours.double() - theirs.double()).abs().max() / theirs.abs().max())


def _steps(tensor):
    return [step for step, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1]


def assert_matches(results, expected, tolerance=1e-4):
    """The same types, shapes and strides, and values within a part of each tensor's scale."""
    for ours, theirs in zip(tree_leaves(results), tree_leaves(expected), strict=True):
        exact = not theirs.is_floating_point()
        finite = theirs.detach().double().nan_to_num(0, 0, 0).abs()
        scale = 0 if exact or not theirs.numel() else float(finite.max())
        torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance * scale, equal_nan=True)
        assert ours.requires_grad == theirs.requires_grad
        assert not theirs.numel() or _steps(ours) == _steps(theirs)
