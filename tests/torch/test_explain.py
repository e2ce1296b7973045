"""matfuse.torch.explain()."""

import pytest
import torch

import matfuse as mf
from compiling import compiled, mlp
from matfuse.torch import Explanation, Part, convert, enable, explain
from matfuse.torch._convert import install
from quantized import random_blocks


def rows(explanation, runner="matfuse"):
    return {
        (each.name, each.note): each.calls for each in explanation.parts if each.runner == runner
    }


def test_explain(record):
    model = torch.nn.Sequential(mlp(), torch.nn.Softplus())
    explanation = explain(model, torch.randn(3, 16), options={"pack": True})
    notes = {(part.runner, part.name, part.note) for part in explanation.parts}
    assert ("PyTorch", "softplus", "matfuse has no such operator") in notes
    assert any(
        runner == "matfuse" and "gelu" in note and "packed" in note for runner, _, note in notes
    )
    assert len(explanation.graphs) == 1
    assert 0 < explanation.share("matfuse") < 1 - explanation.share("PyTorch") < 1
    assert "1 x softplus: matfuse has no such operator" in str(explanation)


def test_explain_again_and_again_and_of_a_compiled_model(record):
    model, x = mlp(), torch.randn(3, 16)
    for _ in range(torch._dynamo.config.recompile_limit + 1):
        assert explain(model, x).graphs
    assert explain(compiled(model), x).graphs


def test_explain_waits_for_a_growing_cache_to_stop_compiling(record):
    def function(x, cache):
        cache["keys"] = torch.cat([cache["keys"], x])
        return x @ cache["keys"].T

    cache = {"keys": torch.randn(2, 4)}
    explanation = explain(function, torch.randn(1, 4), cache)
    assert len(cache["keys"]) == 2 + 3  # one length, any length, and the call that is described
    assert "with 1 stretch in matfuse" in str(explanation)


def test_explain_says_that_gradients_are_the_cause(record):
    with torch.enable_grad():
        explanation = explain(mlp(), torch.randn(3, 16))
    assert {part.note for part in explanation.parts} == {"it needs a gradient"}


def test_explain_raises_pytorchs_error(record):
    model = torch.nn.Sequential(torch.nn.Embedding(5, 4), torch.nn.Linear(4, 4))
    with pytest.raises(IndexError, match="in self"):
        explain(model, torch.tensor([5]))


def test_a_plain_model_is_called_once_and_nothing_is_printed(record, capfd):
    model, calls = mlp(), []
    model.register_forward_hook(lambda *_: calls.append(torch.compiler.is_compiling()))
    explanation = explain(model, torch.randn(3, 16), compile=False)
    assert calls == [False]
    assert rows(explanation, "PyTorch") == {
        ("linear", ""): 2,
        ("gelu", ""): 1,
        ("layer_norm", ""): 1,
    }
    assert explanation.share("matfuse") == 0 < explanation.share("PyTorch") < 1
    assert "matfuse did not run" in str(explanation)
    assert capfd.readouterr() == ("", "")


def test_the_call_takes_its_usual_path(record):
    layer = torch.nn.TransformerEncoderLayer(8, 2, 8, batch_first=True).eval()
    explanation = explain(layer, torch.randn(2, 3, 8), compile=False)
    assert ("_transformer_encoder_layer_fwd", "") in rows(explanation, "PyTorch")


FORMATS = [
    ({}, "packed f32 weight"),
    ({"quantize": "bf16"}, "packed bf16 weight"),
    ({"quantize": "int4"}, "int4 weight"),
    ({"quantize": "int8", "quantize_input": "int8"}, "int8 weight, int8 inputs"),
]


@pytest.mark.parametrize(("options", "name"), FORMATS)
def test_formats_are_named(record, options, name):
    layer, x = torch.nn.Linear(32, 8, bias=False), torch.randn(3, 32)
    fast = compiled(layer, pack=True, **options)
    assert rows(explain(fast, x, compile=False)) == {("fused_matmul", name): 1}
    assert rows(explain(layer, x, options={"pack": True, **options})) == {("fused_matmul", name): 1}
    convert(layer, **options)
    assert rows(explain(layer, x, compile=False)) == {("linear", name): 1}
    assert rows(explain(layer, x)) == {("matmul", name): 1}


