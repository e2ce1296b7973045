"""The values of quantised weights and of their products, against the gguf package and float64."""

import numpy as np
import pytest

import matfuse as mf
from quantized import (
    BLOCK_FORMATS,
    FORMATS,
    block_length,
    random_blocks,
    random_codes,
    random_weight,
    values_of_codes,
)
from reference import ACTIVATIONS, BF16, HALVES, TYPES, assert_same, assert_within, normal, wide

each_format = pytest.mark.parametrize("name", FORMATS)
each_input = pytest.mark.parametrize("quantize_input", [None, "int8"])
ROWS = (1, 3, 9, 70)  # one, a few and many take different kernels


def depth(name, wanted):
    """The least in_features from `wanted` on that the format allows."""
    return wanted + -wanted % block_length(name)


def block_maxima(x):
    """For each input, the largest magnitude in its block of 32."""
    starts = np.arange(0, x.shape[1], 32)
    return np.maximum.reduceat(np.abs(x), starts, axis=1)[:, np.arange(x.shape[1]) // 32]


def exact_in_int8(m, k):
    """Inputs that rounding to int8 leaves as they are, if each block of 32 has its own scale."""
    random = np.random.default_rng(1)
    x = random.integers(-127, 128, (m, k))
    x[:, ::32] = random.choice([-127, 127], x[:, ::32].shape)
    scales = 2.0 ** random.integers(-10, -4, x[:, ::32].shape)
    return (x * scales[:, np.arange(k) // 32]).astype(np.float32)


def assert_product(result, x, values):
    """Within the roundings of a sum in float32."""
    x, values = wide(x), wide(values)
    assert_within(result, x @ values.T, np.abs(x) @ np.abs(values).T, x.shape[1] + 4)


@each_input
@pytest.mark.parametrize("name", BLOCK_FORMATS)
def test_blocks_unpack_as_gguf_has_them(name, quantize_input):
    for n, k in [(1, 1), (17, 544), (131, 1300)]:
        blocks, values = random_blocks(name, n, depth(name, k), any_scale=True, seed=n)
        unpacked = mf.unpack(mf.pack_blocks(blocks, name, quantize_input=quantize_input))
        assert unpacked.dtype == np.float32
        assert_same(unpacked, values)


@pytest.mark.parametrize("name", BLOCK_FORMATS)
def test_packed_blocks_are_hardly_larger(name):
    blocks, _ = random_blocks(name, 256, 2048)
    assert blocks.nbytes <= mf.pack_blocks(blocks, name).nbytes <= 1.15 * blocks.nbytes


@each_input
@each_format
def test_products_are_within_their_roundings(name, quantize_input):
    for n, k in [(1, 7), (75, 1100)]:
        packed, values = random_weight(name, n, depth(name, k), quantize_input=quantize_input)
        for m in ROWS:
            x = (exact_in_int8 if quantize_input else normal)(m, values.shape[1])
            assert_product(mf.linear(x, packed), x, values)


@each_format
def test_an_int8_input_is_off_by_half_a_step_of_its_block(name):
    k = depth(name, 200)
    packed, values = random_weight(name, 40, k, quantize_input="int8")
    x = normal(9, k)
    x[:, 5] *= 100
    sizes = np.abs(wide(values)).T
    error = np.abs(mf.linear(x, packed) - wide(x) @ wide(values).T)
    roundings = (k + 4) * np.finfo(np.float32).eps * np.abs(wide(x)) @ sizes
    assert np.all(error <= block_maxima(wide(x)) / 254 @ sizes + roundings)
    assert np.any(error > roundings), "the inputs were not rounded"


@each_input
@each_format
def test_any_weight_takes_16_bit_inputs(name, quantize_input):
    packed, values = random_weight(name, 20, depth(name, 70), quantize_input=quantize_input)
    for dtype in HALVES:
        x = normal(3, values.shape[1], dtype=dtype)
        widened = mf.linear(x.astype(np.float32), packed)
        assert_same(mf.linear(x, packed, out_dtype=np.float32), widened)
        result = mf.linear(x, packed)
        assert result.dtype == dtype
        assert_same(result, widened.astype(dtype))


@pytest.mark.parametrize("quantize", ["bf16", "int8", "int4"])
@pytest.mark.parametrize("source", [np.float64, *HALVES], ids=str)
def test_the_input_need_not_have_the_first_type(source, quantize):
    packed = mf.pack(normal(20, 70, dtype=source), quantize=quantize)
    for dtype in [np.float32, source, *HALVES]:
        assert mf.linear(normal(3, 70, dtype=dtype), packed).dtype == dtype
    assert_product(mf.linear(normal(3, 70), packed), normal(3, 70), mf.unpack(packed))


@each_input
@pytest.mark.parametrize("name", ["q4_0", "q6_K", "codes3", "int8"])
def test_the_epilogue_and_the_transpose(name, quantize_input):
    packed, values = random_weight(name, 37, 256, quantize_input=quantize_input)
    for m in ROWS:
        x = exact_in_int8(m, 256)
        bias, gate, residual = normal(37), normal(m, 37, seed=1), normal(m, 37, seed=2)
        result = mf.linear(x, packed, bias, activation="silu", gate=gate, residual=residual)
        expected = ACTIVATIONS["silu"](wide(x) @ wide(values).T + bias) * gate + residual
        sums = np.abs(wide(x)) @ np.abs(wide(values)).T + np.abs(bias)
        assert_within(result, expected, sums * np.abs(gate) + np.abs(residual), 256 + 16)
        assert_same(mf.matmul(x, packed.T), mf.linear(x, packed))


@each_input
@each_format
@pytest.mark.usefixtures("restore_settings")
def test_a_row_depends_on_no_other_nor_on_threads(name, quantize_input):
    packed, values = random_weight(name, 150, depth(name, 600), quantize_input=quantize_input)
    x = normal(70, values.shape[1])
    mf.set_num_threads(1)
    together = mf.linear(x, packed)
    mf.set_num_threads(3)
    for rows in [slice(0, 1), slice(3, 5), slice(7, 24), slice(None)]:
        assert mf.linear(x[rows], packed).tobytes() == together[rows].tobytes()
    x[2, 40], x[5, -1] = np.nan, np.inf
    result = mf.linear(x, packed)
    assert not np.isfinite(result[[2, 5]]).any()
    assert_same(np.delete(result, [2, 5], 0), np.delete(together, [2, 5], 0))


@each_input
@pytest.mark.parametrize("bits", range(2, 9))
def test_codes_with_each_kind_of_zero_point(bits, quantize_input):
    codes, scales, whole = random_codes(bits, 19, 192, 64, seed=bits)
    noise = normal(*whole.shape)
    kinds = [
        None,
        whole,
        whole.astype(np.int32) + 1,  # GPTQ's first format reaches 2 ** bits
        whole.astype(np.int64) - 1000,
        (whole + noise).astype(np.float16),
        (whole + noise).astype(BF16),
        whole + noise,
        noise * 1e6,
    ]
    x = exact_in_int8(3, 192)
    for zero_points in kinds:
        packed = mf.pack_codes(codes, scales, zero_points, bits=bits, quantize_input=quantize_input)
        meant = np.full(whole.shape, 2 ** (bits - 1)) if zero_points is None else zero_points
        values = values_of_codes(codes, scales, meant, 64)
        if meant.dtype.kind in "iu":
            assert_same(mf.unpack(packed), values)
        else:  # the difference rounds, and then the product
            assert_within(mf.unpack(packed), values, np.abs(values), 1)
        assert_product(mf.linear(x, packed), x, values)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, *HALVES], ids=str)
@pytest.mark.parametrize("bits", [3, 4, 8])
def test_scales_lose_nothing_that_float32_holds(bits, dtype):
    codes, _, zero_points = random_codes(bits, 5, 96, 32)
    scales = (normal(5, 3, dtype=np.float64) * (1 if dtype == np.float16 else 1e20)).astype(dtype)
    values = values_of_codes(codes, scales.astype(np.float32), zero_points, 32)
    packed = mf.pack_codes(codes, scales, zero_points, bits=bits)
    assert_same(mf.unpack(packed), values.astype(np.float32))


@each_input
@pytest.mark.parametrize(
    ("k", "group", "given"),
    [
        (128, 32, False),
        (288, 96, False),  # equal groups
        (301, 128, False),  # a power of two, with a short last group
        (1, 1, False),
        (1100, 1100, False),  # a whole output, of any length
        (2048, 1024, False),
        (192, 128, True),  # which would else be taken for two groups of 96
        (200, 96, True),
        (50, 128, True),
    ],
)
def test_groups_of_codes(k, group, given, quantize_input):
    parts = random_codes(4, 21, k, group)
    options = {"group_size": group} if given else {}
    packed = mf.pack_codes(*parts, bits=4, quantize_input=quantize_input, **options)
    values = values_of_codes(*parts, group)
    assert_same(mf.unpack(packed), values)
    for m in ROWS:
        x = exact_in_int8(m, k)
        assert_product(mf.linear(x, packed), x, values)


@pytest.mark.parametrize("group_size", [None, 64, 512])
@pytest.mark.parametrize("size", [1, 1e-30, 1e30])
def test_int4_keeps_its_bound_and_beats_the_plain_scale(size, group_size):
    group = group_size or 32
    weight = normal(30, 1024) * np.float32(size)
    packed = mf.pack(weight, quantize="int4", group_size=group_size)
    groups = wide(weight).reshape(30, -1, group)
    plain = np.take_along_axis(groups, np.abs(groups).argmax(-1, keepdims=True), -1) / -8
    steps = groups / plain
    errors = np.abs(mf.unpack(packed).reshape(groups.shape) / plain - steps)
    assert np.all(
        errors <= np.where(steps >= 7.5, 1, 0.5) + 2**-19
    )  # 2 ** -19: 8 times two epsilons
    assert np.sum(errors**2) < np.sum((np.clip(np.rint(steps), -8, 7) - steps) ** 2)


@pytest.mark.parametrize("size", [1, 1e-30, 1e30])
def test_int8_keeps_its_bound(size):
    weight = normal(30, 1100) * np.float32(size)
    scales = np.abs(wide(weight)).max(1, keepdims=True) / 127
    errors = np.abs(wide(mf.unpack(mf.pack(weight, quantize="int8"))) - weight) / scales
    assert np.all(errors <= 0.5 + 2**-15)  # 127 times two epsilons


@each_format
def test_some_rows_unpack(name):
    packed, values = random_weight(name, 70, depth(name, 70))
    rows = np.array([[69, 0, 8], [8, 33, 64]])
    assert_same(mf.unpack(packed, rows), values[rows])


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_a_plain_weight_unpacks_in_its_own_type(dtype):
    for shape in [(1, 5), (3, 70), (70, 33)]:
        weight = np.abs(8 * normal(*shape)).astype(dtype)
        unpacked = mf.unpack(mf.pack(weight))
        assert unpacked.dtype == dtype
        assert_same(unpacked, weight)
