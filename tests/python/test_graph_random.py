"""Random graphs give what NumPy does, whichever passes run and in whatever order."""

import functools
import random

import numpy as np
import pytest

import graph_model
import matfuse as mf
from graph_generator import random_model
from graph_model import find_bound, structure, variants
from reference import BF16

TYPES = [np.float32, np.float32, np.float64, np.float32, BF16]
SEEDS = range(200)


@functools.cache
def model(seed):
    return random_model(seed, TYPES[seed % len(TYPES)])


@pytest.mark.parametrize("seed", SEEDS)
def test_results_agree_with_the_passes_on_off_and_shuffled(seed):
    model(seed).check(seed=seed)


def test_the_order_of_the_passes_does_not_change_the_graph():
    for seed in SEEDS:
        graph = model(seed).graph
        usual = structure(graph.optimize())
        shuffled = random.Random(seed).sample(mf.Graph.PASSES, len(mf.Graph.PASSES))
        for passes in (mf.Graph.PASSES[::-1], shuffled):
            assert structure(graph.optimize(passes=passes, verify=True)) == usual, (seed, passes)


def test_an_optimised_graph_can_be_optimised_again():
    for seed in SEEDS[::4]:
        for again in variants(model(seed).graph.optimize(), seed).values():
            model(seed).assert_right(again)


@pytest.mark.parametrize("name", mf.Graph.PASSES)
def test_each_pass_matters_to_some_of_the_graphs(name):
    others = [other for other in mf.Graph.PASSES if other != name]
    graphs = (model(seed).graph for seed in SEEDS)
    changed = (g for g in graphs if structure(g.optimize()) != structure(g.optimize(passes=others)))
    assert len(list(zip(range(5), changed, strict=False))) == 5


def test_the_graphs_have_every_operator():
    used = set().union(*(model(seed).used for seed in SEEDS))
    assert used == {*graph_model.EXACT, *graph_model.ROUNDED}


@pytest.mark.parametrize(("dtype", "share"), [("f8", 1e-13), ("f4", 5e-5), (BF16, 0.5)], ids=str)
def test_the_bounds_are_tight(dtype, share):
    """Nine in ten are a small share of their output's largest element."""
    outputs = [twin for seed in SEEDS for twin in model(seed).outputs if twin.dtype == dtype]
    runs = [copies for twin in outputs for copies in twin.arrays if copies[0].any()]
    shares = [find_bound(copies, np.dtype(dtype)) / np.abs(copies[0]).max() for copies in runs]
    assert np.nanquantile(shares, 0.9) < share
