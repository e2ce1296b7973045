"""PyTorch's own sample inputs and error inputs for each operator."""

import warnings
from functools import partial

import pytest
import torch
from torch.testing._comparison import default_tolerances

import matfuse as mf

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # PyTorch's test library uses what PyTorch deprecates
    from torch.testing._internal.common_methods_invocations import op_db
    from torch.testing._internal.common_utils import noncontiguous_like

ADDING = ["addmm", "baddbmm", "addbmm", "addmv"]
NAMES = ["matmul", "mm", "bmm", "mv", "dot", "vdot", *ADDING, "nn.functional.linear"]
INFOS = [info for info in op_db if info.name in NAMES]


def each(infos):
    return pytest.mark.parametrize("info", infos, ids=lambda info: info.formatted_name)


def each_with_its_types(infos):
    """Each operator in every type that PyTorch gives it on the CPU."""
    cases = [
        pytest.param(info, dtype, id=f"{info.formatted_name}-{dtype}")
        for info in infos
        for dtype in sorted(info.supported_dtypes("cpu"), key=str)
    ]
    return pytest.mark.parametrize(("info", "dtype"), cases)


# Each gives a tensor of the same values, which lie otherwise in memory.
LAYOUTS = {
    "as_is": lambda x: x,
    "strided": noncontiguous_like,
    "conjugated": lambda x: x.conj_physical().conj(),
    "negated": lambda x: torch._neg_view(-x),
    "conjugated_transposed": lambda x: x.mH.contiguous().mH if x.ndim > 1 else x,
    "strided_negated_conjugated": lambda x: torch._neg_view(noncontiguous_like(-x.conj())).conj(),
}


def operator_of(info):
    return getattr(mf, info.name.rpartition(".")[2])


def samples(info, dtype):
    """Each sample in each layout, with that layout and the check of its result."""
    found = list(info.sample_inputs("cpu", dtype))
    assert found
    for sample in found:
        check = expectation(info, sample)
        for name, layout in LAYOUTS.items():
            if dtype.is_complex or name != "conjugated":
                yield on_tensors(sample, lambda x, layout=layout: layout(x.clone())), layout, check


def on_tensors(sample, function):
    return sample.transform(lambda x: function(x) if isinstance(x, torch.Tensor) else x)


def apply(function, sample, **options):
    return function(sample.input, *sample.args, **sample.kwargs | options)


def assert_close(result, exact, magnitude):
    """PyTorch's default tolerance for the type, about the 64-bit result.

    Where float32 terms cancel, PyTorch's own matmul misses that tolerance on its own samples. So
    32-bit results may also be off by one epsilon of the terms' summed `magnitude`.
    """
    if result.dtype not in (torch.float32, torch.complex64):
        torch.testing.assert_close(result, exact.to(result.dtype))
        return
    rtol, atol = default_tolerances(result)
    allowed = torch.maximum(atol + rtol * exact.abs(), torch.finfo(result.dtype).eps * magnitude)
    assert result.shape == exact.shape
    assert ((result - exact).abs() <= allowed).all()


def expectation(info, sample):
    """Integers must equal PyTorch's. Floats must pass assert_close and the bound for a sum."""
    dtype = sample.input.dtype
    if not (dtype.is_floating_point or dtype.is_complex):
        return partial(torch.testing.assert_close, expected=apply(info.op, sample).clone())
    wide_type = torch.complex128 if dtype.is_complex else torch.float64
    wide = on_tensors(sample, lambda x: x.to(wide_type))
    expected = apply(info.op, wide).clone()
    magnitude = apply(info.op, wide.transform(abs), **{k: abs(v) for k, v in wide.kwargs.items()})
    left = sample.args[0] if info.name in ADDING else sample.input
    terms = left.shape[-1] * (len(left) if info.name == "addbmm" else 1)
    bound = (terms + 3) * torch.finfo(torch.promote_types(dtype, torch.float32)).eps * magnitude
    if dtype.itemsize == 2:  # one rounding
        bound += torch.finfo(dtype).eps / 2 * expected.abs().clamp(min=torch.finfo(dtype).tiny)

    def check(result):
        assert type(result) is torch.Tensor
        assert result.dtype == dtype
        assert_close(result, expected, magnitude)
        assert ((result - expected).abs() <= bound).all()

    return check


def test_every_operator_has_samples():
    assert {info.name for info in INFOS} == set(NAMES)


@each_with_its_types(INFOS)
def test_samples(info, dtype):
    for sample, layout, check in samples(info, dtype):
        result = apply(operator_of(info), sample)
        check(result)
        out = layout(torch.full_like(result, 99))
        assert apply(operator_of(info), sample, out=out, out_dtype=dtype) is out
        check(out)


@each_with_its_types([info for info in INFOS if info.name in ADDING])
def test_samples_in_place(info, dtype):
    operator = getattr(mf, f"{info.name}_")
    for sample, _, check in samples(info, dtype):
        if sample.input.shape == apply(operator_of(info), sample).shape:
            assert apply(operator, sample) is sample.input
            check(sample.input)
        else:
            with pytest.raises(ValueError, match="shape"):
                apply(operator, sample)


@each_with_its_types([info for info in INFOS if info.name == "nn.functional.linear"])
def test_samples_with_packed_weights(info, dtype):
    for sample, _, check in samples(info, dtype):
        weight, *bias = sample.args
        if weight.ndim == 2:
            check(mf.linear(sample.input, mf.pack(weight), *bias))
        else:
            with pytest.raises(ValueError, match="must have 2 axes"):
                mf.pack(weight)


def test_samples_of_scaled_mm():
    (info,) = (info for info in op_db if info.name == "torch._scaled_mm")
    found = list(info.sample_inputs("cpu", torch.float8_e4m3fn))
    assert found
    for sample in found:
        a, b, scale_a, scale_b = (x.double() for x in (sample.input, *sample.args))
        scale = scale_a * scale_b
        expected = apply(info.op, sample)
        largest = torch.finfo(expected.dtype).max  # where PyTorch overflows, an FP8 result stops
        for given in (sample, on_tensors(sample, lambda x: torch.stack([x, x], -1)[..., 1])):
            wide = apply(mf.scaled_mm, given, out_dtype=torch.float32)
            assert_close(wide, scale * (a @ b), scale * (a.abs() @ b.abs()))
            result = apply(mf.scaled_mm, given)
            assert result.dtype == expected.dtype
            torch.testing.assert_close(result.float(), expected.float().clamp(-largest, largest))


@each([info for info in INFOS if info.error_inputs_func and list(info.error_inputs("cpu"))])
def test_error_inputs_are_refused(info):
    for error in info.error_inputs("cpu"):
        # The samples with mixed types have mismatched shapes too.
        expected = (TypeError, ValueError) if "dtype" in error.error_regex else ValueError
        if error.sample_input.input.dtype == torch.bool:
            expected = TypeError
        with pytest.raises(expected, match=f"^{operator_of(info).__name__}: "):
            apply(operator_of(info), error.sample_input)
