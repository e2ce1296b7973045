"""The examples and the manual's snippets, but for those in test_cpp.py and tests/torch."""

import importlib.metadata
import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import cuda_double
import snippets
from paddle_files import IDS, TABLE, WEIGHT, Pir
from snippets import BLOCKS, ROOT, blocks, commands, commands_of

CONTEXT = Path(__file__).with_name("snippet.h")
FLAGS = ["-std=c11", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-fopenmp", "-fsanitize=address"]
EXCERPTS = [block for block in BLOCKS if block.language.startswith("c from=")]
USES = [block for block in blocks("sh") if "product" in {each.kind for each in commands_of(block)}]
PYTHON_PAGES = snippets.python_pages(with_torch=False)
# It fails unless the dot is matfuse's and the other routine is not.
BLAS_PROGRAM = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>
double ddot_(int *, double *, int *, double *, int *), dasum_(int *, double *, int *);
static int is_ours(const char *name) {
    Dl_info place;
    return dladdr(dlsym(RTLD_DEFAULT, name), &place) && strstr(place.dli_fname, "libmatfuse_blas");
}
int main(void) {
    int n = 2, step = 1;
    double x[] = {3, 4};
    if (ddot_(&n, x, &step, x, &step) != 25 || dasum_(&n, x, &step) != 7) return 1;
    return !is_ours("ddot_") || is_ours("dasum_");
}
"""


def test_every_block_and_command_has_a_test():
    printing = [*blocks("c"), *blocks("cpp"), *blocks("python"), *USES]
    silent = [*blocks("cmake"), *blocks("sh"), *blocks("text"), *EXCERPTS]
    known = printing + [block for block in silent if not block.output]
    assert [str(block) for block in BLOCKS if block not in known] == []
    assert [str(command) for command in commands(None)] == []


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_a_python_example_has_a_test(example):
    assert any(f'{example.name}"' in test.read_text() for test in ROOT.glob("tests/torch/*.py"))


@pytest.fixture
def run_c(run, tmp_path, prefix, linking):
    def run_c(code, output=""):
        run(
            "cc",
            *FLAGS,
            f"-I{prefix}/include",
            "-xc",
            "-",
            *linking,
            "-lm",
            cwd=tmp_path,
            text=code,
        )
        # Without the CUDA toolkit there is no double to run on.
        if cuda_double.MODULE or "MF_DEVICE_CUDA" not in code:
            assert output in run(tmp_path / "a.out", MATFUSE_CUDA_MODULE=cuda_double.MODULE or "")

    return run_c


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.c")), ids=lambda path: path.name)
def test_a_c_example(run_c, example):
    run_c(example.read_text())


@pytest.mark.parametrize("block", blocks("c"), ids=str)
def test_c(run_c, block):
    code = f'#line {block.line} "{block.page}"\n{block.code}'
    if "int main(" not in code:
        code = f'#include "{CONTEXT}"\nstatic void snippet(void) {{\n{code}}}\n'
    run_c(code, block.output)


@pytest.mark.parametrize("block", EXCERPTS, ids=str)
def test_an_excerpt_is_in_its_file(block):
    source = (ROOT / block.language.removeprefix("c from=")).read_text()
    assert "".join(block.code.split()) in "".join(source.split())


def save_model(path, masked):
    p = Pir()
    table, weight = p.parameter("e", TABLE), p.parameter("w", WEIGHT)
    states = p.add("1.embedding", [p.input("ids", [-1, -1], "int64"), table])
    if masked:
        states = p.add("1.multiply", [states, p.input("mask", [-1, -1, 1])])
        p.output(states)
    path.parent.mkdir()
    p.output(p.add("1.matmul", [states, weight])).save(path)


@pytest.fixture
def folder(tmp_path):
    """The files that the snippets name."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    save_model(tmp_path / "exported" / "encoder", masked=False)
    save_model(tmp_path / "bert" / "model", masked=True)
    np.save(tmp_path / "ids.npy", IDS)
    np.save(tmp_path / "mask.npy", np.ones((*IDS.shape, 1), np.float32))
    (tmp_path / "program.c").write_text(BLAS_PROGRAM)
    return tmp_path


@pytest.mark.parametrize("page", PYTHON_PAGES)
def test_python(folder, monkeypatch, page):
    monkeypatch.chdir(folder)
    snippets.run_python(PYTHON_PAGES[page])


@pytest.mark.parametrize("block", blocks("cmake"), ids=str)
def test_cmake(run, folder, prefix, block):
    (folder / "CMakeLists.txt").write_text(block.code)
    run("cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=folder)
    run("cmake", "--build", "build", cwd=folder)
    run(folder / "build" / re.search(r"add_executable\((\w+)", block.code)[1])


@pytest.mark.parametrize("block", USES, ids=str)
def test_commands_that_use_the_product(run, folder, prefix, libraries, block):
    script = "\n".join(each.text for each in commands_of(block) if each.kind == "product")
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    variables = {"PATH": path, "HOME": folder}
    if "$HOME/.local" in script:
        (folder / ".local").mkdir()
        (folder / ".local" / "include").symlink_to(prefix / "include")
        (folder / ".local" / "lib").symlink_to(libraries)
    else:  # as if it were in the system's folders
        variables |= {"PKG_CONFIG_PATH": libraries / "pkgconfig", "LD_LIBRARY_PATH": libraries}
        variables |= {"LIBRARY_PATH": f"{libraries}:{folder}"}
    if "program" in script:
        (folder / "libblas.so").symlink_to(run("cc", "-print-file-name=libblas.so.3").strip())
        run("cc", "program.c", "./libblas.so", "-o", "program", cwd=folder)
    assert block.output in run("bash", "-euxo", "pipefail", "-c", script, cwd=folder, **variables)


@pytest.mark.parametrize("command", commands("make"), ids=str)
def test_make_has_the_target(run, command):
    arguments = command.words[command.words.index("make") + 1 :]
    run("make", "--dry-run", *arguments, cwd=ROOT, MAKEFLAGS="")


@pytest.mark.parametrize("command", commands("target"), ids=str)
def test_a_target_has_a_source(command):
    assert (ROOT / "tests" / "c" / f"{command.words[-1]}.c").is_file()


@pytest.mark.parametrize("command", commands("pytest"), ids=str)
def test_a_pytest_command_selects_a_test(run, command):
    run(sys.executable, *command.words[1:], cwd=ROOT, PYTEST_PLUGINS="")  # as outside CI


@pytest.mark.parametrize("command", commands("pip"), ids=str)
def test_the_package_has_the_extras(command):
    (target,) = command.words[2:]
    assert re.fullmatch(r"\.(\[.+\])?", target)
    extras = importlib.metadata.metadata("matfuse").get_all("Provides-Extra")
    assert set(re.findall(r"[\w-]+", target)) <= set(extras)


@pytest.mark.parametrize("command", commands("built"), ids=str)
def test_a_built_program_has_a_source_that_reads_its_variables(run, command):
    assert (ROOT / f"{re.sub(r'^build/(release/)?', '', command.words[0])}.c").is_file()
    for name in re.findall(r"\b(MATFUSE_\w+)=", command.text):
        run("git", "grep", "--quiet", f'"{name}"', "--", "*.c", cwd=ROOT)
