"""Each pass does its work, and whole layers come out as few nodes."""

import collections

import numpy as np
import pytest

import graph_patterns as patterns
import matfuse as mf
from graph_model import Model, after, ops, work
from graph_patterns import join_heads, repeat_heads, split_heads
from reference import ACTIVATIONS, BF16, assert_same, normal


def model(dtype=np.float32):
    g = Model(dtype, batch=(2, 1, 3), length=(8, 5, 1))
    return g, g.input("batch", "length", 8)


def only(g, name, *outputs):
    """Check the graph, and give it as one pass alone leaves it."""
    g.check(*outputs)
    return g.graph.optimize(passes=[name], verify=True)


def test_paddles_products_are_restated_and_dead_nodes_dropped_with_no_pass():
    g, x = model()
    w = g.weight(8, 8)
    g.exp(x)
    y = g.fc(g.legacy_mul(g.matmul_v2(g.legacy_matmul(x, w, alpha=2), w), w, 2), w, None, 2)
    g.check(y)
    assert set(ops(g.graph.optimize(passes=[]))) == {"matmul", "mul", "reshape"}
    assert ops(g.graph.optimize()) == ["fused_matmul"] * 4


def test_constants_are_folded():
    g, x = model()
    row = g.sum(g.exp(g.weight(8, 3) @ g.weight(3, 8)), 0) + g.cast(g.arange(0, 8), "f")
    assert ops(only(g, "fold_constants", x * row)) == ["mul"]


def test_a_large_broadcast_of_constants_is_not_kept():
    g = mf.Graph()
    g.output(g.constant(normal(2000, 1)) + g.constant(normal(2000)))
    assert ops(g.optimize()) == ["add"]


def test_a_constant_that_keeps_doubling_is_folded_only_so_far():
    g = mf.Graph()
    x = g.constant(np.ones(1, np.int8))
    for _ in range(40):
        x = g.concat([x, x], 0)
    g.output(x)
    # The first 25 results have 2^26 - 2 elements.
    assert ops(g.optimize()) == ["concat"] * 15


def test_nodes_that_do_nothing_are_dropped():
    g, x = model()
    y = g.reshape(g.reshape(x.mT.mT, (g.count(x.shape),)), x.shape)
    y = g.concat([g.cast(g.expand(y, x.shape), "f")], 0) * 4 / 2 * 0.5
    assert ops(only(g, "simplify", g.exp(y))) == ["exp"]


def test_equal_nodes_are_shared():
    g, x = model()
    assert ops(only(g, "share", g.exp(x * 2) + g.exp(x * 2))) == ["mul", "exp", "add"]


@pytest.mark.parametrize("dtype", [np.float32, np.float64, BF16])
@pytest.mark.parametrize("name", patterns.SPELLED_ACTIVATIONS)
def test_a_spelled_out_activation_joins_the_product(name, dtype):
    g, x = model(dtype)
    fast = g.check(patterns.SPELLED_ACTIVATIONS[name](g, x @ g.weight(8, 8)))
    assert ops(fast) == ["fused_matmul"]
    assert f"fused: packed weight, {name.split()[0]}" in after(fast).replace("(1.702)", "")


@pytest.mark.parametrize("dtype", [np.float32, np.float64, BF16])
@pytest.mark.parametrize("name", patterns.SPELLED_NORMS)
def test_a_spelled_out_norm_is_one_node(name, dtype):
    g, x = model(dtype)
    assert ops(g.check(patterns.SPELLED_NORMS[name](g, x))) == [name.split()[0]]


def test_a_norm_takes_in_the_casts_round_it():
    g, x = model(BF16)
    y = g.weight(8) * g.cast(patterns.times_rsqrt(g, g.cast(x, "f")), BF16)
    assert ops(g.check(y)) == ["rms_norm"]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", [*patterns.NEAR_ACTIVATIONS, *patterns.NEAR_NORMS])
def test_what_only_looks_like_an_activation_or_a_norm_keeps_its_result(name, dtype):
    g, x = model(dtype)
    g.check((patterns.NEAR_ACTIVATIONS | patterns.NEAR_NORMS)[name](g, x @ g.weight(8, 8)))


def heads(dtype):
    g = Model(dtype, queries=(4, 1, 3), keys=(4, 6, 1))
    return g, *(g.input(4, 4, length, 4) for length in ("queries", "keys", "keys"))


@pytest.mark.parametrize("dtype", [np.float32, np.float16, BF16])
@pytest.mark.parametrize("name", patterns.SPELLED_ATTENTIONS)
def test_spelled_out_attention_is_one_node(name, dtype):
    g, q, k, v = heads(dtype)
    fast = g.check(patterns.SPELLED_ATTENTIONS[name](g, q, k, v))
    assert [op for op in work(fast, g.arrays()) if op not in ("equal", "cast")] == ["attention"]


