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


def build(name, attention="sdpa"):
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
