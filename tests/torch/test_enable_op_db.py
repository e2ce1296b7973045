"""PyTorch's own samples, error inputs and gradient checks, under enable()."""

import math
import warnings
from functools import partial

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import matfuse.torch
from enabling import compare, on_our_kernels, pretend, watching

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # PyTorch's test library uses what PyTorch deprecates
    from torch.testing._internal.common_methods_invocations import op_db
    from torch.testing._internal.common_utils import noncontiguous_like

ADDING = ["addmm", "baddbmm", "addbmm", "addmv"]
NAMES = ["mm", "bmm", *ADDING, "mv", "nn.functional.linear", "matmul", "einsum", "tensordot"]
INFOS = [info for info in op_db if info.name in NAMES and "triton" not in info.variant_test_name]


@pytest.fixture(autouse=True)
def _on_any_cpu(monkeypatch):
    pretend(monkeypatch)


def find(name):
    (info,) = (info for info in op_db if info.name == name)
    return info


def each(infos, keep=lambda dtype: True):
    """Each operator in every type that PyTorch gives it on the CPU."""
    cases = [
        pytest.param(info, dtype, id=f"{info.formatted_name}-{dtype}")
        for info in infos
        for dtype in sorted(info.supported_dtypes("cpu"), key=str)
        if keep(dtype) and dtype != torch.bool
    ]
    return pytest.mark.parametrize(("info", "dtype"), cases)


def is_inexact(dtype):
    return dtype.is_floating_point or dtype.is_complex


def on_tensors(sample, function):
    return sample.transform(lambda x: function(x) if isinstance(x, torch.Tensor) else x)


def tensors_of(sample):
    found = []
    on_tensors(sample, found.append)
    return found


def apply(function, sample, **options):
    return function(sample.input, *sample.args, **sample.kwargs | options)


def bind(function, sample, **options):
    """What compare() takes."""
    return partial(partial, function, sample.input, *sample.args, **sample.kwargs | options)


def widen(x):
    wide = torch.complex128 if x.is_complex() else torch.float64
    return x.detach().to(wide).requires_grad_(x.requires_grad)


def draw(info, dtype, **options):
    """The samples, but for integers with whole scalars. Fractions there are left to PyTorch."""
    torch.manual_seed(0)
    found = list(info.sample_inputs("cpu", dtype, **options))
    for sample in found:
        for name in {"alpha", "beta"} & set(sample.kwargs) if not is_inexact(dtype) else ():
            sample.kwargs = sample.kwargs | {name: math.ceil(sample.kwargs[name])}
    return found


def magnitudes(sample):
    """The sample whose result is the sum of the magnitudes of this one's terms."""
    wide = on_tensors(sample, lambda x: widen(x).detach().abs().requires_grad_(x.requires_grad))
    wide.kwargs = {k: abs(v) if k in ("alpha", "beta") else v for k, v in wide.kwargs.items()}
    return wide


def assert_near(result, exact, magnitude):
    """To a few roundings of the terms' magnitude, which the steps of an einsum may need."""
    assert result.shape == exact.shape
    assert ((result - exact).abs() <= 4 * torch.finfo(result.dtype).eps * magnitude).all()


def expectation(info, sample, dtype):
    """Integers must equal PyTorch's, and floats be near its 64-bit result."""
    own = apply(info.op, sample)
    if is_inexact(dtype):
        exact = apply(info.op, on_tensors(sample, widen))
        check = partial(assert_near, exact=exact, magnitude=apply(info.op, magnitudes(sample)))
    else:
        check = partial(torch.testing.assert_close, expected=own)
    return own, check


def test_every_operator_has_samples():
    assert {info.name for info in INFOS} == set(NAMES)


@each(INFOS)
def test_samples(info, dtype):
    samples = draw(info, dtype)
    samples += [on_tensors(sample, noncontiguous_like) for sample in samples]
    cases = [(sample, *expectation(info, sample, dtype)) for sample in samples]
    with on_our_kernels():
        results = [apply(info.op, sample) for sample, _, _ in cases]
    for result, (_, own, check) in zip(results, cases, strict=True):
        assert (result.dtype, result.stride()) == (own.dtype, own.stride())
        check(result)


@each([info for info in INFOS if info.name in ADDING], lambda dtype: not is_inexact(dtype))
def test_integer_samples_with_fractional_scalars(info, dtype):
    for sample in info.sample_inputs("cpu", dtype):
        compare(bind(info.op, sample))


@each([info for info in INFOS if info.supports_out])
def test_out(info, dtype):
    cases = []
    for sample in draw(info, dtype):
        own, check = expectation(info, sample, dtype)
        outs = [own.new_empty(0)]
        # With a vector on the left, these two resize even an `out` that fits, and warn.
        if info.name not in ("matmul", "nn.functional.linear") or sample.input.ndim > 1:
            outs.append(torch.full_like(own, 99))
        if info.name in ("mm", "bmm", "mv", *ADDING):
            outs.append(noncontiguous_like(torch.full_like(own, 99)))
        cases += [(sample, out, check) for out in outs]
    with on_our_kernels():
        for sample, out, _ in cases:
            assert apply(info.op, sample, out=out) is out
    for _, out, check in cases:
        check(out)


