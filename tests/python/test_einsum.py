"""einsum against NumPy's: named cases, seeded random ones, what it copies, and its errors."""

import math
import string
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import matfuse as mf
from matfuse._exchange import EINSUM_PLANS, plan_einsum
from producers import Interfaced, Standard, Unversioned, described
from reference import (
    BF16,
    E4M3,
    FP8,
    HALVES,
    TYPES,
    assert_same,
    assert_within,
    integers,
    normal,
)

BOOL = np.dtype(bool)
NUMPYS_TYPES = [BOOL, *(dtype for dtype in TYPES if dtype not in (BF16, *FP8))]
A, B = integers(3, 4), integers(4, 5, seed=1)


def expected_of(equation, operands):
    """NumPy's result, but for narrow floats the exact one, rounded once."""
    dtype = np.result_type(*map(np.asarray, operands))
    if dtype not in (*HALVES, *FP8):
        return np.asarray(np.einsum(equation, *operands))
    with np.errstate(over="ignore"):
        return np.asarray(np.einsum(equation, *(x.astype(float) for x in operands))).astype(dtype)


def check(equation, *operands):
    """For operands whose sums are exact in any order."""
    result, expected = mf.einsum(equation, *operands), expected_of(equation, operands)
    assert (type(result), result.dtype) == (np.ndarray, expected.dtype)
    if result.dtype in (BF16, *FP8):
        result, expected = result.astype(float), expected.astype(float)
    assert_same(result, expected)
    assert result.flags.writeable
    assert result.transpose(np.argsort(result.strides)[::-1]).flags.c_contiguous
    assert not any(np.may_share_memory(result, x) for x in operands)


CASES = {
    "ij,jk->ik": [(3, 4), (4, 5)],
    "ij,jk": [(3, 4), (4, 5)],
    "ji,kj": [(4, 3), (5, 4)],
    "ij,jk->ki": [(3, 4), (4, 5)],
    " i j , j k -> i k ": [(3, 4), (4, 5)],
    "aB,Bc": [(3, 4), (4, 5)],
    "ba,aC": [(3, 4), (4, 5)],  # capitals come first
    "i,i": [(7,), (7,)],
    "i,j": [(3,), (4,)],
    "ij,ij->ij": [(3, 4), (3, 4)],
    "ij,ji->ij": [(3, 4), (4, 3)],
    "ij,ij->j": [(3, 4), (3, 4)],
    "bac,bc->ca": [(300, 5, 40), (300, 40)],
    "ij,kl->": [(3, 4), (5, 2)],
    "ij,jk->i": [(3, 4), (4, 5)],
    "bij,bjk->bik": [(1, 3, 4), (2, 4, 5)],
    "ij,kj->ik": [(3, 1), (5, 4)],
    "...ij,...jk": [(2, 1, 3, 4), (6, 4, 5)],
    "i...j,j...->...i": [(3, 2, 1, 4), (4, 5)],
    "...,...": [(2, 3), (3,)],
    "i->...i": [(3,)],
    "ij": [(3, 4)],
    "ji": [(3, 4)],
    "ii": [(4, 4)],
    "ii->i": [(4, 4)],
    "iji->ji": [(4, 3, 4)],
    "iii,i": [(3, 3, 3), (3,)],
    "ijk->j": [(3, 4, 5)],
    "ijk->": [(30, 40, 50)],
    "i->": [(10007,)],
    "": [()],
    ",": [(), ()],
    ",ij,->ji": [(), (3, 4), ()],
    "ab,bc->ac": [(3, 0), (0, 5)],
    "ab,bc->ca": [(0, 4), (4, 5)],
    "a,a->": [(0,), (1,)],
    "ab,c->c": [(2, 0), (3,)],
    "abc,cba": [(3, 4, 5), (5, 4, 3)],
    "bqhd,bkhd->bhqk": [(2, 5, 3, 4), (2, 6, 3, 4)],
    "ij,jk,kl,lm": [(2, 3), (3, 4), (4, 5), (5, 6)],
    "ni,nj,nk->ijk": [(6, 3), (6, 4), (6, 5)],
    "i,i,i,i,i->i": [(3,)] * 5,
    "pi,qj,ijkl,rk,sl->pqrs": [(2, 3), (2, 3), (3, 3, 3, 3), (2, 3), (2, 3)],
}


