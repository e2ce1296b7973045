"""`matfuse explain` and `matfuse run`."""

import os
import stat
from pathlib import Path

import numpy as np
import pytest

import matfuse as mf
from matfuse import _cli as cli
from paddle_files import IDS, Pdmodel, Pir, expected, small_pir
from reference import assert_same, normal

OUTPUTS = "-o a.npy -o b"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small_pir().save(tmp_path / "model")
    np.save("ids.npy", IDS)


def command(line):
    try:
        return cli.main(line.split())
    except SystemExit as stop:
        return stop.code


def contents():
    return {path.name: path.is_file() and path.read_bytes() for path in Path().iterdir()}


def test_explain_prints_text_or_a_drawing(capsys):
    assert command("explain model") == 0
    assert "fused: packed weight, bias" in capsys.readouterr().out
    assert command("explain . --graphviz") == 0
    assert capsys.readouterr().out.startswith("digraph")


@pytest.mark.parametrize("ids", [IDS, np.asfortranarray(IDS), IDS.astype(">i8")])
def test_run_writes_each_output(capsys, ids):
    np.save("x=1.npy", ids)
    before = set(contents())
    assert command(f"run model x=1.npy {OUTPUTS}") == 0
    assert capsys.readouterr().out == "a.npy: float32 [3, 40]\nb: float32 [3, 8]\n"
    assert set(contents()) == before | {"a.npy", "b"}
    for name, reference in zip(("a.npy", "b"), expected(IDS), strict=True):
        np.testing.assert_allclose(np.load(name), reference, 1e-5, 1e-5)


def test_named_inputs_may_come_in_any_order():
    p = Pdmodel()
    y = p.add("elementwise_sub", {"X": p.input("x", [1]), "Y": p.input("out", [1])})
    p.output(p.add("cast", {"X": y}, out_dtype=22)).save(Path("difference"))
    np.save("five.npy", np.float32([5]))
    np.save("two.npy", np.float32([2]))
    for inputs in ("five.npy two.npy", "out=two.npy x=five.npy", "two.npy x=five.npy"):
        assert command(f"run difference {inputs} -o y.npy") == 0
        assert np.load("y.npy").tolist() == [3]


@pytest.mark.parametrize(
    "line",
    [
        f"model --quantize int8 ids.npy {OUTPUTS}",
        "--quantize int8 model -o a.npy ids.npy -o b",
        f"model --quantize int8 {OUTPUTS} -- -ids.npy",
    ],
)
def test_options_may_come_between_the_other_arguments(line):
    np.save("-ids.npy", IDS)
    assert command(f"run {line}") == 0
    assert 1e-4 < np.abs(np.load("a.npy") - expected(IDS)[0]).max() < 0.1


def test_a_tied_table_is_quantised_as_the_options_say():
    table, ids = normal(24, 128), np.array([[3, 23, 0]])
    p = Pdmodel()
    shared = p.parameter("e", table)
    x = p.add("lookup_table_v2", {"Ids": p.input("ids", [-1, -1], "int64"), "W": shared})
    p.output(p.add("matmul_v2", {"X": x, "Y": shared}, trans_y=True)).save(Path("tied"))
    np.save("three.npy", ids)
    for flags, options in {
        "": {"quantize": "int8"},
        "--quantize-input int8": {"quantize": "int8", "quantize_input": "int8"},
        "--quantize-embeddings int4 --group-size 128": {"quantize": "int4", "group_size": 128},
    }.items():
        assert command(f"run tied three.npy -o y.npy --quantize int4 {flags}") == 0
        assert_same(np.load("y.npy"), mf.linear(table[ids], mf.pack(table, **options)))


def test_an_unknown_option_before_the_command_is_named(capsys):
    assert command("--verbose explain model") == 2
    assert capsys.readouterr().err.endswith("unrecognized arguments: --verbose\n")


@pytest.mark.parametrize("mode", [0o600, 0o666])
def test_an_output_keeps_its_mode_its_owner_and_its_symbolic_link(mode):
    target = Path("a.npy")
    target.touch()
    target.chmod(mode)
    owner = (1, 2) if os.geteuid() == 0 else (os.geteuid(), os.getgid())
    os.chown(target, *owner)
    Path("link").symlink_to(target)
    assert command("run model ids.npy -o link -o b") == 0
    status = target.stat()
    assert (stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid) == (mode, *owner)
    assert np.load(target).shape == (3, 40)


