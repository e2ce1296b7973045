#!/usr/bin/env python3
"""Small mixtures of experts, converted, beside eager mode in f32. The weights are random."""

import argparse
import copy
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
import transformers
from record import record

from matfuse.torch import backend, convert, explain

WORDS, LAYERS, HEAD = 2048, 2, 64
# The class; the width of the model and of an expert; the experts, and how many a token chooses.
MODELS = {
    "qwen3-256": (transformers.Qwen3MoeForCausalLM, 256, 128, 32, 4),
    "qwen3-512": (transformers.Qwen3MoeForCausalLM, 512, 256, 64, 8),
    "qwen3-1024": (transformers.Qwen3MoeForCausalLM, 1024, 512, 64, 8),
    "qwen3-2048": (transformers.Qwen3MoeForCausalLM, 2048, 768, 64, 8),
    "mixtral-512": (transformers.MixtralForCausalLM, 512, 1792, 8, 2),
    "mixtral-1024": (transformers.MixtralForCausalLM, 1024, 3584, 8, 2),
}
FORMS: dict[str, dict[str, Any]] = {
    "f32": {},
    "int8": {"quantize": "int8"},
    "int8, and inputs": {"quantize": "int8", "quantize_input": "int8"},
}
# Of the logits' norm. With int8 a token may choose other experts, so that only shows that it works.
TOLERANCE, INT8_TOLERANCE = 1e-4, 0.25


def build(name: str) -> Any:
    kind, width, expert_width, experts, chosen = MODELS[name]
    is_qwen = kind is transformers.Qwen3MoeForCausalLM
    own = {
        "moe_intermediate_size" if is_qwen else "intermediate_size": expert_width,
        "num_experts" if is_qwen else "num_local_experts": experts,
    }
    config = kind.config_class(
        vocab_size=WORDS,
        hidden_size=width,
        num_hidden_layers=LAYERS,
        num_attention_heads=width // HEAD,
        num_key_value_heads=width // HEAD // 4,
        head_dim=HEAD,
        num_experts_per_tok=chosen,
        use_cache=False,
        **own,
    )
    torch.manual_seed(0)
    return kind(config).eval()


def compiled(models: Mapping[str, Any]) -> dict[str, Any]:
    torch.compiler.reset()
    ours = {form: torch.compile(models[form], backend=backend, dynamic=False) for form in FORMS}
    return {**models, **ours}


def race(calls: Mapping[str, Callable[[Any], Any]], tokens: torch.Tensor) -> dict[str, float]:
    """Each round has new tokens, and so other experts. The contenders take turns in it."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for turn in tokens:
        for name, call in calls.items():
            for each in turn:
                start = time.perf_counter()
                call(each)
                times[name].append(time.perf_counter() - start)
    return {name: statistics.median(each) for name, each in times.items()}


def measure(name: str, models: Mapping[str, Any], length: int, rounds: int) -> list[str]:
    tokens = torch.randint(WORDS, (rounds, 4, 1, length))
    expected = models["eager"](tokens[0, 0]).logits
    for form in FORMS:
        error = torch.dist(models[form](tokens[0, 0]).logits, expected) / expected.norm()
        if not error <= (INT8_TOLERANCE if FORMS[form] else TOLERANCE):
            sys.exit(f"{form}: the logits are off by {error:.2g}")
    seconds = race(models, tokens)
    cells = [f"{seconds['eager'] * 1e3:.3g}"]
    for form in FORMS:
        describe = partial(explain, models[form], compile=False)
        share = statistics.median(describe(each).share("matfuse") for each in tokens[:, 0])
        cells.append(f"{seconds['eager'] / seconds[form]:.1f} ({share:.0%})")
        record(f"{name}: {length}", {form: seconds[form], f"{form} share": share})
    record(f"{name}: {length}", {"eager": seconds["eager"]})
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", nargs="+", choices=MODELS, default=[*MODELS])
    parser.add_argument("--tokens", nargs="+", type=int, default=[1, 4, 16, 128])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--compile", action="store_true", help="the converted, by our back end")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    torch.set_grad_enabled(False)
    print(
        "A form's cell has its speed as a multiple of eager's, and matfuse's share of its time.\n"
    )
    print(
        f"| Model | Tokens | Eager, ms | {' | '.join(FORMS)} |\n|---|---|---|{'---|' * len(FORMS)}"
    )
    for name in options.model:
        eager = build(name)
        models = {"eager": eager}
        models |= {form: convert(copy.deepcopy(eager), **each) for form, each in FORMS.items()}
        for length in options.tokens:
            timed = compiled(models) if options.compile else models
            cells = measure(name, timed, length, options.rounds)
            print(f"| {name} | {length} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
