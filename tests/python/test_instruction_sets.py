"""The tests whose results could depend on the kernels, on the narrower instruction sets."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

import matfuse as mf

SETS = ["portable", "neon"] if platform.machine() == "aarch64" else ["portable", "avx2", "avx512"]
NAMES = ("test_block_scales.py", "test_casts.py", "test_narrow_products.py", "test_quantized.py")
FILES = [Path(__file__).with_name(name) for name in NAMES]
IN_USE = next(name for name in SETS if mf.info().kernels.startswith(name))


@pytest.mark.parametrize("isa", SETS[: SETS.index(IN_USE)] or SETS[:1])
def test_a_narrower_set(isa):
    script = f"""
import sys, matfuse, pytest
assert matfuse.info().kernels.startswith("{isa}")
sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", *sys.argv[1:]]))
"""
    done = subprocess.run(
        [sys.executable, "-c", script, *FILES],
        env=os.environ | {"MATFUSE_ISA": isa},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
