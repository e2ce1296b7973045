"""load_quantized() against the weights that each format's own package reads back."""

import copy
import json
import subprocess
import sys

import accelerate
import pytest
import safetensors.torch
import torch
import transformers

import checkpoints
import matfuse as mf
from checkpoints import (
    edit_json,
    edit_settings,
    edit_tensors,
    llama,
    write_awq,
    write_compressed,
    write_gptq,
)
from matfuse.torch import load_quantized
from matfuse.torch._packed.store import find_store

TOKENS = torch.arange(3, 27).reshape(2, 12)
LAYER = "model.layers.0.mlp.down_proj"


def empty_like(model, dtype=torch.float32):
    with torch.device("meta"):
        return type(model)._from_config(copy.deepcopy(model.config), dtype=dtype).eval()


def strip_prefix(folder, prefix):
    def rename(tensors):
        for name in list(tensors):
            tensors[name.removeprefix(prefix)] = tensors.pop(name)

    edit_tensors(folder, rename)


def packed(layer):
    (part,) = find_store(layer.weight.handle).parts
    return part


def packed_names(model):
    return {
        name
        for name, each in model.named_modules()
        if hasattr(getattr(each, "weight", None), "handle")
    }


def assert_loaded(model, expected):
    """Every value is exact. The outputs differ by the order of the sums alone."""
    own = dict(model.named_parameters(remove_duplicate=False)) | dict(model.named_buffers())
    right = dict(expected.named_parameters(remove_duplicate=False)) | dict(expected.named_buffers())
    assert own.keys() == right.keys()
    for name, values in right.items():
        assert torch.equal(own[name], values), name
    with torch.no_grad():
        torch.testing.assert_close(model(TOKENS)[0], expected(TOKENS)[0], atol=1e-4, rtol=0)


def check(folder, expected, count=14):
    model = empty_like(expected)
    assert load_quantized(model, folder) is model
    assert len(packed_names(model)) == count
    assert_loaded(model, expected)
    return model


def int_weights(bits=4, targets=("Linear",), inputs=None, **weights):
    scheme = {"targets": list(targets), "weights": {"num_bits": bits, **weights}}
    return scheme | {"input_activations": inputs}


@pytest.mark.parametrize("group_size", [32, 64, 128, -1])
@pytest.mark.parametrize("bits", [2, 3, 4, 8])
def test_gptq(tmp_path, bits, group_size):
    check(tmp_path, write_gptq(llama(), tmp_path, bits=bits, group_size=group_size))


def test_symmetric_gptq_keeps_no_zero_points(tmp_path):
    sizes = []
    for sym in (True, False):
        model = check(tmp_path, write_gptq(llama(), tmp_path, sym=sym))
        sizes.append(packed(model.get_submodule(LAYER)).nbytes)
    assert sizes[0] < sizes[1] < 64 * 160


def test_desc_act_with_groups_in_order(tmp_path):
    check(tmp_path, write_gptq(llama(), tmp_path, desc_act=True, static_groups=True))


def test_gptq_from_before_g_idx(tmp_path):
    expected = write_gptq(llama(), tmp_path)
    edit_tensors(tmp_path, lambda all_: [all_.pop(name) for name in list(all_) if "g_idx" in name])
    check(tmp_path, expected)


GPTQMODEL = {"meta": {"quantizer": ["gptqmodel:7.7.0"]}}


@pytest.mark.parametrize(
    ("settings", "word"),
    [
        ({"checkpoint_format": "gptq_v2"}, 0x7F5001F8),
        ({"format": "gptq_v2", **GPTQMODEL}, 0x7F5001F8),
        ({}, 0x6E4FF0E7),
        (GPTQMODEL, 0x7F5001F8 - 0x11111111),
    ],
)
def test_each_way_to_store_zero_points(tmp_path, settings, word):
    (tmp_path / "quantize_config.json").write_text(json.dumps({"bits": 4} | settings))
    tensors = {
        "qweight": torch.zeros(4, 8, dtype=torch.int32),
        "qzeros": torch.tensor([[word]], dtype=torch.int32),
        "scales": -torch.ones(1, 8),
    }
    safetensors.torch.save_file(tensors, tmp_path / "model.safetensors")
    layer = load_quantized(torch.nn.Linear(32, 8, bias=False), tmp_path)
    assert layer(torch.eye(32))[0].tolist() == [8, 15, 1, 0, 0, 5, 15, 7]


