"""A contender for scaling.py, behind the line protocol: `inference.py NAME THREADS`.

It has python.py's products, layers with packed weights, and attention for one query.
"""

import math
import sys
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from python import CONTENDERS, TOLERANCES, Array, load, random_array
from serving import Loaded, measure, serve

INT8_TOLERANCE = 0.02  # PyTorch's inputs of 7 bits cost about 0.01
TRIAL_SECONDS = 0.05
Run = Callable[[], Any]  # returns the result


def keep_fastest(ways: list[Run], exact: Array, tolerance: float) -> Loaded | str:
    """Each way is first checked, on as many rows as `exact` has."""
    for run in ways:
        error = np.linalg.norm(np.asarray(run())[: len(exact)] - exact)
        if not error <= tolerance * np.linalg.norm(exact):
            return "wrong"
    if len(ways) > 1:
        ways = [min(ways, key=lambda run: measure([run], TRIAL_SECONDS))]
    return Loaded(ways) if ways else "skip"


def f32_layers(name: str, x: Array, weight: Array) -> list[Run]:
    out = random_array("f32", (len(x), len(weight)))
    if name == "matfuse":
        import matfuse as mf

        return [partial(mf.linear, x, mf.pack(weight), out=out)]
    if name == "numpy":
        return [partial(np.matmul, x, weight.T, out=out)]
    import torch

    a, b, c = map(torch.from_numpy, (x, weight, out))
    ways: list[Run] = [partial(torch.mm, a, b.T, out=c)]
    # These are the packed weights of Inductor's frozen models.
    if torch.backends.mkldnn.is_available():
        packed = torch.ops.mkldnn._reorder_linear_weight(b, len(a))
        ways.append(partial(torch.ops.mkldnn._linear_pointwise, a, packed, None, "none", [], ""))
        if torch.backends.mkl.is_available():
            packed = torch.ops.mkl._mkl_reorder_linear_weight(b, len(a))
            ways.append(partial(torch.ops.mkl._mkl_linear, a, packed, b, None, len(a)))
    return ways


def int8_layers(name: str, x: Array, weight: Array) -> list[Run]:
    if name == "matfuse":
        import matfuse as mf

        return [partial(mf.linear, x, mf.pack(weight, quantize="int8", quantize_input="int8"))]
    if name == "numpy":
        return []
    import torch

    warnings.filterwarnings("ignore", ".*quantized tensor creation functions")
    floats = torch.from_numpy(weight)
    scales = floats.abs().amax(1).double() / 127
    codes = torch.quantize_per_channel(floats, scales, scales.long() * 0, 0, torch.qint8)
    ways: list[Run] = []
    # This is the call of torch.ao.nn's dynamic layer. It runs on the engine that packed it.
    for engine in {"fbgemm", "onednn"} & set(torch.backends.quantized.supported_engines):
        torch.backends.quantized.engine = engine
        packed = torch.ops.quantized.linear_prepack(codes, None)
        ways.append(partial(torch.ops.quantized.linear_dynamic, torch.from_numpy(x), packed, True))
    return ways


def load_layer(name: str, dtype: str, m: int, n: int, k: int) -> Loaded | str:
    x, weight = random_array("f32", (m, k)), random_array("f32", (n, k))
    exact = x[:4].astype(np.float64) @ weight.T
    if dtype == "int8":
        return keep_fastest(int8_layers(name, x, weight), exact, INT8_TOLERANCE)
    return keep_fastest(f32_layers(name, x, weight), exact, TOLERANCES["f32"])


def attend_in_numpy(query: Array, key: Array, value: Array) -> Array:
    scores = query / math.sqrt(query.shape[-1]) @ key.swapaxes(-1, -2)
    scores -= scores.max(-1, keepdims=True)
    weights = np.exp(scores, out=scores)
    result: Array = weights @ value / weights.sum(-1, keepdims=True)
    return result


def attentions(name: str, query: Array, key: Array, value: Array) -> list[Run]:
    """The peers take a group's heads as rows, so that they too read the cache once."""
    if name == "matfuse":
        import matfuse as mf

        heads = query.reshape(-1, 1, query.shape[-1])
        return [lambda: mf.attention(heads, key, value).reshape(query.shape)]
    if name == "numpy":
        return [partial(attend_in_numpy, query, key, value)]
    import torch

    q, k, v = (torch.from_numpy(array)[None] for array in (query, key, value))
    return [
        lambda: torch.nn.functional.scaled_dot_product_attention(q, k, v)[0],
        lambda: ((q / math.sqrt(q.shape[-1]) @ k.mT).softmax(-1) @ v)[0],
    ]


def load_attention(name: str, heads: int, key_heads: int, keys: int, size: int) -> Loaded | str:
    query = random_array("f32", (key_heads, heads // key_heads, size), 3)
    key, value = (random_array("f32", (key_heads, keys, size)) for _ in range(2))
    exact = attend_in_numpy(query.astype(np.float64), key, value)
    return keep_fastest(attentions(name, query, key, value), exact, TOLERANCES["f32"])


def load_any(name: str, words: list[str]) -> Loaded | str:
    if words[0] == "layer":
        return load_layer(name, words[1], *map(int, words[2:]))
    if words[0] == "attention":
        return load_attention(name, *map(int, words[1:]))
    return load(CONTENDERS[name], words)


if __name__ == "__main__":
    if sys.argv[1] == "torch":
        import torch

        torch.set_num_threads(int(sys.argv[2]))  # by the environment, it stops at the cores
    serve(sys.argv[1], partial(load_any, sys.argv[1]))
