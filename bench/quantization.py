#!/usr/bin/env python3
"""What each quantised form costs all-MiniLM-L6-v2, in its weights and in its embeddings.

With --speed, what each gains at 8 x 128 under torch.compile, beside ONNX Runtime on the published
int8 model. That needs the extra `bench-models`.
"""

import argparse
import os
import runpy
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from record import record

import matfuse as mf
from matfuse._bench.race import Turns, wait_until_idle

Floats = NDArray[np.float32]
Encoder = Callable[[Any], Floats]  # as in the example

MINILM = runpy.run_path(str(Path(__file__).resolve().parents[1] / "examples" / "minilm.py"))
ONNX_MODEL = ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
ROWS, LENGTH = 8, 128
FORMS: dict[str, dict[str, Any]] = {
    "bf16": {"quantize": "bf16"},
    "int8": {"quantize": "int8"},
    "int4": {"quantize": "int4"},
    **{f"int4, groups of {size}": {"quantize": "int4", "group_size": size} for size in (64, 128)},
}
TIMED: dict[str, dict[str, Any]] = {
    "f32": {"pack": True},
    "int8": {"quantize": "int8"},
    "int8, int8 inputs": {"quantize": "int8", "quantize_input": "int8"},
    "int4, int8 inputs": {"quantize": "int4", "quantize_input": "int8"},
}
# Beside the example's own, so that the texts differ in length, subject and style.
SENTENCES = (
    "Thanks!",
    "Where is the nearest pharmacy?",
    "Revenue rose 4.2% to $1.3 billion in the third quarter.",
    "Segmentation fault (core dumped) after upgrading the driver",
    "The tenant shall give the landlord two months' notice in writing.",
    "I didn't love the ending, but the first half was wonderful.",
    "Mitochondria turn the energy in food into a form that the cell can use.",
    "She scored twice in extra time, and the stadium erupted.",
    "Take one tablet with water, twice a day, for a week.",
    (
        "The storm reached the coast shortly before dawn, closing the harbour and two bridges. "
        "By noon the wind had dropped, and crews had restored power to most of the villages."
    ),
)
TEXTS = [MINILM["QUERY"], *MINILM["SENTENCES"], *SENTENCES]


def cosines(encoder: Encoder, batches: list[Any], exact: Floats) -> NDArray[np.float64]:
    rough, wide = MINILM["embed"](encoder, batches).astype(np.float64), exact.astype(np.float64)
    lengths = np.linalg.norm(rough, axis=1) * np.linalg.norm(wide, axis=1)
    return np.asarray((rough * wide).sum(axis=1) / lengths)


def weights_of(model: Any) -> list[NDArray[np.float64]]:
    return [
        mf.unpack(dense.weight).astype(np.float64)
        for layer in model.layers
        for dense in (layer.project, layer.merge, layer.widen, layer.narrow)
    ]


def print_errors(folder: Path) -> None:
    batches = MINILM["tokenize"](folder, TEXTS)
    model = MINILM["Bert"](folder)
    exact, weights = MINILM["embed"](model, batches), weights_of(model)
    norms = np.array(list(map(np.linalg.norm, weights)))

    count = sum(weight.size for weight in weights)
    print(f"{count:,} weights in {len(weights)} matrices, and {len(exact)} texts")
    print(f"{'':27} {'relative RMS error':>23} {'cosine with f32':>23}")
    print(
        f"{'weights':20} {'inputs':6} {'all':>11} {'worst matrix':>12} {'mean':>10} {'worst':>11}"
    )
    for name, options in FORMS.items():
        for inputs in (None, "int8") if name.startswith("int") else (None,):
            model = MINILM["Bert"](folder, partial(mf.pack, **options, quantize_input=inputs))
            pairs = zip(weights_of(model), weights, strict=True)
            errors = np.array([np.linalg.norm(rough - weight) for rough, weight in pairs])
            overall = np.linalg.norm(errors) / np.linalg.norm(norms)
            likeness = cosines(model, batches, exact)
            print(
                f"{name:20} {inputs or 'f32':6} {overall:11.2%} {(errors / norms).max():12.2%} "
                f"{likeness.mean():10.6f} {likeness.min():11.6f}"
            )
            figures = {"error": overall, "mean": likeness.mean(), "worst": likeness.min()}
            record(f"{name}, int8 inputs" if inputs else name, figures)


