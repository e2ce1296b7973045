"""Writes Paddle's files for the tests. tests/paddle has those that Paddle itself writes."""

import json
import struct

import numpy as np

from matfuse.paddle._messages import message_classes

CODES = {"bool": 0, "int32": 2, "int64": 3, "float16": 4, "float32": 5, "bfloat16": 22}
PIR_TYPES = {
    "bool": "0.t_bool",
    "int32": "0.t_i32",
    "int64": "0.t_i64",
    "float16": "0.t_f16",
    "float32": "0.t_f32",
    "bfloat16": "0.t_bf16",
}
# An attribute's kind and field, by its type in Python and whether it is a list.
ATTRIBUTES = {
    (int, False): (0, "integer"),
    (float, False): (1, "real"),
    (str, False): (2, "text"),
    (bool, False): (6, "flag"),
    (int, True): (3, "integers"),
    (float, True): (4, "reals"),
}


def record(array, shape=None):
    tensor = message_classes()["Tensor"](dtype=CODES[array.dtype.name], shape=shape or array.shape)
    description = tensor.SerializeToString()
    return struct.pack("<IQIi", 0, 0, 0, len(description)) + description + array.tobytes()


class Files:
    suffix = ""

    def __init__(self):
        self.arrays = {}

    def save(self, prefix):
        path = prefix.with_name(prefix.name + self.suffix)
        path.write_bytes(self.serialize())
        records = (record(self.arrays[name]) for name in sorted(self.arrays))
        path.with_suffix(".pdiparams").write_bytes(b"".join(records))
        return path


class Pdmodel(Files):
    suffix = ".pdmodel"

    def __init__(self):
        super().__init__()
        self.message = message_classes()["Program"]()
        self.block = self.message.blocks.add()
        self.feeds = self.fetches = 0

    def declare(self, name, shape, dtype="float32", persistable=False):
        tensor = {"dtype": CODES[dtype], "shape": shape}
        kind = {"kind": 7, "dense": {"tensor": tensor}}
        self.block.variables.add(name=name.encode(), type=kind, persistable=persistable)
        return name

    def input(self, name, shape, dtype="float32"):
        self.add("feed", {"X": "feed"}, self.declare(name, shape, dtype), col=self.feeds)
        self.feeds += 1
        return name

    def parameter(self, name, array):
        self.arrays[name] = array
        return self.declare(name, array.shape, array.dtype.name, persistable=True)

    def add(self, kind, slots, result=None, /, **attributes):
        result = result or f"value{len(self.block.operations)}"
        operation = self.block.operations.add(kind=kind.encode())
        for slot, names in slots.items():
            values = [name.encode() for name in (names if isinstance(names, list) else [names])]
            operation.inputs.add(name=slot.encode(), values=values)
        operation.outputs.add(name=b"Out", values=[result.encode()])
        for name, value in attributes.items():
            is_list = isinstance(value, list)
            code, field = ATTRIBUTES[type(value[0] if is_list else value), is_list]
            content = value.encode() if isinstance(value, str) else value
            operation.attributes.add(name=name.encode(), kind=code, **{field: content})
        return result

    def output(self, *names):
        for name in names:
            self.add("fetch", {"X": name}, "fetch", col=self.fetches)
            self.fetches += 1
        return self

    def serialize(self):
        return self.message.SerializeToString()


class Pir(Files):
    suffix = ".json"

    def __init__(self):
        super().__init__()
        self.operations = []
        self.fetches = 0

    def declare(self, shape=(), dtype="float32"):
        data = [{"#": PIR_TYPES[dtype]}, list(shape), "NCHW", [], 0]
        return {"%": len(self.operations) + 1, "TT": {"#": "0.t_dtensor", "D": data}}

    def input(self, name, shape, dtype="float32"):
        return self.add("1.data", [], self.declare(shape, dtype), name=name)

    def parameter(self, name, array):
        self.arrays[name] = array
        value = self.declare(array.shape, array.dtype.name)
        self.operations.append({"#": "p", "A": [0, 1, 1, name], "O": value})
        return value["%"]

    def add(self, kind, inputs, result=None, /, **attributes):
        def encode(value):
            if isinstance(value, list):
                return {"#": "0.a_array", "D": list(map(encode, value))}
            kinds = {bool: "bool", int: "i64", float: "f64", str: "str"}
            return {"#": f"0.a_{kinds[type(value)]}", "D": value}

        result = result or self.declare()
        named = [{"N": name, "AT": encode(value)} for name, value in attributes.items()]
        sources = [{"%": number} for number in inputs]
        self.operations.append({"#": kind, "A": named, "I": sources, "O": [result]})
        return result["%"]

    def integers(self, *values):
        return self.add("1.full_int_array", [], value=list(values), dtype="int64")

    def output(self, *numbers):
        for number in numbers:
            self.add("1.fetch", [number], col=self.fetches)
            self.fetches += 1
        return self

    def serialize(self):
        program = {"regions": [{"blocks": [{"ops": self.operations}]}]}
        return json.dumps(
            {"base_code": {"magic": "pir", "version": 4}, "program": program}
        ).encode()


