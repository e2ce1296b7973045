"""What load_quantized() refuses. Each error names the file and the cause, and changes nothing."""

import json
import shutil
import sys

import pytest
import torch

from checkpoints import (
    edit_json,
    edit_settings,
    edit_tensors,
    llama,
    unstacked,
    write_awq,
    write_compressed,
    write_fp8,
    write_gptq,
    write_mxfp4,
)
from matfuse.torch import load_quantized
from small_models import mixture

LAYER = "model.layers.1.mlp.down_proj"
EXPERTS = {"intermediate_size": 64, "head_dim": 16}
WEIGHTS = {"num_bits": 4, "group_size": 32, "symmetric": False}
STATIC = {"num_bits": 8, "strategy": "tensor", "dynamic": False}


def group(format=None, **changes):
    scheme = {"targets": ["Linear"], "weights": WEIGHTS, "format": format}
    return {"config_groups": {"group_0": scheme | changes}}


def weights(**changes):
    return group(weights=WEIGHTS | changes)


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    root = tmp_path_factory.mktemp("checkpoints")
    write_gptq(llama(), root / "gptq")
    write_awq(llama(), root / "awq")
    write_fp8(llama(), root / "fp8")
    write_gptq(unstacked(mixture("mixtral", **EXPERTS)), root / "mixtral")
    write_mxfp4(mixture("gpt_oss", **EXPERTS), root / "gpt_oss")
    write_compressed(llama(), root / "compressed", group()["config_groups"])
    write_compressed(llama(), root / "shards", group()["config_groups"], max_shard_size="40KB")
    return root


@pytest.fixture
def fresh(written, tmp_path):
    return lambda kind: shutil.copytree(written / kind, tmp_path / kind)


def snapshot(model):
    tensors = [*model.parameters(), *model.buffers()]
    versions = [(id(each), each._version) for each in tensors]
    configs = model.config.to_dict(), id(getattr(model, "generation_config", None))
    return [type(each) for each in model.modules()], versions, configs


def assert_refused(folder, message, error=ValueError, model=None, **options):
    model = model or llama().to("meta")
    model.config.quantization_config = {"quant_method": "gptq"}
    kept = [*model.parameters(), *model.buffers()]  # so that no id is used again
    before = snapshot(model)
    with pytest.raises(error, match=message):
        load_quantized(model, folder, **options)
    assert snapshot(model) == before
    del kept


