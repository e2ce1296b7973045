"""PyTorch as a peer of `matfuse bench`."""

import re
import subprocess
import sys

import pytest

from matfuse._bench import race
from matfuse._bench.cases import ACTIVATIONS, DTYPES, Case, Shape


@pytest.mark.parametrize("activation", [None, *ACTIVATIONS])
def test_every_layer_passes_its_check(activation):
    case = Case(Shape(1, 70, 50, 9), "f64", linear=True, activation=activation)
    assert isinstance(race.load("torch", case), race.Turns)


@pytest.mark.parametrize("linear", [False, True])
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_type_that_it_has_passes_its_check(dtype, linear, monkeypatch):
    monkeypatch.setattr(race, "TURN_SECONDS", 0)
    loaded = race.load("torch", Case(Shape(1, 70, 50, 40), dtype, linear, activation=None))
    assert loaded == ("-", "") if dtype in ("u16", "u32", "u64") else isinstance(loaded, race.Turns)


def test_bench_finds_and_times_it():
    command = [sys.executable, "-m", "matfuse", "bench", "3x33x65x17", "--rounds=1"]
    output = subprocess.check_output(command, text=True)
    assert re.search(r"matfuse +numpy +torch", output)
    assert re.search(r"3x33x65x17 +[\d.]+ \w+( +[\d.]+){4}x", output)
