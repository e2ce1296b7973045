"""CUDA arrays, on the double: streams, the result's kind and place, and the errors."""

import itertools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import cuda_double
import matfuse as mf
from cuda_producers import DL_CUDA_MANAGED, Bare, CuPy, Standard
from producers import READ_ONLY
from reference import E4M3, assert_same, integers

A, B, C = (integers(4, 4, seed=seed) for seed in range(3))
V, BATCH = A[0], integers(3, 4, 4)
STREAMS = [0x7F00_0000_1000, 0x7F00_0000_2000]


@pytest.fixture(autouse=True)
def double():
    with cuda_double.watched() as fresh:
        yield fresh


@pytest.fixture
def cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", CuPy(list(STREAMS)))
    return sys.modules["cupy"]


CALLS = {
    "matmul": lambda on: mf.matmul(on(BATCH), on(B.T)),
    "mm": lambda on: mf.mm(on(A[::-1]), on(B)),
    "bmm": lambda on: mf.bmm(on(BATCH), on(BATCH)),
    "mv": lambda on: mf.mv(on(A), on(V)),
    "dot": lambda on: mf.dot(on(V), on(B[:, 1])),
    "vdot": lambda on: mf.vdot(on(V * 1j), on(V + 1j)),
    "addmm": lambda on: mf.addmm(on(V), on(A), on(B), beta=2, alpha=np.float32(3)),
    "addmm_": lambda on: mf.addmm_(on(C.copy()), on(A), on(B)),
    "baddbmm": lambda on: mf.baddbmm(on(C), on(BATCH), on(BATCH)),
    "addbmm": lambda on: mf.addbmm(on(C), on(BATCH), on(BATCH)),
    "addmv": lambda on: mf.addmv(on(V), on(A), on(V)),
    "linear": lambda on: mf.linear(on(BATCH), on(A), on(V), activation="relu", residual=on(C)),
    "einsum": lambda on: mf.einsum("bij,jk->kbi", on(BATCH), on(B)),
    "einsum in steps": lambda on: mf.einsum("bij,,jk,k", on(BATCH), 2.0, on(B), on(V)),
    "einsum's sum": lambda on: mf.einsum("bii->b", on(BATCH)),
    "einsum of nothing": lambda on: mf.einsum("ij,jk", on(A[:, :0]), on(B[:0])),
    "int_mm": lambda on: mf.int_mm(on(A.astype("i1")), on(B.astype("i1"))),
    "cast": lambda on: mf.cast(on(A), "bfloat16"),
    "copy": lambda on: mf.copy(on(V), out=on(np.zeros((4, 4)))),
    "a number first": lambda on: mf.sub(2, on(A)),
    "a CPU array of rank 0 first": lambda on: mf.mul(np.array(2, "f4"), on(A)),
    "addcmul": lambda on: mf.addcmul(on(A), on(B), on(V), value=2),
    "lerp": lambda on: mf.lerp(on(A), on(B), 0.25),
    "clip": lambda on: mf.clip(on(A), -1, 3),
    "chain": lambda on: mf.chain(on(A), ("add", on(V)), "relu", ("mul", 2)),
}


@pytest.mark.parametrize("device", [0, 1])
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_operators_run_on_the_current_stream_of_the_arrays_device(call, device, cupy, double):
    arrays = []
    result = call(lambda host: arrays.append(cupy.ndarray(host, device)) or arrays[-1])
    expected = call(np.asarray)
    assert (type(result), result.device) == (cupy.ndarray, device)
    assert result.host.dtype == expected.dtype
    assert_same(result.host, expected)
    assert double.places() == {(device, STREAMS[device])}
    assert [array.streams for array in arrays] == [[STREAMS[device]]] * len(arrays)
    assert (cupy.waits, cupy.device) == ([], 0)


def test_einsum_refuses_operands_on_other_devices(cupy):
    for other in (B, cupy.ndarray(B, 1)):
        with pytest.raises(RuntimeError, match=r"einsum: operands\[1\] is not on cuda:0"):
            mf.einsum("ij,jk", cupy.ndarray(A), other)


def test_arrays_are_used_where_they_lie(cupy, double):
    result = mf.mm(cupy.ndarray(A), cupy.ndarray(B))
    assert {x.ctypes.data for x in (A, B, result.host)} <= set(double.product().addresses)


