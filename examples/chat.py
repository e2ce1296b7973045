#!/usr/bin/env python3
"""Chats with a Llama-family model from a GGUF file, with all of its arithmetic on matfuse.

    pip install '.[examples]'
    examples/chat.py --prompt "Why is the sky blue?"
    examples/chat.py Llama-3.2-1B-Instruct-Q4_K_M.gguf

Given no file, it quantises SmolLM2-135M-Instruct from the Hugging Face hub, and keeps the result.
Given no prompt, it holds a conversation, with a line for each of your turns.
"""

import argparse
import codecs
import io
import itertools
import json
import os
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, TypeVar

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

import matfuse as mf

try:
    import gguf
    import jinja2.sandbox
    import tokenizers
    from tokenizers import normalizers, pre_tokenizers
except ModuleNotFoundError as error:
    sys.exit(f"This example needs {error.name}: pip install '.[examples]'")

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONTEXT = 8192  # tokens, unless the model has fewer or the user asks for more
BATCH = 256  # the tokens of a prompt that go through the layers together

Floats = NDArray[np.float32]
Kind = TypeVar("Kind")


class ChatError(Exception):
    """A fault in the file or the request, which the user is told in one line."""


# The file.


class Reader(gguf.GGUFReader):  # type: ignore[misc]
    """gguf's reader, which by itself takes whatever is past a file's end as empty."""

    def _get(self, offset: int, dtype: Any, count: int = 1, override_order: Any = None) -> Any:
        if offset + int(count) * np.dtype(dtype).itemsize > len(self.data):
            raise EOFError
        return np.frombuffer(self.data, dtype, int(count), offset)


