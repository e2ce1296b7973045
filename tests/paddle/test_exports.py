"""Models that real Paddle exports, against its own results.

Paddle 3 writes `.json`, and cannot write a transformer as `.pdmodel`, so Paddle 2 does that. Each
has an environment of its own in build/paddle.
"""

import subprocess
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import matfuse.paddle
from edge_cases import EDGES, REFUSED, ROUNDED
from legacy_cases import CASES

HERE = Path(__file__).resolve().parent
ENVIRONMENTS = HERE.parents[1] / "build" / "paddle"
RELEASES = {"pdmodel": "2", "json": "3"}
SAMPLES = 4
LAYERS = ("layer", "layer_pre_norm", "layer_masked")
MODELS = (
    *LAYERS,
    *("encoder_boolean_mask", "encoder_integer_mask", "encoder_fixed", "mlp"),
    *("batch_norm_channels", "batch_norm_last", "layer_norm_two_axes"),
    *("Bert", "SentenceEncoder", "Decoder", "SpelledOut"),
    *("activations", "arithmetic", "integers", "reductions", "views", "selections", "products"),
    *("contractions", "einsum_attention", "statistics"),
)
FILES = [
    *(f"{name}.{suffix}" for suffix in RELEASES for name in MODELS),
    *("attention.json", "newer_operators.json"),
]


def run_exporter(script, release, folder):
    python = ENVIRONMENTS / release / "bin" / "python"
    assert python.exists(), "Paddle is not installed: run make test-paddle"
    subprocess.run([python, "-W", "ignore", HERE / "support" / script, folder], check=True)
    return folder


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """The path of each program, by its file's name."""
    paths = {}
    for suffix, release in RELEASES.items():
        folder = run_exporter("export.py", release, tmp_path_factory.mktemp(suffix))
        paths |= {path.name: path for path in folder.glob(f"*.{suffix}")}
    return paths


@pytest.fixture(scope="module")
def legacy_folder(tmp_path_factory):
    return run_exporter("export_legacy.py", "2", tmp_path_factory.mktemp("legacy"))


@pytest.fixture(scope="module")
def edge_folders(tmp_path_factory):
    return {
        suffix: run_exporter("export_edges.py", release, tmp_path_factory.mktemp("edges"))
        for suffix, release in RELEASES.items()
    }


def arrays(program, sample, what):
    with np.load(program.with_suffix(f".{sample}.{what}.npz")) as file:
        return dict(file)


def assert_matches(model, program, sample, tolerance=1e-4):
    results = model(**arrays(program, sample, "inputs"))
    expected = arrays(program, sample, "results").values()
    for index, (ours, theirs) in enumerate(zip(results, expected, strict=True)):
        assert (index, ours.shape, ours.dtype) == (index, theirs.shape, theirs.dtype)
        if ours.dtype.kind == "f":
            np.testing.assert_allclose(
                ours, theirs, tolerance, tolerance, err_msg=f"output {index}"
            )
        else:
            np.testing.assert_array_equal(ours, theirs, err_msg=f"output {index}")


def operators_that_touch_data(program):
    profile = matfuse.paddle.load(program).graph.profile(**arrays(program, 1, "inputs"))
    return Counter(node.op for node, _ in profile)


def test_every_export_is_tested(exported):
    assert sorted(exported) == sorted(FILES)


@pytest.mark.parametrize("passes", [None, []], ids=["optimised", "plain"])
@pytest.mark.parametrize("name", FILES)
def test_results_match_at_several_sizes(exported, name, passes):
    model = matfuse.paddle.load(exported[name], passes=passes)
    for sample in range(SAMPLES):
        assert_matches(model, exported[name], sample)


@pytest.mark.parametrize("suffix", RELEASES)
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_is_four_products_an_attention_and_two_norms(exported, name, suffix):
    counts = operators_that_touch_data(exported[f"{name}.{suffix}"])
    assert counts == {"fused_matmul": 4, "attention": 1, "layer_norm": 2}


@pytest.mark.parametrize("suffix", RELEASES)
def test_spelled_out_layers_are_recognised(exported, suffix):
    counts = operators_that_touch_data(exported[f"SpelledOut.{suffix}"])
    assert counts == {"rms_norm": 1, "fused_matmul": 3, "chain": 1, "layer_norm": 1}


@pytest.mark.parametrize("suffix", RELEASES)
def test_shapes_leave_no_nodes(exported, suffix):
    model = matfuse.paddle.load(exported[f"views.{suffix}"], passes=[])
    assert {node.dtype.kind for node in model.graph.nodes} == {"f"}


def test_each_form_of_attention_is_recognised(exported):
    assert operators_that_touch_data(exported["attention.json"])["attention"] == 3
    assert operators_that_touch_data(exported["einsum_attention.json"]) == {"attention": 1}


@pytest.mark.parametrize("passes", [None, []], ids=["optimised", "plain"])
@pytest.mark.parametrize(
    ("suffix", "expression"),
    [(suffix, each) for suffix, release in RELEASES.items() for each in EDGES[release]],
)
def test_an_edge_case_has_paddles_result_or_its_error(edge_folders, suffix, expression, passes):
    program = edge_folders[suffix] / f"{EDGES[RELEASES[suffix]].index(expression)}.{suffix}"
    if expression in REFUSED:
        assert not program.with_suffix(".0.results.npz").exists()
        with pytest.raises(ValueError, match=r"operation \d+ \(|^run: "):
            matfuse.paddle.load(program, passes=passes)(**arrays(program, 0, "inputs"))
    else:
        tolerance = 2e-7 if expression in ROUNDED else 0
        assert_matches(matfuse.paddle.load(program, passes=passes), program, 0, tolerance)


@pytest.mark.parametrize("name", CASES)
def test_old_operators_match_the_predictor_and_refuse_what_it_refuses(legacy_folder, name):
    program = legacy_folder / f"{name}.pdmodel"
    if program.with_suffix(".0.results.npz").exists():
        assert_matches(matfuse.paddle.load(program), program, 0)
    else:
        with pytest.raises(matfuse.paddle.ModelError, match=r"operation 0 \("):
            matfuse.paddle.load(program)
