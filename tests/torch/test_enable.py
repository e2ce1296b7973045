"""Turning enable() on and off, what it leaves to PyTorch, and how it shares a process."""

import ctypes
import os
import subprocess
import sys
import threading
from functools import partial

import pytest
import torch

import matfuse as mf
from enabling import pretend, watching
from matfuse.torch import disable, enable
from matfuse.torch._enable import switch
from matfuse.torch._enable.registration import FORMS, _make_kernel
from matfuse.torch._threads import find_openmp

X = torch.ones(2, 2)


def takes(call):
    with watching() as calls:
        call()
    return bool(calls.taken)


def is_on():
    return takes(partial(torch.mm, X, X))


@pytest.fixture(autouse=True)
def _end_disabled():
    yield
    disable()


def test_it_lasts_until_disable():
    assert not is_on()
    enable()
    enable()
    assert is_on()
    disable()
    assert not is_on()
    disable()
    enable()
    assert is_on()


def test_blocks_nest():
    with enable():
        with pytest.raises(KeyError), enable():
            raise KeyError
        assert is_on()
    assert not is_on()
    enable()
    with enable():
        pass
    assert is_on()


def test_disable_ends_a_block_early():
    with enable():
        disable()
        assert not is_on()
    assert not is_on()


def test_blocks_may_overlap_as_those_of_threads_do():
    first, second = enable(), enable()
    first.__exit__(None, None, None)
    assert is_on()
    second.__exit__(None, None, None)
    assert not is_on()
    with first:
        assert is_on()


def test_a_block_inside_a_compiled_function():
    @torch.compile(backend="eager")
    def square(x):
        with enable():
            return x @ x

    assert takes(partial(square, X))
    assert not is_on()


def test_an_old_pytorch_is_refused_by_name(monkeypatch):
    monkeypatch.setattr(switch, "_registration", switch.Registration())
    monkeypatch.delattr(torch.library, "get_kernel")
    with pytest.raises(RuntimeError, match=r"needs PyTorch 2\.9 or later"):
        enable()
    assert not is_on()


def product(dtype, *sizes, operator=torch.matmul):
    *batch, m, k, n = sizes
    left, right = torch.ones(*batch, m, k).to(dtype), torch.ones(*batch, n, k).to(dtype)
    return partial(operator, left, right.mT)


BYTES = partial(product, torch.int8, operator=torch._int_mm)
HEADS = torch.ones(1, 2, 64, 64, dtype=torch.bfloat16)
ATTEND = partial(torch.nn.functional.scaled_dot_product_attention, HEADS, HEADS, HEADS)


@pytest.mark.parametrize(
    ("strengths", "call", "taken"),
    [
        ([], product(torch.float32, 1000, 2, 2, 2), True),
        ([], product(torch.int32, 1000, 2, 2, 2), True),
        ([], product(torch.int32, 1000, 1, 64, 1), False),
        ([], product(torch.int64, 1000, 2, 2, 2), False),
        ([], product(torch.int64, 10, 2, 2, 2), True),
        ([], product(torch.int64, 1000, 2, 2, 2, operator=partial(torch.addbmm, X.long())), True),
        (["bf16_dots"], product(torch.bfloat16, 1000, 2, 2, 2), True),
        ([], product(torch.bfloat16, 200, 200, 200), True),
        (["bf16_dots"], product(torch.bfloat16, 200, 200, 200), False),
        (["bf16_dots"], product(torch.bfloat16, 4, 500, 500), True),
        (["bf16_dots"], ATTEND, True),
        ([], BYTES(200, 200, 200), True),
        (["byte_dots"], BYTES(200, 200, 200), False),
        (["byte_dots"], product(torch.int8, 200, 200, 200), True),
        (["matrix_units"], product(torch.bfloat16, 4, 500, 500), False),
        (["matrix_units"], product(torch.bfloat16, 8, 8, 8), True),
        (["matrix_units"], product(torch.float32, 200, 200, 200), True),
        (["matrix_units"], ATTEND, False),
    ],
)
def test_what_pytorch_does_sooner_is_left_to_it(monkeypatch, strengths, call, taken):
    pretend(monkeypatch, *strengths)
    enable()
    with watching() as calls:
        call()
    assert (len(calls.taken), len(calls.left)) == (taken, not taken)


def test_reproducible_mode_takes_all_that_it_can():
    enable()
    mf.set_reproducible(True)
    try:
        assert takes(product(torch.int64, 1000, 2, 2, 2))
        misaligned = torch.frombuffer(bytearray(17), dtype=torch.float32, offset=1).view(2, 2)
        assert takes(partial(torch.mm, X, misaligned))
    finally:
        mf.set_reproducible(False)


