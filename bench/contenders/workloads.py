"""The models of models.py, with their published weights and seeded inputs."""

from collections.abc import Callable
from typing import Any

import torch

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
BERT = "google-bert/bert-base-uncased"
VIT = "google/vit-base-patch16-224"
GPT2 = "openai-community/gpt2"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M"
WHISPER = "openai/whisper-tiny"
DISTILBERT = "distilbert/distilbert-base-uncased"


class Workload(torch.nn.Module):  # type: ignore[misc]
    """Takes `inputs` and gives a tuple of tensors. A contender replaces or changes `model`."""

    def __init__(self, model: Any, inputs: list[Any], call: Callable[..., tuple[Any, ...]]) -> None:
        super().__init__()
        self.model, self.inputs, self.call = model, inputs, call
        self.eval()

    def forward(self, *inputs: Any) -> tuple[Any, ...]:
        return self.call(self.model, *inputs)


def load(kind: str, name: str) -> Any:
    import transformers  # takes seconds, and the MLP does without it

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return getattr(transformers, kind).from_pretrained(name, dtype=torch.float32)


def tokens(batch: int, length: int) -> Any:
    return torch.randint(1000, 20000, (batch, length))


def mlp() -> Workload:
    linear, relu = torch.nn.Linear, torch.nn.ReLU
    model = torch.nn.Sequential(linear(784, 512), relu(), linear(512, 256), relu(), linear(256, 10))
    return Workload(model, [torch.randn(256, 784)], lambda model, x: (model(x),))


def encoder(name: str, batch: int, length: int) -> Workload:
    def call(model: Any, ids: Any, mask: Any = None) -> tuple[Any, ...]:
        result = model(input_ids=ids, attention_mask=mask)
        return result.last_hidden_state, result.pooler_output

    inputs = [tokens(batch, length)]
    if batch > 1:
        lengths = torch.linspace(length, length // 2, batch).long()
        inputs.append((torch.arange(length) < lengths[:, None]).long())
    return Workload(load("AutoModel", name), inputs, call)


def classifier(name: str) -> Workload:
    model = load("AutoModelForImageClassification", name)
    return Workload(model, [torch.randn(1, 3, 224, 224)], lambda model, x: (model(x).logits,))


def prefill(name: str, length: int) -> Workload:
    def call(model: Any, ids: Any) -> tuple[Any, ...]:
        return (model(input_ids=ids, use_cache=False, logits_to_keep=1).logits,)

    model = load("AutoModelForCausalLM", name)
    for parameter in model.parameters():  # GPT-2's file leaves them at odd addresses
        parameter.data = parameter.data.clone()
    return Workload(model, [tokens(1, length)], call)


def decode(name: str, length: int) -> Workload:
    """One token after `length` others. It gives the logits, and the longer keys and values."""
    model = load("AutoModelForCausalLM", name)
    cache = model(input_ids=tokens(1, length), logits_to_keep=1).past_key_values

    def contents() -> list[Any]:
        return [each for layer in cache.layers for each in (layer.keys, layer.values)]

    def call(model: Any, ids: Any, *past: Any) -> tuple[Any, ...]:
        for layer, keys, values in zip(cache.layers, past[::2], past[1::2], strict=True):
            layer.keys, layer.values = keys, values
        return model(input_ids=ids, past_key_values=cache).logits, *contents()

    return Workload(model, [tokens(1, 1), *contents()], call)


def transcriber(name: str, length: int) -> Workload:
    """The encoder on 30 seconds of sound, and then `length` steps of the decoder."""

    def call(model: Any, features: Any, ids: Any) -> tuple[Any, ...]:
        heard, cache, logits = model.get_encoder()(features), None, []
        for token in ids.split(1, 1):
            step = model(encoder_outputs=heard, decoder_input_ids=token, past_key_values=cache)
            cache = step.past_key_values
            logits.append(step.logits)
        return tuple(logits)

    model = load("AutoModelForSpeechSeq2Seq", name)
    return Workload(model, [torch.randn(1, 80, 3000), tokens(1, length)], call)


def training(name: str, batch: int, length: int, dtype: Any) -> Workload:
    """The forward and backward passes, and AdamW. It gives the loss and a gradient."""
    model = load("AutoModelForSequenceClassification", name).to(dtype)
    # With no rate and one seed, every step is the same, and takes as long as a real one.
    optimizer = torch.optim.AdamW(model.parameters(), lr=0, fused=True)
    watched = next(each for each in model.modules() if isinstance(each, torch.nn.Linear)).weight

    def call(model: Any, ids: Any, labels: Any) -> tuple[Any, ...]:
        torch.manual_seed(0)
        optimizer.zero_grad()
        with torch.enable_grad():
            loss = model(input_ids=ids, labels=labels).loss
            loss.backward()
        optimizer.step()
        return loss.detach(), watched.grad

    workload = Workload(model, [tokens(batch, length), torch.arange(batch) % 2], call)
    workload.train()
    return workload


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "minilm": lambda: encoder(MINILM, 1, 32),
    "minilm-batch": lambda: encoder(MINILM, 8, 128),
    "bert": lambda: encoder(BERT, 1, 128),
    "vit": lambda: classifier(VIT),
    "gpt2": lambda: prefill(GPT2, 128),
    "smollm2": lambda: decode(SMOLLM2, 128),
    "mlp": mlp,
    "whisper": lambda: transcriber(WHISPER, 24),
    "training": lambda: training(DISTILBERT, 4, 64, torch.float32),
    "training-bf16": lambda: training(DISTILBERT, 4, 64, torch.bfloat16),
}