@pytest.mark.parametrize(
    ("kind", "changes", "message"),
    [
        ("gptq", {"quant_method": "bitsandbytes"}, "cannot load the method 'bitsandbytes'"),
        ("fp8", {"activation_scheme": "static"}, "static activation scales"),
        ("fp8", {"expert_dtype": "fp4"}, "fp4 experts"),
        ("fp8", {"weight_block_size": [128]}, "must be two positive integers"),
        ("fp8", {"weight_block_size": [0, 128]}, "must be two positive integers"),
        ("fp8", {"weight_block_size": [32.5, 128]}, "must be two positive integers"),
        ("fp8", {"weight_block_size": 128}, "must be a list"),
        ("fp8", {"weight_block_size": [16, 16]}, "group size of 16"),
        ("gptq", {"quant_method": None}, "quant_method is missing"),
        ("gptq", {"checkpoint_format": "marlin"}, "marlin format"),
        ("gptq", {"format": "bitblas"}, "bitblas format"),
        ("gptq", {"is_marlin_format": True}, "Marlin format"),
        ("gptq", {"rotation": "hadamard"}, "rotated weights"),
        ("gptq", {"activation": {"mode": "w4a_nvfp4"}}, "quantised activations"),
        ("gptq", {"adapter": {"name": "lora"}}, "an adapter"),
        ("gptq", {"pack_dtype": "int16"}, "pack_dtype is int16"),
        ("gptq", {"bits": 5}, "GPTQ with 5 bits"),
        ("gptq", {"bits": None}, "bits is missing"),
        ("gptq", {"bits": "four"}, 'bits is "four", but must be a whole number'),
        ("gptq", {"bits": True}, "bits is true, but must be a whole number"),
        ("gptq", {"group_size": 16}, "group size of 16"),
        ("gptq", {"group_size": 0}, "group_size is 0"),
        ("gptq", {"dynamic": {"+:(": {}}}, "no regular expression"),
        ("gptq", {"dynamic": {".*": 8}}, "is 8, but must be an object"),
        ("awq", {"version": "GEMV"}, "gemv format"),
        ("awq", {"version": "marlin"}, "marlin format"),
        ("awq", {"backend": "llm-awq"}, "llm-awq format"),
        ("awq", {"bits": 8}, "AWQ with 8 bits"),
        ("compressed", {"kv_cache_scheme": STATIC}, "quantised KV cache"),
        ("compressed", {"transform_config": {"config_groups": {}}}, "transforms"),
        ("compressed", {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparsity"),
        ("compressed", {"config_groups": {}}, "config_groups is missing"),
        ("compressed", {"config_groups": {"FP8": ["Linear"]}}, "the preset FP8"),
        ("compressed", {"config_groups": {"W4AFP8": ["Linear"]}}, "the preset W4AFP8"),
        ("compressed", {"config_groups": {"W4A16": [1]}}, "must be a list of strings"),
        ("compressed", {"config_groups": {"W4A16": []}, "format": "marlin-24"}, "marlin-24 format"),
        ("compressed", group("marlin-24"), "marlin-24 format"),
        ("compressed", group("dense"), "dense format"),
        ("compressed", group(input_activations=STATIC), "static activation scales"),
        ("compressed", group(input_activations={"type": "float"}), "static activation scales"),
        ("compressed", group(output_activations=STATIC), "quantised outputs"),
        ("compressed", group(targets=["re:.*attn"]), "no group targets model.layers.0.mlp"),
        ("compressed", group(targets=[1]), "must be a list of strings"),
        ("compressed", weights(type="float", num_bits=8), "FP8 weights with zero points"),
        ("compressed", weights(type="float", num_bits=6), "FP6 weights"),
        ("compressed", weights(type="float", group_size=16), "FP4 weights"),
        ("compressed", group("nvfp4-pack-quantized"), "nvfp4-pack-quantized format"),
        ("compressed", weights(num_bits=1), "codes of 1 bits"),
        ("compressed", weights(strategy="block"), "block strategy"),
        ("compressed", weights(actorder="group"), "reordered groups"),
        ("compressed", weights(group_size=48), "group size of 48"),
    ],
)
def test_settings(fresh, kind, changes, message):
    folder = fresh(kind)
    edit_settings(folder, **changes)
    assert_refused(folder, r"config\.json: .*" + message)


@pytest.mark.parametrize(
    ("kind", "name", "value", "message"),
    [
        ("gptq", f"{LAYER}.g_idx", torch.arange(160) % 5, "g_idx: .* reordered groups"),
        ("compressed", f"{LAYER}.weight_g_idx", torch.arange(160) % 5, "reordered groups"),
        ("compressed", f"{LAYER}.weight_g_idx", torch.arange(160) % 5 - 1, "reordered groups"),
        ("gptq", "model.layers.0.mlp.experts.0.w1.weight", torch.ones(1), "which the model lacks"),
        ("gptq", f"{LAYER}.qzeros", None, f"{LAYER}.qzeros is missing"),
        ("gptq", f"{LAYER}.qweight", None, f"lacks the model's {LAYER}.weight"),
        ("gptq", "model.norm.weight", None, "lacks the model's model.norm.weight"),
        ("compressed", f"{LAYER}.weight_zero_point", None, "weight_zero_point is missing"),
        ("gptq", "score.weight", torch.ones(2), "has score.weight, which the model lacks"),
        ("gptq", f"{LAYER}.bias", torch.ones(64), f"has {LAYER}.bias, which the model lacks"),
        ("gptq", f"{LAYER}.weight", torch.ones(64, 160), f"has {LAYER}.weight"),
        ("gptq", "lm_head.weight", torch.ones(97, 64), r"shape \(97, 64\), .* \(96, 64\)"),
        ("gptq", "lm_head.weight", torch.ones(96, 64).char(), "lm_head.weight has type int8"),
        ("awq", f"{LAYER}.scales", torch.ones(64, 5), r"scales has shape \(64, 5\)"),
        ("awq", f"{LAYER}.qweight", torch.ones(160, 8), "qweight has type float32"),
        ("awq", f"{LAYER}.scales", torch.full((5, 64), torch.nan), f"{LAYER}: .* must be finite"),
        ("compressed", f"{LAYER}.weight_shape", torch.tensor([64, 159]), r"is \(64, 159\)"),
        ("compressed", f"{LAYER}.input_scale", torch.ones(1), "static activation scales"),
        ("awq", "model.layers.0.mlp.act.scales", torch.ones(160), "scaled activations"),
        ("fp8", f"{LAYER}.weight_scale_inv", None, "weight has type float8_e4m3fn"),
        ("fp8", f"{LAYER}.weight_scale_inv", torch.ones(2, 1), r"shape \(2, 1\), .* \(1, 2\)"),
        ("fp8", f"{LAYER}.weight_scale_inv", torch.ones(1, 2).int(), "has type int32"),
        ("fp8", f"{LAYER}.weight", torch.ones(64, 160), "weight has type float32"),
        ("gptq", "model.norm.qweight", torch.ones(1), "a quantised LlamaRMSNorm"),
    ],
)
def test_tensors(fresh, kind, name, value, message):
    folder = fresh(kind)
    edit_tensors(
        folder, lambda all_: all_.pop(name) if value is None else all_.update({name: value})
    )
    assert_refused(folder, r"model\.safetensors.*" + message)


EXPERT = "model.layers.0.block_sparse_moe.experts.4.w3"
STACK = "model.layers.0.mlp.experts.down_proj"
NAN_SCALES = torch.full((6, 32, 2), 255, dtype=torch.uint8)


@pytest.mark.parametrize(
    ("kind", "changes", "message"),
    [
        ("mixtral", {f"{EXPERT}.qzeros": None}, f"{EXPERT}.qzeros is missing"),
        ("mixtral", {f"{EXPERT}.qweight": None}, f"{EXPERT}.weight is missing"),
        ("mixtral", {f"{EXPERT}.bias": torch.ones(64)}, "experts that have biases"),
        (
            "mixtral",
            {f"{EXPERT}.qweight": None, f"{EXPERT}.weight": torch.ones(64, 32)},
            f"{EXPERT}: .* experts in several forms",
        ),
        ("gpt_oss", {f"{STACK}_scales": NAN_SCALES}, "down_proj_scales has a 255, which is NaN"),
        ("gpt_oss", {f"{STACK}_scales": NAN_SCALES[1:]}, r"shape \(5, 32, 2\), .* \(6, 32, 2\)"),
        ("gpt_oss", {f"{STACK}_scales": None}, "down_proj_scales is missing"),
        ("gpt_oss", {f"{STACK}_blocks": None}, f"lacks the model's {STACK}"),
    ],
)
def test_experts(fresh, kind, changes, message):
    def change(tensors):
        for name, value in changes.items():
            tensors.pop(name) if value is None else tensors.update({name: value})

    folder = fresh(kind)
    edit_tensors(folder, change)
    model = mixture(kind, **EXPERTS)
    assert_refused(folder, r"model\.safetensors.*" + message, model=model)


def test_more_experts_than_the_model_has(fresh):
    def cut(tensors):
        router = "model.layers.0.block_sparse_moe.gate.weight"
        tensors[router] = tensors[router][:5]

    edit_tensors(folder := fresh("mixtral"), cut)
    model = mixture("mixtral", num_local_experts=5, **EXPERTS)
    assert_refused(folder, r"has .*experts\.5\.w1.* which the model lacks", model=model)


def test_a_base_model_with_too_few_layers(fresh):
    model = llama(num_hidden_layers=1).model
    assert_refused(fresh("gptq"), r"has model\.layers\.1\..* which the model lacks", model=model)


def test_sparsity_beside_nested_settings(fresh):
    def nest(config):
        config["compression_config"] = {
            "quantization_config": config.pop("quantization_config") | {"sparsity_config": None},
            "sparsity_config": {"format": "sparse-bitmask"},
        }

    folder = fresh("compressed")
    edit_json(folder / "config.json", nest)
    assert_refused(folder, "sparsity in the sparse-bitmask format")


@pytest.mark.parametrize("text", ["{", "[]", '{"max_new_tokens": -1}', '{"max_new_tokens": "a"}'])
def test_a_bad_generation_config(fresh, text):
    folder = fresh("gptq")
    (folder / "generation_config.json").write_text(text)
    assert_refused(folder, r"generation_config\.json")


@pytest.mark.parametrize("changes", [{"bits": 8}, {"group_size": 64}], ids=str)
def test_settings_that_the_tensors_belie(fresh, changes):
    folder = fresh("gptq")
    edit_settings(folder, **changes)
    assert_refused(folder, r"q_proj\.\w+ has shape", model=llama())


def test_files_that_disagree(fresh):
    folder = fresh("gptq")
    edit_settings(folder, checkpoint_format="gptq")
    (folder / "quantize_config.json").write_text(json.dumps({"format": "gptq_v2"}))
    assert_refused(folder, r"is 'gptq', but .*quantize_config\.json: format is 'gptq_v2'")


@pytest.mark.parametrize("length", [0, 5, 100, -1])
def test_a_file_that_is_cut_short(fresh, length):
    path = fresh("gptq") / "model.safetensors"
    path.write_bytes(path.read_bytes()[:length])
    assert_refused(path.parent, r"model\.safetensors is cut short")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "config.json is not valid JSON"),
        ('{"a": 1,\n}', "config.json is not valid JSON: .* line"),
        ("[]", "config.json must hold a JSON object"),
        ("{}", "is no quantised checkpoint"),
        ('{"quantization_config": "gptq"}', 'quantization_config is "gptq", but must be an object'),
    ],
)
def test_a_bad_config(fresh, text, message):
    folder = fresh("gptq")
    (folder / "config.json").write_text(text)
    assert_refused(folder, message)


