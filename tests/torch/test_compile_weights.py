"""Weights under torch.compile: changes to them, their packed copies, and quantisation."""

import copy
import gc
import resource
import weakref
from pathlib import Path

import pytest
import torch
import torch._inductor.config

import matfuse.torch
from compiling import assert_matches, compiled, error_of, mlp, randomize


def doubled(model):
    return {name: value * 2 for name, value in model.state_dict().items()}


def step(model, **options):
    for parameter in model.parameters():
        parameter.grad = torch.randn_like(parameter)
    torch.optim.AdamW(model.parameters(), lr=0.1, **options).step()


def add_to_data(model):
    model[0].weight.data += 0.1


def replace(model):
    model[0].weight = torch.nn.Parameter(model[0].weight * 2)


SEEN = {
    "mul_": lambda model: model[0].weight.mul_(2),
    "a bias": lambda model: model[0].bias.add_(1),
    "detach": lambda model: model[0].weight.detach().mul_(2),
    "load_state_dict": lambda model: model.load_state_dict(doubled(model)),
    "AdamW": step,
    "assign": lambda model: model.load_state_dict(doubled(model), assign=True),
    "a new parameter": replace,
    "new data": lambda model: setattr(model[0].weight, "data", model[0].weight * 2),
    "through bf16": lambda model: model.bfloat16().float(),
}
UNSEEN = {
    "data.mul_": lambda model: model[0].weight.data.mul_(2),
    "data +=": add_to_data,
    "NumPy": lambda model: model[0].weight.detach().numpy().__imul__(2),
    "fused AdamW": lambda model: step(model, fused=True),
}


@pytest.mark.parametrize("pack", [False, True])
@pytest.mark.parametrize("name", SEEN | UNSEEN)
def test_change_to_a_weight(record, name, pack):
    model, x = mlp(), torch.randn(3, 16)
    fast = compiled(model, pack=pack)
    before = fast(x)
    (SEEN | UNSEEN)[name](model)
    if pack and name in UNSEEN:
        matfuse.torch.repack(fast)
    assert error_of(before, model(x)) > 1e-4
    for _ in range(2):
        assert_matches(fast(x), model(x), 1e-5)
    record.assert_ran_products()
    assert (len(record.graphs), record.programs) == (1, 2 if pack else 1)


def test_change_reaches_every_graph(record):
    model, inputs = mlp(), [torch.randn(3, 16), torch.randn(2, 3, 16)]
    fast = compiled(model, pack=True)
    for change in (SEEN["mul_"], SEEN["new data"], UNSEEN["data +="]):
        list(map(fast, inputs))
        change(model)
        if change is UNSEEN["data +="]:
            matfuse.torch.repack()
        assert_matches(list(map(fast, inputs)), list(map(model, inputs)))
    record.assert_ran_products()


def test_weight_that_is_transposed_where_it_lies(record):
    model, x = torch.nn.Linear(8, 8), torch.randn(3, 8)
    fast = compiled(model, pack=True)
    for _ in range(3):
        assert_matches(fast(x), model(x))
        model.weight.data = model.weight.data.t()
    record.assert_ran_products()


def test_weight_that_the_graph_changes(record):
    def function(x, w):
        before = x @ w
        w.mul_(2)
        return before, x @ w

    x, w = torch.randn(3, 8), torch.nn.Parameter(torch.randn(8, 8))
    fast, twin = compiled(function, pack=True), copy.deepcopy(w)
    for _ in range(2):
        assert_matches(fast(x, w), function(x, twin))
    record.assert_ran_products()


@pytest.mark.parametrize("pack", [False, True])
def test_second_instance(record, pack):
    models, x = [mlp(), mlp()], torch.randn(3, 16)
    for model in models * 2:
        assert_matches(compiled(model, pack=pack)(x), model(x))
    record.assert_ran_products()
    assert (len(record.graphs), record.programs) == (1, 2 if pack else 1)


