"""examples/minilm.py, on the real model. The first run downloads it."""

import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

SCRIPT = Path(__file__).parents[2] / "examples/minilm.py"


@pytest.fixture(scope="module")
def minilm():
    specification = importlib.util.spec_from_file_location("minilm", SCRIPT)
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return module


@pytest.fixture(scope="module")
def folder(minilm):
    return minilm.download()


def test_it_ranks_the_users_sentences():
    sentences = ["The train is late.", "Knead the dough, then put it in the oven.", "Stocks fell."]
    command = [sys.executable, SCRIPT, "How do I bake bread?", *sentences]
    output = subprocess.check_output(command, text=True)
    ranking = re.findall(r"^ +(-?\d\.\d{3})  (.*)$", output, re.MULTILINE)
    assert ranking[0][1] == sentences[1]
    assert sorted(sentence for _, sentence in ranking) == sorted(sentences)
    assert re.search(r"^matfuse +[\d.]+ ms\nPyTorch +[\d.]+ ms$", output, re.MULTILINE)
    assert "The embeddings match" in output


def test_every_token_matches_transformers(minilm, folder, capsys):
    odd = ["", "Grüße aus Köln, 東京", "far too long " * 200]
    batches = minilm.tokenize(folder, [*minilm.SENTENCES * 7, *odd])
    assert [len(batch.ids) for batch in batches] == [32, 6]
    assert batches[1].ids.shape[1] == 256
    assert capsys.readouterr().err.count("Only 256 tokens count") == 1
    ours, theirs = minilm.Bert(folder), minilm.load_reference(folder)
    for batch in batches:
        tokens = batch.mask == 1
        np.testing.assert_allclose(ours(batch)[tokens], theirs(batch)[tokens], rtol=0, atol=1e-4)


def test_padding_does_not_change_an_embedding(minilm, folder):
    model = minilm.Bert(folder)
    alone = minilm.embed(model, minilm.tokenize(folder, ["A cat."]))
    padded = minilm.embed(model, minilm.tokenize(folder, ["A cat.", minilm.QUERY]))
    np.testing.assert_allclose(padded[0], alone[0], rtol=0, atol=1e-6)
    np.testing.assert_allclose(np.linalg.norm(padded, axis=1), 1, rtol=1e-6)


def test_a_mismatch_fails_the_run(minilm, monkeypatch, capsys):
    right = minilm.mf.softmax
    monkeypatch.setattr(minilm.mf, "softmax", lambda x, dim, out: right(x * 1.01, dim, out=out))
    assert minilm.main([]) == 1
    assert "DO NOT match" in capsys.readouterr().out


def test_int8_keeps_the_embeddings_close(minilm, capsys):
    assert minilm.main(["--quantize", "int8", "--quantize-input", "int8"]) == 0
    cosine = re.search(r"least cosine .* is ([\d.]+)$", capsys.readouterr().out)[1]
    assert 0.997 < float(cosine) < 1


def test_a_file_from_windows_is_read(minilm, tmp_path):
    path = tmp_path / "sentences.txt"
    path.write_bytes("\ufeffCafé one \r\n\r\nTwo".encode())
    options = minilm.parse_arguments(["query", "--file", str(path), "Zero"])
    assert options.sentences == ["Zero", "Café one", "Two"]


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "No such file"), (b"\n", "at least one sentence"), (b"caf\xe9", "is not UTF-8")],
)
def test_a_bad_file_is_explained(minilm, content, message, tmp_path, capsys):
    path = tmp_path / "sentences.txt"
    if content:
        path.write_bytes(content)
    with pytest.raises(SystemExit, match=r"^2$"):
        minilm.parse_arguments(["query", "--file", str(path)])
    assert message in capsys.readouterr().err