def test_amax_is_made_on_the_device_and_scales_may_be_numbers(cupy):
    a, b = (cupy.ndarray(x.astype(E4M3), 1) for x in (A, B))
    scale = cupy.ndarray(np.array(4, "f4"), 1)
    result, amax = mf.scaled_mm(a, b, 0.5, scale, out_dtype="float32", return_amax=True)
    assert_same(result.host, 2 * A @ B)
    assert (type(amax), amax.device) == (cupy.ndarray, 1)
    assert_same(amax.host, np.abs(2 * A @ B).max())


@pytest.mark.parametrize("axes", list(itertools.permutations(range(3))))
def test_a_pointwise_result_keeps_its_inputs_order(axes, cupy):
    source = integers(2, 3, 4).transpose(axes)
    for kind in (cupy.ndarray, Standard):
        result = mf.mul(kind(source), 2)
        assert (type(result), result.host.strides) == (kind, source.strides)
        assert_same(result.host, 2 * source)


def test_empty_results(cupy):
    assert mf.mm(cupy.ndarray(A[:0]), cupy.ndarray(B)).host.shape == (0, 4)
    assert mf.relu(cupy.ndarray(BATCH[:, :0])).host.shape == (3, 0, 4)
    assert_same(mf.mm(cupy.ndarray(A[:, :0]), cupy.ndarray(B[:0])).host, 0 * A)


@pytest.mark.parametrize(("current", "named"), [(0, 1), (2, 2)])
def test_default_streams_have_dlpacks_names(current, named, cupy, double):
    cupy.streams[0] = current
    a, b = cupy.ndarray(A), Bare(B)
    mf.mm(a, b)
    assert a.streams == b.streams == [named]
    assert double.places() == {(0, current)}


def test_a_library_with_no_known_stream_gets_the_legacy_one(double):
    a, b = Standard(A, 1), Bare(B, 1, DL_CUDA_MANAGED)
    result = mf.mm(a, b)
    assert (type(result), result.device) == (Standard, 1)
    assert_same(result.host, A @ B)
    assert a.streams == b.streams == result.streams == [1]
    assert double.places() == {(1, 0)}


def test_another_librarys_stream_waits_once_the_work_is_queued(cupy, double):
    b, out = cupy.ndarray(B, 1), cupy.ndarray(0 * C, 1)
    assert mf.mm(Bare(A, 1), b, out=out) is out
    assert_same(out.host, A @ B)
    assert b.streams == out.streams == [1]
    assert cupy.waits == [(STREAMS[1], 0)]
    cupy.streams[1] = 0
    mf.mm(Bare(A, 1), b, out=out)
    assert len(cupy.waits) == 1


@pytest.mark.parametrize(
    "first", [Bare(A), Standard(A, flags=READ_ONLY), Standard(A.astype("f8"))], ids=type
)
def test_a_library_that_cannot_make_the_result_needs_out(first, double):
    with pytest.raises(TypeError, match=r"^mm: the result cannot be a \w+, wh.*; pass out=$"):
        mf.mm(first, first)
    assert not double.places()
    out = Bare(0 * first.host)
    assert_same(mf.mm(first, first, out=out).host, A @ A)


def test_a_result_with_other_strides_is_not_written():
    class Padded(Standard):
        def __array_namespace__(self):
            library = super().__array_namespace__()
            library.empty = lambda shape, **_: Standard(np.zeros((4, 8), "f4")[:, :4])
            return library

    with pytest.raises(TypeError, match="makes no dense array"):
        mf.mm(Padded(A), Bare(B))


def test_producers_that_fail():
    with pytest.raises(ValueError, match="mm: out is read-only"):
        mf.mm(Bare(A), Bare(B), out=Bare(C, flags=READ_ONLY))
    with pytest.raises(TypeError, match=r"mm: mat2 has a __dlpack__ and .* that disagree"):
        mf.mm(Standard(A), Bare(B, device_id=1))


def test_arrays_on_different_devices_are_refused(cupy):
    a, elsewhere, out = cupy.ndarray(A), Bare(B, 1), 0 * C
    with pytest.raises(RuntimeError, match=r"^mm: input is on .*0 and mat2 is on .*1, but"):
        mf.mm(a, elsewhere)
    assert elsewhere.streams == [-1]
    with pytest.raises(RuntimeError, match=r"^mm: .*input is on the CPU"):
        mf.mm(B, a)
    with pytest.raises(RuntimeError, match=r"^mm: .*out is on the CPU"):
        mf.mm(a, a, out=out)
    with pytest.raises(RuntimeError, match=r"^chain: .*steps\[0\] is on the CPU"):
        mf.chain(a, ("add", B))
    assert not out.any()


