"""matfuse.torch.convert() on mixtures of experts."""

import copy
import importlib
import pickle
import types
import weakref
from pathlib import Path

import peft
import pytest
import safetensors.torch
import torch
import transformers
from torch import nn
from torch.testing import assert_close

from compiling import assert_matches
from converting import FORMS, Language, convert_with_twin, formats, operators_of, packed_weights
from matfuse.torch import convert
from matfuse.torch._packed import operators
from small_models import WORDS, mixture

STORED = Path(__file__).parent / "data" / "experts_v1.pt"
TOKENS = torch.arange(1, 15).view(2, 7) * 3 % WORDS
IMPLEMENTATIONS = ("grouped_mm", "eager", "batched_mm")
EVERY_WAY = [
    *((name, each) for name in ("qwen3_moe", "gpt_oss") for each in IMPLEMENTATIONS),
    ("mixtral", "auto"),
    ("llama4", "eager"),
]
OTHERS = {
    "NemotronHExperts": "nemotron_h",
    "AriaExperts": "aria",
    "DeepseekV4Experts": "deepseek_v4",
    "MuseSparkExperts": "muse_spark",
}
OFFS = torch.tensor([2, 2, 3, 6], dtype=torch.int32)  # of 7 rows


def build(name, implementation=None, seed=0):
    torch.manual_seed(seed)
    return Language(mixture(name, experts_implementation=implementation))


def stacks(model):
    return {name: each for name, each in packed_weights(model).items() if each.ndim == 3}


class Experts(nn.Module):
    """Only the names and the shapes are transformers'."""

    def __init__(self, is_transposed=False, dtype=torch.float32):
        super().__init__()
        torch.manual_seed(0)
        shapes = {"gate_up_proj": (16, 12), "down_proj": (12, 8)}
        for name, shape in shapes.items():
            values = torch.randn(4, *shape[:: -1 if is_transposed else 1], dtype=dtype)
            self.register_parameter(name, nn.Parameter(values))


def unpacked_rows(monkeypatch):
    """A list that gets the count of the rows of each weight that is read as values."""
    counts, read = [], operators._read_rows

    def count(store, rows, dtype):
        counts.append(rows.numel())
        return read(store, rows, dtype)

    monkeypatch.setattr(operators, "_read_rows", count)
    return counts


@pytest.mark.parametrize("form", ["plain", "int8", "int4"])
@pytest.mark.parametrize(("name", "implementation"), EVERY_WAY)
def test_each_implementation_is_right_and_unpacks_nothing(name, implementation, form, monkeypatch):
    model = build(name, implementation)
    twin = convert_with_twin(model, **FORMS[form])
    assert len(stacks(model)) == 2
    counts = unpacked_rows(monkeypatch)
    for mode in (torch.enable_grad, torch.no_grad, torch.inference_mode):
        with mode():
            for tokens in (TOKENS, TOKENS[:1, :1]):
                assert_matches(model(tokens), twin(tokens))
    assert not counts


