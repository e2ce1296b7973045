"""Random programs, whose operations mostly have the kinds of arguments that they ask for."""

import inspect

import ml_dtypes
import numpy as np

from matfuse.graph import Value
from matfuse.paddle._operators import OPERATORS
from paddle_files import Pdmodel, Pir

INTEGERS = (0, 1, 1, 2, 2, 3, 4, -1, -1, -2, 5, 2**31 - 1, -(2**31))
REALS = (0.0, 1.0, 0.5, -1.0, 2.0, 3.0, 1e30, float("inf"), float("nan"))
WORDS = (
    "ij,jk->ik",
    "ii->i",
    "...i,i->...",
    "i,j->",
    "NCHW",
    "NHWC",
    "all",
    "channel",
    "relu",
    "upscale_in_train",
    "float32",
    "int64",
    "1e999",
)
TYPES = (*["float32"] * 4, "int64", "int64", "int32", "bool", "float16", ml_dtypes.bfloat16)


def draw_attribute(kind, chance):
    if "list" in kind:
        return chance.choices(REALS if "float" in kind else INTEGERS, k=chance.randint(1, 4))
    if "dtype" in kind:
        return chance.choice((0, 2, 3, 5, 5))
    choices = {"bool": (False, True), "str": WORDS, "int": INTEGERS}
    return chance.choice(next((each for name, each in choices.items() if name in kind), REALS))


def format_of(kind):
    return Pir if kind.startswith("pd_op.") else Pdmodel


def add_operation(files, kind, values, chance):
    is_pir = isinstance(files, Pir)
    operator, slots, attributes = OPERATORS[kind], {}, {}
    parameters = list(inspect.signature(operator.translate).parameters.values())[1:]
    for parameter, names in zip(parameters, operator.sources, strict=False):
        wanted = str(parameter.annotation)
        is_tensor = (
            getattr(parameter.annotation, "__supertype__", None) is Value or "Value" in wanted
        )
        places = [name for name in names if (name.isdigit() if is_pir else name[0].isupper())]
        if parameter.default is not parameter.empty and chance.random() < 0.5:
            continue
        if places and (is_tensor or names == places or chance.random() < 0.2):
            picked = chance.choices(values[-4:] + values, k=2)
            several = wanted.startswith("list") and not is_pir
            slots[chance.choice(places)] = picked if several else picked[0]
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
        array = np.full(shape, chance.choice((0, 1, 2)), chance.choice(TYPES))
        values.append(files.parameter(f"p{index}", array))
    values.append(files.input("x", chance.choices((-1, 1, 2, 4), k=chance.randint(0, 4))))
    kinds = [kind for kind in OPERATORS if isinstance(files, format_of(kind))]
    for _ in range(chance.randint(1, 3)):
        add_operation(files, chance.choice(kinds), values, chance)
    return files.output(values[-1])


def operation_on_inputs(kind, chance):
    """Its tensors come with each run, even those that Paddle usually writes as constants."""
    files = format_of(kind)()
    values = [files.input("x", chance.choice(([], [1], [2], [-1, 2])), chance.choice(TYPES[:-1]))]
    values.append(files.input("y", chance.choice(([], [1])), chance.choice(TYPES[:-1])))
    add_operation(files, kind, values, chance)
    return files.output(values[-1])
