"""Models as Paddle's users write them, each with a description of its inputs."""

import inspect
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import paddle
import paddle.nn.functional as F  # noqa: N812
from paddle import nn

WIDTH, HEADS, WORDS, POSITIONS = 32, 4, 50, 40
HEAD = WIDTH // HEADS


class Input(NamedTuple):
    """In a shape, "b" is the batch and "n" the length."""

    name: str
    shape: tuple
    dtype: str = "float32"

    def spec(self):
        shape = [None if isinstance(size, str) else size for size in self.shape]
        return paddle.static.InputSpec(shape, self.dtype, self.name)

    def sample(self, random, **sizes):
        shape = [sizes.get(size, size) for size in self.shape]
        if self.dtype.startswith("float"):
            return random.standard_normal(shape).astype(self.dtype)
        # Zeros are padding, or hidden keys, so each row starts with something else.
        values = random.integers(1, WORDS, shape) * (random.random(shape) < 0.7)
        values[..., 0] = 1
        return (values % 2 if self.name == "types" else values).astype(self.dtype)


class Model(NamedTuple):
    source: Callable  # a function of tensors, or what makes a layer from no arguments
    inputs: tuple[Input, ...]


STATES = Input("x", ("b", "n", WIDTH))
ROWS = Input("x", ("b", WIDTH))
IDS = Input("ids", ("b", "n"), "int64")


def build(name):
    """Biases start as 0 and the norms' weights as 1, which would hide mistakes."""
    source = MODELS[name].source
    if inspect.isfunction(source) and inspect.signature(source).parameters:
        return source
    layer = source()
    random = np.random.default_rng(7)
    for key, tensor in layer.state_dict().items():
        values = random.standard_normal(tensor.shape)
        values = values / math.sqrt(tensor.shape[0]) if tensor.ndim == 2 else 0.5 + values / 4
        values = np.abs(values) + 0.1 if key.endswith("_variance") else values
        tensor.set_value(values.astype(tensor.numpy().dtype))
    layer.eval()
    return layer


def encoder(layers, **options):
    layer = nn.TransformerEncoderLayer(WIDTH, HEADS, 2 * WIDTH, **options)
    norm = nn.LayerNorm(WIDTH) if options.get("normalize_before") and layers > 1 else None
    return nn.TransformerEncoder(layer, layers, norm)


class Bert(nn.Layer):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(WORDS, WIDTH, padding_idx=0)
        self.positions = nn.Embedding(POSITIONS, WIDTH)
        self.types = nn.Embedding(2, WIDTH)
        self.norm = nn.LayerNorm(WIDTH, epsilon=1e-12)
        self.encoder = encoder(2, activation="gelu")
        self.pooler = nn.Linear(WIDTH, WIDTH)
        self.head = nn.Linear(WIDTH, 3)

    def forward(self, ids, types):
        ones = paddle.ones_like(ids, dtype="int64")
        positions = paddle.cumsum(ones, axis=-1) - ones
        mask = paddle.unsqueeze((ids == 0).astype("float32") * -1e4, axis=[1, 2])
        x = self.words(ids) + self.positions(positions) + self.types(types)
        x = self.encoder(self.norm(x), mask)
        logits = self.head(paddle.tanh(self.pooler(x[:, 0])))
        return x, F.log_softmax(logits), logits.argmax(-1)


class SentenceEncoder(nn.Layer):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(WORDS, WIDTH, padding_idx=-1)
        self.positions = nn.Embedding(POSITIONS, WIDTH)
        self.types = nn.Embedding(2, WIDTH)
        self.encoder = encoder(1)

    def forward(self, ids):
        positions = paddle.arange(paddle.shape(ids)[1], dtype="int64").unsqueeze(0).expand_as(ids)
        x = self.words(ids) * WIDTH**0.5 + self.positions(positions)
        x = x + self.types(paddle.zeros_like(ids))
        keep = (ids != 0).astype("float32")
        x = self.encoder(x, (1.0 - keep[:, None, None, :]) * -1e4)
        pooled = (x * keep.unsqueeze(-1)).sum(1) / keep.sum(1, keepdim=True).clip(min=1e-9)
        return F.normalize(pooled), x.mean(1), x.max(1), x[:, -1]


