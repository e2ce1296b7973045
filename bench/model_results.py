"""The results of models.py, as tables and as a chart."""

import statistics
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from chart import INK, OUR_COLOUR, save_chart, start_chart

Row = dict[str, dict[str, Any]]  # what is known of each contender on one model

MODELS = {
    "minilm": "MiniLM, 1 x 32",
    "minilm-batch": "MiniLM, 8 x 128",
    "bert": "BERT-base, 1 x 128",
    "vit": "ViT-base, 1 image",
    "gpt2": "GPT-2, prefill of 128",
    "smollm2": "SmolLM2, decode step",
    "mlp": "MLP, batch of 256",
    "whisper": "Whisper-tiny, 24 tokens",
    "training": "DistilBERT, training step of 4 x 64",
    "training-bf16": "The same in bf16",
}
TRAINING = ("training", "training-bf16")
UNCOMPILED = ("whisper", *TRAINING)  # these race only eager mode and enable()
PACKED, INT8, ENABLE = "matfuse-pack", "matfuse-int8", "enable"
OURS = {"matfuse": "matfuse", PACKED: "matfuse, packed", INT8: "matfuse, int8"}
CONVERTED = {
    "convert": "Converted",
    "convert-int8": "Converted, int8",
    "convert-int8-compiled": "The same, compiled",
}
RIVALS = {
    "eager": "Eager",
    "inductor": "Inductor",
    "inductor-dynamic": "Inductor, dynamic",
    "onednn": "oneDNN linears",
    "onnxruntime": "ONNX Runtime",
    "onnxruntime-optimized": "ONNX Runtime, optimised",
}
COLOURS = {
    "eager": "#9aa3ad",
    "inductor": "#c9a35b",
    "onednn": "#cf7f62",
    "onnxruntime": "#9c84c4",
    PACKED: OUR_COLOUR,
}


def times_of(row: Row, names: Iterable[str]) -> dict[str, float]:
    return {name: row[name]["seconds"] for name in names if "seconds" in row.get(name, {})}


def ratio_of(row: Row, name: str) -> float | None:
    """The fastest rival's time over that contender's."""
    rivals, own = times_of(row, RIVALS), times_of(row, [name])
    return min(rivals.values()) / own[name] if rivals and own else None


def print_table(head: list[str], rows: dict[str, list[str]]) -> None:
    print(f"\n| Model | {' | '.join(head)} |\n{'|---' * (len(head) + 1)}|")
    for model, cells in rows.items():
        print(f"| {MODELS[model]} | {' | '.join(cells)} |")


def cell(row: Row, name: str, key: str, form: str, scale: float = 1) -> str:
    entry = row.get(name, {})
    return format(entry[key] * scale, form) if key in entry else entry.get("failure", "-")


def print_tables(results: dict[str, Row]) -> None:
    rows = {model: results[model] for model in MODELS if model in results}
    apart = {"eager", ENABLE, *CONVERTED}
    if compiled := {model: row for model, row in rows.items() if set(row) - apart}:
        print_compiled(compiled)
    if enabled := {model: row for model, row in rows.items() if ENABLE in row}:
        print_enabled(enabled)
    if converted := {model: row for model, row in rows.items() if set(row) & set(CONVERTED)}:
        print_converted(converted)


def print_converted(rows: dict[str, Row]) -> None:
    names = {"eager": "Eager", **CONVERTED, INT8: "Compiled with int8"}
    cells = {
        model: [cell(row, name, "seconds", ".3g", 1e3) for name in names]
        for model, row in rows.items()
    }
    print("\nMilliseconds a call after convert():")
    print_table([*names.values()], cells)


