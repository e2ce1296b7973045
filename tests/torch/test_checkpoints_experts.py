"""load_quantized() on FP8 and MXFP4, and on experts, against what transformers reads back."""

import copy
import pickle
import re

import pytest
import torch
import transformers
from torch.testing import assert_close

from checkpoints import (
    edit_json,
    edit_settings,
    edit_tensors,
    llama,
    read_back,
    restacked,
    save,
    unstacked,
    write_awq,
    write_compressed,
    write_fp8,
    write_gptq,
    write_mxfp4,
)
from compiling import assert_matches
from converting import formats, packed_weights
from matfuse.torch import load_quantized
from small_models import SIZES as SMALL
from small_models import TEXT, mixture

TOKENS = torch.arange(3, 27).reshape(2, 12)
STACKS = {f"model.layers.0.mlp.experts.{each}" for each in ("gate_up_proj", "down_proj")}
SIZES = {"intermediate_size": 64, "moe_intermediate_size": 96, "head_dim": 16}
# transformers reads only whole blocks.
BLOCKS = {
    "hidden_size": 256,
    "intermediate_size": 128,
    "moe_intermediate_size": 128,
    "head_dim": 64,
}
FLOAT = {"type": "float", "num_bits": 8}
MX = {"type": "float", "strategy": "group", "group_size": 32, "scale_dtype": torch.uint8}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def load(folder, dtype=torch.float32, **options):
    config = transformers.AutoConfig.from_pretrained(folder)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
    return load_quantized(model, folder, **options).eval()


def check(folder, expected):
    """Every value is exact, also in a copy. The outputs differ by the order of the sums alone."""
    model = load(folder)
    for each in (model, pickle.loads(pickle.dumps(model))):
        assert dict(each.named_parameters()).keys() == dict(expected.named_parameters()).keys()
        for name, values in expected.named_parameters():
            assert torch.equal(each.get_parameter(name), values), name
    with torch.no_grad():
        assert_matches(model(TOKENS).logits, expected(TOKENS).logits)
    return model


def write_as_published(model, folder):
    """FP8, under the names that save_pretrained() restores. Gives a model with the same values."""
    with torch.no_grad():
        for name, each in model.state_dict().items():
            if name.endswith("correction_bias"):
                each.normal_()
            elif "proj" in name:
                each.copy_((each * 64).to(torch.float8_e4m3fn).float() / 64)
    model.save_pretrained(folder)

    def quantize(tensors):
        for name in [each for each in tensors if re.search("proj|put_linear", each)]:
            *stack, outputs, inputs = tensors[name].shape
            grid = (*stack, -(-outputs // 128), -(-inputs // 128))
            tensors[name] = (tensors[name] * 64).to(torch.float8_e4m3fn)
            tensors[f"{name}_scale_inv"] = torch.full(grid, 1 / 64)

    edit_tensors(folder, quantize)
    settings = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [128, 128]}
    edit_json(folder / "config.json", lambda config: config.update(quantization_config=settings))
    return model.eval()


def write_int4(model, folder):
    weights = {"num_bits": 4, "group_size": 32, "symmetric": False}
    return write_compressed(model, folder, {"group_0": {"targets": ["Linear"], "weights": weights}})


@pytest.mark.parametrize("write", [write_gptq, write_awq, write_int4])
@pytest.mark.parametrize("name", ["qwen3_moe", "mixtral"])
def test_separate_experts_become_stacks(tmp_path, name, write):
    expected = write(unstacked(mixture(name, **SIZES).half().float()), tmp_path / "quantised")
    model = check(tmp_path / "quantised", restacked(expected, tmp_path / "floats"))
    assert formats(model).keys() >= STACKS


def test_separate_experts_in_floats_stay_so(tmp_path):
    def layers(name):
        return None if "experts" in name else {}

    model = unstacked(mixture("mixtral", **SIZES).half().float())
    expected = write_gptq(model, tmp_path / "quantised", layers)
    loaded = check(tmp_path / "quantised", restacked(expected, tmp_path / "floats"))
    assert not formats(loaded).keys() & STACKS


def test_a_quantised_router_and_autogptqs_biases_load(tmp_path):
    model = unstacked(
        mixture("qwen3_moe", head_dim=16, moe_intermediate_size=32, num_experts=32).half().float()
    )
    model.model.layers[0].mlp.gate = torch.nn.Linear(32, 32, bias=False)
    expected = restacked(write_gptq(model, tmp_path / "quantised"), tmp_path / "floats")
    bias = {"model.layers.0.mlp.experts.3.up_proj.bias": torch.zeros(32)}
    edit_tensors(tmp_path / "quantised", lambda tensors: tensors.update(bias))
    assert "model.layers.0.mlp.gate.weight" in formats(check(tmp_path / "quantised", expected))
    rounding = packed_weights(load(tmp_path / "quantised", quantize_input="int8"))
    exact = [name for name, each in rounding.items() if not each.parts[0].quantize_input]
    assert exact == ["model.layers.0.mlp.gate.weight"]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("qwen3_moe", {}),
        ("qwen3_moe", {"scale_type": torch.float8_e8m0fnu, "scale_fmt": "ue8m0"}),
        ("mixtral", {"scale_type": torch.bfloat16, "block": (64, 64)}),
        ("mixtral", {"scale_type": torch.uint8, "block": (1, 32), "quant_method": "mxfp8"}),
    ],
)
def test_block_fp8(tmp_path, name, options):
    write_fp8(unstacked(mixture(name, **BLOCKS)), tmp_path, **options)
    assert len(formats(check(tmp_path, read_back(tmp_path)))) == 6


