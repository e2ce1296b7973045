#!/usr/bin/env python3
"""Runs the benchmarks, and records their figures in results.json, which figures.py reads.

Finished runs are kept in build/bench/runs, so a measurement that was stopped goes on where it was.
results.json is written only when every run is of these sources, on this machine.
"""

import argparse
import hashlib
import json
import os
import shlex
import subprocess
import sys
import tempfile
from importlib.metadata import distributions
from typing import Any, NamedTuple

from races import RESULTS
from roster import HELD_TO_AVX2, PEERS, fair_environment
from scoreboard import ROOT

import matfuse as mf

KEPT = ROOT / "build/bench/runs"
PRODUCT = ("src", "include", "python", "examples", "cmake", "CMakeLists.txt")
# The rest of bench/ only presents the figures, so a change there needs no new measurement.
REPORTS = ("README.md", "results.json", "figures.py", "tables.py", "races.py", "chart.py")
SEED = 20270105  # of the random cases; nothing was tuned on it
TORCH, VENV = "build/torch/bin/python bench/", ".venv/bin/python bench/"
SCOREBOARD = f"{TORCH}scoreboard.py --skip matfuse"
OPENBLAS, MKL = "build/peers/lib/libopenblas.so.0", "build/peers/lib/libmkl_rt.so"
NO_PEERS = " ".join(f"--skip {peer}" for peer in PEERS)
ON_AVX2 = "env " + " ".join(f"{name}={value}" for name, value in HELD_TO_AVX2.items())

Cases = dict[str, dict[str, float]]


class Run(NamedTuple):
    """A command, which is run again with `--threads` for each of `threads`."""

    command: str
    threads: tuple[int, ...] = ()

    def commands(self) -> list[str]:
        return [f"{self.command} --threads {count}" for count in self.threads] or [self.command]


BOTH = (1, 2)
RUNS = {
    "suite": Run(f"{SCOREBOARD} --rounds 7 --seconds 0.005", BOTH),
    "sweep": Run(f"{SCOREBOARD} --sweep {SEED} --rounds 3 --seconds 0.004", BOTH),
    "quantised": Run(f"{TORCH}quantised.py --rounds 5 --seconds 0.02", BOTH),
    "quantised-sweep": Run(f"{TORCH}quantised.py --sweep {SEED} --rounds 3 --seconds 0.02", BOTH),
    "generation": Run(f"{TORCH}generation.py --llama build/llama"),
    "minilm": Run(f"{TORCH}quantization.py --speed", BOTH),
    "models": Run(f"{TORCH}models.py --rounds 9"),
    "experts": Run(f"{TORCH}experts.py --rounds 5 --seconds 0.02", BOTH),
    "pointwise": Run(f"{TORCH}pointwise.py", BOTH),
    "pointwise-sweep": Run(f"{TORCH}pointwise_sweep.py --sweep {SEED}", BOTH),
    "attention": Run(f"{TORCH}attention.py", BOTH),
    "einsum": Run(f"{VENV}einsum.py --seed {SEED}", BOTH),
    "curves": Run(f"{TORCH}curves.py --passes 4 --skip matfuse --skip torch --skip numpy"),
    "calls": Run("build/bench/calls"),
    "python-calls": Run(f"{VENV}calls.py"),
    "blas": Run(f"build/bench/blas build/release/libmatfuse_blas.so {OPENBLAS} {MKL}"),
    "types": Run(f"build/bench/types 1 {OPENBLAS}"),
    "types-avx2": Run(f"env MATFUSE_ISA=avx2 build/bench/types 1 {OPENBLAS}"),
    "scaled": Run(f"{TORCH}scaled.py --rows 1 16"),
    "ceilings": Run("build/bench/limits"),
    "epilogues": Run("build/bench/epilogues"),
    "threads": Run("env MATFUSE_NUM_THREADS=2 build/bench/threads"),
    "scaling": Run(f"{TORCH}scaling.py --numpy .venv/bin/python --threads 2 --limit 3600"),
    "optimiser": Run("build/bench/graphs"),
    "encoder": Run(f"{TORCH}encoder.py", BOTH),
    "gram": Run(f"{VENV}gram.py", BOTH),
    "overhead": Run(f"{TORCH}enabled.py --part overhead"),
    "converted": Run(f"{TORCH}converted.py"),
    "mixtures": Run(f"{TORCH}mixtures.py --tokens 4 128"),
    "cliffs": Run(f"{TORCH}cliffs.py", BOTH),
    "compiled": Run(f"{TORCH}compiled.py"),
    "avx2": Run(f"{SCOREBOARD} --avx2 --rounds 3 --seconds 0.005"),
    "training-avx2": Run(
        f"{ON_AVX2} {TORCH}models.py --model training training-bf16 --contender eager enable"
        " --rounds 3 --folder build/bench/avx2"
    ),
    "reproducible": Run(
        f"{SCOREBOARD} {NO_PEERS} --reproducible --baseline build/release/libmatfuse.so"
        " --rounds 5 --seconds 0.005"
    ),
    "cosines": Run(f"{TORCH}quantization.py"),
    "perplexity": Run(f"{TORCH}perplexity.py"),
}


