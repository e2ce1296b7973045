"""Small checkpoints, packed by the formats' own packages, with the weights that those read back.

Each writer takes a model and a folder, and returns a copy of the model in float32 that has the
checkpoint's values. For FP8 and MXFP4, read_back() gives that.
"""

import copy
import functools
import importlib
import json
import re
import sys
import types
from pathlib import Path
from unittest import mock

import safetensors.torch
import torch
import transformers
from transformers.pytorch_utils import Conv1D

# Where `make test-torch` puts AutoGPTQ and AutoAWQ. On the path, they would break PEFT.
QUANTIZERS = Path(__file__).resolve().parents[2] / "build" / "quantizers"
E4M3 = torch.float8_e4m3fn


@functools.cache
def import_alone(name):
    """Skips the packages' __init__ files, which need an old transformers. The layers do not."""
    parts = name.split(".")
    with mock.patch.dict(sys.modules):
        for end in range(1, len(parts)):
            package = sys.modules[".".join(parts[:end])] = types.ModuleType(".".join(parts[:end]))
            package.__path__ = [str(QUANTIZERS.joinpath(*parts[:end]))]
        with mock.patch.dict(sys.modules, {"triton": None}):
            return importlib.import_module(name)


def llama(**changes):
    """Its 160 inputs to down_proj end in a short group of 64 or 128."""
    sizes = {"hidden_size": 64, "intermediate_size": 160, "num_hidden_layers": 2, "vocab_size": 96}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1, "attention_bias": True}
    config = transformers.LlamaConfig(**sizes | heads | changes)
    return randomized(transformers.LlamaForCausalLM, config)


def randomized(kind, config):
    """With values that float16 holds, as a checkpoint's are."""
    torch.manual_seed(0)
    model = kind(config).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.copy_((parameter + 0.1 * torch.randn_like(parameter)).half())
    return model


def edit_json(path, change):
    values = json.loads(path.read_text())
    change(values)
    path.write_text(json.dumps(values, indent=2))


def edit_settings(folder, **changes):
    edit_json(folder / "config.json", lambda config: config["quantization_config"].update(changes))


def edit_tensors(folder, change):
    tensors = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    change(tensors)
    safetensors.torch.save_file(tensors, folder / "model.safetensors")


def _write(model, folder, settings, replace):
    """replace(name, linear) gives the package's layer and its weight, or None to leave floats."""
    stored, expected = copy.deepcopy(model).half(), copy.deepcopy(model)
    for name, module in expected.named_modules():
        if not isinstance(module, (torch.nn.Linear, Conv1D)):
            continue
        with torch.no_grad():
            if replaced := replace(name, module):
                stored.set_submodule(name, replaced[0])
                weight = replaced[1].T if isinstance(module, Conv1D) else replaced[1]
                module.weight = torch.nn.Parameter(weight.contiguous())
    stored.config.quantization_config = settings
    stored.config.save_pretrained(folder)
    tensors = dict(stored.named_parameters()) | dict(stored.named_buffers())  # a tied one once
    saved = {name: tensors[name].contiguous() for name in tensors.keys() & stored.state_dict()}
    safetensors.torch.save_file(saved, folder / "model.safetensors")
    return expected


def _round(module, bits, size, symmetric, lowest):
    """A layer whose weights lie on a grid, with that grid's scales and zero points."""
    weight = module.weight.T if isinstance(module, Conv1D) else module.weight
    outputs, inputs = weight.shape
    group = torch.arange(inputs) // (inputs if size == -1 else size)
    shape = (outputs, int(group[-1]) + 1)
    scales = ((0.5 + torch.rand(shape)) * 0.5 / 2**bits).half().float()
    zeros = (
        torch.full(shape, 2 ** (bits - 1)) if symmetric else torch.randint(lowest, 2**bits, shape)
    )
    codes = torch.randint(2**bits, weight.shape)
    linear = torch.nn.Linear(inputs, outputs, bias=module.bias is not None)
    linear.weight.copy_((codes - zeros[:, group]) * scales[:, group])
    linear.bias = module.bias
    return linear, scales, zeros.float()


def write_gptq(model, folder, layers=lambda name: {}, **settings):
    """layers(name) gives a layer's own settings, or None if it stays in floats."""
    settings = {"quant_method": "gptq", "bits": 4, "group_size": 32, "sym": False} | settings
    kind = import_alone("auto_gptq.nn_modules.qlinear.qlinear_cuda").QuantLinear

    def replace(name, module):
        if layers(name) is None or (name == "lm_head" and not settings.get("lm_head")):
            return None
        own = settings | layers(name)
        bits, size = own["bits"], own["group_size"]
        # AutoGPTQ cannot store a zero point of 0.
        linear, scales, zeros = _round(module, bits, size, own["sym"], lowest=1)
        layer = kind(bits, size, linear.in_features, linear.out_features, linear.bias is not None)
        layer.pack(linear, scales, zeros)
        weight = torch.func.functional_call(layer, {"bias": None}, torch.eye(linear.in_features)).T
        return layer.half(), weight

    return _write(model, folder, settings, replace)