RANDOM = np.random.default_rng(3)
TABLE, WEIGHT, BIAS = (RANDOM.standard_normal(size, np.float32) for size in ((9, 8), (8, 8), 8))
IDS = RANDOM.integers(0, 9, (3, 5))


def expected(ids):
    """What both of the models below compute."""
    y = np.maximum((TABLE[ids] * (ids != 2)[..., None]).astype(float) @ WEIGHT.T + BIAS, 0)
    return [y.reshape(len(ids), -1), 0.5 * y[:, 0] + 1]


def small_pdmodel():
    p = Pdmodel()
    ids = p.input("ids", [-1, -1], "int64")
    # Their order in the parameters' file is not this one.
    weight, table, bias = p.parameter("w", WEIGHT), p.parameter("e", TABLE), p.parameter("b", BIAS)
    x = p.add("lookup_table_v2", {"Ids": ids, "W": table}, padding_idx=2)
    x = p.add("matmul_v2", {"X": x, "Y": weight}, trans_y=True)
    y = p.add("relu", {"X": p.add("elementwise_add", {"X": x, "Y": bias}, axis=2)})
    first = {"starts": [0], "ends": [1], "decrease_axis": [0], "axes": [0]}
    batch = p.add("slice", {"Input": p.add("shape", {"Input": ids})}, **first)
    rest = p.add("fill_constant", {}, shape=[1], dtype=2, str_value="-1")
    flat = p.add("reshape2", {"X": y, "ShapeTensor": [batch, rest]}, shape=[-1, -1])
    row = p.add("slice", {"Input": y}, **first | {"axes": [1], "decrease_axis": [1]})
    return p.output(flat, p.add("scale", {"X": row}, scale=0.5, bias=1.0))


def small_pir():
    p = Pir()
    weight, table, bias = p.parameter("w", WEIGHT), p.parameter("e", TABLE), p.parameter("b", BIAS)
    ids = p.input("ids", [-1, -1], "int64")
    x = p.add(
        "1.matmul", [p.add("1.embedding", [ids, table], padding_idx=2), weight], transpose_y=True
    )
    y = p.add("1.relu", [p.add("1.add", [x, bias])])
    first = [p.integers(0), p.integers(1)]
    batch = p.add("1.slice", [p.add("1.shape64", [ids]), *first], axes=[0], decrease_axis=[0])
    rest = p.add("1.full", [], shape=[], value=-1.0, dtype="int64")
    shape = p.add("1.stack", [p.add("0.combine", [batch, rest])], axis=0)
    row = p.add("1.slice", [y, *first], axes=[1], decrease_axis=[1])
    half = p.add("1.full", [], shape=[1], value=0.5, dtype="float32")
    return p.output(p.add("1.reshape", [y, shape]), p.add("1.scale", [row, half], bias=1.0))


SMALL = {"pdmodel": small_pdmodel, "json": small_pir}

ODD_VALUES = (None, True, -1, 0, 1, 3, 2**31, -(2**63), 10**30, 0.5, 1e308, "", "x", [], {}, [[]])


def mutate_json(data, chance):
    document = json.loads(data)
    places, pending = [], [document]
    while pending:
        owner = pending.pop()
        for key in owner if isinstance(owner, dict) else range(len(owner)):
            places.append((owner, key))
            pending += [owner[key]] if isinstance(owner[key], dict | list) else []
    owner, key = chance.choice(places)
    if chance.random() < 0.2:
        del owner[key]
    else:
        other, other_key = chance.choice(places)
        owner[key] = json.loads(json.dumps(chance.choice((*ODD_VALUES, other[other_key]))))
    return json.dumps(document).encode()
