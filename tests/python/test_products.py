"""Cases that other libraries have got wrong, with their right values."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import matfuse as mf
from reference import ACTIVATIONS, FLOATS, assert_same, assert_within, integers, normal, wide

every_float = pytest.mark.parametrize("dtype", FLOATS)


def activate(values, activation, dtype):
    column = np.array(values, dtype).reshape(-1, 1)
    return mf.linear(column, np.ones((1, 1), dtype), activation=activation)[:, 0]


@every_float
@pytest.mark.parametrize("stride", [0, 1, -3, 2**40 + 1])
def test_any_stride_on_an_axis_of_size_one(stride, dtype):
    row = np.ones(512, dtype)
    a = as_strided(row, (1, 512), (stride, row.itemsize))
    out = np.full((1, 512), -1, dtype)
    assert_same(mf.mm(a, np.ones((512, 512), dtype), out=out), np.full((1, 512), 512))


def test_linear_with_a_large_stride_on_an_axis_of_size_one():
    x = integers(1, 384, 4096).transpose(1, 0, 2)
    weight, bias = integers(8, 4096, seed=1), integers(8)
    assert_same(mf.linear(x, weight, bias), x @ weight.T + bias)


def test_zero_stride_on_a_vector():
    assert_same(mf.mm(np.ones((2, 4)), np.broadcast_to(1.0, (4, 1))), [[4], [4]])


def test_a_broadcast_is_not_copied():
    # A copy of the broadcast factor would take 2.5 GiB, and one of either factor 64 MiB.
    script = """
