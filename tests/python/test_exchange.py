"""Arrays as users have them: the right result, or an error that names the cause and the cure."""

import array
import ctypes
import pickle
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import matfuse as mf
from producers import IS_COPIED, READ_ONLY, Described, Interfaced, Standard, Unversioned, described
from reference import TYPES, assert_same, integers

A, B = integers(3, 4), integers(4, 5, seed=1)
IDENTITY = np.eye(4, dtype=np.float32)
RAMP = np.arange(8, dtype=np.float32)


def read_only(source):
    return np.frombuffer(source.tobytes(), source.dtype).reshape(source.shape)


@pytest.mark.parametrize("wrap", [memoryview, Interfaced, Unversioned])
def test_other_protocols_are_read_and_give_numpy(wrap):
    result = mf.mm(wrap(A[::-1]), wrap(np.asfortranarray(B)))
    assert type(result) is np.ndarray
    assert_same(result, A[::-1] @ B)


@pytest.mark.parametrize("wrap", [memoryview, Interfaced])
def test_other_protocols_are_written_in_place(wrap):
    memory = np.full((5, 3), np.nan, np.float32).T
    out = wrap(memory)
    assert mf.mm(A, B, out=out) is out
    assert_same(memory, A @ B)


def test_buffers_of_the_standard_library():
    assert mf.dot(array.array("d", [1, 2, 3]), (ctypes.c_double * 3)(4, 5, 6)) == 32


def test_the_result_is_of_the_first_arguments_kind():
    result = mf.mm(Standard(A), B)
    assert type(result) is Standard
    assert_same(result.array, A @ B)
    assert type(mf.mm(A, Standard(B))) is np.ndarray


def test_a_new_result_is_an_ordinary_array():
    flags = mf.mm(A, B).flags
    assert (flags.owndata, flags.writeable, flags.c_contiguous) == (True, True, True)
    assert type(mf.dot(RAMP, RAMP)) is np.ndarray


def test_numpy_scalars_are_arrays_of_rank_zero():
    assert_same(mf.addmm(np.float32(2), A, B), 2 + A @ B)
    with pytest.raises(ValueError, match="dot: out is read-only"):
        mf.dot(RAMP, RAMP, out=np.float32(0))


def test_equal_types_need_not_be_one_object():
    assert_same(mf.mm(pickle.loads(pickle.dumps(A)), B.view(B.dtype.newbyteorder("="))), A @ B)


@pytest.mark.parametrize("wrap", [np.asarray, memoryview, Interfaced])
def test_read_only_arrays_are_read_but_not_written(wrap):
    assert_same(mf.mm(wrap(read_only(A)), B), A @ B)
    with pytest.raises(ValueError, match="mm: out is read-only"):
        mf.mm(A, B, out=wrap(read_only(A @ B)))
    with pytest.raises(ValueError, match="addmm_: input is read-only"):
        mf.addmm_(wrap(read_only(A @ B)), A, B)


def test_memory_maps(tmp_path):
    np.save(tmp_path / "a.npy", A)
    mapped = np.load(tmp_path / "a.npy", mmap_mode="r")
    assert type(mf.mm(mapped, B)) is np.ndarray
    out = np.memmap(tmp_path / "out", np.float32, "w+", shape=(3, 5))
    assert mf.mm(mapped, B, out=out) is out
    out.flush()
    assert (tmp_path / "out").read_bytes() == (A @ B).tobytes()
    with pytest.raises(ValueError, match="out is read-only"):
        mf.mm(A, IDENTITY, out=mapped)


def test_unaligned_arrays_are_refused():
    shifted = np.frombuffer(bytearray(b"\0" + RAMP.tobytes()), np.float32, offset=1)
    field = np.zeros(8, [("value", np.float32), ("tag", np.uint8)])["value"]
    for unaligned in (shifted, field):
        with pytest.raises(
            ValueError, match=r"dot: tensor is unaligned.* 4 bytes.*tensor\.copy\(\)"
        ):
            mf.dot(RAMP, unaligned)
    assert mf.dot(RAMP, shifted.copy()) == RAMP @ RAMP
    assert mf.dot(shifted[:0], field[:0]) == 0


@pytest.mark.parametrize("wrap", [np.asarray, memoryview])
def test_big_endian_arrays_are_refused(wrap):
    assert_same(mf.mm(A, B), A @ B)  # so that float32 is a type that has been met
    with pytest.raises(TypeError, match=r"mm: mat2 is big-endian.*astype\('float32'\)"):
        mf.mm(A, wrap(B.astype(">f4")))


@pytest.mark.parametrize("value", [A.tolist(), (1.0, 2.0), 2.0, "text", None])
def test_what_is_no_array_is_refused(value):
    with pytest.raises(TypeError, match=rf"input is a {type(value).__name__}.*numpy\.asarray"):
        mf.matmul(value, B)


def test_a_mask_is_not_dropped():
    with pytest.raises(TypeError, match=r"input is a masked array.*input\.filled"):
        mf.mm(np.ma.masked_less(A, 0), B)


