"""What torch.compile's back end must not round, quantise or mistake for something else."""

import pytest
import torch
import torch._inductor.config

import matfuse.torch
from compiling import assert_matches, compiled, mlp


def test_division_keeps_whole_quotients(record):
    def function(x, places):
        return x @ x, ((places.float() + 1) / 41).long(), (places / 41 * 3).long()

    x, places = torch.randn(4, 4), torch.arange(500)
    assert_matches(compiled(function)(x, places), function(x, places))
    record.assert_ran_products()


@pytest.mark.parametrize("quantize", ["bf16", "int4"])
def test_positions_are_not_quantized(record, quantize):
    def function(rates):
        return rates[:, None] @ torch.arange(600).float()[None], layer(rates[None])

    rates, layer = torch.rand(8), torch.nn.Linear(8, 8)
    assert_matches(compiled(function, quantize=quantize)(rates)[0], function(rates)[0], 1e-6)
    record.assert_ran_products()


def test_float_that_follows_a_size(record):
    def function(x, w):
        return (x @ w) * x.shape[0] ** -0.5

    fast, w = compiled(function, dynamic=True), torch.randn(4, 4)
    for rows in range(5, 20):
        x = torch.randn(rows, 4)
        assert_matches(fast(x, w), function(x, w))
    record.assert_ran_products()
    assert record.programs == 1


def test_sign_of_a_zero_that_comes_with_each_call(record):
    def function(x, divisor):
        return x @ x / divisor

    fast, x = compiled(function, dynamic=True), torch.ones(4, 4)
    for divisor in (0.5, 0.0, -0.0):
        assert_matches(fast(x, divisor), function(x, divisor))
    record.assert_ran_products()


def test_comparison_with_a_parameter_needs_no_gradient(record):
    def function(x, w):
        return (x @ w) * (w > 0)

    x, w = torch.randn(4, 4), torch.nn.Parameter(torch.randn(4, 4))
    assert_matches(compiled(function)(x, w), function(x, w))
    record.assert_ran_products()
    assert not record.left


def test_frozen_weight_that_is_transposed_where_it_lies(record):
    model, x = torch.nn.Linear(8, 8).eval(), torch.randn(3, 8)
    with torch._inductor.config.patch(freezing=True):
        fast = compiled(model, pack=True)
        for _ in range(3):
            assert_matches(fast(x), model(x))
            model.weight.data = model.weight.data.t()
    record.assert_ran_products()


@pytest.mark.parametrize("view", [torch._neg_view, lambda weight: weight[:-1]], ids=["neg", "cut"])
def test_frozen_weight_that_becomes_another_view_with_the_same_strides(record, view):
    model, x = torch.nn.Linear(8, 8, bias=False).eval(), torch.randn(3, 8)
    with torch._inductor.config.patch(freezing=True):
        fast = compiled(model, pack=True)
        assert_matches(fast(x), model(x))
        record.assert_ran_products()
        model.weight.data = view(model.weight.data)
        assert_matches(fast(x), model(x))


def test_frozen_weight_that_is_given_another_type(record):
    model, x = torch.nn.Linear(8, 8).eval(), torch.randn(3, 8)
    with torch._inductor.config.patch(freezing=True):
        fast = compiled(model, pack=True)
        assert_matches(fast(x), model(x))
        record.assert_ran_products()
        model.double()
        for each in (model, fast):
            with pytest.raises(RuntimeError, match="same dtype"):
                each(x)


@pytest.mark.parametrize("member", ["forward", "_compiled_call_impl"])
def test_explain_of_a_model_that_is_compiled_in_place(record, member):
    model, x = mlp(), torch.randn(3, 16)
    if member == "forward":
        model.forward = compiled(model.forward)
    else:
        model.compile(backend="matfuse")
    before = getattr(model, member)
    assert matfuse.torch.explain(model, x).graphs
    assert getattr(model, member) is before
