"""Exports the models into a folder, each with inputs and Paddle's own results.

It runs under each release of Paddle, without matfuse: `python export.py FOLDER`.
"""

import sys
import zlib  # noqa: F401 - Paddle 2 has a zlib of its own, and crashes if that is loaded first
from pathlib import Path

import numpy as np
import paddle

import models

SIZES = ({"b": 1, "n": 1}, {"b": 2, "n": 7}, {"b": 4, "n": 4}, {"b": 3, "n": 32})


def export(name, folder):
    inputs = models.MODELS[name].inputs
    model = models.build(name)
    random = np.random.default_rng(11)
    for index, sizes in enumerate(SIZES):
        arrays = {each.name: each.sample(random, **sizes) for each in inputs}
        results = model(*map(paddle.to_tensor, arrays.values()))
        results = results if isinstance(results, tuple) else (results,)
        np.savez(folder / f"{name}.{index}.inputs.npz", **arrays)
        np.savez(folder / f"{name}.{index}.results.npz", *(each.numpy() for each in results))
    specs = [each.spec() for each in inputs]
    static = paddle.jit.to_static(model, input_spec=specs, full_graph=True)
    paddle.jit.save(static, str(folder / name))


if __name__ == "__main__":
    for name in models.MODELS:
        export(name, Path(sys.argv[1]))
