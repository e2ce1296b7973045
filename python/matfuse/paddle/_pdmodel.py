"""Reads a `.pdmodel`, the protobuf program of Paddle 1 and 2."""

from typing import Any

from matfuse.paddle._messages import parse
from matfuse.paddle._program import (
    Operation,
    Program,
    Variable,
    check_operation_count,
    find_dtype,
    in_column_order,
)

DENSE_TENSOR = 7
# The field that holds each kind of attribute. The others name blocks, for operators that we lack.
ATTRIBUTE_FIELDS = {
    0: "integer", 1: "real", 2: "text", 3: "integers", 4: "reals", 5: "texts", 6: "flag",
    7: "flags", 9: "long", 11: "longs", 12: "doubles", 13: "variable", 14: "variables",
    15: "double", 16: "scalar", 17: "scalars",
}  # fmt: skip
SCALAR_FIELDS = {1: "flag", 2: "long", 3: "double"}


def decode(text: bytes) -> str:
    return text.decode(errors="backslashreplace")


def read_item(item: Any) -> Any:
    if isinstance(item, bytes):
        return decode(item)
    if isinstance(item, int | float):
        return item
    if item.kind not in SCALAR_FIELDS:
        raise ValueError("a scalar attribute is neither a truth value, an integer nor a real")
    return getattr(item, SCALAR_FIELDS[item.kind])


def read_slots(slots: Any) -> dict[str, list[str]]:
    return {decode(slot.name): list(map(decode, slot.values)) for slot in slots if slot.values}


def read_operation(message: Any) -> Operation:
    slots = read_slots(message.inputs)
    attributes: dict[str, Any] = {}
    for attribute in message.attributes:
        name, field = decode(attribute.name), ATTRIBUTE_FIELDS.get(attribute.kind)
        if field is None:
            attributes[name] = None
            continue
        repeated, content = field.endswith("s"), getattr(attribute, field)
        items = list(map(read_item, content if repeated else [content]))
        if field.startswith("variable"):
            slots[name] = items
        else:
            attributes[name] = items if repeated else items[0]
    outputs = read_slots(message.outputs)
    return Operation(
        decode(message.kind), slots, attributes, outputs.get("Out", outputs.get("Y", []))
    )


def read_variable(name: str, tensors: dict[str, Any]) -> Variable:
    if name not in tensors:
        raise ValueError(f"the input {name!r} is not declared as a dense tensor")
    tensor = tensors[name].type.dense.tensor
    return Variable(name, find_dtype(tensor.dtype), tuple(tensor.shape))


def read_pdmodel(data: bytes) -> Program:
    blocks = parse("Program", data).blocks
    if not blocks:
        raise ValueError("it is cut short, or holds no program")
    check_operation_count(sum(len(block.operations) for block in blocks))
    tensors = {
        decode(variable.name): variable
        for variable in blocks[0].variables
        if variable.type.kind == DENSE_TENSOR
    }
    program = Program()
    for name, variable in tensors.items():
        if variable.persistable:
            program.parameters.append(read_variable(name, tensors))
        if variable.type.dense.tensor.shape == [1]:
            program.single_elements.add(name)
    feeds, fetches = [], []
    for operation in map(read_operation, blocks[0].operations):
        match operation:
            case Operation("feed", _, {"col": column}, [name]):
                feeds.append((column, read_variable(name, tensors)))
            case Operation("fetch", {"X": [name]}, {"col": column}, _):
                fetches.append((column, name))
            case Operation("feed" | "fetch" as kind):
                raise ValueError(f"a {kind} operation lacks its value or its column")
            case _:
                program.operations.append(operation)
    program.inputs = in_column_order(feeds, "inputs")
    program.outputs = in_column_order(fetches, "outputs")
    program.nested_kinds = [decode(item.kind) for block in blocks[1:] for item in block.operations]
    return program
