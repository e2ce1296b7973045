"""The API is what tests/api lists, and the check notices each way in which it might not be."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import matfuse

ROOT = Path(__file__).resolve().parents[2]


def tool(*words, **variables):
    command = [sys.executable, ROOT / "tools" / "api_lists.py", *words]
    done = subprocess.run(
        command, env=os.environ | variables, capture_output=True, text=True, check=False
    )
    return done.returncode, done.stdout + done.stderr


def test_the_c_api_is_as_listed(prefix, libraries):
    folders = [f"--include={prefix}/include", f"--libraries={libraries}"]
    status, report = tool("check", "--part=c", *folders)
    assert status == 0, report


def test_the_python_api_is_as_listed():
    status, report = tool("check", "--part=python")
    assert status == 0, report


@pytest.fixture
def mutant(tmp_path, prefix, libraries):
    """Runs the tool on a copy of everything, in which one file has been edited."""
    shutil.copytree(prefix / "include", tmp_path / "include")
    shutil.copytree(Path(matfuse.__file__).parent, tmp_path / "matfuse")
    shutil.copytree(ROOT / "tests" / "api", tmp_path / "lists")
    for name in ("libmatfuse.so", "libmatfuse_blas.so"):
        shutil.copy(libraries / name, tmp_path)
    folders = [f"--{name}={tmp_path / name}" for name in ("include", "lists")]

    def run(action, pattern, old, new):
        (file,) = tmp_path.rglob(pattern)
        assert old.encode() in file.read_bytes()
        file.write_bytes(file.read_bytes().replace(old.encode(), new.encode()))
        part = "--part=python" if file.is_relative_to(tmp_path / "matfuse") else "--part=c"
        return tool(action, part, f"--libraries={tmp_path}", *folders, PYTHONPATH=str(tmp_path))

    return run


SWAP = ("*gate;\n    const mf_tensor *residual;", "*residual;\n    const mf_tensor *gate;")
BREAKS = [
    ("libmatfuse.so", "mf_vdot\0", "mf_vdoo\0", "symbol libmatfuse.so: mf_vdot"),
    ("libmatfuse.so", "MATFUSE_ISA", "MATFUSE_SET", "environment MATFUSE_ISA"),
    ("libmatfuse.so", "relu6\0", "relu7\0", "name MF_RELU6: relu6"),
    ("libmatfuse_blas.so", "zgemv_\0", "zgemw_\0", "symbol libmatfuse_blas.so: zgemv_"),
    ("libmatfuse_blas.so", "blas.so.0", "blas.so.9", "soname libmatfuse_blas.so.0"),
    ("operators.h", *SWAP, "struct mf_linear_options: gate at"),
    ("tensor.h", "reserved[3]", "reserved[4]", "struct mf_tensor: size"),
    ("tensor.h", "uint32_t flags", "int32_t flags", "struct mf_tensor: flags at"),
    ("tensor.h", "int axis0, int axis1", "int axis1, int axis0", "function mf_transpose("),
    ("tensor.h", "MF_U64 = 16", "MF_U64 = 17", "enum mf_dtype: MF_U64 = 16"),
    ("base.h", "int64_t integer", "int32_t integer", "struct mf_scalar: integer at"),
    ("product.h", "MF_MAX_STEPS 8", "MF_MAX_STEPS 7", "macro MF_MAX_STEPS = 8"),
    ("matfuse.h", '#include "matfuse/rows.h"', "", "function mf_softmax("),
    ("cblas.h", "float cblas_sdot", "double cblas_sdot", "outside matfuse.h: function cblas_sdot("),
    ("matfuse/__init__.py", '"vdot",', "", "matfuse.vdot("),
    ("_native.*.so", "0.01\0", "0.02\0", "matfuse.leaky_relu(input, negative_slope=0.01)"),
    ("_builder.py", "= 1e-5", "= 1e-6", "matfuse.Graph.layer_norm(*, eps=1e-05)"),
    ("_graph.py", "self,\n        *,", "self,", "matfuse.Graph.optimize(*, verify=False)"),
    ("_value.py", "def ndim", "def rank", "matfuse.graph.Value.ndim"),
    ("_value.py", "__matmul__,", "_,", "matfuse.graph.Value.__matmul__"),
    ("paddle/__init__.py", "self.graph", "self._graph", "matfuse.paddle.Model.graph"),
    ("_program.py", "(ValueError):", "(OSError):", "matfuse.paddle.ModelError is a kind of Val"),
    ("*cli.py", '"--linear"', '"--layer"', "command matfuse bench --linear"),
    ("*cli.py", "default=9", "default=7", "command matfuse bench --rounds"),
]


@pytest.mark.parametrize(("file", "old", "new", "line"), BREAKS, ids=[row[3] for row in BREAKS])
def test_a_break_is_named(mutant, file, old, new, line):
    status, report = mutant("check", file, old, new)
    assert status == 1
    assert f"\n- {line}" in report


FIELD = ("uint64_t reserved[3];", "void *more; uint64_t reserved[2];")
GROWTH = [
    ("tensor.h", *FIELD, "struct mf_tensor: more at"),
    ("tensor.h", "MF_U64 = 16,", "MF_U64 = 16, MF_MORE,", "enum mf_dtype: MF_MORE = 17"),
    ("_graph.py", "verify: bool", "more=1, verify: bool", "matfuse.Graph.optimize(*, more=1)"),
]


@pytest.mark.parametrize(("file", "old", "new", "line"), GROWTH, ids=[row[3] for row in GROWTH])
def test_growth_must_be_listed_and_breaks_nothing(mutant, file, old, new, line):
    status, report = mutant("check", file, old, new)
    assert status == 1
    assert f"\n+ {line}" in report
    assert "\n- " not in report
    assert mutant("add", file, new, new)[0] == 0
    assert mutant("check", file, new, new) == (0, "")


def test_adding_does_not_accept_a_break(mutant, tmp_path):
    assert mutant("add", "operators.h", *SWAP)[0] == 1
    assert (tmp_path / "lists/c.txt").read_text() == (ROOT / "tests/api/c.txt").read_text()
