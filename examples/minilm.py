#!/usr/bin/env python3
"""Ranks sentences against a query with all-MiniLM-L6-v2, with all the arithmetic on matfuse.

    pip install '.[examples]'
    examples/minilm.py "How do I bake bread?" "Knead the dough." "The train is late."
    examples/minilm.py --quantize int8 --quantize-input int8

Where transformers and PyTorch are installed, it also checks the embeddings against theirs, and
times both.
"""

import argparse
import io
import json
import math
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

import matfuse as mf

try:
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer
except ModuleNotFoundError as error:
    sys.exit(f"This example needs {error.name}: pip install '.[examples]'")

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
FILES = ("config.json", "tokenizer.json", "model.safetensors")
MAX_TOKENS = 256  # as in sentence-transformers
BATCH_SIZE = 32
PADDING_PENALTY = 1e30  # off a score, which leaves that token no weight
TOLERANCE = 1e-4
TIMED_RUNS = 5

QUERY = "How can I make a matrix product faster?"
SENTENCES = (
    "The cat slept on the warm windowsill all afternoon.",
    "Blocking for the cache speeds up matrix multiplication.",
    "Knead the dough, then let it rise for an hour.",
    "Vector instructions do many multiplications at once.",
    "The night train to Vienna leaves at half past nine.",
)

Floats = NDArray[np.float32]
Integers = NDArray[np.int64]


class Batch(NamedTuple):
    """Sentences as tokens, padded to one length."""

    ids: Integers
    mask: Integers  # 1 for a token, 0 for padding

    def weights(self) -> Floats:
        """The mask, in the shape (sentences, 1, tokens)."""
        return cast(Floats, mf.cast(self.mask[:, None], np.float32))


# Gives each token's state after the last layer, in the shape (sentences, tokens, width).
Encoder = Callable[[Batch], Floats]
# matfuse.pack(), with any options.
Pack = Callable[[Floats], mf.PackedWeight]


class Dense:
    """A linear layer, whose weight is packed once. Several layers of one input run as one."""

    def __init__(self, weights: dict[str, Floats], pack: Pack, *names: str) -> None:
        self.weight = pack(np.concatenate([weights[f"{name}.weight"] for name in names]))
        self.bias = np.concatenate([weights[f"{name}.bias"] for name in names])

    def __call__(self, x: Floats, activation: str | None = None) -> Floats:
        return mf.linear(x, self.weight, self.bias, activation=activation)


class LayerNorm:
    """Adds a residual and normalises the last axis, in place."""

    def __init__(self, weights: dict[str, Floats], name: str, epsilon: float) -> None:
        self.weight, self.bias = weights[f"{name}.weight"], weights[f"{name}.bias"]
        self.epsilon = epsilon

    def __call__(self, x: Floats, residual: Floats) -> Floats:
        return mf.layer_norm(
            x, x.shape[-1], self.weight, self.bias, self.epsilon, residual=residual, out=x
        )


class Layer:
    """One layer of BERT: six products, a softmax and two norms."""

    def __init__(
        self, weights: dict[str, Floats], pack: Pack, name: str, heads: int, epsilon: float
    ) -> None:
        parts = (f"{name}.attention.self.{part}" for part in ("query", "key", "value"))
        self.heads = heads
        self.project = Dense(weights, pack, *parts)
        self.merge = Dense(weights, pack, f"{name}.attention.output.dense")
        self.merge_norm = LayerNorm(weights, f"{name}.attention.output.LayerNorm", epsilon)
        self.widen = Dense(weights, pack, f"{name}.intermediate.dense")
        self.narrow = Dense(weights, pack, f"{name}.output.dense")
        self.narrow_norm = LayerNorm(weights, f"{name}.output.LayerNorm", epsilon)

    def by_head(self, x: Floats) -> Floats:
        """Views (sentences, tokens, width) as (sentences, heads, tokens, width / heads)."""
        return x.reshape(*x.shape[:2], self.heads, -1).swapaxes(1, 2)

    def attend(self, x: Floats, penalty: Floats) -> Floats:
        query, key, value = map(self.by_head, np.split(self.project(x), 3, axis=-1))
        # baddbmm has one batch axis, so it takes the heads in turn, each as a view.
        scores = np.empty((*query.shape[:-1], x.shape[1]), np.float32)
        scale = 1 / math.sqrt(query.shape[-1])
        for head in range(self.heads):
            keys = key[:, head].swapaxes(1, 2)
            mf.baddbmm(penalty, query[:, head], keys, alpha=scale, out=scores[:, head])
        mixed = np.empty_like(x)
        mf.matmul(mf.softmax(scores, -1, out=scores), value, out=self.by_head(mixed))
        return mixed

    def __call__(self, x: Floats, penalty: Floats) -> Floats:
        x = self.merge_norm(self.merge(self.attend(x, penalty)), residual=x)
        return self.narrow_norm(self.narrow(self.widen(x, activation="gelu")), residual=x)


class Bert:
    """The Encoder on matfuse."""

    def __init__(self, folder: Path, pack: Pack = mf.pack) -> None:
        config = json.loads((folder / "config.json").read_bytes())
        weights: dict[str, Floats] = load_file(folder / "model.safetensors")
        heads, epsilon = config["num_attention_heads"], config["layer_norm_eps"]
        self.words = weights["embeddings.word_embeddings.weight"]
        self.positions = weights["embeddings.position_embeddings.weight"]
        self.segment = weights["embeddings.token_type_embeddings.weight"][0]
        self.norm = LayerNorm(weights, "embeddings.LayerNorm", epsilon)
        self.layers = [
            Layer(weights, pack, f"encoder.layer.{index}", heads, epsilon)
            for index in range(config["num_hidden_layers"])
        ]

    def __call__(self, batch: Batch) -> Floats:
        places = mf.add(self.positions[: batch.ids.shape[1]], self.segment)
        x = self.norm(self.words[batch.ids], residual=places)
        penalty = mf.chain(batch.weights(), ("sub", 1), ("mul", PADDING_PENALTY))
        for layer in self.layers:
            x = layer(x, penalty)
        return x


