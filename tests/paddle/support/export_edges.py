"""Exports each edge case, with the results of running the saved program.

It runs under each release of Paddle, without matfuse: `python export_edges.py FOLDER`. A case that
Paddle refuses to run is saved with no results.
"""

import re
import sys
import zlib  # noqa: F401 - see export.py
from contextlib import suppress
from pathlib import Path

import numpy as np
import paddle
from paddle import static

from edge_cases import ARRAYS, EDGES, OPEN

MODULES = {"paddle": paddle, "F": paddle.nn.functional, "ops": paddle._C_ops}


def declare(name, array):
    shape = [None, *array.shape[1:]] if name in OPEN else array.shape
    return static.data(name, shape, array.dtype.name)


def export(prefix, expression):
    program, executor = static.Program(), static.Executor()
    arrays = {
        name: array for name, array in ARRAYS.items() if re.search(rf"\b{name}\b", expression)
    }
    with static.program_guard(program):
        inputs = {name: declare(name, array) for name, array in arrays.items()}
        results = paddle.utils.flatten(eval(expression, MODULES | inputs))
        static.save_inference_model(prefix, list(inputs.values()), results, executor)
    program, _, results = static.load_inference_model(prefix, executor)
    np.savez(f"{prefix}.0.inputs.npz", **arrays)
    with suppress(ValueError, IndexError):
        np.savez(f"{prefix}.0.results.npz", *executor.run(program, arrays, results))


if __name__ == "__main__":
    paddle.enable_static()
    for index, expression in enumerate(EDGES[paddle.__version__[0]]):
        export(str(Path(sys.argv[1], str(index))), expression)
