"""Loads any files as a Paddle model. Each must load, or get a ModelError that names it.

An input is a byte for the format, the program, a separator, and the parameters.
"""

import inspect
import random
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris
import numpy as np

import matfuse  # noqa: F401  NumPy and the rest need no instrumenting

with atheris.instrument_imports(include=["matfuse.paddle"]):
    from matfuse.graph import Value
    from matfuse.paddle import ModelError, load
    from matfuse.paddle._arithmetic import Real, Truth
    from matfuse.paddle._operators import OPERATORS

from paddle_files import Pdmodel, Pir, mutate_json, record, small_pdmodel, small_pir

SEPARATOR = b"\xffparameters\xff"
SUFFIXES = (".pdmodel", ".json")
INTEGERS = (0, 1, 1, 2, 2, 3, 4, -1, -1, -2, 5, 2**31 - 1, -(2**31))
REALS = (0.0, 1.0, 0.5, -1.0, 2.0, 3.0, 1e30, float("inf"), float("nan"))
WORDS = ("NCHW", "NHWC", "all", "channel", "relu", "upscale_in_train", "float32", "int64", "1e999")


def encode(files):
    parameters = b"".join(record(files.arrays[name]) for name in sorted(files.arrays))
    return bytes([SUFFIXES.index(files.suffix)]) + files.serialize() + SEPARATOR + parameters


def draw_attribute(kind, chance):
    if "list" in kind:
        return chance.choices(REALS if "float" in kind else INTEGERS, k=chance.randint(1, 4))
    if "dtype" in kind:
        return chance.choice((0, 2, 3, 5, 5))
    choices = {"bool": (False, True), "str": WORDS, "int": INTEGERS}
    return chance.choice(next((each for name, each in choices.items() if name in kind), REALS))


def add_operation(files, values, chance):
    """One whose arguments mostly have the types that its row of the table asks for."""
    is_pir = isinstance(files, Pir)
    kind = chance.choice([each for each in OPERATORS if each.startswith("pd_op.") == is_pir])
    operator, slots, attributes = OPERATORS[kind], {}, {}
    parameters = list(inspect.signature(operator.translate).parameters.values())[1:]
    for parameter, names in zip(parameters, operator.sources, strict=False):
        wanted = str(parameter.annotation)
        is_tensor = parameter.annotation in (Value, Real, Truth) or "Value" in wanted
        places = [name for name in names if (name.isdigit() if is_pir else name[0].isupper())]
        if parameter.default is not parameter.empty and chance.random() < 0.5:
            continue
        if places and (is_tensor or names == places or chance.random() < 0.2):
            slots[chance.choice(places)] = chance.choice(values[-4:] + values)
        else:
            attributes[names[-1]] = draw_attribute(wanted, chance)
    if is_pir:
        slots = [slots.get(str(place), 0) for place in range(5)]
    values.append(files.add(kind.replace("pd_op", "1"), slots, **attributes))


def random_program(chance):
    files = chance.choice((Pdmodel, Pir))()
    values = [files.input("ids", [-1, 2], "int64")]
    for index in range(4):
        shape = chance.choices((1, 2, 2, 4), k=chance.randint(0, 3))
        array = np.full(shape, chance.choice((0, 1, 2)), chance.choice(("float32", "int64")))
        values.append(files.parameter(f"p{index}", array))
    values.append(files.input("x", chance.choices((-1, 1, 2, 4), k=chance.randint(0, 4))))
    for _ in range(chance.randint(1, 3)):
        add_operation(files, values, chance)
    return files.output(values[-1])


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
