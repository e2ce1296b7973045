"""`matfuse explain` and `matfuse run`."""

from pathlib import Path

import numpy as np
import pytest

from matfuse import _cli as cli
from paddle_files import IDS, Pdmodel, expected, small_pir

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
    ("arguments", "status", "cause"),
    [
        (f"nothing ids.npy {OUTPUTS}", 1, "nothing: no Paddle model is there"),
        (f"model missing.npy {OUTPUTS}", 1, "missing.npy"),
        (f"model pickled.npy {OUTPUTS}", 1, "pickled.npy: not a whole .npy file"),
        (f"model short.npy {OUTPUTS}", 1, "short.npy: not a whole .npy file"),
        (f"model model.json {OUTPUTS}", 1, "model.json: not a whole .npy file"),
        (f"model reals.npy {OUTPUTS}", 1, "ids"),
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
    assert "No space left" in capsys.readouterr().err
    assert contents() == before
