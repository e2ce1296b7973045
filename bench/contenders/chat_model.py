"""One GGUF file in examples/chat.py's model or in llama.cpp, behind the line protocol."""

import importlib.util
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

CONTEXT = 256  # llama.cpp's least, since a longer one could only slow it


def import_c_api() -> Any:
    """Passes over the package's __init__.py, which alone needs other packages."""
    package = importlib.util.find_spec("llama_cpp")
    assert package is not None
    sys.modules["llama_cpp"] = importlib.util.module_from_spec(package)
    return importlib.import_module("llama_cpp.llama_cpp")


class LlamaCpp:
    """llama.cpp's C API, with the methods of chat.Llama. Only a batch's last token has logits."""

    def __init__(self, path: Path, threads: int, flash: bool) -> None:
        api = self.api = import_c_api()
        self.silence = api.llama_log_callback(lambda *_: None)
        api.llama_log_set(self.silence, None)
        api.llama_backend_init()
        model = api.llama_model_load_from_file(bytes(path), api.llama_model_default_params())
        settings = api.llama_context_default_params()
        settings.n_ctx = CONTEXT
        settings.n_threads = settings.n_threads_batch = threads
        settings.flash_attn_type = int(flash)
        self.context = api.llama_init_from_model(model, settings)
        self.width = api.llama_vocab_n_tokens(api.llama_model_get_vocab(model))

    def forget(self, kept: int = 0) -> None:
        self.api.llama_memory_seq_rm(self.api.llama_get_memory(self.context), 0, kept, -1)

    def read(self, tokens: Sequence[int]) -> Any:
        array = (self.api.llama_token * len(tokens))(*tokens)
        if self.api.llama_decode(self.context, self.api.llama_batch_get_one(array, len(tokens))):
            raise RuntimeError("llama_decode failed")
        return np.ctypeslib.as_array(self.api.llama_get_logits_ith(self.context, -1), (self.width,))


def load(contender: str, path: Path, threads: int) -> Any:
    if contender != "matfuse":
        return LlamaCpp(path, threads, flash=contender.endswith("flash"))
    from chat import Llama, ModelFile

    return Llama(ModelFile(path))


def serve(model: Any, length: int) -> None:
    """A request ends with tokens: a prompt of this length, and then those that come one by one."""
    for request in sys.stdin:
        order, _, text = request.rpartition(":")
        tokens = [int(word) for word in text.split()]
        prompt, rest = tokens[:length], tokens[length:]
        model.forget()
        match order.split(maxsplit=1):
            case ["logits", path]:
                batches = [prompt, *([token] for token in rest)]
                np.save(path, [model.read(batch).copy() for batch in batches])
                print("ready", flush=True)
            case ["time"]:
                model.read(prompt[:1])  # wakes the threads
                model.forget()
                start = time.perf_counter()
                model.read(prompt)
                middle = time.perf_counter()
                for token in rest:
                    model.read([token])
                print(middle - start, (time.perf_counter() - middle) / len(rest), flush=True)


if __name__ == "__main__":
    serve(load(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])), int(sys.argv[4]))
