"""nn.MultiheadAttention and the nn.Transformer layers, which Dynamo records as single nodes."""

import pytest
import torch
from torch import nn

from compiling import assert_matches, compiled, randomize
from matfuse.torch import convert

BATCH, QUERIES, KEYS, WIDTH, HEADS = 3, 4, 5, 16, 2
WHOLE = {"multi_head_attention_forward", "_transformer_encoder_layer_fwd"}
both = pytest.mark.parametrize("form", [lambda model: model, convert], ids=["plain", "converted"])


def check(record, model, *args, tolerance=1e-5, dynamic=None, **kwargs):
    results = compiled(model, dynamic=dynamic)(*args, **kwargs), model(*args, **kwargs)
    if isinstance(results[0], tuple):
        results = ([each for each in pair if each is not None] for pair in results)
    assert_matches(*results, tolerance)
    record.assert_ran_products()
    assert not record.left & WHOLE


def hidden(*shape):
    """It leaves each query the first key."""
    mask = torch.rand(shape) < 0.4
    mask[..., 0] = False
    return mask


ATTENTIONS = {
    "weights": ({}, dict),
    "each head's weights": ({"bias": False}, lambda: {"average_attn_weights": False}),
    "other widths": ({"kdim": 6, "vdim": 7}, lambda: {"need_weights": False}),
    "padding": ({}, lambda: {"key_padding_mask": hidden(BATCH, KEYS), "need_weights": False}),
    "a mask for each head": ({}, lambda: {"attn_mask": torch.randn(BATCH * HEADS, QUERIES, KEYS)}),
    "both masks": (
        {},
        lambda: {"attn_mask": hidden(QUERIES, KEYS), "key_padding_mask": hidden(BATCH, KEYS)},
    ),
    "a query with no key": (
        {},
        lambda: {"attn_mask": torch.ones(QUERIES, KEYS).tril(-1) == 0, "need_weights": False},
    ),
    "causal": (
        {},
        lambda: {"attn_mask": torch.zeros(QUERIES, KEYS), "is_causal": True, "need_weights": False},
    ),
}


@both
@pytest.mark.parametrize("name", ATTENTIONS)
def test_attention(record, form, name):
    settings, make_arguments = ATTENTIONS[name]
    model = form(randomize(nn.MultiheadAttention(WIDTH, HEADS, dropout=0.5, **settings)))
    key, value = torch.randn(KEYS, BATCH, model.kdim), torch.randn(KEYS, BATCH, model.vdim)
    check(record, model, torch.randn(QUERIES, BATCH, WIDTH), key, value, **make_arguments())


@pytest.mark.parametrize("shape", [(KEYS, WIDTH), (BATCH, KEYS, WIDTH)])
def test_self_attention(record, shape):
    model, x = randomize(nn.MultiheadAttention(WIDTH, HEADS, batch_first=True)), torch.randn(shape)
    check(record, model, x, x, x, key_padding_mask=hidden(*shape[:-1]))


def test_the_function_takes_masks_of_truth_values(record):
    layer, x = randomize(nn.MultiheadAttention(WIDTH, HEADS)), torch.randn(KEYS, BATCH, WIDTH)
    inward, outward = (layer.in_proj_weight, layer.in_proj_bias), layer.out_proj.parameters()
    arguments = (x, x, x, WIDTH, HEADS, *inward, None, None, False, 0.0, *outward, False)

    def attend(mask):
        return nn.functional.multi_head_attention_forward(*arguments, key_padding_mask=mask)

    check(record, attend, hidden(BATCH, KEYS))


def test_attention_that_trains_or_is_refused(record):
    model, x = nn.MultiheadAttention(WIDTH, HEADS), torch.randn(KEYS, BATCH, WIDTH)
    with torch.enable_grad():
        assert_matches(compiled(model)(x, x, x), model(x, x, x))
    assert not record.runs
    with pytest.raises(RuntimeError, match="same dtype"):
        compiled(model.double())(x, x, x)


MASKS = {
    "none": dict,
    "padding": lambda: {"src_key_padding_mask": hidden(BATCH, KEYS)},
    "numbers": lambda: {"src_mask": torch.randn(KEYS, KEYS) * hidden(KEYS, KEYS)},
    "both": lambda: {"src_mask": hidden(KEYS, KEYS), "src_key_padding_mask": hidden(BATCH, KEYS)},
    "a query with no key": lambda: {"src_mask": torch.ones(KEYS, KEYS).tril(-1) == 0},
}


@both
@pytest.mark.parametrize(("number", "mask"), list(enumerate(MASKS)))
def test_encoder_layer(record, form, number, mask):
    settings = {"norm_first": number % 2 == 1, "activation": "gelu" if number > 1 else "relu"}
    model = randomize(nn.TransformerEncoderLayer(WIDTH, HEADS, 24, batch_first=True, **settings))
    check(record, form(model), torch.randn(BATCH, KEYS, WIDTH), **MASKS[mask]())
    assert record.runs == 1


@both
def test_a_whole_transformer_at_any_size(record, form):
    model = form(randomize(nn.Transformer(WIDTH, HEADS, 1, 1, 24, batch_first=True)))
    for batch, length in [(2, 7), (5, 3)]:
        source, target = torch.randn(batch, length, WIDTH), torch.randn(batch, length + 1, WIDTH)
        check(record, model, source, target, dynamic=True)
    assert (len(record.graphs), record.runs) == (1, 2)


@both
@pytest.mark.parametrize("autocast", [False, True])
def test_a_decoder_layer_in_bf16(record, form, autocast):
    dtype = torch.float32 if autocast else torch.bfloat16
    model = form(randomize(nn.TransformerDecoderLayer(WIDTH, HEADS, 24, dtype=dtype)))
    x, memory = (torch.randn(length, BATCH, WIDTH, dtype=dtype) for length in (QUERIES, KEYS))
    with torch.autocast("cpu", enabled=autocast):
        check(record, model, x, memory, tgt_mask=hidden(QUERIES, QUERIES), tolerance=2**-5)


def test_the_fast_path_under_autocast_stays_with_pytorch(record):
    layer = nn.TransformerEncoderLayer(WIDTH, HEADS, 24, batch_first=True)
    model, x = nn.Sequential(layer, nn.Linear(WIDTH, 4)).eval(), torch.randn(BATCH, KEYS, WIDTH)
    with torch.autocast("cpu"):
        assert_matches(compiled(model)(x), model(x), 0)


def test_a_converted_encoder_under_autocast_with_padding(record):
    layer = nn.TransformerEncoderLayer(WIDTH, HEADS, 24, batch_first=True)
    model = convert(randomize(nn.TransformerEncoder(layer, 1, mask_check=False)), quantize="int8")
    padding = torch.arange(KEYS) > torch.arange(BATCH)[:, None]
    with torch.autocast("cpu"):
        x = torch.randn(BATCH, KEYS, WIDTH)
        check(record, model, x, src_key_padding_mask=padding, tolerance=2**-5)
