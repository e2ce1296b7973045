"""Reads a `.json`, the PIR program of Paddle 3.

Its keys are short: "#" is a kind, "%" a value's number, "I" and "O" are inputs and outputs, "A"
attributes, "N" a name, "AT" an attribute's content, "TT" a type, and "D" the data of either.
"""

import json
import math
from collections.abc import Iterator
from typing import Any

from matfuse.paddle._program import (
    Operation,
    Program,
    Variable,
    blaming,
    check_operation_count,
    find_dtype,
    in_column_order,
)

DIALECTS = {"0": "builtin", "1": "pd_op", "2": "cf"}
NOT_FINITE = {"INF": math.inf, "-INF": -math.inf, "NaN": math.nan}
ABSENT = 0  # the number of an optional input that is left out
# Operators that only connect values, and leave no operation.
STRUCTURAL = {
    *("pd_op.data", "pd_op.feed", "pd_op.fetch"),
    *("builtin.combine", "builtin.split", "builtin.slice"),
}


def name_kind(operation: Any) -> str:
    match operation:
        case {"#": str(kind)}:
            dialect, dot, name = kind.partition(".")
            return DIALECTS.get(dialect, dialect) + dot + name
    raise ValueError("an operation has no kind")


def operations_within(owner: dict[str, Any]) -> Iterator[Any]:
    def members(parent: Any, key: str) -> list[Any]:
        if not isinstance(parent, dict) or not isinstance(parent.get(key), list):
            raise ValueError(f"a list of {key} is missing")
        return list(parent[key])

    for region in members(owner, "regions"):
        for block in members(region, "blocks"):
            yield from members(block, "ops")


def read_item(item: Any) -> Any:
    match item:
        case {"VD": str(word)} if word in NOT_FINITE:
            return NOT_FINITE[word]
        case {"#": "1.a_scalar", "D": [_, number]}:
            return number
        case {"D": content}:
            return content
    return None


def read_attribute(attribute: Any) -> tuple[str, Any]:
    match attribute:
        case {"N": str(name), "AT": {"#": "0.a_array", "D": list(items)}}:
            return name, list(map(read_item, items))
        case {"N": str(name), "AT": item}:
            return name, read_item(item)
    raise ValueError("an attribute has no name or no content")


def read_variable(name: str, value: Any) -> Variable:
    match value:
        case {"TT": {"#": "0.t_dtensor", "D": [{"#": dtype}, list(shape), *_]}} if all(
            type(size) is int for size in shape
        ):
            return Variable(name, find_dtype(dtype), tuple(shape))
    raise ValueError(f"{name!r} is not declared as a dense tensor")


class Reader:
    """PIR passes lists of tensors as values. Here each value stands for a list of names."""

    def __init__(self) -> None:
        self.program = Program()
        self.names: dict[int, list[str]] = {ABSENT: []}
        self.fetches: list[tuple[Any, str]] = []

    def look_up(self, value: Any) -> list[str]:
        match value:
            case {"%": int(number)} if number in self.names:
                return self.names[number]
        raise ValueError(f"it reads {value!r:.40}, which nothing before it defines")

    def define(self, value: Any, names: list[str] | None = None) -> list[str]:
        match value:
            case {"%": int(number), "TT": {"#": "0.t_vec", "D": list(members)}}:
                own = [f"%{number}.{index}" for index in range(len(members))]
            case {"%": int(number)}:
                own = [f"%{number}"]
            case _:
                raise ValueError(f'the "%" of a result is not an integer: {value!r:.40}')
        if number in self.names:
            raise ValueError(f"it defines %{number} again")
        self.names[number] = own if names is None else names
        return self.names[number]

    def read(self, operation: Any) -> None:
        match operation:
            case {"#": "p", "A": [_, _, _, str(name)], "O": value}:
                self.program.parameters.append(read_variable(name, value))
                self.define(value, [name])
            case {"A": list(attributes), "I": list(inputs), "O": list(outputs)}:
                kind = name_kind(operation)
                named = dict(map(read_attribute, attributes))
                self.add(kind, named, list(map(self.look_up, inputs)), outputs)
            case _:
                raise ValueError("it lacks its inputs, outputs or attributes")

    def add(
        self, kind: str, attributes: dict[str, Any], inputs: list[list[str]], outputs: list[Any]
    ) -> None:
        match kind, attributes, inputs, outputs:
            case "pd_op.data" | "pd_op.feed", {"name": str(name)}, [], [value]:
                self.program.inputs.append(read_variable(name, value))
                self.define(value, [name])
            case "pd_op.fetch", {"col": column}, [[name]], _:
                self.fetches.append((column, name))
            case "builtin.combine", _, _, [value] if all(len(names) == 1 for names in inputs):
                self.define(value, [name for (name,) in inputs])
            case "builtin.split", _, [names], _ if len(names) == len(outputs):
                for name, value in zip(names, outputs, strict=True):
                    self.define(value, [name])
            case "builtin.slice", {"index": int(index)}, [names], [value] if (
                0 <= index < len(names)
            ):
                self.define(value, [names[index]])
            case _ if kind in STRUCTURAL:
                raise ValueError("its inputs, outputs or attributes do not fit it")
            case _:
                results = [self.define(value) for value in outputs]
                slots = {str(index): names for index, names in enumerate(inputs) if names}
                first = results[0] if results else []
                self.program.operations.append(Operation(kind, slots, attributes, first))


def nested_kinds(operations: list[Any]) -> list[str]:
    kinds: list[str] = []
    pending = list(operations)
    while pending:
        if "regions" in (owner := pending.pop()):
            inner = list(operations_within(owner))
            kinds += map(name_kind, inner)
            pending += inner
    return [kind for kind in kinds if kind not in STRUCTURAL and not kind.startswith("cf.")]


def read_pir(data: bytes) -> Program:
    try:
        document = json.loads(data)
    except RecursionError:
        raise ValueError("its JSON is nested too deeply to be a program") from None
    except ValueError as error:
        raise ValueError(f"it is cut short, or is not JSON: {error}") from None
    match document:
        case {"base_code": {"magic": "pir"}, "program": dict(body)}:
            operations = list(operations_within(body))
        case _:
            raise ValueError('it is not a PIR program, whose "base_code" has the magic "pir"')
    check_operation_count(len(operations))
    reader = Reader()
    for index, operation in enumerate(operations):
        with blaming(f"operation {index} ({name_kind(operation)})"):
            reader.read(operation)
    reader.program.outputs = in_column_order(reader.fetches, "outputs")
    reader.program.nested_kinds = nested_kinds(operations)
    return reader.program
