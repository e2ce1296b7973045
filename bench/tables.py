"""The manual's tables. Each is a function that yields a header and then rows."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import product

from model_results import ENABLE, INT8, MODELS, PACKED, RIVALS, ratio_of, times_of
from races import (
    NAMES,
    Heat,
    Race,
    Results,
    einsum_heats,
    generation_heats,
    heats_of,
    list_races,
    mean_of,
    models_of,
    scaling_heats,
)
from scoreboard import CAP

Rows = Iterator[Sequence[object]]
Table = Callable[[Results], Rows]

LOSS = 0.9  # a ratio moves by about 0.1 between runs
LOSSES_SHOWN = 3  # of a race
THREADS = {1: "1 thread", 2: "2 threads"}
PEERS = {
    "libopenblas": "OpenBLAS",
    "llama_cpp_python": "llama-cpp-python",
    "onnxruntime": "ONNX Runtime",
}


def three(value: float) -> str:
    """Three digits, or all those before the point."""
    return f"{value:,.{max(0, 2 - math.floor(math.log10(value)))}f}"


def duration(seconds: float) -> str:
    for size, unit in ((1, "s"), (1e-3, "ms"), (1e-6, "µs")):
        if seconds >= size:
            return f"{three(seconds / size)} {unit}"
    return f"{three(seconds / 1e-9)} ns"


def on(threads: int, heats: list[Heat]) -> list[Heat]:
    return [heat for heat in heats if heat.threads == threads]


def score(heats: list[Heat], cap: float) -> str:
    return f"{mean_of(heats, cap):.2f} ({min(heat.ratio for heat in heats):.2f})" if heats else ""


def count_cases(heats: list[Heat]) -> int:
    return len({heat.case for heat in heats})


def scores_of(races: list[Race]) -> Rows:
    yield "Work", "Against", "Cases", *(f"{name}: mean (worst)" for name in THREADS.values())
    for race in races:
        cells = (score(on(threads, race.heats), CAP) for threads in THREADS)
        yield race.work, race.peers, count_cases(race.heats), *cells


def by_group(heats: list[Heat], pattern: str = r"\S+") -> Rows:
    """A case's group is the part of its label that the pattern finds."""
    groups: dict[str, list[Heat]] = {}
    for heat in heats:
        groups.setdefault(re.findall(pattern, heat.case)[0], []).append(heat)
    counts = sorted({heat.threads for heat in heats})
    yield "Group", "Cases", *(f"{THREADS[threads]}: mean (worst)" for threads in counts)
    for name, group in groups.items():
        cells = (score(on(x, group), math.inf) for x in counts)
        yield f"`{name}`", count_cases(group), *cells


def by_case(heats: list[Heat]) -> Rows:
    yield "Case", "matfuse, 1 thread", "Ratio", "matfuse, 2 threads", "Ratio"
    for one, two in zip(on(1, heats), on(2, heats), strict=True):
        cells = ((duration(x.ours), f"{x.ratio:.2f}, {x.peer}") for x in (one, two))
        yield one.case.replace("*", " of "), *(cell for pair in cells for cell in pair)


def setup(results: Results) -> Rows:
    found = results["setup"]
    peers = (f"{(NAMES | PEERS).get(name, name)} {x}" for name, x in found["peers"].items())
    yield "Part", "What was measured"
    yield "matfuse", f"{found['version']}, with the library's code of commit `{found['commit']}`"
    yield "CPU", f"{found['cores']} cores of {found['cpu']}, with `{found['features']}`"
    yield "Compiler", found["compiler"]
    yield "Peers", ", ".join(peers)