@pytest.mark.parametrize("dtype", [np.float64, np.int32])
@pytest.mark.parametrize(("equation", "shapes"), CASES.items(), ids=CASES)
def test_named_equations(equation, shapes, dtype):
    check(equation, *(integers(*shape, dtype=dtype, seed=i) for i, shape in enumerate(shapes)))


def random_array(rng, shape, dtype, may_wrap):
    """Axes in any order, of which some skip elements, run backwards or are broadcast."""
    order = rng.permutation(len(shape)) if rng.random() < 0.5 else np.arange(len(shape))
    steps = rng.choice([1, -1, 2, -3, 0], len(shape), p=[0.75, 0.07, 0.08, 0.05, 0.05])
    sizes = [shape[axis] * abs(steps[axis]) if steps[axis] else 1 for axis in order]
    values = np.asarray(
        rng.integers(-(2**62), 2**62, sizes) if may_wrap else rng.integers(-1, 3, sizes)
    )
    if dtype.kind == "c":
        values = values + 1j * rng.integers(-1, 2, sizes)
    elif dtype.kind == "b":
        values = values > 1
    elif dtype.kind == "u" and not may_wrap:
        values = abs(values)
    array = np.asarray(values).astype(dtype).transpose(np.argsort(order))
    return np.broadcast_to(array[(*(slice(None, None, step or 1) for step in steps), ...)], shape)


def random_equation(rng, most_work):
    """Gives the shapes too. Any label may repeat, broadcast, or be empty."""
    labels = rng.choice(list(string.ascii_letters), rng.integers(1, 8), replace=False)
    unnamed = [f"...{i}" for i in range(rng.choice([0, 0, 1, 2]))]
    choices = [0, 1, 2, 3, 5, 17, 40], None, True, [0.01, 0.09, 0.3, 0.25, 0.2, 0.1, 0.05]
    sizes = {label: rng.choice(*choices) for label in [*labels, *unnamed]}
    while math.prod(filter(None, sizes.values())) > most_work:
        sizes[max(sizes, key=sizes.get)] //= 2
    terms, shapes = [], []
    for _ in range(rng.choice([1, 2, 2, 2, 3, 3, 4, 5])):
        repeats = rng.random() < 0.15
        term = list(rng.choice(labels, rng.integers(0, min(len(labels), 5) + 1), replace=repeats))
        own = {label: 1 if rng.random() < 0.07 else size for label, size in sizes.items()}
        shape = [own[label] for label in term]
        if unnamed and rng.random() < 0.7:
            place = rng.integers(len(term) + 1)
            shape[place:place] = [own[label] for label in unnamed[rng.integers(len(unnamed)) :]]
            term.insert(place, "...")
        terms.append("".join(term))
        shapes.append(shape)
    equation = ",".join(terms)
    if rng.random() < 0.8:
        result = [x for x in rng.permutation(labels) if x in equation and rng.random() < 0.5]
        if unnamed:
            result.insert(rng.integers(len(result) + 1), "...")
        equation += "->" + "".join(result)
    return equation, shapes


