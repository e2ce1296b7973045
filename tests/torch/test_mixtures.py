"""Small mixtures of experts match eager mode, under enable() and under torch.compile."""

import copy

import pytest
import torch

import matfuse as mf
from compiling import assert_matches, compiled
from enabling import pretend, watching
from grouping import TYPES
from matfuse.torch import convert, enable, explain
from small_models import inputs, mixture, outputs

# Dynamo says so of two version checks in transformers.
pytestmark = pytest.mark.filterwarnings("ignore:Dynamo detected a call to a `functools.lru_cache`")

NAMES = ["qwen3_moe", "mixtral"]


def check(run, model, given):
    """A token that a rounding sends to another expert differs by far more, so one in 7 may."""
    (ours,), (eager,) = run(given), outputs(model, given)
    if eager.dtype == torch.float32:
        assert_matches(ours, eager)
        return
    (exact,) = outputs(copy.deepcopy(model).float(), given)
    assert (ours.dtype, ours.stride()) == (eager.dtype, eager.stride())
    errors = [(each - exact).norm(dim=-1).quantile(6 / 7) for each in (ours, eager)]
    assert errors[0] <= 1.25 * errors[1]


def experts(explanation, name="grouped_mm"):
    """How many grouped products matfuse ran, by their notes. PyTorch must have run none."""
    parts = [part for part in explanation.parts if "grouped_mm" in part.name]
    assert all(each.runner == "matfuse" or "surrounds" in each.note for each in parts)
    return {
        each.note: each.calls for each in parts if (each.runner, each.name) == ("matfuse", name)
    }


@pytest.mark.parametrize("dtype", TYPES, ids=str)
@pytest.mark.parametrize("name", [*NAMES, "gpt_oss"])
def test_enabled(record, monkeypatch, name, dtype):
    pretend(monkeypatch)
    model, given = mixture(name).to(dtype), inputs(name)

    def run(given):
        with enable():
            assert experts(explain(model, **given, compile=False), "_grouped_mm") == {"": 2}
            return outputs(model, given)

    check(run, model, given)


def find_gradients(model, given):
    with torch.enable_grad():
        loss = model(**given, labels=given["input_ids"]).loss
    return torch.autograd.grad(loss, list(model.parameters()))


@pytest.mark.parametrize("name", NAMES)
def test_training(record, name):
    model, given = mixture(name), inputs(name)
    expected = find_gradients(model, given)
    with watching() as calls, enable():
        assert_matches(find_gradients(model, given), expected)
    assert calls.taken.count("matfuse::_grouped_mm") == 6
    assert_matches(find_gradients(compiled(model, pack=True), given), expected)


@pytest.mark.parametrize(
    ("name", "dtype", "pack"),
    [
        ("qwen3_moe", torch.float32, False),
        ("qwen3_moe", torch.bfloat16, True),
        ("qwen3_moe", torch.float16, False),
        ("mixtral", torch.float32, True),
        ("mixtral", torch.bfloat16, False),
        ("mixtral", torch.float16, True),
    ],
    ids=str,
)
def test_compiled(record, name, dtype, pack):
    model, given = mixture(name).to(dtype), inputs(name)
    fast = compiled(model, pack=pack)
    check(lambda given: outputs(fast, given), model, given)
    record.assert_ran_products()
    kind = {torch.float32: "f32", torch.bfloat16: "bf16", torch.float16: "f16"}[dtype]
    note = f"{'packed ' * pack}{kind} weight"
    assert experts(explain(fast, **given, compile=False)) == {note: 2}


def test_changing_sizes_need_no_new_graph(record):
    model = mixture("qwen3_moe")
    fast = compiled(model, dynamic=True, pack=True)
    for batch, length in [(2, 7), (3, 19)]:
        check(lambda given: outputs(fast, given), model, inputs("qwen3_moe", batch, length))
    assert (len(record.graphs), record.fallbacks) == (1, 0)
    assert "grouped_mm_fallback" not in record.left


@pytest.mark.parametrize("name", [*NAMES, "gpt_oss"])
def test_int8(record, name):
    model, given = mixture(name), inputs(name)
    rounded = copy.deepcopy(model)
    for path, weight in rounded.named_parameters():
        if weight.ndim > 1 and not path.endswith(("_bias", "embed_tokens.weight")):
            rows = weight.mT if weight.ndim == 3 and name == "gpt_oss" else weight
            rows.copy_(torch.as_tensor(mf.unpack(mf.pack(rows.detach(), quantize="int8"))))
    fast = compiled(model, quantize="int8")
    assert_matches(outputs(fast, given), outputs(rounded, given), 1e-5)
    found = experts(explain(fast, **given, compile=False))
    assert found == {"int8 weight": 2}


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("qwen3_moe", torch.float32), ("mixtral", torch.bfloat16), ("gpt_oss", torch.float32)],
    ids=str,
)
def test_converted_and_compiled(record, name, dtype):
    model, given = convert(mixture(name).to(dtype), quantize="int8"), inputs(name)
    fast = compiled(model)
    check(lambda given: outputs(fast, given), model, given)
    explanation = explain(fast, **given, compile=False)
    assert sum(experts(explanation).values()) == 2
    assert all(note.startswith("int8 weight") for note in experts(explanation))
    assert sum(node.op == "grouped_mm" for each in explanation.graphs for node in each.nodes) == 2


def test_a_converted_stacks_result_has_no_padding(record):
    model = convert(mixture("mixtral", hidden_size=36).bfloat16(), quantize="int8")
    stack = model.model.layers[0].mlp.experts.down_proj

    def function(x, offs):
        return torch._grouped_mm(x, stack.mT, offs).view(-1)

    offs = torch.arange(len(stack), dtype=torch.int32) + 1
    x = torch.randn(len(stack), stack.shape[2]).bfloat16()
    assert torch.equal(compiled(function)(x, offs), function(x, offs))
    record.assert_ran_products()


def test_a_converted_stack_in_a_batched_product(record):
    model, given = convert(mixture("llama4"), quantize="int8"), inputs("llama4")
    assert_matches(outputs(compiled(model), given), outputs(model, given))
    record.assert_ran_products()


@pytest.mark.parametrize("implementation", ["eager", "batched_mm"])
def test_other_implementations_are_right(record, implementation):
    block = mixture("mixtral", experts_implementation=implementation).model.layers[0].mlp
    x = torch.randn(1, 3, 32)
    expected = block(x)
    with enable():
        assert_matches(block(x), expected)
    assert_matches(compiled(block, fullgraph=False, pack=True)(x), expected)


def test_experts_that_cannot_be_quantised_are_named(record, caplog):
    block = mixture("mixtral", experts_implementation="batched_mm").model.layers[0].mlp
    compiled(block, quantize="int8")(torch.randn(1, 3, 32))
    assert "gate_up_proj_ are picked by index" in caplog.text
    assert "down_proj_ are picked by index" in caplog.text
