"""Packed weights as stored bytes, and as pickles."""

import multiprocessing
import os
import pickle
import subprocess
import sys
import zlib
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import matfuse as mf
from quantized import FORMATS, random_weight
from reference import BF16, TYPES, assert_same, normal

X = normal(3, 512, seed=1)


def described(packed):
    options = (packed.quantize, packed.quantize_input, packed.group_size)
    return (packed.shape, packed.dtype.name, packed.format, *options)


def assert_survives(packed, x):
    loaded = pickle.loads(pickle.dumps(packed))
    assert (described(loaded), loaded.nbytes) == (described(packed), packed.nbytes)
    assert mf.unpack(loaded).tobytes() == mf.unpack(packed).tobytes()
    assert mf.linear(x, loaded).tobytes() == mf.linear(x, packed).tobytes()


@pytest.mark.parametrize("quantize_input", [None, "int8"])
@pytest.mark.parametrize("name", FORMATS)
def test_a_quantized_weight_survives(name, quantize_input):
    packed, _ = random_weight(name, 70, 512, quantize_input=quantize_input)
    assert_survives(packed, X)
    assert len(pickle.dumps(packed)) < 1.1 * packed.nbytes


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_a_plain_weight_survives(dtype):
    for n in (2, 70):
        values = np.abs(4 * normal(n + 3, 33)).astype(dtype)
        assert_survives(mf.pack(values[3:]), values[:3])


@pytest.mark.parametrize("dtype", [np.float64, BF16], ids=str)
@pytest.mark.parametrize(("quantize", "group"), [("bf16", None), ("int8", None), ("int4", 128)])
def test_the_first_type_and_a_short_group_survive(quantize, group, dtype):
    packed = mf.pack(normal(9, 601, dtype=dtype), quantize=quantize, group_size=group)
    assert_survives(packed, normal(3, 601, dtype=dtype))


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_a_view_is_stored_with_its_weight(protocol):
    packed, _ = random_weight("q4_K", 5, 512)
    view, weight = pickle.loads(pickle.dumps((packed.T, packed), protocol))
    assert view.T is weight
    assert_same(mf.matmul(X, view), mf.linear(X, packed))


def test_saved_bytes_load_from_any_buffer():
    packed, values = random_weight("q5_1", 5, 64)
    data = mf.save_packed(packed)
    assert type(data) is bytes
    for form in (data, bytearray(data), memoryview(b"?" + data)[1:], np.frombuffer(data, np.uint8)):
        assert_same(mf.unpack(mf.load_packed(form)), values)


@pytest.mark.parametrize("name", ["q4_0", "codes3", "int4"])
def test_damaged_bytes_are_named(name):
    data = mf.save_packed(random_weight(name, 2, 64)[0])
    for size in range(len(data)):
        with pytest.raises(ValueError, match=rf"^load_packed: .*\b{size}\b"):
            mf.load_packed(data[:size])
    with pytest.raises(ValueError, match=rf"^load_packed: .*\b{len(data) + 1}\b"):
        mf.load_packed(data + b"\0")
    with pytest.raises(ValueError, match=r"^load_packed: .*not"):
        mf.load_packed(bytes(len(data)))


def test_a_cut_off_pickle_is_refused():
    whole = pickle.dumps(random_weight("q8_0", 2, 64)[0])
    with pytest.raises(pickle.UnpicklingError, match="truncated"):
        pickle.loads(whole[:-40])


def test_a_spawned_process_takes_and_gives_one():
    packed, values = random_weight("q6_K", 5, 512, quantize_input="int8")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert_same(pool.submit(mf.matmul, X, packed.T).result(), mf.linear(X, packed))
        assert_same(mf.unpack(pool.submit(mf.pack, values).result()), values)


@pytest.mark.usefixtures("restore_settings")
def test_another_instruction_set_has_the_same_bytes_and_bits():
    script = """
import pickle, sys, matfuse as mf
assert mf.info().kernels.startswith("portable")
mf.set_reproducible(True)
x, weights = pickle.load(sys.stdin.buffer)
answers = [(w, mf.save_packed(w), mf.unpack(w), mf.linear(x, w)) for w in weights]
pickle.dump(answers, sys.stdout.buffer)
"""
    mf.set_reproducible(True)
    weights = [random_weight(name, 70, 512, quantize_input="int8")[0] for name in FORMATS]
    weights.append(mf.pack(normal(70, 512)))
    answer = subprocess.check_output(
        [sys.executable, "-c", script],
        input=pickle.dumps((X, weights)),
        env=os.environ | {"MATFUSE_ISA": "portable"},
    )
    for weight, (returned, data, values, product) in zip(
        weights, pickle.loads(answer), strict=True
    ):
        assert data == mf.save_packed(weight), weight
        assert_same(values, mf.unpack(weight))
        assert_same(product, mf.linear(X, weight))
        assert_same(product, mf.linear(X, returned))


def test_the_first_version_still_opens():
    """Users have files like this one, so it is never written again: a new version gets its own.

    It has a weight of each format and each type, with its attributes and its values' checksum.
    """
    stored = pickle.loads((Path(__file__).parent / "data/packed_weights_v1.pickle").read_bytes())
    assert {packed.format for packed, _, _ in stored} >= {*FORMATS, "bf16", "f32"}
    for packed, attributes, checksum in stored:
        assert described(packed) == attributes
        values = mf.unpack(packed).astype(np.complex128) + 0  # so that no zero is negative
        assert zlib.crc32(values.tobytes()) == checksum, packed
