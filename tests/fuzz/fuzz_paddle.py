"""Loads any files as a Paddle model. Each must load, or get a ModelError that names it.

An input is a byte for the format, the program, a separator, and the parameters.
"""

import random
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

import matfuse  # noqa: F401  NumPy and the rest need no instrumenting

with atheris.instrument_imports(include=["matfuse.paddle"]):
    from matfuse.paddle import ModelError, load

from paddle_files import mutate_json, record, small_pdmodel, small_pir
from paddle_programs import random_program

SEPARATOR = b"\xffparameters\xff"
SUFFIXES = (".pdmodel", ".json")


def encode(files):
    parameters = b"".join(record(files.arrays[name]) for name in sorted(files.arrays))
    return bytes([SUFFIXES.index(files.suffix)]) + files.serialize() + SEPARATOR + parameters


def mutate(data, most, seed):
    chance = random.Random(seed)
    program, found, parameters = data[1:].partition(SEPARATOR)
    if not found:
        return encode(chance.choice((small_pdmodel, small_pir))())[:most]
    way = chance.random()
    if way < 0.35:
        return encode(random_program(chance))[:most]
    if way < 0.45:
        parameters = atheris.Mutate(parameters, len(parameters) + 16)
    elif way < 0.85 and data[0] % 2:
        with suppress(ValueError, TypeError, IndexError, RecursionError):
            program = mutate_json(program, chance)
    else:
        program = atheris.Mutate(program, len(program) + 16 * (way > 0.95))
    return (data[:1] + program + SEPARATOR + parameters)[:most]


def check(data):
    if not data:
        return
    program, _, parameters = data[1:].partition(SEPARATOR)
    path = prefix.with_suffix(SUFFIXES[data[0] % 2])
    path.write_bytes(program)
    path.with_suffix(".pdiparams").write_bytes(parameters)
    try:
        message = load(path).explain("graphviz")
    except ModelError as error:
        message = str(error)
    assert message.startswith((str(prefix), "digraph"))


with tempfile.TemporaryDirectory() as folder:
    prefix = Path(folder) / "model"
    atheris.Setup([*sys.argv, "-max_len=20000"], check, custom_mutator=mutate)
    atheris.Fuzz()