@pytest.mark.parametrize("seed", range(20))
def test_random_equations(seed):
    rng = np.random.default_rng(seed)
    for _ in range(40):
        equation, shapes = random_equation(rng, 20_000)
        if rng.random() < 0.3:
            dtypes = [NUMPYS_TYPES[i] for i in rng.integers(len(NUMPYS_TYPES), size=len(shapes))]
        else:
            dtypes = [[BOOL, *TYPES][rng.integers(len(TYPES) + 1)]] * len(shapes)
        wraps = all(dtype.kind in "iu" for dtype in (*dtypes, np.result_type(*dtypes)))
        operands = [random_array(rng, *each, wraps) for each in zip(shapes, dtypes, strict=True)]
        try:
            check(equation, *operands)
        except Exception as error:
            layouts = [(x.dtype.name, x.shape, x.strides) for x in operands]
            raise AssertionError(f"{equation} of {layouts}") from error


@pytest.mark.parametrize("seed", range(4))
def test_random_sums_are_within_their_bound_on_any_threads(seed, restore_settings):
    rng = np.random.default_rng(seed)
    for _ in range(15):
        equation, shapes = random_equation(rng, 500_000)
        operands = [normal(*shape, seed=i) for i, shape in enumerate(shapes)]
        wide = [x.astype(float) for x in operands]
        expected, magnitude = (np.einsum(equation, *each) for each in (wide, map(abs, wide)))
        terms = np.einsum(equation, *map(np.ones_like, wide))
        results = []
        for threads in (1, 3):
            mf.set_num_threads(threads)
            results.append(mf.einsum(equation, *operands))
        assert_within(results[0], expected, magnitude, len(operands) + np.sqrt(terms))
        assert_same(*results)


@pytest.mark.parametrize("equation", ["ij,jk", "ij,jk->j", "ij,jk->ijk"])
def test_each_pair_of_types_gives_numpys(equation):
    for left in NUMPYS_TYPES:
        for right in NUMPYS_TYPES:
            check(equation, abs(A).astype(left), abs(B).astype(right))


def test_numbers_are_arrays_as_in_numpy():
    for number in (2, 2.5, 2j, True, 2**63, np.float16(2), np.int8(2), np.True_):
        check(",ij->ji", number, A)
    check(",", 2, 3)


@pytest.mark.parametrize("dtype", HALVES)
def test_narrow_floats_are_rounded_once(dtype):
    """Each partial result needs more bits than the type has, and in float16 more range."""
    big, signs = np.array([[4096, 1], [4096, 0]], dtype), np.array([1, -1], dtype)
    assert mf.einsum("ij,i->", big, signs) == 1
    for operands in ([big, np.full(2, 32, dtype), signs], [big, signs, np.full(2, 32, dtype)]):
        check("ij,j,i->", *operands)
        check("ij,i,j->", *operands)
    assert mf.einsum("i,i,i->i", *np.array([[1024], [1024], [2**-10]], dtype)) == 1024


def test_fp8_overflows_as_a_cast_does():
    x = np.full(4, 16, E4M3)
    assert np.isnan(mf.einsum("i,i", x, x))


def test_many_truths_do_not_wrap():
    truths = np.ones((256, 256), bool)
    assert mf.einsum("ij,jk,kl,lm,mn", *[truths] * 5).view(np.uint8).tolist() == [[1] * 256] * 256


def test_infinities_and_nans_spread_as_in_numpy():
    a = np.array([[np.inf, 1], [np.nan, 2], [3, 4]])
    for equation in ("ij,j->i", "ij,j->ij", "ij,j->j"):
        with np.errstate(invalid="ignore"):
            check(equation, a, np.array([2.0, 0]))
    check("ij->i", a)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("special", [complex(np.inf, 0), complex(1, -np.inf), complex(1, np.nan)])
def test_a_complex_sum_keeps_the_parts_apart(dtype, special):
    x = integers(3, 3).astype(dtype)
    x[1, 1] = special
    for equation in ("ij->", "ij->i", "ij->j", "ii"):
        result, expected = mf.einsum(equation, x), np.asarray(np.einsum(equation, x))
        np.testing.assert_array_equal(result.real, expected.real)
        np.testing.assert_array_equal(result.imag, expected.imag)


