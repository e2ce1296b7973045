"""Random programs give eager mode's result, or its error, through torch.compile's back end.

MATFUSE_RANDOM_PROGRAMS=3000 runs that many, and MATFUSE_RANDOM_PROGRAMS=17:18 only the 18th.
"""

import os

import pytest
from torch._dynamo.exc import TorchRuntimeError

from compiling import compiled
from torch_bounds import find_fault
from torch_programs import Program

SEEDS = range(*map(int, os.environ.get("MATFUSE_RANDOM_PROGRAMS", "300").split(":")))
BATCH = 50


def find_faults(program):
    fast = compiled(program.function(), dynamic=program.dynamic, fullgraph=False, **program.options)
    try:
        results = fast(*(program.known[name].value for name in program.inputs))
    except Exception as error:
        # Dynamo meets some errors first, as it traces.
        if program.error and type(error) in (type(program.error), TorchRuntimeError):
            return []
        return [f"it raises {error!r}, and eager mode {program.error!r}"]
    if program.error:
        return [f"it does not raise {program.error!r}"]
    faults = {
        name: "None" if result is None else find_fault(result, program.known[name])
        for name, result in zip(program.outputs, results, strict=True)
    }
    return [f"{name} is {fault}" for name, fault in faults.items() if fault]


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")  # PyTorch's own use of it
@pytest.mark.parametrize("first", SEEDS[::BATCH])
def test_random_programs(record, first):
    programs = [Program(seed) for seed in range(first, min(first + BATCH, SEEDS.stop))]
    reports = [f"{faults} in\n{each}" for each in programs if (faults := find_faults(each))]
    assert not reports, "\n\n".join(reports)

    # The bounds must leave something to check, and the back end must have done the work.
    taken = [each for each in programs if not each.error]
    radii = [each.known[name].radius for each in taken for name in each.outputs]
    assert sum(bool((each == 0).all()) for each in radii) > 0.1 * len(radii)
    assert sum(bool(each.isfinite().all()) for each in radii) > 0.4 * len(radii)
    assert record.runs > 0.7 * len(taken)
