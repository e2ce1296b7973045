#!/usr/bin/env python3
"""What matfuse.torch.convert() costs and gives: its time, the model's memory, and a call's speed."""

import argparse
import gc
import multiprocessing
import re
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import torch
from contenders import workloads

from matfuse.torch import convert

INT8 = {"quantize": "int8", "quantize_input": "int8"}
FORMS: dict[str, dict[str, Any]] = {
    "f32": {},
    "int8": INT8,
    "int4": {"quantize": "int4", "quantize_input": "int8"},
}
TURN = 0.3  # seconds


def compile_model(model: Any, **options: Any) -> Any:
    return torch.compile(model, backend="matfuse", options=options)


WAYS: dict[str, Callable[[Any], Any]] = {
    "Eager": lambda model: model,
    **{f"Converted, {name}": partial(convert, **options) for name, options in FORMS.items()},
    "Converted, int8, compiled": lambda model: compile_model(convert(model, **INT8)),
    "Compiled with options, int8": partial(compile_model, **INT8),
}


def megabytes() -> float:
    """All that is resident, with the pages of mapped files."""
    gc.collect()
    return int(re.findall(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def convert_once(name: str, form: str, threads: int) -> tuple[float, float, float]:
    """The seconds, and the megabytes that the model holds before and after."""
    torch.set_num_threads(threads)
    load = partial(workloads.load, "AutoModelForCausalLM", name)
    convert(load(), **FORMS[form])  # so that no library's code or cache counts as the model's
    convert(torch.nn.Identity())  # which gives the first model's memory back to the system
    empty = megabytes()
    model = load()
    before = megabytes()
    start = time.perf_counter()
    convert(model, **FORMS[form])
    return time.perf_counter() - start, before - empty, megabytes() - empty


def print_costs(name: str, threads: int) -> None:
    print("| Form | Seconds to convert | MB before | MB after |\n|---|---|---|---|")
    for form in FORMS:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            seconds, before, after = fresh.submit(convert_once, name, form, threads).result()
        print(f"| {form} | {seconds:.2f} | {before:.0f} | {after:.0f} |", flush=True)


def time_turn(call: Callable[[], Any]) -> float:
    times: list[float] = []
    end = time.perf_counter() + TURN
    while (start := time.perf_counter()) < end or not times:
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def print_speeds(model: str, rounds: int) -> None:
    calls, results = {}, {}
    for way, prepare in WAYS.items():
        torch.manual_seed(0)
        workload = workloads.WORKLOADS[model]()
        calls[way] = partial(workload.call, prepare(workload.model), *workload.inputs)
        results[way] = calls[way]()[0].flatten()
    times: dict[str, list[float]] = {way: [] for way in WAYS}
    for index in range(rounds):
        for way in list(WAYS)[:: -1 if index % 2 else 1]:
            times[way].append(time_turn(calls[way]))
    print(f"\n| {model} | ms | Times eager's speed | Correlation with it |\n|---|---|---|---|")
    for way, seconds in times.items():
        speed = statistics.median(a / b for a, b in zip(times["Eager"], seconds, strict=True))
        likeness = torch.corrcoef(torch.stack([results[way], results["Eager"]]))[0, 1]
        print(f"| {way} | {statistics.median(seconds) * 1e3:.3g} | {speed:.2f} | {likeness:.4f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--convert", nargs="*", default=[workloads.SMOLLM2], help="language models, by name")
    add("--model", nargs="*", choices=workloads.WORKLOADS, default=["smollm2", "minilm"])
    add("--threads", type=int, default=2)
    add("--rounds", type=int, default=15)
    options = parser.parse_args()
    for name in options.convert:
        print_costs(name, options.threads)
    torch.set_num_threads(options.threads)
    torch.set_grad_enabled(False)
    for model in options.model:
        torch.compiler.reset()
        print_speeds(model, options.rounds)


if __name__ == "__main__":
    main()
