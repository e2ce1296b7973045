"""Packed stacks of weights, such as a layer's experts."""

import gc
import itertools
import pickle
import zlib
from pathlib import Path

import numpy as np
import pytest

import matfuse as mf
from quantized import BLOCK_FORMATS, FORMATS, random_blocks, random_codes
from reference import BF16, HALVES, TYPES, assert_same, normal

COUNT = 6
ENDS = np.cumsum([1, 0, 150, 3, 20, 7])


def packer(name, n, k, **options):
    """A function that packs a format, and its arguments for a stack."""
    if name in BLOCK_FORMATS:
        parts = [random_blocks(name, COUNT * n, k)[0]]
        pack, options = mf.pack_blocks, options | {"format": name}
    elif name.startswith("codes"):
        bits = int(name.removeprefix("codes"))
        parts = random_codes(bits, COUNT * n, k, 64)
        pack, options = mf.pack_codes, options | {"bits": bits, "group_size": 64}
    else:
        parts = [normal(COUNT * n, k)]
        pack, options = mf.pack, options | {"quantize": name}
    # The stack's axis is not the outermost in memory.
    stacks = [part.reshape(n, COUNT, -1).swapaxes(0, 1) for part in parts]
    return lambda *arrays: pack(*arrays, **options), stacks


def assert_is_its_weights(stack, weights, x):
    assert stack.shape == (len(weights), *weights[0].shape)
    assert stack.format == weights[0].format
    assert_same(mf.unpack(stack), np.stack([mf.unpack(weight) for weight in weights]))
    assert_same(mf.unpack(stack.mT), mf.unpack(stack).swapaxes(1, 2))
    batch = np.stack([x[:5]] * len(weights))
    assert_same(mf.bmm(batch, stack.mT), np.stack([mf.linear(x[:5], w) for w in weights]))
    for i, weight in enumerate(weights):
        assert mf.save_packed(stack[i]) == mf.save_packed(weight)


def assert_rows_keep_their_bits(stack, weights, x):
    """Each row has the bits that it has alone, with whichever others it goes."""
    experts = np.searchsorted(ENDS, np.arange(len(x)), "right")
    bias = normal(*stack.shape[:2], dtype=x.dtype, seed=2)
    alone = [
        mf.linear(row, weights[i], bias[i], activation="silu")
        for row, i in zip(x, experts, strict=True)
    ]
    for threads in (1, 2, 5):
        mf.set_num_threads(threads)
        result = mf.grouped_mm(x, stack.mT, offs=ENDS, bias=bias, activation="silu")
        assert result.tobytes() == np.stack(alone).tobytes()


@pytest.mark.usefixtures("restore_settings")
@pytest.mark.parametrize(
    ("name", "quantize_input"), [("bf16", None), *itertools.product(FORMATS, [None, "int8"])]
)
def test_every_format_stacks(name, quantize_input):
    pack, parts = packer(name, 200, 768, quantize_input=quantize_input)
    stack = pack(*parts)
    weights = [pack(*(part[i] for part in parts)) for i in range(COUNT)]
    x = normal(ENDS[-1], 768, seed=1)
    assert_is_its_weights(stack, weights, x)
    assert_is_its_weights(pickle.loads(pickle.dumps(stack)), weights, x)
    assert_rows_keep_their_bits(stack, weights, x)
    assert_rows_keep_their_bits(stack, weights, x.astype(BF16))


@pytest.mark.usefixtures("restore_settings")
@pytest.mark.parametrize(("n", "k"), [(1, 1), (2, 600), (9, 33), (200, 1100)])
@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_every_type_stacks(dtype, n, k):
    values = np.abs(2 * normal(COUNT, n, k)).astype(dtype)
    x = np.abs(2 * normal(ENDS[-1], k, seed=1)).astype(dtype)
    stack, weights = mf.pack(values), [mf.pack(weight) for weight in values]
    assert_is_its_weights(stack, weights, x)
    assert_is_its_weights(mf.load_packed(memoryview(b"?" + mf.save_packed(stack))[1:]), weights, x)
    if dtype in (np.float32, np.float64, *HALVES):
        assert_rows_keep_their_bits(stack, weights, x)


def test_one_weights_subnormal_numbers_count():
    values = np.zeros((2, 70, 64), BF16)
    values[0], values[1] = 1, 2.0**-130
    x = np.full((120, 64), 2.0**100, BF16)
    result = mf.grouped_mm(x, mf.pack(values).mT, offs=[60, 120])
    assert_same(result[:, 0], np.repeat([2.0**106, 2.0**-24], 60))


