"""What is particular to PyTorch: autograd, lazy bits, subclasses and tensors with no memory."""

import itertools
import subprocess
import sys
import weakref

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.autograd import forward_ad
from torch.nn import functional

import matfuse as mf
from reference import integers

A, B, C = (torch.from_numpy(integers(4, 4, seed=seed)) for seed in range(3))


def test_the_result_is_of_the_first_arguments_kind():
    assert torch.equal(mf.mm(A, B.numpy()), A @ B)
    assert type(mf.mm(A.numpy(), B, out_dtype=torch.float32)) is np.ndarray
    out = torch.empty(4, 4)
    assert mf.mm(A.numpy(), B.numpy(), out=out, out_dtype=np.float32) is out
    assert torch.equal(out, A @ B)


def test_a_result_ignores_pytorchs_defaults():
    with torch.device("meta"):
        result = mf.mm(A.double(), B.double())
    assert (result.device.type, result.dtype) == ("cpu", torch.float64)
    assert result.is_contiguous()
    assert not result.requires_grad


def test_views_are_read_where_they_lie():
    whole = torch.arange(100.0).reshape(10, 10)
    a, b = whole[2:6, 1::3].T, whole[7].expand(4, 10)
    assert torch.equal(mf.mm(a, b), a @ b)


def test_no_tensor_is_kept_alive():
    a = A.clone()
    references = [weakref.ref(a), weakref.ref(mf.mm(a, B)), weakref.ref(mf.addmm_(a, B, C))]
    del a
    assert [reference() for reference in references] == [None] * 3


def test_a_result_that_is_too_large():
    column = torch.ones(1).expand(2**27, 1)
    with pytest.raises(MemoryError):
        mf.mm(column, column.T)