def losses(results: Results) -> Rows:
    yield "Work", f"Cases under {LOSS}", "The worst of them", "matfuse", "Ratio", "Against"
    for race in list_races(results):
        lost: dict[str, Heat] = {}
        for heat in sorted(race.heats, key=lambda heat: heat.ratio):
            if heat.ratio < LOSS:
                lost.setdefault(heat.case, heat)
        for place, heat in enumerate(list(lost.values())[:LOSSES_SHOWN]):
            start = ("", "") if place else (race.work, f"{len(lost)} of {count_cases(race.heats)}")
            label = re.sub(r"^(sweep|#\d+|random \d+:) ", "", heat.case)
            case = f"`{label}`, {THREADS[heat.threads]}"
            yield *start, case, duration(heat.ours), f"{heat.ratio:.2f}", heat.peer


def ceilings(results: Results) -> Rows:
    run = results["ceilings"]
    yield "Work", *(f"{what}, {name}" for name in THREADS.values() for what in ("Ceiling", "Share"))
    for work, ceiling, unit, ours in (
        ("f32, 2048 cubed", "f32", "Gop/s", "matfuse"),
        ("f64, 2048 cubed", "f64", "Gop/s", "matfuse"),
        ("One row against cold f32 weights", "read", "GB/s", "f32"),
        ("The same, packed", "read", "GB/s", "packed"),
        ("The same, in Q4_0", "read", "GB/s", "Q4_0"),
    ):
        found = (run[f"{ceiling}, {threads} thread(s)"][0] for threads in THREADS)
        cells = ((f"{three(x[unit])} {unit}", f"{x[ours] / x[unit]:.0%}") for x in found)
        yield work, *(cell for pair in cells for cell in pair)


def epilogues(results: Results) -> Rows:
    added = [figures for (figures,) in results["epilogues"].values()]
    yield "Epilogue", "Least added", "Most added"
    for name in added[0]:
        yield name, *(f"{pick(each[name] for each in added):+.1%}" for pick in (min, max))


def types(results: Results) -> Rows:
    run = {case: times for case, (times,) in results["types"].items()}
    fp8 = [x["bf16"] / x[name] for x in run.values() if "e5m2" in x for name in x if name != "bf16"]
    yield "Product", "Against", "Ratio"
    yield "FP8 `scaled_mm`, 1024 cubed", "matfuse's bf16", f"{min(fp8):.2f} to {max(fp8):.2f}"
    for dtype in ("c64", "c128"):
        ratios = [x["OpenBLAS"] / x["matfuse"] for case, x in run.items() if case.startswith(dtype)]
        yield (
            f"{dtype}, {len(ratios)} shapes",
            "OpenBLAS",
            f"{min(ratios):.2f} to {max(ratios):.2f}",
        )


def forms(results: Results) -> Rows:
    speeds = [results["types"][f"{rows}x4096x4096"][0] for rows in (1, 128)]
    exact = results["perplexity"]["f32"][0]["perplexity"]
    head = ("Speed, one row", "128 rows", "Perplexity", "Mean cosine", "Worst cosine")
    yield "`quantize`", "`quantize_input`", "Bits per weight", *head
    yield "None (f32)", "", 32, "1.0", "1.0", f"{exact:.3f}", 1, 1
    for name, option, bits in (
        ("bf16", '`"bf16"`', 16),
        ("int8", '`"int8"`', 8),
        ("int4", '`"int4"`', 5),
        ("int4, groups of 128", '`"int4"`, with `group_size=128`', 4.25),
        ("int4, the output layer too", '`"int4"`, with `quantize_embeddings="int4"`', 5),
    ):
        for inputs in ("", '`"int8"`') if name.startswith("int") else ("",):
            form = name + ", int8 inputs" * bool(inputs)
            (cosines,) = results["cosines"].get(form, [{}])
            yield (
                option,
                inputs,
                bits,
                *(f"{times['f32'] / times[form]:.1f}" if form in times else "" for times in speeds),
                f"{results['perplexity'][form][0]['perplexity'] / exact - 1:+.1%}",
                *(f"{cosines[name]:.5g}" if cosines else "" for name in ("mean", "worst")),
            )