def test_dynamic_overrides(tmp_path):
    def layers(name):
        if "k_proj" in name:
            return None
        if name.startswith("model.layers.1.mlp"):
            return {"bits": 8, "group_size": 64}
        return {"bits": 2} if "up_proj" in name else {}

    dynamic = {
        "-:.*k_proj": {},
        r"+:.*\.1\.mlp": {"bits": 8, "group_size": 64},
        "up_proj": {"bits": 3},  # a pattern must match from the start
        ".*up_proj": {"bits": 2},
    }
    check(tmp_path, write_gptq(llama(), tmp_path, layers, dynamic=dynamic), count=12)


def test_conv1d(tmp_path):
    sizes = {"n_embd": 64, "n_layer": 1, "n_head": 2, "bos_token_id": 0, "eos_token_id": 0}
    config = transformers.GPT2Config(vocab_size=96, **sizes)
    model = checkpoints.randomized(transformers.GPT2LMHeadModel, config)
    expected = write_gptq(model, tmp_path)
    check(tmp_path, expected, count=4)

    # As GPT-2 was first saved: with no prefix, and with its masks.
    masks = {"h.0.attn.bias": torch.ones(1, 1, 8, 8), "h.0.attn.masked_bias": torch.tensor(-1e4)}
    strip_prefix(tmp_path, "transformer.")
    edit_tensors(tmp_path, lambda tensors: tensors.update(masks))
    check(tmp_path, expected, count=4)


@pytest.mark.parametrize("lm_head", [False, True])
def test_a_base_model_leaves_the_head_out(tmp_path, lm_head):
    expected = write_gptq(llama(), tmp_path, lm_head=lm_head).model
    spare = {f"{LAYER}.bias": torch.zeros(64), "score.weight": torch.ones(2, 64)}
    edit_tensors(tmp_path, lambda tensors: tensors.update(spare))
    transformers.GenerationConfig(eos_token_id=5).save_pretrained(tmp_path)
    check(tmp_path, expected)


def test_a_prefix_on_tensors_of_the_base_model_itself(tmp_path):
    class Base(torch.nn.Linear):
        base_model_prefix = "base"

    headed = torch.nn.ModuleDict({"base": Base(32, 2)})
    headed.base_model_prefix = "base"
    settings = {"quant_method": "compressed-tensors", "config_groups": {"W8A8": ["Linear"]}}
    (tmp_path / "config.json").write_text(json.dumps({"quantization_config": settings}))
    for model, prefix in ((headed, ""), (Base(32, 2), "base.")):
        tensors = {
            f"{prefix}weight": torch.ones(2, 32, dtype=torch.int8),
            f"{prefix}weight_scale": torch.tensor([[1.0], [2.0]]),
            f"{prefix}bias": torch.ones(2),
        }
        safetensors.torch.save_file(tensors, tmp_path / "model.safetensors")
        layer = getattr(load_quantized(model, tmp_path), "base", model)
        assert layer(torch.ones(32)).tolist() == [33, 65]


def test_generation_config(tmp_path):
    expected = write_gptq(llama(), tmp_path)
    free = check(tmp_path, expected).generate(TOKENS[:1], max_new_tokens=4)[0, 12:].tolist()
    assert len(free) == 4
    transformers.GenerationConfig(eos_token_id=[95, free[0]]).save_pretrained(tmp_path)
    ended = check(tmp_path, expected).generate(TOKENS[:1], max_new_tokens=4)[0, 12:].tolist()
    assert ended == free[:1]


@pytest.mark.parametrize("key", ["quantization_config", "compression_config"])
def test_what_is_saved_does_not_claim_the_format(tmp_path, key):
    write_gptq(llama(), tmp_path)
    path = tmp_path / "config.json"
    edit_json(path, lambda config: config.update({key: config.pop("quantization_config")}))
    model = transformers.LlamaForCausalLM(transformers.AutoConfig.from_pretrained(tmp_path))
    assert key in model.config.to_dict()
    load_quantized(model, tmp_path).save_pretrained(tmp_path / "saved")
    assert key not in json.loads((tmp_path / "saved" / "config.json").read_text())


def test_modules_that_transformers_has_renamed(tmp_path):
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1}
    config = transformers.GPTNeoXConfig(vocab_size=96, num_attention_heads=2, **sizes)
    model = checkpoints.randomized(transformers.GPTNeoXForCausalLM, config)
    groups = {"all": int_weights(group_size=32), "head": int_weights(8, ["lm_head"], group_size=32)}
    expected = write_compressed(model, tmp_path, groups, ignore=())
    assert "embed_out.weight_packed" in safetensors.torch.load_file(tmp_path / "model.safetensors")
    check(tmp_path, expected, count=5)


@pytest.mark.parametrize("group_size", [32, 64, -1])
def test_awq(tmp_path, group_size):
    model = llama(intermediate_size=192)
    check(tmp_path, write_awq(model, tmp_path, group_size, skipped=["v_proj"]), count=12)


