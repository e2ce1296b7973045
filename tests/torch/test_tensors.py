"""What is particular to PyTorch: autograd, lazy bits, subclasses and tensors with no memory."""

import io
import itertools
import pickle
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
from matfuse._torch import find_shortcut
from quantized import random_blocks, random_codes, values_of_codes
from reference import TYPES, integers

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


def test_the_lazy_bits():
    conjugated = torch.tensor([1 + 2j]).conj()
    assert mf.dot(conjugated, torch.ones(1, dtype=torch.complex64)) == 1 - 2j
    assert mf.dot(conjugated.imag, torch.ones(1)) == -2
    assert (mf.copy(conjugated).tolist(), mf.copy(conjugated.imag).tolist()) == ([1 - 2j], [-2])


LAZY = {
    "conjugated": lambda x: x.conj_physical().conj(),
    "negated": lambda x: torch._neg_view(-x),
    "both": lambda x: torch._neg_view(-x.conj_physical()).conj(),
}


@pytest.mark.parametrize("name", ["input", "weight", "bias", "gate", "residual", "out"])
@pytest.mark.parametrize("lazy", LAZY)
@pytest.mark.parametrize("dtype", [torch.complex64, torch.float32, torch.int32], ids=str)
@pytest.mark.parametrize("packed", [False, True])
def test_a_lazy_bit_on_each_tensor(name, lazy, dtype, packed):
    a, b, c = (x + 1j * x.T.flip(0) if dtype.is_complex else x.to(dtype) for x in (A, B, C))
    arguments = {"input": a, "weight": b, "bias": c[0], "gate": c, "residual": a, "out": c.clone()}
    arguments[name] = LAZY[lazy](arguments[name])
    if packed:
        arguments["weight"] = mf.pack(arguments["weight"])
    assert torch.equal(mf.linear(**arguments), (a @ b.T + c[0]) * c + a)


@pytest.mark.parametrize("lazy", LAZY)
@pytest.mark.parametrize("dtype", [torch.complex64, torch.float32, torch.int32], ids=str)
def test_a_lazy_bit_is_unpacked_and_pickled(lazy, dtype):
    weight = A + 1j * B if dtype.is_complex else A.to(dtype)
    packed = mf.pack(LAZY[lazy](weight))
    for form in (packed, pickle.loads(pickle.dumps(packed))):
        assert torch.equal(mf.unpack(form, torch.arange(4)), weight)
        assert torch.equal(mf.linear(weight, form), weight @ weight.T)


def test_tensors_are_imported_and_looked_up():
    blocks, values = random_blocks("q4_0", 5, 64)
    packed = mf.pack_blocks(torch.from_numpy(blocks), "q4_0")
    rows = torch.tensor([[4, 0], [1, 1]])
    assert torch.equal(mf.unpack(packed, rows), torch.from_numpy(values)[rows])
    assert mf.unpack(packed, rows[0, 0], out_dtype=torch.bfloat16).dtype == torch.bfloat16
    parts = random_codes(4, 5, 64, 32)
    packed = mf.pack_codes(*map(torch.from_numpy, parts), bits=4)
    assert np.array_equal(mf.unpack(packed), values_of_codes(*parts, 32))


def test_torch_loads_a_packed_weight_as_weights_only():
    file = io.BytesIO()
    torch.save({"weight": mf.pack(B)}, file)
    file.seek(0)
    with torch.serialization.safe_globals([mf.load_packed]):
        loaded = torch.load(file, weights_only=True)
    assert torch.equal(mf.linear(A, loaded["weight"]), A @ B.T)


@pytest.mark.parametrize("lazy", LAZY)
def test_a_copy_into_a_lazy_view(lazy):
    out = LAZY[lazy](torch.zeros(4, 4, dtype=torch.complex128))
    assert torch.equal(mf.copy(A + 1j * B, out=out), (A + 1j * B).cdouble())


@pytest.mark.parametrize("name", [dtype.name for dtype in TYPES])
def test_every_type_is_read_and_made(name):
    dtype, values = getattr(torch, name), torch.arange(8.0)
    result = mf.cast(values, dtype)
    assert (result.dtype, result.data_ptr() % 64) == (dtype, 0)
    assert torch.equal(result.view(torch.uint8), values.to(dtype).view(torch.uint8))
    assert torch.equal(mf.cast(result, np.float32), values)
    if dtype.is_signed:
        assert torch.equal(mf.cast(torch._neg_view(result), "float32"), -values)
    assert mf.cast(values.numpy(), dtype).dtype.name == name


def test_a_cast_has_its_inputs_memory_order():
    result = mf.cast(A.T, torch.float64)
    assert result.stride() == (1, 4)
    assert torch.equal(result, A.T.double())


def test_an_empty_result_and_one_of_rank_zero():
    assert mf.mm(A[:0], B).shape == (0, 4)
    assert torch.equal(mf.dot(A[0], B[0]), A[0] @ B[0])


def test_ordinary_tensors_are_read_without_asking_python():
    asked = []

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            asked.append(function.__name__)
            return function(*args, **kwargs or {})

    mf.mm(A, B)
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            a, b = A.clone().T, torch.nn.Parameter(B)
            with Watch():
                mf.mm(a, b)
    negated = torch._neg_view(A)
    with Watch():
        mf.mm(negated, B)
    assert set(asked) == {"__get__"}  # of requires_grad


