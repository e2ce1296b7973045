"""Signatures, options, and the errors for bad ones."""

import ast
import copy
import inspect
import pickle
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import matfuse as mf
from reference import assert_same, integers

A, B, C = integers(3, 4), integers(4, 5, seed=1), integers(3, 5, seed=2)
FUNCTIONS = [name for name in mf.__all__ if inspect.isroutine(getattr(mf, name))]


def test_the_stub_has_the_extensions_signatures():
    stub = ast.parse(Path(mf.__file__).with_name("_native.pyi").read_text())
    # Of a function's overloads, the last is the general one.
    declared = {node.name: node.args for node in stub.body if isinstance(node, ast.FunctionDef)}
    native = dict(inspect.getmembers(mf._native, inspect.isbuiltin))
    assert set(declared) == set(native)
    assert {name for name in native if not name.startswith("_")} == set(FUNCTIONS)
    for name, parameters in declared.items():
        for node in ast.walk(parameters):
            if isinstance(node, ast.arg):
                node.annotation = None
        assert f"({ast.unparse(parameters)})" == str(inspect.signature(native[name]))
    assert Path(mf.__file__).with_name("py.typed").exists()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_are_documented_and_can_be_pickled(name):
    function = getattr(mf, name)
    assert function.__name__ == name
    assert function.__doc__
    assert pickle.loads(pickle.dumps(function)) is function


def test_importing_loads_no_optional_package():
    script = "import sys, matfuse; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"torch", "rich", "ml_dtypes"} & set(loaded)


def test_arguments_by_name():
    assert_same(mf.addmm(mat2=B, alpha=2, input=C, mat1=A, out=None), C + 2 * A @ B)
    assert_same(mf.linear(A, B.T, None, gate=None, residual=C), A @ B + C)
    assert_same(mf.mm(A, **{"".join(["mat", "2"]): B}), A @ B)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mf.mm(A), "is missing the argument 'mat2'"),
        (lambda: mf.mm(A, B, C), "takes at most 2 positional arguments, not 3"),
        (lambda: mf.mm(A, B, other=B), "unexpected keyword argument 'other'"),
        (lambda: mf.mm(A, B, input=A), "multiple values for argument 'input'"),
        (lambda: mf.addmm_(C, A, B, out=C), r"addmm_\(\) got an unexpected keyword argument 'out'"),
    ],
)
def test_bad_calls(call, message):
    with pytest.raises(TypeError, match=message):
        call()


@pytest.mark.parametrize(
    "alpha",
    [2, 2.0, 2 + 0j, np.int8(2), np.float32(2), np.longdouble(2), np.array(2.0), Fraction(2)],
    ids=repr,
)
def test_kinds_of_number(alpha):
    assert_same(mf.addmm(C, A, B, alpha=alpha, beta=True), C + 2 * A @ B)


def test_scalars_keep_their_precision():
    one = np.ones((1, 1))
    assert mf.addmm(one, one, one, beta=0, alpha=0.1) == 0.1
    assert mf.addmm(one, one, one, beta=0, alpha=2**70) == 2.0**70


@pytest.mark.parametrize(
    ("options", "exception", "message"),
    [
        ({"alpha": "2"}, TypeError, "alpha is a str, but must be a number"),
        ({"beta": np.ones(2)}, TypeError, "beta is a ndarray, but must be a number"),
        ({"alpha": 1j}, TypeError, "alpha .* must be real"),
        ({"alpha": 10**400}, ValueError, "alpha is an integer too large"),
        ({"activation": "gelu\0"}, ValueError, "activation .* is unknown"),
        ({"activation": "Gelu"}, ValueError, "activation 'Gelu' is unknown.* gelu, .* sqrt"),
        ({"activation": np.tanh}, TypeError, "activation is .*tanh.*, but must be a name"),
        ({"activation": ()}, TypeError, "activation is .*, but must be a name"),
        ({"activation": ("relu", 1)}, ValueError, "activation relu takes 0 parameters"),
        ({"activation": ("clip", 1, 2, 3)}, ValueError, "activation .* has too many parameters"),
        ({"activation": ("swish", "1")}, TypeError, "a parameter of the activation is a str"),
        ({"activation": ("swish", np.nan)}, ValueError, "activation.* is NaN"),
        ({"out_dtype": np.float64}, TypeError, "out has type float32, but out_dtype is float64"),
        ({"out_dtype": bool}, TypeError, "out_dtype is bool; .* float32, float64"),
        ({"out_dtype": "real"}, TypeError, "out_dtype is 'real', not a NumPy or PyTorch type"),
        ({"out_dtype": []}, TypeError, r"out_dtype is \[\], not a NumPy or PyTorch type"),
    ],
)
def test_bad_options_leave_out_untouched(options, exception, message):
    out = C.copy()
    with pytest.raises(exception, match=f"^addmm: {message}"):
        mf.addmm(C, A, B, out=out, **options)
    assert_same(out, C)