def print_enabled(rows: dict[str, Row]) -> None:
    times = {model: times_of(row, ("eager", ENABLE)) for model, row in rows.items()}
    speeds = {model: pair["eager"] / pair[ENABLE] for model, pair in times.items() if len(pair) > 1}
    cells = {
        model: [
            *(cell(row, name, "seconds", ".4g", 1e3) for name in ("eager", ENABLE)),
            f"{speeds[model]:.2f}" if model in speeds else "-",
            cell(row, ENABLE, "error", ".1e"),
        ]
        for model, row in rows.items()
    }
    print("\nMilliseconds a call in eager mode, without and with enable():")
    print_table(["Eager", "Enabled", "Times as fast", "Error"], cells)
    if ratios := [speed for model, speed in speeds.items() if model not in TRAINING]:
        mean = statistics.geometric_mean(ratios)
        print(f"\nInference: geometric mean {mean:.2f}, least {min(ratios):.2f}")
    if all(model in speeds for model in TRAINING):
        wide, narrow = (times[model] for model in TRAINING)
        share = narrow[ENABLE] / wide["eager"]
        print(f"Training: the enabled step in bf16 takes {share:.2f} times eager mode's in f32")


def print_compiled(rows: dict[str, Row]) -> None:
    names = RIVALS | OURS
    times, starts = {}, {}
    for model, row in rows.items():
        times[model] = [cell(row, name, "seconds", ".3g", 1e3) for name in RIVALS]
        for name in OURS:
            ratio = ratio_of(row, name)
            time = cell(row, name, "seconds", ".3g", 1e3)
            times[model].append(f"{time} ({ratio:.2f})" if ratio else time)
        starts[model] = [cell(row, name, "start", ".1f") for name in ("inductor", PACKED)]
        starts[model] += [cell(row, name, "backend", ".2f") for name in OURS]
        starts[model] += [cell(row, name, "error", ".1e") for name in OURS]
    print("Milliseconds a call, and the fastest rival's time over ours:")
    print_table([*names.values()], times)
    for name, label in OURS.items():
        if ratios := [ratio for row in rows.values() if (ratio := ratio_of(row, name))]:
            mean = statistics.geometric_mean(ratios)
            print(f"\n{label}: geometric mean {mean:.2f}, least {min(ratios):.2f}", end="")
    print("\n\nSeconds to the first result, our back end's part of them, and its errors:")
    head = ["Inductor", OURS[PACKED]]
    head += [f"{what}: {name}" for what in ("Back end", "Error") for name in OURS.values()]
    print_table(head, starts)


def draw(results: dict[str, Row], threads: int, path: Path) -> None:
    figure, axes = start_chart(1, 1, (9, 3.3))
    labels = RIVALS | OURS
    ticks, bars, place = {}, {}, 0
    for model in MODELS:
        row = results.get(model, {})
        times = times_of(row, COLOURS)
        if "eager" not in times or model in UNCOMPILED:
            continue
        for name, seconds in times_of(row, RIVALS).items():
            family = name.partition("-")[0]  # a rival shows its faster form
            times[family] = min(seconds, times.get(family, seconds))
        ticks[place + (len(times) - 1) / 2] = MODELS[model].replace(", ", "\n")
        for name in (each for each in COLOURS if each in times):
            speed = times["eager"] / times[name]
            bars[name] = axes.bar(place, speed, 0.88, color=COLOURS[name])
            colour, weight = (COLOURS[name], "bold") if name == PACKED else (INK, "normal")
            axes.bar_label(bars[name], fmt="%.1f", padding=2, size=7.5, color=colour, weight=weight)
            place += 1
        place += 1
    axes.set_xticks([*ticks], [*ticks.values()])
    axes.tick_params(length=0, pad=5)
    axes.set(yticks=[], xlim=(-1, place - 1))
    axes.spines[["left", "right", "top"]].set_visible(False)
    title = (
        f"Times as fast as eager PyTorch, all in f32, on {threads} CPU thread{'s' * (threads > 1)}"
    )
    axes.set_title(title, loc="left", weight="bold")
    shown = [name for name in COLOURS if name in bars]
    handles, names = [bars[name] for name in shown], [labels[name] for name in shown]
    figure.legend(handles, names, loc="outside lower center", ncols=len(shown), frameon=False)
    save_chart(figure, path)
