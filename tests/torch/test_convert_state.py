"""Storing, copying, sending and tracing converted models."""

import copy
import io
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
import transformers
from torch import nn
from torch.distributed import checkpoint
from torch.testing import assert_close

import matfuse
from converting import FORMS, MODELS, build, convert_with_twin, formats, llama
from matfuse.torch import convert
from matfuse.torch._convert import install
from matfuse.torch._packed.store import _stores, find_store

STORED = Path(__file__).parent / "data" / "converted_v1.pt"
EVERY_FORM = [*FORMS.values(), {"quantize": "int4", "quantize_input": "int8"}]


def through_file(value, **options):
    torch.save(value, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), **options)


def assert_same(copied, model, x):
    assert formats(copied) == formats(model)
    assert len(list(copied.parameters())) == len(list(model.parameters()))  # so the ties hold
    assert torch.equal(copied(x), model(x))


@pytest.mark.parametrize("options", EVERY_FORM)
@pytest.mark.parametrize("name", ["attention", "gpt2"])
def test_a_state_loads_exactly_and_brings_its_format(name, options, tmp_path):
    model, x = build(name)
    keys = list(model.state_dict())
    convert(model, **options)
    assert list(model.state_dict()) == keys
    for assign in (False, True):
        other = convert(build(name, seed=1)[0])
        other.load_state_dict(through_file(model.state_dict(), weights_only=True), assign=assign)
        assert_same(other, model, x)
    other = convert(build(name, seed=1)[0], **options)
    safetensors.torch.save_model(model, tmp_path / "model.safetensors")
    safetensors.torch.load_model(other, tmp_path / "model.safetensors")
    assert_same(other, model, x)


@pytest.mark.parametrize("options", EVERY_FORM)
@pytest.mark.parametrize("name", ["attention", "gpt2"])
def test_floats_are_packed_as_they_load(name, options):
    model, x = build(name)
    other = convert(build(name, seed=1)[0], **options)
    other.load_state_dict(model.state_dict())
    assert_same(other, convert(model, **options), x)


def test_a_state_of_the_weights_themselves_loads():
    model, x = build("attention")
    other = convert(build("attention", seed=1)[0])
    state = convert(model, quantize="int4").state_dict(keep_vars=True)
    other.load_state_dict(through_file(state, weights_only=True))
    assert_same(other, model, x)


def test_a_plain_models_state_is_the_originals(tmp_path):
    model = llama()
    state = copy.deepcopy(model.state_dict())
    assert_close(convert(model).state_dict(), state, rtol=0, atol=0)
    llama().load_state_dict(model.state_dict())
    model.save_pretrained(tmp_path)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    assert_close(loaded.state_dict(), state, rtol=0, atol=0)


def test_a_quantised_state_holds_a_tied_weight_once():
    model = convert(llama(), quantize="int8")
    state = model.state_dict()
    assert state["lm_head.weight"] is state["model.embed_tokens.weight"]
    assert bytes(state["lm_head.weight"][0]) == matfuse.save_packed(model.lm_head.weight.parts[0])
    with pytest.raises(RuntimeError, match=r"size mismatch for lm_head\.weight"):
        llama().load_state_dict(model.state_dict())


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("form", ["plain", "int8"])
@pytest.mark.parametrize("alias", [lambda each: each, torch.detach, lambda each: each.data[:]])
def test_a_write_to_a_state_reaches_the_model(alias, form, mode):
    model, x = build("gpt2")
    other = convert(build("gpt2", seed=1)[0], **FORMS[form])
    wanted = convert(model, **FORMS[form]).state_dict()
    with mode():
        for name, entry in other.state_dict().items():
            alias(entry).copy_(wanted[name])
    assert_same(other, model, x)


@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize("form", ["plain", "int4"])
def test_a_distributed_checkpoint_loads_in_place(form, tmp_path):
    model, x = build("llama")
    other = convert(build("llama", seed=1)[0], **FORMS[form])
    checkpoint.save(
        convert(model, **FORMS[form]).state_dict(), checkpoint_id=tmp_path, no_dist=True
    )
    checkpoint.load(other.state_dict(), checkpoint_id=tmp_path, no_dist=True)
    assert_same(other, model, x)


def test_a_write_to_a_state_that_cannot_reach_the_model_raises():
    layer = convert(nn.Linear(4, 3), quantize="int8")
    before, old = layer.weight.clone(), layer.state_dict()
    with pytest.raises(RuntimeError, match="not those of a stored weight"):
        layer.state_dict()["weight"].zero_()
    layer.load_state_dict(old)
    with pytest.raises(RuntimeError, match="has changed since"):
        old["weight"].add_(0)
    for copied in (copy.deepcopy(old), through_file(old), {"weight": old["weight"].clone()}):
        assert type(copied["weight"].zero_()) is torch.Tensor
    assert torch.equal(layer.weight, before)


def test_a_plain_state_can_be_assigned_to_another_model():
    model, x = build("mlp")
    other = build("mlp", seed=1)[0]
    other.load_state_dict(convert(model).state_dict(), assign=True)
    assert_close(other(x), model(x))
    assert_same(convert(other), model, x)