def test_an_imported_format_and_an_embedding(record):
    model = torch.nn.Sequential(torch.nn.Embedding(8, 256), torch.nn.Linear(256, 8, bias=False))
    model[1].weight = model[0].weight
    install(model, {"1.weight": mf.pack_blocks(random_blocks("q4_K", 8, 256)[0], "q4_K")})
    for compile in (False, True):
        explanation = explain(model, torch.tensor([3]), compile=compile)
        assert [note for _, note in rows(explanation)] == ["q4_K weight"] * 2


def test_a_weight_that_is_read_where_it_lies(record):
    layer, x = torch.nn.Linear(8, 8, dtype=torch.bfloat16), torch.ones(3, 8, dtype=torch.bfloat16)
    assert rows(explain(layer, x)) == {("fused_matmul", "bf16 weight, bias x"): 1}


def test_a_compiled_model_is_not_compiled_again(record):
    fast, x = compiled(torch.nn.Sequential(mlp(), torch.nn.Softplus())), torch.randn(3, 16)
    fast(x)
    with torch.compiler.set_stance("fail_on_recompile"):
        explanation = explain(fast, x, compile=False)
        fast(x)
    assert (len(record.graphs), record.runs, len(explanation.graphs)) == (1, 3, 1)
    assert rows(explanation, "PyTorch") == {("softplus", "matfuse has no such operator"): 1}


def test_another_back_end(record):
    fast = torch.compile(convert(mlp(), quantize="int8"), backend="aot_eager")
    explanation = explain(fast, torch.randn(3, 16), compile=False)
    assert rows(explanation) == {("linear", "int8 weight"): 2}
    assert ("compiled code", "another back end's") in rows(explanation, "PyTorch")
    assert "with 2 calls of matfuse" in str(explanation)


def test_a_backward_pass(record):
    model, x = convert(mlp(), quantize="int8"), torch.randn(3, 16, requires_grad=True)
    with torch.enable_grad():
        explanation = explain(lambda: model(x).sum().backward(), compile=False)
    assert rows(explanation) == {("linear", "int8 weight"): 2, ("embedding", "int8 weight"): 2}
    assert ("gelu_backward", "") in rows(explanation, "PyTorch")
    assert explanation.share("matfuse") + explanation.share("PyTorch") < 1


def test_an_enabled_training_step(record):
    model, x = mlp(128), torch.randn(64, 128, requires_grad=True)
    with torch.enable_grad(), enable():
        explanation = explain(lambda: model(x).sum().backward(), compile=False)
        compiled_rows = rows(explain(model, x))
    assert rows(explanation) == {("addmm", ""): 2, ("mm", ""): 4}
    assert rows(explanation, "PyTorch")["linear", "what surrounds matfuse's work"] == 2
    assert compiled_rows == {("addmm", ""): 2}


def test_rows_of_nothing_are_left_out():
    parts = [Part("matfuse", "mm", "", 2, 0.9996), Part("PyTorch", "view", "", 1, 0.0003)]
    assert str(Explanation(parts, seconds=1)).splitlines() == [
        "1000.00 ms, with 2 calls of matfuse",
        "100.0%  matfuse",
        "  100.0%  2 x mm",
    ]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"compile": False, "options": {"quantize": "int8"}}, ValueError, "would be ignored"),
        ({"quantize": "int8"}, TypeError, "no parameter quantize; put it in options"),
        ({"compile": "no"}, TypeError, "must be True or False"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        explain(lambda **_: None, **arguments)


def test_an_error_leaves_the_profiler_off():
    with pytest.raises(RuntimeError, match="already running"):
        explain(explain, torch.nn.ReLU(), torch.ones(1), compile=False)
    assert not torch.autograd._profiler_enabled()
    assert explain(lambda quantize: torch.ones(2) * quantize, quantize=1, compile=False).parts