@pytest.mark.parametrize("out_dtype", [np.float32, np.dtype("f4"), "float32"])
def test_out_dtype(out_dtype):
    assert mf.mm(A, B, out_dtype=out_dtype).dtype == np.float32
    assert_same(mf.mm(A, B, out_dtype=out_dtype, out=C.copy()), A @ B)


@pytest.mark.parametrize(
    ("name", "shapes", "blamed"),
    [
        ("matmul", [(3, 4), (6, 5)], [0, 1]),
        ("matmul", [(2, 3, 4), (7, 4, 5)], [0, 1]),
        ("matmul", [(), (4, 5)], [0]),
        ("mm", [(1, 3, 4), (4, 5)], [0]),
        ("bmm", [(1, 3, 4), (2, 4, 5)], [0, 1]),
        ("mv", [(3, 4), (4, 1)], [1]),
        ("dot", [(3,), (4,)], [0, 1]),
        ("vdot", [(3,), (3, 1)], [1]),
        ("addmm", [(2, 5), (3, 4), (4, 5)], [0]),
        ("addmm", [(1, 3, 5), (3, 4), (4, 5)], [0]),
        ("baddbmm", [(5,), (2, 3, 4), (1, 4, 5)], [1, 2]),
        ("addbmm", [(2, 3, 5), (2, 3, 4), (2, 4, 5)], [0]),
        ("addmv", [(3,), (3, 4), (5,)], [1, 2]),
        ("linear", [(3, 4), (4, 5)], [0, 1]),
        ("linear", [(3, 4), (5, 4), (3,)], [2]),
        ("addmm_", [(5,), (3, 4), (4, 5)], [0]),
        ("pack", [(1, 2, 3, 4)], [0]),
    ],
)
def test_bad_shapes_are_named(name, shapes, blamed):
    operator = getattr(mf, name)
    with pytest.raises(ValueError, match=f"^{name}: ") as refusal:
        operator(*map(np.ones, shapes))
    parameters = list(inspect.signature(operator).parameters)
    for index in blamed:
        assert parameters[index] in str(refusal.value)
        assert str(shapes[index]) in str(refusal.value)


@pytest.mark.parametrize(
    ("out", "exception", "message"),
    [
        (np.zeros((5, 3), np.float32), ValueError, r"out .*\(5, 3\).*\(3, 5\)"),
        (np.zeros((1, 3, 5), np.float32), ValueError, r"out .*\(1, 3, 5\)"),
        (np.zeros((3, 5), np.float64), TypeError, "out is float64"),
        (as_strided(np.zeros(8, np.float32), (3, 5), (4, 4)), ValueError, "out .*(overlap|share)"),
    ],
)
def test_a_bad_out_is_left_untouched(out, exception, message):
    with pytest.raises(exception, match=message):
        mf.mm(A, B, out=out)
    assert not out.any()


def test_mixed_types_are_named():
    with pytest.raises(TypeError, match=r"(?=.*mat2)(?=.*float32)(?=.*float64)"):
        mf.mm(A, B.astype(np.float64))


def test_results_that_are_too_large():
    column = np.broadcast_to(1.0, (2**27, 1))
    with pytest.raises(MemoryError):
        mf.mm(column, column.T)
    column = np.broadcast_to(1.0, (2**40, 1))
    with pytest.raises(ValueError, match="limit"):
        mf.mm(column, column.T)


def test_a_packed_weight_is_a_private_copy():
    weight = B.T.copy()
    packed = mf.pack(weight)
    weight[...] = np.nan
    assert_same(mf.linear(A, copy.deepcopy(packed)), A @ B)
    assert (packed.shape, packed.dtype) == ((5, 4), np.float32)
    assert repr(packed) == "PackedWeight(shape=(5, 4), dtype=float32)"


def test_a_transposed_packed_weight_is_a_second_factor():
    factor = mf.pack(B.T).T
    mf.pack(-B.T)  # would reuse the memory, if the view did not keep it
    assert (factor.shape, factor.T.shape) == ((4, 5), (5, 4))
    assert_same(mf.matmul(A, factor), A @ B)
    assert_same(mf.addmm(C, A, factor), C + A @ B)


def test_a_packed_weight_is_only_a_weight():
    square = integers(4, 4)
    packed = mf.pack(square)
    calls = [
        lambda: mf.linear(packed, square),
        lambda: mf.linear(square, square, packed),
        lambda: mf.linear(square, square, out=packed),
        lambda: mf.mm(square, packed),
        lambda: mf.pack(packed),
    ]
    for call in calls:
        with pytest.raises(ValueError, match="packed"):
            call()
    with pytest.raises(TypeError, match="cannot create"):
        mf.PackedWeight()
