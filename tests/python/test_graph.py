"""mf.Graph as its users meet it: sizes, indices, truth values, arrays, weights, threads, errors."""

import gc
import itertools
import operator
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import matfuse as mf
from graph_model import assert_gives, variants
from reference import BF16, assert_same, integers, normal


def dense(weight):
    g = mf.Graph()
    g.output(g.input("x", ("batch", 4)) @ g.weight(weight))
    return g


def test_sizes_have_arithmetic():
    g = mf.Graph()
    n, m = g.size("n"), g.size("m")
    assert len({n * 2 * m, m * (2 * n), g.input("x", (None, 2 * m * n)).shape[1]}) == 1
    assert (str(n * 2), n * m // m, n + 3 - n, n - n, n * 0) == ("2*n", n, 3, 0, 0)
    assert n != mf.Graph().size("n")


@pytest.mark.parametrize("number", [-3, 0, 2])
@pytest.mark.parametrize("op", ["add", "sub", "mul", "floordiv", "minimum", "maximum"])
def test_sizes_compute_as_integers_do(op, number):
    g = mf.Graph()
    (n,) = g.input("x", ("n",)).shape
    combine = getattr(operator, op, None) or getattr(g, op)

    def compute(n):
        return combine(n, number or 1), combine(number, n), combine(n - 9, n)

    g.output(*map(g.scalar, compute(n)), g.arange(-n, 2))
    assert_gives(g, [normal(5)], *compute(5), np.arange(-5, 2))


def test_slices_follow_numpy_at_every_size():
    g = mf.Graph()
    x, (k,) = g.input("x", ("n",)), g.input("y", ("k",)).shape
    bounds = [None, 0, 1, 3, -1, -4, 2**70, -(2**70), "k", "-k", "k-3"]
    keys = list(itertools.product(bounds, bounds, [None, 3]))

    def slices(k):
        named = {"k": k, "-k": -k, "k-3": k - 3}
        return [slice(*(named.get(bound, bound) for bound in key)) for key in keys]

    g.output(*(x[key] for key in slices(k)))
    for graph, n, k in itertools.product([g, g.optimize(verify=True)], (0, 1, 5), (0, 2, 7)):
        results = graph(np.arange(n, dtype="f"), normal(k))
        assert [list(y) for y in results] == [list(range(n)[key]) for key in slices(k)]


@pytest.mark.parametrize("shape", [(3, 4, 5), (None, None, None)])
def test_indices_follow_numpy(shape):
    keys = np.s_[1, -1, ..., None, (), (..., -2), (None, 0, ..., None, 1), (slice(1, None), 2, 0)]
    g = mf.Graph()
    x, array = g.input("x", shape), normal(3, 4, 5)
    g.output(*(x[key] for key in keys), x[:, x.shape[0]], x[x.shape[0] - x.shape[2]])
    assert_gives(g, [array], *(array[key] for key in keys), array[:, 3], array[-2])


def test_operators_take_numbers_and_arrays_on_either_side():
    def compute(x):
        array = integers(4, 4, seed=1)
        arithmetic = [1 - x, -x / 2, 4 / (x * 0 + 2), 2 ** (x * 0), x**2, np.float32(3) * x]
        return [*arithmetic, array @ x, array - x.mT, x < 1, x <= 1, x > array, array >= x]

    g = mf.Graph()
    g.output(*compute(g.input("x", (4, 4))))
    array = integers(4, 4).view(type("Matrix", (np.ndarray,), {"mT": np.ndarray.T}))
    assert_gives(g, [array], *compute(array))
    assert [y.dtype for y in g(array)] == [np.float32] * 8 + [bool] * 4


def test_equality_is_of_the_elements():
    g = mf.Graph()
    x, y = g.input("x", (3,)), g.input("y", (3,))
    g.output(g.where(x == 0, 9.0, x), x * (np.ones(3, np.float32) != x), x == y)
    results = g(np.float32([0, 1, 2]), np.float32([0, 5, 2]))
    assert [each.tolist() for each in results] == [[9, 1, 2], [0, 0, 2], [True, False, True]]
    assert {x: 1, y: 2}[y] == 2
    assert None not in (x, y)


def test_truth_values_are_bool():
    g = mf.Graph()
    x, flags = g.input("x", (4,), bool), np.array([True, True, False, False])
    y = g.weight(flags[[0, 2, 1, 3]])
    cases = [
        (x + y, [True, True, True, False]),
        (x * g.constant(True), flags),
        (g.where(y, x, False)[::2], [True, False]),
        (g.concat([x[:1], g.amax(x[2:], 0, True)]), [True, False]),
        (g.cast(x * 0.25, bool), flags),
        ((1 - x) * -1000, [0, 0, -1000, -1000]),
        (g.sum(x, 0), 2),
        (x * np.int8([-1]), np.int8([-1, -1, 0, 0])),
    ]
    g.output(*(value for value, _ in cases))
    for result, (value, expected) in zip(g.optimize()(flags), cases, strict=True):
        assert result.dtype == value.dtype == np.asarray(expected).dtype
        assert_same(result, expected)


def test_a_python_number_does_not_widen_but_an_array_does():
    g = mf.Graph()
    x = g.input("x", (2,), BF16)
    operands = [0.5, g.constant(0.5), x.shape[0], g.size("n"), normal(2)]
    assert [(x * y).dtype for y in operands] == [BF16] * 4 + [np.float32]
    assert g.constant(np.float16(1)).dtype == np.float16


@pytest.mark.parametrize(
    ("is_causal", "means"), [(False, [3, 3]), (True, [0, 1]), ("lower_right", [2, 3])]
)
def test_attention_aligns_its_causal_mask_as_the_operator_does(is_causal, means):
    g = mf.Graph()
    query, cache = g.input("query", (2, 1)), g.input("cache", ("length", 1))
    g.output(g.attention(query, cache, cache, is_causal=is_causal))
    arrays = np.zeros((2, 1), np.float32), np.float32([[0], [2], [4], [6]])
    for graph in (g, g.optimize(verify=True)):
        np.testing.assert_allclose(graph(*arrays)[0].ravel(), means, rtol=1e-6)
    with pytest.raises(ValueError, match="attention: is_causal is 'left', but must be True, False"):
        g.attention(query, cache, cache, is_causal="left")


def test_inputs_go_by_place_or_by_name_with_any_strides():
    g = mf.Graph()
    g.output(g.input("a", ("n", 3)) - g.input("self", ("n", 3)))
    a, b = integers(3, 4).T[::-1], np.broadcast_to(integers(3), (4, 3))
    for (y,) in (g.run(a, b), g(a, self=b), g.optimize()(self=b, a=a)):
        assert_same(y, a - b)


def test_out_is_written_and_may_be_an_input():
    g = mf.Graph()
    x = g.input("x", (4, 4))
    g.output(x @ x, x.mT, x > 0, x + 1)
    for graph in variants(g).values():
        array, before = integers(4, 4), integers(4, 4)
        out = [array, np.empty((4, 4), "f"), np.empty((4, 4), bool).T, None]
        results = graph(array, out=out)
        assert all(map(operator.is_, results[:3], out))
        assert_same(results, [before @ before, before.T, before > 0, before + 1])


def test_results_share_no_memory():
    g, weight, array = mf.Graph(), integers(2), integers(2)
    x = g.input("x", (2,))
    g.output(x, y := x + 1, y, g.weight(weight))
    arrays = [*g.optimize()(array), *g(array), array, weight]
    assert not any(np.shares_memory(*pair) for pair in itertools.combinations(arrays, 2))


def test_a_constant_is_a_copy_and_a_graph_needs_no_input():
    g, array = mf.Graph(), np.ones(2, "f")
    g.output(g.constant(array))
    array[:] = 2
    assert_gives(g, [], [1, 1])


def test_a_graph_can_grow_after_a_run_and_leaves_its_optimised_form_alone():
    g = dense(np.eye(4, dtype="f"))
    fast, x = g.optimize(), integers(2, 4)
    g(x)
    g.output(g.input("y", ("batch", 4)) > 0)
    assert_same(g(x, y=x), [x, x > 0])
    assert_same(fast(x=x), [x])


@pytest.mark.parametrize("passes", [None, []])
def test_a_weights_array_lives_as_long_as_a_graph_that_needs_it(passes):
    array = integers(4, 4)
    watch = weakref.ref(array)
    fast = dense(mf.Weight(array)).optimize(passes=passes).optimize(passes=passes)
    del array
    gc.collect()
    assert watch() is not None
    assert_same(fast(np.eye(4, dtype="f"))[0], integers(4, 4))
    del fast
    assert watch() is None


def test_a_weight_is_packed_once_for_all_graphs_and_sizes():
    """Its array is then changed, which shows whether anything reads it again."""
    array = integers(4, 4)
    weight = mf.Weight(array)
    first = dense(weight).optimize()
    array[:] = 0
    second = dense(weight).optimize()
    for batch in (1, 7, 0, 300):
        x = integers(batch, 4)
        assert_same(first(x) + second(x), [x @ integers(4, 4)] * 2)
    assert not dense(weight).optimize(quantize="bf16")(x)[0].any()
    assert not dense(array).optimize()(x)[0].any()


def test_threads_run_and_optimise_one_graph_at_once():
    weight = integers(4, 300)
    g = dense(mf.Weight(weight))
    fast = g.optimize()

    def work(seed):
        x = integers(1 + 37 * seed % 200, 4, seed=seed)
        assert_same((g, fast, g.optimize())[seed % 3](x)[0], x @ weight)

    with ThreadPoolExecutor(6) as pool:
        assert len(list(pool.map(work, range(300)))) == 300


def test_a_graph_cannot_be_built_while_another_thread_runs_it():
    started, tried = threading.Event(), threading.Event()

    class Slow:
        def __dlpack__(self, **options):
            started.set()
            tried.wait()
            return np.ones(2, "f").__dlpack__(**options)

    g = mf.Graph()
    x, n = g.input("x", (2,)), g.size("n")
    g.output(x + x)
    changes = [lambda: x + x, lambda: n + 1, lambda: g.size("m"), lambda: g.input("y", ())]
    changes += [lambda: g.constant(1), lambda: g.weight(normal(2)), lambda: g.output(x)]
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(g.run, Slow())
        started.wait()
        try:
            for change in changes:
                with pytest.raises(RuntimeError, match="cannot be changed while it is being run"):
                    change()
        finally:
            tried.set()
    assert_same(result.result(), [[2, 2]])
    g.output(x)
    assert len(g(normal(2))) == 2


def test_the_settings_apply_to_a_run(restore_settings):
    g = mf.Graph()
    g.output(g.input("x", (1,)) * 0.5)
    tiny = np.float32([1e-39])
    assert g(tiny)[0] > 0
    mf.set_flush_denormal(True)
    assert g(tiny)[0] == 0


def foreign():
    return mf.Graph().input("x", ("n", 4))


BAD_NODES = [
    (lambda g, x: x @ normal(3, 4), ValueError, r"matmul of float32 \(n, 4\), .* 4 and 3 do not"),
    (lambda g, x: x @ normal(4, dtype="f8"), TypeError, "must have the same type"),
    (lambda g, x: x + normal(3), ValueError, "4 and 3 do not broadcast"),
    (lambda g, x: x + foreign(), ValueError, "belongs to another graph"),
    (lambda g, x: g.output(x, foreign()), ValueError, "belongs to another graph"),
    (lambda g, x: g.reshape(x, foreign().shape), ValueError, "n belongs to another graph"),
    (lambda g, x: x.shape[0] * foreign().shape[0], ValueError, "n belongs to another graph"),
    (lambda g, x: g.minimum(foreign().shape[0], 1), ValueError, "n belongs to another graph"),
    (lambda g, x: x[: foreign().shape[0]], ValueError, "n belongs to another graph"),
    (lambda g, x: g.optimize().exp(x), ValueError, "belongs to another graph"),
    (lambda g, x: g.reshape(x, (-1, -1)), ValueError, "only one size may be left open"),
    (lambda g, x: g.reshape(x, (-2, 4)), ValueError, "the negative size -2"),
    (lambda g, x: g.reshape(x, (0.5, 4)), TypeError, "must be an integer or a Size"),
    (lambda g, x: g.reshape(x, 4), TypeError, "must be a sequence of sizes"),
    (lambda g, x: g.reshape(x, (2**64,)), ValueError, "past what int64 can hold"),
    (lambda g, x: g.permute(x, (0, 0)), ValueError, "does not name each axis once"),
    (lambda g, x: g.transpose(x, 0, 2), ValueError, "has no axis 2"),
    (lambda g, x: g.softmax(x, 2**40), ValueError, "no array has such an axis"),
    (lambda g, x: g.sum(x, -3), ValueError, "there is no axis -3"),
    (lambda g, x: g.activate(x, "rellu"), ValueError, "'rellu' is unknown; use one of relu"),
    (lambda g, x: g.cast(x, str), TypeError, "convert it to one of float32"),
    (lambda g, x: g.gather(x, x), TypeError, "indices must be int32 or int64"),
    (lambda g, x: g.where(x, x, x), TypeError, "the condition must be"),
    (lambda g, x: g.concat([]), ValueError, "but is given 0"),
    (lambda g, x: (x > 0) - (x < 0), TypeError, "use not_equal"),
    (lambda g, x: x + "one", TypeError, "is a str, not an array"),
    (lambda g, x: x[:, 4], IndexError, "index 4 is out of range"),
    (lambda g, x: x[0, 0, 0], IndexError, "is no index of a value of shape"),
    (lambda g, x: x[::-1], ValueError, "must be positive"),
    (lambda g, x: x[x], TypeError, "use gather"),
    (lambda g, x: bool(x > 0), TypeError, "has no truth"),
    (lambda g, x: list(x), TypeError, "not iterable"),
    (lambda g, x: x.shape[0] // 0, ValueError, "the divisor is 0"),
    (lambda g, x: g.input("x", ()), ValueError, "already an input named 'x'"),
    (lambda g, x: g.input("y", (1,) * 13), ValueError, "has 13 axes, but the most is 12"),
    (lambda g, x: g.weight([1.0]), TypeError, "Weight: array is a list"),
    (lambda g, x: g.exp(g.weight(mf.pack(normal(4, 4)))), ValueError, "packed"),
    (lambda g, x: g.optimize(passes=["fuse"]), ValueError, "'fuse' is unknown; use some of fold_"),
    (lambda g, x: g.optimize(passes="pack"), TypeError, "must be a list of names"),
    (lambda g, x: g.optimize(quantize="int3"), ValueError, "must be None, 'bf16'"),
    (lambda g, x: g.optimize(quantize_input="int4"), ValueError, "must be None or 'int8'"),
    (lambda g, x: g.optimize(quantize_input="int8"), ValueError, "quantize_input"),
    (lambda g, x: g.optimize(quantize_embeddings="q8"), ValueError, "quantize_embeddings is 'q8'"),
    (lambda g, x: g.explain("svg"), ValueError, "must be 'text' or 'graphviz'"),
]


@pytest.mark.parametrize(("build", "error", "message"), BAD_NODES)
def test_a_bad_node_is_refused_and_the_graph_still_works(build, error, message):
    g = mf.Graph()
    x = g.input("x", ("n", 4))
    with pytest.raises(error, match=message):
        build(g, x)
    g.output(x)
    assert_same(g(integers(2, 4)), [integers(2, 4)])


X, ROWS = normal(2, 4), np.array([1, 0])
BAD_RUNS = [
    (lambda g: g(X), TypeError, "run: the graph has 2 inputs, but is given 1"),
    (lambda g: g(x=X), TypeError, "no array is given for 'rows'"),
    (lambda g: g(X, ROWS, x=X), TypeError, "'x' is given twice"),
    (lambda g: g(X, row=ROWS), TypeError, "no input named 'row'"),
    (lambda g: g(X, [1, 0]), TypeError, "run: rows is a list, not an array"),
    (
        lambda g: g(X.astype("f8"), ROWS),
        TypeError,
        r"input 0 \(x\) is float64, but must be float32",
    ),
    (lambda g: g(X[0], ROWS), ValueError, r"has shape \(4,\), but must have \(n, 4\)"),
    (lambda g: g(X, ROWS[:1]), ValueError, r"must have \(n\), which here is \(2,\)"),
    (lambda g: g(X[:1], ROWS[1:]), ValueError, r"%\d+ = slice: the stop and size 2 and n = 1"),
    (lambda g: g(X, ROWS + 1), ValueError, "index.* 2"),
    (lambda g: g(X, ROWS, out=X), TypeError, "out must be a list"),
    (lambda g: g(X, ROWS, out=[]), TypeError, "has 1 output, but is given 0"),
    (lambda g: g(X, ROWS, out=[normal(3, 4)]), ValueError, r"\(3, 4\)"),
    (lambda g: g(X, ROWS, out=[X.astype("f8")]), TypeError, "output 0 is float64"),
    (lambda g: g(X, ROWS, out=[np.broadcast_to(X, (2, 4))]), ValueError, "(?i)read.only"),
]


@pytest.mark.parametrize(("run", "error", "message"), BAD_RUNS)
def test_a_bad_run_is_refused_and_the_graph_still_works(run, error, message):
    g = mf.Graph()
    x = g.input("x", ("n", 4))
    g.output(g.gather(x, g.input("rows", ("n",), np.int64)) + x[1])
    for graph in (g, g.optimize()):
        with pytest.raises(error, match=message):
            run(graph)
        assert_same(graph(X, ROWS), [X[ROWS] + X[1]])


def test_a_refused_run_leaves_out_untouched():
    g = mf.Graph()
    x = g.input("x", (2, 4))
    g.output(x + 1, g.gather(x, g.input("rows", (2,), np.int64)), g.input("flags", (), bool))
    out = [np.zeros((2, 4), "f"), None, None]
    with pytest.raises(ValueError, match=r"index.* 7"):
        g(X, ROWS * 7, np.True_, out=out)
    with pytest.raises(TypeError, match="input 2 must be a NumPy or PyTorch array of bool"):
        g(X, ROWS, np.uint8(1), out=out)
    assert not out[0].any()
