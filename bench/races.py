"""The figures of results.json, as races: in each case, matfuse against the fastest peer."""

import json
import re
import statistics
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from model_results import ENABLE, MODELS, PACKED, RIVALS, TRAINING
from scoreboard import CAP

RESULTS = Path(__file__).with_name("results.json")
NAMES = {
    "mkl": "MKL",
    "openblas": "OpenBLAS",
    "blis": "BLIS",
    "blis32": "BLIS in f32",
    "onednn": "oneDNN",
    "onednn32": "oneDNN in f32",
    "libxsmm": "LIBXSMM",
    "numpy": "NumPy",
    "torch": "PyTorch",
    "torch-mm": "PyTorch",
    "ort": "ONNX Runtime",
    "llama.cpp-flash": "llama.cpp",
    "theirs": "PyTorch",
    "eager": "eager PyTorch",
    "build/release/libmatfuse_blas.so": "matfuse",
    "build/peers/lib/libopenblas.so.0": "OpenBLAS",
    "build/peers/lib/libmkl_rt.so": "MKL",
}

Figures = dict[str, float]
Run = dict[str, list[Figures]]  # for each case, the figures of each of the run's commands
Results = dict[str, Any]  # the runs by name, and "setup"


class Heat(NamedTuple):
    """One case on some threads, in seconds."""

    case: str
    threads: int
    ours: float
    theirs: float
    peer: str

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours


class Race(NamedTuple):
    work: str
    peers: str
    heats: list[Heat]
    is_headline: bool = False


def read_results() -> Results:
    results: Results = json.loads(RESULTS.read_text())
    return results


def mean_of(heats: Iterable[Heat], cap: float = CAP) -> float:
    return statistics.geometric_mean(min(heat.ratio, cap) for heat in heats)


def make_heat(case: str, threads: int, times: Figures) -> Heat:
    others = dict(times)
    ours = others.pop("matfuse")
    peer = min(others, key=others.__getitem__)
    return Heat(case, threads, ours, others[peer], NAMES.get(peer, peer))


def heats_of(run: Run, *peers: str) -> list[Heat]:
    """Of a run on 1 thread and then perhaps on 2. Any peers that are named are the only ones."""
    return [
        make_heat(case, threads, {x: times[x] for x in ("matfuse", *peers)} if peers else times)
        for case, figures in run.items()
        for threads, times in enumerate(figures, 1)
    ]


def models_of(results: Results, run: str = "models") -> dict[str, dict[str, Figures]]:
    """In the form of model_results.py."""
    models: dict[str, dict[str, Figures]] = {}
    for case, (figures,) in results[run].items():
        model, contender = case.split(": ")
        models.setdefault(model, {})[contender] = figures
    return models


def model_heats(results: Results, ours: str, rivals: dict[str, str]) -> list[Heat]:
    heats = []
    for model, row in models_of(results).items():
        if ours in row and model not in TRAINING:
            names = {ours: "matfuse", **rivals}
            times = {names[x]: row[x]["seconds"] for x in names if "seconds" in row.get(x, {})}
            heats.append(make_heat(MODELS[model], 2, times))
    return heats


def generation_heats(results: Results) -> list[Heat]:
    return [
        make_heat(f"{found[1]}, {found[3]}", int(found[2]), times)
        for case, (times,) in results["generation"].items()
        if (found := re.fullmatch(r"(\w+) \| (\d+) \| (prompt|a token)", case))
    ]


def minilm_heats(results: Results) -> list[Heat]:
    run = results["minilm"]
    pairs = zip(run["matfuse, int8, int8 inputs"], run["ONNX Runtime, int8"], strict=True)
    return [
        Heat("MiniLM, 8 x 128", threads, ours["seconds"], theirs["seconds"], "ONNX Runtime")
        for threads, (ours, theirs) in enumerate(pairs, 1)
    ]


def blas_heats(results: Results) -> list[Heat]:
    return [
        make_heat(case, 1, {NAMES[path]: time for path, time in times.items()})
        for case, (times,) in results["blas"].items()
    ]


def scaling_heats(results: Results) -> list[Heat]:
    return [
        make_heat(case.split(": ")[0], int(case.split(": ")[1]), times)
        for case, (times,) in results["scaling"].items()
    ]


def einsum_heats(results: Results) -> list[Heat]:
    heats = heats_of(results["einsum"])
    return [x if "random" in x.case else x._replace(case=f"well-known {x.case}") for x in heats]


def list_races(results: Results) -> list[Race]:
    """Both sides of a race have the same weights, in the same precision."""
    dense, quantised = "the fastest of 7 libraries", "llama.cpp or ONNX Runtime"
    return [
        Race("Dense products, typical shapes", dense, heats_of(results["suite"]), True),
        Race("Dense products, random shapes", dense, heats_of(results["sweep"]), True),
        Race("GGUF products, typical shapes", quantised, heats_of(results["quantised"]), True),
        Race("GGUF products, random shapes", quantised, heats_of(results["quantised-sweep"])),
        Race("A GGUF model, prompt and decoding", "llama.cpp", generation_heats(results), True),
        Race("MiniLM in int8, compiled", "ONNX Runtime in int8", minilm_heats(results), True),
        Race(
            "f32 models, compiled and packed",
            "ONNX Runtime, Inductor or oneDNN",
            model_heats(results, PACKED, RIVALS),
            True,
        ),
        Race(
            "f32 inference under enable()",
            "eager PyTorch",
            model_heats(results, ENABLE, {"eager": "eager"}),
            True,
        ),
        Race("Mixtures of experts", "PyTorch or llama.cpp", heats_of(results["experts"])),
        Race("Attention", "PyTorch", heats_of(results["attention"])),
        Race("Pointwise, typical calls", "PyTorch", heats_of(results["pointwise"], "PyTorch")),
        Race("Pointwise, random calls", "PyTorch", heats_of(results["pointwise-sweep"])),
        Race("Einsum", "NumPy", heats_of(results["einsum"])),
        Race("Small BLAS calls", "OpenBLAS or MKL", blas_heats(results)),
        Race("One operator after a product", "eager PyTorch", heats_of(results["compiled"])),
        Race("The thread-scaling cases", "PyTorch or NumPy", scaling_heats(results)),
    ]
