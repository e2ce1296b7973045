"""matfuse.torch.convert(): what it changes, what the model then computes, and what it refuses."""

import concurrent.futures
import copy
import gc
import weakref

import peft
import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn import functional
from torch.nn.utils import parametrizations
from torch.testing import assert_close

import matfuse
from converting import FORMS, MODELS, build, convert_with_twin, formats, llama, operators_of
from matfuse.torch import convert

CLOSE = {"rtol": 1e-4, "atol": 2e-5}
MODES = [torch.enable_grad, torch.no_grad, torch.inference_mode]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", MODELS)
def test_a_model_computes_with_the_values_of_its_packed_weights(name, form):
    model, x = build(name)
    twin = convert_with_twin(model, **FORMS[form])
    assert all(type(each) is not nn.Linear for each in model.modules())
    expected = twin(x)
    for mode in MODES:
        with mode():
            assert_close(model(x), expected, **CLOSE)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", MODELS)
def test_no_weight_is_unpacked_for_a_product(name, mode):
    model, x = build(name)
    convert(model, quantize="int8")
    with mode():
        names = operators_of(lambda: model(x))
    assert "matfuse::linear" in names
    assert names.count("matfuse::embedding") == (not x.is_floating_point())


@pytest.mark.parametrize(
    "options", [*FORMS.values(), {"quantize": "int8", "quantize_input": "int8"}]
)
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.float16])
def test_a_layer_has_the_bits_of_the_packed_product(dtype, options):
    torch.manual_seed(0)
    layer, x = nn.Linear(70, 33, dtype=dtype), torch.randn(2, 3, 70, dtype=dtype)
    with torch.no_grad():
        expected = matfuse.linear(x, matfuse.pack(layer.weight, **options), layer.bias)
        assert_close(convert(layer, **options)(x), expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    "x",
    [
        torch.arange(6.0),
        torch.ones(0, 6),
        torch.ones(2, 0, 6),
        torch.arange(24.0).view(6, 2, 2).permute(1, 2, 0),
        torch.arange(6.0).expand(3, 2, 6),
        torch.arange(6.0).mul(1j).conj().imag,
        torch.frombuffer(bytearray(25), dtype=torch.float32, offset=1),
    ],
    ids=["vector", "empty", "empty inside", "permuted", "broadcast", "negated", "misaligned"],
)
def test_any_input_gives_an_ordinary_result(x):
    layer = nn.Linear(6, 4)
    twin = convert_with_twin(layer)
    result = layer(x)
    assert_close(result, twin(x.clone()))
    assert type(result) is torch.Tensor
    assert result.is_contiguous()
    result.relu_()


@pytest.mark.parametrize(
    "x", [torch.ones(2, 5), torch.ones(()), torch.ones(2, 6).double(), torch.ones(2, 6).long()]
)
def test_a_bad_input_gets_pytorchs_error(x):
    layer = nn.Linear(6, 4)
    twin = convert_with_twin(layer, quantize="int8")
    with pytest.raises(RuntimeError) as theirs:
        twin(x)
    with pytest.raises(RuntimeError) as ours:
        layer(x)
    assert str(ours.value) == str(theirs.value)


@pytest.mark.parametrize("token", [-1, 50])
def test_a_token_out_of_range_is_an_index_error(token):
    with pytest.raises(IndexError, match="out of range"):
        convert(llama())(torch.tensor([[1, token]]))


@pytest.mark.parametrize("form", ["plain", "int8"])
@pytest.mark.parametrize("name", ["mlp", "gpt2", "transformer"])
def test_autocast_is_followed(name, form):
    model, x = build(name)
    twin = convert_with_twin(model, **FORMS[form])
    exact = twin(x)
    with torch.autocast("cpu"):
        ours, theirs = model(x), twin(x)
    assert ours.dtype == theirs.dtype
    assert 0 < torch.dist(ours.float(), exact) < 1.5 * torch.dist(theirs.float(), exact)


@pytest.mark.parametrize("name", MODELS)
def test_gradients_reach_everything_but_the_packed_weights(name):
    model, x = build(name)
    twin = convert_with_twin(model, quantize="int8")
    trained = [name for name, each in model.named_parameters() if each.requires_grad]
    assert set(trained) == dict(model.named_parameters()).keys() - formats(model).keys()
    inputs = [x.requires_grad_()] if x.is_floating_point() else []

    def gradients(each):
        return torch.autograd.grad(
            each(x).sin().sum(), [*inputs, *map(each.get_parameter, trained)]
        )

    assert_close(gradients(model), gradients(twin), rtol=1e-3, atol=1e-3)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script.*")  # in PyTorch's own rules for jvp
