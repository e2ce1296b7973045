"""Loading Paddle's models, from programs that the tests write."""

import inspect
import re
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

from matfuse.paddle import Input, ModelError, UnsupportedOperatorsError, load
from matfuse.paddle._arguments import CONVERTERS, parameters_of
from matfuse.paddle._operators import OPERATORS
from paddle_files import BIAS, IDS, SMALL, WEIGHT, Pdmodel, Pir, expected

X = np.linspace(-9, 9, 24, dtype=np.float32).reshape(2, 3, 4)


@pytest.fixture(params=SMALL)
def program(request, tmp_path):
    return SMALL[request.param]().save(tmp_path / "model.v1")


def assert_right(results, ids=IDS):
    for ours, reference in zip(results, expected(ids), strict=True):
        assert ours.dtype == np.float32
        np.testing.assert_allclose(ours, reference, 1e-5, 1e-5)


def one_operation(folder, kind, dtype="float32", slots=("X",), /, **attributes):
    p = Pdmodel()
    x = p.input("x", [-1, 3, 4], dtype)
    return p.output(p.add(kind, dict.fromkeys(slots, x), **attributes)).save(folder / "one")


def test_a_model_runs_at_any_size_by_position_or_by_name(program):
    model = load(program)
    assert model.inputs == (Input("ids", (None, None), np.dtype(np.int64)),)
    assert (model.input_names, model.output_count) == (["ids"], 2)
    assert_right(model(IDS))
    assert_right(model(ids=IDS.T[:1]), IDS.T[:1])


def test_a_model_is_found_by_its_prefix_its_files_or_its_folder(program):
    (program.parent / "tokenizer.json").write_text("{}")
    for path in (program.with_suffix(""), program.with_suffix(".pdiparams"), program.parent):
        assert_right(load(str(path))(IDS))


def test_a_path_with_no_model_or_with_several_is_refused(tmp_path):
    with pytest.raises(FileNotFoundError, match="no Paddle model is there"):
        load(tmp_path)
    for make in SMALL.values():
        make().save(tmp_path / "both")
    for path in (tmp_path, tmp_path / "both"):
        with pytest.raises(ModelError, match=r"name one: both\.json, both\.pdmodel"):
            load(path)
    assert_right(load(tmp_path / "both.json")(IDS))


@pytest.mark.parametrize("passes", [None, []])
def test_rewriting_the_file_does_not_change_a_loaded_model(program, passes):
    model = load(program, passes=passes)
    with program.with_suffix(".pdiparams").open("r+b") as file:
        file.write(bytes(4096))
    assert_right(model(IDS))


def test_options_reach_the_optimiser(program):
    assert "relu" in re.search(r"fused: .*", load(program).explain())[0]
    assert load(program).explain("graphviz").startswith("digraph")
    assert "activation" in {node.op for node in load(program, passes=iter(["pack"])).graph.nodes}
    error = np.abs(load(program, quantize="int8")(IDS)[0] - expected(IDS)[0]).max()
    assert 1e-4 < error < 0.1
    with pytest.raises(ValueError, match=r"^optimize: the pass 'fuse' is unknown"):
        load(program, passes=["fuse"])


def test_shapes_leave_no_nodes(program):
    nodes = load(program, passes=[]).graph.nodes
    assert not {"size", "concat"} & {node.op for node in nodes}


@pytest.mark.parametrize("turn_x", [False, True])
@pytest.mark.parametrize("turn_y", [False, True])
def test_legacy_matmul_keeps_its_alpha_and_its_transposes(tmp_path, turn_x, turn_y):
    p = Pdmodel()
    slots = {"X": p.input("x", [-1, 8, 8]), "Y": p.parameter("w", WEIGHT)}
    y = p.add("matmul", slots, transpose_X=turn_x, transpose_Y=turn_y, alpha=-0.25, Scale_x=1.0)
    y = p.add("elementwise_add", {"X": y, "Y": p.parameter("b", BIAS)}, axis=1)
    x = np.random.default_rng(0).standard_normal((3, 8, 8), np.float32)
    (result,) = load(p.output(y).save(tmp_path / "m"))(x)
    product = (x.swapaxes(1, 2) if turn_x else x) @ (WEIGHT.T if turn_y else WEIGHT)
    np.testing.assert_allclose(result, -0.25 * product + BIAS[:, None], 1e-5, 1e-5)


