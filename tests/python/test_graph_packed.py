"""Weights that come to a graph packed, and the embeddings among those that it packs itself."""

import gc

import numpy as np
import pytest

import matfuse as mf
from reference import BF16, E4M3, assert_same, normal

WIDTH = 64


def q8_0(outputs, seed=0, **options):
    codes = np.random.default_rng(seed).integers(0, 256, (outputs, WIDTH // 32, 34), np.uint8)
    codes[..., :2] = (normal(outputs, WIDTH // 32, 1, seed=seed) / 500).astype("f2").view(np.uint8)
    return mf.pack_blocks(codes.reshape(outputs, WIDTH // 32 * 34), "q8_0", **options)


def codes3(outputs, seed=0, **options):
    codes = np.random.default_rng(seed).integers(0, 8, (outputs, WIDTH), np.uint8)
    scales, zero_points = normal(2, outputs, 2, seed=seed)
    return mf.pack_codes(codes, scales / 20, zero_points + 4, bits=3, **options)


def fp8(outputs, seed=0):
    codes = normal(outputs, WIDTH, dtype=E4M3, seed=seed)
    return mf.pack_scaled(codes, normal(outputs, WIDTH // 32, seed=seed) / 8)


def own(quantize, dtype=np.float32):
    def make(outputs, seed=0, **options):
        weight = normal(outputs, WIDTH, seed=seed) / 8
        return mf.pack(weight.astype(dtype), quantize=quantize, **options)

    return make


INTEGER = {"q8_0": q8_0, "codes3": codes3, "int8": own("int8"), "int4": own("int4", BF16)}
QUANTISED = INTEGER | {"bf16": own("bf16"), "fp8": fp8}
FORMS = QUANTISED | {"f32": own(None)}


def each(forms):
    return pytest.mark.parametrize("make", forms.values(), ids=list(forms))


def start(dtype=np.float32):
    g = mf.Graph()
    return g, g.input("x", ("rows", WIDTH), dtype)


def versions(g):
    """As built, with each pass alone, and with all."""
    return [g, *(g.optimize(passes=p, verify=True) for p in [*zip(g.PASSES), None])]


def work(graph, *inputs):
    return [node.op for node, _ in graph.profile(*inputs)]


@each(FORMS)
@pytest.mark.parametrize("outputs", [0, 1, 40])
def test_each_way_to_write_the_product(make, outputs):
    packed, data = make(outputs), normal(5, WIDTH)
    g, x = start()
    g.output(
        g.linear(x, packed),
        x @ packed.T,
        x @ g.weight(mf.Weight(packed)).mT,
        g.addmm(None, x, g.permute(g.constant(packed.T), (0, 1))),
        g.matmul_v2(x, packed, trans_y=True),
        g.fc(x, packed.T),
        g.linear(x[:, None], packed)[:, 0],
    )
    expected = mf.linear(data, packed)
    del packed
    gc.collect()
    for graph in versions(g):
        for result in graph(data):
            assert_same(result, expected)


@each(QUANTISED)
@pytest.mark.parametrize("dtype", [np.float32, BF16, np.float16])
def test_the_epilogue_is_fused_in_the_inputs_type(make, dtype):
    packed, data = make(WIDTH), normal(5, WIDTH, dtype=dtype)
    bias, gate = normal(WIDTH, dtype=dtype, seed=1), normal(5, WIDTH, dtype=dtype, seed=2)
    g, x = start(dtype)
    y = g.linear(x, packed, bias, activation="gelu")
    assert y.dtype == dtype
    g.output(y * g.input("gate", x.shape, dtype) + x)
    fast = g.optimize(verify=True)
    assert work(fast, data, gate) == ["fused_matmul"]
    (result,) = fast(data, gate)
    assert result.dtype == dtype
    assert_same(result, mf.linear(data, packed, bias, activation="gelu", gate=gate, residual=data))
    assert_same(
        g(data, gate)[0],
        mf.add(mf.mul(mf.gelu(mf.linear(data, packed, bias)), gate), data),
    )


def test_an_operand_may_stretch_a_lone_output():
    packed, data, other = q8_0(1), normal(5, WIDTH), normal(5, 3)
    g, x = start()
    g.output(g.linear(x, packed) + g.input("other", (None, None)))
    for graph in versions(g):
        assert_same(graph(data, other)[0], mf.linear(data, packed) + other)


@each(FORMS)
def test_one_copy_serves_a_tied_embedding(make):
    packed, ids = make(40), np.array([[39, 0, 7], [7, 7, 1]])
    g = mf.Graph()
    table = g.weight(packed)
    rows = g.gather(table, g.input("ids", (None, None), np.int64))
    g.output(rows, g.linear(rows, table), g.linear(g.gather(table, 7), table))
    expected = mf.unpack(packed)[ids]
    for graph in versions(g):
        looked_up, logits, folded = graph(ids)
        assert looked_up.dtype == np.float32
        assert_same(looked_up, expected)
        assert_same(logits, mf.linear(expected, packed))
        assert_same(folded, logits[0, 2])
    with pytest.raises(ValueError, match="40"):
        g(ids + 1)


def test_a_weight_of_one_element_is_not_taken_for_its_transpose():
    g = mf.Graph()
    table = g.weight(mf.pack(np.full((1, 1), 3, np.float32)))
    g.output(g.linear(g.gather(table, g.input("ids", (2,), np.int64)), table))
    for graph in versions(g):
        assert graph(np.zeros(2, np.int64))[0].tolist() == [[9], [9]]


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda g, x, w: x + w, "input 1 is a packed weight"),
        (lambda g, x, w: w @ x.mT, "input 0 is a packed weight"),
        (lambda g, x, w: g.addmm(w, x, w.mT), "is a packed weight"),
        (lambda g, x, w: g.cast(w, np.float64), "input 0 is a packed weight"),
        (lambda g, x, w: w[:2], "input 0 is a packed weight"),
        (lambda g, x, w: g.reshape(w, (-1,)), "input 0 is a packed weight"),
        (lambda g, x, w: g.concat([x, w]), "input 1 is a packed weight"),
        (lambda g, x, w: g.attention(x, w, w), "input 1 is a packed weight"),
        (lambda g, x, w: x @ w, "along its in_features: transpose it"),
        (lambda g, x, w: g.gather(w, 0, axis=1), "only the rows can be gathered"),
        (lambda g, x, w: g.gather(w.mT, 0), "only the rows can be gathered"),
        (lambda g, x, w: g.output(w.mT), "cannot be an output"),
    ],
)
def test_other_uses_are_refused(use, message):
    g, x = start()
    with pytest.raises(ValueError, match=message):
        use(g, x, g.weight(q8_0(WIDTH)))


def test_other_types_are_refused():
    g, x = start(np.float64)
    with pytest.raises(TypeError, match="must be float32, bfloat16 or float16"):
        g.linear(x, q8_0(8))
    with pytest.raises(TypeError, match="must have the same type"):
        g.linear(g.cast(x, BF16), FORMS["f32"](8))
    assert g.linear(x, own("int8", np.float64)(8)).dtype == np.float64


@pytest.mark.parametrize("packed_place", [0, 1])
def test_attention_is_not_recognised_over_a_packed_weight(packed_place):
    data, factors = normal(5, WIDTH) / 4, [normal(WIDTH, WIDTH) / 4] * 2
    factors[packed_place] = q8_0(WIDTH).T
    g, x = start()
    g.output(g.softmax(x @ factors[0]) @ factors[1])
    np.testing.assert_allclose(g.optimize(verify=True)(data)[0], g(data)[0], atol=1e-5)


@each(INTEGER)
@pytest.mark.parametrize("quantize_input", [None, "int8"])
def test_weights_that_are_packed_alike_are_merged(make, quantize_input):
    weights = [make(n, seed=n, quantize_input=quantize_input) for n in (50, 7, 33)]
    biases, data = [normal(50), None, normal(33)], normal(5, WIDTH)
    g, x = start()
    g.output(*map(g.linear, [x] * 3, weights, biases))
    for passes in (None, ["merge"]):
        fast = g.optimize(passes=passes, verify=True)
        assert "3 products merged, packed weight" in fast.explain()
        for result, weight, bias in zip(fast(data), weights, biases, strict=True):
            assert_same(result, mf.linear(data, weight, bias))


def test_fp8_weights_are_merged_with_their_nans():
    codes = np.full((3, WIDTH), np.nan, E4M3)
    weights, data = [fp8(50), mf.pack_scaled(codes, np.ones((3, 2)))], normal(2, WIDTH)
    g, x = start()
    g.output(*(g.linear(x, weight) for weight in weights))
    fast = g.optimize(verify=True)
    assert "2 products merged, packed weight" in fast.explain()
    numbers, nans = fast(data)
    assert_same(numbers, mf.linear(data, weights[0]))
    assert np.isnan(nans).all()


def test_nodes_give_each_packed_weights_form():
    g, x = start()
    g.output(g.linear(x, q8_0(8, quantize_input="int8")), g.linear(x, normal(8, WIDTH)))
    for quantize, name in [(None, "f32"), ("int4", "int4")]:
        forms = {(node.format, node.quantize_input) for node in g.optimize(quantize=quantize).nodes}
        assert forms == {(None, None), ("q8_0", "int8"), (name, None)}


def test_unlike_weights_stay_apart():
    weights = [q8_0(8), codes3(8), q8_0(8, quantize_input="int8"), q8_0(9), normal(8, WIDTH)]
    g, x = start()
    g.output(*(g.linear(x, weight) for weight in weights))
    fast, data = g.optimize(quantize="int4", verify=True), normal(5, WIDTH)
    assert len(work(fast, data)) == 4
    weights[-1] = mf.pack(weights[-1], quantize="int4")
    for result, weight in zip(fast(data), weights, strict=True):
        assert_same(result, mf.linear(data, weight))


def test_a_packed_copy_is_shared_only_with_its_own_kind_of_input():
    weight, data = normal(40, WIDTH), normal(5, WIDTH, seed=1)
    g, x = start()
    g.output(g.linear(x, g.weight(weight)))
    graphs = {kind: g.optimize(quantize="int8", quantize_input=kind) for kind in (None, "int8")}
    for kind, graph in graphs.items():
        packed = mf.pack(weight, quantize="int8", quantize_input=kind)
        assert_same(graph(data)[0], mf.linear(data, packed))


TABLE, OTHER = normal(2, 40, WIDTH)


def looking_up(g, looked_up, multiplied):
    g.output(g.gather(looked_up, g.cast(g.arange(0, g.size("rows")), np.int32)))
    return multiplied


EMBEDDINGS = {
    "one value": lambda g: looking_up(g, *[g.constant(TABLE)] * 2),
    "one array": lambda g: looking_up(g, g.weight(TABLE), g.weight(TABLE.T).mT),
    "a cast": lambda g: looking_up(
        g, g.cast(w := g.constant(TABLE.astype(float)), BF16), g.cast(w, np.float32)
    ),
    "a view": lambda g: looking_up(g, (w := g.constant(TABLE.T)).mT[1:], w.mT),
    "a folded lookup": lambda g: (g.output(g.gather(w := g.constant(TABLE), 3)), w)[1],
    "a mark": lambda g: g.weight(TABLE, embedding=True),
}


@pytest.mark.parametrize("add_table", EMBEDDINGS.values(), ids=list(EMBEDDINGS))
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"quantize": "int4"}, {"quantize": "int8"}),
        (
            {"quantize": "int4", "group_size": 64, "quantize_input": "int8"},
            {"quantize": "int8", "quantize_input": "int8"},
        ),
        (
            {"quantize": "int4", "group_size": 64, "quantize_embeddings": "int4"},
            {"quantize": "int4", "group_size": 64},
        ),
        (
            {"quantize": "int8", "quantize_input": "int8", "quantize_embeddings": "bf16"},
            {"quantize": "bf16"},
        ),
        ({"quantize": "bf16"}, {"quantize": "bf16"}),
    ],
    ids=str,
)
def test_an_embedding_has_a_form_of_its_own(add_table, options, expected):
    g, x = start()
    g.output(g.linear(x, OTHER), g.linear(x, add_table(g)))
    data = normal(5, WIDTH, seed=1)
    *_, other, tied = g.optimize(**options, verify=True)(data)
    assert_same(tied, mf.linear(data, mf.pack(TABLE, **expected)))
    usual = {name: value for name, value in options.items() if name != "quantize_embeddings"}
    assert_same(other, mf.linear(data, mf.pack(OTHER, **usual)))
