import os
import sys

import pytest

CHECK = "print(y.shape, y[0, 0, 0], mf.__file__.startswith(__import__('sys').prefix))"
OUTPUT = "(8, 128, 3072) 769.0 True\n"


@pytest.fixture
def pip(run, tmp_path):
    """That of a new environment. With the usual build folder, ccache has the kernels."""
    run(sys.executable, "-m", "venv", tmp_path / "env")
    options = os.environ.get("CMAKE_ARGS", "") + " -DMATFUSE_CUDA=OFF"
    command = [tmp_path / "env" / "bin" / "python", "-m", "pip"]
    return lambda *words: run(
        *command, *words, CMAKE_ARGS=options, SKBUILD_BUILD_DIR="build/release"
    )


def check_installed(run, folder, readme):
    programs = folder / "env" / "bin"
    assert run(programs / "python", "-c", readme("NumPy") + CHECK) == OUTPUT
    assert "kernels" in run(programs / "matfuse", "info").lower()


def test_a_wheel_from_the_source_package(run, pip, tmp_path, source, readme):
    build = f"from scikit_build_core.build import build_sdist; build_sdist('{tmp_path}')"
    run(sys.executable, "-c", build, cwd=source)
    pip("wheel", "--no-deps", "--no-cache-dir", "-w", tmp_path, *tmp_path.glob("matfuse-*.tar.gz"))
    pip("install", *tmp_path.glob("matfuse-*.whl"))
    check_installed(run, tmp_path, readme)
    (extension,) = (tmp_path / "env" / "lib").rglob("matfuse/_native.*.so")
    assert "matfuse" not in run("ldd", extension)


def test_an_install_from_git(run, pip, tmp_path, source, readme):
    pip("install", f"git+file://{source}")
    check_installed(run, tmp_path, readme)
