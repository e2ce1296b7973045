"""Exports operators that Paddle's API no longer emits, with the results of its predictor.

It runs under Paddle 2, without matfuse: `python export_legacy.py FOLDER`. A case that Paddle
refuses is saved with no results.
"""

import sys
import zlib  # noqa: F401 - see export.py
from contextlib import suppress
from pathlib import Path

import numpy as np
import paddle
from paddle import inference, static

from legacy_cases import CASES


def export(prefix, kind, shapes, attributes):
    random = np.random.default_rng(5)
    arrays = {slot: random.standard_normal(shape, np.float32) for slot, shape in shapes.items()}
    program = static.Program()
    with static.program_guard(program):
        inputs = {slot: static.data(slot, shape) for slot, shape in shapes.items()}
    block = program.global_block()
    result = block.create_var(name="result", dtype="float32")
    # Unlike the block's own append_op, this infers no shape, so a bad case is written too.
    operation = block.desc.append_op()
    operation.set_type(kind)
    operation.set_output("Out", [result.name])
    for slot in inputs:
        operation.set_input(slot, [slot])
    for name, value in attributes.items():
        operation._set_attr(name, value)
    operation.check_attrs()
    block._sync_with_cpp()
    static.io.prepend_feed_ops(program, list(inputs))
    static.io.append_fetch_ops(program, [result.name])
    Path(f"{prefix}.pdmodel").write_bytes(program.desc.serialize_to_string())
    np.savez(f"{prefix}.0.inputs.npz", **arrays)
    with suppress(ValueError):
        np.savez(f"{prefix}.0.results.npz", predict(prefix, arrays))


def predict(prefix, arrays):
    config = inference.Config()
    config.set_prog_file(f"{prefix}.pdmodel")
    config.disable_glog_info()
    config.switch_ir_optim(False)
    predictor = inference.create_predictor(config)
    for name, array in arrays.items():
        predictor.get_input_handle(name).copy_from_cpu(array)
    predictor.run()
    return predictor.get_output_handle("result").copy_to_cpu()


if __name__ == "__main__":
    paddle.enable_static()
    for name, case in CASES.items():
        export(Path(sys.argv[1], name), *case)