@pytest.mark.parametrize("transform", [torch.func.grad, torch.func.functionalize])
def test_a_transforms_wrappers_are_never_taken_for_ordinary(transform):
    found = []
    transform(lambda x: (found.append(find_shortcut()), x.sum())[1])(torch.ones(2))
    with FakeTensorMode(), torch.inference_mode(), torch.device("meta"):
        ordinary = find_shortcut()
    assert ordinary == find_shortcut() is not None
    assert found[0] in (None, ordinary)


def test_the_keys_of_a_cuda_tensor_are_those_that_pytorch_gives():
    keys = torch._C._dispatch_keys
    with FakeTensorMode():
        cpu, cuda = (keys(torch.empty(1, device=name)).raw_repr() for name in ("cpu", "cuda"))
    assert find_shortcut().cuda_change == cpu ^ cuda != 0


def test_a_lazy_clone_is_written_alone():
    original = C.clone()
    mf.mm(A, B, out=original._lazy_clone())
    assert torch.equal(original, C)


def test_reading_a_lazy_clone_copies_nothing():
    clone = A.clone()._lazy_clone()
    assert torch.equal(mf.addmm(clone, torch._neg_view(clone), B), A - A @ B)
    assert torch._C._is_cow_tensor(clone)


def test_a_graphs_weight_outlives_what_it_was_lazily_cloned_from():
    original = torch.ones(2**24)  # large enough to be unmapped when it is freed
    clone, graph = original._lazy_clone(), mf.Graph()
    graph.output(graph.input("x", (1,)) + graph.weight(clone)[-1:])
    clone.data_ptr()
    del original
    assert graph.run(torch.ones(1))[0].tolist() == [2]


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
        (lambda x: torch._efficientzerotensor(4, 4), TypeError, "has no memory"),
        (lambda x: x.view(*[1] * 11, 4, 4), ValueError, "has 13 axes"),
        (lambda x: x.to(torch.float8_e4m3fnuz), TypeError, r"has type \(DLPack code 11"),
        (torch.Tensor.bool, TypeError, "has type bool"),
    ],
)
def test_tensors_that_cannot_be_read(make, exception, message, capfd):
    tensor = make(torch.ones(4, 4))
    capfd.readouterr()
    with pytest.raises(exception, match=f"^mm: mat2 {message}"):
        mf.mm(A[:, :3], tensor)
    assert capfd.readouterr() == ("", "")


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


def test_a_pytorch_with_neither_the_shortcut_nor_dlpacks_table():
    script = """
import torch, matfuse as mf
if hasattr(torch.Tensor, "__dlpack_c_exchange_api__"):
    del torch.Tensor.__dlpack_c_exchange_api__
del torch._C._dispatch_keys
a, out = torch.arange(6.0).reshape(2, 3)[:, 1:], torch.empty(2, 2)
with torch.no_grad(), torch.device("meta"):
    result = mf.mm(torch.nn.Parameter(a), a.T)
mf.mm(a, a.T, out=out)
assert torch.equal(mf.copy(a.T), a.T)
lazy = torch._neg_view(torch.tensor([1 + 2j]).conj())
assert mf.copy(lazy).tolist() == [-1 + 2j]
print(type(result).__name__, result.tolist(), out.tolist(), out._version)
"""
    shown = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert shown == "Tensor [[5.0, 14.0], [14.0, 41.0]] [[5.0, 14.0], [14.0, 41.0]] 1\n"


def test_block_scales_in_e8m0():
    x, weight = (torch.from_numpy(integers(n, 64, seed=n)).to(torch.float8_e4m3fn) for n in (3, 5))
    scales = (2.0 ** torch.arange(-5, 5)).reshape(5, 2).to(torch.float8_e8m0fnu)
    values = weight.float() * scales.float().repeat_interleave(32, 1)
    result = mf.scaled_mm(x, weight.T, None, scales.T, out_dtype=torch.float32)
    assert torch.equal(result, x.float() @ values.T)
    assert torch.equal(mf.linear(x.float(), mf.pack_scaled(weight, scales)), result)
    with pytest.raises(ValueError, match="scale_b requires a gradient"):
        mf.scaled_mm(x, weight.T, None, scales.requires_grad_().T)


def test_the_matmul_operator_takes_a_packed_weight():
    packed, stack = mf.pack(B), mf.pack(torch.stack([B, C]))
    for x in (A, torch.nn.Parameter(A, requires_grad=False)):
        assert type(x @ packed.T) is torch.Tensor
        assert torch.equal(x @ packed.T, A @ B.T)
        assert torch.equal(x @ stack.mT, A @ torch.stack([B, C]).mT)
    x = A
    x @= packed.T  # which makes a new tensor, as it does with any other factor
    assert x is not A
    assert torch.equal(x, A @ B.T)


def test_the_matmul_operator_loses_no_gradient():
    x, packed = torch.nn.Parameter(A), mf.pack(B)
    with pytest.raises(ValueError, match=r"^matmul: input requires a gradient"):
        x @ packed.T
    with torch.no_grad():
        assert torch.equal(x @ packed.T, A @ B.T)
