"""A LoRA fine-tune of a pretrained model on an int8 base, against the same one in float32."""

import functools
import random

import peft
import pytest
import torch
import transformers

import matfuse.torch

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
STEPS = 12
WORDS = (
    ["Anna", "Ben", "Carla", "David", "Emma", "Frank"],
    ["two", "three", "four", "five", "six", "ten"],
    ["apples", "books", "chairs", "eggs", "shirts", "tables"],
    ["London", "Paris", "Rome", "Berlin", "Oslo", "Madrid"],
)


def orders(generator, count):
    """New ones at each step, so that there is a form to learn, and nothing to learn by heart."""
    form = "order: {} wants {} {}; ship to {}; end"
    return [form.format(*map(generator.choice, WORDS)) for _ in range(count)]


@functools.cache
def losses(name, **options):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.eos_token
    base = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    if options:
        matfuse.torch.convert(base, **options)
    torch.manual_seed(0)
    model = peft.get_peft_model(base, peft.LoraConfig(target_modules="all-linear")).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    generator, found = random.Random(0), []
    for _ in range(STEPS):
        batch = tokenizer(orders(generator, 3), padding=True, return_tensors="pt")
        labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
        loss = model(**batch, labels=labels).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        found.append(loss.item())
    return torch.tensor(found)


@pytest.mark.parametrize("quantize_input", [None, "int8"])
def test_the_loss_follows_that_of_float32(quantize_input):
    right = losses(MODEL)
    assert right[-1] < right[0] / 2
    errors = (losses(MODEL, quantize="int8", quantize_input=quantize_input) / right - 1).abs()
    assert 1e-4 < errors.max() < 0.05  # with none at all, the base was not quantised
