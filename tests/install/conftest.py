"""These tests use matfuse as its users do: installed, and away from the checkout."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

import snippets

ROOT = Path(__file__).resolve().parents[2]
MACROS = """
#include <matfuse.h>
int main(void) {
    float data[6] = {0};
    mf_tensor x = mf_wrap(data, MF_F32, MF_SHAPE(2, 3));
    return x.sizes[1] != 3 || mf_graph_node(NULL, MF_OP_ADD, MF_VALUES(1, 2), NULL) >= 0;
}
"""
WARNINGS = ["-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Wshadow", "-Wundef", "-Werror"]


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    """Runs a command with no help from the environment, and gives its output."""
    base = tmp_path_factory.getbasetemp()
    plain = {k: v for k, v in os.environ.items() if k not in ("LD_LIBRARY_PATH", "PYTHONPATH")}
    plain |= {"TMPDIR": str(base), "CCACHE_BASEDIR": str(base)}

    def run(*command, cwd=base, text=None, **variables):
        done = subprocess.run(
            list(map(str, command)),
            cwd=cwd,
            env=plain | {name: str(value) for name, value in variables.items()},
            input=text,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        assert done.returncode == 0, done.stdout
        return done.stdout

    return run


@pytest.fixture(scope="session")
def prefix(run, tmp_path_factory):
    """An installation that was moved afterwards."""
    first = tmp_path_factory.mktemp("installed")
    build = os.environ.get("MATFUSE_BUILD", ROOT / "build" / "release")
    run("cmake", "--install", build, "--prefix", first)
    return first.rename(first.with_name("moved"))


@pytest.fixture(scope="session")
def libraries(prefix):
    return next(prefix.rglob("libmatfuse.so")).parent


@pytest.fixture(scope="session")
def linking(libraries):
    return [f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lmatfuse"]


@pytest.fixture
def check_headers(run, tmp_path, prefix, linking):
    """Compiles each header alone, and runs a program that uses the macros."""

    def check(compiler):
        command = [*compiler.split(), *WARNINGS, f"-I{prefix}/include"]
        headers = [*(prefix / "include").rglob("*.h")]
        assert len(headers) > 10
        for header in headers:
            run(*command, "-fsyntax-only", "-", text=f'#include "{header}"\n')
        run(*command, "-", *linking, "-o", tmp_path / "program", text=MACROS)
        run(tmp_path / "program")

    return check


@pytest.fixture(scope="session")
def source(run, tmp_path_factory):
    """A repository of its own, with the files that are in this one or could be added to it."""
    copy = tmp_path_factory.mktemp("source")
    names = run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in (each for each in names.splitlines() if (ROOT / each).exists()):
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, copy / name)
    run("git", "init", cwd=copy)
    run("git", "add", ".", cwd=copy)
    run("git", "-c", "user.name=test", "-c", "user.email=", "commit", "-m", "copy", cwd=copy)
    return copy


@pytest.fixture(scope="session")
def readme():
    """Gives the README's snippet under a heading."""
    blocks = snippets.read_blocks(ROOT / "README.md")
    return lambda heading: next(block.code for block in blocks if block.heading == heading)
