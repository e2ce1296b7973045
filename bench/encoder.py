#!/usr/bin/env python3
"""A BERT-base-sized encoder at 1 x 128: ours, ours with fusion off, and Paddle Inference."""

import argparse
import os
import statistics
import subprocess
import sys
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from record import record
from roster import Contender

import matfuse as mf
import matfuse.paddle

BUILD = Path(__file__).resolve().parents[1] / "build"
SERVER = Path(__file__).resolve().parent / "contenders" / "model.py"
# Each release of Paddle exports the model in its own format.
PROGRAMS = {"2": "encoder2.pdmodel", "3": "encoder3.json"}
OURS, UNFUSED = "matfuse", "matfuse, fusion off"
# A contender's release of Paddle, that of its program, and its settings.
CONTENDERS = {
    OURS: (None, "3", ["matfuse"]),
    UNFUSED: (None, "3", ["matfuse", "unfused"]),
    "Paddle 2, .pdmodel, oneDNN": ("2", "2", ["onednn"]),
    "Paddle 3, .pdmodel, oneDNN": ("3", "2", ["onednn"]),
    "Paddle 3, .json, oneDNN": ("3", "3", ["onednn", "pir"]),
    "Paddle 3, .json, MKL": ("3", "3", ["pir"]),
}


def python_of(release: str | None, options: argparse.Namespace) -> str:
    return sys.executable if release is None else str(options.paddle / release / "bin" / "python")


def export(options: argparse.Namespace) -> None:
    options.models.mkdir(parents=True, exist_ok=True)
    for release, name in PROGRAMS.items():
        prefix = (options.models / name).with_suffix("")
        last = prefix.with_suffix(".npz")
        if not last.exists() or last.stat().st_mtime < SERVER.stat().st_mtime:
            subprocess.run([python_of(release, options), SERVER, "export", prefix], check=True)


def start(name: str, options: argparse.Namespace) -> Contender:
    release, exporter, settings = CONTENDERS[name]
    program = options.models / PROGRAMS[exporter]
    command = [python_of(release, options), str(SERVER), str(program), str(options.threads)]
    threads = {f"{pool}_NUM_THREADS": str(options.threads) for pool in ("MATFUSE", "OMP", "MKL")}
    return Contender(name, command + settings, {**os.environ, **threads, "GLOG_minloglevel": "2"})


def race(options: argparse.Namespace) -> tuple[dict[str, float], dict[str, str]]:
    """Each contender's median seconds a call or, if it has none, the word that says why."""
    times: dict[str, list[float]] = defaultdict(list)
    failures: dict[str, str] = {}
    with ExitStack() as stack:
        contenders = [start(name, options) for name in CONTENDERS]
        for contender in contenders:
            stack.callback(contender.close)
            if (reply := contender.ask("check")) != "ready":
                failures[contender.name] = reply
        for index in range(options.rounds):
            for contender in contenders[:: -1 if index % 2 else 1]:
                if contender.name in failures:
                    continue
                if (reply := contender.ask("time")).isalpha():
                    failures[contender.name] = reply
                else:
                    times[contender.name].append(float(reply))
    timed = [name for name in times if name not in failures]
    return {name: statistics.median(times[name]) for name in timed}, failures


def print_profile(options: argparse.Namespace) -> None:
    program = options.models / PROGRAMS["3"]
    arrays = np.load(program.with_suffix(".npz"))
    mf.set_num_threads(options.threads)
    model = matfuse.paddle.load(program)
    inputs = [arrays[name] for name in model.input_names]
    shapes = {node.label: node.shape for node in model.graph.nodes}
    model(*inputs)
    runs = [model.graph.profile(*inputs) for _ in range(min(options.rounds, 5))]
    groups: dict[str, list[float]] = defaultdict(list)
    for samples in zip(*runs, strict=True):
        node = samples[0][0]
        weight = f" by {shapes[node.inputs[1]]}" if node.op == "fused_matmul" else ""
        groups[node.op + weight].append(statistics.median(seconds for _, seconds in samples))
    whole = sum(map(sum, groups.values()))
    print(f"\n{'operator':<30}{'nodes':>6}{'ms':>9}{'share':>8}")
    for name, times in sorted(groups.items(), key=lambda group: -sum(group[1])):
        print(f"{name:<30}{len(times):>6}{sum(times) * 1e3:>9.2f}{sum(times) / whole:>8.1%}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    cores = sorted(os.sched_getaffinity(0))
    add = parser.add_argument
    add("--threads", type=int, default=1, choices=range(1, len(cores) + 1), metavar="N")
    add("--rounds", type=int, default=15, choices=range(1, 1000), metavar="N")
    add("--paddle", type=Path, default=BUILD / "paddle", help="the folder of Paddle's environments")
    add("--models", type=Path, default=BUILD / "bench" / "models", help="where the model is kept")
    options = parser.parse_args()
    if not (options.paddle / "3").exists():
        parser.error(f"Paddle is not in {options.paddle}: run make bench-setup")
    export(options)
    os.sched_setaffinity(0, cores[-options.threads :])  # the same cores for everyone

    times, failures = race(options)
    print(f"{mf.info().cpu}, {options.threads} thread(s), median of {options.rounds} calls")
    print(f"{'contender':<30}{'ms':>9}{'over ours':>11}")
    for name in CONTENDERS:
        if name in failures:
            print(f"{name:<30}{failures[name]:>9}")
        else:
            ratio = f"{times[name] / times[OURS]:.2f}" if OURS in times else ""
            print(f"{name:<30}{times[name] * 1e3:>9.1f}{ratio:>11}")
    record("encoder", times)
    if OURS in failures or UNFUSED in failures:
        return 1
    print_profile(options)
    return 0


if __name__ == "__main__":
    sys.exit(main())