def test_block_fp8_in_whole_stacks_and_with_no_block_size(tmp_path):
    """As transformers saves them under its own names. It reads only separate ones on a CPU."""
    model = mixture("qwen3_moe", **BLOCKS)
    write_fp8(unstacked(model), tmp_path)
    expected = read_back(tmp_path)

    def fuse(tensors):
        path = "model.layers.0.mlp.experts"
        for stack, parts in [("gate_up_proj", ("gate", "up")), ("down_proj", ("down",))]:
            for end in ("", "_scale_inv"):
                names = [
                    f"{path}.{at}.{part}_proj.weight{end}" for at in range(6) for part in parts
                ]
                joined = torch.cat([tensors.pop(each) for each in names])
                tensors[f"{path}.{stack}{end}"] = joined.unflatten(0, (6, -1))

    edit_tensors(tmp_path, fuse)
    for block in (None, [128.0, 128.0]):
        edit_settings(tmp_path, weight_block_size=block)
        check(tmp_path, expected)


@pytest.mark.parametrize("is_fp8", [True, False])
@pytest.mark.parametrize("is_turned", [True, False])
@pytest.mark.parametrize("name", ["qwen3_moe", "gpt_oss"])
def test_whole_stacks_may_lie_either_way(tmp_path, name, is_turned, is_fp8):
    """Qwen3-VL's are turned. down_proj is square, so only gate_up_proj shows it."""
    expected = mixture(name, hidden_size=160, intermediate_size=160, moe_intermediate_size=160)
    tensors = expected.state_dict()
    for stack in sorted(STACKS) if is_fp8 else ():
        groups, height, width = tensors[stack].shape
        codes = (tensors[stack] * 64).to(torch.float8_e4m3fn)
        scales = (1 + torch.rand(groups, -(-height // 128), -(-width // 128))) / 256
        each = scales.repeat_interleave(128, 1).repeat_interleave(128, 2)[:, :height, :width]
        expected.get_parameter(stack).data = codes.float() * each
        tensors |= {stack: codes, f"{stack}_scale_inv": scales}
    if is_turned:
        tensors |= {key: each.mT for key, each in tensors.items() if each.ndim == 3}
    save(expected.config, tensors, tmp_path, {"quant_method": "fp8"})
    assert formats(check(tmp_path, expected)).keys() == (STACKS if is_fp8 else set())


def test_deepseek_as_it_is_published(tmp_path):
    """With a dense layer, shared experts, short blocks, and a layer to guess a second token."""
    sizes = {
        "hidden_size": 160,
        "moe_intermediate_size": 136,
        "q_lora_rank": 96,
        "kv_lora_rank": 32,
    }
    counts = {"n_routed_experts": 4, "n_group": 1, "topk_group": 1, "num_experts_per_tok": 2}
    layers = {"num_hidden_layers": 2, "first_k_dense_replace": 1, "num_key_value_heads": 4}
    config = transformers.DeepseekV3Config(**SMALL | TEXT | sizes | counts | layers)
    expected = write_as_published(transformers.DeepseekV3ForCausalLM(config), tmp_path)
    extra = {f"model.layers.2.{each}.weight": torch.ones(160) for each in ("eh_proj", "enorm")}
    edit_tensors(tmp_path, lambda tensors: tensors.update(extra))
    assert len(formats(check(tmp_path, expected))) == 18
    edit_tensors(tmp_path, lambda tensors: tensors.pop("model.layers.2.eh_proj.weight"))
    with pytest.raises(ValueError, match=r"has model\.layers\.2\.enorm\.weight, which"):
        load(tmp_path)


@pytest.mark.parametrize("name", ["exaone_moe", "granitemoe"])
def test_a_tensor_may_have_moved_to_another_module(tmp_path, name):
    """The bias of EXAONE's router has, and so have Granite's stacks."""
    own = {"num_key_value_heads": 2, "num_experts": 8, "num_hidden_layers": 2}
    config = transformers.AutoConfig.for_model(name, **SMALL | TEXT | own, moe_intermediate_size=24)
    model = transformers.AutoModelForCausalLM.from_config(config)
    check(tmp_path, write_as_published(model, tmp_path))


def test_the_settings_may_be_the_language_models(tmp_path):
    write_fp8(unstacked(mixture("mixtral")), tmp_path)
    expected = read_back(tmp_path)

    def nest(config):
        config["text_config"] = {"quantization_config": config.pop("quantization_config")}

    edit_json(tmp_path / "config.json", nest)
    model = load_quantized(mixture("mixtral"), tmp_path)
    assert_close(dict(model.named_parameters()), dict(expected.named_parameters()), rtol=0, atol=0)


def test_fp8_with_one_scale_for_each_weight(tmp_path):
    write_fp8(unstacked(mixture("mixtral")), tmp_path)
    expected = read_back(tmp_path)

    def respell(tensors):
        for name in [each for each in tensors if each.endswith("_inv")]:
            tensors[name.removesuffix("_inv")] = tensors.pop(name).squeeze()

    edit_tensors(tmp_path, respell)
    edit_settings(tmp_path, weight_block_size=None)
    check(tmp_path, expected)


@pytest.mark.parametrize(
    "weights",
    [
        FLOAT | {"strategy": "block", "block_structure": [128, 128]},
        FLOAT | {"strategy": "channel"},
        FLOAT | {"strategy": "tensor"},
        MX | {"num_bits": 8},
        MX | {"num_bits": 4},
    ],
    ids=["block", "channel", "tensor", "mxfp8", "mxfp4"],
)
def test_the_floats_of_compressed_tensors(tmp_path, weights):
    """Gate and up end in a short block, so their scales cannot simply be joined."""
    model = unstacked(mixture("qwen3_moe", hidden_size=160, moe_intermediate_size=160))
    inputs = FLOAT | {"strategy": "token", "dynamic": True}
    groups = {"group_0": {"targets": ["Linear"], "weights": weights, "input_activations": inputs}}
    expected = write_compressed(model, tmp_path / "quantised", groups)
    expected = restacked(expected, tmp_path / "floats")
    assert len(formats(check(tmp_path / "quantised", expected))) == 6


def test_a_float_preset(tmp_path):
    expected = write_compressed(llama(), tmp_path, {"FP8_BLOCK": ["Linear"]})
    edit_settings(tmp_path, config_groups={"FP8_BLOCK": ["Linear"]})
    check(tmp_path, expected)
    with pytest.raises(ValueError, match="has FP8 weights, which take their inputs"):
        load(tmp_path, quantize_input="int8")


def test_mxfp4(tmp_path):
    write_mxfp4(mixture("gpt_oss", **SIZES), tmp_path)
    expected = read_back(tmp_path, quantization_config=transformers.Mxfp4Config(dequantize=True))
    assert formats(check(tmp_path, expected)) == dict.fromkeys(STACKS, "mxfp4")
    model = load(tmp_path, torch.bfloat16, quantize_input="int8")
    assert {each.parts[0].quantize_input for each in packed_weights(model).values()} == {"int8"}
    x, chosen = torch.randn(3, 32).bfloat16(), torch.tensor([[0, 5], [5, 2], [1, 0]])
    with torch.no_grad():
        ours = model.model.layers[0].mlp.experts(x, chosen, x[:, :2])
        theirs = expected.model.layers[0].mlp.experts(x.float(), chosen, x[:, :2].float())
    assert_matches(ours.float(), theirs, tolerance=0.03)


def test_separate_experts_load_into_transposed_stacks(tmp_path):
    """transformers has no reader for these, which llm-compressor makes of Llama 4."""
    model = mixture("llama4", intermediate_size=32)
    tensors, expected = model.state_dict(), copy.deepcopy(model)
    path = "model.layers.0.feed_forward.experts"
    for stack, parts in [("gate_up_proj", ("gate", "up")), ("down_proj", ("down",))]:
        values = (tensors.pop(f"{path}.{stack}") * 64).to(torch.float8_e4m3fn)
        expected.get_parameter(f"{path}.{stack}").data = values.float() / 64
        for at, weight in enumerate(values):
            for part, rows in zip(parts, weight.T.chunk(len(parts)), strict=True):
                tensors[f"{path}.{at}.{part}_proj.weight"] = rows.clone()
                tensors[f"{path}.{at}.{part}_proj.weight_scale"] = torch.tensor([1 / 64])
    save(model.config, tensors, tmp_path, {"quant_method": "fp8"})
    assert len(formats(check(tmp_path, expected))) == 2
