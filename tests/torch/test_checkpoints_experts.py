"""load_quantized() on FP8 and MXFP4, and on experts, against what transformers reads back."""

import copy
import pickle

import pytest
import torch
import transformers

from checkpoints import (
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
from small_models import mixture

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
    edit_settings(tmp_path, weight_block_size=None)
    check(tmp_path, expected)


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
