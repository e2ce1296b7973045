#!/usr/bin/env python3
"""Times examples/chat.py's model beside llama.cpp, on the same GGUF files of SmolLM2.

bench/README.md gives the method. The exit status is 1 if our logits are wrong.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import gguf
import numpy as np
import torch
import transformers
from record import record
from roster import SOURCES, Contender

import matfuse as mf

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
sys.path.insert(0, str(EXAMPLES))
import chat  # noqa: E402

FORMATS = ("Q4_0", "Q8_0")
OURS, RIVALS = "matfuse", ("llama.cpp", "llama.cpp-flash")
PROMPT, DECODED = 128, 64  # tokens
WINDOWS = 8  # of a prompt and the tokens after it, whose logits are compared
PATIENCE = 120  # seconds
# Of the logits' divergence. It only shows that the model works: the table has the comparison.
TOLERANCE = 0.02


@contextmanager
def start(path: Path, threads: int, llama: Path | None) -> Iterator[list[Contender]]:
    environment = {
        **os.environ,
        "MATFUSE_NUM_THREADS": str(threads),
        **{f"{pool}_NUM_THREADS": "1" for pool in ("OPENBLAS", "MKL")},
        "PYTHONPATH": os.pathsep.join(str(folder) for folder in (EXAMPLES, llama) if folder),
    }
    command = [sys.executable, str(SOURCES / "chat_model.py")]
    contenders = [
        Contender(name, [*command, name, str(path), str(threads), str(PROMPT)], environment)
        for name in ((OURS, *RIVALS) if llama else (OURS,))
    ]
    try:
        yield contenders
    finally:
        for contender in contenders:
            contender.close()


def ask(contender: Contender, order: str, tokens: list[int]) -> str:
    reply = contender.ask(f"{order}: {' '.join(map(str, tokens))}", PATIENCE)
    if reply in ("crash", "slow"):
        sys.exit(f"{contender.name}: {reply}")
    return reply


def expected_logits(kind: str, windows: list[list[int]]) -> Any:
    """From transformers in f32, with the published weights quantised as the file's were."""
    model = transformers.AutoModelForCausalLM.from_pretrained(chat.MODEL, dtype=torch.float32)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if weight.ndim == 2:
                own = gguf.GGMLQuantizationType["Q8_0" if "embed" in name else kind]
                weight.numpy()[:] = gguf.dequantize(gguf.quantize(weight.numpy(), own), own)
        return model(torch.tensor(windows), logits_to_keep=DECODED + 1).logits.flatten(0, 1)


def compare(label: str, contender: Contender, windows: list[list[int]], expected: Any) -> float:
    """Prints how far a contender's logits are off, and returns their divergence."""
    parts = []
    for window in windows:
        with tempfile.NamedTemporaryFile(suffix=".npy") as saved:
            ask(contender, f"logits {saved.name}", window)
            parts.append(torch.from_numpy(np.load(saved.name)))
    logits = torch.cat(parts)
    error = logits - expected
    ours, theirs = logits.log_softmax(-1), expected.log_softmax(-1)
    divergence = float((theirs.exp() * (theirs - ours)).sum(-1).mean())
    same = (logits.argmax(-1) == expected.argmax(-1)).double().mean()
    cells = f"{error.square().mean().sqrt():.4f} | {error.abs().max():.3f} | {divergence:.5f}"
    print(f"| {label} | {contender.name} | {cells} | {same:.1%} |")
    record(f"{label} | divergence", {contender.name: divergence})
    return divergence


def race(label: str, contenders: list[Contender], tokens: list[int], rounds: int) -> None:
    times: dict[str, list[list[float]]] = {contender.name: [] for contender in contenders}
    for index in range(rounds + 1):  # the first only warms up
        for contender in contenders[:: -1 if index % 2 else 1]:
            reply = ask(contender, "time", tokens)
            times[contender.name].append([float(word) for word in reply.split()])
    medians = np.array([np.median(turns[1:], axis=0) for turns in times.values()]) * 1e3
    for work, (ours, *theirs) in zip(("prompt", "a token"), medians.T, strict=True):
        cells = [f"{each:.2f}" for each in (ours, *theirs)]
        cells += [f"{min(theirs) / ours:.2f}"] if theirs else ["-"] * (len(RIVALS) + 1)
        print(f"| {label} | {work} | {' | '.join(cells)} |")
        record(f"{label} | {work}", dict(zip(times, np.array([ours, *theirs]) / 1e3, strict=True)))


def packing_rate(path: Path, threads: int, rounds: int) -> float:
    """In GB of blocks a second. The weights are kept, so each goes to new memory, as in a load."""
    tensors = [each for each in chat.ModelFile(path).tensors.values() if each.data.ndim == 2]
    mf.set_num_threads(threads)
    times = []
    for _ in range(rounds):
        begun = time.perf_counter()
        weights = [
            mf.pack_blocks(t.data, t.tensor_type.name, quantize_input="int8") for t in tensors
        ]
        times.append(time.perf_counter() - begun)
        del weights
    return float(sum(tensor.n_bytes for tensor in tensors) / statistics.median(times) / 1e9)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llama", type=Path, help="the folder that holds llama-cpp-python")
    parser.add_argument("--format", nargs="+", type=str.upper, choices=FORMATS, default=FORMATS)
    parser.add_argument("--threads", nargs="+", type=int, default=(1, 2))
    parser.add_argument("--rounds", type=int, default=11)
    options = parser.parse_args()
    if options.llama and not (options.llama / "llama_cpp").is_dir():
        parser.error(f"{options.llama} has no llama_cpp")
    transformers.logging.disable_progress_bar()
    paths = {kind: chat.default_file(kind) for kind in options.format}
    vocabulary = chat.Vocabulary(chat.ModelFile(paths[options.format[0]]))
    tokens = vocabulary.encode(" ".join(topics["specialnames"].split()))
    windows = np.reshape(tokens[: WINDOWS * (PROMPT + DECODED)], (WINDOWS, -1)).tolist()

    print(f"{WINDOWS * (DECODED + 1)} tokens' logits, against those of transformers\n")
    print("| File | Contender | RMS error | Largest | KL divergence | Same likeliest token |")
    print("|---" * 6 + "|")
    right = True
    for kind, path in paths.items():
        expected = expected_logits(kind, windows)
        with start(path, min(options.threads), options.llama) as contenders:
            ours, *_ = (compare(kind, contender, windows, expected) for contender in contenders)
        right &= ours <= TOLERANCE

    print(f"\nIn ms: a prompt of {PROMPT} tokens, and each of the next {DECODED}\n")
    print(f"| File | Threads | Work | {' | '.join((OURS, *RIVALS))} | Ratio |\n" + "|---" * 7 + "|")
    cores = sorted(os.sched_getaffinity(0))
    for kind, path in paths.items():
        for threads in options.threads:
            os.sched_setaffinity(0, cores[-threads:])  # the same cores for everyone
            with start(path, threads, options.llama) as contenders:
                race(f"{kind} | {threads}", contenders, windows[0], options.rounds)
    os.sched_setaffinity(0, cores)

    print("\n| File | Threads | Packing, in GB of blocks a second |\n" + "|---" * 3 + "|")
    for kind, path in paths.items():
        for threads in options.threads:
            rate = packing_rate(path, threads, options.rounds)
            print(f"| {kind} | {threads} | {rate:.2f} |")
            record(f"{kind} | {threads} | packing", {"GB/s": rate})
    return 0 if right else 1


if __name__ == "__main__":
    sys.exit(main())