def write_awq(model, folder, group_size=32, skipped=()):
    gemm = import_alone("awq.modules.linear.gemm")
    settings = {"quant_method": "awq", "bits": 4, "group_size": group_size, "version": "gemm"}
    settings |= {"zero_point": True, "modules_to_not_convert": list(skipped) or None}

    def replace(name, module):
        if name.rpartition(".")[2] in ("lm_head", *skipped):
            return None
        linear, scales, zeros = _round(module, 4, group_size, symmetric=False, lowest=0)
        size = linear.in_features if group_size == -1 else group_size
        layer = gemm.WQLinear_GEMM.from_linear(linear, 4, size, scales=scales.T, zeros=zeros.T)
        weight = gemm.dequantize_gemm(layer.qweight, layer.qzeros, layer.scales.float(), 4, size)
        return layer, weight.T

    return _write(model, folder, settings, replace)


def write_compressed(model, folder, groups, ignore=("lm_head",), format=None, **saving):
    from compressed_tensors import ModelCompressor, quantization
    from compressed_tensors.quantization.utils import calculate_qparams

    stored = copy.deepcopy(model)
    config = quantization.QuantizationConfig(config_groups=groups, ignore=list(ignore))
    quantization.apply_quantization_config(stored, config, show_progress=False)
    layers = {name: each for name, each in stored.named_modules() if hasattr(each, "weight_scale")}
    for layer in layers.values():
        weights, shape = layer.quantization_scheme.weights, layer.weight_scale.shape
        values = layer.weight.detach()
        parts = values.split(weights.group_size, 1) if weights.strategy == "group" else [values]
        parts = [values.flatten()] if weights.strategy == "tensor" else parts
        if weights.strategy == "block":
            height, width = weights.block_structure
            parts = [
                each.flatten() for rows in values.split(height) for each in rows.split(width, 1)
            ]
        ends = [
            torch.stack([end(each, -1) for each in parts], -1) for end in (torch.amin, torch.amax)
        ]
        scales, zeros = calculate_qparams(*ends, weights)
        layer.weight_scale.data = scales.reshape(shape)
        layer.weight_zero_point.data = zeros.reshape(shape)
    compressor = ModelCompressor.from_pretrained_model(stored, format)
    compressor.compress_model(stored)
    stored.save_pretrained(folder, **saving)
    compressor.update_config(folder)

    compressor.decompress_model(stored)
    expected = copy.deepcopy(model)
    for name, layer in layers.items():
        expected.get_submodule(name).weight = torch.nn.Parameter(layer.weight.detach().clone())
    return expected


def unstacked(model):
    """A copy that has a linear layer for each part of each expert, and the names of the files."""
    model = copy.deepcopy(model)
    is_mixtral = model.config.model_type == "mixtral"
    names = ("w1", "w3", "w2") if is_mixtral else ("gate_proj", "up_proj", "down_proj")
    for block in model.model.layers:
        stacks, experts = block.mlp.experts, torch.nn.ModuleList()
        for gate_up, down in zip(stacks.gate_up_proj, stacks.down_proj, strict=True):
            experts.append(torch.nn.ModuleDict())
            for name, weight in zip(names, (*gate_up.chunk(2), down), strict=True):
                experts[-1][name] = torch.nn.Linear(*weight.T.shape, bias=False)
                experts[-1][name].weight.data = weight.detach().clone()
        block.mlp.experts = experts
        if is_mixtral:
            block.block_sparse_moe = block._modules.pop("mlp")
    return model


def save(config, tensors, folder, settings=None):
    config = copy.deepcopy(config)
    if settings:
        config.quantization_config = settings
    config.save_pretrained(folder)
    contiguous = {name: each.contiguous() for name, each in tensors.items()}
    safetensors.torch.save_file(contiguous, folder / "model.safetensors")


def read_back(folder, **options):
    kind = transformers.AutoModelForCausalLM
    model, report = kind.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True, **options
    )
    assert not any(report.values())
    return model.float()


def restacked(model, folder):
    """What transformers makes of a model that unstacked() gave."""
    save(model.config, model.state_dict(), folder)
    return read_back(folder)


def write_fp8(model, folder, block=(128, 128), scale_type=torch.float32, **settings):
    """transformers only reads these without a GPU, so the codes and the scales are drawn."""
    tensors = model.state_dict()
    for name in [each for each in tensors if re.search(r"(proj|w\d)(\.weight)?$", each)]:
        *stack, outputs, inputs = tensors[name].shape
        grid = (*stack, -(-outputs // block[0]), -(-inputs // block[1]))
        tensors[name] = (torch.randn(tensors[name].shape) * 64).clamp(-448, 448).to(E4M3)
        scales = (1 + 3 * torch.rand(grid)) / 2048
        if scale_type == torch.uint8:
            scales = scales.to(torch.float8_e8m0fnu).view(scale_type)
        tensors[f"{name}_scale_inv"] = scales.to(scale_type)
    settings = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": block} | settings
    save(model.config, tensors, folder, settings)


def write_mxfp4(model, folder):
    """The model is a gpt-oss, and only its experts are quantised."""
    tensors = model.state_dict()
    for name in [each for each in tensors if each.endswith("_proj")]:
        experts, inputs, outputs = tensors.pop(name).shape
        grid = (experts, outputs, inputs // 32)
        tensors[f"{name}_blocks"] = torch.randint(256, (*grid, 16), dtype=torch.uint8)
        tensors[f"{name}_scales"] = torch.randint(119, 124, grid, dtype=torch.uint8)
    save(model.config, tensors, folder, {"quant_method": "mxfp4"})
