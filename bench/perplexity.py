#!/usr/bin/env python3
"""SmolLM2's perplexity in eager f32, and through our back end with each form of weights.

The output layer is the embedding table, so int4 leaves it in int8 unless a form says otherwise.
"""

import argparse
import sys
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
from record import record
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M"
# "Special method names", of the Python Language Reference, which comes with Python.
TOPIC = "specialnames"
WINDOWS, LENGTH = 8, 512
FORMS: dict[str, dict[str, Any]] = {
    "f32": {"pack": True},
    "bf16": {"quantize": "bf16"},
    "int8": {"quantize": "int8"},
    "int4": {"quantize": "int4"},
    "int4, groups of 128": {"quantize": "int4", "group_size": 128},
    "int4, the output layer too": {"quantize": "int4", "quantize_embeddings": "int4"},
}


def score(model: Any, windows: Any) -> tuple[float, Any]:
    """The perplexity of each window's tokens but the first, and the likeliest token for each."""
    losses, choices = [], []
    for window in windows:
        logits = model(input_ids=window[None], use_cache=False).logits[0, :-1]
        losses.append(torch.nn.functional.cross_entropy(logits, window[1:]))
        choices.append(logits.argmax(-1))
    return float(torch.stack(losses).mean().exp()), torch.cat(choices)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", type=Path, help="a file to score in place of Python's reference")
    parser.add_argument("--form", action="append", choices=FORMS, help="only this; may be repeated")
    options = parser.parse_args()
    text = options.text.read_text() if options.text else " ".join(topics[TOPIC].split())
    ids = torch.tensor(AutoTokenizer.from_pretrained(MODEL).encode(text, verbose=False))
    if len(ids) < LENGTH:
        parser.error(f"the text has {len(ids)} tokens, but needs {LENGTH}")
    windows = ids.unfold(0, LENGTH, LENGTH)[:WINDOWS]
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    torch.set_grad_enabled(False)

    eager, expected = score(model, windows)
    print(f"{MODEL}, {len(windows)} windows of {LENGTH} tokens\n")
    print("| Weights | Inputs | Perplexity | Over eager's | Same likeliest token |")
    print(f"|---|---|---|---|---|\n| f32, eager | f32 | {eager:.3f} | | |")
    for name in options.form or FORMS:
        for inputs in (None, "int8") if name.startswith("int") else (None,):
            torch.compiler.reset()
            settings = FORMS[name] | {"quantize_input": inputs}
            compiled = torch.compile(model, backend="matfuse", options=settings)
            perplexity, choices = score(compiled, windows)
            same = float((choices == expected).float().mean())
            figures = f"{perplexity:.3f} | {perplexity / eager - 1:+.2%} | {same:.1%}"
            print(f"| {name} | {inputs or 'f32'} | {figures} |", flush=True)
            record(f"{name}, int8 inputs" if inputs else name, {"perplexity": perplexity})
    return 0


if __name__ == "__main__":
    sys.exit(main())