@pytest.mark.parametrize(
    ("kind", "attributes", "reference"),
    [
        ("swish", {"beta": 0.5}, X / (1 + np.exp(-0.5 * X))),
        ("relu6", {"threshold": 4.0}, X.clip(0, 4)),
        ("hard_swish", {"threshold": 5.0, "scale": 4.0, "offset": 2.0}, X * (X + 2).clip(0, 5) / 4),
        ("dropout", {"dropout_prob": 0.25, "is_test": True}, X * 0.75),
        ("p_norm", {"porder": 3.0, "axis": 1}, np.linalg.norm(X, 3, axis=1)),
        ("reduce_mean", {"dim": [0], "reduce_all": True, "keep_dim": True}, [[[0]]]),
    ],
)
def test_attributes_that_newer_releases_dropped_are_kept(tmp_path, kind, attributes, reference):
    (result,) = load(one_operation(tmp_path, kind, **attributes))(X)
    assert result.shape == np.shape(reference)
    np.testing.assert_allclose(result, reference, 1e-5, 1e-5)


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("iji->ji", [(3, 2, 3)]),
        ("iii->", [(3, 3, 3)]),
        (",i->i", [(), (3,)]),
        ("ij,jk->ki", [(2, 0), (0, 3)]),
        ("ij,jk->ik", [(2, 1), (4, 3)]),
        ("...ij,...jk->k...i", [(2, 1, 3, 4), (5, 4, 2)]),
        ("abcd,dxcaa->ba", [(2, 3, 4, 5), (5, 3, 4, 2, 2)]),
    ],
)
def test_einsum_is_numpys(tmp_path, equation, shapes, is_open):
    arrays = [np.arange(np.prod(shape), dtype=np.float32).reshape(shape) for shape in shapes]
    p = Pdmodel()
    names = [p.input(f"x{i}", [-1] * len(s) if is_open else s) for i, s in enumerate(shapes)]
    path = p.output(p.add("einsum", {"Operands": names}, equation=equation)).save(tmp_path / "m")
    np.testing.assert_array_equal(load(path)(*arrays)[0], np.einsum(equation, *arrays), strict=True)


def test_a_negative_index_counts_from_the_end_but_only_once(tmp_path):
    p = Pdmodel()
    slots = {"X": p.input("x", [-1]), "Index": p.input("places", [-1], "int32")}
    model = load(p.output(p.add("gather", slots)).save(tmp_path / "m"))
    np.testing.assert_array_equal(model(BIAS, np.int32([-1, 2, -8]))[0], BIAS[[7, 2, 0]])
    with pytest.raises(ValueError, match="the index -9 is outside"):
        model(BIAS, np.int32([-9]))


def test_each_index_of_gather_nd_must_fit_its_own_axis(tmp_path):
    p = Pdmodel()
    slots = {"X": p.input("x", [-1, -1]), "Index": p.input("places", [-1, 2], "int64")}
    model = load(p.output(p.add("gather_nd", slots)).save(tmp_path / "m"))
    x = BIAS.reshape(2, 4)
    np.testing.assert_array_equal(model(x, np.int64([[1, 2], [-2, -1]]))[0], x[[1, 0], [2, 3]])
    for places, culprit in (([0, 4], 4), ([1, -5], -5), ([2**62, 0], 2**62)):
        with pytest.raises(ValueError, match=f"the index {culprit} is outside"):
            model(x, np.int64([places]))


def test_types_are_mixed_only_where_paddle_has_a_kernel_for_them(tmp_path):
    def save(kind):
        p = Pdmodel()
        slots = {"X": p.input("x", []), "Y": p.input("y", [1], "float16")}
        return p.output(p.add(kind, slots)).save(tmp_path / kind)

    (total,) = load(save("elementwise_add"))(np.array(1e5, np.float32), np.float16([1]))
    np.testing.assert_array_equal(total, np.float32([100001]), strict=True)
    with pytest.raises(ModelError, match="float32 and float16, but must have one type"):
        load(save("elementwise_mul"))