class Decoder(nn.Layer):
    """Positions from a slice, one product for Q, K and V, a causal mask and a tied head."""

    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(WORDS, WIDTH)
        self.positions = nn.Embedding(POSITIONS, WIDTH)
        self.register_buffer("places", paddle.arange(POSITIONS).unsqueeze(0), persistable=False)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.out = nn.Linear(WIDTH, WIDTH)

    def forward(self, ids):
        batch, length = ids.shape
        x = self.words(ids) + self.positions(self.places[:, :length])
        qkv = self.qkv(x).reshape([batch, length, 3, HEADS, HEAD]).transpose([2, 0, 3, 1, 4])
        scores = paddle.matmul(qkv[0], qkv[1], transpose_y=True) / math.sqrt(HEAD)
        scores += paddle.triu(paddle.full([length, length], -1e9), diagonal=1)
        mixed = (F.softmax(scores) @ qkv[2]).transpose([0, 2, 1, 3]).reshape([batch, -1, WIDTH])
        return paddle.matmul(x + self.out(mixed), self.words.weight, transpose_y=True)


class SpelledOut(nn.Layer):
    """An RMS norm, a gated MLP, both GELUs and a layer norm, all in pieces."""

    def __init__(self):
        super().__init__()
        self.weight = self.create_parameter([WIDTH])
        self.gate, self.up, self.down, self.last = (nn.Linear(WIDTH, WIDTH) for _ in range(4))

    def forward(self, x):
        h = x * paddle.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * self.weight
        gate = self.gate(h)
        h = self.down(gate * F.sigmoid(gate) * self.up(h))
        h = h * 0.5 * (1.0 + paddle.erf(h / math.sqrt(2)))
        h = self.last(h)
        h = 0.5 * h * (1 + paddle.tanh(math.sqrt(2 / math.pi) * (h + 0.044715 * paddle.pow(h, 3))))
        centred = h - h.mean(-1, keepdim=True)
        return centred / paddle.sqrt(centred.square().mean(-1, keepdim=True) + 1e-5)


def attention(q, k, v, mask):
    attend = F.scaled_dot_product_attention
    return (
        attend(q, k, v, training=False),
        attend(k, v, q, is_causal=True, training=False),
        attend(v, q, k, mask, training=False),
    )


def activations(x):
    x = x * 3
    plain = (F.relu, F.relu6, F.gelu, F.silu, F.swish, F.sigmoid, F.tanh, F.mish, F.hardswish)
    plain += (F.hardsigmoid, F.leaky_relu, F.hardtanh, F.softplus, F.elu, F.softsign, F.glu)
    return (
        *(function(x) for function in plain),
        F.gelu(x, approximate=True),
        F.leaky_relu(x, 0.3),
        F.hardsigmoid(x, slope=0.3, offset=0.4),
        F.hardtanh(x, -0.5, 2.0),
        F.softplus(x, beta=2, threshold=1),
        F.elu(x, 0.5),
        x.clip(-1, 0.5),
        x.clip(max=0.25),
        x.abs().sqrt(),
    )


def arithmetic(x, y):
    positive = y.abs() + 1
    return (
        x - y,
        2 - x,
        -x,
        1 / positive,
        x / positive,
        positive**x,
        positive.log() + y.exp() + x.sin() * x.cos() + positive.reciprocal(),
        paddle.maximum(x, y) + paddle.minimum(x, y) * 2,
        paddle.add_n([x, x * 2, x.square()]),
        paddle.scale(x, 2.0, 3.0),
        paddle.scale(x, 2.0, 3.0, bias_after_scale=False),
        paddle.scale(x, y.mean().reshape([1]), 1.0),
        paddle.where(x > y, x, y * 2),
        x.masked_fill(x < 0, -2.0),
        paddle.logical_or(paddle.logical_and(x >= y, x <= 1), paddle.logical_not(y != 0)),
        ~(x > 0) & (y > 0) | (x > 1),
        (x * 4).astype("int32"),
        x.astype("float64") * 0.1,
        F.softmax(x, axis=1),
    )


