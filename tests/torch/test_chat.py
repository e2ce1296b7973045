"""examples/chat.py, on the real model. The first run downloads it."""

import importlib
import os
import subprocess
import sys
from pathlib import Path

import pytest
import transformers
from huggingface_hub.constants import HF_HOME

SCRIPT = Path(__file__).parents[2] / "examples/chat.py"


@pytest.fixture(scope="module")
def conversation(tmp_path_factory):
    """Two turns with the default model, and the file that was made of it."""
    folder = tmp_path_factory.mktemp("chat")
    environment = {**os.environ, "XDG_CACHE_HOME": folder, "HF_HOME": HF_HOME}
    turns = "What is the capital of France?\nAnd of Italy?\n"
    command = [sys.executable, SCRIPT, "--max-tokens", "12"]
    output = subprocess.check_output(command, input=turns, text=True, env=environment)
    (path,) = folder.glob("matfuse/*")
    return output, path


def test_it_answers(conversation):
    assert "Rome" in conversation[0].partition("Paris")[2]


def test_its_tokens_are_those_of_transformers(conversation, monkeypatch):
    monkeypatch.syspath_prepend(SCRIPT.parent)
    chat = importlib.import_module("chat")
    vocabulary = chat.Vocabulary(chat.ModelFile(conversation[1]))
    theirs = transformers.AutoTokenizer.from_pretrained(chat.MODEL)
    messages = [{"role": "user", "content": f"Grüße aus 東京 🙂 it's 2024\n{SCRIPT.read_text()}"}]
    text = vocabulary.render(messages)
    assert text == theirs.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
    tokens = vocabulary.encode(text)
    assert tokens == theirs.encode(text, verbose=False)
    assert b"".join(map(vocabulary.spell, tokens)).decode() == text
