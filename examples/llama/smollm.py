"""The default model, which is fetched from the Hugging Face hub and quantised into a GGUF file."""

import json
import os
import sys
from pathlib import Path

import gguf
import numpy as np
import tokenizers

from llama.file import ChatError

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TENSOR_NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "model.layers": "blk",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    **{f"self_attn.{part}_proj": f"attn_{part}" for part in "qkv"},
    **{f"mlp.{part}_proj": f"ffn_{part}" for part in ("gate", "up", "down")},
}


def convert(folder: Path, path: Path, quantize: str) -> None:
    """Writes SmolLM2 as llama.cpp's tools do, with the tied embedding in Q8_0."""
    from safetensors.numpy import load_file

    config = json.loads((folder / "config.json").read_bytes())
    head = config["hidden_size"] // config["num_attention_heads"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{quantize}"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    ids, special = range(config["vocab_size"]), tokenizer.get_added_tokens_decoder()
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([tokenizer.id_to_token(i) for i in ids])
    writer.add_token_types([gguf.TokenType["CONTROL" if i in special else "NORMAL"] for i in ids])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)  # the chat template too

    for published, weight in load_file(folder / "model.safetensors").items():
        name = published
        for theirs, ours in TENSOR_NAMES.items():
            name = name.replace(theirs, ours)
        values = weight.astype(np.float32)
        if ".attn_q." in name or ".attn_k." in name:  # GGUF has a rotated pair side by side
            values = values.reshape(-1, 2, head // 2, values.shape[1]).swapaxes(1, 2)
        kind = "F32" if weight.ndim == 1 else "Q8_0" if "token_embd" in name else quantize
        blocks = gguf.quantize(values.reshape(weight.shape), gguf.GGMLQuantizationType[kind])
        writer.add_tensor(name, blocks, raw_dtype=gguf.GGMLQuantizationType[kind])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def default_file(quantize: str) -> Path:
    """SmolLM2 in the user's cache folder. The first call downloads 270 MB."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "matfuse"
    path = cache / f"{Path(MODEL).name}-{quantize}.gguf"
    if path.exists():
        return path
    print(f"Quantising {MODEL} into {path}", file=sys.stderr)
    unfinished = path.with_suffix(f".{os.getpid()}")
    try:
        from huggingface_hub import hf_hub_download

        names = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")
        paths = [hf_hub_download(MODEL, name) for name in names]
        cache.mkdir(parents=True, exist_ok=True)
        try:
            convert(Path(paths[0]).parent, unfinished, quantize)
            return unfinished.replace(path)
        finally:
            unfinished.unlink(missing_ok=True)
    except ModuleNotFoundError as error:
        raise ChatError(f"quantising needs {error.name}: pip install '.[examples]'") from error
    except OSError as error:
        raise ChatError(f"cannot get {MODEL}: {error}") from error
