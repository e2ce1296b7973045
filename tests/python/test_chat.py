"""examples/chat.py, on tiny random models. tests/torch has its tests on the real one."""

import io
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest
from tokenizers import pre_tokenizers

SCRIPT = Path(__file__).parents[2] / "examples/chat.py"
sys.path.insert(0, str(SCRIPT.parent))
import chat  # noqa: E402
from llama.model import BATCH  # noqa: E402

Format, Type = gguf.GGMLQuantizationType, gguf.TokenType
WIDTH, INNER, HEADS, KEY_HEADS, HEAD, LAYERS = 256, 512, 6, 2, 32, 2
SETTINGS = {
    "llama.block_count": LAYERS,
    "llama.context_length": 400,
    "llama.embedding_length": WIDTH,
    "llama.feed_forward_length": INNER,
    "llama.attention.head_count": HEADS,
    "llama.attention.head_count_kv": KEY_HEADS,
    "llama.attention.key_length": HEAD,
    "llama.attention.layer_norm_rms_epsilon": 2.0**-6,
    "llama.rope.freq_base": 500.0,
    "tokenizer.chat_template": "{{ bos_token }}{% for m in messages %}"
    "{{ m.role[0] }}:{{ m.content }}{{ eos_token }}{% endfor %}a:",
}

SPECIAL = ["<unk>", "<s>", "</s>"]
MERGES = ["1 2", "12 3", "123 4", "Ġ t", "h e", "Ġt he"]
ALPHABET = sorted(pre_tokenizers.ByteLevel.alphabet())
WORDS = [*SPECIAL, *ALPHABET, *(merge.replace(" ", "") for merge in MERGES), "Ġcat"]
BYTE_LEVEL = {
    "tokenizer.ggml.model": "gpt2",
    "tokenizer.ggml.pre": "smollm",
    "tokenizer.ggml.tokens": WORDS,
    "tokenizer.ggml.token_type": [
        int(Type.CONTROL if w in SPECIAL else Type.NORMAL) for w in WORDS
    ],
    "tokenizer.ggml.merges": MERGES,
}
SCORES = {"ab": -2.0, "bc": -1.0, "▁a": -3.0, "▁": -9.0, "a": -9.0, "b": -9.0, "c": -9.0}
SENTENCEPIECE = {
    "tokenizer.ggml.model": "llama",
    "tokenizer.ggml.pre": "default",
    "tokenizer.ggml.tokens": [*SPECIAL, *(f"<0x{byte:02X}>" for byte in range(256)), *SCORES],
    "tokenizer.ggml.token_type": [2, 3, 3] + [int(Type.BYTE)] * 256 + [1] * len(SCORES),
    "tokenizer.ggml.scores": [0.0] * 259 + list(SCORES.values()),
    "tokenizer.ggml.merges": None,
}

SHAPES = {
    "attn_norm": (WIDTH,),
    "attn_q": (HEADS * HEAD, WIDTH),
    "attn_k": (KEY_HEADS * HEAD, WIDTH),
    "attn_v": (KEY_HEADS * HEAD, WIDTH),
    "attn_output": (WIDTH, HEADS * HEAD),
    "ffn_norm": (WIDTH,),
    "ffn_gate": (INNER, WIDTH),
    "ffn_up": (INNER, WIDTH),
    "ffn_down": (WIDTH, INNER),
}
# As in Q4_K_M, a row that is no multiple of 256 has another format.
MIXTURE = dict.fromkeys(["attn_v", "ffn_down", "token_embd"], "Q6_K") | {"attn_output": "Q5_0"}


