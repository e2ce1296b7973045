"""Activations, norms and attention as models spell them out, and what only looks like them."""

import math

import numpy as np

ROOT = math.sqrt(2 / math.pi)


def tanh(g, x):
    return g.activate(x, "tanh")


def sigmoid(g, x):
    return g.activate(x, "sigmoid")


def sqrt(g, x):
    return g.activate(x, "sqrt")


# Each name starts with that of the activation that it is.
SPELLED_ACTIVATIONS = {
    "gelu of transformers": lambda g, x: x * 0.5 * (1.0 + g.erf(x / math.sqrt(2))),
    "gelu halved last": lambda g, x: x * (g.erf(x * math.sqrt(0.5)) + 1) * 0.5,
    "gelu with a gate": lambda g, x: (0.5 + 0.5 * g.erf(x / math.sqrt(2))) * x,
    "gelu_tanh with a power": lambda g, x: 0.5 * x * (1 + tanh(g, ROOT * (x + 0.044715 * x**3))),
    "gelu_tanh factored": lambda g, x: 0.5 * x * (1 + tanh(g, x * ROOT * (1 + 0.044715 * x * x))),
    "silu": lambda g, x: x * sigmoid(g, x),
    "silu reversed": lambda g, x: sigmoid(g, x) * x,
    "silu by exp": lambda g, x: x / (1 + g.exp(x * -1)),
    "swish": lambda g, x: x * sigmoid(g, 1.702 * x),
}
NEAR_ACTIVATIONS = {
    "erf of another slope": lambda g, x: x * 0.5 * (1 + g.erf(x / 1.5)),
    "erf of a negative slope": lambda g, x: x * 0.5 * (1 + g.erf(x / -math.sqrt(2))),
    "erf with another offset": lambda g, x: x * 0.5 * (2 + g.erf(x / math.sqrt(2))),
    "erf taken away": lambda g, x: x * 0.5 * (1 - g.erf(x / math.sqrt(2))),
    "erf of a shifted value": lambda g, x: x * 0.5 * (1 + g.erf(x / math.sqrt(2) + 0.25)),
    "erf not halved": lambda g, x: x * 0.6 * (1 + g.erf(x / math.sqrt(2))),
    "erf as a divisor": lambda g, x: x / (3 + 2 * g.erf(x / math.sqrt(2))),
    "another cubic": lambda g, x: 0.5 * x * (1 + tanh(g, ROOT * (x + 0.0447 * x**3))),
    "a square for the cube": lambda g, x: 0.5 * x * (1 + tanh(g, ROOT * (x + 0.044715 * x**2))),
    "no cubic": lambda g, x: 0.5 * x * (1 + tanh(g, ROOT * x)),
    "the gate of another value": lambda g, x: x * sigmoid(g, g.sin(x)),
    "a shifted gate": lambda g, x: x * (sigmoid(g, x) + 1),
    "a gate of slope 0": lambda g, x: x * sigmoid(g, x * 0),
    "exp of the other sign": lambda g, x: x / (1 + g.exp(x)),
    "exp with another offset": lambda g, x: x / (2 + g.exp(x * -1)),
    "exp as a factor": lambda g, x: x * (1 + g.exp(g.activate(x, "hardtanh") * -1)),
    "a half that raises the rank": lambda g, x: (
        x * sigmoid(g, x) * g.constant(np.full((1,) * (x.ndim + 1), 0.5))
    ),
}


def centred(g, x, axis=-1):
    return x - g.mean(x, axis, True)


def over_root(g, x, square=None, axis=-1):
    return x / sqrt(g, g.mean(x * x if square is None else square, axis, True) + 1e-3)


def times_rsqrt(g, x):
    return x * g.rsqrt(g.mean(x**2, -1, True) + 1e-3)


def row(g, x):
    return g.weight(x.shape[-1])


# The last size of `x` is a number.
SPELLED_NORMS = {
    "rms_norm by rsqrt": lambda g, x: row(g, x) * times_rsqrt(g, x),
    "rms_norm by sqrt": over_root,
    "rms_norm by a power": lambda g, x: (g.mean(x * x, -1, True) + 1e-3) ** -0.5 * x,
    "rms_norm by a sum": lambda g, x: x * g.rsqrt(g.sum(x * x, -1, True) / x.shape[-1] + 1e-3),
    "layer_norm bare": lambda g, x: times_rsqrt(g, centred(g, x)),
    "layer_norm affine": lambda g, x: over_root(g, centred(g, x)) * row(g, x) + row(g, x),
    "layer_norm centred twice": lambda g, x: over_root(g, centred(g, x), centred(g, x) ** 2),
    "layer_norm with a bias alone": lambda g, x: row(g, x) + g.layer_norm(x),
}
NEAR_NORMS = {
    "another axis": lambda g, x: over_root(g, x, axis=-2),
    "centred on another axis": lambda g, x: over_root(g, centred(g, x, -2)),
    "the mean added": lambda g, x: over_root(g, x + g.mean(x, -1, True)),
    "taken from the mean": lambda g, x: over_root(g, g.mean(x, -1, True) - x),
    "squares that are not centred": lambda g, x: over_root(g, centred(g, x), x * x),
    "eps outside the root": lambda g, x: x / (sqrt(g, g.mean(x * x, -1, True)) + 0.5),
    "times the root": lambda g, x: x * sqrt(g, g.mean(x * x, -1, True) + 1e-3),
    "over the inverse root": lambda g, x: x / g.rsqrt(g.mean(x * x, -1, True) + 1e-3),
    "a sum for the mean": lambda g, x: x * g.rsqrt(g.sum(x * x, -1, True) + 1e-3),
    "another divisor": lambda g, x: x * g.rsqrt(g.sum(x * x, -1, True) / (x.shape[-1] + 1) + 1e-3),
    "fourth powers": lambda g, x: over_root(g, x, x**4),
    "a bias before the weight": lambda g, x: (over_root(g, x) + row(g, x)) * row(g, x),
    "two weights": lambda g, x: over_root(g, x) * row(g, x) * row(g, x),
    "two biases": lambda g, x: g.layer_norm(x, None, row(g, x)) + row(g, x),
    "a weight for each row": lambda g, x: over_root(g, x) * g.input(x.shape[-2], 1),
    "a weight after a norm of two axes": lambda g, x: g.layer_norm(x, axis=-2) * row(g, x),
}