def test_a_scalar_has_one_axis_where_an_old_program_declares_it(tmp_path):
    p = Pdmodel()
    x = p.input("x", [8])
    old = p.add("matmul", {"X": x, "Y": x}, p.declare("old", [1]))
    new = p.add("matmul", {"X": x, "Y": x}, p.declare("new", []))
    results = load(p.output(old, new).save(tmp_path / "m"))(BIAS)
    assert [result.shape for result in results] == [(1,), ()]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_narrow_parameters_keep_their_type(tmp_path, dtype):
    p = Pdmodel()
    slots = {
        "X": p.input("x", [8], np.dtype(dtype).name),
        "Y": p.parameter("w", WEIGHT.astype(dtype)),
    }
    y = p.add("scale", {"X": p.add("matmul_v2", slots)}, scale=2.0)
    (result,) = load(p.output(y).save(tmp_path / "m"))(np.eye(8, dtype=dtype)[3])
    assert result.dtype == dtype
    np.testing.assert_array_equal(result, 2 * WEIGHT[3].astype(dtype))


@pytest.mark.parametrize(
    ("kind", "dtype", "slots", "attributes", "cause"),
    [
        ("cumsum", "float32", "X", {"reverse": True}, "reverse = True is not supported"),
        ("matmul", "float32", "XY", {"fused_reshape_Out": [0, -1]}, "fused_reshape_Out = "),
        ("matmul", "float32", "XY", {"head_number": 2}, "head_number = 2"),
        ("relu", "float32", "X", {"novelty": 1}, "novelty = 1"),
        ("relu", "float32", "XY", {}, "Y = "),
        ("relu", "float32", "", {}, "it has no X"),
        ("mish", "float32", "X", {"threshold": 1.0}, "a threshold of 1.0"),
        ("dropout", "float32", "X", {"dropout_prob": 0.5}, "training mode"),
        ("batch_norm", "float32", ("X", "Mean", "Variance"), {}, "statistics from the batch"),
        ("fc", "float32", ("Input", "W"), {"activation_type": "gelu"}, "'gelu' is not supported"),
        ("softmax", "float32", "X", {"axis": "last"}, "axis: has 'last', but must have a fixed"),
        ("squeeze2", "float32", "X", {}, "would depend on the run"),
        ("reshape2", "int64", ("X", "Shape"), {}, "Shape: depends on the model's data"),
        ("split", "float32", "X", {"axis": 1, "num": 2}, "do not make up an axis of 3"),
        ("split", "float32", "X", {"num": 2**30}, "parts, but must have from 1 to"),
        ("scale", "int64", "X", {"scale": 0.5}, "a fraction is not supported"),
        ("elementwise_div", "int64", "XY", {}, "has the type int64"),
        ("elementwise_mod", "int64", "XY", {}, "on sizes, but not on data"),
        ("elementwise_add", "float32", "XY", {"axis": 1}, "does not fit"),
        ("elementwise_sub", "bool", "XY", {}, "not supported on bool"),
        ("matmul_v2", "bool", "XY", {}, "has the type bool"),
        ("gather", "float32", ("X", "Index"), {}, "its indices are float32"),
        ("dot", "float32", "XY", {}, "must have 1 and 1 or 2 and 2 axes"),
        ("einsum", "float32", ["Operands"], {"equation": "ijk"}, "is no equation"),
        ("einsum", "float32", ["Operands"], {"equation": "ij->i"}, "does not fit"),
        ("einsum", "float32", ["Operands"], {"equation": "ijk->ii"}, "repeats a label"),
        ("einsum", "float32", ["Operands"], {"equation": "ijj->i"}, "sizes of j 3 and 4 differ"),
        ("bitwise_and", "int64", "XY", {}, "has the type int64"),
        ("cast", "float32", "X", {"out_dtype": 23}, "the element type 23"),
        ("cast", "float32", "X", {"out_dtype": -1}, "the element type -1"),
    ],
)
def test_what_would_change_a_result_is_refused(tmp_path, kind, dtype, slots, attributes, cause):
    path = one_operation(tmp_path, kind, dtype, slots, **attributes)
    with pytest.raises(ModelError, match=re.escape(f"{path}: operation 0 ({kind}): ")) as error:
        load(path)
    assert cause in str(error.value)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_relu_turns_nan_to_zero_and_arg_max_passes_over_it(tmp_path, dtype):
    p = Pdmodel()
    x, weight = p.input("x", [-1, 3], dtype), p.parameter("w", np.ones((3, 2), dtype))
    fused = p.add("fc", {"Input": x, "W": weight}, activation_type="relu")
    p.output(p.add("relu", {"X": x}), fused, p.add("arg_max", {"X": x}, axis=1))
    given = np.array([[np.nan, -2, -1], [1, np.nan, 0], [np.nan] * 3, [1, 3, 2]], dtype)
    assert [each.tolist() for each in load(p.save(tmp_path / "m"))(given)] == [
        [[0, 0, 0], [1, 0, 0], [0, 0, 0], [1, 3, 2]],
        [[0, 0], [0, 0], [0, 0], [6, 6]],
        [2, 0, 0, 1],
    ]


