"""The manual's snippets that need PyTorch. tests/install/test_manual.py has the others."""

import argparse
import os
import re
import runpy
import subprocess
import sys
from unittest import mock

import pytest
import torch
from torch.distributed.run import parse_args as parse_torchrun

import checkpoints
import snippets
from snippets import ROOT, commands

PAGES = snippets.python_pages(with_torch=True)


class ParsedError(Exception):
    """Stops a script before its work."""


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A folder with the files that the manual takes its reader to have."""
    checkpoints.write_gptq(checkpoints.llama(), tmp_path / "my-gptq-model")
    monkeypatch.chdir(tmp_path)


def run_watched(blocks, names):
    """Gives the names of the ranges that matfuse's work left in the profiler, on any thread."""
    ranges = set()
    every_thread = torch.profiler._ExperimentalConfig(profile_all_threads=True)
    for block in blocks:
        if re.search(r"explain\(|profile", block.code):  # and profilers do not nest
            snippets.run_python([block], names)
            continue
        with torch.autograd.profiler.profile(experimental_config=every_thread) as profile:
            snippets.run_python([block], names)
        ranges |= {event.name() for event in profile.kineto_results.events()}
    return {name for name in ranges if name.startswith("matfuse::")}


@pytest.mark.usefixtures("home")
@pytest.mark.parametrize("page", PAGES)
def test_python(record, page):
    with torch.enable_grad():
        ranges = run_watched(PAGES[page], {"__name__": "manual"})
    assert ranges or record.runs
    assert not record.fallbacks


@pytest.mark.parametrize("command", commands("python"), ids=str)
def test_a_python_command(command):
    subprocess.run([sys.executable, *command.words[1:]], check=True)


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
