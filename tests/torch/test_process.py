"""The memory and the threads of a process that uses PyTorch. Each test has a fresh one."""

import json
import os
import subprocess
import sys

import pytest

MEMORY = """
import gc, json, re, torch

def megabytes(field):
    with open("/proc/self/status") as status:
        return int(re.search(field + r":\\s*(\\d+)", status.read())[1]) >> 10

class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = torch.nn.Linear(8, 1024), torch.nn.Linear(1024, 8)

    def forward(self, x):
        return self.down(self.up(x).relu()).roll(1, 0)

def make():
    blocks = torch.nn.Sequential(*(Block() for _ in range(6)))
    return torch.compile(blocks, backend="matfuse", dynamic=True)

torch.set_grad_enabled(False)
torch.set_num_threads(2)
small, large, model = torch.ones(16, 8), torch.ones(16384, 8), make()
model(small)
start, grown = megabytes("RssAnon"), {}

def note(name):
    grown[name] = megabytes("RssAnon") - start

model(large)
note("large")
for _ in range(3):
    model(small)
note("small again")
for name in ("first", "second"):
    model(large)
    note(name + " in use")
    del model
    gc.collect()
    note(name + " gone")
    model = make()
print(json.dumps(grown))
"""

THREADS = """
import json, os, pathlib, sys
os.sched_setaffinity(0, json.loads(sys.argv[1]))
import torch, matfuse as mf
torch.ones(1 << 20).sum()
threads = mf.get_num_threads()
mf.set_num_threads(2)
mf.mm(torch.ones(256, 256), torch.ones(256, 256))
tasks = pathlib.Path("/proc/self/task").iterdir()
(worker,) = [int(task.name) for task in tasks if (task / "comm").read_text() == "matfuse\\n"]
masks = [sorted(os.sched_getaffinity(thread)) for thread in (0, worker)]
print(json.dumps([threads, mf.info().affinity, mf.info().cores, mf.info().quota, *masks]))
"""


def run_python(script, *arguments, **variables):
    kept = {name: value for name, value in os.environ.items() if "_NUM_THREADS" not in name}
    command = [sys.executable, "-c", script, *arguments]
    return json.loads(subprocess.check_output(command, env=kept | variables, timeout=300))


def test_a_model_holds_one_stretchs_buffers_and_only_while_it_needs_them():
    grown = run_python(MEMORY)
    for name in ("large", "first in use", "second in use"):
        assert 48 < grown[name] < 96, grown  # a stretch has 64 MiB
    for name in ("small again", "first gone", "second gone"):
        assert grown[name] < 24, grown


@pytest.mark.parametrize("count", [2, 1])
def test_a_main_thread_that_openmp_pinned_is_not_the_process(count):
    cpus = sorted(os.sched_getaffinity(0))[-count:]
    threads, affinity, cores, quota, main, worker = run_python(
        THREADS, str(cpus), OMP_PROC_BIND="close", OMP_PLACES="threads"
    )
    assert len(main) == 1
    assert worker == cpus
    assert affinity == len(cpus)
    assert threads == min(cores, quota or count)
