"""PyTorch's own sample inputs and error inputs for each operator."""

import warnings

import pytest
import torch

import matfuse as mf

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # PyTorch's test library uses what PyTorch deprecates
    from torch.testing._internal.common_methods_invocations import op_db

ADDING = ["addmm", "baddbmm", "addbmm", "addmv"]
NAMES = ["matmul", "mm", "bmm", "mv", "dot", "vdot", *ADDING, "nn.functional.linear"]
INFOS = [info for info in op_db if info.name in NAMES]


def each(infos):
    return pytest.mark.parametrize("info", infos, ids=lambda info: info.formatted_name)


every_float = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
every_layout = pytest.mark.parametrize("contiguous", [True, False], ids=["as_is", "strided"])


def operator_of(info):
    return getattr(mf, info.name.rpartition(".")[2])


def samples(info, dtype, contiguous):
    found = list(info.sample_inputs("cpu", dtype))
    assert found
    return found if contiguous else [sample.noncontiguous() for sample in found]


def apply(function, sample, **options):
    return function(sample.input, *sample.args, **sample.kwargs, **options)


def expectation(info, sample):
    """A check against PyTorch's float64 result, to within the bound for a sum of that length."""

    def widen(value):
        return value.double() if isinstance(value, torch.Tensor) else value

    wide = sample.transform(widen)
    expected = apply(info.op, wide).clone()
    magnitude = apply(info.op, wide.transform(abs))
    left = sample.args[0] if info.name in ADDING else sample.input
    terms = left.shape[-1] * (len(left) if info.name == "addbmm" else 1)
    dtype = sample.input.dtype

    def check(result):
        assert (type(result), result.dtype, result.shape) == (torch.Tensor, dtype, expected.shape)
        assert ((result - expected).abs() <= (terms + 3) * torch.finfo(dtype).eps * magnitude).all()

    return check


def test_every_operator_has_samples():
    assert {info.name for info in INFOS} == set(NAMES)


@each(INFOS)
@every_float
@every_layout
def test_samples(info, dtype, contiguous):
    for sample in samples(info, dtype, contiguous):
        check = expectation(info, sample)
        result = apply(operator_of(info), sample)
        check(result)
        shape = result.shape if contiguous else (*result.shape, 2)
        out = torch.full(shape, torch.nan, dtype=dtype)
        out = out if contiguous else out[..., 1]
        assert apply(operator_of(info), sample, out=out, out_dtype=dtype) is out
        check(out)


@each([info for info in INFOS if info.name in ADDING])
@every_float
@every_layout
def test_samples_in_place(info, dtype, contiguous):
    operator = getattr(mf, f"{info.name}_")
    for sample in samples(info, dtype, contiguous):
        check = expectation(info, sample)
        if sample.input.shape == apply(info.op, sample).shape:
            assert apply(operator, sample) is sample.input
            check(sample.input)
        else:
            with pytest.raises(ValueError, match="shape"):
                apply(operator, sample)


@each([info for info in INFOS if info.name == "nn.functional.linear"])
@every_float
@every_layout
def test_samples_with_packed_weights(info, dtype, contiguous):
    for sample in samples(info, dtype, contiguous):
        weight, *bias = sample.args
        expectation(info, sample)(mf.linear(sample.input, mf.pack(weight), *bias))


@each([info for info in INFOS if info.error_inputs_func])
def test_error_inputs_are_refused(info):
    errors = list(info.error_inputs("cpu"))
    assert errors
    for error in errors:
        expected = TypeError if "dtype" in error.error_regex else ValueError
        with pytest.raises(expected, match=f"^{operator_of(info).__name__}: "):
            apply(operator_of(info), error.sample_input)
