"""The parts of Paddle's protobuf messages that inference needs."""

from functools import cache
from typing import Any

# The number, name and type of each field. A type in brackets is repeated. Text is read as bytes,
# since protobuf's back ends differ over text that is not UTF-8.
FIELDS = {
    "Program": {1: "blocks [Block]"},
    "Block": {3: "variables [Variable]", 4: "operations [Operation]"},
    "Variable": {1: "name bytes", 2: "type Type", 3: "persistable bool"},
    "Type": {1: "kind int32", 3: "dense Dense"},
    "Dense": {1: "tensor Tensor"},
    "Tensor": {1: "dtype int32", 2: "shape [int64]"},
    "Operation": {
        1: "inputs [Slot]",
        2: "outputs [Slot]",
        3: "kind bytes",
        4: "attributes [Attribute]",
    },
    "Slot": {1: "name bytes", 2: "values [bytes]"},
    "Attribute": {
        1: "name bytes",
        2: "kind int32",
        3: "integer int32",
        4: "real float",
        5: "text bytes",
        6: "integers [int32]",
        7: "reals [float]",
        8: "texts [bytes]",
        10: "flag bool",
        11: "flags [bool]",
        13: "long int64",
        15: "longs [int64]",
        16: "doubles [double]",
        17: "variable bytes",
        18: "variables [bytes]",
        19: "double double",
        20: "scalar Scalar",
        21: "scalars [Scalar]",
    },
    "Scalar": {1: "kind int32", 2: "flag bool", 3: "long int64", 4: "double double"},
}


@cache
def message_classes() -> dict[str, Any]:
    try:
        from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
    except ImportError as error:
        raise ImportError("Paddle's files need protobuf: pip install 'matfuse[paddle]'") from error

    file = descriptor_pb2.FileDescriptorProto(name="matfuse.proto")
    for name, fields in FIELDS.items():
        message = file.message_type.add(name=name)
        for number, description in fields.items():
            field_name, spelling = description.split()
            field = message.field.add(name=field_name, number=number)
            kind = spelling.strip("[]")
            field.label = field.LABEL_OPTIONAL if kind == spelling else field.LABEL_REPEATED
            if kind in FIELDS:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {
        name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in FIELDS
    }


def parse(name: str, data: bytes) -> Any:
    message = message_classes()[name]
    from google.protobuf.message import DecodeError

    try:
        return message.FromString(data)
    except DecodeError:
        raise ValueError(f"it has no valid {name.lower()}: it is cut short or damaged") from None