def random_tensor(rng, shape, kind):
    """gguf cannot quantise to the K formats, so those are random bytes with small scales."""
    if len(shape) == 1:
        return rng.uniform(0.5, 1.5, shape).astype(np.float32), Format.F32
    if kind not in (Format.Q4_K, Format.Q6_K):
        return gguf.quantize(rng.standard_normal(shape, np.float32) / 16, kind), kind
    blocks = rng.integers(256, size=(shape[0], shape[1] // 256, gguf.GGML_QUANT_SIZES[kind][1]))
    blocks = blocks.astype(np.uint8)
    if kind == Format.Q4_K:
        blocks.view(np.float16)[..., :2] = 2e-4, 1.5e-3
    else:
        blocks.view(np.float16)[..., -1] = 4e-5
    return blocks.reshape(shape[0], -1), kind


def make_tensors(kind="F32", formats=(), extra=()):
    shapes = {"token_embd": (len(WORDS), WIDTH), "output_norm": (WIDTH,), **dict(extra)}
    shapes |= {f"blk.{i}.{name}": shape for i in range(LAYERS) for name, shape in SHAPES.items()}
    rng = np.random.default_rng(0)
    return {
        f"{name}.weight": random_tensor(
            rng, shape, Format[dict(formats).get(name.split(".")[-1], kind)]
        )
        for name, shape in shapes.items()
    }


TENSORS = make_tensors()


@pytest.fixture
def write(tmp_path):
    """Writes a model. A setting or a tensor that is None is left out."""

    def write(settings=(), tensors=TENSORS, architecture="llama"):
        writer = gguf.GGUFWriter(tmp_path / "tiny.gguf", architecture)
        for name, value in (SETTINGS | BYTE_LEVEL | dict(settings)).items():
            if value is not None:
                writer.add_key_value(name, value, gguf.GGUFValueType.get_type(value))
        for name, tensor in tensors.items():
            if tensor is not None:
                writer.add_tensor(name, tensor[0], raw_dtype=tensor[1])
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return tmp_path / "tiny.gguf"

    return write


def reference(tensors, tokens, turned):
    """Every token's logits, in float64."""
    w = {
        name.removesuffix(".weight"): gguf.dequantize(*tensor).astype(np.float64)
        for name, tensor in tensors.items()
    }
    count = len(tokens)
    frequencies = 500.0 ** (-2 * np.arange(turned // 2) / turned) / w.get("rope_freqs", 1)
    turns = np.exp(1j * np.arange(count)[:, None, None] * frequencies)

    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 2**-6) * w[name]

    x = w["token_embd"][tokens]
    for layer in (f"blk.{i}" for i in range(LAYERS)):
        h = norm(x, f"{layer}.attn_norm")
        q, k, v = ((h @ w[f"{layer}.attn_{part}"].T).reshape(count, -1, HEAD) for part in "qkv")
        for heads in (q, k):
            heads.view(complex)[..., : turned // 2] *= turns
        k, v = (each.repeat(HEADS // KEY_HEADS, 1) for each in (k, v))
        weights = np.exp(np.einsum("lhd,shd->hls", q, k) / HEAD**0.5) * np.tri(count)
        mixed = np.einsum("hls,shd->lhd", weights / weights.sum(-1, keepdims=True), v)
        x = x + mixed.reshape(count, -1) @ w[f"{layer}.attn_output"].T
        h = norm(x, f"{layer}.ffn_norm")
        gate, up = h @ w[f"{layer}.ffn_gate"].T, h @ w[f"{layer}.ffn_up"].T
        x = x + (gate / (1 + np.exp(-gate)) * up) @ w[f"{layer}.ffn_down"].T
    return norm(x, "output_norm") @ w.get("output", w["token_embd"]).T


# Floats meet one narrow rounding, of the cache, by 2^-11. Each of the nine products on the way to a
# quantised model's logits also rounds its input, by about 0.6% of its size.
@pytest.mark.parametrize(
    ("kind", "formats", "extra", "turned", "bound"),
    [
        ("F32", {}, {}, HEAD, 1e-3),
        ("F16", {}, {"output": (len(WORDS), WIDTH)}, HEAD // 2, 1e-3),
        ("BF16", {"attn_k": "F32"}, {"rope_freqs": (HEAD // 2,)}, HEAD, 1e-3),
        ("Q8_0", {}, {}, HEAD, 0.04),
        ("Q4_0", {"output": "Q8_0"}, {"output": (len(WORDS), WIDTH)}, HEAD, 0.04),
        ("Q4_K", MIXTURE, {}, HEAD, 0.04),
    ],
)
def test_logits_match_float64(write, kind, formats, extra, turned, bound):
    tensors = make_tensors(kind, formats, extra)
    model = chat.Llama(chat.ModelFile(write({"llama.rope.dimension_count": turned}, tensors)))
    tokens = np.random.default_rng(1).integers(len(WORDS), size=BATCH + 30).tolist()
    expected = reference(tensors, tokens, turned)
    for end in (1, 4, BATCH + 20, BATCH + 21, BATCH + 22, BATCH + 30):
        error = model.read(tokens[len(model.tokens) : end]) - expected[end - 1]
        assert np.linalg.norm(error) < bound * np.linalg.norm(expected[end - 1])


@pytest.mark.parametrize(
    ("settings", "text", "expected"),
    [
        ({}, "12 the cat</s>", "1 2 Ġthe Ġ c a t </s>"),
        ({"tokenizer.ggml.pre": "gpt-2"}, "1234 cat", "1234 Ġ c a t"),
        ({"tokenizer.ggml.pre": "llama-bpe"}, "1234 cat", "<s> 123 4 Ġcat"),
        ({"tokenizer.ggml.pre": "llama-bpe"}, "<s>é", "<s> Ã ©"),
        ({"tokenizer.ggml.add_bos_token": True}, "he", "<s> he"),
        (SENTENCEPIECE, "abc abé", "<s> ▁a bc ▁ ab <0xC3> <0xA9>"),
        (SENTENCEPIECE, "<s>c</s>a\n", "<s> ▁ c </s> ▁a <0x0A>"),
        (SENTENCEPIECE | {"tokenizer.ggml.add_space_prefix": False}, "a a", "<s> a ▁a"),
    ],
)
def test_text_becomes_tokens(write, settings, text, expected):
    vocabulary = chat.Vocabulary(chat.ModelFile(write(settings)))
    assert [vocabulary.tokens[token] for token in vocabulary.encode(text)] == expected.split()


@pytest.mark.parametrize("settings", [BYTE_LEVEL, SENTENCEPIECE], ids=["bytes", "sentencepiece"])
def test_characters_are_streamed_whole(write, monkeypatch, settings):
    class Pieces(list):
        write = list.append

        def flush(self):
            self.append("|")

    def generate(*_):
        yield from vocabulary.tokenizer.encode("é東\t🙂</s>never").ids

    path = write(settings | {"tokenizer.ggml.add_space_prefix": False})
    vocabulary = chat.Vocabulary(chat.ModelFile(path))
    monkeypatch.setattr(chat, "generate", generate)
    monkeypatch.setattr(sys, "stdout", pieces := Pieces())
    assert chat.main([str(path), "--prompt", "a"]) == 0
    assert "".join(pieces) == "|é|||東|\t||||🙂|\n|"


def test_a_conversation_keeps_its_history_and_its_cache(write, monkeypatch):
    texts, counts = [], []
    encode, read = chat.Vocabulary.encode, chat.Llama.read
    monkeypatch.setattr(chat.Vocabulary, "encode", lambda v, x: texts.append(x) or encode(v, x))
    monkeypatch.setattr(chat.Llama, "read", lambda m, x: counts.append(len(x)) or read(m, x))
    monkeypatch.setattr(chat.Vocabulary, "spell", lambda *_: b"y")
    monkeypatch.setattr(sys, "stdin", io.StringIO("x\n\nz\n"))
    assert chat.main([str(write()), "--system", "w", "--max-tokens", "1"]) == 0
    assert texts == ["<s>s:w</s>u:x</s>a:", "<s>s:w</s>u:x</s>a:y</s>u:z</s>a:"]
    assert counts == [11, 8]


def test_a_cache_of_other_tokens_changes_no_answer(write):
    used, fresh = (chat.Llama(chat.ModelFile(write()), context=12) for _ in range(2))
    used.read([5, 6, 7, 8, 9])
    expected = list(chat.generate(fresh, [5, 6, 70, 8], 1, seed=0))
    assert len(expected) == 9  # the last has no need of the cache
    for _ in range(2):
        assert list(chat.generate(used, [5, 6, 70, 8], 1, seed=0)) == expected
    assert list(chat.generate(used, [5, 6, 70, 8], 1, seed=1)) != expected


def test_the_script_runs_without_pytorch(write):
    command = [sys.executable, "-X", "importtime", SCRIPT, write(), "-p", "the", "-n", "3", "--raw"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout.strip()
    assert "stopped by --max-tokens" in done.stderr
    assert " torch\n" not in done.stderr


@pytest.fixture
def refusal(capsys):
    def refusal(path, *arguments):
        assert chat.main([str(path), "--prompt", "the", *arguments]) == 1
        output = capsys.readouterr()
        assert not output.out
        assert output.err.count("\n") == 1
        return output.err

    return refusal


def test_a_file_that_is_cut_off_is_refused(write, refusal):
    path = write()
    whole = path.read_bytes()
    for size in (4, 20, 100, 1000, 4000, 6000, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:size])
        assert f"{path} is cut off, after {size} bytes" in refusal(path)


def test_other_files_are_refused(write, refusal, tmp_path):
    assert "No such file" in refusal(tmp_path / "none.gguf")
    assert "is not a GGUF file" in refusal(SCRIPT)
    path = write(architecture="qwen2")
    assert "architecture qwen2" in refusal(path)
    path.write_bytes(b"GGUF\x09" + path.read_bytes()[5:])
    assert "version 9" in refusal(path)
    path.write_bytes(b"GGUF\0\0\0\3" + path.read_bytes()[8:])
    assert "big-endian" in refusal(path)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"llama.rope.scaling.type": "yarn"}, "yarn rope scaling"),
        ({"llama.rope.scale_linear": 4.0}, "linear rope scaling"),
        ({"llama.block_count": None}, "no int for llama.block_count"),
        ({"llama.block_count": 1}, "the tensor blk.1.attn_norm.weight"),
        ({"llama.attention.head_count": 0}, "has 0 for llama.attention.head_count"),
        ({"llama.attention.head_count_kv": 4}, "6 heads for 4"),
        ({"llama.feed_forward_length": 64}, "blk.0.ffn_gate.weight of shape (512, 256)"),
        ({"llama.context_length": 7}, "8 tokens do not fit the context of 7; --context raises it"),
        ({"llama.rope.freq_base": -1.0}, "has -1.0 for llama.rope.freq_base"),
        ({"tokenizer.ggml.merges": [1]}, "no list of str for tokenizer.ggml.merges"),
        ({"tokenizer.ggml.model": "bert"}, "the tokenizer bert"),
        ({"tokenizer.ggml.pre": "falcon"}, "the pre-tokenizer falcon"),
        ({"tokenizer.ggml.merges": ["x yz"]}, "merges of tokens that it lacks"),
        ({"tokenizer.ggml.token_type": [int(Type.BYTE)] * len(WORDS)}, "byte token '<unk>'"),
        ({"tokenizer.ggml.eos_token_id": 999}, "no token 999"),
        ({"tokenizer.chat_template": "{{ raise_exception('no!') }}"}, "template that fails: no!"),
        ({"tokenizer.chat_template": "{{ messages.pop() }}"}, "unsafe"),
    ],
)
def test_settings_that_are_refused(write, refusal, settings, message):
    assert message in refusal(write(settings))


@pytest.mark.parametrize(
    ("name", "tensor", "message"),
    [
        ("blk.1.ffn_up.weight", None, "no tensor blk.1.ffn_up.weight"),
        ("blk.0.attn_q.bias", (np.ones(192, np.float32), None), "the tensor blk.0.attn_q.bias"),
        (
            "blk.0.attn_k.weight",
            (np.ones((64, 84), np.uint8), Format.Q2_K),
            "attn_k.weight in Q2_K",
        ),
        ("output_norm.weight", (np.full(WIDTH, np.nan, np.float32), None), "not finite"),
    ],
)
def test_tensors_that_are_refused(write, refusal, name, tensor, message):
    assert message in refusal(write(tensors=TENSORS | {name: tensor}))


def test_an_empty_prompt_is_refused(write, refusal):
    assert "the prompt is empty" in refusal(write(), "--raw", "--prompt", "")