def test_every_kind_of_derivative_is_right():
    layer = convert(nn.Linear(5, 3, dtype=torch.float64))
    x = torch.randn(2, 4, 5, dtype=torch.float64, requires_grad=True)

    def call(x, bias):
        return functional.linear(x, layer.weight, bias).sin()

    assert torch.autograd.gradcheck(call, (x, layer.bias), check_forward_ad=True)
    assert torch.autograd.gradcheck(call, (x[0, 0], layer.bias), check_batched_grad=True)
    assert torch.autograd.gradgradcheck(call, (x, layer.bias))
    weight = layer.weight.clone()
    for transform in (torch.func.jacrev, torch.func.jacfwd):
        assert_close(torch.vmap(transform(layer))(x[0]), weight.expand(4, 3, 5))

    def tangent(x):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(layer(forward_ad.make_dual(x, x))).tangent

    with torch.no_grad():
        for each in (
            tangent,
            torch.compile(tangent, backend=matfuse.torch.backend, fullgraph=True),
        ):
            assert_close(each(x.detach()), x @ weight.T)


def test_a_backward_pass_keeps_no_weight_in_floats():
    model, x = build("mlp")
    convert(model, quantize="int4")
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()), lambda _: x):
        model(x.requires_grad_())
    assert sorted(sizes) == [1, 1, 3 * 5 * 70]  # the two handles, and GELU's input


@pytest.mark.parametrize(
    "thaw", [lambda w: w.requires_grad_(), lambda w: setattr(w, "requires_grad", True)]
)
def test_a_weight_that_is_thawed_is_trained(thaw):
    model, x = build("gpt2")
    twin = convert_with_twin(model, quantize="int8")
    model.requires_grad_(False)
    assert formats(model)
    for each in (model, twin):
        for parameter in each.parameters():
            thaw(parameter)
        each(x).sin().sum().backward()
        torch.optim.SGD(each.parameters(), lr=0.01).step()
    assert_close(model.state_dict(), twin.state_dict())


def test_peft_trains_the_copy_that_it_makes_of_a_head():
    config = peft.LoraConfig(target_modules=["0"], modules_to_save=["2"])
    model, x = build("mlp")
    tuned = peft.get_peft_model(convert(model, quantize="int8"), config)
    head = model[2].modules_to_save["default"].weight
    before = head.clone()
    tuned(x).sum().backward()
    torch.optim.SGD([each for each in tuned.parameters() if each.requires_grad], lr=1).step()
    assert not torch.equal(head, before)
    assert "0.base_layer.weight" in formats(model)


@pytest.mark.parametrize("name", ["llama", "mlp"])
def test_distributed_data_parallel_takes_a_converted_model(process_group, name):
    model, x = build(name)
    expected = convert(model, quantize="int8")(x)
    assert torch.equal(nn.parallel.DistributedDataParallel(model)(x), expected)
    assert formats(model)


def test_a_tied_embedding_shares_the_output_layers_copy_in_int8():
    model = convert(llama(), quantize="int4", quantize_input="int8")
    assert model.lm_head.weight is model.model.embed_tokens.weight
    assert model.lm_head.weight.parts[0].quantize_input == "int8"
    in_int8 = {name for name, form in formats(model).items() if form != "int4"}
    assert in_int8 == {"lm_head.weight", "model.embed_tokens.weight"}
    assert "PackedLinear(in_features=32, out_features=50, bias=False, format=int8)" in repr(model)


def test_an_untied_output_layer_gets_int8_and_its_embedding_stays():
    model = llama()
    model.lm_head.weight = nn.Parameter(model.lm_head.weight.clone())
    assert formats(convert(model, quantize="int4"))["lm_head.weight"] == "int8"
    assert type(model.model.embed_tokens) is nn.Embedding


def test_parameters_on_one_memory_are_tied():
    first, second = nn.Linear(4, 4), nn.Linear(4, 4)
    second.weight.data = first.weight.data
    convert(nn.Sequential(first, second, first))
    assert first.weight is second.weight


@pytest.mark.parametrize(
    ("keep", "left"),
    [
        ("lm_head", {"lm_head", "embed_tokens"}),
        (["model.embed_tokens"], {"lm_head", "embed_tokens"}),
        (None, set()),
        (iter(["q_proj", "model.layers.0.mlp"]), {"q_proj", "gate_proj", "up_proj", "down_proj"}),
    ],
)
def test_keep_leaves_modules_alone(keep, left):
    model = llama()
    kinds = (nn.Linear, nn.Embedding)
    layers = {name: each for name, each in model.named_modules() if type(each) in kinds}
    weights = {name: each.weight for name, each in layers.items()}
    convert(model, quantize="int8", keep=keep)
    same = [name for name, each in layers.items() if each.weight is weights[name]]
    assert {name.rpartition(".")[2] for name in same} == left
    assert all(type(layers[name]) in kinds for name in same)


def test_a_full_name_in_keep_means_one_module():
    model = nn.Sequential(nn.Linear(2, 2), nn.Sequential(nn.Linear(2, 2)))
    assert set(formats(convert(model, keep=["0"]))) == {"1.0.weight"}


