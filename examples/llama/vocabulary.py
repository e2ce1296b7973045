"""A GGUF file's tokenizer and chat template."""

import re
import time
from typing import Any, NoReturn

import gguf
import jinja2.sandbox
import tokenizers
from tokenizers import normalizers, pre_tokenizers

from llama.file import ModelFile

LLAMA_3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# Byte-level BPE spells a byte as itself if that is visible, and the others as characters from 256.
VISIBLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
BYTES = dict(enumerate((byte for byte in range(256) if byte not in VISIBLE), 256))
SPACE = "\N{LOWER ONE EIGHTH BLOCK}"  # as SentencePiece spells it


def byte_level_tokenizer(file: ModelFile, ids: dict[str, int]) -> Any:
    """BPE on the bytes of each word. The file names the rule that cuts text into words."""
    match rule := file.setting("tokenizer.ggml.pre", str):
        case "gpt-2":
            cuts = []
        case "smollm":
            cuts = [pre_tokenizers.Digits(individual_digits=True)]
        case "llama-bpe":
            cuts = [pre_tokenizers.Split(tokenizers.Regex(LLAMA_3_WORDS), "isolated")]
        case _:
            file.refuse(f"has the pre-tokenizer {rule}, which this example lacks")
    merges = [tuple(merge.split(" ")) for merge in file.listed("merges", str)]
    if not all(len(pair) == 2 and {*pair, "".join(pair)} <= ids.keys() for pair in merges):
        file.refuse("has merges of tokens that it lacks")
    is_llama_3 = rule == "llama-bpe"
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(ids, merges, ignore_merges=is_llama_3))
    spell = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=not is_llama_3)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*cuts, spell])
    return tokenizer


def sentencepiece_tokenizer(file: ModelFile, ids: dict[str, int]) -> Any:
    """BPE on characters, in which the pair that makes the token of the best score merges first."""
    scores = file.listed("scores", float)
    if len(scores) <= max(ids.values()):
        file.refuse("has fewer scores than tokens")
    merges = [
        (token[:cut], token[cut:])
        for token in sorted(ids, key=lambda token: -scores[ids[token]])
        for cut in range(1, len(token))
        if token[:cut] in ids and token[cut:] in ids
    ]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(ids, merges, byte_fallback=True))
    prefix = SPACE * file.setting("tokenizer.ggml.add_space_prefix", bool, True)
    spaces = [normalizers.Replace(" ", SPACE), *map(normalizers.Prepend, prefix)]
    tokenizer.normalizer = normalizers.Sequence(spaces)
    return tokenizer


class Vocabulary:
    """Turns text into tokens, and a token into bytes, as the file's settings say."""

    def __init__(self, file: ModelFile) -> None:
        self.file = file
        self.tokens = file.listed("tokens", str)
        self.types = file.listed("token_type", int)
        if len(self.types) != len(self.tokens):
            file.refuse(f"has {len(self.tokens)} tokens, but types for {len(self.types)}")
        for token, kind in zip(self.tokens, self.types, strict=True):
            if kind == gguf.TokenType.BYTE and not re.fullmatch("<0x[0-9A-Fa-f]{2}>", token):
                file.refuse(f"has the byte token {token!r}, which names no byte")
        self.scheme = file.setting("tokenizer.ggml.model", str)
        schemes = {"gpt2": byte_level_tokenizer, "llama": sentencepiece_tokenizer}
        if self.scheme not in schemes:
            file.refuse(f"has the tokenizer {self.scheme}, which this example lacks")
        ids = {token: index for index, token in enumerate(self.tokens)}
        self.tokenizer = schemes[self.scheme](file, ids)
        whole = (gguf.TokenType.CONTROL, gguf.TokenType.USER_DEFINED, gguf.TokenType.UNKNOWN)
        self.tokenizer.add_special_tokens([t for t, i in ids.items() if self.types[i] in whole])
        self.start, self.end = self.named("bos", 1), self.named("eos", 2)
        usual = self.scheme == "llama" or file.settings["tokenizer.ggml.pre"] == "llama-bpe"
        self.adds_start = file.setting("tokenizer.ggml.add_bos_token", bool, usual)

    def named(self, role: str, default: int) -> int:
        token = self.file.setting(f"tokenizer.ggml.{role}_token_id", int, default)
        if not 0 <= token < len(self.tokens):
            self.file.refuse(f"has no token {token}, which is its {role} token")
        return token

    def render(self, messages: list[dict[str, str]]) -> str:
        """A conversation in the model's template, or as plain text if there is none."""
        template = self.file.setting("tokenizer.chat_template", str, "")
        if not template:
            return "".join(message["content"] for message in messages)

        def raise_exception(message: str) -> NoReturn:
            raise jinja2.TemplateError(message)

        # A template is a stranger's program, so it runs in a sandbox.
        sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        try:
            text: str = sandbox.from_string(template).render(
                messages=messages,
                add_generation_prompt=True,
                bos_token=self.tokens[self.start],
                eos_token=self.tokens[self.end],
                raise_exception=raise_exception,
                strftime_now=time.strftime,
            )
        except Exception as error:
            self.file.refuse(f"has a chat template that fails: {error}")
        return text

    def encode(self, text: str) -> list[int]:
        tokens: list[int] = self.tokenizer.encode(text.encode(errors="replace").decode()).ids
        return [self.start, *tokens] if self.adds_start and tokens[:1] != [self.start] else tokens

    def ends_reply(self, token: int) -> bool:
        return token == self.end or self.types[token] == gguf.TokenType.CONTROL

    def spell(self, token: int) -> bytes:
        """A token's bytes, which may be only a part of a character."""
        text, kind = self.tokens[token], self.types[token]
        if kind == gguf.TokenType.BYTE:  # such as <0x0A>
            return bytes.fromhex(text[3:5])
        if self.scheme == "gpt2" and kind == gguf.TokenType.NORMAL:
            return text.translate(BYTES).encode("latin-1", errors="replace")
        return text.replace(SPACE, " ").encode()
