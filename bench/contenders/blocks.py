"""A contender for quantised.py, behind the line protocol: `blocks.py NAME GGML-ADAPTER`.

Every contender gets the same weights, which ggml quantises, and may round its inputs to 8 bits.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import gguf
import numpy as np
from ggml_binding import Ggml
from serving import Loaded, serve

TOLERANCE = 0.015  # inputs of 8 bits cost about 0.006
DISTINCT_ROWS = 251  # quantising is slow, so a weight's rows repeat
Run = Callable[[], Any]  # multiplies by every copy of the weight, and returns one result


class Problem(NamedTuple):
    format: Any
    blocks: Any
    x: Any
    copies: int
    threads: int


def on_ggml(problem: Problem) -> Run:
    return ggml.prepare(*problem)


def as_n_bits(bits: int, blocks: Any) -> tuple[Any, Any]:
    """The unsigned codes of Q4_0 or Q8_0, with neighbours sharing a byte, and the scales."""
    groups = blocks.reshape(len(blocks), -1, 2 + 4 * bits)
    scales, codes = groups[..., :2].copy().view(np.float16)[..., 0], groups[..., 2:]
    if bits == 8:
        return codes ^ 128, np.float32(scales)
    codes = np.concatenate([codes & 15, codes >> 4], axis=-1)
    return codes[..., ::2] | codes[..., 1::2] << 4, np.float32(scales)


def on_onnxruntime(problem: Problem) -> Run | None:
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    form, blocks, x, copies, threads = problem
    bits = {"Q4_0": 4, "Q8_0": 8}.get(form.name)
    if bits is None:
        return None
    codes, scales = as_n_bits(bits, blocks)
    sizes = {"K": x.shape[1], "N": len(blocks), "bits": bits, "block_size": 32, "accuracy_level": 4}
    nodes: list[Any] = []
    weights: list[Any] = []
    for i in range(copies):
        # It would keep just one of equal copies, in the caches. So each differs in one bit.
        codes.flat[i] ^= 1
        names = ["x", f"codes{i}", f"scales{i}"]
        weights += map(numpy_helper.from_array, (codes, scales), names[1:])
        nodes += [
            helper.make_node("MatMulNBits", names, [f"y{i}"], domain="com.microsoft", **sizes)
        ]
    inputs, outputs = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names]
        for names in (["x"], [f"y{i}" for i in range(copies)])
    )
    model = helper.make_model(
        helper.make_graph(nodes, "layers", inputs, outputs, weights),
        opset_imports=[helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)],
        ir_version=10,
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Its optimiser would make one weight of the copies.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    y, binding = np.empty((len(x), len(blocks)), np.float32), session.io_binding()
    binding.bind_cpu_input("x", x)
    for output in outputs:
        binding.bind_output(output.name, "cpu", 0, np.float32, y.shape, y.ctypes.data)
    return lambda: (session.run_with_iobinding(binding), y)[1]


def on_matfuse(problem: Problem) -> Run:
    import matfuse as mf

    form, blocks, x, copies, _ = problem
    weights = [mf.pack_blocks(blocks, form.name, quantize_input="int8") for _ in range(copies)]
    y = np.empty((len(x), len(blocks)), np.float32)
    return lambda: [mf.linear(x, weight, out=y) for weight in weights][-1]


def load(contender: Callable[[Problem], Run | None], words: list[str]) -> Loaded | str:
    form = gguf.GGMLQuantizationType[words[0].upper()]
    m, n, k, copies, threads = map(int, words[1:])
    chance = np.random.default_rng(1)
    x = chance.standard_normal((m, k), np.float32)
    weight = chance.standard_normal((min(n, DISTINCT_ROWS), k), np.float32) / 50
    blocks = ggml.quantize(form, weight)
    rows = np.arange(n) % len(blocks)
    run = contender(Problem(form, blocks[rows], x, copies, threads))
    if run is None:
        return "skip"
    exact = (x.astype(np.float64) @ gguf.quants.dequantize(blocks, form).T)[:, rows]
    is_right = np.linalg.norm(run() - exact) <= TOLERANCE * np.linalg.norm(exact)
    return Loaded([run], copies) if is_right else "wrong"


if __name__ == "__main__":
    ggml = Ggml(sys.argv[2])
    contenders = {"llama.cpp": on_ggml, "ort": on_onnxruntime, "matfuse": on_matfuse}
    serve(sys.argv[1], partial(load, contenders[sys.argv[1]]))
