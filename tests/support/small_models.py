"""Small models of real architectures, with random weights."""

import torch
import transformers

from compiling import randomize

WORDS = 50
SIZES = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "initializer_range": 0.2,
}
TEXT = {"vocab_size": WORDS, "bos_token_id": None, "eos_token_id": None, "pad_token_id": 0}
# Mixtures of experts: each one's class, and the settings that it has its own names for.
MIXTURES = {
    "qwen3_moe": ("Qwen3MoeForCausalLM", {"num_experts": 6, "moe_intermediate_size": 40}),
    "mixtral": ("MixtralForCausalLM", {"num_local_experts": 6}),
    "gpt_oss": ("GptOssForCausalLM", {"num_local_experts": 6, "attn_implementation": "eager"}),
    "llama4": ("Llama4ForCausalLM", {"num_local_experts": 3, "intermediate_size_mlp": 48}),
}


def mixture(name, **changes):
    """Give `experts_implementation` for another than "grouped_mm", which Llama 4 does not take."""
    kind, own = getattr(transformers, MIXTURES[name][0]), MIXTURES[name][1]
    shared = {"num_key_value_heads": 2, "head_dim": 8, "num_experts_per_tok": 2}
    model = randomize(kind(kind.config_class(**SIZES | TEXT | shared | own | changes)))
    with torch.no_grad():
        for path, parameter in model.named_parameters():
            if path.endswith("_bias"):  # the experts', which start as 0
                parameter.normal_(std=0.3)
    return model


def build(name, attention="sdpa"):
    if name in MIXTURES:
        return mixture(name)
    sizes = SIZES | {"attn_implementation": attention}
    if name == "bert":
        model = transformers.BertModel(transformers.BertConfig(**sizes, **TEXT))
    elif name == "vit":
        model = transformers.ViTModel(transformers.ViTConfig(image_size=12, patch_size=4, **sizes))
    elif name == "gpt2":
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, **TEXT))
    else:
        heads = {"num_key_value_heads": 2, "tie_word_embeddings": True}
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, **TEXT, **heads))
    return randomize(model)


def inputs(name, batch=2, length=7):
    if name == "vit":
        return {"pixel_values": torch.randn(batch, 3, 12, 12)}
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[1:, -2:] = 0
    return {"input_ids": torch.randint(1, WORDS, (batch, length)), "attention_mask": mask}


def outputs(model, given):
    tensors = [value for value in model(**given).values() if isinstance(value, torch.Tensor)]
    assert tensors
    return tensors
