"""Graphs on PyTorch's tensors and parameters."""

import gc

import numpy as np
import pytest
import torch

import matfuse as mf
from reference import integers


def tensor(*shape, seed=0):
    return torch.from_numpy(integers(*shape, seed=seed)).clone()


def test_hundreds_of_parameters_are_inputs():
    parameters = [torch.nn.Parameter(tensor(4, 4, seed=seed)) for seed in range(300)]
    g = mf.Graph()
    x = g.input("x", ("batch", 4), torch.float32)
    g.output(sum(g.linear(x, g.input(f"w{i}", (4, 4))) for i in range(300)))
    fast, x = g.optimize(), tensor(3, 4)
    with pytest.raises(ValueError, match="run: w0 requires a gradient"):
        fast(x, *parameters)
    with torch.no_grad():
        assert torch.equal(fast(x, *parameters)[0], x @ sum(parameters).T)


def test_results_are_pytorchs_own_if_the_first_input_is():
    g = mf.Graph()
    x, keep = g.input("x", ("n",), torch.bfloat16), g.input("keep", ("n",), torch.bool)
    g.output(g.where(keep, x, 0), x > 0)
    for n in (0, 5):
        x, keep = tensor(n).bfloat16(), tensor(n, seed=1) > 0
        kept, positive = g.optimize()(x, keep)
        torch.testing.assert_close((kept, positive), (x * keep, x > 0), rtol=0, atol=0)
        assert kept.resize_(100).shape == (100,)


def test_lazy_bits_of_inputs_and_weights_are_read():
    a, b = tensor(4, 4), tensor(4, 4, seed=1)
    g = mf.Graph()
    x, w = g.input("x", (4, 4)), g.weight(torch._neg_view(b))
    g.output(x @ w, x @ w.mT, x.mT[1:], g.maximum(x, w), g.sum(x, 0), g.gather(w, np.array([2])))
    expected = [a @ b, a @ b.T, -a.T[1:], torch.maximum(-a, -b), -a.sum(0), -b[2:3]]
    for graph in (g, g.optimize(verify=True)):
        torch.testing.assert_close(graph(torch._neg_view(a)), expected, rtol=0, atol=0)


def test_writing_out_counts_as_a_change_for_autograd():
    g = mf.Graph()
    x = g.input("x", (2,))
    g.output(x + 1, x > 0)
    out = [torch.zeros(2), torch.zeros(2, dtype=torch.bool)]
    g(np.ones(2, "f"), out=out)
    assert [(y.tolist(), y._version) for y in out] == [([2, 2], 1), ([True, True], 1)]


def test_a_weight_keeps_the_memory_of_a_parameter_whose_data_is_replaced():
    parameter = torch.nn.Parameter(torch.ones(1 << 20))
    g = mf.Graph()
    with torch.no_grad():
        g.output(g.weight(parameter))
    parameter.data = torch.zeros(1)
    gc.collect()
    assert (g()[0] == 1).all()
