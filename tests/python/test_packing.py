"""The arguments of the functions that make and read packed weights, and the errors for bad ones."""

import gguf
import numpy as np
import pytest

import matfuse as mf
from quantized import (
    BLOCK_FORMATS,
    FORMATS,
    gguf_type,
    random_blocks,
    random_codes,
    random_weight,
    values_of_codes,
)
from reference import BF16, assert_same, normal

BLOCKS, VALUES = random_blocks("q4_0", 5, 64)
CODES, SCALES, ZEROS = random_codes(3, 5, 64, 32)
PACKED = mf.pack_blocks(BLOCKS, "q4_0")


def changed(array, index, value):
    array = array.copy()
    array[index] = value
    return array


@pytest.mark.parametrize("name", BLOCK_FORMATS)
def test_a_format_has_any_case_or_its_number(name):
    blocks, _ = random_blocks(name, 1, 256)
    for spelling in (name, name.lower(), name.upper(), gguf_type(name), int(gguf_type(name))):
        assert mf.pack_blocks(blocks, spelling).format == name


def test_blocks_come_straight_from_a_file(tmp_path):
    made = {name: random_blocks(name, 3, 512) for name in BLOCK_FORMATS}
    writer = gguf.GGUFWriter(tmp_path / "model.gguf", "llama")
    for name, (blocks, _) in made.items():
        writer.add_tensor(name, blocks, raw_dtype=gguf_type(name))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    tensors = gguf.GGUFReader(tmp_path / "model.gguf").tensors
    assert [tensor.name for tensor in tensors] == BLOCK_FORMATS
    for tensor in tensors:
        assert not tensor.data.flags.writeable
        packed = mf.pack_blocks(tensor.data, tensor.tensor_type)
        assert_same(mf.unpack(packed), made[tensor.name][1])


@pytest.mark.parametrize(
    "arrange",
    [
        np.asfortranarray,
        lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
        lambda x: x.repeat(2, 1)[:, ::2],
    ],
    ids=["transposed", "reversed", "spaced"],
)
def test_any_strides(arrange):
    assert_same(mf.unpack(mf.pack_blocks(arrange(BLOCKS), "q4_0")), VALUES)
    packed = mf.pack_codes(*map(arrange, (CODES, SCALES, ZEROS)), bits=3)
    assert_same(mf.unpack(packed), values_of_codes(CODES, SCALES, ZEROS, 32))