@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize("strategy", ["group", "channel", "tensor"])
@pytest.mark.parametrize(
    ("format", "bits"),
    [("pack-quantized", 4), ("pack-quantized", 8), ("int-quantized", 8), ("naive-quantized", 4)],
)
def test_compressed_tensors(tmp_path, format, bits, strategy, symmetric):
    size = 32 if strategy == "group" else None
    group = int_weights(bits, strategy=strategy, group_size=size, symmetric=symmetric)
    check(tmp_path, write_compressed(llama(), tmp_path, {"all": group}, format=format))


@pytest.mark.parametrize("bits", [2, 3, 4, 5, 6, 7])
def test_rows_and_zero_points_that_end_within_a_word(tmp_path, bits):
    group = int_weights(bits, strategy="channel", symmetric=False)
    check(tmp_path, write_compressed(llama(intermediate_size=45), tmp_path, {"all": group}))


@pytest.mark.parametrize(
    ("preset", "written"),
    [
        *((each, None) for each in ("W4A16", "w4a16_asym", "W3A8", "W8A16", "W8A8", "INT8")),
        ("W8A16", int_weights(8, strategy="channel")),  # as earlier releases defined it
    ],
)
def test_presets(tmp_path, preset, written):
    model = llama(hidden_size=128, intermediate_size=256, num_hidden_layers=1)
    expected = write_compressed(model, tmp_path, {preset: written or ["Linear"]})
    edit_settings(tmp_path, config_groups={preset: ["Linear"], "UNQUANTIZED": ["lm_head"]})
    check(tmp_path, expected, count=7)


def test_a_folder_as_early_compressed_tensors_left_it(tmp_path):
    def nest(config):
        config["compression_config"] = {"quantization_config": config.pop("quantization_config")}

    expected = write_compressed(llama(), tmp_path, {"all": int_weights(group_size=32)})
    edit_json(tmp_path / "config.json", nest)
    unset = torch.full((160,), -1, dtype=torch.int32)
    edit_tensors(tmp_path, lambda tensors: tensors.update({f"{LAYER}.weight_g_idx": unset}))
    check(tmp_path, expected)