def test_a_layers_own_hook_changes_a_state_before_it_is_packed():
    layer = convert(nn.Linear(4, 3, bias=False))
    layer.register_load_state_dict_pre_hook(
        lambda _, state, *rest: state.update(weight=state.pop("kernel").T)
    )
    kernel = torch.randn(4, 3)
    layer.load_state_dict({"kernel": kernel})
    assert torch.equal(layer.weight, kernel.T)


def _newer(saved):
    return saved.index_fill(1, torch.tensor(8), 200)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda saved: saved[:, :-1], "bytes"),
        (lambda saved: saved[:0], "shapes"),
        (lambda saved: saved.repeat(2, 1), "shapes"),
        (torch.zeros_like, "stored weight"),
        (_newer, "version"),
        (lambda _: convert(nn.Linear(3, 8), quantize="int8").state_dict()["weight"], "shapes"),
        (lambda _: torch.ones(8, 3), r"the shape \(8, 3\), not \(3, 8\)"),
        (lambda _: torch.ones(3, 8, device="meta"), "no values"),
        (lambda _: [1], "must be a tensor"),
    ],
)
def test_a_bad_state_is_refused_by_name(spoil, message):
    layer = convert(nn.Linear(8, 3, bias=False), quantize="int8")
    before = layer.weight.clone()
    with pytest.raises(RuntimeError, match=f'cannot load "weight": .*{message}'):
        layer.load_state_dict({"weight": spoil(layer.state_dict()["weight"])})
    assert torch.equal(layer.weight, before)


def test_a_checkpoints_format_is_stored_and_takes_no_floats():
    layer = nn.Linear(32, 3, bias=False, device="meta")
    codes = torch.arange(96, dtype=torch.uint8).view(3, 32) % 8
    install(layer, {"weight": matfuse.pack_codes(codes, torch.ones(3, 1), bits=3)})
    other = convert(nn.Linear(32, 3, bias=False))
    other.load_state_dict(layer.state_dict())
    assert torch.equal(other.weight, codes - 4.0)
    with pytest.raises(RuntimeError, match="codes3"):
        layer.load_state_dict({"weight": torch.ones(3, 32)})


def test_loading_again_and_again_leaves_nothing_behind():
    layer, state = convert(nn.Linear(4, 3)), nn.Linear(4, 3).state_dict()
    copied_handle = layer.weight.handle.clone()
    for _ in range(3):
        layer.load_state_dict(state)
    assert sum(each is layer.weight.store for each in _stores.values()) == 1
    assert find_store(copied_handle) is layer.weight.store


def test_a_load_between_forward_and_backward_is_noticed():
    layer = convert(nn.Linear(4, 3))
    result = layer(torch.ones(4, requires_grad=True))
    layer.load_state_dict(nn.Linear(4, 3).state_dict())
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


@pytest.mark.parametrize(
    "duplicate",
    [
        copy.deepcopy,
        lambda model: pickle.loads(pickle.dumps(model)),
        lambda model: through_file(model, weights_only=False),
    ],
    ids=["deepcopy", "pickle", "torch.save"],
)
@pytest.mark.parametrize("name", ["transformer", "gpt2"])
def test_a_copy_is_the_same_and_apart(name, duplicate):
    model, x = build(name)
    expected = convert(model, quantize="int4", quantize_input="int8")(x)
    copied = duplicate(model)
    assert_same(copied, model, x)
    assert list(map(type, copied.modules())) == list(map(type, model.modules()))
    copied.load_state_dict(build(name, seed=1)[0].state_dict())
    assert not torch.equal(copied(x), expected)
    assert torch.equal(model(x), expected)


def test_version_1_opens():
    """The file has a whole model, its state, and the values that its weights had."""
    stored = torch.load(STORED, weights_only=False)
    model = stored["model"]
    assert set(formats(model).values()) == {"f32", "bf16", "int8", "int4"}
    assert model["head"].weight is model["table"].weight
    other = copy.deepcopy(model)
    other.load_state_dict({name: each * 0 for name, each in stored["values"].items()})
    other.load_state_dict(stored["state"])
    for each in (model, other):
        values = dict(each.named_parameters(remove_duplicate=False))
        assert_close(
            {name: values[name].clone() for name in values}, stored["values"], rtol=0, atol=0
        )
    assert model["head"].weight.parts[0].quantize_input == "int8"


WORKERS = """
import os, sys, torch, matfuse.torch

def work(rank, model, x, results):
    results.put((model(x).tolist(), model[0].weight.parts[0].format, matfuse.info().kernels))

if __name__ == "__main__":
    torch.set_grad_enabled(False)
    model = torch.nn.Sequential(torch.nn.Linear(70, 50), torch.nn.Linear(50, 3))
    matfuse.torch.convert(model, quantize="int4").share_memory()
    x, results = torch.randn(2, 70), torch.multiprocessing.get_context("spawn").SimpleQueue()
    expected = model(x)
    os.environ["MATFUSE_ISA"] = "portable"
    torch.multiprocessing.spawn(work, (model, x, results))
    values, form, kernels = results.get()
    assert (form, kernels) == ("int4", "portable")
    torch.testing.assert_close(torch.tensor(values), expected)
"""