def forms_on_avx2(results: Results) -> Rows:
    speeds = [results["types-avx2"][f"{rows}x4096x4096"][0] for rows in (1, 128)]
    yield "Weight", "One row", "128 rows"
    for form in ("int8, int8 inputs", "int4, int8 inputs"):
        yield form, *(f"{times['f32'] / times[form]:.1f}" for times in speeds)


def gguf_files(results: Results) -> Rows:
    run = results["generation"]
    yield "File", "KL divergence, matfuse", "KL divergence, llama.cpp", "Packing, 1 thread"
    for kind in ("Q4_0", "Q8_0"):
        ours, *theirs = run[f"{kind} | divergence"][0].values()
        rate = run[f"{kind} | 1 | packing"][0]["GB/s"]
        yield kind, f"{ours:.4f}", f"{min(theirs):.4f}", f"{rate:.1f} GB/s"


def minilm(results: Results) -> Rows:
    yield "Contender", *THREADS.values(), "Mean cosine with f32"
    for name, figures in results["minilm"].items():
        yield name, *(duration(x["seconds"]) for x in figures), f"{figures[0]['cosine']:.4f}"


def scaled(results: Results) -> Rows:
    yield "Case", "Scales for 128 x 128", "MXFP8"
    for case, (ratios,) in results["scaled"].items():
        if "f32 inputs" not in case:
            yield case, *(f"{ratio:.2f}" for ratio in ratios.values())


def eager_models(results: Results) -> Rows:
    yield "Model", "Eager", "`enable()`", "`convert()`"
    for run, note in (("models", ""), ("training-avx2", ", held to AVX2")):
        for model, row in models_of(results, run).items():
            times = times_of(row, ("eager", ENABLE, "convert"))
            eager = times.pop("eager")
            cells = [f"{duration(time)} ({eager / time:.2f})" for time in times.values()]
            yield MODELS[model] + note, duration(eager), *[*cells, ""][:2]


def decoding(results: Results) -> Rows:
    names = {
        "eager": "Eager, f32",
        "convert": "Converted, f32",
        "convert-int8": "Converted, int8 weights and inputs",
        "convert-int8-compiled": "The same, and compiled",
        INT8: "Compiled with int8 weights and inputs, and not converted",
    }
    times = times_of(models_of(results)["smollm2"], names)
    yield "Model", "Decode step", "Speed over eager f32"
    for name, time in times.items():
        yield names[name], duration(time), f"{times['eager'] / time:.2f}"


def converting(results: Results) -> Rows:
    yield "`quantize`", "Time to convert", "MB before", "MB after"
    for form, (x,) in results["converted"].items():
        yield form, duration(x["seconds"]), f"{x['MB before']:.0f}", f"{x['MB after']:.0f}"


def mixtures(results: Results) -> Rows:
    names = ("f32", "int8", "int8, and inputs")
    yield "Model", "Tokens", "Eager f32", *names
    for case, (x,) in results["mixtures"].items():
        cells = (f"{x['eager'] / x[name]:.1f} ({x[f'{name} share']:.0%})" for name in names)
        yield *case.split(": "), duration(x["eager"]), *cells


def compiled_models(results: Results) -> Rows:
    families = ("eager", "inductor", "onednn", "onnxruntime")
    ours = ("matfuse", PACKED)
    yield "Model", *(RIVALS[name] for name in families), "matfuse", "With `pack`", "Compiling"
    for model, row in models_of(results).items():
        if PACKED in row:
            times = times_of(row, RIVALS)
            ways = ([t for x, t in times.items() if x.startswith(name)] for name in families)
            best = (duration(min(each)) if each else "failed" for each in ways)
            cells = (f"{duration(row[x]['seconds'])} ({ratio_of(row, x):.2f})" for x in ours)
            start = f"{row[PACKED]['start']:.1f} s ({row[PACKED]['backend']:.1f} s)"
            yield MODELS[model], *best, *cells, start