@pytest.mark.parametrize("name", ["mixtral", "gpt_oss"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("options", [{}, {"quantize": "int8", "quantize_input": "int8"}])
def test_narrow_experts_are_as_near_to_the_truth_as_eager_modes(name, dtype, options):
    """The routing is given, since one rounding in a router may choose another expert."""
    experts = build(name).model.model.layers[0].mlp.experts.to(dtype)
    twin = convert_with_twin(experts, **options)
    x, weights = torch.randn(9, 32).to(dtype), torch.rand(9, 2).to(dtype)
    chosen = torch.rand(9, 6).topk(2).indices
    with torch.no_grad():
        ours, theirs = experts(x, chosen, weights), twin(x, chosen, weights)
        exact = twin.float()(x.float(), chosen, weights.float())
    assert ours.dtype == dtype
    rounding = 0.02 * exact.norm() if options else 0  # of the inputs, to 8 bits
    assert torch.dist(ours.float(), exact) < 1.3 * torch.dist(theirs.float(), exact) + rounding


def others_experts(name):
    """Without a gate; transposed; with a gate of its own; with a norm after each expert."""
    family, sizes = OTHERS[name], {"intermediate_size": 24, "moe_intermediate_size": 24}
    kind = getattr(importlib.import_module(f"transformers.models.{family}.modeling_{family}"), name)
    counts = dict.fromkeys(("n_routed_experts", "num_local_experts", "moe_num_experts"), 5)
    config = types.SimpleNamespace(
        **sizes | counts | dict.fromkeys(("hidden_size", "moe_hidden_size", "moe_latent_size"), 32),
        hidden_act="gelu",
        mlp_hidden_act="relu2",
        swiglu_limit=1,
        post_norm_eps=1,
        _experts_implementation="eager",
    )
    torch.manual_seed(0)
    experts = kind(config)
    for each in experts.parameters():
        nn.init.normal_(each, std=0.3)
    return experts


@pytest.mark.parametrize("name", OTHERS)
def test_inference_gives_what_the_loop_over_experts_does(name):
    """An expert may be chosen twice, and one past the last is none."""
    experts = others_experts(name)
    twin = convert_with_twin(experts, quantize="int8")
    experts.config._experts_implementation = "grouped_mm"
    x, weights = torch.randn(32, 3).T, torch.rand(3, 2)
    chosen = torch.tensor([[4, 0], [2, 2], [1, 3 if name == "MuseSparkExperts" else 5]])
    with torch.no_grad():
        assert_close(experts(x, chosen, weights), twin(x, chosen, weights))
        assert experts(x[:0], chosen[:0], weights[:0]).shape == (0, 32)
        names = operators_of(lambda: experts(x, chosen, weights))
    assert names.count("matfuse::grouped_mm") == 2
    assert ("aten::histc" in names) == (name == "MuseSparkExperts")


def test_experts_keep_their_hooks_and_a_subclass_its_forward():
    experts = build("mixtral", "batched_mm").model.model.layers[0].mlp.experts

    class Doubling(type(experts)):
        def forward(self, *arguments):
            return 2 * super().forward(*arguments)

    arguments = torch.randn(1, 32), torch.tensor([[4, 1]]), torch.rand(1, 2)
    for each in (experts, Doubling(experts.config)):
        each.load_state_dict(experts.state_dict())
        each.act_fn.register_forward_hook(lambda _, __, result: result + 1)
        twin = convert_with_twin(each)
        with torch.no_grad():
            assert_close(each(*arguments), twin(*arguments))


@pytest.mark.parametrize("name", ["mixtral", "llama4"])
def test_autocast_is_followed(name):
    model = build(name)
    twin = convert_with_twin(model)
    with torch.autocast("cpu"), torch.no_grad():
        assert_matches(model(TOKENS[:1, :2]), twin(TOKENS[:1, :2]), tolerance=0.03)


@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_stack_reads_as_its_values(is_transposed, monkeypatch):
    experts = Experts(is_transposed)
    twin = convert_with_twin(experts, quantize="int8")
    assert experts.down_proj.parts[0].shape == (4, 12, 8)
    chosen = torch.tensor([[3, -4], [1, 1]])
    readings = [
        lambda w: w.clone(),
        lambda w: w.mT[chosen],
        lambda w: w[chosen],
        lambda w: w[-1],
        lambda w: w[torch.tensor(2)].T[1:, 2],
        lambda w: w[1:3, :, ::2],
        lambda w: w.view(-1)[100:300],
        lambda w: w[torch.tensor([True, False, False, True])],
        lambda w: w.transpose(0, 2) * 1,
        lambda w: torch.ones(4, 2, w.shape[1]) @ w,
        lambda w: torch.bmm(torch.ones(4, 3, w.shape[2]), w.transpose(-1, -2)),
        lambda w: torch.ones(2, w.shape[1]) @ w[2],
        lambda w: nn.functional.linear(torch.ones(w.shape[2]), w[3]),
        lambda w: nn.functional.embedding(torch.tensor([1]), w[1]),
    ]
    for read in readings:
        assert_close(read(experts.down_proj).clone(), read(twin.down_proj).detach())
    counts = unpacked_rows(monkeypatch)
    experts.down_proj[2].clone(), experts.down_proj[torch.tensor([0, 3])]
    assert counts == [12, 24]
    for index in (4, -5, torch.tensor(4), torch.tensor([4])):
        with pytest.raises(IndexError):
            experts.down_proj[index]
    for view in (experts.down_proj[1], experts.down_proj.transpose(1, 2)):
        with pytest.raises(RuntimeError, match="cannot be written"):
            view.zero_()


def test_bad_grouped_products_are_refused():
    factors, x = convert(Experts()).down_proj.mT, torch.ones(7, 8)
    for rows, offs in [(x[:, :4], OFFS), (x.bfloat16(), OFFS), (x, OFFS[:3]), (x, OFFS.float())]:
        with pytest.raises(RuntimeError):
            torch._grouped_mm(rows, factors, offs=offs)
    for offs in (OFFS.flip(0), OFFS + 2):
        for rows, stack in [(x, factors), (torch.ones(7, 12), factors.mT)]:
            with pytest.raises(ValueError, match="offs"):
                torch._grouped_mm(rows, stack, offs=offs)


@pytest.mark.parametrize(("name", "implementation"), EVERY_WAY)
def test_gradients_reach_everything_but_the_packed_weights(name, implementation):
    model = build(name, implementation)
    twin = convert_with_twin(model, quantize="int8")
    trained = [name for name, each in model.named_parameters() if each.requires_grad]
    ours, theirs = (
        torch.autograd.grad(each(TOKENS).sin().sum(), list(map(each.get_parameter, trained)))
        for each in (model, twin)
    )
    assert_close(ours, theirs, rtol=1e-3, atol=1e-3)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script.*")  # in PyTorch's own rules for jvp
@pytest.mark.parametrize("form", ["plain", "int8"])
def test_every_kind_of_derivative_is_right(form):
    factors = convert(Experts(), **FORMS[form]).double().down_proj.mT
    x = torch.randn(7, 8, dtype=torch.float64, requires_grad=True)

    def call(x):
        return torch._grouped_mm(x, factors, offs=OFFS).sin()

    assert torch.autograd.gradcheck(call, x, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(call, x)
    assert_close(call(x)[3:], torch.cat([x[3:6] @ factors[3].clone(), x.new_zeros(1, 12)]).sin())


@pytest.mark.filterwarnings("ignore:The .grad attribute")  # which opcheck reads
def test_the_operators_keep_pytorchs_rules():
    weight, ops = convert(Experts(), quantize="int8").down_proj, torch.ops.matfuse
    for operator, inputs, outputs in [(ops.grouped_mm, 8, 12), (ops.grouped_mm_backward, 12, 8)]:
        x = torch.randn(inputs, 7).T.requires_grad_()
        torch.library.opcheck(operator, (x, weight.handle, OFFS, outputs))


@pytest.mark.parametrize("stack", [None, ["experts.down_proj"]])
def test_lora_trains_on_quantised_experts(stack):
    model = convert(build("qwen3_moe").model, quantize="int8")
    config = peft.LoraConfig(target_modules=["q_proj", "v_proj"], target_parameters=stack)
    tuned = peft.get_peft_model(model, config)
    optimizer, losses = torch.optim.Adam(tuned.parameters(), lr=0.01), []
    for _ in range(4):
        losses.append(tuned(TOKENS, labels=TOKENS).loss)
        losses[-1].backward()
        optimizer.step()
        optimizer.zero_grad()
    assert losses[-1] < losses[0]
    assert len(stacks(tuned)) == 2


def test_a_stack_that_is_thawed_is_trained():
    model = build("mixtral")
    twin = convert_with_twin(model, quantize="int8")
    model(TOKENS)
    for each in (model, twin):
        each.requires_grad_()(TOKENS).sin().sum().backward()
        torch.optim.SGD(each.parameters(), lr=0.01).step()
    assert_close(model.state_dict(), twin.state_dict())
    with torch.no_grad():
        assert_matches(model(TOKENS), twin(TOKENS))


def test_the_originals_are_freed_and_then_the_packed_stacks():
    experts = build("mixtral").model.model.layers[0].mlp.experts
    originals = [weakref.ref(each.untyped_storage()) for each in experts.parameters()]
    with torch.no_grad():
        convert(experts)(torch.ones(1, 32), torch.tensor([[0, 1]]), torch.ones(1, 2))
    assert not any(each() for each in originals)
    assert repr(experts).startswith("PackedMixtralExperts(\n  format=f32")
    store = weakref.ref(experts.down_proj.store)
    experts.down_proj = None
    assert store() is None


def test_keep_leaves_experts_alone():
    model = convert(build("mixtral"), quantize="int8", keep="experts")
    assert formats(model)
    assert not stacks(model)


def test_a_router_that_is_a_linear_layer_stays_exact():
    model = build("llama4")
    router = model.model.model.layers[0].feed_forward.router
    before = router.weight.clone()
    assert set(formats(convert(model, quantize="int4")).values()) == {"int4", "int8", "f32"}
    assert torch.equal(router.weight, before)


@pytest.mark.parametrize("form", ["plain", "int8"])
def test_a_cast_keeps_the_stacks_packed(form):
    model = build("gpt_oss")
    twin = convert_with_twin(model, **FORMS[form]).bfloat16()
    for name, stack in stacks(model.bfloat16()).items():
        assert stack.parts[0].format == {"plain": "bf16"}.get(form, form)
        assert torch.equal(stack, twin.get_parameter(name))
    assert model(TOKENS).dtype == torch.bfloat16


@pytest.mark.parametrize("options", [{}, {"quantize": "int4", "quantize_input": "int8"}])
@pytest.mark.parametrize("name", ["mixtral", "gpt_oss"])
def test_a_model_is_stored_and_copied_exactly(name, options, tmp_path):
    model, floats = build(name), build(name).state_dict()
    expected = convert(model, **options)(TOKENS)
    assert list(model.state_dict()) == list(floats)
    by_state, by_file = (convert(build(name, seed=1)) for _ in range(2))
    by_state.load_state_dict(model.state_dict())
    model.model.save_pretrained(tmp_path)
    safetensors.torch.load_model(by_file.model, tmp_path / "model.safetensors")
    by_values = convert(build(name, seed=1), **options)
    by_values.load_state_dict(floats)
    copies = copy.deepcopy(model), pickle.loads(pickle.dumps(model))
    for each in (by_state, by_file, by_values, *copies):
        assert formats(each) == formats(model)
        assert torch.equal(each(TOKENS), expected)
    if not options:
        loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
        assert_close(Language(loaded).state_dict(), floats, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["mixtral", "qwen3_moe"])
def test_a_quantised_model_whose_experts_are_kept_is_saved_under_its_own_names(name, tmp_path):
    model = convert(build(name), quantize="int8", keep="experts")
    model.model.save_pretrained(tmp_path)
    again = convert(build(name, seed=1), keep="experts")
    safetensors.torch.load_model(again.model, tmp_path / "model.safetensors")
    assert torch.equal(again(TOKENS), model(TOKENS))


@pytest.mark.parametrize("name", ["mixtral", "qwen3_moe"])
def test_stored_bytes_are_never_cut_up_into_a_file(name, tmp_path):
    """The whole model does not know that a part of it was converted."""
    whole = build(name).model
    convert(whole.model, quantize="int8")
    whole.save_pretrained(tmp_path, save_original_format=False)
    with pytest.raises(RuntimeError, match="save_original_format=False"):
        whole.save_pretrained(tmp_path)
    again = convert(build(name, seed=1).model, keep="lm_head")
    safetensors.torch.load_model(again, tmp_path / "model.safetensors")
    assert torch.equal(again.model(TOKENS)[0], whole.model(TOKENS)[0])


def test_a_state_of_other_experts_is_refused():
    experts = convert(Experts(), quantize="int8")
    state = experts.state_dict()
    with pytest.raises(RuntimeError, match=r"shapes \[\(4, 16, 12\)\], not \[\(4, 12, 8\)\]"):
        experts.load_state_dict(state | {"down_proj": state["gate_up_proj"]})


def test_version_1_opens():
    """The file has a whole model, its state, and the values that its weights had."""
    stored = torch.load(STORED, weights_only=False)
    model = stored["model"]
    assert set(formats(model).values()) == {"f32", "bf16", "int8", "int4"}
    other = copy.deepcopy(model)
    other.load_state_dict({name: each * 0 for name, each in stored["values"].items()})
    other.load_state_dict(stored["state"])
    for each in (model, other):
        values = {name: weight.clone() for name, weight in stacks(each).items()}
        assert_close(values, stored["values"], rtol=0, atol=0)
    assert model["int4"].down_proj.parts[0].quantize_input == "int8"


@pytest.mark.parametrize(
    ("name", "implementation"),
    [("qwen3_moe", "batched_mm"), ("gpt_oss", "grouped_mm"), ("llama4", "eager")],
)
def test_a_model_compiles_whole_with_its_gradients(name, implementation):
    torch.compiler.reset()
    model = build(name, implementation)
    twin = convert_with_twin(model, quantize="int8")
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    trained = [name for name, each in model.named_parameters() if each.requires_grad]

    def run(call, owner):
        result = call(TOKENS)
        wanted = list(map(owner.get_parameter, trained))
        return result, torch.autograd.grad(result.sin().sum(), wanted)

    assert_close(run(compiled, model), run(twin, twin), rtol=1e-3, atol=1e-3)
    names = operators_of(lambda: run(compiled, model))
    assert names.count("matfuse::grouped_mm") == names.count("matfuse::grouped_mm_backward") == 2


@pytest.mark.filterwarnings("ignore:.*LeafSpec", "ignore:While compiling")  # as for any model
@pytest.mark.parametrize(("name", "strict"), [("mixtral", False), ("qwen3_moe", True)])
def test_a_block_exports_with_a_dynamic_batch(name, strict, tmp_path):
    model = convert(build(name).model.model.layers[0].mlp, quantize="int4")
    x, larger = torch.randn(2, 3, 32), torch.randn(5, 3, 32)
    shapes = [{0: torch.export.Dim.DYNAMIC}]
    with torch.no_grad():
        program = torch.export.export(model, (x,), dynamic_shapes=shapes, strict=strict)
    torch.export.save(program, tmp_path / "model.pt2")
    assert_close(torch.export.load(tmp_path / "model.pt2").module()(larger), model(larger))
    decomposed = program.run_decompositions()
    targets = [node.target for node in decomposed.graph.nodes]
    assert targets.count(torch.ops.matfuse.grouped_mm.default) == 2
    assert torch.ops.matfuse.embedding.default not in targets
    assert_close(decomposed.module()(larger), model(larger), rtol=1e-4, atol=1e-4)