def keep_mask(g, *shape):
    """Random truth values that keep the first key, so that no row is empty."""
    return g.input(
        *shape, dtype=bool, fill=lambda s: (g.random.random(s) < 0.6) | (np.arange(s[-1]) == 0)
    )


def scores_mask(g, q, k):
    return keep_mask(g, q.shape[-2], k.shape[-2])


def widened_softmax(g, x):
    return g.cast(g.softmax(g.cast(x, np.float64 if x.dtype == np.float64 else "f")), x.dtype)


SPELLED_ATTENTIONS = {
    "plain": lambda g, q, k, v: g.softmax(q @ k.mT) @ v,
    "divided": lambda g, q, k, v: g.softmax(q @ k.mT / 3) @ v,
    "scaled before": lambda g, q, k, v: g.softmax((q * 0.5) @ (k.mT * 0.75)) @ v,
    "a negative scale": lambda g, q, k, v: g.softmax(q @ k.mT * -0.5) @ v,
    "legacy": lambda g, q, k, v: g.matmul_v2(g.softmax(g.legacy_matmul(q, k, False, True, 0.3)), v),
    "widened": lambda g, q, k, v: widened_softmax(g, q @ k.mT * 0.5) @ v,
    "a mask added": lambda g, q, k, v: g.softmax(q @ k.mT * 0.5 + g.input(k.shape[-2])) @ v,
    "added to a mask": lambda g, q, k, v: g.softmax(g.input(q.shape[-2], 1) + q @ k.mT) @ v,
    "kept": lambda g, q, k, v: g.softmax(g.where(scores_mask(g, q, k), q @ k.mT, -np.inf)) @ v,
    "filled": lambda g, q, k, v: (
        g.softmax(g.where(g.equal(scores_mask(g, q, k), 0), -np.inf, q @ k.mT / 2)) @ v
    ),
}
NEAR_ATTENTIONS = {
    "softmax over the queries": lambda g, q, k, v: g.softmax(q @ k.mT, -2) @ v,
    "a scale after the mask": lambda g, q, k, v: (
        g.softmax((q @ k.mT + g.input(k.shape[-2])) / 3) @ v
    ),
    "a scale after the softmax": lambda g, q, k, v: (g.softmax(q @ k.mT) * 0.5) @ v,
    "a scale for each key": lambda g, q, k, v: g.softmax(q @ k.mT * g.input(k.shape[-2])) @ v,
    "a scale of 0": lambda g, q, k, v: g.softmax(q @ k.mT * 0) @ v,
    "a mask taken away": lambda g, q, k, v: g.softmax(q @ k.mT - g.input(k.shape[-2])) @ v,
    "truth values added": lambda g, q, k, v: g.softmax(q @ k.mT + scores_mask(g, q, k)) @ v,
    "a finite fill": lambda g, q, k, v: (
        g.softmax(g.where(scores_mask(g, q, k), q @ k.mT, -1.0)) @ v
    ),
    "a mask with a batch of its own": lambda g, q, k, v: (
        g.softmax(q @ k.mT + g.input(2, *[1] * (q.ndim - 1), k.shape[-2])) @ v
    ),
    "capped scores": lambda g, q, k, v: g.softmax(tanh(g, q @ k.mT / 2) * 2) @ v,
    "turned weights": lambda g, q, k, v: g.softmax(q @ k.mT).mT @ q,
    "weights on the right": lambda g, q, k, v: q.mT @ g.softmax(q @ k.mT),
}


def split_heads(g, x, heads):
    return g.transpose(g.reshape(x, (*x.shape[:-1], heads, x.shape[-1] // heads)), -3, -2)


def join_heads(g, x):
    *batch, heads, length, width = x.shape
    return g.reshape(g.transpose(x, -3, -2), (*batch, length, heads * width))


def repeat_heads(g, x, times, *, neighbours=True):
    """Each head for `times` neighbours, as grouped attention has them, or else all in turn."""
    *batch, heads, length, width = x.shape
    one, many = ((heads, 1), (heads, times)) if neighbours else ((1, heads), (times, heads))
    x = g.expand(g.reshape(x, (*batch, *one, length, width)), (*batch, *many, length, width))
    return g.reshape(x, (*batch, heads * times, length, width))
