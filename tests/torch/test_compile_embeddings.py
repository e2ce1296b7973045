"""With int4, a model's embedding tables and its output layer get int8, wherever the lookup is."""

import pytest
import torch
from torch import nn

import matfuse as mf
from compiling import compiled

IDS = torch.tensor([[3, 39, 0]])


def linear(x, weight, **options):
    return mf.linear(x, mf.pack(weight.detach(), **options))


class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.output = nn.Linear(64, 64, bias=False), nn.Linear(64, 40, bias=False)

    def forward(self, x):
        return self.output(self.inner(x))

    def expected(self, x, output="int8", **options):
        x = linear(x, self.inner.weight, quantize="int4", **options)
        return linear(x, self.output.weight, quantize=output, **options)


class Model(nn.Module):
    def __init__(self, tied):
        super().__init__()
        self.table, self.head = nn.Embedding(40, 64), Head()
        if tied:
            self.head.output.weight = self.table.weight

    def forward(self, ids, breaks=False):
        x = self.table(ids)
        if breaks:
            torch._dynamo.graph_break()
        return self.head(x)


class Declaring(Model):
    def get_output_embeddings(self):
        return self.head.output


class Headless(Model):
    def get_output_embeddings(self):
        raise NotImplementedError


MODELS = [
    (Model, True, "int8"),
    (Declaring, False, "int8"),
    (Model, False, "int4"),
    (Headless, False, "int4"),
]


@pytest.mark.parametrize("breaks", [False, True])
def test_each_model_of_a_class_is_asked(record, breaks):
    for kind, tied, output in MODELS:
        model = kind(tied)
        result = compiled(model, fullgraph=False, quantize="int4")(IDS, breaks)
        assert torch.equal(result, model.head.expected(model.table(IDS), output))
    record.assert_ran_products()


def test_a_head_that_is_compiled_alone(record):
    for kind, tied, output in MODELS:
        model, x = kind(tied), torch.randn(5, 64)
        result = compiled(model.head, quantize="int4", quantize_input="int8")(x)
        assert torch.equal(result, model.head.expected(x, output, quantize_input="int8"))
    record.assert_ran_products()


def test_the_output_layer_may_be_int4_too(record):
    model = Declaring(tied=True)
    result = compiled(model, quantize="int4", quantize_embeddings="int4")(IDS)
    assert torch.equal(result, model.head.expected(model.table(IDS), "int4"))


def test_under_autocast(record):
    model, x = Declaring(tied=False), torch.randn(5, 64, dtype=torch.bfloat16)
    with torch.autocast("cpu", torch.bfloat16):
        result = compiled(model.head, quantize="int4")(x)
    assert torch.equal(result, model.head.bfloat16().expected(x))


@pytest.mark.parametrize(
    "look_up",
    [
        lambda table, ids: table[ids],
        lambda table, ids: table.index_select(0, ids),
        lambda table, ids: nn.functional.embedding(ids, table).flip(0),
    ],
)
def test_a_bare_parameter_whose_lookup_stays_with_pytorch(record, look_up):
    table = nn.Parameter(torch.randn(40, 64))
    result = compiled(lambda ids: look_up(table, ids) @ table.T, quantize="int4")(IDS[0])
    assert torch.equal(result, linear(look_up(table, IDS[0]), table, quantize="int8"))
