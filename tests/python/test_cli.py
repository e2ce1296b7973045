"""The `matfuse` command, run as a user runs it."""

import dataclasses
import os
import pty
import re
import subprocess
import sys
import sysconfig
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pytest

import matfuse as mf
from matfuse import _cli as cli
from matfuse._bench import libraries, race, report
from matfuse._bench.cases import (
    ACTIVATIONS,
    DTYPES,
    LOWEST_CODES,
    QUANTIZABLE,
    Case,
    Shape,
    is_right,
    make_operands,
)

COMMAND = Path(sysconfig.get_path("scripts"), "matfuse")
QUICK = ("--peer", "numpy", "--rounds", "2")
SMALL = Case(Shape(1, 70, 50, 9), "f32", linear=False, activation=None)


def run(*command, **environment):
    result = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, check=False
    )
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def row(output, shape):
    (line,) = (line for line in output.splitlines() if line.split()[:1] == [shape])
    return line.split()[1:]


def test_info_describes_the_machine():
    lines = dict(line.split(maxsplit=1) for line in run(COMMAND, "info").splitlines())
    assert lines["CPU"] == mf.info().cpu
    assert lines["kernels"] == mf.info().kernels
    assert f"{len(os.sched_getaffinity(0))} CPUs" in lines["threads"]


def test_info_shows_each_kind_of_core(monkeypatch, capsys):
    kinds = (
        mf.CoreKind(8, 1.0, 48 << 10, 1280 << 10, 30 << 20, l2_cores=1),
        mf.CoreKind(4, 378 / 1024, 32 << 10, 2 << 20, 0, l2_cores=4),
        mf.CoreKind(1, 0.25, 0, 0, 0, l2_cores=1),
    )
    sizes = {"l1_bytes": 32 << 10, "l2_bytes": 512 << 10}
    hybrid = dataclasses.replace(mf.info(), cores=13, last_caches=2, nodes=1, kinds=kinds, **sizes)
    monkeypatch.setattr(mf, "info", lambda: hybrid)
    assert cli.main(["info"]) == 0
    assert capsys.readouterr().out.splitlines()[3:8] == [
        "cores     13 physical, on 2 last-level caches, in 1 NUMA node",
        "kind      8 cores at speed 1.00: L1 48 KiB, L2 1.25 MiB, L3 30 MiB",
        "kind      4 cores at speed 0.37: L1 32 KiB, L2 2 MiB for every 4 cores",
        "kind      1 core at speed 0.25: caches unknown",
        "caches    L1 32 KiB, L2 512 KiB for a thread",
    ]


def test_info_follows_the_environment():
    environment = {"MATFUSE_ISA": "portable", "MATFUSE_NUM_THREADS": "3"}
    output = run(sys.executable, "-m", "matfuse", "info", **environment)
    assert re.search(r"^kernels +portable$", output, re.MULTILINE)
    assert re.search(r"^threads +3 ", output, re.MULTILINE)


def test_bench_prints_a_row_for_each_shape():
    output = run(COMMAND, "bench", "33x65x17", "5X8X9X10", "--dtype=f64", "--threads=1", *QUICK)
    assert "a @ b in f64" in output
    assert "1 thread(s)" in output
    for shape in ("33x65x17", "5x8x9x10"):
        assert re.fullmatch(r"[\d.]+ [num]?s [\d.]+ [\d.]+ [\d.]+x", " ".join(row(output, shape)))


def test_bench_marks_what_a_peer_cannot_do():
    options = ("--activation=gelu", "--dtype=bf16", "--quantize=int4", "--quantize-input=int8")
    output = run(sys.executable, "-m", "matfuse", "bench", "8x9x7", *options, *QUICK)
    assert "gelu(x @ w.T + bias) in bf16, w packed by matfuse as int4, x rounded to int8" in output
    assert row(output, "8x9x7")[-2:] == ["-", "-"]


def test_bench_shows_its_progress_on_a_terminal():
    ours, theirs = pty.openpty()
    environment = {"PATH": os.environ["PATH"], "TERM": "xterm"}
    command = [COMMAND, "bench", "8x9x7", *QUICK]
    shown = b""
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=theirs):
        os.close(theirs)
        with suppress(OSError):  # how a terminal reports that its other end has closed
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert b"8x9x7" in shown
    assert b"100%" in shown


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "required: {info,bench,explain,run}"),
        ("time", "invalid choice: 'time'"),
        ("bench", "required: SHAPE"),
        ("bench 64x64", "'64x64' is not a shape: write MxNxK"),
        ("bench 8,8,8", "'8,8,8' is not a shape"),
        ("bench 2x2x2x2x2", "'2x2x2x2x2' is not a shape"),
        ("bench 8x0x8", "in '8x0x8', '0' is not a whole number of 1 or more"),
        ("bench 8x1.5x8", "'1.5' is not a whole number"),
        ("bench 8x8x", "'' is not a whole number"),
        ("bench 8x8x8 --dtype float", "invalid choice: 'float'"),
        ("bench 8x8x8 --activation erf", "invalid choice: 'erf'"),
        ("bench 8x8x8 --quantize int2", "invalid choice: 'int2'"),
        ("bench 8x8x8 --quantize int4 --dtype i8", "--quantize needs a --dtype of f32, f64"),
        ("bench 8x8x8 --quantize-input int8", "--quantize-input needs --quantize int8 or"),
        ("explain m --quantize bf16 --quantize-input int8", "--quantize-input needs --quantize"),
        ("bench 8x8x8 --activation relu --dtype c64", "--activation needs a real"),
        ("bench 8x8x8 --rounds 0", "--rounds: '0' is not a whole number"),
        ("bench 8x8x8 --threads 100000", "--threads is 100000, but there are"),
        ("bench 4x8x16x32 --linear", "write 32x16x32 for 4x8x16x32"),
        ("bench 8x8x8 99999999x99999999x1", "99999999x99999999x1 needs"),
    ],
)
def test_bad_arguments_are_named(arguments, message, capsys):
    with pytest.raises(SystemExit, match=r"^2$"):
        cli.main(arguments.split())
    assert message in capsys.readouterr().err