@pytest.mark.parametrize(
    ("strengths", "precision", "taken"),
    [
        ([], "bf16", True),
        (["bf16_dots"], "tf32", True),
        (["bf16_dots"], "bf16", False),
        (["matrix_units"], "ieee", True),
        (["matrix_units"], "tf32", False),
    ],
)
def test_a_lowered_precision_is_left_where_it_is_quicker(monkeypatch, strengths, precision, taken):
    pretend(monkeypatch, *strengths)
    enable()
    settings = torch.backends.mkldnn.matmul
    before, settings.fp32_precision = settings.fp32_precision, precision
    try:
        assert takes(product(torch.float32, 64, 64, 64)) == taken
    finally:
        settings.fp32_precision = before


def run_python(script, **variables):
    """Gives what it printed to either stream."""
    script = "import os, sys, threading, torch, matfuse.torch as mt\n" + script
    done = subprocess.run(
        [sys.executable, "-W", "error", "-c", script],
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=300,
        check=False,
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


QUIET = f"""
dump = lambda: [torch._C._dispatch_dump("aten::" + form) for form in {FORMS}]
before, x = dump(), torch.ones(2, 2)
for _ in range(2):
    with mt.enable():
        assert all(map(str.__ne__, dump(), before))
        assert (x @ x).sum() == 8
    assert dump() == before
mt.enable()
import atexit
atexit.register(lambda: x @ x)
"""


def test_it_prints_nothing_and_leaves_no_trace():
    assert run_python(QUIET) == ""


THREADS = """
x = torch.ones(256, 256)
mt.enable()
for count in (1, 2):
    torch.set_num_threads(count)
    x @ x
from pathlib import Path
def has_our_threads():
    return any(name.read_text() == "matfuse\\n" for name in Path("/proc/self/task").glob("*/comm"))
assert not has_our_threads()

import warnings
warnings.simplefilter("ignore")  # that a process with threads forks
if (child := os.fork()) == 0:
    os._exit(int((x @ x)[0, 0] != 256 or not has_our_threads()))
assert os.waitpid(child, 0)[1] == 0
loader = torch.utils.data.DataLoader([x], num_workers=1, collate_fn=lambda xs: xs[0] @ xs[0])
assert [each[0, 0] for each in loader] == [256]
"""


def test_it_runs_on_pytorchs_threads_and_in_forked_children():
    lines = run_python(THREADS, MATFUSE_VERBOSE="1").splitlines()
    threads = [
        line.partition("threads=")[2][:1] for line in lines if line.startswith("matfuse: mm")
    ]
    assert threads == ["1", "2", "2", "1"]


FORKING = """
import signal, warnings
from matfuse.torch._enable import switch
warnings.simplefilter("ignore")  # that a process with threads forks
switch._lock.acquire()
threading.Timer(0.1, switch._lock.release).start()
if (child := os.fork()) == 0:
    signal.alarm(60)
    mt.enable()
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0
"""


def test_turning_it_on_and_off_under_other_threads():
    stop, sums = threading.Event(), set()

    def train(size):
        x = torch.ones(size, size, requires_grad=True)
        while not stop.is_set():
            (gradient,) = torch.autograd.grad((x @ x @ x).sum(), x)
            sums.add(gradient.mean().item() / size**2)

    workers = [threading.Thread(target=train, args=[size]) for size in (2, 4, 64)]
    for worker in workers:
        worker.start()
    try:
        for _ in range(300):
            with enable():
                X @ X
    finally:
        stop.set()
        for worker in workers:
            worker.join()
    assert sums == {3}


@pytest.mark.parametrize("turn", [enable, disable])
def test_long_work_gives_up_the_gil_whoever_does_it(turn):
    """The kernel is called directly, and with no time slices, so that nothing else gives it up."""
    kernel, x, out = _make_kernel("mm.out"), torch.ones(500, 500), torch.empty(500, 500)
    keys = torch.DispatchKeySet(torch.DispatchKey.CPU)
    ready, ran, interval = threading.Event(), [], sys.getswitchinterval()
    other = threading.Thread(target=lambda: ran.append(ready.wait()))
    turn()
    sys.setswitchinterval(1000)
    try:
        other.start()
        ready.set()
        assert any(kernel(keys, x, x, out=out) is out and ran for _ in range(2000))
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_a_child_may_switch_though_a_thread_was_switching_at_the_fork():
    run_python(FORKING)


def test_other_devices_and_layouts_are_passed_on():
    enable()
    assert (X.to("meta") @ X.to("meta")).is_meta
    assert torch.equal(X.to_sparse() @ X, X * 2)


def test_a_call_from_inside_a_parallel_region():
    x, sums = torch.ones(200, 200), []
    task = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: sums.append((x @ x)[0, 0].item()))
    start = ctypes.CFUNCTYPE(None, type(task), ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint)
    enable()
    start(find_openmp())(task, None, 2, 0)
    assert sums == [200, 200]
