#!/usr/bin/env python3
"""Chats with a Llama-family model from a GGUF file, with all of its arithmetic on matfuse.

    pip install '.[examples]'
    examples/chat.py --prompt "Why is the sky blue?"
    examples/chat.py Llama-3.2-1B-Instruct-Q4_K_M.gguf

Given no file, it quantises SmolLM2-135M-Instruct from the Hugging Face hub, and keeps the result.
Given no prompt, it holds a conversation, with a line for each of your turns.
The model's arithmetic is in llama/model.py.
"""

import argparse
import codecs
import io
import itertools
import os
import signal
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import matfuse as mf

try:
    from llama.file import ChatError, ModelFile
    from llama.model import CONTEXT, Llama
    from llama.smollm import MODEL, default_file
    from llama.vocabulary import Vocabulary
except ModuleNotFoundError as error:
    sys.exit(f"This example needs {error.name}: pip install '.[examples]'")

__all__ = ["MODEL", "Llama", "ModelFile", "Vocabulary", "default_file", "generate"]


def generate(
    model: Llama, prompt: list[int], temperature: float, seed: int | None
) -> Iterator[int]:
    """The tokens that follow a prompt, until the context is full."""
    if not prompt:
        raise ChatError("the prompt is empty")
    # A conversation's earlier turns are in the cache already.
    pairs = zip(model.tokens, prompt[:-1], strict=False)
    model.forget(sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))
    logits = model.read(prompt[len(model.tokens) :])
    random = np.random.default_rng(seed)
    while True:
        # With Gumbel's noise, the largest is a draw from softmax(logits / temperature).
        scores = logits + random.gumbel(0, temperature, len(logits)) if temperature else logits
        token = int(scores.argmax())
        if not np.isfinite(logits[token]):
            raise ChatError("the model's logits are not finite, so its weights may be damaged")
        yield token
        if len(model.tokens) == model.sizes.context:
            return
        logits = model.read([token])


def reply(model: Llama, vocabulary: Vocabulary, text: str, options: argparse.Namespace) -> str:
    """Prints the reply to a text as it comes, and returns it."""
    prompt = vocabulary.encode(text)
    # The decoder holds back a character's first bytes until the rest have come.
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    answer = ""
    times = [time.perf_counter()]
    tokens = generate(model, prompt, options.temperature, options.seed)
    ending = ""
    for token in itertools.islice(tokens, options.max_tokens):
        times.append(time.perf_counter())
        if vocabulary.ends_reply(token):
            break
        piece = decoder.decode(vocabulary.spell(token))
        print(piece, end="", flush=True)
        answer += piece
    else:
        full = len(model.tokens) == model.sizes.context
        ending = "; the context is full" if full else "; stopped by --max-tokens"
    print(flush=True)
    pace = f", then {(len(times) - 2) / (times[-1] - times[1]):.0f} a second" if times[2:] else ""
    print(f"[first token in {times[1] - times[0]:.2f} s{pace}{ending}]", file=sys.stderr)
    return answer.strip()


def parse_arguments(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("file", nargs="?", type=Path, help="a .gguf file whose architecture is llama")
    add("-p", "--prompt", help="answer this, and end")
    add("-n", "--max-tokens", type=int, default=512, help="in one reply (%(default)s)")
    add("--system", help="a system message, in place of the template's own")
    add("--raw", action="store_true", help="continue the text as it is, with no chat template")
    add("--temperature", type=float, default=0, help="at 0, the default, the likeliest token wins")
    add("--seed", type=int, help="for the draws at a temperature above 0")
    add("--context", type=int, default=CONTEXT, help="the most tokens to hold (%(default)s)")
    add("--threads", type=int, help="by default, one for each core")
    add("--quantize", type=str.upper, choices=("Q8_0", "Q4_0"), help="the default model's format")
    options = parser.parse_args(arguments)
    least = {"max_tokens": 1, "context": 1, "threads": 1, "seed": 0, "temperature": 0}
    for name, bound in least.items():
        if (value := getattr(options, name)) is not None and not bound <= value < 2**31:
            parser.error(f"--{name.replace('_', '-')} must be from {bound} to 2^31 - 1")
    if options.file and options.quantize:
        parser.error("--quantize is for the default model, and a file has its own formats")
    return options


def read_turns() -> Iterator[str]:
    while True:
        try:
            line = input("> " if sys.stdin.isatty() else "")
        except EOFError:
            return
        if line.strip():
            yield line


def chat(options: argparse.Namespace) -> None:
    if options.threads:
        mf.set_num_threads(options.threads)
    file = ModelFile(options.file or default_file(options.quantize or "Q8_0"))
    model, vocabulary = Llama(file, options.context), Vocabulary(file)
    messages = [{"role": "system", "content": options.system}] if options.system else []
    for turn in read_turns() if options.prompt is None else [options.prompt]:
        messages.append({"role": "user", "content": turn})
        text = turn if options.raw else vocabulary.render(messages)
        messages.append({"role": "assistant", "content": reply(model, vocabulary, text, options)})


def main(arguments: list[str] | None = None) -> int:
    try:
        chat(parse_arguments(arguments))
    except (ChatError, MemoryError) as error:
        print(f"chat.py: {str(error) or 'out of memory'}", file=sys.stderr)
        return 1
    except BrokenPipeError:  # the reader has gone, so the last flush must go elsewhere
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        print()
        return 128 + signal.SIGINT
    return 0


if __name__ == "__main__":
    for stream in (sys.stdin, sys.stdout):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # the locale may lack a reply's letters
    sys.exit(main())
