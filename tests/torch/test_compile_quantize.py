"""An option to quantise takes effect under torch.compile, or is an error."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import matfuse as mf
import matfuse.torch
from compiling import assert_matches, compiled, error_of, mlp, randomize
from matfuse.torch._compile.stretch import MOST_SETS_OF_FLOATS
from matfuse.torch._compile.weights import MOST_QUICK_CHANGES


def rounded(model, quantize="int4"):
    """A copy whose matrices have the values that the option gives them."""
    model = copy.deepcopy(model)
    for matrix in (each for each in model.state_dict().values() if each.ndim == 2):
        matrix.copy_(torch.as_tensor(mf.unpack(mf.pack(matrix, quantize=quantize))))
    return model


def assert_quantized(result, model, *inputs):
    with torch.no_grad():
        assert error_of(result.detach(), model(*inputs)) > 1e-3
        assert_matches(result.detach(), rounded(model)(*inputs))


def ignored(cause):
    return pytest.raises(RuntimeError, match=f"would be ignored, because .*{cause}")


@pytest.mark.parametrize(
    "move", [torch.Tensor.share_memory_, lambda x: torch.from_numpy(np.array(x.numpy()))]
)
def test_memory_that_cannot_be_watched(record, move):
    model, x = mlp(), torch.randn(3, 16)
    fast = compiled(model, quantize="int4")
    model[0].bias.data = move(model[0].bias.data)
    assert_quantized(fast(x), model, x)
    model[2].weight.data = move(model[2].weight.data)
    for _ in range(2):
        with ignored("2_parameters_weight_ is in shared memory.*convert"):
            fast(x)


def test_a_weight_that_keeps_changing(record):
    model, x = mlp(), torch.randn(3, 16)
    fast = compiled(model, quantize="int4")
    for _ in range(MOST_QUICK_CHANGES + 3):
        model[0].weight.data.neg_()
        assert_quantized(fast(x), model, x)


@pytest.mark.parametrize("autocast", [False, True])
def test_gradients_are_those_of_the_exact_stretch(record, autocast):
    model, x, seed = mlp(), torch.randn(3, 16, requires_grad=True), torch.randn(3, 16)
    fast, wanted = compiled(model, quantize="int4"), [x, *model.parameters()]
    with torch.autocast("cpu", enabled=autocast):
        expected = fast(x)
        with torch.enable_grad():
            results = fast(x), model(x)
    assert torch.equal(results[0], expected)
    assert error_of(expected, results[1].detach()) > 0.02
    ours, theirs = (torch.autograd.grad(y, wanted, seed.to(y.dtype)) for y in results)
    assert_matches(ours, theirs, 0)
    record.assert_ran_products()


def test_gradients_of_gradients_and_of_inputs_that_are_related_or_changed(record):
    layer = randomize(nn.Linear(8, 8)).requires_grad_(False)

    def function(x):
        before = torch.cumsum(x, 0)
        after = torch.cumsum(before, 1)
        y, constant = (layer(before) + after).tanh(), layer(torch.arange(8.0))
        before.mul_(2)
        return y, y > 0, constant

    x, found = torch.randn(3, 8, requires_grad=True), []
    with torch.enable_grad():
        for run in (compiled(function, quantize="int8"), function):
            y, *others = run(x)
            (first,) = torch.autograd.grad(y.sum(), x, create_graph=True)
            found.append([first, *torch.autograd.grad(first.square().sum(), x)])
            assert not any(each.requires_grad for each in others)
    assert_matches(*found)
    record.assert_ran_products()


class Stored(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("weight", torch.randn(8, 32))
        self.filters = torch.randn(8, 8)

    def forward(self, x):
        return functional.linear(x, self.weight) @ self.filters


def test_a_buffer_is_quantized_only_as_a_linear_layers_weight(record):
    model, x = Stored(), torch.randn(3, 32)
    fast = compiled(model, quantize="int4")
    for _ in range(2):
        assert_quantized(fast(x), model, x)
        model.weight.neg_()


def test_a_pruned_weight(record):
    layer, x = nn.Linear(32, 8), torch.randn(3, 32)
    layer.register_buffer("mask", torch.rand(8, 32).round())
    fast = compiled(lambda x: x @ (layer.weight * layer.mask).T, quantize="int4")
    assert_matches(fast(x), mf.linear(x, mf.pack(layer.weight * layer.mask, quantize="int4")))


LAYER = nn.Linear(8, 8)
OUT_OF_REACH = {
    "no matrix product": [
        nn.LayerNorm(8),
        nn.Conv1d(8, 8, 3),
        lambda x: x @ x,
        lambda x: functional.linear(x, x),
        lambda x: LAYER.weight @ x,
        lambda x: torch.einsum("ik,jk->ij", x, LAYER.weight),
    ],
    "the addmm by .* stays with PyTorch .its alpha": [
        lambda x: torch.addmm(LAYER.bias, x, LAYER.weight, alpha=0)
    ],
    "is made outside": [nn.utils.parametrizations.weight_norm(nn.Linear(8, 8))],
    "inside a checkpoint": [lambda x: checkpoint(LAYER, x, use_reentrant=False)],
    "a converted layer keeps": [matfuse.torch.convert(copy.deepcopy(LAYER), quantize="int8")],
}


@pytest.mark.parametrize(
    ("cause", "model"),
    [(cause, model) for cause, models in OUT_OF_REACH.items() for model in models],
)
def test_weights_that_are_out_of_reach(record, cause, model):
    with ignored(cause):
        compiled(model, fullgraph=False, quantize="int4")(torch.randn(8, 8))
    with ignored(cause):
        matfuse.torch.explain(model, torch.randn(8, 8), options={"quantize": "int4"})


def test_a_layer_that_is_out_of_reach_beside_others_is_logged(record, caplog):
    first, x = mlp(), torch.randn(3, 16)
    last = nn.utils.parametrizations.weight_norm(nn.Linear(16, 8))
    result = compiled(nn.Sequential(first, last), quantize="int4")(x)
    assert_matches(result, last(rounded(first)(x)))
    assert "does not quantise a layer: the weight" in caplog.text


def test_a_branch_with_no_weight_after_one_that_has(record):
    model, x = mlp(), torch.randn(3, 16)
    fast = compiled(lambda x, on: model(x) if on else x * 2, quantize="int4")
    assert_quantized(fast(x, True), model, x)
    assert torch.equal(fast(x, False), x * 2)


def test_a_result_that_a_later_layer_reads_gets_its_gradient(record):
    first, last = nn.Linear(8, 8), nn.Linear(8, 4)

    def function(x):
        hidden = first(x)
        return last(hidden), hidden

    with torch.enable_grad():
        y, hidden = compiled(function, quantize="int8")(torch.randn(3, 8))
        assert_matches(
            torch.autograd.grad(y.sum(), hidden), [last.weight.detach().sum(0).repeat(3, 1)]
        )
    record.assert_ran_products()


def test_explain_takes_any_number_of_models(record):
    for depth in range(1, torch._dynamo.config.cache_size_limit + 3):
        model = nn.Sequential(*(nn.Linear(8, 8) for _ in range(depth)))
        assert matfuse.torch.explain(model, torch.ones(2, 8), options={"quantize": "int8"}).graphs


def test_attention_that_stays_with_pytorch(record):
    model, x = nn.MultiheadAttention(8, 2, add_zero_attn=True), torch.randn(3, 2, 8)
    with ignored("it adds a key.*convert"):
        compiled(model, quantize="int8")(x, x, x)


@pytest.mark.parametrize("batch_first", [False, True])
def test_an_encoder_layer(record, batch_first):
    model = randomize(nn.TransformerEncoderLayer(32, 2, 64, batch_first=batch_first))
    x = torch.randn(2, 5, 32)
    assert_quantized(compiled(model, quantize="int4")(x), model, x)


class Broken(nn.Module):
    """Dynamo makes several graphs of it, and only one has a weight."""

    def __init__(self):
        super().__init__()
        self.inner = mlp()
        self.register_forward_hook(lambda module, inputs, output: output * 2)

    def compare(self, x):
        return x @ x.T @ x

    def project(self, x):
        return self.inner(x)

    def forward(self, x):
        for _ in range(1):  # a break in a loop has each call in it compiled whole, by itself
            torch._dynamo.graph_break()
            x = self.project(self.compare(x))
        return x.relu()


def test_graphs_with_no_weight_beside_one_that_has(record):
    model, x = Broken(), torch.randn(3, 16)
    assert_quantized(compiled(model, fullgraph=False, quantize="int4")(x), model, x)
    assert len(record.graphs) >= 3


def test_explain_sees_all_the_graphs_of_a_call(record):
    with ignored("no matrix product"):
        model, x = Broken(), torch.randn(3, 16)
        model.inner = nn.ReLU()
        matfuse.torch.explain(model, x, options={"quantize": "int8"})


def test_embeddings_that_no_product_uses(record):
    model = nn.Sequential(nn.Embedding(9, 32), nn.Linear(32, 9))
    fast = compiled(model, quantize="int8", quantize_embeddings="int8")
    with pytest.raises(RuntimeError, match="quantize_embeddings would be ignored"):
        fast(torch.tensor([3]))
    model[1].weight = model[0].weight
    fast(torch.tensor([3]))


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")  # PyTorch's own use of it
def test_calls_that_would_be_left_to_pytorch(record):
    layer, x = nn.Linear(8, 8), torch.randn(3, 8)
    fast = compiled(lambda x, scale: layer(x) * scale, dynamic=True, quantize="int8")
    for count in range(MOST_SETS_OF_FLOATS):
        fast(x, count + 0.5)
    with ignored("floats keep changing"):
        fast(x, 0.25)

    fast = compiled(layer, quantize="int8")
    fast(x)
    with forward_ad.dual_level(), ignored("has a tangent"):
        fast(forward_ad.make_dual(x, x))