@pytest.mark.parametrize("quantize", [None, "int4"])
@pytest.mark.parametrize("shape", [(0, 4, 32), (2, 0, 32), (2, 4, 0), (1, 4, 32)])
def test_a_stack_may_be_empty(shape, quantize):
    count, n, k = shape
    stack = pickle.loads(pickle.dumps(mf.pack(np.ones(shape, np.float32), quantize=quantize)))
    assert_same(mf.unpack(stack), np.ones(shape))
    result = mf.grouped_mm(np.ones((3, k), np.float32), stack.mT, offs=[3] * count)
    assert_same(result, np.full((3, n), k if count else 0))


def test_a_selected_weight_is_a_view_that_is_stored_alone():
    values = normal(4, 40, 64)
    stack = mf.pack(values)
    last, turned = stack[-1], stack.mT[np.int64(1)]
    assert stack.mT.mT is stack
    assert len(pickle.dumps(turned)) < stack.nbytes / 3
    assert repr(stack.mT) == "PackedWeight(shape=(4, 64, 40), dtype=float32)"
    del stack
    gc.collect()
    assert_same(mf.unpack(last), values[3])
    assert_same(mf.unpack(pickle.loads(pickle.dumps(turned))), values[1].T)


STACK = mf.pack(normal(3, 4, 32))
CODES, SCALES = np.zeros((3, 4, 32), np.uint8), np.ones((3, 4, 1), np.float32)


def changed(array, place, value):
    array = array.copy()
    array[place] = value
    return array


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: STACK[3], IndexError, "3 is out of range for a stack of 3"),
        (lambda: STACK[-4], IndexError, "-4 is out of range"),
        (lambda: STACK[:2], TypeError, "slice"),
        (lambda: STACK[0][0], TypeError, "only a packed stack"),
        (lambda: STACK.T, ValueError, "use mT"),
        (lambda: mf.unpack(STACK, [0]), ValueError, "packed is a stack"),
        (lambda: mf.linear(normal(32), STACK), ValueError, "1 or 2 axes"),
        (lambda: mf.grouped_mm(normal(2, 4), STACK, offs=[0, 1, 2]), ValueError, "transpose it"),
        (lambda: mf.addbmm(normal(4), normal(3, 2, 32), STACK.mT), ValueError, "summed over"),
        (lambda: mf.pack(normal(1, 3, 4, 32)), ValueError, "or 3 for a stack"),
        (lambda: mf.pack(normal(65537, 0, 1)), ValueError, "at most 65536 weights"),
        (lambda: mf.pack_codes(CODES, SCALES[0], bits=4), ValueError, "stacks of as many"),
        (lambda: mf.pack_codes(CODES, SCALES, SCALES[:2], bits=4), ValueError, "stacks of as many"),
        (
            lambda: mf.pack_codes(changed(CODES, (2, 1, 7), 16), SCALES, bits=4),
            ValueError,
            r"codes\[2, 1, 7\] is 16",
        ),
        (
            lambda: mf.pack_codes(CODES, changed(SCALES, (1, 3), np.inf), bits=4),
            ValueError,
            r"scales\[1, 3, 0\] is inf",
        ),
    ],
)
def test_misuse_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_damaged_bytes_are_named():
    data = mf.save_packed(STACK)
    for size in range(0, len(data), 4):
        with pytest.raises(ValueError, match=rf"^load_packed: .*\b{size}\b"):
            mf.load_packed(data[:size])
    for count in (-1, 2**32 + 3):
        with pytest.raises(ValueError, match="count of weights is not valid"):
            mf.load_packed(data[:56] + count.to_bytes(8, "little", signed=True) + data[64:])
    empty = mf.save_packed(mf.pack(np.ones((3, 1, 0), np.float32)))
    with pytest.raises(ValueError, match="count of weights is not valid"):
        mf.load_packed(empty[:32] + (2**55).to_bytes(8, "little") + empty[40:])


def test_the_first_stacks_still_open():
    """Users have files like this one, so it is never written again."""
    stored = pickle.loads((Path(__file__).parent / "data/packed_stacks_v1.pickle").read_bytes())
    assert [stack.format for stack, _, _ in stored] == ["f32", "bf16", "int4", "codes3", "q4_K"]
    for stack, shape, checksum in stored:
        assert stack.shape == shape
        assert zlib.crc32((mf.unpack(stack) + 0).tobytes()) == checksum, stack
