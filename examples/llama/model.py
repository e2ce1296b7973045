"""Llama's layers, with all of their arithmetic on matfuse."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import matfuse as mf
from llama.file import ChatError, Floats, ModelFile

CONTEXT = 8192  # tokens, unless the model has fewer or the user asks for more
BATCH = 256  # the tokens of a prompt that go through the layers together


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
            raise ChatError(
                f"{count} tokens do not fit the context of {self.sizes.context}; "
                "--context raises it, up to the model's own limit"
            )
        for start in range(0, len(tokens), BATCH):
            x = self.read_batch(tokens[start : start + BATCH])
        mf.rms_norm(x, self.sizes.width, self.norm, self.sizes.epsilon, out=x)
        return self.logits(x)

    def logits(self, x: Floats) -> Floats:
        """Rounding this input to int8 would add much to the logits' error. So a second row takes
        what the first loses, which costs little, since the weight is read once for both."""
        if not self.output.quantize_input:
            return mf.linear(x, self.output)
        blocks = x.reshape(-1, 32)
        scales = np.abs(blocks).max(axis=1, keepdims=True) / 127 + np.finfo(np.float32).tiny
        rounded = (np.rint(blocks / scales) * scales).ravel()
        both = mf.linear(np.stack([rounded, x - rounded]), self.output)
        logits: Floats = both[0] + both[1]
        return logits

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