@pytest.mark.parametrize(
    "write",
    [
        lambda saved: mf.mm(A, B, out=saved),
        lambda saved: mf.mv(A, B[0], out=saved[1]),
        lambda saved: mf.addmm_(saved, A, B),
    ],
)
def test_autograd_notices_a_write(write):
    saved = C.clone()
    loss = (torch.ones(4, 4, requires_grad=True) * saved).sum()
    write(saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_only_a_write_bumps_the_version():
    a, out = A.clone(), C.clone()
    mf.mm(a, a, out=out)
    with pytest.raises(ValueError, match="shape"):
        mf.mm(a[:2], a, out=out)
    assert (a._version, out._version) == (0, 1)


@pytest.mark.parametrize("name", ["input", "weight", "bias", "gate", "residual", "out"])
@pytest.mark.parametrize("make", [torch.nn.Parameter, lambda x: x.requires_grad_() * 1])
def test_a_gradient_is_never_lost(name, make):
    arguments = {"input": A, "weight": B, "bias": C[0], "gate": C, "residual": A, "out": C.clone()}
    arguments[name] = make(arguments[name].clone())
    with pytest.raises(ValueError, match=rf"linear: {name} requires a gradient.*no_grad"):
        mf.linear(**arguments)
    assert torch.equal(arguments["out"], C)
    with torch.no_grad():
        assert torch.equal(mf.linear(**arguments), (A @ B.T + C[0]) * C + A)


def test_gradients_of_packed_weights_and_scalars():
    with pytest.raises(ValueError, match="pack: weight requires a gradient"):
        mf.pack(torch.nn.Parameter(A))
    with pytest.raises(ValueError, match="alpha requires a gradient"):
        mf.addmm(C, A, B, alpha=torch.tensor(2.0, requires_grad=True))
    assert torch.equal(mf.addmm(C, A, B, alpha=torch.tensor(2.0)), C + 2 * A @ B)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # from the rules that PyTorch loads
def test_a_forward_gradient_is_never_lost():
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(B, C)
        with pytest.raises(ValueError, match="mat2 has a forward-mode gradient"):
            mf.mm(A, dual)
        assert torch.equal(mf.mm(A, dual.detach()), A @ B)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_layers_parameters(mode):
    layer = torch.nn.Linear(4, 7)
    with mode():
        result = mf.linear(A, layer.weight, layer.bias, activation="gelu")
        torch.testing.assert_close(result, functional.gelu(layer(A)))
        assert torch.equal(mf.mm(A, B, out=torch.empty(4, 4)), A @ B)


@pytest.mark.parametrize(
    "name",
    [
        "relu",
        "gelu",
        "silu",
        "sigmoid",
        "tanh",
        "leaky_relu",
        "relu6",
        "hardsigmoid",
        "hardswish",
        "hardtanh",
        "mish",
    ],
)
def test_activations_have_pytorchs_names_and_defaults(name):
    x = torch.linspace(-8, 8, 161, dtype=torch.float64)[:, None]
    result = mf.linear(x, torch.ones(1, 1, dtype=torch.float64), activation=name)
    torch.testing.assert_close(result, getattr(functional, name)(x), rtol=1e-14, atol=1e-14)


def test_the_lazy_negation_bit():
    negated, one = torch.tensor([1 + 2j]).conj().imag, torch.ones(1)
    with pytest.raises(ValueError, match=r"dot: input has the lazy negation.*input\.resolve_neg"):
        mf.dot(negated, one)
    with pytest.raises(ValueError, match="mv: out has the lazy negation bit"):
        mf.mv(one[None], one, out=negated)
    assert mf.dot(negated.resolve_neg(), one) == -2


def test_a_lazy_clone_is_written_alone():
    original = C.clone()
    mf.mm(A, B, out=original._lazy_clone())
    assert torch.equal(original, C)


def test_subclasses():
    class Tagged(torch.Tensor):
        pass

    assert torch.equal(mf.mm(A.as_subclass(Tagged), B), A @ B)
    with FakeTensorMode():
        fake = torch.ones(5, 4)[1:]
    with pytest.raises(TypeError, match="mat2 is a FakeTensor, which overrides __torch_dispatch__"):
        mf.mm(A, fake)


def freed(tensor):
    tensor.untyped_storage().resize_(0)
    return tensor


@pytest.mark.filterwarnings("ignore::UserWarning")  # PyTorch's, about its own unusual layouts
@pytest.mark.parametrize(
    ("make", "exception", "message"),
    [
        (torch.Tensor.to_sparse, TypeError, r"has the layout torch.sparse_coo; use mat2.to_dense"),
        (lambda x: x.to("meta"), ValueError, "is on the device meta"),
        (lambda x: torch.nested.nested_tensor([x, x]), TypeError, "is nested"),
        (lambda x: torch.quantize_per_tensor(x, 1, 0, torch.qint8), TypeError, "is quantized"),
        (freed, TypeError, "has no memory"),
        (lambda x: freed(x[1:]), TypeError, "has no memory"),
        (torch.Tensor.bool, TypeError, "has type bool"),
    ],
)
def test_tensors_that_cannot_be_read(make, exception, message):
    with pytest.raises(exception, match=f"^mm: mat2 {message}"):
        mf.mm(A[:, :3], make(torch.ones(4, 4)))


@pytest.mark.parametrize("transform", [torch.func.vmap, torch.func.functionalize])
def test_function_transforms_are_refused(transform):
    with pytest.raises(TypeError, match="input has no memory"):
        transform(lambda x: mf.matmul(x[1:], B))(torch.ones(2, 4, 4))


SHAPES = [(), (1,), (2,), (3,), (1, 2), (2, 2), (2, 3), (3, 2), (1, 2, 2), (2, 2, 3), (2, 3, 2)]


@pytest.mark.parametrize(
    "name", ["matmul", "mm", "bmm", "mv", "dot", "vdot", "addmm", "baddbmm", "addbmm", "addmv"]
)
def test_the_same_shapes_are_accepted(name):
    for shapes in itertools.product(SHAPES, repeat=3 if "add" in name else 2):
        tensors = [torch.ones(shape) for shape in shapes]
        try:
            expected = getattr(torch, name)(*tensors)
        except (RuntimeError, IndexError):
            with pytest.raises(ValueError, match=f"^{name}: "):
                getattr(mf, name)(*tensors)
        else:
            assert torch.equal(getattr(mf, name)(*tensors), expected), shapes


def test_a_pytorch_without_dlpacks_table_of_functions():
    script = """
import torch, matfuse as mf
if hasattr(torch.Tensor, "__dlpack_c_exchange_api__"):
    del torch.Tensor.__dlpack_c_exchange_api__
a, out = torch.arange(6.0).reshape(2, 3)[:, 1:], torch.empty(2, 2)
with torch.no_grad(), torch.device("meta"):
    result = mf.mm(torch.nn.Parameter(a), a.T)
mf.mm(a, a.T, out=out)
print(type(result).__name__, result.tolist(), out.tolist(), out._version)
"""
    shown = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert shown == "Tensor [[5.0, 14.0], [14.0, 41.0]] [[5.0, 14.0], [14.0, 41.0]] 1\n"
