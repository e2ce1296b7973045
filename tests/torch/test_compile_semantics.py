"""Each of PyTorch's operators keeps its promotion, its one rounding and its errors."""

import math
from unittest import mock

import pytest
import torch
from torch.nn import functional as nn

from compiling import compiled
from matfuse.graph import Graph
from matfuse.torch import _layers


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
        mock.patch.object(_layers, "_matmul", side_effect=TypeError("a fault")),
        pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match="a fault"),
    ):
        compiled(lambda x: nn.linear(x, x))(cell(1))