def test_a_missing_peer_is_left_out_unless_it_was_asked_for(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert cli.choose_libraries(None) == ["matfuse", "numpy"]
    with pytest.raises(SystemExit, match=r"^2$"):
        cli.main(["bench", "8x8x8", "--peer", "torch"])
    assert "the peer torch is not installed" in capsys.readouterr().err


@pytest.fixture
def short_turns(monkeypatch):
    monkeypatch.setattr(race, "TURN_SECONDS", 0)


@pytest.mark.usefixtures("short_turns")
@pytest.mark.parametrize("library", ["matfuse", "numpy"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_type_passes_its_check(library, dtype):
    plain = Case(Shape(2, 70, 50, 300), dtype, linear=False, activation=None)
    layer = Case(Shape(1, 70, 50, 300), dtype, linear=True, activation=None)
    quantized = [layer._replace(quantize=name) for name in LOWEST_CODES if dtype in QUANTIZABLE]
    rounded = [
        case._replace(quantize_input="int8") for case in quantized if case.quantize != "bf16"
    ]
    for case in [plain, layer, *quantized, *rounded]:
        assert isinstance(race.load(library, case), race.Turns), case


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("spoil", ["unwritten", "wrong"])
def test_the_check_of_every_type_can_fail(dtype, spoil):
    case = SMALL._replace(dtype=dtype)
    operands = make_operands(case)
    blank = operands.out[1, 1]
    mf.mm(operands.a, operands.b, out=operands.out)
    assert is_right(case, operands)
    if spoil == "unwritten":
        operands.out[1, 1] = blank
    else:
        operands.out[0] += operands.out.dtype.type(2 if case.is_integer() else 0.25)
    assert not is_right(case, operands)


@pytest.mark.usefixtures("short_turns")
@pytest.mark.parametrize("dtype", ["f32", "f64", "bf16", "f16", "f8_e4m3fn"])
@pytest.mark.parametrize("activation", [None, *ACTIVATIONS])
def test_every_layer_passes_its_check(dtype, activation):
    case = Case(SMALL.shape, dtype, linear=True, activation=activation)
    assert isinstance(race.load("matfuse", case), race.Turns)
    assert isinstance(
        race.load("numpy", case), race.Untimed if activation == "gelu" else race.Turns
    )


@pytest.mark.parametrize(("index", "change"), [((-1, -1), 1e-3), ((1, 1), np.nan)])
def test_a_wrong_result_is_not_timed(index, change, monkeypatch):
    def faulty(case, operands):
        def call():
            np.matmul(operands.a, operands.b, out=operands.out)[index] += change

        return call

    monkeypatch.setitem(libraries.LIBRARIES, "numpy", faulty)
    assert race.load("numpy", SMALL).word == "wrong"


def test_a_process_that_dies_is_reported(monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())
    with closing(race.Runner("numpy", threads=1)) as runner:
        runner.process.kill()
        results = race.race(SMALL, [runner], rounds=2, after_round=lambda: None)
    assert results == {"numpy": ("crash", "its process ended with status -9")}


def test_the_table_compares_with_the_fastest_peer(capsys):
    case = SMALL._replace(shape=Shape(2, 100, 100, 100))
    assert report.report([(case, {"matfuse": 5e-5, "numpy": 2e-4, "torch": 1e-4})], "")
    cells = row(capsys.readouterr().out, "2x100x100x100")
    assert cells == ["50.00", "us", "80.0", "20.0", "40.0", "2.00x"]


def test_our_failure_is_explained_and_fails_the_command(capsys):
    results = {"matfuse": race.Untimed("error", "no [memory]"), "numpy": 1e-6}
    assert not report.report([(SMALL, results)], "")
    output = capsys.readouterr()
    assert row(output.out, "70x50x9") == ["-", "error", "63.0", "-"]
    assert output.err == "matfuse failed on 70x50x9: no [memory]\n"