class ModelFile:
    """A GGUF file's settings and tensors, each of which is checked as it is taken."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with path.open("rb") as stream:
                header = stream.read(8)
            if header[:4] != b"GGUF":
                self.refuse("is not a GGUF file")
            if any(header[7:]):
                self.refuse("is big-endian, but must be little-endian")
            reader = Reader(path)
            self.settings = {name: field.contents() for name, field in reader.fields.items()}
        except OSError as error:
            self.refuse(f"cannot be read: {error.strerror}")
        except EOFError:
            self.refuse(f"is cut off, after {path.stat().st_size} bytes")
        except (ValueError, LookupError, OverflowError) as error:
            self.refuse(f"is damaged, or too new for gguf: {error}")
        self.tensors = {tensor.name: tensor for tensor in reader.tensors}

    def refuse(self, reason: str) -> NoReturn:
        raise ChatError(f"{self.path} {reason}")

    def setting(self, name: str, kind: type[Kind], default: Kind | None = None) -> Kind:
        value = self.settings.get(name, default)
        if not isinstance(value, kind):
            self.refuse(f"has no {kind.__name__} for {name}")
        return value

    def listed(self, name: str, kind: type[Kind]) -> list[Kind]:
        values = self.setting(f"tokenizer.ggml.{name}", list)
        if not values or not isinstance(values[0], kind):
            self.refuse(f"has no list of {kind.__name__} for tokenizer.ggml.{name}")
        return values

    def size(self, name: str, default: int | None = None) -> int:
        if (value := self.setting(f"llama.{name}", int, default)) < 1:
            self.refuse(f"has {value} for llama.{name}")
        return value

    def take(self, name: str, *shape: int) -> Any:
        tensor = self.tensors.pop(f"{name}.weight", None)
        if tensor is None:
            self.refuse(f"has no tensor {name}.weight")
        if (own := tuple(tensor.shape[::-1].tolist())) != shape:
            self.refuse(f"has {tensor.name} of shape {own}, where its settings call for {shape}")
        return tensor

    def vector(self, name: str, length: int) -> Floats:
        tensor = self.take(name, length)
        if tensor.tensor_type.name not in ("F32", "F16", "BF16"):
            self.refuse(f"has {tensor.name} in {tensor.tensor_type.name}, and not in floats")
        return np.array(gguf.dequantize(tensor.data, tensor.tensor_type))

    def pack(self, *tensors: Any) -> mf.PackedWeight:
        """One weight from tensors of one format. A row is whole blocks, so rows simply join up."""
        kind = tensors[0].tensor_type
        rows = np.concatenate([each.data for each in tensors]) if tensors[1:] else tensors[0].data
        if kind.name == "BF16":
            return mf.pack(rows.view(ml_dtypes.bfloat16), quantize="bf16")
        if kind.name in ("F32", "F16"):  # a weight that stayed in f16 would want inputs in f16
            return mf.pack(rows.astype(np.float32, copy=False))
        try:
            return mf.pack_blocks(rows, kind.name, quantize_input="int8")
        except (ValueError, TypeError) as error:
            self.refuse(f"has {tensors[0].name} in {kind.name}, which cannot be packed: {error}")


# The model.


class Sizes(NamedTuple):
    width: int
    inner: int  # of the feed-forward layers
    heads: int
    key_heads: int  # each serves heads / key_heads of the query's
    head: int  # the length of one
    turned: int  # how much of a head the rotary embedding turns
    context: int
    epsilon: float


def read_sizes(file: ModelFile, context: int) -> Sizes:
    if (architecture := file.setting("general.architecture", str)) != "llama":
        file.refuse(f"has the architecture {architecture}, but this example runs only llama")
    width, heads = file.size("embedding_length"), file.size("attention.head_count")
    key_heads = file.size("attention.head_count_kv", heads)
    head = file.size("attention.key_length", width // heads)
    turned = file.size("rope.dimension_count", head)
    if heads % key_heads or turned % 2 or turned > head:
        file.refuse(f"has {heads} heads for {key_heads} of keys, and turns {turned} of {head}")
    context = min(
        context, file.size("context_length"), file.size("attention.sliding_window", context)
    )
    epsilon = file.setting("llama.attention.layer_norm_rms_epsilon", float)
    if not epsilon >= 0:
        file.refuse(f"has {epsilon} for its norms' epsilon")
    inner = file.size("feed_forward_length")
    return Sizes(width, inner, heads, key_heads, head, turned, context, epsilon)


def read_frequencies(file: ModelFile, sizes: Sizes) -> NDArray[np.float64]:
    """The angle by which each pair of a head turns from one token to the next."""
    factor = file.settings.get("llama.rope.scaling.factor")
    factor = factor or file.settings.get("llama.rope.scale_linear")
    scaling = file.setting("llama.rope.scaling.type", str, "linear" if factor else "none")
    if scaling != "none" and (scaling, factor) != ("linear", 1):
        file.refuse(f"has {scaling} rope scaling, which this example lacks")
    if not (base := file.setting("llama.rope.freq_base", float, 10000.0)) > 0:
        file.refuse(f"has {base} for llama.rope.freq_base")
    frequencies = base ** (-np.arange(0, sizes.turned, 2) / sizes.turned)
    if "rope_freqs.weight" in file.tensors:  # how Llama 3.1 and later stretch their context
        frequencies /= file.vector("rope_freqs", sizes.turned // 2)
    return frequencies


class Activations:
    """Views of the arrays that some tokens pass through, with a row for each token.

    No call in a layer makes an array, and views that are the same for all layers are made once.
    """

    @staticmethod
    def allocate(sizes: Sizes) -> list[Floats]:
        projected = (sizes.heads + 2 * sizes.key_heads) * sizes.head
        widths = (sizes.width, sizes.width, projected, sizes.heads * sizes.head, sizes.inner)
        return [np.empty((BATCH, width), np.float32) for width in (*widths, sizes.inner)]

    def __init__(self, sizes: Sizes, arrays: list[Floats], rows: slice) -> None:
        self.x, self.normed, self.projected, self.mixed, self.up, self.gated = (
            array[rows] for array in arrays
        )
        heads = self.projected.reshape(len(self.x), -1, sizes.head).swapaxes(0, 1)
        self.queries, self.keys_and_values = heads[: sizes.heads], heads[sizes.heads :]
        self.queries_and_keys = heads[: sizes.heads + sizes.key_heads, :, : sizes.turned]
        self.mixed_heads = self.mixed.reshape(len(self.x), -1, sizes.head).swapaxes(0, 1)


class Layer:
    """Attention and a gated feed-forward layer, in ten calls."""

    def __init__(self, file: ModelFile, name: str, sizes: Sizes) -> None:
        width, inner = sizes.width, sizes.inner
        queries, keys = sizes.heads * sizes.head, sizes.key_heads * sizes.head
        self.sizes = sizes
        self.attention_norm = file.vector(f"{name}.attn_norm", width)
        self.feed_norm = file.vector(f"{name}.ffn_norm", width)
        self.merge = file.pack(file.take(f"{name}.attn_output", width, queries))
        self.gate = file.pack(file.take(f"{name}.ffn_gate", inner, width))
        self.up = file.pack(file.take(f"{name}.ffn_up", inner, width))
        self.down = file.pack(file.take(f"{name}.ffn_down", width, inner))

        # Q, K and V are one product, unless a mixture such as Q4_K_M gives them different formats.
        parts = {"q": queries, "k": keys, "v": keys}
        tensors = [file.take(f"{name}.attn_{part}", rows, width) for part, rows in parts.items()]
        self.projections: list[tuple[mf.PackedWeight, slice]] = []
        start = 0
        for _, alike in itertools.groupby(tensors, lambda tensor: tensor.tensor_type):
            weight = file.pack(*alike)
            self.projections.append((weight, slice(start, start := start + weight.shape[0])))

        # The keys' heads and then the values', so that one call stores both.
        self.cache = np.empty((2 * sizes.key_heads, sizes.context, sizes.head), np.float16)

    def remember(self, a: Activations, cos: Floats, sin: Floats, places: slice) -> None:
        """Finds the tokens' queries, and puts their keys and values in the cache."""
        mf.rms_norm(a.x, self.sizes.width, self.attention_norm, self.sizes.epsilon, out=a.normed)
        for weight, columns in self.projections:
            mf.linear(a.normed, weight, out=a.projected[:, columns])
        mf.rotary_embedding(a.queries_and_keys, cos, sin, interleaved=True, out=a.queries_and_keys)
        mf.copy(a.keys_and_values, out=self.cache[:, places])

    def update(self, a: Activations, end: int) -> None:
        """Adds the layer's two results to x. The gate and both sums are products' epilogues."""
        heads = self.sizes.key_heads
        keys, values = self.cache[:heads, :end], self.cache[heads:, :end]
        mf.attention(a.queries, keys, values, is_causal="lower_right", out=a.mixed_heads)
        mf.linear(a.mixed, self.merge, residual=a.x, out=a.x)
        mf.rms_norm(a.x, self.sizes.width, self.feed_norm, self.sizes.epsilon, out=a.normed)
        mf.linear(a.normed, self.up, out=a.up)
        mf.linear(a.normed, self.gate, activation="silu", gate=a.up, out=a.gated)
        mf.linear(a.gated, self.down, residual=a.x, out=a.x)