@pytest.mark.parametrize(("n", "k"), [(0, 64), (5, 0)])
@pytest.mark.parametrize("quantize_input", [None, "int8"])
def test_empty_weights(n, k, quantize_input):
    weights = [
        mf.pack_blocks(BLOCKS[:n, : k // 32 * 18], "q4_0", quantize_input=quantize_input),
        mf.pack_codes(CODES[:n, :k], SCALES[:n, : k // 32], bits=3, quantize_input=quantize_input),
        mf.pack(VALUES[:n, :k], quantize="int4", quantize_input=quantize_input),
    ]
    for packed in weights:
        assert mf.unpack(mf.load_packed(mf.save_packed(packed))).shape == (n, k)
        assert_same(mf.linear(normal(2, k), packed), np.zeros((2, n)))


@pytest.mark.parametrize("name", FORMATS)
def test_a_weight_describes_itself(name):
    packed, _ = random_weight(name, 64, 512, quantize_input="int8")
    for view in (packed, packed.T):
        assert (view.format, view.dtype, view.quantize_input) == (name, np.float32, "int8")
        assert view.quantize == (name if name in ("int8", "int4") else None)
        assert 64 * 512 // 4 < view.nbytes == packed.nbytes < 64 * 512 * 3 // 2
    assert (packed.shape, packed.T.shape) == ((64, 512), (512, 64))


def test_group_sizes_and_reprs():
    plain, int4 = mf.pack(VALUES), mf.pack(VALUES, quantize="int4", quantize_input="int8")
    codes = mf.pack_codes(CODES, SCALES[:, :1], bits=3)
    assert (plain.format, plain.quantize_input, plain.group_size) == ("f32", None, None)
    assert (int4.group_size, PACKED.group_size, codes.group_size) == (32, 32, 64)
    start = "PackedWeight(shape=(5, 64), dtype=float32"
    assert repr(int4) == f"{start}, quantize=int4, quantize_input=int8)"
    assert repr(PACKED) == f"{start}, format=q4_0)"
    assert repr(codes) == f"{start}, format=codes3)"


@pytest.mark.parametrize(
    "rows",
    [
        3,
        np.int32(3),
        [4, 0, 4],
        [[1], [2]],
        [],
        range(1, 5, 2),
        np.array([[4, 1, 0]], "i4")[:, ::2],
    ],
    ids=repr,
)
def test_rows_are_given_as_to_numpy(rows):
    assert_same(mf.unpack(PACKED, rows), VALUES[rows])


def test_unpack_fills_out_or_gives_another_type():
    out = np.empty((64, 2), np.float64).T
    assert mf.unpack(PACKED, rows=(1, 3), out=out) is out
    assert_same(out, VALUES[[1, 3]])
    rounded = mf.unpack(PACKED, out_dtype=BF16)
    assert rounded.dtype == BF16
    assert_same(rounded, VALUES.astype(BF16))


def test_a_bad_row_leaves_out_untouched():
    out = np.full((2, 64), 7, np.float32)
    with pytest.raises(ValueError, match=r"^unpack: the row 5 is out of range"):
        mf.unpack(PACKED, [0, 5], out=out)
    assert np.all(out == 7)


KNOWN = "must be one of q4_0, q4_1, q5_0, q5_1, q8_0, q4_K, q5_K, q6_K, iq4_nl, mxfp4$"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mf.pack(VALUES, quantize_input="int8"), "^pack: quantize_input"),
        (lambda: mf.pack(VALUES, quantize="bf16", quantize_input="int8"), "^pack: quantize_input"),
        (lambda: mf.pack(VALUES, quantize_input="int4"), "is 'int4', but must be None or 'int8'"),
        (lambda: mf.pack_blocks(BLOCKS, "q2_K"), f"^pack_blocks: format is 'q2_K', but {KNOWN}"),
        (lambda: mf.pack_blocks(BLOCKS, "q4_0\0"), KNOWN),
        (lambda: mf.pack_blocks(BLOCKS, gguf_type("f16")), f"format is .*F16.*, but {KNOWN}"),
        (lambda: mf.pack_blocks(BLOCKS, 2**32 + 2), f"format is 4294967298, but {KNOWN}"),
        (lambda: mf.pack_blocks(BLOCKS[:, :-1], "q4_0"), r"^pack_blocks: blocks.*\b35\b.*\b18\b"),
        (lambda: mf.pack_blocks(BLOCKS, "q4_K"), r"^pack_blocks: blocks.*\b36\b.*\b144\b"),
        (lambda: mf.pack_blocks(BLOCKS[0], "q4_0"), r"^pack_blocks: blocks has shape \(36,\)"),
        (
            lambda: mf.pack_codes(changed(CODES, (4, 63), 8), SCALES, bits=3),
            r"codes.*\b8\b.*3 bits",
        ),
        (lambda: mf.pack_codes(CODES, SCALES, bits=0), "^pack_codes: bits is 0, but .* 2 to 8"),
        (lambda: mf.pack_codes(CODES, SCALES, bits=9), "^pack_codes: bits is 9, but .* 2 to 8"),
        (lambda: mf.pack_codes(CODES, SCALES, bits=2**32 + 3), "bits is 4294967299, but"),
        (lambda: mf.pack_codes(CODES, SCALES[:4], bits=3), r"scales has shape \(4, 2\)"),
        (lambda: mf.pack_codes(CODES, SCALES.repeat(2, 1), bits=3), r"scales.*\b4\b"),
        (lambda: mf.pack_codes(CODES[:, :60], SCALES, bits=3), "60 inputs .* give group_size"),
        (lambda: mf.pack_codes(CODES, SCALES, ZEROS.T, bits=3), r"zero_points has shape \(2, 5\)"),
        (lambda: mf.pack_codes(CODES, SCALES, bits=3, group_size=0), "group_size is 0.* of 32"),
        (lambda: mf.pack_codes(CODES, SCALES, bits=3, group_size=48), "group_size is 48.* of 32"),
        (lambda: mf.pack_codes(CODES, SCALES, bits=3, group_size=64), r"scales.*\(5, 2\)"),
        (lambda: mf.pack_codes(CODES, changed(SCALES, (1, 1), np.inf), bits=3), "scales.*finite"),
        (lambda: mf.pack_codes(CODES, SCALES, ZEROS + 1e39, bits=3), "zero_points.*finite"),
        (lambda: mf.unpack(VALUES), "^unpack: packed .*is a plain tensor"),
        (lambda: mf.unpack(PACKED, -1), "^unpack: the row -1 is out of range"),
        (lambda: mf.unpack(PACKED, out=VALUES[:4].copy()), r"^unpack: out has shape \(4, 64\)"),
        (lambda: mf.save_packed(VALUES), "^save_packed: packed .*is a plain tensor"),
        (lambda: mf.load_packed(BLOCKS), "^load_packed: data must be contiguous bytes"),
        (lambda: mf.load_packed(BLOCKS[:, 0]), "^load_packed: data must be contiguous bytes"),
    ],
)
def test_bad_values(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mf.pack(VALUES, quantize_input=True), "is True, but must be None or 'int8'"),
        (lambda: mf.pack_blocks(BLOCKS), "is missing the argument 'format'"),
        (lambda: mf.pack_blocks(BLOCKS, None), f"format is None, but {KNOWN}"),
        (lambda: mf.pack_blocks(VALUES, "q4_0"), "^pack_blocks: blocks is float32.*uint8"),
        (lambda: mf.pack_codes(CODES, SCALES), "is missing the argument 'bits'"),
        (lambda: mf.pack_codes(CODES, SCALES, bits=3.0), "bits is 3.0, but must be an integer"),
        (lambda: mf.pack_codes(CODES.view("i1"), SCALES, bits=3), "codes is int8.*uint8: add 2"),
        (
            lambda: mf.linear(SCALES, SCALES.astype("i1")),
            "int8.*give quantised weights to pack_codes",
        ),
        (lambda: mf.pack_codes(CODES, ZEROS, bits=3), "scales is uint8"),
        (lambda: mf.pack_codes(CODES, SCALES, ZEROS * 1j, bits=3), "zero_points is complex128"),
        (lambda: mf.unpack(PACKED, [1.0]), "^unpack: rows is float64.*int64"),
        (lambda: mf.unpack(PACKED, True), "^unpack: rows has type bool"),
        (lambda: mf.unpack(PACKED, slice(2)), "^unpack: rows is a slice"),
        (lambda: mf.load_packed(VALUES[0]), "^load_packed: data has type float32"),
        (lambda: mf.linear(VALUES.astype("f8"), PACKED), "^linear: input is float64"),
    ],
)
def test_bad_types(call, message):
    with pytest.raises(TypeError, match=message):
        call()