@pytest.mark.parametrize(
    "dtype",
    [
        bool,
        object,
        np.longdouble,
        "U1",
        "M8[s]",
        ml_dtypes.int4,
        ml_dtypes.float8_e4m3fnuz,
        ml_dtypes.float8_e4m3,
        ml_dtypes.float8_e5m2fnuz,
        "V1",
        "V2",
    ],
)
def test_other_types_are_refused_by_name(dtype):
    for known in TYPES:  # a type that has been met must not stand in for one of its size
        mf.cast(A, known)
    other = np.zeros((4, 5), dtype)
    with pytest.raises(TypeError, match=r"mm: mat2 has type .*float32, float64") as refusal:
        mf.mm(A, other)
    assert other.dtype.name in str(refusal.value)


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_every_type_is_read_and_written_in_place(dtype):
    source = np.arange(8).astype(dtype)
    native = [memoryview, Interfaced, Standard] if dtype.type.__module__ == "numpy" else []
    for wrap in [np.asarray, described, *native]:
        out = np.zeros(8, dtype)
        # Before 2.1, NumPy's DLPack cannot say that an array may be written.
        mf.copy(wrap(source), out=out if wrap is Standard else wrap(out))
        assert out.tobytes() == source.tobytes()
    assert mf.copy(described(source)).dtype == dtype


def test_types_with_two_names():
    assert mf.dot(RAMP.astype(np.longlong), RAMP.astype(np.int64)) == 140
    assert mf.dot(array.array("q", [1, 2]), array.array("l", [3, 4])) == 11
    assert mf.dot(b"\1\2", bytearray([3, 4])) == 11


def test_a_result_that_numpy_cannot_export_reaches_its_library():
    result = mf.cast(Standard(A), "bfloat16")
    assert (type(result), result.array.dtype) == (Standard, ml_dtypes.bfloat16)
    assert_same(result.array.astype(np.float32), A)


def test_ml_dtypes_is_imported_when_it_is_needed():
    script = "import numpy, matfuse; print(matfuse.cast(numpy.ones(1), 'float8_e5m2').dtype)"
    assert subprocess.check_output([sys.executable, "-c", script]) == b"float8_e5m2\n"


@pytest.mark.parametrize(("whole", "part"), [("c8", "f4"), ("c16", "f8")])
def test_a_complex_array_needs_the_alignment_of_one_part(whole, part):
    parts = np.arange(6, dtype=part)
    for start in (0, 1):
        shifted = parts[start : start + 4].view(whole)
        assert mf.vdot(shifted, shifted) == np.vdot(shifted, shifted)
    field = np.zeros(2, [("value", whole), ("tag", part)])["value"]
    with pytest.raises(ValueError, match=rf"unaligned.* strides of {field.itemsize}; use"):
        mf.dot(field, field)


def test_the_limit_on_rank():
    deepest = A.reshape((1,) * 10 + A.shape)
    assert_same(mf.matmul(deepest, B), deepest @ B)
    for too_deep in (deepest[None], Standard(deepest[None])):
        with pytest.raises(ValueError, match="input has 13 axes, but the most is 12"):
            mf.matmul(too_deep, B)


def test_dlpack_byte_offset():
    assert_same(mf.mv(IDENTITY, Described(RAMP, [4], byte_offset=16)), [4, 5, 6, 7])


def test_dlpack_strides():
    assert_same(mf.mm(Described(RAMP, [2, 4]), IDENTITY), RAMP.reshape(2, 4))
    backwards = Described(RAMP, [2, 4], [-1, -2], byte_offset=28)
    assert_same(mf.mm(backwards, IDENTITY), [[7, 5, 3, 1], [6, 4, 2, 0]])


def test_dlpack_outputs_that_would_lose_the_result_are_refused():
    memory = np.zeros(4, np.float32)
    flagged = [Described(memory, [4], flags=flags) for flags in (READ_ONLY, IS_COPIED)]
    for out in [*flagged, Unversioned(memory)]:
        with pytest.raises(ValueError, match="out is read-only"):
            mf.mv(IDENTITY, RAMP[4:], out=out)
    assert not memory.any()
    mf.mv(IDENTITY, RAMP[4:], out=Described(memory, [4]))
    assert_same(memory, RAMP[4:])


@pytest.mark.parametrize(
    ("description", "exception", "message"),
    [
        ({"major": 2}, TypeError, "vec was exported as DLPack 2.0"),
        ({"device_type": 8}, ValueError, "vec is on a device of DLPack type 8"),
        ({"lanes": 2}, TypeError, r"vec has type \(DLPack code 2, bits 32, lanes 2\)"),
        ({"bits": 128}, TypeError, "vec has type float128"),
        ({"byte_offset": 2}, ValueError, "vec .* aligned"),
        ({"data": None}, ValueError, "vec .* NULL"),
        ({"shape": [-4]}, ValueError, "vec .* negative size"),
        ({"strides": [2**62]}, ValueError, "vec .* limit"),
    ],
)
def test_bad_dlpack_descriptions(description, exception, message):
    with pytest.raises(exception, match=message):
        mf.mv(IDENTITY, Described(RAMP, **{"shape": [4]} | description))


def test_producers_that_fail():
    class Wrong:
        def __dlpack__(self, **_):
            return 7

    with pytest.raises(TypeError, match="mat2 has a __dlpack__ that gave 7"):
        mf.mm(A, Wrong())
    with pytest.raises(TypeError, match="mat2 cannot be read through DLPack"):
        mf.mm(A, Standard(B.astype(">f4")))


@pytest.mark.parametrize("wrap", [np.asarray, memoryview, Standard, Unversioned])
def test_no_reference_is_kept(wrap):
    source, out = A.copy(), A @ B
    wrapped = wrap(source)
    watched = [source, wrapped, out, source.dtype]
    mf.mm(wrapped, B)
    before = list(map(sys.getrefcount, watched))
    for _ in range(5):
        mf.mm(wrapped, B)
        mf.mm(wrapped, B, out=out)
        for bad in (A, "text", Standard(B > 0)):
            with pytest.raises((TypeError, ValueError), match="mat2"):
                mf.mm(wrapped, bad, out=out)
    assert list(map(sys.getrefcount, watched)) == before