@pytest.mark.parametrize("name", ["model", "gptq_model-4bit-32g"])
def test_an_index_that_was_left_over(tmp_path, name):
    expected = write_gptq(llama(), tmp_path)
    (tmp_path / "model.safetensors").rename(tmp_path / f"{name}.safetensors")
    index = {"weight_map": {"lm_head.weight": "model-00001-of-00004.safetensors"}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    check(tmp_path, expected)


def test_several_groups_in_shards(tmp_path):
    tokens = {"num_bits": 8, "strategy": "token", "dynamic": True}
    groups = {
        "by class": int_weights(4, group_size=32, actorder="weight"),
        "by pattern": int_weights(8, ["re:.*mlp.*_proj"], tokens, strategy="channel"),
        "by name": int_weights(3, [LAYER], group_size=32, symmetric=False),
        "table": int_weights(8, ["Embedding"], group_size=64),
    }
    ignore = ["lm_head", "re:.*o_proj"]
    expected = write_compressed(llama(), tmp_path, groups, ignore, max_shard_size="10KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 5
    check(tmp_path, expected, count=13)

    # The package saves patterns that do not overlap. Its earlier releases saved the recipe's.
    edit_settings(tmp_path, config_groups=groups, ignore=ignore)
    check(tmp_path, expected, count=13)


@pytest.mark.parametrize("place", [torch.device("cpu"), torch.device("meta"), None], ids=str)
@pytest.mark.parametrize("head", ["tied", "stored twice", "changed", "quantised"])
def test_tied_weights(tmp_path, place, head):
    expected = write_gptq(llama(tie_word_embeddings=True), tmp_path, lm_head=head == "quantised")
    if head == "changed":
        expected.lm_head.weight = torch.nn.Parameter(-expected.lm_head.weight.detach())
    if head in ("stored twice", "changed"):
        weight = expected.lm_head.weight.detach().half()
        edit_tensors(tmp_path, lambda tensors: tensors.update({"lm_head.weight": weight}))
    with place or accelerate.init_empty_weights():
        model = transformers.LlamaForCausalLM(expected.config).eval()
        load_quantized(model, tmp_path)
    assert_loaded(model, expected)
    is_tied = model.lm_head.weight is model.model.embed_tokens.weight
    assert is_tied == (head in ("tied", "stored twice"))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_the_model_keeps_its_type(tmp_path, dtype):
    expected = write_gptq(llama(), tmp_path)
    model = load_quantized(empty_like(expected, dtype), str(tmp_path))
    assert {each.dtype for each in model.parameters()} == {dtype}
    assert torch.equal(model.model.rotary_emb.inv_freq, expected.model.rotary_emb.inv_freq)
    assert torch.equal(model.lm_head.weight, expected.lm_head.weight.to(dtype))
    layer = packed(model.get_submodule(LAYER))
    assert torch.equal(torch.from_numpy(mf.unpack(layer)), expected.get_submodule(LAYER).weight)
    logits, right = model(TOKENS).logits, expected(TOKENS).logits
    assert logits.dtype == dtype
    assert (logits - right).norm() < 8 * torch.finfo(dtype).eps * right.norm()


def test_int8_inputs_in_a_second_load(tmp_path):
    expected = write_awq(llama(), tmp_path)
    model = load_quantized(check(tmp_path, expected), tmp_path, quantize_input="int8")
    assert {packed(model.get_submodule(name)).quantize_input for name in packed_names(model)} == {
        "int8"
    }
    logits, right = model(TOKENS).logits, expected(TOKENS).logits
    assert 1e-4 < (logits - right).norm() / right.norm() < 0.05


def test_a_model_loaded_in_inference_mode_has_gradients(tmp_path):
    expected = write_gptq(llama(), tmp_path)
    model = empty_like(expected)
    with torch.inference_mode():
        load_quantized(model, tmp_path)
    for each in (model, expected):
        each(TOKENS, labels=TOKENS).loss.backward()
    torch.testing.assert_close(*(each.model.embed_tokens.weight.grad for each in (model, expected)))


def test_the_model_does_not_depend_on_the_file(tmp_path):
    expected = write_compressed(llama(), tmp_path, {"all": int_weights(group_size=32)})
    model = check(tmp_path, expected)
    with (tmp_path / "model.safetensors").open("r+b") as file:
        file.write(bytes((tmp_path / "model.safetensors").stat().st_size))
    assert_loaded(model, expected)


def test_a_folder_as_autogptq_left_it(tmp_path):
    expected = write_gptq(llama(), tmp_path)
    spare = {
        f"{LAYER}.bias": torch.zeros(64, dtype=torch.float16),
        "model.layers.0.self_attn.rotary_emb.inv_freq": torch.ones(16),
        "model.layers.1.self_attn.maybe_rotary.inv_freq": torch.ones(16),
    }
    edit_tensors(tmp_path, lambda tensors: tensors.update(spare))
    (tmp_path / "model.safetensors").rename(tmp_path / "gptq_model-4bit-32g.safetensors")
    (tmp_path / "._gptq_model-4bit-32g.safetensors").write_text("what macOS leaves")
    edit_json(tmp_path / "config.json", lambda config: config.pop("quantization_config"))
    settings = {"bits": 4, "group_size": 32, "desc_act": False, "is_marlin_format": False}
    (tmp_path / "quantize_config.json").write_text(json.dumps(settings), encoding="utf-8-sig")
    check(tmp_path, expected)


def test_a_folder_as_autoawq_left_it(tmp_path):
    expected = write_awq(llama(), tmp_path)
    (tmp_path / "config.json").unlink()
    settings = {"zero_point": True, "q_group_size": 32.0, "w_bit": 4, "version": "GEMM"}
    (tmp_path / "quant_config.json").write_text(json.dumps(settings), encoding="utf-16")
    check(tmp_path, expected)


MEASURE = """
import re, sys, torch
from pathlib import Path
from matfuse.torch import load_quantized

def megabytes(field):
    return int(re.search(field + r":\\s*(\\d+)", Path("/proc/self/status").read_text())[1]) / 1024

def load(count):
    with torch.device("meta"):
        layers = [torch.nn.Linear(2048, 2048, bias=False) for _ in range(count)]
    return load_quantized(torch.nn.Sequential(*layers), Path(sys.argv[1], str(count)))

load(1)
before = megabytes("VmRSS")
model = load(48)
print(megabytes("VmHWM") - before)
"""


def test_peak_memory_is_near_the_packed_size(tmp_path):
    layer = {
        "qweight": torch.ones(256, 2048, dtype=torch.int32),
        "qzeros": torch.ones(16, 256, dtype=torch.int32),
        "scales": torch.ones(16, 2048, dtype=torch.float16),
    }
    for count in (1, 48):
        folder = tmp_path / str(count)
        folder.mkdir()
        (folder / "quantize_config.json").write_text('{"bits": 4, "group_size": 128}')
        tensors = {
            f"{i}.{name}": each.clone() for i in range(count) for name, each in layer.items()
        }
        safetensors.torch.save_file(tensors, folder / "model.safetensors")
    printed = subprocess.check_output([sys.executable, "-c", MEASURE, tmp_path], text=True)
    # The codes are 96 MB. A byte for each, or the file kept beside them, would be twice that.
    assert 80 < float(printed) < 135