import resource, numpy as np, matfuse as mf
mf.set_num_threads(1)
a, b = np.ones((256, 256, 1, 256), np.float32), np.ones((256, 256, 40), np.float32)
out = np.ones((256, 256, 1, 40), np.float32)
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
mf.matmul(a, b, out=out)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before, out.min(), out.max())
"""
    grown_kib, low, high = subprocess.check_output([sys.executable, "-c", script]).split()
    assert int(grown_kib) < 16 * 1024
    assert float(low) == float(high) == 256


@every_float
def test_beta_zero_reads_neither_the_addend_nor_out(dtype):
    ones, nan = np.ones((1, 1, 1), dtype), np.full((1, 1, 1), np.nan, dtype)
    assert_same(mf.baddbmm(nan, ones, ones, beta=0, out=nan.copy()), ones)
    assert_same(mf.baddbmm_(nan, ones, ones, beta=0), ones)


@every_float
def test_alpha_zero_does_not_read_the_factors(dtype):
    addend, nan = integers(3, 3, dtype=dtype), np.full((3, 3), np.nan, dtype)
    assert_same(mf.addmm(addend, nan, nan, alpha=0, beta=2), 2 * addend)


def test_an_empty_sum_keeps_the_addend():
    ones = np.ones((2, 1, 1))
    assert_same(mf.baddbmm(ones, np.ones((2, 1, 0)), np.ones((2, 0, 1))), ones)


@pytest.mark.parametrize("size", [5, 500])
def test_out_is_a_factor(size):
    a = np.arange(size * size, dtype=np.float32).reshape(size, size)
    reversal = np.eye(size, dtype=np.float32)[::-1]
    left, right = a.copy(), a.copy()
    assert_same(mf.mm(left, reversal, out=left), a[:, ::-1])
    assert_same(mf.mm(reversal, right, out=right), a[::-1])


def test_out_overlaps_a_shifted_addend():
    whole, a = integers(41, 40), integers(40, 40, seed=1)
    expected = whole[:-1] + a @ a
    assert_same(mf.addmm(whole[:-1], a, a, out=whole[1:]), expected)


def test_strides_past_32_bits(tmp_path):
    # The file is sparse, so only the pages that are touched take any room.
    rows = np.memmap(tmp_path / "wide", np.float32, "w+", shape=(2, 2**31 + 8))
    rows[:, :2] = [[1, 2], [3, 4]]
    mf.mm(rows[:, :2], rows[:, :2].copy(), out=rows[:, 4:6])
    assert_same(rows[:, 4:6], [[7, 10], [15, 22]])


def test_a_long_sum_does_not_stall():
    ones = np.broadcast_to(np.float32(1), 2**25)
    assert mf.dot(ones, ones) == 2**25


@every_float
def test_which_gelu(dtype):
    assert activate([1], "gelu", dtype)[0] == pytest.approx(0.841345, abs=1e-6)
    assert activate([1], "gelu_tanh", dtype)[0] == pytest.approx(0.841192, abs=1e-6)


@every_float
@pytest.mark.parametrize("activation", ["relu", "gelu", "gelu_tanh", "silu"])
def test_activations_at_the_ends(activation, dtype):
    assert_same(activate([np.nan, np.inf, -np.inf], activation, dtype), [np.nan, np.inf, 0])


@every_float
@pytest.mark.parametrize("activation", list(ACTIVATIONS), ids=str)
def test_each_name_gives_its_activation(activation, dtype):
    x = np.linspace(-7, 7, 113, dtype=dtype)
    assert_within(activate(x, activation, dtype), ACTIVATIONS[activation](wide(x)), 1 + abs(x), 8)
    assert np.isnan(activate([np.nan], activation, dtype)[0])


@every_float
@pytest.mark.parametrize("least", [(), (0,), (-0.5,), (-np.inf,)], ids=str)
def test_relu_fmax_is_numpys_fmax(least, dtype):
    x = np.array([np.nan, -np.inf, -2, -0.25, 0, 3, np.inf], dtype)
    expected = np.fmax(x, *least or (0,))
    assert_same(activate(x, ("relu_fmax", *least), dtype), expected)
    assert_same(mf.relu_fmax(x, *least), expected)


@every_float
def test_sqrt(dtype):
    assert_same(activate([0, 2.25, np.inf, -1], "sqrt", dtype), [0, 1.5, np.inf, np.nan])


@every_float
@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.usefixtures("restore_settings")
def test_a_row_does_not_depend_on_its_batch(packed, dtype):
    x, weight = normal(40, 1000, dtype=dtype), normal(1000, 1000, dtype=dtype, seed=1)
    weight = mf.pack(weight) if packed else weight
    mf.set_reproducible(not packed)
    together = mf.linear(x, weight)
    for rows in [slice(0, 1), slice(3, 5), slice(7, 24), 39]:
        assert_same(mf.linear(x[rows], weight), together[rows])


@pytest.mark.parametrize(
    ("m", "n", "k"), [(1, 444, 56), (1, 2000, 900), (200, 300, 400), (3, 2, 300_000)]
)
@pytest.mark.usefixtures("restore_settings")
def test_the_result_does_not_depend_on_threads(m, n, k):
    x, weight = normal(m, k), normal(n, k, seed=1)
    mf.set_num_threads(1)
    alone = mf.linear(x, weight)
    mf.set_num_threads(6)
    assert_same(mf.linear(x, weight), alone)


@pytest.mark.usefixtures("restore_settings")
def test_reproducible_results_do_not_depend_on_layout():
    a, b = normal(3, 700), normal(700, 50, seed=1)
    mf.set_reproducible(True)
    assert_same(mf.mm(np.asfortranarray(a), np.asfortranarray(b)), mf.mm(a, b))


@pytest.mark.parametrize("size", [2, 300])
@pytest.mark.usefixtures("restore_settings")
def test_flushing_subnormals(size):
    tiny, identity = np.full((size, size), 1e-39, np.float32), np.eye(size, dtype=np.float32)
    mf.set_num_threads(2)
    mf.set_flush_denormal(True)
    assert not mf.mm(tiny, identity).view(np.uint32).any()
    assert (tiny * 2).view(np.uint32).all(), "the caller's own arithmetic must not flush"
    mf.set_flush_denormal(False)
    assert_same(mf.mm(tiny, identity), tiny)
