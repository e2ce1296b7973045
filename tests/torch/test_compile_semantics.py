"""Each of PyTorch's operators keeps its promotion, its one rounding and its errors."""

import math
import sys
from unittest import mock

import pytest
import torch
from torch.nn import functional as nn

from compiling import assert_matches, compiled
from matfuse.graph import Graph
from matfuse.torch._compile import rules


def cell(value, dtype=torch.float32):
    return torch.full((1, 1), value, dtype=dtype)


def half(value):
    return cell(value, torch.float16)


def gives(function, arguments, *expected, **options):
    for run in (function, compiled(function, **options)):
        results = run(*arguments)
        results = results if isinstance(results, tuple) else [results]
        assert [each.item() for each in results] == list(expected)


@pytest.mark.parametrize(
    ("other", "expected"),
    [(cell(200, torch.uint8), 400), (cell(100, torch.int8), 200), (half(60000), 120000)],
)
def test_alpha_is_applied_after_promotion(record, other, expected):
    def function(x, other):
        return torch.add(x @ x, other, alpha=2), torch.sub(x @ x, other, alpha=2)

    gives(function, [cell(0), other], expected, -expected)
    assert not record.left


@pytest.mark.parametrize(
    ("dtype", "large"), [(torch.float16, 60000), (torch.float32, 2.0**127)], ids=str
)
def test_a_sum_with_alpha_rounds_once(record, dtype, large):
    def function(x, one):
        return torch.add(-x @ one, x, alpha=2)

    # Eager mode rounds once in its vector loop, which these fill.
    x, one = torch.full((64, 1), large, dtype=dtype), cell(1, dtype)
    assert compiled(function)(x, one).tolist() == function(x, one).tolist() == x.tolist()
    assert not record.left


def test_addmm_rounds_once(record):
    gives(lambda *x: torch.addmm(*x, beta=2), [half(60000), half(-60000), half(1)], 60000)
    record.assert_ran_products()


@pytest.mark.parametrize("pack", [False, True])
def test_linear_layers_that_share_a_product_round_once(record, pack):
    def function(x, w, b, c):
        return nn.linear(x, w, b), nn.linear(x, w, c)

    weights = map(torch.nn.Parameter, [half(300), half(-60000)[0], half(-30000)[0]])
    gives(function, [half(300), *weights], 30000, 60000, pack=pack)
    record.assert_ran_products()


def test_division_beside_a_product_stays_exact(record):
    def function(x, one):
        return (x @ one / 41).long(), ((x / 41) @ one).long()

    gives(function, [cell(41), cell(1)], 1, 1)
    assert not record.left


def test_hardsigmoid_is_exact_at_its_foot(record):
    gives(lambda x, y: nn.hardsigmoid(x @ y), [cell(-3, torch.float64), cell(1, torch.float64)], 0)
    assert not record.left


def test_a_power_of_a_half_is_a_root(record):
    result = compiled(lambda x, one: (x @ one) ** 0.5)(cell(-math.inf), cell(1))
    assert result.isnan() == (cell(-math.inf) ** 0.5).isnan()
    assert not record.left


@pytest.mark.parametrize("inside", [False, True])
def test_autocast_narrows_the_mask_of_narrow_attention(record, inside):
    def function(q, k, v, mask):
        with torch.autocast(
            "cpu", torch.bfloat16, enabled=inside or torch.is_autocast_enabled("cpu")
        ):
            return nn.scaled_dot_product_attention(q, k, v, mask)

    q, k = (torch.zeros(1, 1, length, 1, dtype=torch.bfloat16) for length in (1, 2))
    v, mask = k + torch.tensor([[0], [8]]), torch.tensor([[1000.0, 1001.0]])
    with torch.autocast("cpu", torch.bfloat16, enabled=not inside):
        gives(function, [q, k, v, mask], 4)
    record.assert_ran_products()


def test_a_zero_that_only_a_run_knows(record):
    def function(addend, a, zero):
        return torch.addmm(addend, a, a, beta=zero), torch.addmm(
            addend, a, a, beta=torch.tensor(0.0)
        )

    gives(function, [cell(math.nan), cell(3), torch.tensor(0.0)], 9, 9, fullgraph=False)


def test_spelled_out_attention_over_no_key_is_nan(record):
    def function(x, mask):
        return (x @ x.T + mask).softmax(-1) @ x

    assert compiled(function)(cell(1), cell(-math.inf)).isnan()
    assert not record.left


UNUSUAL = {
    "where with one argument": lambda y, one: torch.where(y > 0),
    "a size as a bound": lambda y, one: nn.hardtanh(y, 0, y.shape[0]),
    "a tensor as a slope": lambda y, one: nn.leaky_relu(y, negative_slope=one),
    "a tensor as eps": lambda y, one: nn.layer_norm(y, y.shape[1:], eps=one),
    "a tensor as the axis of stack": lambda y, one: torch.stack([y, y], one),
    "a tensor as the axis of split": lambda y, one: y.split(2, one),
    "a tensor as the axis of unbind": lambda y, one: y.unbind(one),
}