def times_table(results: Results, run: str, title: str, counts: Sequence[str] = ("",)) -> Rows:
    """A row for each case, and a column for each command and contender."""
    names = next(iter(results[run].values()))[0]
    yield title, *(NAMES.get(name, name) + count for count, name in product(counts, names))
    for case, figures in results[run].items():
        yield case, *(duration(time) for times in figures for time in times.values())


def calls(results: Results) -> Rows:
    yield "Call", "Time"
    for case, (x,) in (results["calls"] | results["python-calls"]).items():
        yield re.sub(r"^\w+\.\w+\(.*|^\w+", r"`\g<0>`", case), duration(x["seconds"])
    for case, (x,) in results["overhead"].items():
        if case.startswith("mm"):
            who = "matfuse" if "taken" in case else "PyTorch"
            added = f"{(x['matfuse'] - x['PyTorch']) * 1e9:+,.0f} ns"
            yield f"What `enable()` adds to a tiny `torch.mm` that {who} runs", added


def beside_openmp(results: Results) -> Rows:
    yield "Side and loop", "With a serial loop", "OpenMP and the pool", "OpenMP as the executor"
    for case, (x,) in results["threads"].items():
        if "serial" in x:
            shares = (f"{x[name] / x['serial']:.2f}" for name in ("pool", "executor"))
            yield case, duration(x["serial"]), *shares


def optimiser(results: Results) -> Rows:
    yield "Graph", "2,000 nodes", "20,000 nodes", "Peak memory at 20,000"
    for case, (x,) in results["optimiser"].items():
        yield case, duration(x["small"]), duration(x["large"]), f"{x['bytes'] / 1e6:.0f} MB"


def encoder(results: Results) -> Rows:
    figures = results["encoder"]["encoder"]
    yield "Contender", *THREADS.values()
    for name in figures[0]:
        yield name, *(f"{duration(x[name])} ({x[name] / x['matfuse']:.2f})" for x in figures)


TABLES: dict[str, Table] = {
    "headline": lambda results: scores_of([x for x in list_races(results) if x.is_headline]),
    "summary": lambda results: scores_of(list_races(results)),
    "setup": setup,
    "losses": losses,
    "suite": lambda results: by_case(heats_of(results["suite"])),
    "avx2": lambda results: by_group(heats_of(results["avx2"])),
    "reproducible": lambda results: by_group(heats_of(results["reproducible"])),
    "ceilings": ceilings,
    "epilogues": epilogues,
    "types": types,
    "gram": lambda results: times_table(results, "gram", "Case", (", 1 thread", ", 2 threads")),
    "cliffs": lambda results: by_group(heats_of(results["cliffs"]), r"bmm \w+|x.T @ x|\w+"),
    "quantised": lambda results: by_group(heats_of(results["quantised"])),
    "formats": lambda results: by_group(heats_of(results["quantised-sweep"]), r" (\S+) "),
    "forms": forms,
    "forms-avx2": forms_on_avx2,
    "generation": lambda results: by_case(generation_heats(results)),
    "gguf-files": gguf_files,
    "minilm": minilm,
    "experts": lambda results: by_group(heats_of(results["experts"]), r"[^,]+"),
    "scaled": scaled,
    "eager-models": eager_models,
    "decoding": decoding,
    "converting": converting,
    "mixtures": mixtures,
    "compiled-models": compiled_models,
    "compiled": lambda results: by_group(heats_of(results["compiled"]), r"b?float.*|embedding"),
    "attention": lambda results: by_group(heats_of(results["attention"])),
    "pointwise": lambda results: by_group(heats_of(results["pointwise"], "PyTorch")),
    "einsum": lambda results: by_group(einsum_heats(results)),
    "blas": lambda results: times_table(results, "blas", "Routine and size"),
    "calls": calls,
    "scaling": lambda results: by_case(scaling_heats(results)),
    "openmp": beside_openmp,
    "optimiser": optimiser,
    "encoder": encoder,
}