@each([info for info in INFOS if info.name in ADDING])
def test_in_place(info, dtype):
    cases = [(sample, *expectation(info, sample, dtype)) for sample in draw(info, dtype)]
    cases = [(sample, check) for sample, own, check in cases if sample.input.shape == own.shape]
    with on_our_kernels():
        for sample, _ in cases:
            assert apply(info.inplace_variant, sample) is sample.input
    for sample, check in cases:
        check(sample.input)


def gradients(info, sample):
    leaves = [x for x in tensors_of(sample) if x.requires_grad]
    result = apply(info.op, sample)
    return torch.autograd.grad(result, leaves, torch.ones_like(result), materialize_grads=True)


@each(INFOS, is_inexact)
def test_gradients_in_every_type(info, dtype):
    samples = draw(info, dtype, requires_grad=True)
    with on_our_kernels():
        results = [gradients(info, sample) for sample in samples]
    for sample, found in zip(samples, results, strict=True):
        exact, sizes = (
            gradients(info, on_tensors(sample, widen)),
            gradients(info, magnitudes(sample)),
        )
        for triple in zip(found, exact, sizes, strict=True):
            assert_near(*triple)


@each(INFOS, lambda dtype: dtype in (torch.float64, torch.complex128))
@pytest.mark.filterwarnings("ignore:.*torch.jit.script")  # forward mode's first use
def test_gradient_checks(info, dtype):
    for sample in draw(info, dtype, requires_grad=True):

        def function(*tensors, sample=sample):
            rest = iter(tensors)
            return apply(info.op, on_tensors(sample, lambda _: next(rest)))

        tensors = tensors_of(sample)
        with matfuse.torch.enable():
            assert torch.autograd.gradcheck(
                function, tensors, fast_mode=True, check_forward_ad=True
            )
            assert torch.autograd.gradgradcheck(function, tensors, fast_mode=True)


ATTENTION = find("nn.functional.scaled_dot_product_attention")


@pytest.mark.parametrize("info", [*INFOS, ATTENTION], ids=lambda info: info.formatted_name)
def test_error_inputs(info):
    """Few of the operators have any, so some of each one's samples are spoiled too."""
    for error in info.error_inputs("cpu") if info.error_inputs_func else ():
        assert not compare(bind(info.op, error.sample_input))
        with matfuse.torch.enable(), pytest.raises(error.error_type, match=error.error_regex):
            apply(info.op, error.sample_input)
    for sample in draw(info, torch.float32)[:4]:
        first = tensors_of(sample)[0]
        for spoiled in (first.double(), first[None], first.new_ones(7, 7)):
            changed = on_tensors(sample, lambda x, old=first, new=spoiled: new if x is old else x)
            compare(bind(info.op, changed), rtol=1e-4, atol=1e-4)


@each([ATTENTION], lambda dtype: dtype != torch.float64)
def test_attention_and_its_gradients(info, dtype):
    def run(sample):
        result = apply(info.op, sample)
        inputs = [sample.input, *sample.args[:2]]
        return result, *torch.autograd.grad(result, inputs, torch.ones_like(result) / 8)

    samples = draw(info, dtype, requires_grad=True)
    samples = [sample for sample in samples if not sample.kwargs.get("dropout_p")]
    with watching() as calls, matfuse.torch.enable():
        results = list(map(run, samples))
    assert any("attention" in name for name in calls.taken)
    assert not any("attention" in event.name for event in calls.left)
    for sample, found in zip(samples, results, strict=True):
        with sdpa_kernel(SDPBackend.MATH):
            exact = run(on_tensors(sample, lambda x: widen(x) if x.is_floating_point() else x))
        for ours, own, wanted in zip(found, run(sample), exact, strict=True):
            assert (ours.dtype, ours.stride()) == (own.dtype, own.stride())
            # The scores run to 256, and a weight is off by as much as its score is.
            rounding = torch.finfo(dtype).eps + 256 * torch.finfo(torch.float32).eps
            allowed = 4 * (own - wanted).norm() + rounding * wanted.norm()
            assert (ours - wanted).norm() <= allowed


@pytest.mark.parametrize("out_dtype", [None, torch.float32, torch.bfloat16, torch.float16])
def test_scaled_mm(out_dtype):
    info = find("torch._scaled_mm")
    taken = []
    for sample in draw(info, torch.float8_e4m3fn):
        if sample.input.dtype in (torch.float8_e4m3fn, torch.float8_e5m2):
            # Powers of two, which are exact wherever they are applied.
            scales = torch.tensor(2.0), torch.tensor(0.25)
            call = partial(info.op, sample.input, sample.args[0], *scales, out_dtype=out_dtype)
            taken.append(compare(lambda call=call: call))
    assert sum(taken) >= (3 if out_dtype else 2)