@pytest.mark.parametrize(
    ("model", "removed", "cause"),
    [
        (".", "model.pdiparams", "model.pdiparams: it is missing"),
        ("model", "model.pdiparams", "model.pdiparams: it is missing"),
        (".", "model.json", ".: no Paddle model is there: the folder has no .json or .pdmodel"),
        ("model.pdiparams", "model.json", "have no model.json or model.pdmodel beside them"),
        ("model.onnx", "ids.npy", "model.onnx: no Paddle model is there: this file is of another"),
        ("pipe.json", "ids.npy", "pipe.json: no Paddle model is there: it is a pipe"),
    ],
)
def test_what_a_model_lacks_is_named(capsys, model, removed, cause):
    Path("model.onnx").write_bytes(b"\x08\x07")
    Path("tokenizer.json").write_text("{}")
    os.mkfifo("pipe.json")
    Path(removed).unlink()
    assert command(f"explain {model}") == 1
    assert cause in capsys.readouterr().err


def test_a_model_with_no_parameters_is_found_in_its_folder():
    Path("other").mkdir()
    p = Pir()
    path = p.output(p.add("1.relu", [p.input("x", [-1])])).save(Path("other/relu"))
    path.with_suffix(".pdiparams").unlink()
    for values in ([], [2]):
        np.save("x.npy", np.float32(values))
        assert command("run other x.npy -o y.npy") == 0
        assert np.load("y.npy").tolist() == values


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (f"nothing ids.npy {OUTPUTS}", 1, "nothing: no Paddle model is there"),
        (f"model missing.npy {OUTPUTS}", 1, "missing.npy: No such file"),
        (f"model pipe {OUTPUTS}", 1, "pipe: it is a pipe"),
        (f"model . {OUTPUTS}", 1, ".: it is a folder"),
        (f"model header.npy {OUTPUTS}", 1, "header.npy: not a whole .npy file"),
        (f"model pickled.npy {OUTPUTS}", 1, "pickled.npy: not a whole .npy file"),
        (f"model short.npy {OUTPUTS}", 1, "short.npy: not a whole .npy file"),
        (f"model model.json {OUTPUTS}", 1, "model.json: not a whole .npy file"),
        (f"model reals.npy {OUTPUTS}", 1, "reals.npy: it has float32 [3, 5], but the model takes"),
        (f"model row.npy {OUTPUTS}", 1, "row.npy: it has int64 [5], but the model takes ids"),
        (f"model large.npy {OUTPUTS}", 1, "gather"),
        (f"model {OUTPUTS}", 2, "the model takes ids (int64 [None, None])"),
        (f"model x=ids.npy {OUTPUTS}", 2, "x is no input"),
        (f"model ids=ids.npy ids=ids.npy {OUTPUTS}", 2, "ids is given twice"),
        ("model ids.npy -o a.npy", 2, "the model has 2 output(s)"),
        ("model ids.npy -o a.npy -o ./a.npy", 2, "given twice"),
        ("model ids.npy -o a.npy -o no/b.npy", 2, "no/b.npy is not a plain file"),
        ("model ids.npy -o a.npy -o .", 2, "is not a plain file"),
    ],
)
def test_a_refused_run_writes_nothing(capsys, arguments, status, cause):
    np.save("pickled.npy", IDS.astype(object))
    np.save("reals.npy", IDS.astype(np.float32))
    np.save("large.npy", IDS + 100)
    np.save("row.npy", IDS[0])
    os.mkfifo("pipe")
    Path("header.npy").write_bytes(Path("ids.npy").read_bytes().replace(b"}", b" ", 1))
    Path("short.npy").write_bytes(Path("ids.npy").read_bytes()[:-1])
    Path("a.npy").write_text("earlier")
    before = contents()
    assert command(f"run {arguments}") == status
    assert cause in capsys.readouterr().err
    assert contents() == before


def test_a_failed_write_leaves_every_output_as_it_was(capsys, monkeypatch):
    save = np.save

    def save_one(path, array, **options):
        save(path, array, **options)
        if array.shape == (3, 8):
            raise OSError("No space left on device")

    monkeypatch.setattr(np, "save", save_one)
    Path("a.npy").write_text("earlier")
    before = contents()
    assert command(f"run model ids.npy {OUTPUTS}") == 1
    assert "/b: No space left" in capsys.readouterr().err
    assert contents() == before