def run_script(path, text, *arguments, **variables):
    path.write_text(text)
    command = [sys.executable, path, *arguments]
    subprocess.run(command, check=True, timeout=200, env=os.environ | variables)


def test_a_spawned_worker_gets_the_model_for_its_own_cpu(tmp_path):
    run_script(tmp_path / "workers.py", WORKERS)


MAPPED = """
import sys, torch, safetensors.torch, matfuse.torch
model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.LayerNorm(64))
x = torch.ones(64)
expected = model(x)
safetensors.torch.save_file(model.state_dict(), sys.argv[1])
model.load_state_dict(safetensors.torch.load_file(sys.argv[1]), assign=True)
assert sys.argv[1] in open("/proc/self/maps").read()
torch.testing.assert_close(matfuse.torch.convert(model)(x), expected)
assert sys.argv[1] not in open("/proc/self/maps").read()
"""


def test_a_mapped_file_is_let_go(tmp_path):
    run_script(tmp_path / "mapped.py", MAPPED, tmp_path / "model.safetensors")


@pytest.mark.filterwarnings("ignore:The .grad attribute")  # which opcheck reads
def test_the_operators_keep_pytorchs_rules():
    weight = convert(nn.MultiheadAttention(8, 2), quantize="int8").in_proj_weight
    x, bias = (
        torch.randn(3, 2, 8).transpose(0, 1).requires_grad_(),
        torch.randn(16, requires_grad=True),
    )
    torch.library.opcheck(torch.ops.matfuse.linear, (x, weight.handle, bias, 8, 24))
    rows = torch.tensor([[23, 0, 8]])
    torch.library.opcheck(torch.ops.matfuse.embedding, (weight.handle, rows, 8, torch.bfloat16))


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
@pytest.mark.parametrize("name", MODELS)
def test_a_model_compiles_whole_with_its_gradients(name, backend):
    torch.compiler.reset()
    model, x = build(name)
    twin = convert_with_twin(model, quantize="int8")
    compiled = torch.compile(model, backend=backend, fullgraph=True)
    trained = [name for name, each in model.named_parameters() if each.requires_grad]
    results = []
    for call, each in [(compiled, model), (twin, twin)]:
        result = call(x)
        wanted = list(map(each.get_parameter, trained))
        results.append((result, torch.autograd.grad(result.sin().sum(), wanted)))
    assert_close(*results, rtol=1e-3, atol=1e-3)
    model.to("cpu").load_state_dict(build(name, seed=1)[0].state_dict())
    assert_close(compiled(x), model(x), rtol=1e-3, atol=1e-3)


def test_a_graph_break_may_leave_a_weight_or_a_view_of_one_to_eager_mode():
    torch.compiler.reset()
    model, x = build("transformer")
    convert(model, quantize="int8")
    mask = nn.Transformer.generate_square_subsequent_mask(5)  # whose check is a break

    def call(x):
        factor = model.model.encoder.layers[0].linear1.weight.T
        return model.model(x, x, tgt_mask=mask) @ factor

    with torch.no_grad():
        assert_close(torch.compile(call, backend="eager")(x), call(x))


@pytest.mark.filterwarnings("ignore:.*LeafSpec", "ignore:While compiling")  # as for any model
@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_a_model_exports_with_a_dynamic_batch(name, strict):
    model, x = build(name)
    convert(model, quantize="int4")
    shapes = [{0: torch.export.Dim.DYNAMIC}]
    program = torch.export.export(model, (x,), dynamic_shapes=shapes, strict=strict)
    larger = torch.cat([x, x.flip(1)])
    assert_close(program.module()(larger), model(larger))
    decomposed = program.run_decompositions()
    targets = [node.target for node in decomposed.graph.nodes]
    assert torch.ops.matfuse.linear.default in targets
    assert targets.count(torch.ops.matfuse.embedding.default) == (not x.is_floating_point())
    assert_close(decomposed.module()(larger), model(larger), rtol=1e-4, atol=1e-4)


EXPORTED = """
import sys, torch, matfuse.torch
x, expected = torch.load(sys.argv[1] + "/case.pt")
torch.testing.assert_close(torch.export.load(sys.argv[1] + "/model.pt2").module()(x), expected)
"""


def test_an_exported_program_opens_on_another_cpu(tmp_path):
    model, x = build("mlp")
    convert(model, quantize="int8")
    torch.export.save(torch.export.export(model, (x,)), tmp_path / "model.pt2")
    torch.save((x, model(x)), tmp_path / "case.pt")
    run_script(tmp_path / "exported.py", EXPORTED, tmp_path, MATFUSE_ISA="portable")


def test_a_handle_that_outlives_its_weight_is_an_error():
    handle = convert(nn.Linear(4, 3)).weight.handle.clone()
    with pytest.raises(RuntimeError, match="outlived the weight"):
        torch.ops.matfuse.linear(torch.ones(4), handle, None, 0, 3)
