"""PyTorch's own sample inputs for the pointwise and row operators, and its result types."""

import itertools
import warnings

import pytest
import torch

import matfuse as mf

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # PyTorch's test library uses what PyTorch deprecates
    from torch.testing._internal.common_methods_invocations import op_db
    from torch.testing._internal.common_utils import noncontiguous_like

ARITHMETIC = ["add", "sub", "mul", "div", "addcmul", "addcdiv", "lerp"]
FUNCTIONAL = [
    *("relu", "relu6", "leaky_relu", "gelu", "silu", "mish"),
    *("hardsigmoid", "hardswish", "hardtanh", "layer_norm", "rms_norm"),
]
NAMES = [
    *ARITHMETIC,
    *("sigmoid", "tanh", "abs", "sqrt", "clamp", "softmax"),
    *(f"nn.functional.{name}" for name in FUNCTIONAL),
]
INFOS = [
    info
    for info in op_db
    if info.name in NAMES and info.variant_test_name in ("", "no_rounding_mode")
]
REALS = [torch.float64, torch.float32, torch.bfloat16, torch.float16]
INTEGERS = [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64]
COMPLEX = [torch.complex64, torch.complex128]
TYPES = [*REALS, *INTEGERS, *COMPLEX]

# Each gives a tensor of the same values, which lie otherwise in memory.
LAYOUTS = [
    torch.clone,
    noncontiguous_like,
    lambda x: x.transpose(0, -1).clone(memory_format=torch.contiguous_format).transpose(0, -1),
    lambda x: torch._neg_view(-x.conj_physical()).conj(),
]


def short_name(info):
    return info.name.rpartition(".")[2]


def on_tensors(sample, function):
    return sample.transform(lambda x: function(x) if isinstance(x, torch.Tensor) else x)


def apply(function, sample, **options):
    return function(sample.input, *sample.args, **sample.kwargs | options)


def samples(info, dtype):
    for sample in info.sample_inputs("cpu", dtype):
        if info.name == "clamp":  # our bounds are numbers
            sample.args = tuple(x if x is None else x.flatten()[0].item() for x in sample.args)
        yield sample


def expected_result(info, sample):
    """PyTorch's. Floats are computed in 64 bits, so that only our own rounding counts."""
    result = apply(info.op, sample)
    if sample.input.dtype in INTEGERS:
        return result
    wide = on_tensors(sample, lambda x: x.to(torch.promote_types(x.dtype, torch.float64)))
    if short_name(info) == "rms_norm" and len(sample.args) < 3 and "eps" not in sample.kwargs:
        wide.kwargs["eps"] = torch.finfo(torch.promote_types(result.dtype, torch.float32)).eps
    return apply(info.op, wide).to(result.dtype)


def test_every_operator_has_samples():
    assert sorted(info.name for info in INFOS) == sorted(NAMES)


@pytest.mark.parametrize(
    ("info", "dtype"),
    [
        pytest.param(info, dtype, id=f"{info.formatted_name}-{dtype}")
        for info in INFOS
        for dtype in TYPES
        if dtype in info.supported_dtypes("cpu")
        and (info.name in ARITHMETIC or dtype not in COMPLEX)
    ],
)
def test_samples(info, dtype):
    operator = getattr(mf, short_name(info))
    found = list(samples(info, dtype))
    assert found
    for sample in found:
        expected = expected_result(info, sample)
        for layout in LAYOUTS:
            given = on_tensors(sample, layout)
            out = layout(torch.full_like(expected, 99))
            results = [apply(operator, given), apply(operator, given, out=out)]
            assert results[1] is out
            if (given.input.shape, dtype) == (expected.shape, expected.dtype):
                if info.name in ARITHMETIC:
                    results.append(apply(getattr(mf, f"{info.name}_"), given))
                else:
                    results.append(apply(operator, given, out=given.input))
                assert results[2] is given.input
            for result in results:
                torch.testing.assert_close(result, expected, equal_nan=True)


@pytest.mark.parametrize(
    "info", [info for info in INFOS if info.error_inputs_func], ids=lambda info: info.formatted_name
)
def test_error_inputs_are_refused(info):
    for error in info.error_inputs("cpu"):
        with pytest.raises((TypeError, ValueError), match=f"^{short_name(info)}"):
            apply(getattr(mf, short_name(info)), error.sample_input)


def test_result_types_of_all_pairs():
    wide_unsigned = [torch.uint16, torch.uint32, torch.uint64]
    tensors = [
        torch.full(shape, 3, dtype=dtype) for dtype in TYPES + wide_unsigned for shape in [(2,), ()]
    ]
    for a, b in itertools.product([*tensors, 3, 3.0, 3 + 0j], repeat=2):
        if not (torch.is_tensor(a) or torch.is_tensor(b)):
            continue
        try:
            dtype = torch.result_type(a, b)
        except RuntimeError:
            with pytest.raises(TypeError, match="no type in common"):
                mf.add(a, b)
            continue
        if dtype.is_complex and dtype.itemsize == 4:  # which matfuse lacks
            dtype = torch.complex64
        quotient = dtype if dtype.is_floating_point or dtype.is_complex else torch.float32
        for operator, value in [(mf.add, 6), (mf.sub, 0), (mf.mul, 9), (mf.div, 1)]:
            result = operator(a, b)
            assert result.dtype == (quotient if operator is mf.div else dtype), (a, b)
            assert set(result.flatten().tolist()) == {value}, (a, b)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_a_new_result_has_pytorchs_strides(order):
    x, row = torch.randn(3, 4, 5).permute(order), torch.randn(1)
    assert mf.gelu(x).stride() == torch.nn.functional.gelu(x).stride()
    assert mf.addcmul(row, x, x).stride() == torch.addcmul(row, x, x).stride()
    assert mf.add(2, x[::2]).stride() == torch.add(2, x[::2]).stride()


def test_autograd_is_guarded():
    x, weight = torch.ones(3), torch.ones(3, requires_grad=True)
    for call in (lambda: mf.mul(x, weight), lambda: mf.chain(x, "relu", ("mul", weight))):
        with pytest.raises(ValueError, match="requires a gradient"):
            call()
    version = x._version
    mf.mul_(x, 2)
    assert x._version > version