def output_of(*command: str) -> str:
    return subprocess.check_output(command, cwd=ROOT, text=True).strip()


def versions_in(folder: str, *names: str) -> dict[str, str]:
    found = distributions(path=[str(path) for path in ROOT.glob(folder)])
    return {each.name: each.version for each in found if each.name in names}


def hash_sources() -> str:
    """Of the product and the benchmarks as they are, committed or not."""
    paths = (*PRODUCT, "bench", *(f":!bench/{name}" for name in REPORTS))
    listed = output_of("git", "ls-files", "--cached", "--others", "--exclude-standard", *paths)
    files = (ROOT / name for name in sorted(listed.splitlines()))
    return hashlib.sha256(b"".join(x.read_bytes() for x in files if x.exists())).hexdigest()[:16]


def describe_setup() -> dict[str, Any]:
    """All that the figures depend on."""
    changed = output_of("git", "status", "--porcelain", "--", *PRODUCT)
    commit = output_of("git", "log", "-1", "--format=%h", "--", *PRODUCT)
    cpu = json.loads(output_of("env", "LC_ALL=C", "lscpu", "--json"))["lscpu"]
    fields = {each["field"]: each["data"] for each in cpu}
    peers = [json.loads(each.read_text()) for each in ROOT.glob("build/peers/conda-meta/*.json")]
    wanted = ("onednn", "mkl", "libopenblas", "blis", "libxsmm")
    packages = "lib/python3.??/site-packages"
    versions = {each["name"]: each["version"] for each in peers if each["name"] in wanted}
    versions |= versions_in(f"build/torch/{packages}", "torch", "transformers", "onnxruntime")
    for environment, blas in (("build/torch", "MKL"), (".venv", "OpenBLAS")):
        versions[f"NumPy (on {blas})"] = versions_in(f"{environment}/{packages}", "numpy")["numpy"]
    versions |= versions_in("build/llama", "llama_cpp_python")
    info = mf.info()
    return {
        "version": info.version,
        "commit": commit + " with changes" * bool(changed),
        "sources": hash_sources(),
        "cpu": f"{info.cpu} (family {fields['CPU family:']}, model {fields['Model:']})",
        "cores": info.cores,
        "features": info.features,
        "compiler": output_of(os.environ.get("CC", "cc"), "--version").splitlines()[0],
        "peers": dict(sorted(versions.items())),
    }


def measure(command: str) -> Cases:
    print(f"\n$ {command}", flush=True)
    cases: Cases = {}
    with tempfile.NamedTemporaryFile("r") as file:
        environment = fair_environment() | {"BENCH_RECORD": file.name}
        subprocess.run(shlex.split(command), cwd=ROOT, env=environment, check=True)
        for line in file:
            case, name, value = line.split("\t")
            cases.setdefault(case, {})[name] = float(f"{float(value):.5g}")
    return cases


def run_and_keep(name: str, setup: dict[str, Any]) -> bool:
    """A failure does not stop the other runs, which take an hour."""
    try:
        figures = list(map(measure, RUNS[name].commands()))
    except subprocess.CalledProcessError as error:
        print(f"{name} failed with status {error.returncode}", file=sys.stderr)
        return False
    (KEPT / f"{name}.json").write_text(json.dumps({"setup": setup, "figures": figures}))
    return True


def read_kept(name: str, setup: dict[str, Any]) -> list[Cases] | None:
    path = KEPT / f"{name}.json"
    kept = json.loads(path.read_text()) if path.exists() else {}
    return kept["figures"] if kept.get("setup") == setup else None


def format_results(setup: dict[str, Any], runs: dict[str, list[Cases]]) -> str:
    """A case takes one line, which has its figures from each of the run's commands."""
    parts = [f'"setup": {json.dumps(setup, indent=1)}']
    for name, figures in runs.items():
        lines = [
            f"{json.dumps(case)}:" + json.dumps([x[case] for x in figures], separators=(",", ":"))
            for case in figures[0]
        ]
        parts.append(f'"{name}": {{\n' + ",\n".join(lines) + "\n}")
    return "{\n" + ",\n".join(parts) + "\n}\n"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--run", nargs="+", choices=RUNS, help="only these, even if they are kept")
    options = parser.parse_args()
    setup = describe_setup()
    KEPT.mkdir(parents=True, exist_ok=True)
    wanted = options.run or [name for name in RUNS if not read_kept(name, setup)]
    passed = [run_and_keep(name, setup) for name in wanted]
    runs = {name: figures for name in RUNS if (figures := read_kept(name, setup))}
    if missing := [name for name in RUNS if name not in runs]:
        print(f"\n{RESULTS.name} is unchanged, since these have not run: {', '.join(missing)}")
    else:
        del setup["sources"]  # a reader looks the code up by its commit
        RESULTS.write_text(format_results(setup, runs))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