def test_what_is_for_the_cpu_alone(cupy):
    a = cupy.ndarray(A)
    for call in (mf.pack, lambda x: mf.softmax(x, 0), lambda x: mf.linear(x, mf.pack(B))):
        with pytest.raises(RuntimeError, match="on the CPU alone"):
            call(a)


@pytest.mark.usefixtures("restore_settings")
@pytest.mark.parametrize(("name", "dtype"), [("tf32", "f4"), ("narrow_sums", "f2")])
def test_less_exact_sums_are_asked_for(name, dtype, cupy, double):
    a = cupy.ndarray(integers(16, 16, dtype=dtype))
    for allowed in (False, True):
        assert getattr(mf.info(), f"allow_{name}") is allowed
        mf.mm(a, a)
        assert getattr(double.product(), name) is allowed
        getattr(mf, f"set_allow_{name}")(True)


def last_words(module, setup=""):
    """What a new process prints as its first CUDA call fails."""
    script = f"""
import numpy, matfuse, cuda_double, cuda_producers
{setup}
matfuse.relu(cuda_producers.Standard(numpy.ones(2, "f4")))
"""
    environment = os.environ | {"MATFUSE_CUDA_MODULE": str(module)}
    command = [sys.executable, "-c", script]
    support = Path(cuda_double.__file__).parent
    done = subprocess.run(command, cwd=support, env=environment, capture_output=True, check=False)
    return done.stderr.decode().splitlines()[-1]


def test_what_is_missing_is_named_in_the_librarys_words(tmp_path):
    absent = tmp_path / "out" / "f32 (2).so"
    message = last_words(absent)
    assert message.startswith("RuntimeError: relu: the CUDA module is missing")
    assert str(absent) in message
    setup = "cuda_double.Double().library.double_set(cuda_double.NO_DRIVER, 1)"
    message = last_words(cuda_double.MODULE, setup)
    assert message.startswith("RuntimeError: relu: ")
    assert "driver" in message


def cublas_of(module, **variables):
    """The files of cuBLAS and cuBLASLt that the loader would give the module."""
    listing = subprocess.check_output(["ldd", module], env=os.environ | variables, text=True)
    return {Path(os.path.normpath(path)) for path in re.findall(r"=> (.*/libcublas\S*)", listing)}


def test_the_module_takes_pips_cublas_before_the_toolkits(tmp_path):
    """A process loads one, and PyTorch needs its own."""
    (tmp_path / "matfuse").mkdir()
    module = shutil.copy(Path(mf.__file__).with_name("libmatfuse_cuda.so"), tmp_path / "matfuse")
    first, second = cublas_of(module)
    pips = tmp_path / "nvidia" / "cublas" / "lib"
    pips.mkdir(parents=True)
    for library in (first, second):
        (pips / library.name).symlink_to(library)
    assert cublas_of(module, LD_LIBRARY_PATH=str(first.parent)) == set(pips.iterdir())


def test_the_gpus_stages_all_run_before_a_failure_is_reported(tmp_path):
    (tmp_path / "CTestTestfile.cmake").write_text("add_test(unknown false)")
    (tmp_path / "tests" / "cuda").mkdir(parents=True)
    (tmp_path / "tests" / "cuda" / "bench_gpu").symlink_to(shutil.which("true"))
    command = [Path(__file__).parents[2] / "tools" / "test-gpu", tmp_path]
    environment = os.environ | {"PYTHON": "false"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert re.search(r"FAILED +the C tests\n +passed +the C benchmark\n +left out", done.stdout)


def test_no_reference_is_kept(cupy):
    a, b, out = cupy.ndarray(A), Standard(B), cupy.ndarray(0 * C)
    before = list(map(sys.getrefcount, (a, b, out)))
    for _ in range(3):
        result = mf.mm(b, a)
        mf.mm(a, b, out=out)
        with pytest.raises(RuntimeError):
            mf.addmm(a, b, C)
    assert list(map(sys.getrefcount, (a, b, out))) == before
    fresh = Standard(A)
    assert sys.getrefcount(result) == sys.getrefcount(fresh)