@pytest.mark.parametrize("pack", [False, True])
def test_tied_weights(record, pack):
    model = torch.nn.Sequential(torch.nn.Embedding(9, 8), torch.nn.Linear(8, 9))
    model[1].weight = model[0].weight
    fast, words = compiled(model, pack=pack), torch.tensor([3, 8, 0])
    for _ in range(2):
        assert_matches(fast(words), model(words))
        model[0].weight.add_(1)
    record.assert_ran_products()


@pytest.mark.parametrize("pack", [False, True])
def test_frozen_graph(record, pack):
    model, x = mlp(), torch.randn(3, 16)
    fast = compiled(model, pack=pack)
    with torch._inductor.config.patch(freezing=True):  # as TORCHINDUCTOR_FREEZING=1 does
        for name in ("load_state_dict", "new data", "assign", "mul_"):
            assert_matches(fast(x), model(x))
            SEEN[name](model)
    record.assert_ran_products()
    assert any(node.op == "get_attr" for node in record.graphs[0].module.graph.nodes)
    assert record.programs == (4 if pack else 2)


@pytest.mark.parametrize("pack", [False, True])
def test_inference_mode(record, pack):
    outside = mlp()
    with torch.inference_mode():
        x = torch.randn(3, 16)
        for model in (outside, mlp()):
            fast = compiled(model, pack=pack)
            assert fast(x).is_inference()
            model[0].weight.mul_(2)
            if pack and model is not outside:  # its tensors have no versions
                matfuse.torch.repack(model)
            assert_matches(fast(x), model(x))
    record.assert_ran_products()


def resident_bytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


class Gated(torch.nn.Module):
    """Its two products are merged. Each weight is large enough to be unmapped when it is freed."""

    def __init__(self):
        super().__init__()
        self.gate, self.up = torch.nn.Linear(3072, 3072), torch.nn.Linear(3072, 3072)

    def forward(self, x):
        return self.gate(x).relu() * self.up(x)


def test_one_packed_copy_which_goes_with_the_model(record):
    compiled(mlp(), pack=True)(torch.randn(3, 16))  # so that Dynamo's own memory is not counted
    model = Gated()
    size = sum(parameter.nbytes for parameter in model.parameters())
    start = resident_bytes()
    fast = compiled(model, pack=True)
    for shape in [(1,), (2,), (5,), (2, 3)]:
        fast(torch.randn(*shape, 3072))
    assert len(record.graphs) == 4
    assert round((resident_bytes() - start) / size) == 1
    model.up.weight.mul_(2)
    fast(torch.randn(1, 3072))
    assert round((resident_bytes() - start) / size) == 1
    weight = weakref.ref(model.up.weight)
    del model, fast
    assert round((resident_bytes() - start) / size) == -1
    assert weight() is None
    record.assert_ran_products()


@pytest.mark.parametrize(
    ("options", "bits"),
    [
        ({"quantize": "bf16"}, 8),
        ({"quantize": "int8"}, 7),
        ({"quantize": "int4"}, 3),
        ({"quantize": "int4", "group_size": 64}, 3),
    ],
)
def test_quantize(record, options, bits):
    model, x = randomize(torch.nn.Linear(128, 40)), torch.randn(5, 128)
    fast = compiled(model, **options)
    for _ in range(2):
        # A weight's error is up to half of a step, which is 2 ** -bits of the largest.
        assert 2.0 ** -(bits + 5) < error_of(fast(x), model(x)) < 2.0**-bits
        model.weight.neg_()
    record.assert_ran_products()
    assert_matches(compiled(model, pack=True)(x), model(x), 1e-5)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float16])
def test_quantize_other_types(record, dtype):
    model, x = torch.nn.Linear(50, 7, dtype=dtype), torch.randn(5, 50, dtype=dtype)
    assert_matches(compiled(model, quantize="int8")(x), model(x), 2**-5)
    record.assert_ran_products()
