"""One way to run one of the workloads, behind the line protocol.

`torch_model.py MODEL CONTENDER FOLDER` keeps what it exports in the folder, and answers:

    check          a JSON object: the error against eager mode, and the seconds spent compiling
    time SECONDS   the median seconds of the calls that fit in that time
    generate       `same` or `wrong`: the tokens of greedy decoding, against eager f32's
"""

import json
import os
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import workloads
from workloads import WORKLOADS, Workload

INT8 = {"quantize": "int8", "quantize_input": "int8"}
OPTIONS: dict[str, dict[str, Any]] = {
    "matfuse": {},
    "matfuse-pack": {"pack": True},
    "matfuse-int8": INT8,
}
CONVERSIONS: dict[str, dict[str, Any]] = {
    "convert": {},
    "convert-int8": INT8,
    "convert-int8-compiled": INT8,
}
PROMPTS = ("The quickest way to multiply two matrices is", "Once upon a time")
NEW_TOKENS = 32

Call = Callable[[], Sequence[Any]]


def timed_backend(spent: dict[str, float], module: Any, examples: Any, **settings: Any) -> Any:
    """Our back end. Its first call, which builds graphs and packs, counts as compiling."""
    from matfuse.torch import backend

    start = time.perf_counter()
    forward = backend(module, examples, **settings)
    spent["backend"] += time.perf_counter() - start
    first = True

    def call(*arguments: Any) -> Any:
        nonlocal first
        if not first:
            return forward(*arguments)
        first, start = False, time.perf_counter()
        results = forward(*arguments)
        spent["backend"] += time.perf_counter() - start
        return results

    return call


def use_onednn(workload: Workload) -> None:
    """Gives each linear layer a weight that oneDNN packed for the rows that it will get."""

    def pack(layer: Any, inputs: Any) -> None:
        weight = layer.weight if isinstance(layer, torch.nn.Linear) else layer.weight.t()
        rows = inputs[0].numel() // weight.shape[1]
        packed = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), rows)
        linear, bias = torch.ops.mkldnn._linear_pointwise.default, layer.bias
        layer.forward = lambda x: linear(x, packed, bias, "none", [], "")

    layers = [each for each in workload.modules() if type(each).__name__ in ("Linear", "Conv1D")]
    hooks = [layer.register_forward_pre_hook(pack) for layer in layers]
    workload(*workload.inputs)
    for hook in hooks:
        hook.remove()


def export(workload: Workload, path: Path, optimize: bool) -> None:
    # PyTorch's fused attention would be exported with two more passes over the scores.
    if hasattr(workload.model, "set_attn_implementation"):
        workload.model.set_attn_implementation("eager")
    unfinished = path.with_suffix(".part")
    # No workload packs several sequences into a row, and the search for them cannot be exported.
    with mock.patch("transformers.masking_utils.find_packed_sequence_indices", return_value=None):
        inputs = tuple(workload.inputs)
        torch.onnx.export(workload, inputs, unfinished, opset_version=20, dynamo=False)
    if optimize:
        from onnxruntime.transformers.optimizer import optimize_model

        kind = workload.model.config.model_type if hasattr(workload.model, "config") else "bert"
        optimized = optimize_model(str(unfinished), kind.replace("llama", "gpt2"), opt_level=0)
        optimized.save_model_to_file(str(unfinished))
    unfinished.rename(path)


def on_onnxruntime(workload: Workload, path: Path, optimize: bool) -> Call:
    import onnxruntime

    if not path.exists() or path.stat().st_mtime < Path(workloads.__file__).stat().st_mtime:
        export(workload, path, optimize)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(path, settings, ["CPUExecutionProvider"])
    arrays = [each.contiguous().numpy() for each in workload.inputs]
    feed = {each.name: array for each, array in zip(session.get_inputs(), arrays, strict=True)}
    return partial(session.run, None, feed)


def prepare(workload: Workload, contender: str, export_path: Path, spent: dict[str, float]) -> Call:
    if contender.startswith("onnxruntime"):
        return on_onnxruntime(workload, export_path, contender == "onnxruntime-optimized")
    if contender in OPTIONS:
        backend = partial(timed_backend, spent)
        workload.model = torch.compile(workload.model, backend=backend, options=OPTIONS[contender])
    elif contender.startswith("inductor"):
        workload.model = torch.compile(workload.model, dynamic=contender == "inductor-dynamic")
    elif contender == "onednn":
        use_onednn(workload)
    elif contender == "enable":
        import matfuse.torch

        matfuse.torch.enable()
    elif contender in CONVERSIONS:
        import matfuse.torch

        matfuse.torch.convert(workload.model, **CONVERSIONS[contender])
        if contender.endswith("compiled"):
            workload.model = torch.compile(workload.model, backend="matfuse")
    return partial(workload.call, workload.model, *workload.inputs)


def error_of(results: Sequence[Any], expected: Sequence[Any]) -> float:
    """The largest error of any output, over that output's largest magnitude."""
    errors = [
        (torch.as_tensor(result) - each).abs().max() / each.abs().max()
        for result, each in zip(results, expected, strict=True)
    ]
    return float(torch.stack(errors).max())


def time_calls(call: Call, seconds: float) -> float:
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or not times:
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def generates_alike(model: Any, options: dict[str, Any]) -> bool:
    tokenizer = workloads.load("AutoTokenizer", model.name_or_path)
    prompts = [tokenizer(prompt, return_tensors="pt") for prompt in PROMPTS]

    def generate() -> list[Any]:
        settings = {"do_sample": False, "max_new_tokens": NEW_TOKENS}
        return [model.generate(**prompt, **settings).tolist() for prompt in prompts]

    expected = generate()
    model.forward = torch.compile(model.forward, backend="matfuse", options=options)
    return generate() == expected


def serve(model: str, contender: str, folder: Path) -> None:
    # Libraries log to the standard output, which is for replies.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w", buffering=1)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    workload = WORKLOADS[model]()
    for request in sys.stdin:
        match request.split():
            case ["check"]:
                expected = workload(*workload.inputs)
                spent: dict[str, float] = defaultdict(float)
                start = time.perf_counter()
                call = prepare(workload, contender, folder / f"{model}-{contender}.onnx", spent)
                first = call()
                whole = time.perf_counter() - start
                error = error_of([*first, *call()], [*expected, *expected])
                print(json.dumps({"error": error, "start": whole, **spent}), file=replies)
            case ["time", seconds]:
                print(time_calls(call, float(seconds)), file=replies)
            case ["generate"]:
                same = generates_alike(workload.model, OPTIONS[contender])
                print("same" if same else "wrong", file=replies)


if __name__ == "__main__":
    serve(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
