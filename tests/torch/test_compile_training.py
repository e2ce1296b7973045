"""Packed weights under the libraries that train and adapt models."""

import peft
import pytest
import torch
import transformers

from compiling import assert_matches, compiled, error_of

WORDS = 8


@pytest.fixture
def load(tmp_path):
    """Gives a small classifier whose weights are mapped from a file, as a published one's are."""
    config = transformers.BertConfig(
        vocab_size=WORDS,
        hidden_size=16,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        initializer_range=0.3,
    )
    torch.manual_seed(0)
    transformers.BertForSequenceClassification(config).save_pretrained(tmp_path)
    return lambda: transformers.BertForSequenceClassification.from_pretrained(tmp_path)


def evaluation_losses(model, folder):
    words = torch.randint(WORDS, (16, 4), generator=torch.Generator().manual_seed(0))
    rows = [{"input_ids": row, "labels": row[0] % 2} for row in words]
    settings = transformers.TrainingArguments(
        folder, eval_strategy="epoch", learning_rate=0.01, use_cpu=True, disable_tqdm=True
    )
    trainer = transformers.Trainer(model, settings, train_dataset=rows, eval_dataset=rows)
    with torch.enable_grad():
        trainer.train()
    assert trainer.optimizer.defaults["fused"]  # which bumps no version
    return [entry["eval_loss"] for entry in trainer.state.log_history if "eval_loss" in entry]


def test_trainer_evaluates_each_epochs_weights(record, load, tmp_path):
    expected, model = evaluation_losses(load(), tmp_path / "eager"), load()
    model.compile(backend="matfuse", options={"pack": True})
    assert evaluation_losses(model, tmp_path / "packed") == pytest.approx(expected, rel=1e-4)
    assert expected[2] < 0.99 * expected[1] < 0.98 * expected[0]
    assert record.runs
    assert not record.fallbacks


def test_trainer_trains_with_quantized_weights(record, load, tmp_path):
    expected, model = evaluation_losses(load(), tmp_path / "eager"), load()
    model.compile(backend="matfuse", options={"quantize": "int8"})
    losses = evaluation_losses(model, tmp_path / "quantized")
    assert losses == pytest.approx(expected, rel=0.05)
    assert losses != pytest.approx(expected, rel=1e-4)
    assert not record.fallbacks
    assert "linear" not in record.left


def test_peft_merges_and_unmerges_an_adapter(record, load):
    lora = peft.LoraConfig(target_modules=["query", "value"], init_lora_weights=False)
    model, words = peft.get_peft_model(load(), lora).eval(), torch.randint(WORDS, (3, 4))
    fast = compiled(model, pack=True, fullgraph=False)
    with model.disable_adapter():
        base = fast(words).logits
    expected = model(words).logits
    assert error_of(base, expected) > 0.01
    for change in (model.merge_adapter, model.unmerge_adapter, model.merge_adapter):
        assert_matches(fast(words).logits, expected)
        change()
    assert_matches(fast(words).logits, expected)
    assert record.runs
    assert not record.fallbacks
