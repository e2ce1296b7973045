"""Checks an operation's inputs and attributes, and converts them as its translation's types ask."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from matfuse.graph import Graph, Size, Value
from matfuse.paddle._arithmetic import Numeric, Real, Translation, Truth
from matfuse.paddle._operators import NEUTRAL, Operator
from matfuse.paddle._program import DType, blaming, find_dtype
from matfuse.paddle._tensors import Known, Length, Tensor, check_fits, in_graph, is_real, known
from matfuse.paddle._views import INDEX_TYPES, MOST_PARTS, Indices

NO_DTYPE = (-1, "Undefined(ALL_DTYPE)")


def as_tensors(g: Graph, given: Any) -> list[Tensor]:
    if isinstance(given, list) and all(isinstance(item, Tensor) for item in given):
        return given
    raise ValueError(f"is {given!r:.40}, but must be tensors")


def as_tensor(g: Graph, given: Any) -> Tensor:
    if isinstance(given, str):  # how a constant keeps the digits that a float would lose
        given = int(given) if given.removeprefix("-").isdecimal() else float(given)
    if isinstance(given, int | float):
        return known(given, np.dtype(np.float64 if isinstance(given, float) else np.int64))
    first, *others = as_tensors(g, given)
    if others:
        raise ValueError("must be one tensor")
    return first


def as_value(g: Graph, given: Any, fits: Callable[[DType], bool] | None = None) -> Value:
    value = in_graph(g, as_tensor(g, given))
    if fits and not fits(value.dtype):
        raise ValueError(f"has the type {value.dtype}, which is not supported here")
    return value


def as_known(g: Graph, given: Any) -> Known:
    if isinstance(tensor := as_tensor(g, given), Known):
        return tensor
    raise ValueError("depends on the model's data, but may depend only on sizes")


def as_items(g: Graph, given: Any, kind: Any, what: str) -> list[Any]:
    """The elements of an attribute, or of tensors that are known."""
    items: list[Any] = []
    for part in given if isinstance(given, list) else [given]:
        items += as_known(g, [part]).items.flat if isinstance(part, Tensor) else [part]
    for item in items:
        if not isinstance(item, kind):
            raise ValueError(f"has {item!r:.40}, but must have {what}")
        check_fits(item)
    return items


def as_integers(g: Graph, given: Any, kind: Any, what: str) -> list[Any]:
    """Sizes, axes or bounds. Arithmetic on more could take hours."""
    items = as_items(g, given, kind, what)
    if len(items) > MOST_PARTS:
        raise ValueError(f"has {len(items):,} elements, past the limit of {MOST_PARTS:,}")
    if any(isinstance(item, bool) for item in items):
        raise ValueError(f"has a truth value, but must have {what}")
    return items


def as_item(g: Graph, given: Any, kind: Any, what: str) -> Any:
    first, *others = as_items(g, given, kind, what)
    if others:
        raise ValueError(f"has {len(others) + 1} elements, but must have one")
    return first


CONVERTERS: dict[Any, Callable[[Graph, Any], Any]] = {
    Value: as_value,
    Real: lambda g, given: as_value(g, given, is_real),
    Numeric: lambda g, given: as_value(g, given, lambda dtype: dtype.kind != "b"),
    Indices: lambda g, given: as_value(g, given, lambda dtype: dtype in INDEX_TYPES),
    Truth: lambda g, given: as_value(g, given, lambda dtype: dtype.kind == "b"),
    Tensor: as_tensor,
    Known: as_known,
    list[Tensor]: as_tensors,
    list[Length]: lambda g, given: as_integers(g, given, int | Size, "sizes"),
    list[int]: lambda g, given: as_integers(g, given, int, "fixed integers"),
    list[float]: lambda g, given: as_items(g, given, int | float, "numbers"),
    int: lambda g, given: as_item(g, given, int, "a fixed integer"),
    float: lambda g, given: as_item(g, given, int | float, "a number"),
    bool: lambda g, given: as_item(g, given, bool, "a truth value"),
    str: lambda g, given: as_item(g, given, str, "text"),
    DType: lambda _, given: find_dtype(given),
}
CONVERTERS |= {kind | None: convert for kind, convert in CONVERTERS.items()}
CONVERTERS[DType | None] = lambda _, given: None if given in NO_DTYPE else find_dtype(given)


@cache
def parameters_of(translate: Translation) -> list[inspect.Parameter]:
    return list(inspect.signature(translate).parameters.values())[1:]


def label(names: list[str]) -> str:
    return " or ".join(f"input {name}" if name.isdigit() else name for name in names)


def refuse_unknown(operator: Operator, given: dict[str, Any]) -> None:
    for name, content in given.items():
        if name in operator.accepted or content in ([], ""):
            continue
        items = content if isinstance(content, list) else [content]
        if name not in NEUTRAL or isinstance(items[0], Value) or items != [NEUTRAL[name]]:
            raise ValueError(f"{label([name])} = {content!r:.60} is not supported")


def bind(g: Graph, operator: Operator, given: dict[str, Any]) -> dict[str, Any]:
    """The arguments of a translation, from an operation's attributes and lists of tensors."""
    refuse_unknown(operator, given)
    arguments = {}
    parameters = parameters_of(operator.translate)
    for parameter, sources in zip(parameters, operator.sources, strict=False):
        present = [name for name in sources if name in given and given[name] != ""]
        # An empty list is how Paddle leaves something out, but is also the shape of a scalar.
        if filled := [name for name in present if given[name] != []]:
            with blaming(label(filled[:1])):
                arguments[parameter.name] = CONVERTERS[parameter.annotation](g, given[filled[0]])
        elif present and parameter.annotation in (list[Length], list[int], list[float]):
            arguments[parameter.name] = []
        elif parameter.default is parameter.empty:
            raise ValueError(f"it has no {label(sources)}")
    return arguments