class Llama:
    """The model, with a cache of the tokens that it has read."""

    def __init__(self, file: ModelFile, context: int = CONTEXT) -> None:
        sizes = self.sizes = read_sizes(file, context)
        self.frequencies = read_frequencies(file, sizes)
        shape = (len(file.listed("tokens", str)), sizes.width)
        self.embedding = self.output = file.pack(file.take("token_embd", *shape))
        if "output.weight" in file.tensors:
            self.output = file.pack(file.take("output", *shape))
        self.norm = file.vector("output_norm", sizes.width)
        self.layers = [Layer(file, f"blk.{i}", sizes) for i in range(file.size("block_count"))]
        if file.tensors:  # such as a bias, without which the answers would be wrong
            file.refuse(f"has the tensor {next(iter(file.tensors))}, which this example cannot use")
        self.arrays = Activations.allocate(sizes)
        self.tokens: list[int] = []

    def forget(self, kept: int = 0) -> None:
        """Goes back to just after the first `kept` tokens."""
        del self.tokens[kept:]

    def read(self, tokens: Sequence[int]) -> Floats:
        """Reads one or more further tokens, and returns the logits of the next."""
        if (count := len(self.tokens) + len(tokens)) > self.sizes.context:
            raise ChatError(f"{count} tokens do not fit the context of {self.sizes.context}")
        for start in range(0, len(tokens), BATCH):
            x = self.read_batch(tokens[start : start + BATCH])
        mf.rms_norm(x, self.sizes.width, self.norm, self.sizes.epsilon, out=x)
        return mf.linear(x, self.output)

    def read_batch(self, tokens: Sequence[int]) -> Floats:
        """Returns the last token's state after the last layer."""
        count = len(tokens)
        places = slice(len(self.tokens), len(self.tokens) + count)
        angles = np.arange(places.start, places.stop)[:, None] * self.frequencies
        cos, sin = np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)
        a = Activations(self.sizes, self.arrays, slice(count))
        mf.unpack(self.embedding, np.array(tokens), out=a.x)
        for layer in self.layers:
            layer.remember(a, cos, sin, places)
            if layer is self.layers[-1]:  # nothing reads what it would add to the other tokens
                a = Activations(self.sizes, self.arrays, slice(count - 1, count))
            layer.update(a, places.stop)
        self.tokens += tokens
        state: Floats = a.x[0]
        return state


