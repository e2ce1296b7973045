"""Small models to convert, and their twins that have the same values in ordinary weights."""

import copy

import torch
import transformers
from torch import nn

import matfuse.torch
from compiling import randomize
from matfuse.torch._packed.tensor import PackedTensor

WORDS = 50
FORMS = {
    "plain": {},
    "bf16": {"quantize": "bf16"},
    "int8": {"quantize": "int8"},
    "int4": {"quantize": "int4", "group_size": 64},
}
_SIZES = {
    "hidden_size": 32,
    "intermediate_size": 80,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "initializer_range": 0.2,
    "vocab_size": WORDS,
    "bos_token_id": None,
    "eos_token_id": None,
    "pad_token_id": 0,
}


class Language(nn.Module):
    """A model of transformers, as a function of tokens."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, tokens):
        return self.model(tokens, use_cache=False)[0]


class Attention(nn.Module):
    """Each way in which MultiheadAttention cuts up its weight."""

    def __init__(self, **options):
        super().__init__()
        self.joined = nn.MultiheadAttention(24, 4, **options)
        self.apart = nn.MultiheadAttention(24, 4, kdim=8, vdim=12, **options)

    def forward(self, x):
        y, z = x.sin(), x.cos()
        results = [self.joined(*each)[0] for each in [(x, x, x), (x, y, y), (x, y, z)]]
        return torch.stack([*results, self.apart(x, y[..., :8], z[..., :12])[0]])


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.model = nn.Transformer(24, 4, 1, 1, 40, batch_first=True)

    def forward(self, x):
        return self.model(x, x.sin())


def llama():
    config = transformers.LlamaConfig(**_SIZES, num_key_value_heads=2, tie_word_embeddings=True)
    return transformers.LlamaForCausalLM(config)


def gpt2():
    """With PyTorch's fused attention, its exported program cannot be decomposed."""
    return transformers.GPT2LMHeadModel(
        transformers.GPT2Config(**_SIZES, attn_implementation="eager")
    )


MODELS = {
    "mlp": lambda: nn.Sequential(nn.Linear(24, 70), nn.GELU(), nn.Linear(70, 5, bias=False)),
    "attention": Attention,
    "attention, batch first": lambda: Attention(batch_first=True),
    "transformer": Transformer,
    "llama": lambda: Language(llama()),
    "gpt2": lambda: Language(gpt2()),
    "bert": lambda: Language(transformers.BertForMaskedLM(transformers.BertConfig(**_SIZES))),
}


def build(name, dtype=torch.float32, seed=0):
    """A model, and an input for it."""
    torch.manual_seed(seed)
    model = randomize(MODELS[name]()).to(dtype)
    if isinstance(model, Language):
        return model, torch.randint(1, WORDS, (2, 7))
    return model, torch.randn(3, 5, 24, dtype=dtype)


def packed_weights(model):
    parameters = model.named_parameters(remove_duplicate=False)
    return {name: each for name, each in parameters if isinstance(each, PackedTensor)}


def formats(model):
    return {name: each.parts[0].format for name, each in packed_weights(model).items()}


def convert_with_twin(model, **options):
    """Converts the model. Its twin has what matfuse.unpack() reads, and does not use our tensor."""
    twin = copy.deepcopy(model)
    assert matfuse.torch.convert(model, **options) is model
    assert packed_weights(model)
    for name, weight in packed_weights(model).items():
        parts = [matfuse.unpack(each, out_dtype=torch.float64) for each in weight.parts]
        values = torch.cat(list(map(torch.from_numpy, parts)))
        twin.get_parameter(name).data.copy_(values.mT if weight.dense.is_transposed else values)
    return twin


def operators_of(call):
    """The names of the operators that a call runs."""
    with torch.autograd.profiler.profile() as profile:
        call()
    return [each.name for each in profile.function_events]