@pytest.mark.parametrize("name", UNUSUAL)
def test_unusual_arguments_stay_with_pytorch(record, name):
    unusual = UNUSUAL[name]

    def function(x, w, one):
        return unusual(x @ w, one)

    arguments = torch.randn(3, 4), torch.randn(4, 4), torch.tensor(1)
    torch._dynamo.mark_dynamic(arguments[0], 0)
    assert_matches(compiled(function)(*arguments), function(*arguments))
    record.assert_ran_products()
    assert record.left


@pytest.mark.parametrize("pack", [False, True])
def test_a_trainable_weight_may_lend_its_type_and_shape(record, pack):
    def function(x, w):
        return (x @ x).type_as(w[0]).view_as(w.t()) + 1

    x, w = torch.randn(4, 4), torch.nn.Parameter(torch.randn(2, 8))
    with torch.enable_grad():
        assert_matches(compiled(function, pack=pack)(x, w), function(x, w))
    record.assert_ran_products()


def test_a_zero_gradient_that_has_no_memory(record):
    x = torch.ones(2, 2, requires_grad=True)
    with torch.enable_grad():
        (zero,) = torch.autograd.grad(x.sgn().sum(), x)
    assert zero._is_zerotensor()
    assert compiled(lambda x, y: x @ y + y)(zero, torch.eye(2)).tolist() == [[1, 0], [0, 1]]
    record.assert_ran_products()


# Dynamo's examples take all of these.
REFUSED = {
    "integers by floats": lambda y: torch.ones(1, 1, dtype=torch.int64) @ y,
    "factors of two widths": lambda y: y.half() @ y,
    "a bias of another type": lambda y: nn.linear(y, y, y[0].double()),
    "truth values as factors": lambda y: (y > 0) @ (y > 0),
    "a fill that does not fit": lambda y: y.half().masked_fill(y > 0, 1e9),
    "a bound that does not fit": lambda y: y.half().clamp(max=1e9),
    "an alpha that does not fit": lambda y: torch.add(y, y, alpha=1e39),
    "a negative power of integers": lambda y: y.long() ** -1,
}


@pytest.mark.parametrize("is_read", [True, False])
@pytest.mark.parametrize("name", REFUSED)
def test_what_eager_mode_refuses_raises_its_error(record, name, is_read):
    refused = REFUSED[name]

    def function(x):
        result = refused(x @ x)
        return result if is_read else x

    with pytest.raises(RuntimeError) as theirs:
        function(cell(1))
    with pytest.raises(RuntimeError) as ours:
        compiled(function)(cell(1))
    assert (ours.type, str(ours.value)) == (theirs.type, str(theirs.value))


@pytest.mark.parametrize(
    "refused", [lambda y, n: y.half() ** n, lambda y, n: torch.where(y > 0, y.int(), n)]
)
def test_a_size_that_outgrows_its_type_raises(record, refused):
    def function(x, n):
        return refused((x @ x)[:n], n)

    fast, x = compiled(function, dynamic=True), torch.eye(3)
    assert_matches(fast(x, 5), function(x, 5))
    for run in (function, fast):
        with pytest.raises(RuntimeError, match="without overflow"):
            run(x, 2**40)


def test_a_slice_may_end_past_any_size(record):
    fast, x = compiled(lambda x, n: (x @ x)[:n] + 1, dynamic=True), torch.eye(3)
    for n in (5, sys.maxsize):
        assert_matches(fast(x, n), x + 1)
    assert record.runs


def test_an_index_out_of_range_raises_though_nothing_reads_its_row(record):
    def function(x, index):
        nn.embedding(index, x).relu()
        return x @ x

    fast = compiled(function)
    assert fast(cell(3), torch.tensor([0])) == 9
    with pytest.raises(IndexError, match="index out of range in self"):
        fast(cell(3), torch.tensor([1]))


@pytest.mark.parametrize("error", [TypeError, ValueError])
@pytest.mark.parametrize("method", ["_run", "optimize"])
def test_a_fault_in_a_run_is_raised(record, method, error):
    with (
        mock.patch.object(Graph, method, side_effect=error("a fault")),
        pytest.raises(error, match="a fault"),
    ):
        compiled(lambda x: x @ x)(cell(1))


def test_a_fault_in_a_rule_is_raised(record):
    with (
        mock.patch.object(rules.Call, "multiply", side_effect=TypeError("a fault")),
        pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match="a fault"),
    ):
        compiled(lambda x: nn.linear(x, x))(cell(1))