def test_any_byte_but_zero_is_true():
    truths = np.array([16, 128, 0, 255], np.uint8).view(bool)
    assert mf.einsum("i,i->i", truths, truths).view(np.uint8).tolist() == [1, 1, 0, 1]
    assert mf.einsum("i,->", truths, 1.0) == 3


@pytest.mark.parametrize("dtype", [np.float32, np.complex128, bool])
def test_more_axes_than_a_tensor_has(dtype):
    rng = np.random.default_rng(0)
    labels = string.ascii_letters[:15]
    x, gate = (integers(*[2] * rank, seed=rank).astype(dtype) for rank in (15, 4))
    scrambled = "".join(rng.permutation(list(labels)))
    apart = np.zeros([3] * 14, dtype)[(slice(2),) * 14]
    apart[...] = x[0]
    check(f"{labels},XYcl->{scrambled.replace('c', 'X').replace('l', 'Y')}", x, gate)
    check(f"{labels},{scrambled}", x, x)
    check(f"{labels},{scrambled}->{labels}", x, x)
    check(f"{labels},{scrambled}->{scrambled[1:]}", x, x[..., ::-1])
    check("...->...", apart)
    check("...i,...i", apart, x[1].T)
    check("abcdefg,hijklmn", x[(0,) * 8], x[(1,) * 8])
    check("...i,i", np.zeros((1,) * 14 + (0, 2), dtype), x[(0,) * 14])


def test_many_operands():
    turn = np.roll(np.eye(3, dtype=np.float32), 1, 0)
    labels = string.ascii_letters[:41]
    equation = ",".join(labels[i : i + 2] for i in range(40)) + f"->a{labels[-1]}"
    assert_same(mf.einsum(equation, *[turn] * 40), turn)


def peak_bytes(equation, *operands):
    """Beside the result. Partial results come from NumPy, which reports them."""
    mf.einsum(equation, *operands)
    tracemalloc.start()
    try:
        result = mf.einsum(equation, *operands)
        return tracemalloc.get_traced_memory()[1] - result.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ji,kj->ik", [(96, 128), (64, 96)]),
        ("bqhd,bkhd->bhqk", [(2, 64, 4, 64), (2, 64, 4, 64)]),
        ("bhqk,bkhd->bqhd", [(2, 4, 64, 64), (2, 64, 4, 64)]),
        ("aib,ij->ajb", [(16, 64, 64), (64, 64)]),
        ("aic,jac->ij", [(8, 64, 64), (64, 8, 64)]),
        ("iij,jk->ik", [(64, 64, 64), (64, 64)]),
    ],
)
def test_a_pair_is_one_product_where_the_strides_allow(equation, shapes):
    operands = [integers(*shape) for shape in shapes]
    check(equation, *operands)
    assert peak_bytes(equation, *operands) < 4096


@pytest.mark.parametrize("equation", ["ij,jk->ik", "ij,kj->ik", "ji,jk->ik", "ij,ij->ij"])
@pytest.mark.parametrize("size", [3, 100])
def test_a_result_is_row_major_where_that_costs_no_more(equation, size):
    assert mf.einsum(equation, integers(size, size), integers(size, size)).flags.c_contiguous


def test_only_the_smaller_side_is_copied():
    large, small = integers(200, 6, 7, 8), integers(8, 7, 6, 16)
    assert small.nbytes <= peak_bytes("iabc,cbaj->ij", large, small) < 2 * small.nbytes
    assert small.nbytes <= peak_bytes("cbaj,iabc->ij", small, large) < 2 * small.nbytes


def test_operands_are_ordered_to_keep_the_work_small():
    tall, vector = integers(2000, 2), integers(2000)
    assert peak_bytes("ij,kj,k->i", tall, tall, vector) < tall.nbytes


def test_plans_are_kept_by_layout_up_to_a_bound():
    plan_einsum.cache_clear()
    square = integers(4, 4)
    for x in (square, square + 1, square.T, square.astype(float), square[:2]):
        check("ij,jk", x, square)
    assert plan_einsum.cache_info()[:2] == (1, 4)
    for size in range(EINSUM_PLANS + 1):
        mf.einsum("i", np.zeros(size))
    assert plan_einsum.cache_info().currsize == EINSUM_PLANS


