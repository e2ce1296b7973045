"""A damaged file gets a ModelError that names it, and nothing worse."""

import os
import random
import re
from contextlib import suppress

import numpy as np
import pytest

from matfuse.graph import Graph
from matfuse.paddle import ModelError, load
from matfuse.paddle._operators import OPERATORS
from paddle_files import (
    BIAS,
    IDS,
    SMALL,
    TABLE,
    WEIGHT,
    mutate_json,
    record,
    small_pdmodel,
    small_pir,
)
from paddle_programs import operation_on_inputs, random_program

MUTATIONS = 500


@pytest.fixture(params=SMALL)
def program(request, tmp_path):
    return SMALL[request.param]().save(tmp_path / "model")


def refused(path, cause=""):
    return pytest.raises(ModelError, match=f"^{re.escape(str(path))}: .*{cause}")


def is_refused(program):
    """A mutation may be harmless, or may give another model, which must then be safe to run."""
    try:
        model = load(program)
    except ModelError as error:
        message = str(error)
    else:
        with suppress(ValueError, TypeError, IndexError):
            model(IDS)
        return False
    assert message.startswith(str(program.with_suffix("")))
    return True


def mutate_bytes(data, chance):
    data = bytearray(data)
    for _ in range(chance.randint(1, 3)):
        place, length = chance.randrange(len(data)), chance.choice((0, 1, 1, 1, 1, 1, 8))
        data[place : place + length] = [chance.choice((0, 1, 2, 127, 255, chance.randrange(256)))]
    return data


@pytest.mark.parametrize("part", ["program", "parameters"])
def test_a_file_that_is_cut_short_is_named(program, part):
    path = program if part == "program" else program.with_suffix(".pdiparams")
    data = path.read_bytes()
    for length in range(0, len(data), 1 + len(data) // 700):
        path.write_bytes(data[:length])
        with refused(path, "cut short"):
            load(program)


@pytest.mark.parametrize(
    ("records", "cause"),
    [
        (
            [BIAS, WEIGHT, TABLE],
            r"'e': it is float32 \[8, 8\], but the program has float32 \[9, 8\]",
        ),
        ([BIAS.astype(np.int32), TABLE, WEIGHT], "'b': it is int32"),
        ([BIAS, TABLE], "'w': it is cut short"),
        ([BIAS, TABLE, WEIGHT, BIAS], "bytes follow the program's 3 parameters"),
    ],
)
def test_the_parameters_of_another_model_are_refused(program, records, cause):
    weights = program.with_suffix(".pdiparams")
    weights.write_bytes(b"".join(map(record, records)))
    with refused(weights, cause):
        load(program)


def test_missing_parameters_are_named(program):
    program.with_suffix(".pdiparams").unlink()
    with pytest.raises(FileNotFoundError, match=r"model\.pdiparams"):
        load(program)


def test_a_huge_tensor_is_refused_before_it_is_allocated(tmp_path):
    files = small_pdmodel()
    files.declare("a", [2**30, 2**30], persistable=True)
    program = files.save(tmp_path / "model")
    weights = program.with_suffix(".pdiparams")
    weights.write_bytes(record(BIAS, [2**30, 2**30]))
    with refused(weights, "cut short: 4,611,686,018,427,387,904 bytes are due, and 32 remain"):
        load(program)


def test_a_program_past_the_limit_is_not_read(program):
    os.truncate(program, 2**26 + 1)
    with refused(program, "67,108,865 bytes, past the limit of 64 MiB"):
        load(program)


@pytest.mark.parametrize("with_size", [False, True])
def test_known_integers_do_not_outgrow_their_type(tmp_path, with_size):
    files = small_pir()
    three = files.add("1.full", [], shape=[1], value=3.0, dtype="int64")
    size = files.add("1.shape64", [files.input("x", [-1], "float32")])
    parts = files.add("0.combine", [three, size if with_size else three])
    pair = files.add("1.concat", [parts, files.integers(0)])
    factor = files.add("1.full", [], shape=[], value=2.0**40, dtype="int64")
    one = files.add("1.full", [], shape=[], value=1.0, dtype="int64")
    factors = files.add("1.stack", [files.add("0.combine", [factor, one])], axis=0)
    for _ in range(2):
        pair = files.add("1.multiply", [pair, factors])
    files.output(pair)
    with refused(program := files.save(tmp_path / "model"), "multiply.*too large"):
        load(program)


@pytest.mark.parametrize("form", SMALL)
def test_too_many_operations_are_refused(tmp_path, form):
    files = SMALL[form]()
    if form == "json":
        files.operations += [{}] * 250_000
    else:
        files.block.MergeFromString(b"\x22\x00" * 250_000)  # empty operations
    with refused(program := files.save(tmp_path / "model"), "past the limit of 250,000"):
        load(program)


@pytest.mark.parametrize(
    ("shape", "cause"),
    [([2**62] * 5000, "5,000 elements"), ([2**63], "64 bits"), ([2**40, 2**40], r"2\^56")],
)
def test_a_shape_past_the_limits_is_refused(tmp_path, shape, cause):
    files = small_pir()
    files.output(files.add("1.full", [], shape=shape, value=1.0, dtype="float32"))
    with refused(program := files.save(tmp_path / "model"), cause):
        load(program)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"[" * 1_000_000, "nested too deeply"),
        (b'{"hidden_size": 768}', "not a PIR program"),
        (small_pdmodel().serialize(), "not JSON"),
    ],
    ids=["deep", "configuration", "protobuf"],
)
def test_a_file_that_is_no_pir_program_is_refused(tmp_path, content, cause):
    program = small_pir().save(tmp_path / "model")
    program.write_bytes(content)
    with refused(program, cause):
        load(program)


@pytest.mark.parametrize(
    ("files", "suffix", "mutate"),
    [
        (small_pdmodel, ".pdmodel", mutate_bytes),
        (small_pdmodel, ".pdiparams", mutate_bytes),
        (small_pir, ".json", mutate_bytes),
        (small_pir, ".json", mutate_json),
    ],
)
def test_mutations_are_refused_or_harmless(tmp_path, files, suffix, mutate):
    program = files().save(tmp_path / "model")
    path = program.with_suffix(suffix)
    data, chance = path.read_bytes(), random.Random(1)
    refusals = 0
    for _ in range(MUTATIONS):
        path.write_bytes(mutate(data, chance))
        refusals += is_refused(program)
    assert refusals > MUTATIONS // 4


def test_a_random_program_loads_or_is_refused(tmp_path):
    chance = random.Random(2)
    refusals = sum(
        is_refused(random_program(chance).save(tmp_path / "m")) for _ in range(MUTATIONS)
    )
    assert 0 < refusals < MUTATIONS * 0.95


def test_every_operator_takes_or_refuses_arguments_that_come_with_the_run(tmp_path):
    chance = random.Random(3)
    kinds = list(OPERATORS) * 30
    refusals = sum(
        is_refused(operation_on_inputs(kind, chance).save(tmp_path / "m")) for kind in kinds
    )
    assert 0 < refusals < len(kinds) * 0.8


@pytest.mark.parametrize("fault", [TypeError, IndexError, ZeroDivisionError])
def test_a_bug_of_ours_is_not_blamed_on_the_file(program, monkeypatch, fault):
    def broken(*_):
        raise fault

    monkeypatch.setattr(Graph, "matmul_v2", broken)
    with pytest.raises(fault):
        load(program)
