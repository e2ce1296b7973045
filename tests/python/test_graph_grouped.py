"""Grouped products in graphs, and the stacks that come to a graph packed."""

import gc

import numpy as np
import pytest

import matfuse as mf
from graph_model import Model, after, ops, variants
from reference import BF16, assert_same, normal

GROUPS, DEPTH, WIDTH = 4, 64, 24
OFFS = np.array([3, 3, 4, 9], np.int32)  # an empty group, a single row, and 2 rows of no group
ROWS = normal(11, DEPTH)
STACK = normal(GROUPS, WIDTH, DEPTH, seed=1) / 8
FORMS = [
    {},
    {"quantize": "bf16"},
    {"quantize": "int8"},
    {"quantize": "int4", "group_size": 64, "quantize_input": "int8"},
]


def start(dtype=np.float32):
    g = mf.Graph()
    return g, g.input("x", ("rows", DEPTH), dtype), g.input("offs", ("groups",), np.int32)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, BF16, np.float16], ids=str)
@pytest.mark.parametrize("cut", ["m", "n", "k", None])
def test_each_form_at_any_size_with_its_epilogue(cut, dtype):
    g = Model(dtype, groups=[3, 1, 5, 0], m=[40, 1, 0, 2], n=[9, 1, 4, 2], k=[17, 5, 0, 2])
    a = g.input(*(["groups"] if cut in ("n", None) else []), "m", "k")
    b = g.input(*(["groups"] if cut in ("m", None) else []), "k", "n")
    offs = g.offsets("groups", g.graph.size(cut)) if cut else None
    bias = g.input("groups", *(["m"] if a.ndim == b.ndim else []), "n")
    y = g.grouped_mm(a, b, offs=offs, bias=bias, activation="sigmoid")
    fast = g.check(g.activate((y + 1) * g.input("m", "n") - g.input("n"), "silu"))
    assert ops(fast) == ["grouped_mm"]


def test_narrow_factors_may_have_a_bias_in_f32():
    a, b, bias = ROWS.astype(BF16), STACK.swapaxes(1, 2).astype(BF16), normal(WIDTH)
    g, x, offs = start(BF16)
    g.output(g.grouped_mm(x, b, offs=offs, bias=bias))
    (result,) = g(a, OFFS)
    assert result.dtype == BF16
    assert_same(result, mf.grouped_mm(a, b, offs=OFFS, bias=bias))


def test_it_has_room_for_every_step():
    g = Model(rows=[7])
    y = g.grouped_mm(
        g.input("rows", 5), g.weight(2, 5, 3), offs=g.offsets(2, 7), bias=g.weight(2, 3)
    )
    for _ in range(9):
        y = y + g.input("rows", 3)
    fast = g.check(y)
    assert ops(fast) == ["grouped_mm", "add"]
    assert "past the limit of 8 steps" in after(fast)


def test_a_step_that_may_stretch_it_stays_apart():
    g = Model(rows=[1, 4], others=[5, 4])
    y = g.grouped_mm(g.input("rows", 5), g.weight(2, 5, 3), offs=g.offsets(2, g.graph.size("rows")))
    assert ops(g.check(y * g.input("others", 3))) == ["grouped_mm", "mul"]


@pytest.mark.parametrize("options", FORMS, ids=str)
@pytest.mark.parametrize("lies", ["by output", "by input"])
def test_a_constant_stack_is_packed_as_the_options_say(options, lies):
    g, x, offs = start()
    factor = g.weight(STACK).mT if lies == "by output" else g.constant(STACK.swapaxes(1, 2).copy())
    g.output(g.grouped_mm(x, factor, offs=offs))
    fast, packed = g.optimize(**options, verify=True), mf.pack(STACK, **options)
    (node,) = (node for node in fast.nodes if node.op == "constant")
    assert (node.format, node.quantize_input) == (packed.format, packed.quantize_input)
    assert_same(fast(ROWS, OFFS)[0], mf.grouped_mm(ROWS, packed.mT, offs=OFFS))


def test_views_of_one_stack_are_packed_apart():
    g, x, offs = start()
    stack = g.weight(STACK).mT
    views = [np.s_[:2], np.s_[::2], np.s_[:2, :, :8], np.s_[2:]]
    g.output(*(g.grouped_mm(x, stack[view], offs=offs) for view in views))
    for result, view in zip(g.optimize()(ROWS, OFFS[2:]), views, strict=True):
        expected = mf.grouped_mm(ROWS, STACK.swapaxes(1, 2)[view], offs=OFFS[2:])
        np.testing.assert_allclose(result, expected, atol=1e-5)


