#!/usr/bin/env python3
"""The error of each quantised form, on the weights of all-MiniLM-L6-v2 and in its embeddings."""

import runpy
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import matfuse as mf

Floats = NDArray[np.float32]

EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "minilm.py"
FORMS: dict[str, dict[str, Any]] = {
    "bf16": {"quantize": "bf16"},
    "int8": {"quantize": "int8"},
    **{
        f"int4, groups of {size}": {"quantize": "int4", "group_size": size}
        for size in (32, 64, 128)
    },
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


def recover(weight: Any, inputs: int) -> Floats:
    """The values that products see in a packed weight, transposed."""
    values: Floats = mf.linear(np.eye(inputs, dtype=np.float32), weight)
    return values


def main() -> None:
    minilm = runpy.run_path(str(EXAMPLE))
    folder = minilm["download"]()
    batches = minilm["tokenize"](folder, [minilm["QUERY"], *minilm["SENTENCES"], *SENTENCES])
    model = minilm["Bert"](folder)
    exact = minilm["embed"](model, batches).astype(np.float64)

    width = model.words.shape[1]
    linears = []
    for layer in model.layers:
        linears += [(dense, width) for dense in (layer.project, layer.merge, layer.widen)]
        linears.append((layer.narrow, len(layer.widen.bias)))
    weights = [recover(dense.weight, inputs).T for dense, inputs in linears]
    norms = np.array([np.linalg.norm(weight.astype(np.float64)) for weight in weights])

    count = sum(weight.size for weight in weights)
    print(f"{count:,} weights in {len(weights)} matrices, and {len(exact)} texts")
    print(f"{'':20} {'relative RMS error':>23} {'cosine with f32':>23}")
    print(f"{'':20} {'all':>11} {'worst matrix':>12} {'mean':>10} {'worst':>11}")
    for name, options in FORMS.items():
        errors = np.empty_like(norms)
        for index, ((dense, inputs), weight) in enumerate(zip(linears, weights, strict=True)):
            dense.weight = mf.pack(weight, **options)
            recovered = recover(dense.weight, inputs).T.astype(np.float64)
            errors[index] = np.linalg.norm(recovered - weight)
        rough = minilm["embed"](model, batches).astype(np.float64)
        lengths = np.linalg.norm(rough, axis=1) * np.linalg.norm(exact, axis=1)
        cosines = (rough * exact).sum(axis=1) / lengths
        overall = np.linalg.norm(errors) / np.linalg.norm(norms)
        print(
            f"{name:20} {overall:11.2%} {(errors / norms).max():12.2%} "
            f"{cosines.mean():10.6f} {cosines.min():11.6f}"
        )


if __name__ == "__main__":
    main()