def test_threads_share_plans():
    x = integers(70, 70, dtype=float)
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(lambda _: mf.einsum("ij,jk,kl", x, x, x), range(32)):
            assert_same(result, x @ x @ x)


@pytest.mark.parametrize("wrap", [memoryview, Interfaced, Unversioned, described, Standard])
def test_other_kinds_of_array(wrap):
    result = mf.einsum(",ij,jk->ki", 2, wrap(A[::-1]), wrap(B))
    assert type(result) is (Standard if wrap is Standard else np.ndarray)
    assert_same(getattr(result, "array", result), 2 * (A[::-1] @ B).T)


def test_no_operand_is_kept_alive():
    a, truths = A.copy(), B > 0
    before = [sys.getrefcount(x) for x in (a, truths)]
    mf.einsum("ij,jk", a, truths)
    for operands in ([a, truths, a], [a, truths, None]):
        with pytest.raises((ValueError, TypeError)):
            mf.einsum("ij,jk,kl", *operands)
    del operands
    assert [sys.getrefcount(x) for x in (a, truths)] == before


HUGE = np.broadcast_to(np.float32(1), 2**30)


@pytest.mark.parametrize(
    ("arguments", "exception", "message"),
    [
        (("ij,jk", A), ValueError, r"'ij,jk' is an equation for 2 operand\(s\), not 1"),
        (("ij,k", A, B), ValueError, r"'k' does not fit operands\[1\], which has shape \(4, 5\)"),
        (("...ijk", A), ValueError, r"'...ijk' does not fit operands\[0\]"),
        (("ij,ik", A, B), ValueError, r"\(3, 4\) and .* \(4, 5\), .* 3 and 4 for 'i' do not match"),
        (("...,...", A, B), ValueError, r"3 and 4 for an axis of '\.\.\.' do not match"),
        (("ii", A[:1]), ValueError, r"shape \(1, 4\), but its axes 'i' must be equal"),
        (("ij->ii", A), ValueError, "repeats a label, 'i'"),
        (("ij->k", A), ValueError, "has 'k', and no operand does"),
        (("...j->j", A), ValueError, r"needs a '\.\.\.'"),
        (("i1", A), ValueError, "stray '1'"),
        (("ié", A), ValueError, "stray 'é'"),
        (("i..", A), ValueError, r"stray '\.'"),
        (("...i...", A), ValueError, r"stray '\.'"),
        (("ij->i->i", A), ValueError, "stray '-'"),
        (("ij->i,j", A), ValueError, "stray ','"),
        (("i,j", HUGE, HUGE), ValueError, r"the result has shape .* 2\^56 elements"),
        (("i,j", HUGE, HUGE[: 2**25]), MemoryError, "Unable to allocate"),
        (("ij",), TypeError, "takes an equation.* and then its operands"),
        ((A, [0, 1]), TypeError, "takes an equation"),
        (("i", [1.0]), TypeError, r"operands\[0\] is a list, not an array"),
        (("", 2**64), TypeError, r"operands\[0\] has type object"),
        (("ij,jk", A, B.astype(">f4")), TypeError, r"operands\[1\] is big-endian"),
        (("i", np.array(["a"])), TypeError, r"operands\[0\] has type str32; convert it"),
        (("ij", np.ma.array(A > 0)), TypeError, r"operands\[0\] is a masked array"),
        (("ij,jk", A, mf.pack(B)), TypeError, r"operands\[1\] is packed"),
    ],
)
def test_errors_name_their_cause(arguments, exception, message):
    with pytest.raises(exception, match=message) as caught:
        mf.einsum(*arguments)
    assert exception is MemoryError or str(caught.value).startswith("einsum")