@pytest.mark.parametrize("options", FORMS, ids=str)
def test_each_use_of_a_packed_stack(options):
    packed, batch = mf.pack(STACK, **options), normal(GROUPS, 3, DEPTH)
    g, x, offs = start()
    stack, y = g.weight(packed), g.input("y", batch.shape)
    factors = [packed.mT, stack.mT, g.permute(g.constant(packed.mT), (0, 1, 2))]
    g.output(*(g.grouped_mm(x, each, offs=offs) for each in factors))
    g.output(g.grouped_mm(y, stack.mT), y @ stack.mT, g.matmul_v2(y, stack, trans_y=True))
    g.output(g.activate(x @ stack.mT, "relu"), g.permute(y @ packed.mT, (1, 0, 2)))
    whole = np.stack([mf.linear(batch[i], packed[i]) for i in range(GROUPS)])
    expected = [mf.grouped_mm(ROWS, packed.mT, offs=OFFS)] * 3 + [whole] * 3
    expected += [np.stack([mf.linear(ROWS, packed[i], activation="relu") for i in range(GROUPS)])]
    expected += [whole.swapaxes(0, 1)]
    del packed, factors
    gc.collect()
    for graph in variants(g).values():
        for result, wanted in zip(graph(ROWS, OFFS, batch), expected, strict=True):
            assert_same(result, wanted)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda g, x, offs, w: g.grouped_mm(x, w, offs=offs), "along its in_features"),
        (lambda g, x, offs, w: g.grouped_mm(w, x.mT, offs=offs), "input 0 is a packed weight"),
        (lambda g, x, offs, w: g.transpose(w, 0, 1), "must stay its first axis"),
        (lambda g, x, offs, w: g.gather(w, offs), "gathered from a packed stack"),
        (lambda g, x, offs, w: w[0], "input 0 is a packed weight"),
        (lambda g, x, offs, w: g.legacy_mul(x, w.mT, 1, 2), "input 0 is a packed weight"),
        (lambda g, x, offs, w: g.output(w), "cannot be an output"),
        (lambda g, x, offs, w: g.grouped_mm(x, mf.pack(STACK[0]).T, offs=offs), "cannot cut"),
    ],
)
def test_other_uses_are_refused(use, message):
    g, x, offs = start()
    with pytest.raises(ValueError, match=message):
        use(g, x, offs, g.weight(mf.pack(STACK, quantize="int8")))


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"offs": None}, ValueError, "offs is needed"),
        ({"mat_a": normal(GROUPS, 2, DEPTH)}, ValueError, "two stacks take no offs"),
        ({"offs": OFFS.astype("f4")}, TypeError, "offs must be int32 or int64"),
        ({"offs": OFFS[None]}, ValueError, "offs must have 1 axis"),
        ({"offs": OFFS[1:]}, ValueError, "numbers of groups"),
        ({"mat_a": ROWS[0]}, ValueError, "2 or 3 axes"),
        ({"mat_a": ROWS[:, 1:]}, ValueError, "inner sizes"),
        ({"mat_a": ROWS.astype("f8")}, TypeError, "the same type"),
        ({"mat_a": ROWS.astype("i4")}, TypeError, "mat_a must be float64"),
        ({"bias": normal(len(ROWS), WIDTH)}, ValueError, "sizes"),
        ({"bias": normal(1, 1, 1, WIDTH)}, ValueError, "more than 3 axes"),
        ({"bias": normal(WIDTH, dtype="f8")}, TypeError, "cast it"),
        ({"activation": ("relu", 2)}, ValueError, "parameter"),
    ],
)
def test_what_is_wrong_is_refused_as_it_is_added(changes, error, message):
    with pytest.raises(error, match=message):
        mf.Graph().grouped_mm(
            **{"mat_a": ROWS, "mat_b": STACK.swapaxes(1, 2), "offs": OFFS} | changes
        )


@pytest.mark.parametrize(
    ("ends", "message"),
    [
        ([3, 2, 4, 9], r"offs\[1\] is 2"),
        ([-1, 2, 4, 9], r"offs\[0\] is -1"),
        ([3, 3, 4, 12], "past the 11 rows"),
        ([3], "grouped_mm: .*numbers of groups"),
    ],
)
def test_bad_offsets_fail_the_run_and_write_nothing(ends, message):
    g, x, offs = start()
    g.output(g.grouped_mm(x, g.weight(STACK).mT, offs=offs) + 1)
    for graph in variants(g).values():
        out = np.zeros((len(ROWS), WIDTH), np.float32)
        with pytest.raises(ValueError, match=message):
            graph(ROWS, np.array(ends, np.int32), out=[out])
        assert not out.any()
        assert_same(graph(ROWS, OFFS)[0][9:], np.ones((2, WIDTH)))


def test_the_explanation():
    g, x, offs = start()
    bias = normal(GROUPS, WIDTH)
    y = g.grouped_mm(x, g.weight(STACK).mT, offs=offs, bias=bias, activation="silu")
    g.output(g.softmax(y * g.input("gate", ("rows", 1))))
    assert after(g.optimize(quantize="int8")).splitlines()[-5:-2] == [
        "  %8: f32 (rows, 24) = grouped_mm(%1, %12, %2, %5, silu)",
        "        fused: packed weight, * %7",
        "        not fused: %9 = softmax is not an activation, add, sub, mul or div",
    ]
