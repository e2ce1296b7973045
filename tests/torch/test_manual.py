"""The manual's snippets that need PyTorch. tests/install/test_manual.py has the others."""

import argparse
import collections
import contextlib
import dataclasses
import http.client
import json
import os
import re
import runpy
import shutil
import sys
import types
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import peft
import pytest
import sentence_transformers
import torch
import transformers
from torch.distributed.run import parse_args as parse_torchrun

import checkpoints
import matfuse.torch
import snippets
from snippets import ROOT, commands

PAGES = snippets.python_pages(with_torch=True)
# Those after the opening are programs of their own, and each has a test.
OPENING = PAGES["docs/pytorch.md"]
PAGES["docs/pytorch.md"] = [block for block in OPENING if block.heading == "Did matfuse run?"]
RECIPES = {block.heading: block for block in OPENING if block not in PAGES["docs/pytorch.md"]}
SPEECH = ROOT / "tests" / "torch" / "data" / "speech.wav"  # spoken by the synthesiser Flite


class ParsedError(Exception):
    """Stops a script before its work."""


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A folder with the files that the manual's reader has. What a program sets is undone."""
    checkpoints.write_gptq(checkpoints.llama(), tmp_path / "my-gptq-model")
    shutil.copy(SPEECH, tmp_path)
    monkeypatch.chdir(tmp_path)
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)
    matfuse.torch.disable()


@contextlib.contextmanager
def counting_work():
    """Counts the ranges that matfuse leaves in the profiler, on any thread."""
    work = collections.Counter()
    every_thread = torch.profiler._ExperimentalConfig(profile_all_threads=True)
    with torch.autograd.profiler.profile(experimental_config=every_thread) as profile:
        yield work
    names = (event.name() for event in profile.kineto_results.events())
    work.update(name for name in names if name.startswith("matfuse::"))


@pytest.mark.usefixtures("home")
@pytest.mark.parametrize("page", PAGES)
def test_python(record, page):
    names, has_run = {"__name__": "manual"}, False
    for block in PAGES[page]:
        with torch.enable_grad():
            if re.search(r"explain\(|profile", block.code):  # and profilers do not nest
                snippets.run_python([block], names)
                has_run |= "of matfuse" in block.output
            else:
                with counting_work() as work:
                    snippets.run_python([block], names)
                has_run |= bool(work)
    assert has_run or record.runs
    assert not record.fallbacks


def run_recipe(heading, edit=str):
    """Gives the program's names, and the work that matfuse did in it."""
    names = {"__name__": "manual"}
    recipe = dataclasses.replace(RECIPES[heading], code=edit(RECIPES[heading].code))
    with counting_work() as work:
        snippets.run_python([recipe], names)
    return types.SimpleNamespace(**names), work


def embed_in_float32(texts):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    return sentence_transformers.SentenceTransformer(name, device="cpu").encode(texts)


def assert_near(embeddings, texts):
    cosines = (np.array(embeddings) * embed_in_float32(texts)).sum(1)
    assert 0.995 < cosines.min() < 0.99999


@pytest.mark.usefixtures("home")
class TestRecipes:
    def test_none_is_left_out(self):
        assert len(RECIPES) == len([name for name in dir(self) if name.startswith("test_")]) - 1

    def test_sentence_transformers(self):
        made, work = run_recipe("sentence-transformers")
        assert work["matfuse::linear"] >= 6 * 6
        assert_near(made.embeddings, made.texts)

    def test_generate(self):
        made, work = run_recipe("generate")
        assert work["matfuse::linear"] >= 8 * 30 * 7
        assert made.answer.startswith("The capital of France is Paris")

    def test_whisper(self):
        made, work = run_recipe("Whisper")
        assert work["matfuse::linear"] >= 4 * 6
        assert work["matfuse::_scaled_dot_product_flash_attention_for_cpu"] >= 4
        assert made.text.strip() == "The weather is fine today."

    @pytest.mark.parametrize("bf16", [False, True])
    def test_trainer(self, bf16):
        made, work = run_recipe(
            "Trainer", lambda code: code.replace("use_cpu", f"{bf16=}, use_cpu")
        )
        assert made.arguments.bf16 == bf16
        # Only the backward pass calls mm. In bf16, some CPUs leave all but the head's to PyTorch.
        assert work["matfuse::mm"] >= 12 * (1 if bf16 else 6 * 6)
        scores = torch.tensor(made.trainer.predict(made.examples).predictions).softmax(1)
        assert scores[range(4), list(made.reviews.values())].min() > 0.6

    def test_lora(self):
        made, work = run_recipe("LoRA")
        assert work["matfuse::linear"] >= 8 * 30 * 7
        assert work["matfuse::mm"] >= 8 * 30 * 7
        original = transformers.AutoModelForCausalLM.from_pretrained(made.name, dtype=torch.float32)
        merged = peft.PeftModel.from_pretrained(original, "adapter").merge_and_unload()
        prompt = made.tokenizer("Our office cat is called", return_tensors="pt")
        for model in (made.model.eval(), merged):
            tokens = model.generate(**prompt, max_new_tokens=3)
            assert "called Biscuit" in made.tokenizer.decode(tokens[0])

    def test_server(self):
        def ask(text):
            with contextlib.closing(
                http.client.HTTPConnection(*made.server.server_address)
            ) as line:
                line.request("POST", "/", text.encode())
                with line.getresponse() as response:
                    return json.load(response)

        made, _ = run_recipe("A threaded server")
        texts = [f"There are {count} cats in the café." + " Yes." * count for count in range(16)]
        with made.server, ThreadPoolExecutor(4) as clients:
            try:
                replies = list(clients.map(ask, texts))
            finally:
                made.server.shutdown()
        assert_near(replies, texts)
        with counting_work() as work:
            assert replies == [made.model.encode(text).tolist() for text in texts]
        assert work["matfuse::linear"] >= 16 * 6 * 6


@pytest.mark.parametrize("command", commands("torchrun"), ids=str)
def test_torchrun_takes_the_options(command):
    assert (ROOT / parse_torchrun(command.words[1:]).training_script).is_file()


@pytest.mark.parametrize("command", commands("script"), ids=str)
def test_a_script_takes_the_options(command, monkeypatch):
    interpreted = command.words[0].endswith("/python")
    name, *arguments = command.words[interpreted:]
    assert os.access(ROOT / name, os.R_OK if interpreted else os.X_OK)
    if not arguments:
        return

    def stop_after(parse):
        def stop(parser, *rest):
            parse(parser, *rest)
            raise ParsedError

        return stop

    for method in ("parse_args", "parse_intermixed_args"):
        parse = getattr(argparse.ArgumentParser, method)
        monkeypatch.setattr(argparse.ArgumentParser, method, stop_after(parse))
    monkeypatch.setattr(sys, "argv", [name, *arguments])
    monkeypatch.syspath_prepend((ROOT / name).parent)
    with mock.patch.dict(os.environ), pytest.raises(ParsedError):
        runpy.run_path(str(ROOT / name), run_name="__main__")