def load_reference(folder: Path) -> Encoder:
    """The Encoder of transformers, on as many threads as matfuse has."""
    import torch
    import transformers

    torch.set_num_threads(mf.get_num_threads())
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    model = transformers.AutoModel.from_pretrained(folder, add_pooling_layer=False)

    def encode(batch: Batch) -> Floats:
        with torch.inference_mode():
            output = model(torch.from_numpy(batch.ids), torch.from_numpy(batch.mask))
        states: Floats = output.last_hidden_state.numpy()
        return states

    return encode


def download() -> Path:
    """The model's folder in the Hugging Face cache, which the first run fills with 90 MB."""
    paths = [hf_hub_download(MODEL, name) for name in FILES]
    return Path(paths[0]).parent


def tokenize(folder: Path, sentences: list[str]) -> list[Batch]:
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.enable_truncation(MAX_TOKENS)
    tokenizer.enable_padding()
    batches = []
    for start in range(0, len(sentences), BATCH_SIZE):
        encodings = tokenizer.encode_batch(sentences[start : start + BATCH_SIZE])
        for sentence, encoding in zip(sentences[start:], encodings, strict=False):
            if encoding.overflowing:
                print(f"Only {MAX_TOKENS} tokens count in: {sentence[:40]}...", file=sys.stderr)
        ids = np.array([encoding.ids for encoding in encodings])
        batches.append(Batch(ids, np.array([encoding.attention_mask for encoding in encodings])))
    return batches


def embed(encoder: Encoder, batches: list[Batch]) -> Floats:
    """For each sentence, the mean of its tokens' states, scaled to length 1."""
    sums = np.concatenate([mf.bmm(batch.weights(), encoder(batch)) for batch in batches])
    lengths = mf.sqrt(mf.bmm(sums, sums.swapaxes(1, 2)))
    embeddings: Floats = mf.div_(sums, lengths)[:, 0]
    return embeddings


def milliseconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(TIMED_RUNS):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3


def parse_arguments(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("query", nargs="?", help="without one, a sample is ranked")
    parser.add_argument("sentences", nargs="*", help="the sentences to rank")
    parser.add_argument("--file", type=Path, help="UTF-8 text with more sentences, one on a line")
    parser.add_argument("--no-compare", action="store_true", help="leave transformers out")
    parser.add_argument("--quantize", choices=["bf16", "int8", "int4"], help="store weights so")
    parser.add_argument("--quantize-input", choices=["int8"], help="round their inputs too")
    options = parser.parse_intermixed_args(arguments)
    if options.quantize_input and options.quantize not in ("int8", "int4"):
        parser.error("--quantize-input needs --quantize int8 or --quantize int4")
    if options.file:
        try:
            lines = options.file.read_text(encoding="utf-8-sig").splitlines()
        except OSError as error:
            parser.error(f"cannot read {options.file}: {error.strerror}")
        except UnicodeDecodeError as error:
            parser.error(f"{options.file} is not UTF-8 (at byte {error.start}): save it as UTF-8")
        options.sentences += [line.strip() for line in lines if line.strip()]
    if options.query is None and not options.file:
        options.query, options.sentences = QUERY, list(SENTENCES)
    if options.query is None or not options.sentences:
        parser.error("give a query, and at least one sentence to rank against it")
    return options


def main(arguments: list[str] | None = None) -> int:
    options = parse_arguments(arguments)
    try:
        folder = download()
    except OSError as error:
        sys.exit(f"Cannot download {MODEL}: {error}")
    batches = tokenize(folder, [options.query, *options.sentences])
    pack = partial(mf.pack, quantize=options.quantize, quantize_input=options.quantize_input)
    ours = partial(embed, Bert(folder, pack), batches)
    embeddings = ours()

    print(f"Query: {options.query}")
    similarities = mf.mv(embeddings[1:], embeddings[0])
    for index in np.argsort(mf.mul(similarities, -1), kind="stable"):
        print(f"{similarities[index]:7.3f}  {options.sentences[index]}")

    print(f"\n{len(embeddings)} texts on {mf.get_num_threads()} thread(s), median of {TIMED_RUNS}")
    print(f"matfuse  {milliseconds(ours):8.1f} ms")
    if options.no_compare:
        return 0
    if not (find_spec("torch") and find_spec("transformers")):
        print("Install torch and transformers to compare with them.")
        return 0
    theirs = partial(embed, load_reference(folder), batches)
    expected = theirs()
    print(f"PyTorch  {milliseconds(theirs):8.1f} ms")
    if options.quantize:
        cosine = mf.bmm(expected[:, None], embeddings[..., None]).min()
        print(f"The least cosine between an embedding and that of transformers is {cosine:.4f}")
        return 0
    difference = np.abs(expected - embeddings).max()
    matches = difference <= TOLERANCE
    verdict = "match" if matches else "DO NOT match"
    print(f"The embeddings {verdict} those of transformers: largest difference {difference:.1e}")
    return 0 if matches else 1


if __name__ == "__main__":
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # the locale may lack a sentence's letters
    sys.exit(main())