# Text.

LLAMA_3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# Byte-level BPE spells a byte as itself if that is visible, and the others as characters from 256.
VISIBLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
BYTES = dict(enumerate((byte for byte in range(256) if byte not in VISIBLE), 256))
SPACE = "\N{LOWER ONE EIGHTH BLOCK}"  # as SentencePiece spells it


def byte_level_tokenizer(file: ModelFile, ids: dict[str, int]) -> Any:
    """BPE on the bytes of each word. The file names the rule that cuts text into words."""
    match rule := file.setting("tokenizer.ggml.pre", str):
        case "gpt-2":
            cuts = []
        case "smollm":
            cuts = [pre_tokenizers.Digits(individual_digits=True)]
        case "llama-bpe":
            cuts = [pre_tokenizers.Split(tokenizers.Regex(LLAMA_3_WORDS), "isolated")]
        case _:
            file.refuse(f"has the pre-tokenizer {rule}, which this example lacks")
    merges = [tuple(merge.split(" ")) for merge in file.listed("merges", str)]
    if not all(len(pair) == 2 and {*pair, "".join(pair)} <= ids.keys() for pair in merges):
        file.refuse("has merges of tokens that it lacks")
    is_llama_3 = rule == "llama-bpe"
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(ids, merges, ignore_merges=is_llama_3))
    spell = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=not is_llama_3)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*cuts, spell])
    return tokenizer


def sentencepiece_tokenizer(file: ModelFile, ids: dict[str, int]) -> Any:
    """BPE on characters, in which the pair that makes the token of the best score merges first."""
    scores = file.listed("scores", float)
    if len(scores) <= max(ids.values()):
        file.refuse("has fewer scores than tokens")
    merges = [
        (token[:cut], token[cut:])
        for token in sorted(ids, key=lambda token: -scores[ids[token]])
        for cut in range(1, len(token))
        if token[:cut] in ids and token[cut:] in ids
    ]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(ids, merges, byte_fallback=True))
    prefix = SPACE * file.setting("tokenizer.ggml.add_space_prefix", bool, True)
    spaces = [normalizers.Replace(" ", SPACE), *map(normalizers.Prepend, prefix)]
    tokenizer.normalizer = normalizers.Sequence(spaces)
    return tokenizer


class Vocabulary:
    """Turns text into tokens, and a token into bytes, as the file's settings say."""

    def __init__(self, file: ModelFile) -> None:
        self.file = file
        self.tokens = file.listed("tokens", str)
        self.types = file.listed("token_type", int)
        if len(self.types) != len(self.tokens):
            file.refuse(f"has {len(self.tokens)} tokens, but types for {len(self.types)}")
        self.scheme = file.setting("tokenizer.ggml.model", str)
        schemes = {"gpt2": byte_level_tokenizer, "llama": sentencepiece_tokenizer}
        if self.scheme not in schemes:
            file.refuse(f"has the tokenizer {self.scheme}, which this example lacks")
        ids = {token: index for index, token in enumerate(self.tokens)}
        self.tokenizer = schemes[self.scheme](file, ids)
        whole = (gguf.TokenType.CONTROL, gguf.TokenType.USER_DEFINED, gguf.TokenType.UNKNOWN)
        self.tokenizer.add_special_tokens([t for t, i in ids.items() if self.types[i] in whole])
        self.start, self.end = self.named("bos", 1), self.named("eos", 2)
        usual = self.scheme == "llama" or file.settings["tokenizer.ggml.pre"] == "llama-bpe"
        self.adds_start = file.setting("tokenizer.ggml.add_bos_token", bool, usual)

    def named(self, role: str, default: int) -> int:
        token = self.file.setting(f"tokenizer.ggml.{role}_token_id", int, default)
        if not 0 <= token < len(self.tokens):
            self.file.refuse(f"has no token {token}, which is its {role} token")
        return token

    def render(self, messages: list[dict[str, str]]) -> str:
        """A conversation in the model's template, or as plain text if there is none."""
        template = self.file.setting("tokenizer.chat_template", str, "")
        if not template:
            return "".join(message["content"] for message in messages)

        def raise_exception(message: str) -> NoReturn:
            raise jinja2.TemplateError(message)

        # A template is a stranger's program, so it runs in a sandbox.
        sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        try:
            text: str = sandbox.from_string(template).render(
                messages=messages,
                add_generation_prompt=True,
                bos_token=self.tokens[self.start],
                eos_token=self.tokens[self.end],
                raise_exception=raise_exception,
                strftime_now=time.strftime,
            )
        except Exception as error:
            self.file.refuse(f"has a chat template that fails: {error}")
        return text

    def encode(self, text: str) -> list[int]:
        tokens: list[int] = self.tokenizer.encode(text.encode(errors="replace").decode()).ids
        return [self.start, *tokens] if self.adds_start and tokens[:1] != [self.start] else tokens

    def ends_reply(self, token: int) -> bool:
        return token == self.end or self.types[token] == gguf.TokenType.CONTROL

    def spell(self, token: int) -> bytes:
        """A token's bytes, which may be only a part of a character."""
        text, kind = self.tokens[token], self.types[token]
        if kind == gguf.TokenType.BYTE:  # such as <0x0A>
            return bytes.fromhex(text[3:5])
        if self.scheme == "gpt2" and kind == gguf.TokenType.NORMAL:
            return text.translate(BYTES).encode("latin-1", errors="replace")
        return text.replace(SPACE, " ").encode()


