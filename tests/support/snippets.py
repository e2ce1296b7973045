"""The manual's code blocks, for tests/install and tests/torch. docs/testing.md has the rules."""

import re
import shlex
import traceback
from contextlib import redirect_stdout
from dataclasses import dataclass
from io import StringIO
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[2]
PAGES = [
    *(ROOT / name for name in ("README.md", "CONTRIBUTING.md", "bench/README.md")),
    *sorted(ROOT.glob("docs/*.md")),
]
# A command's kind, by its start. The variables that it sets come off first.
COMMANDS = {
    "product": r"(matfuse|cc|c\+\+|export) |\./",
    "make": r"(sudo )?make\b",
    "target": r"cmake --build build/release --target test_\w+$",
    "pytest": r"\.venv/bin/python -m pytest ",
    "pip": r"pip install ",
    "system": r"(sudo ldconfig|\.ci/run)$",
    "built": r"build/(bench|release/tests/c)/\w+( |$)",
    "script": r"(build/torch/bin/python )?(bench|examples)/\w+\.py\b",
    "torchrun": r"torchrun ",
}


@dataclass
class Block:
    page: Path
    line: int
    language: str
    code: str
    heading: str
    output: str = ""  # part of what it must print

    def __str__(self):
        return f"{self.page.relative_to(ROOT)}:{self.line}"


@dataclass
class Command:
    block: Block
    text: str

    def __str__(self):
        return f"{self.block} {self.text}"

    @property
    def bare(self):
        return re.sub(r"^(\w+=(\$\(.*?\)|\S)* +)*", "", self.text)

    @property
    def words(self):
        return shlex.split(self.bare)

    @property
    def kind(self):
        return next((kind for kind, start in COMMANDS.items() if re.match(start, self.bare)), None)


def read_blocks(page):
    found, heading = [], ""
    tokens = MarkdownIt().parse(page.read_text())
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            heading = tokens[index + 1].content
        elif token.type == "code_block":
            found.append(Block(page, token.map[0] + 1, "sh", token.content, heading))
        elif token.type == "fence" and token.info == "output" and found and not found[-1].output:
            found[-1].output = token.content
        elif token.type == "fence":
            found.append(Block(page, token.map[0] + 2, token.info, token.content, heading))
    return found


BLOCKS = [block for page in PAGES for block in read_blocks(page)]


def blocks(language):
    return [block for block in BLOCKS if block.language == language]


def commands_of(block):
    code = re.sub(r"(^|\s)#.*", "", block.code.replace("\\\n", ""))
    return [Command(block, text.strip()) for text in re.split(r"&&|\n", code) if text.strip()]


def commands(kind):
    return [each for block in blocks("sh") for each in commands_of(block) if each.kind == kind]


def python_pages(with_torch):
    """The Python blocks that do or do not need PyTorch, by the name of their page."""
    pages = {}
    for block in blocks("python"):
        is_torch = block.page.name.startswith("pytorch") or re.search(r"\btorch\b", block.code)
        if bool(is_torch) == with_torch:
            pages.setdefault(str(block.page.relative_to(ROOT)), []).append(block)
    return pages


def run_python(page, names=None):
    names = {} if names is None else names
    for block in page:
        # With the blank lines, a traceback points into the page.
        code = compile("\n" * (block.line - 1) + block.code, block.page, "exec")
        with redirect_stdout(StringIO()) as printed:
            try:
                exec(code, names)
            except Exception as error:
                if traceback.format_exception_only(error) != [block.output]:
                    raise
                continue
        assert block.output in printed.getvalue(), f"{block} printed:\n{printed.getvalue()}"