def test_broken_shards(fresh):
    folder = fresh("shards")
    index, first = folder / "model.safetensors.index.json", min(folder.glob("*.safetensors"))
    edit_json(index, lambda values: values["weight_map"].update(ghost=first.name))
    assert_refused(folder, f"{first.name} lacks ghost, which {index.name} says it has")
    first.unlink()
    assert_refused(folder, first.name, FileNotFoundError)
    index.write_text("{}")
    assert_refused(folder, f"{index.name}: weight_map is missing")
    index.unlink()
    assert_refused(folder, f"but no {index.name}", FileNotFoundError)


def test_bad_arguments(fresh):
    folder = fresh("gptq")
    assert_refused(folder, "quantize_input is 'int4'", quantize_input="int4")
    assert_refused(fresh("fp8"), "has FP8 weights, which take their inputs", quantize_input="int8")
    assert_refused(folder / "absent", "no folder .*absent", FileNotFoundError)
    assert_refused(folder / "config.json", "config.json is a file", NotADirectoryError)
    assert_refused(folder, "float64", TypeError, llama().double())
    with pytest.raises(TypeError, match=r"must be a torch\.nn\.Module"):
        load_quantized(folder, llama())
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    assert_refused(folder, "has no .safetensors file", FileNotFoundError)


def test_a_buffer_that_nothing_can_fill(fresh):
    model = llama()
    model.model.register_buffer("table", torch.empty(3, device="meta"), persistent=False)
    assert_refused(fresh("gptq"), r"model\.table is on the meta .*init_empty_weights", model=model)


def test_without_safetensors(fresh, monkeypatch):
    monkeypatch.setitem(sys.modules, "safetensors", None)
    assert_refused(fresh("gptq"), r"pip install 'matfuse\[checkpoints\]'", ImportError)