def generate(
    model: Llama, prompt: list[int], temperature: float, seed: int | None
) -> Iterator[int]:
    """The tokens that follow a prompt, until the context is full."""
    if not prompt:
        raise ChatError("the prompt is empty")
    # A conversation's earlier turns are in the cache already.
    pairs = zip(model.tokens, prompt[:-1], strict=False)
    model.forget(sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))
    logits = model.read(prompt[len(model.tokens) :])
    random = np.random.default_rng(seed)
    while True:
        # With Gumbel's noise, the largest is a draw from softmax(logits / temperature).
        scores = logits + random.gumbel(0, temperature, len(logits)) if temperature else logits
        token = int(scores.argmax())
        if not np.isfinite(logits[token]):
            raise ChatError("the model's logits are not finite, so its weights may be damaged")
        yield token
        if len(model.tokens) == model.sizes.context:
            return
        logits = model.read([token])


def reply(model: Llama, vocabulary: Vocabulary, text: str, options: argparse.Namespace) -> str:
    """Prints the reply to a text as it comes, and returns it."""
    prompt = vocabulary.encode(text)
    # The decoder holds back a character's first bytes until the rest have come.
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    answer = ""
    times = [time.perf_counter()]
    tokens = generate(model, prompt, options.temperature, options.seed)
    ending = ""
    for token in itertools.islice(tokens, options.max_tokens):
        times.append(time.perf_counter())
        if vocabulary.ends_reply(token):
            break
        piece = decoder.decode(vocabulary.spell(token))
        print(piece, end="", flush=True)
        answer += piece
    else:
        full = len(model.tokens) == model.sizes.context
        ending = "; the context is full" if full else "; stopped by --max-tokens"
    print(flush=True)
    pace = f", then {(len(times) - 2) / (times[-1] - times[1]):.0f} a second" if times[2:] else ""
    print(f"[first token in {times[1] - times[0]:.2f} s{pace}{ending}]", file=sys.stderr)
    return answer.strip()


# The default model.

TENSOR_NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "model.layers": "blk",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    **{f"self_attn.{part}_proj": f"attn_{part}" for part in "qkv"},
    **{f"mlp.{part}_proj": f"ffn_{part}" for part in ("gate", "up", "down")},
}