def test_a_layer_keeps_its_hooks_and_its_own_forward():
    class Doubling(nn.Linear):
        def forward(self, x):
            return 2 * (x @ self.weight.T)

    layer, x = Doubling(4, 3), torch.ones(2, 4)
    layer.register_forward_hook(lambda _, __, result: result + 1)
    expected = layer(x)
    assert isinstance(convert(layer), Doubling)
    assert_close(layer(x), expected)
    assert "matfuse::linear" in operators_of(lambda: layer(x))


def test_weights_that_are_not_stored_matrices_of_reals_stay():
    renormed = nn.Embedding(4, 4, max_norm=1)
    tied = nn.Linear(4, 4)
    tied.weight = renormed.weight
    odd = [parametrizations.weight_norm(nn.Linear(4, 4)), nn.Linear(4, 4, dtype=torch.complex64)]
    model = nn.ModuleList([renormed, tied, *odd])
    assert not formats(convert(model))
    with pytest.raises(ValueError, match="no linear layer to quantise"):
        convert(model, quantize="int8")


def test_adapters_stay_trainable():
    model = peft.get_peft_model(
        llama(), peft.LoraConfig(target_modules=["q_proj"], trainable_token_indices=[1])
    )
    trainable = model.get_nb_trainable_parameters()
    convert(model, quantize="int8")
    assert any(name.endswith("q_proj.base_layer.weight") for name in formats(model))
    assert model.get_nb_trainable_parameters() == trainable


def test_a_second_conversion_takes_effect_only_if_it_asks_for_another_form():
    layer = nn.Linear(64, 8)
    expected = convert(copy.deepcopy(layer), quantize="int4").weight.clone()
    weight = convert(convert(layer), quantize="int4").weight
    assert torch.equal(weight, expected)
    assert convert(layer).weight is weight
    assert convert(layer, quantize="int4", group_size=32).weight is weight
    assert convert(layer, quantize="int4", quantize_input="int8").weight.parts[0].quantize_input


def test_the_originals_are_freed_and_then_the_packed_weights():
    model = llama()
    originals = [
        weakref.ref(each.untyped_storage()) for each in model.parameters() if each.ndim > 1
    ]
    convert(model, quantize="int8")
    assert not any(each() for each in originals)
    store = weakref.ref(matfuse.torch._packed.store.find_store(model.lm_head.weight.handle))
    del model
    gc.collect()
    assert store() is None


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"quantize": "int3"}, ValueError, "^convert: quantize"),
        ({"quantize_input": "int8"}, ValueError, "^convert: quantize_input"),
        ({"quantize": "int8", "group_size": 32}, ValueError, "^convert: group_size"),
        ({"quantize": "int4", "group_size": 33}, ValueError, "^convert: group_size"),
        ({"keep": ["head"]}, ValueError, "keep names 'head', but the model has no such module"),
        ({"keep": [nn.Linear]}, TypeError, "takes modules' names"),
    ],
)
def test_bad_options_change_nothing(options, error, message):
    model = llama()
    with pytest.raises(error, match=message):
        convert(model, **options)
    assert not formats(model)


@pytest.mark.parametrize("make", [lambda: nn.Linear(2, 2, device="meta"), lambda: nn.LazyLinear(2)])
def test_a_layer_without_values_changes_nothing(make):
    model = nn.Sequential(nn.Linear(2, 2), make())
    with pytest.raises(ValueError, match=r"1\.weight has no values yet"):
        convert(model)
    assert not formats(model)
    assert set(formats(convert(model, keep="1"))) == {"0.weight"}


@pytest.mark.filterwarnings("ignore:`torch.jit")
def test_torchscript_is_refused():
    layer = convert(nn.Linear(2, 2))
    with pytest.raises(RuntimeError, match="TorchScript cannot hold"):
        layer.__prepare_scriptable__()
    if hasattr(torch.jit, "trace"):  # PyTorch 2.16 has none
        with pytest.raises(RuntimeError, match="TorchScript cannot hold"):
            torch.jit.trace(layer, torch.ones(2))


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("layout", [torch.strided, torch.jagged])
def test_a_nested_input_is_taken(layout):
    layer = nn.Linear(6, 4)
    twin = convert_with_twin(layer)
    x = torch.nested.nested_tensor([torch.ones(2, 6), torch.ones(3, 6)], layout=layout)
    assert_close(layer(x).unbind(), twin(x).unbind())


def test_only_a_module_can_be_converted():
    with pytest.raises(TypeError, match="model is a function"):
        convert(lambda x: x)


def test_a_model_converted_in_inference_mode_can_be_trained():
    model, x = build("mlp")
    with torch.inference_mode():
        convert(model, quantize="int8")
    model(x).sum().backward()
    assert model[0].bias.grad.any()


def test_the_default_device_plays_no_part():
    model, x = build("attention")
    expected = model(x)
    with torch.device("meta"):
        assert_close(convert(model)(x), expected, **CLOSE)


def test_threads_may_share_a_model_that_each_moves_to_the_cpu():
    model, x = build("llama")
    expected = convert(model, quantize="int8", quantize_input="int8")(x)
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda _: model.to("cpu")(x), range(24)))
    assert all(torch.equal(each, expected) for each in results)
