#!/usr/bin/env python3
"""Whole PyTorch models on matfuse, beside eager mode, Inductor, oneDNN and ONNX Runtime."""

import argparse
import json
import os
import statistics
import sys
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

from model_results import (
    CONVERTED,
    ENABLE,
    INT8,
    MODELS,
    OURS,
    RIVALS,
    UNCOMPILED,
    Row,
    draw,
    print_tables,
)
from record import record
from roster import SOURCES, Contender

FOLDER = Path(__file__).resolve().parents[1] / "build" / "bench" / "torch-models"
PATIENCE = 900  # seconds, for a download and a compilation, or a step in emulated bf16
TURN = 0.15  # seconds
# Of an output's largest magnitude. The second, for int8 and bf16, only shows that the model still
# works: perplexity.py measures what quantising costs.
TOLERANCE, NARROW_TOLERANCE = 1e-4, 0.1
CONTENDERS = [*OURS, ENABLE, *CONVERTED, *RIVALS]
GENERATORS = ("gpt2", "smollm2")


def start(model: str, name: str, options: argparse.Namespace) -> Contender:
    environment = {
        **os.environ,
        **{f"{pool}_NUM_THREADS": str(options.threads) for pool in ("OMP", "MKL")},
        "TORCHINDUCTOR_CACHE_DIR": str(options.folder / "inductor"),
        "TORCHINDUCTOR_FREEZING": str(int(name.startswith("inductor"))),
        # Otherwise glibc gives large tensors back to the system, and each call faults them in.
        "MALLOC_MMAP_THRESHOLD_": str(2**25),
        "MALLOC_TRIM_THRESHOLD_": str(2**32),
    }
    command = [sys.executable, str(SOURCES / "torch_model.py"), model, name, str(options.folder)]
    return Contender(name, command, environment)


def check(contender: Contender, model: str, row: Row) -> None:
    """Has the contender compile its model, and notes how that went."""
    reply = contender.ask("check", PATIENCE)
    entry = row[contender.name] = {"failure": reply} if reply.isalpha() else json.loads(reply)
    tolerance = (
        NARROW_TOLERANCE if "int8" in contender.name or model.endswith("bf16") else TOLERANCE
    )
    if "error" in entry and not entry["error"] <= tolerance:
        entry["failure"] = "wrong"


def race(contenders: list[Contender], row: Row, rounds: int) -> None:
    times: dict[str, list[float]] = defaultdict(list)
    for index in range(rounds):
        for contender in contenders[:: -1 if index % 2 else 1]:
            if "failure" in row[contender.name]:
                continue
            if (reply := contender.ask(f"time {TURN}", PATIENCE)).isalpha():
                row[contender.name]["failure"] = reply
            else:
                times[contender.name].append(float(reply))
    for name, seconds in times.items():
        if "failure" not in row[name]:
            row[name]["seconds"] = statistics.median(seconds)


def measure(model: str, options: argparse.Namespace) -> Row:
    names = [name for name in options.contender if "int8" not in name or model == "smollm2"]
    if model in UNCOMPILED:
        names = [name for name in names if name in ("eager", ENABLE)]
    contenders = [start(model, name, options) for name in names]
    row: Row = {}
    with ExitStack() as stack:
        for contender in contenders:
            stack.callback(contender.close)
            print(f"{model}: starting {contender.name}", file=sys.stderr)
            check(contender, model, row)
        race(contenders, row, options.rounds)
    return row


def check_generation(options: argparse.Namespace) -> bool:
    replies = []
    for model in (each for each in options.model if each in GENERATORS):
        for name in (each for each in options.contender if each in OURS and each != INT8):
            contender = start(model, name, options)
            replies.append(contender.ask("generate", PATIENCE))
            contender.close()
            print(f"{model}, {name}: {replies[-1]}", flush=True)
    return set(replies) == {"same"}


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    cores = len(os.sched_getaffinity(0))
    add = parser.add_argument
    add("--model", nargs="*", choices=MODELS, default=[*MODELS], help="none reports the last run")
    add("--contender", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    add("--threads", type=int, default=min(2, cores), choices=range(1, cores + 1), metavar="N")
    add("--rounds", type=int, default=15, choices=range(1, 1000), metavar="N")
    add("--folder", type=Path, default=FOLDER, help="where results, exports and caches are kept")
    add("--chart", type=Path, help="draw the results in this SVG or PNG file")
    add("--generate", action="store_true", help="time nothing, and compare greedy decoding")
    return parser.parse_args()


def main() -> int:
    options = read_options()
    options.folder = options.folder.resolve()
    options.folder.mkdir(parents=True, exist_ok=True)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-options.threads :])
    if options.generate:
        return 0 if check_generation(options) else 1

    path = options.folder / f"results-{options.threads}.json"
    results: dict[str, Row] = json.loads(path.read_text()) if path.exists() else {}
    failed = False
    for model in options.model:
        row = measure(model, options)
        failed |= any("failure" in row[name] for name in row if name not in RIVALS)
        for name, entry in row.items():
            record(f"{model}: {name}", {k: v for k, v in entry.items() if k != "failure"})
        results[model] = results.get(model, {}) | row
        path.write_text(json.dumps(results, indent=1))
    print_tables(results)
    if options.chart:
        draw(results, options.threads, options.chart)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
