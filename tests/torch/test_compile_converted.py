"""Converted models under torch.compile."""

import copy
import gc
import sys

import pytest
import torch
from torch import nn

import matfuse.torch
from compiling import assert_matches, compiled, error_of, mlp, randomize
from matfuse.torch import convert
from small_models import build, inputs, outputs

INT8 = {"quantize": "int8"}
FORMS = [{}, {"quantize": "bf16"}, INT8, {"quantize": "int4", "quantize_input": "int8"}]


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.up, self.down = nn.Linear(32, 64), nn.Linear(32, 64), nn.Linear(64, 32)

    def forward(self, x):
        return x + self.down(nn.functional.silu(self.gate(x)) * self.up(x))


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_layers_are_fused_and_no_weight_is_copied(record, form):
    model, x = convert(Gated(), **form), torch.randn(5, 32)
    assert_matches(compiled(model)(x), model(x), 1e-5)
    explanation = matfuse.torch.explain(model, x)
    assert sum(part.calls for part in explanation.parts) == 3
    packed = [node.shape for node in explanation.graphs[0].nodes if node.packed]
    assert sorted(packed) == [(32, 64), (32, 64), (64, 32)]


def test_pack_merges_them(record):
    model, x = convert(Gated(), **INT8, keep="down"), torch.randn(5, 32)
    assert_matches(compiled(model, pack=True)(x), model(x), 1e-5)
    notes = [part.note for part in matfuse.torch.explain(model, x, options={"pack": True}).parts]
    assert "int8 weight, 2 products merged, bias x" in notes
    assert "packed f32 weight, bias x, + x" in notes


@pytest.mark.parametrize("name", ["bert", "gpt2", "llama"])
def test_a_model_at_any_size(record, name):
    model = convert(build(name), **INT8)
    fast = compiled(model, dynamic=True)
    for batch, length in [(2, 7), (3, 9)]:
        given = inputs(name, batch, length)
        assert_matches(outputs(fast, given), outputs(model, given))
    record.assert_ran_products()
    assert len(record.graphs) == 1


@pytest.mark.parametrize("form", [{}, INT8], ids=str)
@pytest.mark.parametrize("way", ["made", "moved", "autocast"])
def test_bf16(record, form, way):
    model = randomize(nn.Sequential(nn.Embedding(9, 32), Gated(), nn.Linear(32, 9)))
    model[2].weight = model[0].weight
    model = convert(model.bfloat16() if way == "made" else model, **form)
    model, words = model.bfloat16() if way == "moved" else model, torch.tensor([[3, 8, 0]])
    with torch.autocast("cpu", enabled=way == "autocast"):
        assert_matches(compiled(model)(words), model(words), 2**-6)
    record.assert_ran_products()
    assert (record.runs, record.left) == (1, set())


def test_each_model_meets_its_own_weights(record):
    models, x = [convert(mlp(32), **form) for form in FORMS[:3]], torch.randn(3, 32)
    models.append(copy.deepcopy(models[2]))
    for model in models * 2:
        assert_matches(compiled(model)(x), model(x), 1e-5)
    assert (len(record.graphs), record.programs) == (1, 4)
    for state in (mlp(32).state_dict(), convert(mlp(32), quantize="int4").state_dict()):
        before = compiled(models[2])(x)
        models[2].load_state_dict(state)
        assert error_of(before, models[2](x)) > 0.1
        for model in models[2:]:
            assert_matches(compiled(model)(x), model(x), 1e-5)
    record.assert_ran_products()


def test_weights_that_look_alike_and_lie_differently(record):
    conv1d = sys.modules["transformers.pytorch_utils"].Conv1D
    x = torch.randn(3, 8)
    fast = compiled(lambda weight: nn.functional.linear(x, weight))
    for layer in (nn.Linear(8, 8), conv1d(8, 8), nn.Linear(8, 8)):
        weight = convert(layer, **INT8).weight
        assert_matches(fast(weight), x @ weight.clone().T)


@pytest.mark.parametrize("pack", [False, True])
def test_packed_weights_go_when_they_are_replaced_and_with_the_model(record, pack):
    model = convert(Gated(), **INT8)
    for end in ("load", "delete"):
        (part,) = model.down.weight.parts
        for shape in [(1,), (3,), (2, 3)]:
            compiled(model, pack=pack)(torch.randn(*shape, 32))
        if end == "load":
            model.load_state_dict(Gated().state_dict())
        else:
            del model
        gc.collect()
        assert sys.getrefcount(part) == 2  # this name, and the argument
    record.assert_ran_products()


def test_dynamo_does_not_look_inside_the_weights(record):
    model, x = convert(mlp()), torch.randn(3, 16)
    fast = compiled(model)
    fast(x)
    kind, looks = type(model[0].weight), []
    flatten = kind.__tensor_flatten__
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kind, "__tensor_flatten__", lambda self: looks.append(1) or flatten(self))
        fast(x)
    assert (looks, record.runs) == ([], 2)


def test_other_uses_of_a_weight(record):
    layer, x = convert(nn.Linear(8, 8), **INT8), torch.randn(8, 8)

    def taken(x):
        return torch.addmm(x, x.relu() @ layer.weight.T, layer.weight.t(), alpha=2)

    def left(x):
        weight = layer.weight
        return x @ weight, weight @ x, layer(weight), layer(x) + weight, x @ weight[:3].T

    assert_matches(compiled(taken)(x), taken(x))
    assert (record.runs, record.left) == (1, set())
    assert_matches(compiled(left)(x), left(x))
    assert not record.fallbacks


@pytest.mark.parametrize(
    "use",
    [
        lambda x, weight: x @ weight.T.type_as(x),
        lambda x, weight: x @ weight.T[: x.shape[1]],
        lambda x, weight: nn.functional.linear(y := x.relu(), weight.to(y)),
    ],
    ids=["type_as", "slice", "to"],
)
def test_a_view_that_is_made_with_another_value(record, use):
    layer, x = convert(nn.Sequential(nn.Linear(32, 8)), **INT8)[0], torch.randn(5, 32)
    fast = compiled(lambda x: use(x, layer.weight), dynamic=True)
    assert_matches(fast(x), use(x, layer.weight), 1e-5)
    record.assert_ran_products()


def test_errors_are_eager_modes(record):
    model = nn.Sequential(nn.Embedding(9, 8), nn.Linear(8, 9))
    model[1].weight = model[0].weight
    with pytest.raises(IndexError, match="out of range"):
        compiled(convert(model, **INT8))(torch.tensor([9]))
    with pytest.raises(RuntimeError, match="dtype"):
        compiled(model[1])(torch.randn(2, 8).bfloat16())


def test_what_needs_a_gradient_runs_on_the_operators(record):
    model, x = convert(mlp(), **INT8), torch.randn(3, 16, requires_grad=True)
    with torch.enable_grad():
        ours, theirs = (torch.autograd.grad(run(x)[0, 0], x) for run in (compiled(model), model))
        parts = matfuse.torch.explain(model, x).parts
    assert_matches(ours, theirs)
    assert [(each.name, each.note) for each in parts if each.runner == "matfuse"] == [
        ("linear", "int8 weight")
    ]


def test_a_weight_that_is_thawed_and_changed(record):
    model, x = convert(mlp(), **INT8), torch.randn(3, 16)
    fast = compiled(model)
    fast(x)
    model[0].weight.requires_grad_().neg_()
    assert_matches(fast(x), model(x), 1e-5)
    record.assert_ran_products()