def integers(ids):
    return (
        ids * 3 + 1,
        (ids - 20).abs(),
        (ids - 20).min(-1),
        ids / 4,
        ids.clip(3, 20),
        (ids > 9).sum(-1),
        ids.astype("int32").cumsum(1),
        ids.astype("bool"),
        paddle.cumsum(ids),
        F.one_hot(ids, WORDS),
    )


def reductions(x):
    return (
        x.sum(),
        x.sum([0, 2]),
        x.mean(),
        x.mean([1, -1], keepdim=True),
        x.max(-1),
        x.min(1, keepdim=True),
        x.argmax(),
        x.argmax(1, keepdim=True, dtype="int32"),
        x.cumsum(1),
        (x > 2).any(-1),
        (x > -2).all(-1),
    )


def views(x):
    batch, length, _ = x.shape
    first, second, rest = paddle.split(x, [4, 12, -1], axis=-1)
    return (
        *paddle.chunk(x, 2, axis=2),
        paddle.concat([rest, first, second], axis=-1),
        paddle.stack([x, x * 2], axis=1),
        paddle.stack([x, x * 2], axis=-1),
        *paddle.unbind(first, axis=2)[:2],
        *paddle.unstack(first, axis=2)[2:],
        x.unsqueeze([0, -1]).squeeze(0),
        x.unsqueeze([3, 1]),
        x[:, :1].squeeze([1, 2]),
        x.flatten(0, 1),
        x.flatten(),
        x.reshape([0, -1]),
        x.reshape([batch * length, 2, -1]),
        x.reshape([-1, length * 2, WIDTH // 2]),
        paddle.tile(x, [2, 1, 3]),
        paddle.tile(x[0, 0], [batch, 2]),
        x[:, :1].expand([-1, length, -1]),
        x[0].expand([2, length, WIDTH]),
        x[:, 1:, -5:-1],
        x[..., 1::3],
        x[:, length - 1],
        x[:, : length // 2 + 1],
        x[-1, :100],
        x[:, -(length % 3 + 1) :],
    )


def selections(x, places):
    batch, length, _ = x.shape
    square = paddle.ones([length, length])
    return (
        paddle.gather(x, places.clip(max=WIDTH - 1), axis=2),
        paddle.index_select(x, places.clip(max=WIDTH - 1), axis=-1),
        paddle.gather(x, paddle.to_tensor([3, 1]), axis=2),
        paddle.tril(square),
        paddle.triu(x, -1),
        paddle.tril(x, 2),
        paddle.full([batch, 3], 2.5),
        paddle.full_like(x, 7, dtype="int32"),
        paddle.zeros([batch, length], "bool"),
        paddle.arange(2, length + 9, 3),
        paddle.arange(0, WIDTH, 2, dtype="float32") / WIDTH,
        paddle.shape(x),
        x.sum(1) / paddle.shape(x)[1].astype("float32"),
        x * paddle.to_tensor(np.linspace(0, 1, WIDTH, dtype="float32")),
        paddle.assign(x),
        paddle.where(x > 0, x, paddle.full_like(x, -math.inf)),
        paddle.full([2], 2**40 + 1, "int64"),
    )


def products(x, v):
    return (
        paddle.matmul(x, v),
        paddle.matmul(v, x, transpose_x=True, transpose_y=True),
        paddle.matmul(v, v),
        paddle.matmul(x, x, transpose_x=True),
        paddle.matmul(x.unsqueeze(1), x, transpose_y=True),
        paddle.bmm(x, x.transpose([0, 2, 1])),
    )


def contractions(x, v):
    square = paddle.einsum("i,j", v, v) / WIDTH
    return (
        paddle.einsum("nn->n", x[0] @ x[0].T),
        paddle.einsum("bnd,de,e->bn", x, square, v),
        paddle.addmm(v, x[0], square, beta=0.5, alpha=3.0),
        paddle.mv(x[0], v),
        paddle.dot(x[0], x[-1]),
    )


def einsum_attention(x):
    heads = x.reshape([0, 0, HEADS, HEAD])
    scores = paddle.einsum("bqhd,bkhd->bhqk", heads, heads) / HEAD
    return paddle.einsum("bhqk,bkhd->bhqd", F.softmax(scores), heads)


def statistics(x):
    return (
        x.var(),
        x.var(-1, keepdim=True),
        x.var([0, 1], unbiased=False),
        x.std([0, 2]),
        x.sum() / x.numel().astype("float32"),
        x * paddle.eye(paddle.shape(x)[1:2], WIDTH),
    )


def newer_operators(x, places):
    return (
        F.swiglu(x),
        F.swiglu(x, x + 1),
        paddle.baddbmm(x[..., :1], x, x.transpose([0, 2, 1]), beta=2.0, alpha=0.3),
        paddle.gather(x, -places.clip(max=WIDTH), axis=2),
    )


MODELS = {
    "layer": Model(lambda: encoder(1, activation="gelu"), (STATES,)),
    "layer_pre_norm": Model(lambda: encoder(1, normalize_before=True), (STATES,)),
    "layer_masked": Model(lambda: encoder(1), (STATES, Input("mask", ("b", 1, 1, "n")))),
    "encoder_boolean_mask": Model(
        lambda: encoder(2, normalize_before=True, activation="gelu"),
        (STATES, Input("mask", ("b", 1, "n", "n"), "bool")),
    ),
    "encoder_integer_mask": Model(
        lambda: encoder(2), (STATES, Input("mask", ("b", HEADS, "n", "n"), "int64"))
    ),
    "encoder_fixed": Model(lambda: encoder(2), (Input("x", (2, 5, WIDTH)),)),
    "mlp": Model(
        lambda: nn.Sequential(
            nn.Flatten(),
            nn.Linear(3 * WIDTH, 48),
            nn.BatchNorm1D(48),
            nn.ReLU(),
            nn.Dropout(0.3),
            nn.Linear(48, 24, bias_attr=False),
            nn.PReLU(),
            nn.Dropout(0.2, mode="downscale_in_infer"),
            nn.Linear(24, 10),
            nn.Softmax(),
        ),
        (Input("x", ("b", 3, WIDTH)),),
    ),
    "batch_norm_channels": Model(lambda: nn.BatchNorm1D(6), (Input("x", ("b", 6, "n")),)),
    "batch_norm_last": Model(lambda: nn.BatchNorm1D(WIDTH, data_format="NLC"), (STATES,)),
    "layer_norm_two_axes": Model(lambda: nn.LayerNorm([3, WIDTH]), (Input("x", ("b", 3, WIDTH)),)),
    "Bert": Model(
        Bert,
        (
            IDS,
            Input("types", ("b", "n"), "int64"),
        ),
    ),
    "SentenceEncoder": Model(SentenceEncoder, (IDS,)),
    "Decoder": Model(Decoder, (Input("ids", ("b", "n"), "int32"),)),
    "SpelledOut": Model(SpelledOut, (STATES,)),
    "activations": Model(activations, (ROWS,)),
    "arithmetic": Model(
        arithmetic,
        (
            STATES,
            Input("y", ("b", 1, WIDTH)),
        ),
    ),
    "integers": Model(integers, (IDS,)),
    "reductions": Model(reductions, (STATES,)),
    "views": Model(views, (STATES,)),
    "selections": Model(
        selections,
        (
            STATES,
            Input("places", ("n",), "int64"),
        ),
    ),
    "products": Model(
        products,
        (
            STATES,
            Input("v", (WIDTH,)),
        ),
    ),
    "contractions": Model(contractions, (STATES, Input("v", (WIDTH,)))),
    "einsum_attention": Model(einsum_attention, (STATES,)),
    "statistics": Model(statistics, (STATES,)),
}
# Paddle 2 lacks these, or has them on GPUs alone.
if not paddle.__version__.startswith("2."):
    MODELS["newer_operators"] = Model(newer_operators, (STATES, Input("places", ("n",), "int64")))
    MODELS["attention"] = Model(
        attention,
        (*(Input(name, ("b", "n", HEADS, HEAD)) for name in "qkv"), Input("m", ("b", 1, "n", "n"))),
    )