@pytest.mark.parametrize("name", patterns.NEAR_ATTENTIONS)
def test_what_only_looks_like_attention_keeps_its_result(name):
    g, q, k, v = heads(np.float32)
    g.check(patterns.NEAR_ATTENTIONS[name](g, q, k, v))


@pytest.mark.parametrize("neighbours", [True, False])
def test_only_repeats_for_neighbouring_heads_are_dropped(neighbours):
    g = Model()
    k, v = (repeat_heads(g, g.input(2, 4, 4), 2, neighbours=neighbours) for _ in "kv")
    fast = g.check(g.attention(g.input(4, 4, 4), k, v, is_causal=True))
    assert work(fast, g.arrays()) == ([] if neighbours else ["reshape"] * 2) + ["attention"]


def test_scales_after_a_product_become_alpha():
    g, x = model()
    fast = only(g, "scales", x @ x.mT * 3 / 2)
    assert ops(fast) == ["permute", "fused_matmul"]
    assert "alpha=1.5" in after(fast)


def test_reshapes_round_a_product_are_folded():
    g, x = model()
    rows = g.reshape(x, (g.count(x.shape[:2]), 8)) @ g.weight(8, 8)
    assert ops(g.check(g.reshape(rows + g.weight(8), x.shape) + x)) == ["fused_matmul"]
    others = [name for name in mf.Graph.PASSES if name != "views"]
    assert "add" in ops(g.graph.optimize(passes=others))


def test_views_of_the_factors_are_no_copies():
    g, x = model()
    y = split_heads(g, x, 2) @ g.permute(g.reshape(x, (*x.shape[:2], 2, 4)), (0, 2, 3, 1))
    assert work(g.check(y), g.arrays()) == ["matmul"]


@pytest.mark.parametrize("shape", [(8,), (1, 8), (1, 1, 8)])
def test_a_row_becomes_the_bias(shape):
    g, x = model()
    fast = only(g, "bias", g.input(*shape) + x @ g.weight(8, 8))
    assert ops(fast) == ["fused_matmul"]
    assert "fused: bias %" in after(fast)


def test_any_number_of_products_are_merged_by_twelves():
    g, x = model()
    fast = only(g, "merge", *(x @ g.weight(8, 2) for _ in range(400)))
    assert ops(fast).count("fused_matmul") == 34


def test_products_of_one_input_are_merged():
    g, x = model()
    fast = only(g, "merge", *(x @ g.weight(8, width) for width in (8, 4, 2)))
    assert [node.shape[-1] for node in fast.nodes if "matmul" in node.op] == [14]


@pytest.mark.parametrize("activation", [*filter(None, ACTIVATIONS), "sqrt"], ids=str)
def test_every_activation_is_fused(activation):
    g, x = model()
    y = g.activate(x @ g.weight(8, 8) + (20 if activation == "sqrt" else g.weight(8)), activation)
    assert ops(only(g, "epilogue", y)) == ["fused_matmul"]


def test_a_gate_and_a_residual_are_fused():
    g, x = model()
    y = x - g.activate(x @ g.weight(8, 8), "silu") * g.input(*x.shape) / 3
    assert ops(only(g, "epilogue", y)) == ["fused_matmul"]


def test_pointwise_nodes_are_joined_into_chains_of_at_most_eight():
    g, x = model()
    y = x
    for _ in range(6):
        y = g.activate(y + g.weight(8), "tanh")
    assert ops(only(g, "chains", y)) == ["chain", "chain"]


def test_a_product_writes_in_the_order_of_the_permutation_after_it():
    g, x = model()
    fast = only(g, "layouts", join_heads(g, split_heads(g, x, 2) @ g.input(4, 4)))
    assert work(g.graph, g.arrays()) == ["matmul", "reshape"]
    assert work(fast, g.arrays()) == ["fused_matmul"]


def test_constant_right_factors_are_packed():
    g, x = model()
    fast = only(g, "pack", g.weight(3, 8) @ (x @ g.weight(8, 6) @ g.input(6, 8)).mT)
    assert [node.shape for node in fast.nodes if node.packed] == [(8, 6)]


@pytest.mark.parametrize(
    "options",
    [
        {"quantize": "bf16"},
        {"quantize": "int8"},
        {"quantize": "int8", "quantize_input": "int8"},
        {"quantize": "int4"},
        {"quantize": "int4", "group_size": 64, "quantize_input": "int8"},
    ],
    ids=str,
)
def test_weights_are_quantised_as_pack_does_it(options):
    x, weight = normal(5, 64), normal(16, 64, seed=1)
    g = mf.Graph()
    g.output(g.linear(g.input("x", x.shape), g.weight(weight)))
    (y,) = g.optimize(**options)(x)
    assert_same(y, mf.linear(x, mf.pack(weight, **options)))
    assert not np.array_equal(y, g.optimize()(x)[0])