def compiled(model: Any, options: dict[str, Any]) -> Encoder:
    import torch

    fast = torch.compile(model, backend="matfuse", options=options, dynamic=False)
    return lambda batch: fast(*map(torch.from_numpy, batch)).last_hidden_state.numpy()


def on_onnxruntime(threads: int) -> Encoder:
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    path = MINILM["hf_hub_download"](*ONNX_MODEL)
    session = onnxruntime.InferenceSession(path, settings, ["CPUExecutionProvider"])

    def encode(batch: Any) -> Floats:
        feed = {"input_ids": batch.ids, "attention_mask": batch.mask}
        states: Floats = session.run(None, feed | {"token_type_ids": np.zeros_like(batch.ids)})[0]
        return states

    return encode


def pad_texts(folder: Path) -> list[Any]:
    """The texts in batches of the timed shape, so that the cosines are those of what is timed."""
    batches = []
    for start in range(0, len(TEXTS), ROWS):
        (batch,) = MINILM["tokenize"](folder, TEXTS[start : start + ROWS])
        padding = ((0, 0), (0, LENGTH - batch.ids.shape[1]))
        batches.append(batch._make(np.pad(array, padding) for array in batch))
    return batches


def print_speeds(folder: Path, threads: int, rounds: int) -> None:
    import torch
    import transformers

    import matfuse.torch

    torch.set_grad_enabled(False)
    torch.set_num_threads(threads)
    model = transformers.AutoModel.from_pretrained(folder, add_pooling_layer=False)
    encoders = {f"matfuse, {name}": compiled(model, options) for name, options in TIMED.items()}
    encoders["ONNX Runtime, int8"] = on_onnxruntime(threads)
    batches = pad_texts(folder)
    exact = MINILM["embed"](MINILM["Bert"](folder), batches)
    likeness = {name: cosines(encoder, batches, exact) for name, encoder in encoders.items()}

    # With no padding, which attention could skip.
    ids = np.random.default_rng(0).integers(0, model.config.vocab_size, (ROWS, LENGTH))
    full = MINILM["Batch"](ids, np.ones_like(ids))
    turns = {name: Turns(partial(encoder, full)) for name, encoder in encoders.items()}
    times: dict[str, list[float]] = {name: [] for name in turns}
    for index in range(rounds):
        for name in list(turns)[:: -1 if index % 2 else 1]:
            wait_until_idle()
            times[name].append(turns[name].take())

    print(f"{mf.info().cpu}, {threads} thread(s), {ROWS} x {LENGTH}, median of {rounds} turns")
    print(f"{'':28} {'ms':>8} {'over our f32':>13} {'mean cosine':>12} {'worst':>9}")
    medians = {name: statistics.median(seconds) for name, seconds in times.items()}
    for name, median in medians.items():
        print(
            f"{name:28} {median * 1e3:8.1f} {medians['matfuse, f32'] / median:12.2f}x "
            f"{likeness[name].mean():12.6f} {likeness[name].min():9.6f}"
        )
        record(name, {"seconds": median, "cosine": likeness[name].mean()})
    options = TIMED["int8, int8 inputs"]
    profile = matfuse.torch.explain(model, *map(torch.from_numpy, full), options=options)
    print(f"\nOne call in int8 with int8 inputs: {profile}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    cores = sorted(os.sched_getaffinity(0))
    add = parser.add_argument
    add("--speed", action="store_true", help="time the forms")
    add("--threads", type=int, default=1, choices=range(1, len(cores) + 1), metavar="N")
    add("--rounds", type=int, default=25, choices=range(1, 1000), metavar="N")
    options = parser.parse_args()
    folder = MINILM["download"]()
    if options.speed:
        os.sched_setaffinity(0, cores[-options.threads :])  # the same cores for everyone
        print_speeds(folder, options.threads, options.rounds)
    else:
        print_errors(folder)


if __name__ == "__main__":
    main()
