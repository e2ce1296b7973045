#!/usr/bin/env python3
"""How long matfuse.torch.convert() takes over a language model, and the memory that is left."""

import argparse
import gc
import multiprocessing
import re
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import torch
import transformers
from record import record

from matfuse.torch import convert

FORMS = (None, "int8", "int4")


def megabytes() -> float:
    """All that is resident, with the pages of mapped files."""
    gc.collect()
    return int(re.findall(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def measure(options: argparse.Namespace, quantize: str | None) -> tuple[float, float, float]:
    """The seconds, and the megabytes that the model holds before and after."""
    torch.set_num_threads(options.threads)
    transformers.logging.disable_progress_bar()
    load = partial(transformers.AutoModelForCausalLM.from_pretrained, options.model)
    # A first model loads the libraries' code, and an empty one gives its memory back.
    convert(load(dtype=options.dtype), quantize=quantize)
    gc.collect()
    convert(torch.nn.Identity())
    empty = megabytes()
    model = load(dtype=options.dtype)
    before = megabytes()
    start = time.perf_counter()
    convert(model, quantize=quantize)
    return time.perf_counter() - start, before - empty, megabytes() - empty


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--dtype", default="float32", help='or "auto", for the file\'s own')
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    print("| `quantize` | Seconds | MB before | MB after |\n|---|---|---|---|")
    for quantize in FORMS:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            seconds, before, after = fresh.submit(measure, options, quantize).result()
        print(f"| {quantize} | {seconds:.2f} | {before:.0f} | {after:.0f} |", flush=True)
        record(quantize, {"seconds": seconds, "MB before": before, "MB after": after})


if __name__ == "__main__":
    main()
