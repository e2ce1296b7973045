"""One way to run the encoder of encoder.py, behind the line protocol.

`model.py export PREFIX` writes the model and its inputs, with Paddle's eager result.
`model.py PROGRAM THREADS SETTING...` serves it, on Paddle or, given `matfuse`, on matfuse.
"""

import os
import sys
import time
import zlib  # noqa: F401 - Paddle 2 has a zlib of its own, and crashes if that is loaded first
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

LAYERS, WIDTH, HEADS, HIDDEN = 12, 768, 12, 3072
BATCH, LENGTH, PADDING = 1, 128, 8
TOLERANCE = 1e-4

Call = Callable[[], Any]


def export(prefix: str) -> None:
    import paddle

    layer = paddle.nn.TransformerEncoderLayer(WIDTH, HEADS, HIDDEN, activation="gelu")
    encoder = paddle.nn.TransformerEncoder(layer, LAYERS)
    encoder.eval()
    random = np.random.default_rng(0)
    for name, tensor in encoder.state_dict().items():
        centre = 1 if "norm" in name and name.endswith("weight") else 0
        tensor.set_value(centre + 0.02 * random.standard_normal(tensor.shape, np.float32))
    x = random.standard_normal((BATCH, LENGTH, WIDTH), np.float32)
    mask = np.zeros((BATCH, 1, 1, LENGTH), np.float32)
    mask[..., -PADDING:] = -1e4
    expected = encoder(paddle.to_tensor(x), paddle.to_tensor(mask)).numpy()
    # Fixed shapes leave Paddle's passes the most to fuse.
    specs = [
        paddle.static.InputSpec(x.shape, name="x"),
        paddle.static.InputSpec(mask.shape, name="mask"),
    ]
    paddle.jit.save(encoder, prefix, specs)
    np.savez(f"{prefix}.npz", x=x, mask=mask, expected=expected)


def on_matfuse(program: Path, inputs: dict[str, Any], settings: list[str]) -> Call:
    import matfuse.paddle

    passes = ["fold_constants", "pack"] if "unfused" in settings else None
    model = matfuse.paddle.load(program, passes=passes)
    return lambda: model(**inputs)[0]


def on_paddle(program: Path, inputs: dict[str, Any], settings: list[str], threads: int) -> Call:
    from paddle import inference

    config = inference.Config(str(program), str(program.with_suffix(".pdiparams")))
    config.disable_gpu()
    config.disable_glog_info()
    config.set_cpu_math_library_num_threads(threads)
    if "onednn" in settings:
        config.enable_mkldnn()
    else:
        config.disable_mkldnn()
    if "pir" in settings:
        config.enable_new_ir()
        config.enable_new_executor()
        config.set_optimization_level(3)
    else:
        config.enable_memory_optim()
    predictor = inference.create_predictor(config)
    handles = [(predictor.get_input_handle(name), array) for name, array in inputs.items()]
    result = predictor.get_output_handle(predictor.get_output_names()[0])

    def call() -> Any:
        for handle, array in handles:
            handle.copy_from_cpu(array)
        predictor.run()
        return result.copy_to_cpu()

    return call


def serve(program: Path, threads: int, settings: list[str]) -> None:
    # Paddle logs to the standard output, which is for replies.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w", buffering=1)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    inputs = dict(np.load(program.with_suffix(".npz")))
    expected = inputs.pop("expected")
    if "matfuse" in settings:
        call = on_matfuse(program, inputs, settings)
    else:
        call = on_paddle(program, inputs, settings, threads)
    for request in sys.stdin:
        start = time.perf_counter()
        result = call()
        seconds = time.perf_counter() - start
        if request.strip() == "check":
            right = np.allclose(result, expected, rtol=TOLERANCE, atol=TOLERANCE)
            print("ready" if right else "wrong", file=replies)
        else:
            print(seconds, file=replies)


if __name__ == "__main__":
    if sys.argv[1] == "export":
        export(sys.argv[2])
    else:
        serve(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