def convert(folder: Path, path: Path, quantize: str) -> None:
    """Writes SmolLM2 as llama.cpp's tools do, with the tied embedding in Q8_0."""
    from safetensors.numpy import load_file

    config = json.loads((folder / "config.json").read_bytes())
    head = config["hidden_size"] // config["num_attention_heads"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{quantize}"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    ids, special = range(config["vocab_size"]), tokenizer.get_added_tokens_decoder()
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([tokenizer.id_to_token(i) for i in ids])
    writer.add_token_types([gguf.TokenType["CONTROL" if i in special else "NORMAL"] for i in ids])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)  # the chat template too

    for published, weight in load_file(folder / "model.safetensors").items():
        name = published
        for theirs, ours in TENSOR_NAMES.items():
            name = name.replace(theirs, ours)
        values = weight.astype(np.float32)
        if ".attn_q." in name or ".attn_k." in name:  # GGUF has a rotated pair side by side
            values = values.reshape(-1, 2, head // 2, values.shape[1]).swapaxes(1, 2)
        kind = "F32" if weight.ndim == 1 else "Q8_0" if "token_embd" in name else quantize
        blocks = gguf.quantize(values.reshape(weight.shape), gguf.GGMLQuantizationType[kind])
        writer.add_tensor(name, blocks, raw_dtype=gguf.GGMLQuantizationType[kind])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def default_file(quantize: str) -> Path:
    """SmolLM2 in the user's cache folder. The first call downloads 270 MB."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "matfuse"
    path = cache / f"{Path(MODEL).name}-{quantize}.gguf"
    if path.exists():
        return path
    print(f"Quantising {MODEL} into {path}", file=sys.stderr)
    unfinished = path.with_suffix(f".{os.getpid()}")
    try:
        from huggingface_hub import hf_hub_download

        names = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")
        paths = [hf_hub_download(MODEL, name) for name in names]
        cache.mkdir(parents=True, exist_ok=True)
        try:
            convert(Path(paths[0]).parent, unfinished, quantize)
            return unfinished.replace(path)
        finally:
            unfinished.unlink(missing_ok=True)
    except ModuleNotFoundError as error:
        raise ChatError(f"quantising needs {error.name}: pip install '.[examples]'") from error
    except OSError as error:
        raise ChatError(f"cannot get {MODEL}: {error}") from error


def parse_arguments(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("file", nargs="?", type=Path, help="a .gguf file whose architecture is llama")
    add("-p", "--prompt", help="answer this, and end")
    add("-n", "--max-tokens", type=int, default=512, help="in one reply (%(default)s)")
    add("--system", help="a system message, in place of the template's own")
    add("--raw", action="store_true", help="continue the text as it is, with no chat template")
    add("--temperature", type=float, default=0, help="at 0, the default, the likeliest token wins")
    add("--seed", type=int, help="for the draws at a temperature above 0")
    add("--context", type=int, default=CONTEXT, help="the most tokens to hold (%(default)s)")
    add("--threads", type=int, help="by default, one for each core")
    add("--quantize", type=str.upper, choices=("Q8_0", "Q4_0"), help="the default model's format")
    options = parser.parse_args(arguments)
    least = {"max_tokens": 1, "context": 1, "threads": 1, "seed": 0, "temperature": 0}
    for name, bound in least.items():
        if (value := getattr(options, name)) is not None and not bound <= value < 2**31:
            parser.error(f"--{name.replace('_', '-')} must be from {bound} to 2^31 - 1")
    if options.file and options.quantize:
        parser.error("--quantize is for the default model, and a file has its own formats")
    return options


def read_turns() -> Iterator[str]:
    while True:
        try:
            line = input("> " if sys.stdin.isatty() else "")
        except EOFError:
            return
        if line.strip():
            yield line


def chat(options: argparse.Namespace) -> None:
    if options.threads:
        mf.set_num_threads(options.threads)
    file = ModelFile(options.file or default_file(options.quantize or "Q8_0"))
    model, vocabulary = Llama(file, options.context), Vocabulary(file)
    messages = [{"role": "system", "content": options.system}] if options.system else []
    for turn in read_turns() if options.prompt is None else [options.prompt]:
        messages.append({"role": "user", "content": turn})
        text = turn if options.raw else vocabulary.render(messages)
        messages.append({"role": "assistant", "content": reply(model, vocabulary, text, options)})


def main(arguments: list[str] | None = None) -> int:
    try:
        chat(parse_arguments(arguments))
    except (ChatError, MemoryError) as error:
        print(f"chat.py: {str(error) or 'out of memory'}", file=sys.stderr)
        return 1
    except BrokenPipeError:  # the reader has gone, so the last flush must go elsewhere
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        print()
        return 128 + signal.SIGINT
    return 0


if __name__ == "__main__":
    for stream in (sys.stdin, sys.stdout):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # the locale may lack a reply's letters
    sys.exit(main())
