"""What explain() says."""

import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest

import matfuse as mf
from graph_model import after, structure
from reference import normal

WEIGHT = normal(4, 4)
HOSTILE_NAMES = [
    'a"b',
    "back\\",
    '"]; x -> y [label="',
    "two\nlines",
    "<b>&amp;{|}",
    "%s%n",
    "é\\N",
]


def test_the_text_shows_the_graph_before_and_after():
    g = mf.Graph()
    x = g.input("x", ("batch", 4))
    g.output(g.activate(g.legacy_matmul(x, WEIGHT, alpha=0.5) + normal(4), "gelu") + x)
    built = (
        "  %1: f32 (batch, 4) = input x\n"
        "  %2: f32 (4, 4) = constant\n"
        "  %6: f32 (batch, 4) = legacy_matmul(%1, %2, alpha=0.5)\n"
        "  %7: f32 (4) = constant\n"
        "  %8: f32 (batch, 4) = add(%6, %7)\n"
        "  %9: f32 (batch, 4) = activation(%8, gelu)\n"
        "  %10: f32 (batch, 4) = add(%9, %1)\n"
        "  outputs: %10\n"
    )
    fast = g.optimize()
    assert g.explain() == "built:\n" + built
    assert fast.explain().startswith(f"before:\n{built}after:\n")
    assert structure(fast) == (
        "  %0: f32 (batch, 4) = input x\n"
        "  %1: f32 (4, 4) = packed constant\n"
        "  %2: f32 (4) = constant\n"
        "  %3: f32 (batch, 4) = fused_matmul(%0, %1)\n"
        "        fused: packed weight, alpha=0.5, bias %2, gelu, + %0\n"
        "        not fused: the result is an output\n"
        "  outputs: %3\n"
    )
    assert "%10: f32 (batch, 4) = fused_matmul" in after(fast)


def many_steps(g, y):
    for _ in range(9):
        y = g.activate(y, "tanh")
    return y


REASONS = {
    "the result is used 2 times": lambda g, x: (y := x @ WEIGHT) + g.exp(y),
    "softmax is not an activation, add, sub, mul or div": lambda g, x: g.softmax(x @ WEIGHT),
    "add broadcasts it to a larger shape": lambda g, x: x @ WEIGHT + normal(2, 4, 4),
    "add brings in another type": lambda g, x: x @ WEIGHT + normal(4, dtype="f8"),
    "div divides by it": lambda g, x: x / (x @ WEIGHT),
    "activation would be past the limit of 8 steps": lambda g, x: many_steps(g, x @ WEIGHT),
    "add is not of f64, f32, bf16 or f16": lambda g, x: g.cast(x, "i4") @ WEIGHT.astype("i4") + 1,
    "each part of the result has readers of its own": lambda g, x: (x @ WEIGHT) * (x @ -WEIGHT),
    "fused_matmul took the node that joins them": lambda g, x: x @ WEIGHT + x.mT @ WEIGHT,
}


@pytest.mark.parametrize("reason", REASONS)
def test_the_text_says_why_the_next_node_was_not_fused(reason):
    g = mf.Graph()
    g.output(REASONS[reason](g, g.input("x", (4, 4))))
    assert re.search(rf"not fused: (%\d+ = )?{reason}\n", after(g.optimize()))


def test_the_text_says_when_nothing_was_fused():
    g = mf.Graph()
    g.output(g.input("x", (4, 4)) @ WEIGHT + 1)
    assert re.search(r"fused: nothing\n.* = add .*its pass is off", after(g.optimize(passes=[])))


def hostile_graph():
    g = mf.Graph()
    g.output(*(g.input(name, (name, 4)) @ WEIGHT for name in HOSTILE_NAMES))
    return g.optimize()


def test_a_name_stays_on_its_line():
    lines = hostile_graph().explain().splitlines()
    assert all(
        re.match(r"before:|after:|  %\d+: | +(not )?fused: |  outputs:", line) for line in lines
    )
    assert sum("= input " + HOSTILE_NAMES[0] in line for line in lines) == 2


def test_a_name_stays_inside_its_quotes_in_graphviz():
    text = hostile_graph().explain("graphviz")
    node = r"(before|after)\d+"
    statements = [
        rf'{node} \[label="([^"\\]|\\["\\l])*"(, style=filled)?\];',
        rf"{node} -> {node};",
        rf"{node} \[peripheries=2\];",
        r'subgraph cluster_\w+ \{|label="\w+";|node \[shape=box, fontname=monospace\];',
        r"digraph matfuse \{|\}",
    ]
    for line in text.splitlines():
        assert re.fullmatch("|".join(statements), line.strip())
    assert text.count("style=filled") == 2 * len(HOSTILE_NAMES)
    if dot := shutil.which("dot"):
        drawn = subprocess.run([dot, "-Tsvg"], input=text.encode(), capture_output=True, check=True)
        words = "".join(ElementTree.fromstring(drawn.stdout).itertext())
        for name in HOSTILE_NAMES:
            assert words.count("= input " + name.replace("\n", "\\x0a")) == 2


def test_nodes_and_profile_describe_the_values():
    g = mf.Graph()
    x = g.input("x", ("batch", 4))
    g.output(g.layer_norm(x.mT.mT, None, normal(4)))
    batch, f32 = g.size("batch"), np.dtype("f")
    assert g.nodes[:2] == [
        mf.graph.Node("input", 1, f32, (batch, 4), (), False, "x"),
        mf.graph.Node("permute", 2, f32, (4, batch), (1,), False, None),
    ]
    ((node, seconds),) = g.profile(x=normal(3, 4))
    assert (node.op, node.inputs) == ("layer_norm", (3, 4))
    assert seconds > 0
