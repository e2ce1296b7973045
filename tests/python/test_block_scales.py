"""FP8 with block scales, in scaled_mm and packed, against float64."""

import itertools
import pickle
import zlib
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import matfuse as mf
from reference import BF16, E4M3, E5M2, FP8, HALVES, assert_same, assert_within, normal, wide

E8M0 = np.dtype(ml_dtypes.float8_e8m0fnu)
F32 = np.dtype(np.float32)
ALL = 1 << 40
# The outputs and the inputs that share a scale.
OF_ROWS = [(ALL, ALL), (1, ALL), (1, 128), (1, 32)]
OF_WEIGHTS = [*OF_ROWS, (128, 128)]
each_fp8 = pytest.mark.parametrize("fp8", FP8, ids=str)
each_scale = pytest.mark.parametrize("scale_type", [F32, E8M0], ids=str)
each_flush = pytest.mark.parametrize("flush", [False, True])
pytestmark = pytest.mark.usefixtures("restore_settings")


def values_of(codes, scales, block):
    rows, columns = (np.arange(size) // step for size, step in zip(codes.shape, block, strict=True))
    return wide(codes) * wide(scales)[np.ix_(rows, columns)]


def random_factor(random, shape, block, fp8=E4M3, scale_type=F32):
    """Codes of shape (outputs, inputs), their scales and their values."""
    codes = (random.standard_normal(shape) * 2.0 ** random.integers(-9, 6, shape)).astype(fp8)
    counts = [-(-size // step) for size, step in zip(shape, block, strict=True)]
    counts = [1 if step == ALL else count for count, step in zip(counts, block, strict=True)]
    if scale_type == E8M0:
        scales = random.integers(120, 132, counts, np.uint8).view(E8M0)
    else:
        scales = random.uniform(-2, 2, counts).astype(scale_type)
    return codes, scales, values_of(codes, scales, block)


def in_any_layout(random, array):
    match random.integers(4):
        case 0:
            return np.ascontiguousarray(array)
        case 1:
            return np.asfortranarray(array)
        case 2:
            return array[::-1, ::-1].copy()[::-1, ::-1]
    return np.repeat(array, 2, axis=1)[:, ::2]


def assert_product(result, x, values, bias=0.0):
    """Within the bound of docs/numerics.md, whose roundings are half an epsilon each."""
    x, k = wide(x), x.shape[-1]
    magnitude = np.abs(x) @ np.abs(values).T + np.abs(bias)
    assert_within(result, x @ values.T + bias, magnitude, (min(k, 128) + k // 32 + 4) / 2)


def powers(exponents):
    return (np.asarray(exponents) + 127).astype(np.uint8).view(E8M0)


@pytest.mark.parametrize(("of_a", "of_b"), list(itertools.product(OF_ROWS, OF_WEIGHTS)))
def test_any_scales_agree_with_float64(of_a, of_b):
    random = np.random.default_rng([*of_a, *of_b])
    shapes = [(1, 1, 1), (1, 300, 129), (7, 129, 31), (13, 65, 256), (70, 257, 421), (3, 5, 8300)]
    for m, n, k in [*shapes, *random.integers(1, 200, (3, 3))]:
        types = [(FP8[i], (F32, E8M0)[j]) for i, j in random.integers(2, size=(2, 2))]
        a, scale_a, x = random_factor(random, (m, k), of_a, *types[0])
        b, scale_b, values = random_factor(random, (n, k), of_b, *types[1])
        given = [in_any_layout(random, array) for array in (a, b.T, scale_a, scale_b.T)]
        bias = normal(n)
        result = mf.scaled_mm(*given, bias=bias, out_dtype=F32)
        assert_product(result, x, values, wide(bias))
        packed = mf.scaled_mm(a, mf.pack(b).T, *given[2:], bias=bias, out_dtype=F32)
        assert_product(packed, x, values, wide(bias))


@pytest.mark.parametrize("out_dtype", [F32, *HALVES, *FP8], ids=str)
def test_the_epilogue_follows_the_scaled_sums(out_dtype):
    random = np.random.default_rng(0)
    a, scale_a, _ = random_factor(random, (60, 200), (1, 32), scale_type=E8M0)
    b, scale_b, _ = random_factor(random, (150, 200), (128, 128))
    factors, bias = (a, b.T, scale_a, scale_b.T), normal(150, dtype=BF16)
    t = mf.scaled_mm(*factors, out_dtype=F32) + bias.astype(F32)
    result, amax = mf.scaled_mm(
        *factors, bias=bias, scale_result=0.125, return_amax=True, out_dtype=out_dtype
    )
    most = float(ml_dtypes.finfo(out_dtype).max)
    assert_same(result, np.clip(t * 0.125, -most, most).astype(out_dtype))
    assert amax == np.abs(t).max()


def test_one_factor_may_have_no_scales():
    random = np.random.default_rng(0)
    a, scale_a, x = random_factor(random, (9, 200), (1, 32))
    b, scale_b, values = random_factor(random, (150, 200), (1, 128), scale_type=E8M0)
    assert_product(mf.scaled_mm(a, b.T, scale_a, out_dtype=F32), x, wide(b))
    assert_product(mf.scaled_mm(a, b.T, 0.5, scale_b.T, out_dtype=F32), wide(a) / 2, values)
    result = mf.scaled_mm(a, b.T, None, scale_b.T.view(np.uint8), out_dtype=F32)
    assert_product(result, a, values)


@pytest.mark.parametrize("shape", [(0, 5, 64), (5, 0, 64), (3, 5, 0)])
def test_empty_factors(shape):
    m, n, k = shape
    random = np.random.default_rng(0)
    a, scale_a, _ = random_factor(random, (m, k), (1, 32))
    b, scale_b, _ = random_factor(random, (n, k), (128, 128))
    expected = np.broadcast_to(normal(n), (m, n))
    assert_same(mf.scaled_mm(a, b.T, scale_a, scale_b.T, bias=normal(n), out_dtype=F32), expected)
    assert_same(mf.linear(a.astype(F32), mf.pack_scaled(b, scale_b), normal(n)), expected)


@pytest.mark.parametrize("place", [0, 1])
def test_out_may_be_the_scales(place):
    random = np.random.default_rng(0)
    a, scale_a, _ = random_factor(random, (70, 70 * 32), (1, 32))
    b, scale_b, _ = random_factor(random, (70, 70 * 32), (1, 32))
    scales = [scale_a, scale_b.T]
    expected = mf.scaled_mm(a, b.T, *scales, out_dtype=F32)
    assert_same(mf.scaled_mm(a, b.T, *scales, out=scales[place]), expected)


@each_fp8
@each_flush
@pytest.mark.parametrize("length", [32, 128])
def test_extreme_scales_that_cancel(length, flush, fp8):
    random = np.random.default_rng(0)
    exponents = np.array([-127, 127, -126, 100, 0, -81, 81, -127])
    a, _, _ = random_factor(random, (9, 8 * length), (1, length), fp8)
    b, _, _ = random_factor(random, (70, 8 * length), (1, length), fp8)
    mf.set_flush_denormal(flush)
    scale_a, scale_b = np.tile(exponents, (9, 1)), np.tile(-exponents, (70, 1))
    result = mf.scaled_mm(a, b.T, powers(scale_a), powers(scale_b).T, out_dtype=F32)
    assert_same(result, mf.scaled_mm(a, b.T, powers(0 * scale_a), None, out_dtype=F32))


@each_flush
@pytest.mark.parametrize(
    ("code", "of_a", "of_b", "expected"),
    [
        (2.0**-16, 127, 27, 2.0**127),
        (2.0**-16, 127, 28, np.inf),
        (1, 127, 127, np.inf),
        (0, 127, 127, 0),
        (2.0**15, -127, -34, 2.0**-126),
        (2.0**15, -34, -127, 2.0**-126),
        (2.0**15, -127, -127, 0),
    ],
)
def test_scales_whose_product_is_out_of_range(code, of_a, of_b, expected, flush):
    a = np.full((2, 32), code, E5M2)
    mf.set_flush_denormal(flush)
    result = mf.scaled_mm(a, a.T, powers([[of_a]] * 2), powers([[of_b] * 2]), out_dtype=F32)
    assert_same(result, np.full((2, 2), expected, F32))


@each_flush
@pytest.mark.parametrize("length", [32, 128])
def test_scales_of_any_size_are_within_the_bound(length, flush):
    """Each term of a sum is in range, but its two scales are anywhere in f32's."""
    random = np.random.default_rng(length)
    a, scale_a, _ = random_factor(random, (30, 9 * length - 5), (1, length), E5M2)
    b, scale_b, _ = random_factor(random, (70, 9 * length - 5), (1, length))
    exponents = np.array([-140, 125, -126, 90, 0, -80, 80, -100, 120])
    scale_a, scale_b = (
        (
            scales * 2.0 ** np.minimum(sign * exponents + random.integers(-9, 2, scales.shape), 125)
        ).astype(F32)
        for scales, sign in [(scale_a, 1), (scale_b, -1)]
    )
    x, values = values_of(a, scale_a, (1, length)), values_of(b, scale_b, (1, length))
    mf.set_flush_denormal(flush)
    assert_product(mf.scaled_mm(a, b.T, scale_a, scale_b.T, out_dtype=F32), x, values)


def test_nan_and_an_extreme_scale_stay_in_their_row_and_column():
    random = np.random.default_rng(0)
    a, scale_a, _ = random_factor(random, (20, 100), (1, 32), scale_type=E8M0)
    b, scale_b, _ = random_factor(random, (70, 100), (1, 32))
    expected = mf.scaled_mm(a, b.T, scale_a, scale_b.T, out_dtype=F32)
    scale_a.view(np.uint8)[3, 1:] = 255, 0, 254
    scale_b[5, :2] = 1e-40, np.nan
    a[7, 99] = b[66, 0] = expected[[3, 7]] = expected[:, [5, 66]] = np.nan
    assert_same(mf.scaled_mm(a, b.T, scale_a, scale_b.T, out_dtype=F32), expected)


def test_threads_change_no_bit():
    random = np.random.default_rng(0)
    a, scale_a, _ = random_factor(random, (200, 700), (1, 128))
    b, scale_b, _ = random_factor(random, (300, 700), (128, 128))
    packed, results = mf.pack_scaled(b, scale_b), set()
    for threads in (1, 2, 7):
        mf.set_num_threads(threads)
        result = mf.scaled_mm(a, b.T, scale_a, scale_b.T, out_dtype=F32)
        results.add(result.tobytes() + mf.linear(result.T @ normal(200, 700), packed).tobytes())
    assert len(results) == 1


ONES, WEIGHT = np.ones((3, 300), E4M3), np.ones((130, 300), E4M3)


@pytest.mark.parametrize(
    ("scales", "message"),
    [
        (
            [(3, 2), ()],
            (
                r"scale_a has shape \(3, 2\), but for input of shape \(3, 300\) it must have one "
                r"element, or \(3, 1\) for all inputs, or \(3, 3\) for each 128 inputs, "
                r"or \(3, 10\) for each 32$"
            ),
        ),
        ([(1, 3), ()], r"scale_a has shape \(1, 3\)"),
        ([(30,), ()], r"scale_a has shape \(30,\)"),
        ([(), (2, 3)], r"scale_b .* \(300, 130\) .* \(3, 2\) for each 128 x 128: transpose it$"),
        ([(), (130, 10)], r"scale_b .* \(10, 130\) for each 32, .*: transpose it$"),
        ([(), (5, 130)], r"scale_b .* 128 x 128$"),
    ],
)
def test_scaled_mm_lists_the_shapes_that_would_do(scales, message):
    out = np.full((3, 130), 7, F32)
    with pytest.raises(ValueError, match=f"^scaled_mm: {message}"):
        mf.scaled_mm(ONES, WEIGHT.T, *(np.ones(shape, F32) for shape in scales), out=out)
    assert (out == 7).all()


def test_other_refusals():
    scales = np.ones((3, 3), F32)
    with pytest.raises(TypeError, match=r"scale_a is bfloat16, .* float32, or E8M0"):
        mf.scaled_mm(ONES, WEIGHT.T, scales.astype(BF16))
    with pytest.raises(ValueError, match="only matrices of FP8 take block scales"):
        mf.scaled_mm(ONES.astype(np.int8), WEIGHT.T.astype(np.int8), scales)
    with pytest.raises(TypeError, match="mat2 is quantised, so it takes no FP8 input"):
        mf.scaled_mm(ONES, mf.pack_scaled(WEIGHT, 1.0).T, scales)
    with pytest.raises(TypeError, match="input has type float8_e8m0fnu"):
        mf.mm(scales.astype(E8M0), scales.astype(E8M0))


@pytest.mark.parametrize(
    ("weight", "scales", "error", "message"),
    [
        (WEIGHT.astype(BF16), np.ones((2, 3)), TypeError, "weight is bfloat16"),
        (WEIGHT, np.ones((2, 3), np.int32), TypeError, "scales is int32"),
        (WEIGHT, np.ones((2, 3), E4M3), TypeError, "scales is float8_e4m3fn"),
        (WEIGHT[0], np.ones(3), ValueError, r"weight has shape \(300,\)"),
        (WEIGHT, np.ones((3, 2)), ValueError, r"scales .* \(2, 3\) for each 128 x 128: transpose"),
        (WEIGHT, np.ones((130, 5)), ValueError, r"scales .* \(130, 10\) for each 32"),
        (WEIGHT, np.ones((1, 2, 3)), ValueError, r"scales has shape \(1, 2, 3\)"),
        (WEIGHT[None], np.ones((2, 3)), ValueError, r"scales .* \(1, 2, 3\) for each 128 x 128$"),
        (WEIGHT[None], np.ones((2, 2, 3)), ValueError, r"scales .* stack of shape \(1, 130, 300\)"),
        (WEIGHT[None], np.ones((1, 3, 2)), ValueError, r"scales .* 128 x 128: transpose it$"),
        (np.stack([WEIGHT] * 2), np.ones(2), ValueError, r"scales .* \(2, 1, 1\) for each weight"),
    ],
)
def test_pack_scaled_refuses(weight, scales, error, message):
    with pytest.raises(error, match=f"^pack_scaled: {message}"):
        mf.pack_scaled(weight, scales)


@each_fp8
@pytest.mark.parametrize("scale_type", [F32, E8M0, *HALVES], ids=str)
@pytest.mark.parametrize("block", OF_WEIGHTS)
def test_a_packed_weight_is_exact_and_its_rows_are_their_own(block, scale_type, fp8):
    random = np.random.default_rng(block)
    for n, k in [(1, 1), (33, 95), (150, 421), (5, 8300)]:
        codes, scales, values = random_factor(random, (n, k), block, fp8, scale_type)
        packed = mf.pack_scaled(in_any_layout(random, codes), in_any_layout(random, scales))
        assert_same(mf.unpack(packed), values.astype(F32))
        for dtype in (F32, *HALVES):
            x = in_any_layout(random, normal(19, k, dtype=dtype))
            result = mf.linear(x, packed, out_dtype=F32)
            assert_product(result, x, values)
            for rows in range(1, 8):
                assert_same(mf.linear(x[-rows:], packed, out_dtype=F32), result[-rows:])


@each_fp8
@each_flush
def test_every_code_with_every_e8m0_scale(flush, fp8):
    codes = np.arange(256, dtype=np.uint8).view(fp8)
    scales = np.arange(256, dtype=np.uint8).view(E8M0)
    with np.errstate(over="ignore", invalid="ignore"):
        expected = np.outer(wide(scales), wide(codes)).astype(F32)
    mf.set_flush_denormal(flush)
    finite = np.isfinite(wide(codes))
    # A weight with a NaN, or with the least scale, takes other kernels.
    for of_scales, of_codes in itertools.product([slice(0, 256), slice(1, 256)], [finite, ~finite]):
        pairs = np.meshgrid(codes[of_codes], scales[of_scales])
        packed = mf.pack_scaled(*(side.reshape(-1, 1) for side in pairs))
        values = expected[of_scales, of_codes].reshape(-1, 1)
        assert_same(mf.unpack(packed), values)
        if flush:
            values[np.abs(values) < 2.0**-126] = 0
        for rows, dtype in itertools.product([1, 7], [F32, BF16]):
            result = mf.linear(np.ones((rows, 1), dtype), packed, out_dtype=F32)
            assert_same(result, np.tile(values.T, (rows, 1)))


@each_fp8
@each_flush
@pytest.mark.parametrize("dtype", [F32, BF16], ids=str)
def test_extreme_inputs_meet_extreme_scales(dtype, flush, fp8):
    codes, _, _ = random_factor(np.random.default_rng(0), (70, 128), (1, 32), fp8)
    exponents = np.array([-127, 126, -100, 0])
    x = np.random.default_rng(1).uniform(1, 1.9, (9, 128)).astype(dtype)
    expected = mf.linear(x, mf.pack_scaled(codes, np.ones((70, 4))), out_dtype=F32)
    x = (wide(x) / np.repeat(2.0**exponents, 32)).astype(dtype)
    mf.set_flush_denormal(flush)
    for rows in (1, 9):
        packed = mf.pack_scaled(codes, powers(np.tile(exponents, (70, 1))))
        assert_same(mf.linear(x[:rows], packed, out_dtype=F32), expected[:rows])


@pytest.mark.parametrize("place", [(0, 0), (5, 33), (37, 62), (69, 95)])
def test_one_code_under_the_least_scale_is_not_flushed(place):
    codes = np.zeros((70, 96), E4M3)
    codes[place] = 4
    scales = np.full((70, 3), 127, np.uint8)
    scales[place[0], place[1] // 32] = 0
    mf.set_flush_denormal(True)
    result = mf.linear(np.ones(96, F32), mf.pack_scaled(codes, scales))
    assert_same(result, wide(codes).sum(1) * 2.0**-127)


def test_a_subnormal_input_beside_usual_ones_is_kept():
    packed = mf.pack_scaled(np.eye(32, dtype=E4M3), 2.0**40)
    x = np.ones((9, 32), BF16)
    x[0, 3] = 2.0**-130
    for rows in (1, 9):
        assert_same(mf.linear(x[:rows], packed, out_dtype=F32), wide(x[:rows]) * 2.0**40)


def test_a_packed_weight_in_other_products():
    codes, scales, values = random_factor(np.random.default_rng(0), (70, 200), (1, 32))
    packed = mf.pack_scaled(codes, scales)
    x, gate = normal(3, 5, 200), normal(3, 5, 70)
    plain = mf.matmul(x, packed.T)
    assert_product(plain, x, values)
    result = mf.linear(x, packed, normal(70), activation="relu", gate=gate, residual=gate)
    assert_same(result, np.maximum(plain + normal(70), 0) * gate + gate)
    apart = np.asfortranarray(x)  # so that the batch does not fold into the rows
    assert_same(mf.matmul(apart, packed.T), plain)
    assert_same(mf.unpack(packed, [69, 0]), values[[69, 0]].astype(F32))


@each_scale
@pytest.mark.parametrize("dtype", [F32, *HALVES], ids=str)
@pytest.mark.parametrize("block", OF_WEIGHTS)
def test_a_stack_in_grouped_mm(block, dtype, scale_type):
    random = np.random.default_rng(0)
    experts = [random_factor(random, (150, 300), block, scale_type=scale_type) for _ in range(5)]
    experts[2][0][3, 5] = experts[2][2][3, 5] = np.nan  # which no other expert may see
    codes, scales, values = map(np.stack, zip(*experts, strict=True))
    stack = pickle.loads(pickle.dumps(mf.pack_scaled(codes, scales)))
    assert_same(mf.unpack(stack), values.astype(F32))
    ends, x = [1, 1, 3, 90, 95], normal(100, 300, dtype=dtype)
    expected = np.zeros((100, 150), dtype)
    for i, (start, end) in enumerate(itertools.pairwise([0, *ends])):
        expected[start:end] = mf.linear(x[start:end], mf.pack_scaled(codes[i], scales[i]))
    assert np.isnan(wide(expected)).sum() == 2
    assert_same(wide(mf.grouped_mm(x, stack.mT, offs=ends)), wide(expected))


@pytest.mark.parametrize("scale", [4, np.full((1, 1), 4, BF16), powers([[[2]]])], ids=np.ndim)
def test_one_scale_serves_a_whole_stack(scale):
    codes = normal(3, 70, 200).astype(E4M3)
    assert_same(mf.unpack(mf.pack_scaled(codes, scale)), 4 * codes.astype(F32))


@each_fp8
@pytest.mark.parametrize(
    ("block", "scale_type", "bits"),
    [((128, 128), F32, 8.25), ((1, 32), E8M0, 8.25), ((1, 32), F32, 9)],
)
def test_what_a_packed_weight_is(block, scale_type, bits, fp8):
    codes, scales, _ = random_factor(np.random.default_rng(0), (256, 512), block, fp8, scale_type)
    packed = mf.pack_scaled(codes, scales)
    name = fp8.name.replace("float8", "fp8") + ("_e8m0" if scale_type == E8M0 else "")
    assert (packed.format, packed.group_size, packed.dtype) == (name, block[1], F32)
    assert (packed.quantize, packed.quantize_input) == (None, None)
    assert 0 < packed.nbytes - codes.size * bits / 8 < 1000


def test_damaged_bytes_are_refused():
    data = mf.save_packed(mf.pack_scaled(WEIGHT, np.ones((2, 3))))
    for place, value, name in [(13, 8, "type of scales"), (15, 2, "flags"), (48, 2, "group size")]:
        with pytest.raises(ValueError, match=f"^load_packed: .* damaged: .*{name}"):
            mf.load_packed(data[:place] + bytes([value]) + data[place + 1 :])


def test_the_first_version_still_opens():
    """Users have files like this one, so it is never written again."""
    stored = pickle.loads((Path(__file__).parent / "data/packed_fp8_v1.pickle").read_bytes())
    assert len({(packed.format, packed.group_size) for packed, _, _ in stored}) == 8
    for packed, attributes, checksum in stored:
        assert (packed.shape, packed.format, packed.group_size) == attributes
        assert zlib.crc32((mf.unpack(packed) + 0).tobytes()) == checksum, packed
