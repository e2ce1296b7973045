"""Settings, the GIL, concurrent callers and fork."""

import importlib.metadata
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import threadpoolctl

import matfuse as mf
from reference import assert_same, integers

pytestmark = pytest.mark.usefixtures("restore_settings")


def run_python(script, **environment):
    command = [sys.executable, "-c", script]
    return subprocess.check_output(command, env=os.environ | environment, text=True, timeout=60)


def test_info_follows_the_settings():
    default = mf.info()
    assert default.version == mf.__version__ == importlib.metadata.version("matfuse")
    assert default.affinity == len(os.sched_getaffinity(0))
    assert (default.reproducible, default.flush_denormal) == (False, False)
    mf.set_num_threads(np.int64(5))
    mf.set_reproducible(True)
    assert (mf.get_num_threads(), mf.info().threads) == (5, 5)
    assert (mf.info().reproducible, mf.info().flush_denormal) == (True, False)
    mf.set_flush_denormal(True)
    assert mf.info().flush_denormal
    mf.set_num_threads(0)
    assert mf.get_num_threads() == default.threads


def test_the_default_is_one_thread_for_each_physical_core():
    def siblings(cpu):
        file = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        return file.read_text() if file.exists() else cpu

    cores = len({siblings(cpu) for cpu in os.sched_getaffinity(0)})
    info = mf.info()
    assert info.cores == sum(kind.cores for kind in info.kinds) == cores
    assert info.kinds[0].speed == 1
    script = "import matfuse as mf; print(mf.get_num_threads())"
    threads = int(run_python(script, OMP_NUM_THREADS="", MATFUSE_NUM_THREADS=""))
    assert threads == min(cores, info.quota or cores, 256)


@pytest.mark.parametrize("count", [-1, 257, 2**32 + 1, 10**30, 2.0, "2", None])
def test_bad_thread_counts(count):
    mf.set_num_threads(3)
    with pytest.raises(
        ValueError if isinstance(count, int) else TypeError, match=f"n is {count!r}"
    ):
        mf.set_num_threads(count)
    assert mf.get_num_threads() == 3


def test_the_environment():
    script = "import matfuse as mf; print(mf.get_num_threads(), mf.info().kernels)"
    shown = run_python(script, MATFUSE_NUM_THREADS="7", MATFUSE_ISA="portable")
    assert shown.split() == ["7", "portable"]


@pytest.mark.parametrize(("ours", "threads"), [("", "1"), ("7 ", "7")])
def test_the_count_of_openmp_holds_unless_ours_is_set(ours, threads):
    script = "import matfuse as mf; print(mf.get_num_threads())"
    assert run_python(script, OMP_NUM_THREADS="1,2", MATFUSE_NUM_THREADS=ours).strip() == threads


def lets_another_thread_run(call, attempts):
    """With forced switches off, a waiting thread runs only if `call` gives up the GIL."""
    gate, ran = threading.Lock(), []
    thread = threading.Thread(target=lambda: ran.append(gate.acquire()))
    interval = sys.getswitchinterval()
    call()
    gate.acquire()
    sys.setswitchinterval(1000)
    try:
        thread.start()
        gate.release()
        for _ in range(attempts):
            call()
            if ran:
                return True
        return False
    finally:
        sys.setswitchinterval(interval)
        thread.join()


SQUARE, OUT = integers(200, 200), integers(200, 200)
LONG, BATCH = integers(2**20), integers(64, 32, 32)
CODES = np.ones((512, 34 * 32), np.uint8)
PACKED = mf.pack_blocks(CODES, "q8_0")
SAVED = mf.save_packed(PACKED)
LONG_CALLS = {
    "new": lambda: mf.mm(SQUARE, SQUARE),
    "out": lambda: mf.mm(SQUARE, SQUARE, out=OUT),
    "in place": lambda: mf.addmm_(OUT, SQUARE, SQUARE, beta=0),
    "dot": lambda: mf.dot(LONG, LONG),
    "summed batch": lambda: mf.addbmm(BATCH[0, 0], BATCH, BATCH),
    "pointwise": lambda: mf.add(LONG, 1),
    "rows": lambda: mf.softmax(LONG, 0),
    "pack": lambda: mf.pack(LONG.reshape(1024, 1024)),
    "pack_blocks": lambda: mf.pack_blocks(CODES, "q8_0"),
    "pack_codes": lambda: mf.pack_codes(CODES, LONG[:512, None], bits=4),
    "unpack": lambda: mf.unpack(PACKED),
    "save_packed": lambda: mf.save_packed(PACKED),
    "load_packed": lambda: mf.load_packed(SAVED),
}


@pytest.mark.parametrize("name", LONG_CALLS)
def test_long_work_releases_the_gil(name):
    assert lets_another_thread_run(LONG_CALLS[name], attempts=20_000)


def test_short_work_keeps_the_gil():
    small = integers(8, 8)
    out = small.copy()
    assert not lets_another_thread_run(lambda: mf.mm(small, small, out=out), attempts=100_000)


def test_concurrent_callers_get_their_own_results_and_errors():
    weight = integers(150, 160)
    packed = mf.pack(weight)
    inputs = integers(400, 160, seed=1)
    expected = inputs @ weight.T

    def work(rows):
        x = inputs[rows : 2 * rows]
        assert_same(mf.linear(x, packed), expected[rows : 2 * rows])
        with pytest.raises(ValueError, match=rf"\({rows}, 160\)"):
            mf.mm(x, weight)

    mf.set_num_threads(3)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(1, 200)))


def test_fork_while_another_thread_computes():
    script = """
import os, signal, threading, warnings, numpy as np, matfuse as mf
warnings.simplefilter("ignore", DeprecationWarning)
mf.set_num_threads(3)
ones, stop = np.ones((300, 300), np.float32), threading.Event()
def compute():
    while not stop.is_set():
        mf.mm(ones, ones)
mf.mm(ones, ones)
threading.Thread(target=compute).start()
for _ in range(5):
    if os.fork() == 0:
        signal.alarm(10)
        os._exit(int((mf.mm(ones, ones) != 300).any()))
    print(os.wait()[1])
stop.set()
"""
    assert run_python(script).split() == ["0"] * 5


def test_threadpoolctl_sees_and_limits_our_threads():
    controller = threadpoolctl.ThreadpoolController().select(internal_api="matfuse")
    before = mf.get_num_threads()
    (pool,) = controller.info()
    assert (pool["num_threads"], pool["version"]) == (before, mf.__version__)
    for limit, expected in ((1, 1), (5, 5), (1000, 256)):
        with threadpoolctl.threadpool_limits(limit, user_api="blas"):
            assert mf.get_num_threads() == expected
    assert mf.get_num_threads() == before