def test_dropout_whose_rate_comes_with_the_run(tmp_path):
    def save(is_test):
        p = Pir()
        inputs = [p.input("x", [2, 3, 4]), 0, p.input("rate", [1])]
        return p.output(p.add("1.dropout", inputs, is_test=is_test)).save(tmp_path / "m")

    np.testing.assert_array_equal(load(save(True))(X, np.float32([0.25]))[0], X * 0.75)
    with pytest.raises(ModelError, match="training mode"):
        load(save(False))


@pytest.mark.parametrize("source", ["parameter", "reshape2", "unsqueeze2", "fill_constant"])
def test_a_small_constant_has_the_same_limit_of_axes_as_any_tensor(tmp_path, source):
    def save(rank):
        p = Pdmodel()
        x = p.parameter("p", np.full([1] * rank if source == "parameter" else [], 7, np.int64))
        if source == "reshape2":
            x = p.add(source, {"X": x}, shape=[1] * rank)
        elif source == "unsqueeze2":
            x = p.add(source, {"X": x}, axes=[0] * rank)
        elif source == "fill_constant":
            x = p.add(source, {}, shape=[1] * rank, value=7.0, dtype=3)
        return p.output(x).save(tmp_path / "m")

    np.testing.assert_array_equal(load(save(12))()[0], np.full([1] * 12, 7), strict=True)
    for rank in (13, 35):
        with pytest.raises(ModelError, match=f"{rank} axes"):
            load(save(rank))


def test_a_model_may_keep_no_state(tmp_path):
    p = Pdmodel()
    state = p.add("relu", {"X": p.input("x", [8])}, p.parameter("b", BIAS))
    with pytest.raises(ModelError, match="it writes the parameter 'b'"):
        load(p.output(state).save(tmp_path / "m"))


def test_one_error_lists_every_operator_that_we_lack(tmp_path):
    old, new = Pdmodel(), Pir()
    x, y = old.input("x", [4]), new.input("x", [4])
    for kind in ("pool2d", "conv2d", "relu", "conv2d", "while"):
        x, y = old.add(kind, {"X": x}), new.add(f"1.{kind}", [y])
    old.message.blocks.add().operations.add(kind=b"topk")
    new.operations[-1]["regions"] = [{"blocks": [{"ops": [{"#": "1.topk"}, {"#": "2.yield"}]}]}]
    for files, prefix in ((old.output(x), ""), (new.output(y), "pd_op.")):
        path = files.save(tmp_path / "m")
        with pytest.raises(UnsupportedOperatorsError, match=re.escape(str(path))) as error:
            load(path)
        names = tuple(prefix + kind for kind in ("conv2d", "pool2d", "topk", "while"))
        assert error.value.operators == names
        assert str(error.value).endswith(", ".join(names))


def test_each_row_of_the_table_fits_its_translation():
    for kind, operator in OPERATORS.items():
        parameters = parameters_of(operator.translate)
        unbound = parameters[len(operator.sources) :]
        assert len(operator.sources) <= len(parameters), kind
        assert all(each.default is not inspect.Parameter.empty for each in unbound), kind
        assert all(each.annotation in CONVERTERS for each in parameters), kind


def test_without_protobuf_the_error_names_the_extra(program):
    script = "import sys; sys.modules['google'] = None; from matfuse._cli import main; exit(main())"
    command = [sys.executable, "-c", script, "explain", program]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 1
    assert result.stderr.endswith("pip install 'matfuse[paddle]'\n")