DENSE = {
    "linear": lambda g, x, n: g.linear(x, g.weight(n, x.shape[-1]), g.weight(n)),
    "matmul_v2": lambda g, x, n: g.matmul_v2(x, g.weight(x.shape[-1], n)) + g.weight(n),
    "mul": lambda g, x, n: g.legacy_mul(x, g.weight(x.shape[-1], n), 2) + g.weight(n),
    "fc": lambda g, x, n: g.fc(x, g.weight(x.shape[-1], n), g.weight(n), 2),
}


@pytest.mark.parametrize("scales_query", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, BF16])
@pytest.mark.parametrize("product", DENSE)
def test_an_encoder_layer_is_four_products_one_attention_and_two_norms(
    product, dtype, scales_query
):
    g, x = model(dtype)
    dense, norm = DENSE[product], patterns.SPELLED_NORMS["layer_norm affine"]
    q, k, v = (split_heads(g, dense(g, x, 8), 2) for _ in "qkv")
    scores = g.matmul_v2(q * 0.5, k, False, True) if scales_query else q @ k.mT / 2
    attended = join_heads(g, g.softmax(scores + g.input("batch", 1, 1, "length")) @ v)
    x = norm(g, x + dense(g, attended, 8))
    hidden = patterns.SPELLED_ACTIVATIONS["gelu of transformers"](g, dense(g, x, 32))
    fast = g.check(norm(g, dense(g, hidden, 8) + x))
    for run in g.runs:
        counts = collections.Counter(work(fast, g.arrays(run)))
        assert counts == {"fused_matmul": 4, "attention": 1, "layer_norm": 2}


@pytest.mark.parametrize("dtype", [np.float32, BF16])
def test_a_llama_block_merges_its_products_and_does_not_copy_grouped_heads(dtype):
    g, x = model(dtype)
    length = x.shape[1]
    cos, sin = g.input(length, 4), g.input(length, 4)

    def norm(x):
        return g.weight(8) * g.cast(patterns.times_rsqrt(g, g.cast(x, "f")), dtype)

    def rotate(x):
        return x * cos + g.concat([g.slice(x, -1, 2, 4) * -1, g.slice(x, -1, 0, 2)], -1) * sin

    y = norm(x)
    q, k, v = (split_heads(g, g.linear(y, g.weight(4 * n, 8)), n) for n in (6, 2, 2))
    k, v = repeat_heads(g, rotate(k), 3), repeat_heads(g, v, 3)
    scores = rotate(q) @ k.mT * 0.5 + g.input(length, length)
    x = x + g.linear(join_heads(g, patterns.widened_softmax(g, scores) @ v), g.weight(8, 24))
    y = norm(x)
    gate, up = g.linear(y, g.weight(20, 8)), g.linear(y, g.weight(20, 8))
    fast = g.check(x + g.linear(gate * g.activate(gate, "sigmoid") * up, g.weight(8, 20)))

    assert [node.shape[-1] for node in fast.nodes if "matmul" in node.op] == [40, 8, 40, 8]
    nodes = {node.label: node for node in fast.nodes}
    (attention,) = (node for node in fast.nodes if node.op == "attention")
    assert [nodes[label].shape[1] for label in attention.inputs[:3]] == [6, 2, 2]
    done = work(fast, g.arrays())
    assert done[-4:] == ["rms_norm", "fused_matmul", "chain", "fused_matmul"]
    assert not {"reshape", "cast", "softmax"} & set(done)


def test_products_merge_though_each_is_reshaped():
    g = Model(np.float32)
    x = g.input(6, 8)
    g.check(*(g.reshape(x @ g.weight(8, 8) + g.weight(8), (2, 3, 8)) for _ in range(3)))
    assert ops(g.graph.optimize()).count("fused_matmul") == 1


def test_a_scale_that_keeps_the_sums_in_range_is_not_moved():
    g = mf.Graph()
    x = g.input("x", (2, 2))
    g.output((x * 1e-20) @ x)
    (y,) = g.optimize()(np.full((2, 2), 1e20, np.float32))
    np.testing.assert_allclose(y, 2e20, rtol=1e-6)


def test_a_long_concatenation_is_a_shallow_tree():
    g = mf.Graph()
    x = g.input("x", (200, 1))
    g.output(g.concat([x[199 - i] for i in range(200)]))
    values = normal(200, 1)
    assert_same(g(values)[0], values[::-1, 0])
    assert sum(node.shape[0] for node in g.nodes if node.op == "concat") <= 3 * 200
