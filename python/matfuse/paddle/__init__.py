"""Runs Paddle's inference models, without Paddle.

import matfuse.paddle

model = matfuse.paddle.load("exported/encoder")
(states,) = model(ids)
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from matfuse.graph import Graph
from matfuse.paddle._parameters import read_parameters
from matfuse.paddle._pdmodel import read_pdmodel
from matfuse.paddle._pir import read_pir
from matfuse.paddle._program import DType, ModelError, UnsupportedOperatorsError, blaming
from matfuse.paddle._translate import Translator, lacking_operators

if TYPE_CHECKING:
    from matfuse._native import _Quantize

__all__ = ["Input", "Model", "ModelError", "UnsupportedOperatorsError", "load"]

_READERS = {".json": read_pir, ".pdmodel": read_pdmodel}
_PARAMETERS = ".pdiparams"
_MOST_PROGRAM_BYTES = 64 << 20  # parsing can take 40 times as much
_HEAD_BYTES = 256  # of a PIR program, which starts with its "base_code"


class Input(NamedTuple):
    """One of a model's inputs. A size of None may change from call to call."""

    name: str
    shape: tuple[int | None, ...]
    dtype: DType


class Model:
    """A loaded model. Any number of threads may call it at once."""

    def __init__(self, graph: Graph, inputs: tuple[Input, ...], output_count: int) -> None:
        self.graph = graph  # optimised
        self.inputs = inputs
        self.output_count = output_count

    @property
    def input_names(self) -> list[str]:
        """The names of the inputs, in the order in which a call takes them."""
        return [each.name for each in self.inputs]

    def __call__(self, /, *inputs: Any, **named_inputs: Any) -> list[Any]:
        """Compute the outputs. The arguments are those of Graph.run()."""
        return self.graph.run(*inputs, **named_inputs)

    def explain(self, format: Literal["text", "graphviz"] = "text") -> str:
        """Describe the graph before and after it was optimised, and what was fused."""
        return self.graph.explain(format)


def _is_pir(file: Path) -> bool:
    with file.open("rb") as stream:
        return b'"base_code"' in stream.read(_HEAD_BYTES)


def _programs_at(path: Path) -> list[Path]:
    prefix = str(path).removesuffix(_PARAMETERS)
    named = [file for suffix in _READERS if (file := Path(prefix + suffix)).is_file()]
    if path.suffix in _READERS and path.is_file():
        return [path]
    if named or not path.is_dir():
        return named
    # A folder may have other JSON files, such as a tokenizer's.
    files = sorted(file for file in path.iterdir() if file.suffix in _READERS and file.is_file())
    return [
        file
        for file in files
        if file.suffix == ".pdmodel" or file.with_suffix(_PARAMETERS).exists()
    ] or list(filter(_is_pir, files))


def _why_no_program(path: Path) -> str:
    if path.is_dir():
        return "the folder has no .json or .pdmodel that paddle.jit.save wrote"
    if path.is_file() and path.suffix == _PARAMETERS:
        return f"these parameters have no {path.stem}.json or {path.stem}.pdmodel beside them"
    if path.is_file():
        return "this file is of another format than the .json or .pdmodel of paddle.jit.save"
    if path.exists():
        return "it is a pipe or a device, and a model must be in plain files"
    return "it is neither a file, nor a folder, nor the prefix of a .json or .pdmodel"


def _find_program(path: Path) -> Path:
    programs = _programs_at(path)
    if not programs:
        raise FileNotFoundError(f"{path}: no Paddle model is there: {_why_no_program(path)}")
    if len(programs) > 1:
        names = ", ".join(program.name for program in programs)
        raise ModelError(f"{path}: there are several programs, so name one: {names}")
    return programs[0]


def load(
    prefix: str | os.PathLike[str],
    *,
    passes: Iterable[str] | None = None,
    quantize: _Quantize = None,
    group_size: int | None = None,
    quantize_input: Literal["int8"] | None = None,
    quantize_embeddings: _Quantize = None,
) -> Model:
    """Read a model that Paddle exported, and optimise it.

    `prefix` is that of its files, its `.json` or `.pdmodel`, or a folder with one model.
    The options are those of Graph.optimize().
    """
    options: dict[str, Any] = {
        "quantize": quantize,
        "group_size": group_size,
        "quantize_input": quantize_input,
        "quantize_embeddings": quantize_embeddings,
        "passes": passes if passes is None or isinstance(passes, str) else list(passes),
    }
    Graph().optimize(**options)  # so that a bad option is not blamed on a file
    source = _find_program(Path(prefix))
    with blaming(source):
        if (size := source.stat().st_size) > _MOST_PROGRAM_BYTES:
            raise ValueError(f"it has {size:,} bytes, past the limit of 64 MiB for a program")
        program = _READERS[source.suffix](source.read_bytes())
    if lacking := lacking_operators(program):
        error = UnsupportedOperatorsError(
            f"{source}: it has operators that matfuse lacks: {', '.join(lacking)}"
        )
        error.operators = tuple(lacking)
        raise error
    weights = source.with_suffix(_PARAMETERS)
    with blaming(weights):
        translator = Translator(program, read_parameters(weights, program.parameters))
    with blaming(source):
        translator.run()
        graph = translator.graph.optimize(**options)
    inputs = tuple(
        Input(name, tuple(None if size == -1 else size for size in shape), dtype)
        for name, dtype, shape in program.inputs
    )
    return Model(graph, inputs, len(program.outputs))
