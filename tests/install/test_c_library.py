import json
import os
import sys

import pytest

FIRST_PROGRAM = """
#include <matfuse.h>
#include <stdio.h>
static float xs[8 * 128 * 768], ws[3072 * 768], bs[3072];
int main(void) {
    xs[0] = ws[768] = bs[0] = bs[1] = 1;
    %s
}
"""
PRINT = 'printf("%f %f\\n", ((float *)y.data)[0], ((float *)y.data)[1]);\n'
GELU_OF_1_AND_2 = "0.841345 1.954500\n"
BLAS_PROGRAM = """
#include <matfuse/cblas.h>
#include <stdio.h>
int main(void) {
    float x[] = {3, 4};
    cblas_sgemv(CblasRowMajor, CblasNoTrans, -1, 1, 1, x, 1, x, 1, 0, x, 1);
    printf("%g\\n", cblas_sdot(2, x, 1, x, 1));
}
"""
BLAS_OUTPUT = "matfuse: argument 3 of cblas_sgemv has an illegal value\n25\n"
HANDLERS_LIKE_OPENBLAS = """
#include <stdio.h>
#include <stdlib.h>
void xerbla_(const char *name, const int *position) { printf("%s %d\\n", name, *position); }
void cblas_xerbla(void) { exit(1); }
"""
# It calls BLAS as LAPACK would, which the linker does not see.
INDIRECT_PROGRAM = """
#include <dlfcn.h>
int main(void) { return !dlsym(dlopen(0, RTLD_NOW), "dgemm_"); }
"""
PROJECT = """
cmake_minimum_required(VERSION 3.18)
project(user C)
%s
add_executable(shared first.c)
target_link_libraries(shared PRIVATE matfuse::matfuse)
add_executable(static first.c)
target_link_libraries(static PRIVATE matfuse::static)
add_executable(blas blas.c)
target_link_libraries(blas PRIVATE matfuse::blas)
add_executable(indirect indirect.c)
target_link_options(indirect PRIVATE LINKER:--as-needed)
target_link_libraries(indirect PRIVATE matfuse::blas dl)
"""
SIZES = """
#include <matfuse.h>
int main(void) {
    float data[6];
    size_t next = 2;
    mf_tensor x = mf_wrap(data, MF_F32, MF_SHAPE(next++, 3));
    return x.rank != 2 || x.sizes[0] != 2 || next != 3;
}
"""
COMPILERS = ["gcc -xc -std=c11", "clang -xc -std=c11"]


@pytest.fixture
def folder(tmp_path, readme):
    snippet = readme("C").replace("mf_free", PRINT + "mf_free")
    (tmp_path / "first.c").write_text(FIRST_PROGRAM % snippet)
    (tmp_path / "blas.c").write_text(BLAS_PROGRAM)
    (tmp_path / "indirect.c").write_text(INDIRECT_PROGRAM)
    return tmp_path


@pytest.mark.parametrize(
    ("package", "file", "options", "output"),
    [
        ("matfuse", "first.c", [], GELU_OF_1_AND_2),
        ("matfuse", "first.c", ["--static"], GELU_OF_1_AND_2),
        ("matfuse-blas", "blas.c", [], BLAS_OUTPUT),
        ("matfuse-blas", "indirect.c", [], ""),
    ],
)
def test_pkg_config(run, folder, libraries, package, file, options, output):
    path = libraries / "pkgconfig"
    flags = run("pkg-config", "--cflags", "--libs", *options, package, PKG_CONFIG_PATH=path).split()
    flags += options or [f"-Wl,-rpath,{libraries}"]
    run("cc", "-Wl,--as-needed", file, *flags, "-ldl", "-o", "program", cwd=folder)
    assert run(folder / "program") == output


def test_a_bad_argument_goes_where_the_blas_behind_would_send_it(run, folder, prefix, libraries):
    (folder / "behind.c").write_text(HANDLERS_LIKE_OPENBLAS)
    run("cc", "-shared", "-fPIC", "behind.c", "-o", "behind.so", cwd=folder)
    linking = [f"-L{libraries}", f"-Wl,-rpath,{libraries},--no-as-needed", "-lmatfuse_blas"]
    run("cc", f"-I{prefix}/include", "blas.c", *linking, "./behind.so", cwd=folder)
    assert run("./a.out", cwd=folder) == "cblas_sgemv 3\n25\n"


def check_project(run, folder, line, *options):
    (folder / "CMakeLists.txt").write_text(PROJECT % line)
    run("cmake", "-B", "build", *options, cwd=folder)
    run("cmake", "--build", "build", cwd=folder)
    assert run(folder / "build" / "shared") == run(folder / "build" / "static") == GELU_OF_1_AND_2
    assert run(folder / "build" / "blas") == BLAS_OUTPUT
    run(folder / "build" / "indirect")


def test_find_package(run, folder, prefix):
    check_project(
        run, folder, "find_package(matfuse 0.1 REQUIRED)", f"-DCMAKE_PREFIX_PATH={prefix}"
    )


def test_a_program_that_was_linked_to_the_first_release_loads(run, tmp_path, libraries):
    stand_in = 'const char *mf_version(void) { return "0.1.0"; }'
    program = """
    #include <stdio.h>
    const char *mf_version(void);
    int main(void) { puts(mf_version()); }
    """
    old = ["-shared", "-Wl,-soname,libmatfuse.so.0", "-o", "old.so"]
    run("cc", "-xc", "-", *old, cwd=tmp_path, text=stand_in)
    run("cc", "-xc", "-", "-xnone", "old.so", cwd=tmp_path, text=program)
    version = run("pkg-config", "--modversion", "matfuse", PKG_CONFIG_PATH=libraries / "pkgconfig")
    assert run(tmp_path / "a.out", LD_LIBRARY_PATH=libraries) == version != "0.1.0\n"


def test_add_subdirectory(run, folder, source):
    # With the usual folder and options, ccache has the kernels.
    line = f"add_subdirectory({source} {source}/build/release)"
    options = [*os.environ.get("CMAKE_ARGS", "").split(), "-DMATFUSE_CUDA=OFF"]
    check_project(run, folder, line, "-DCMAKE_BUILD_TYPE=Release", *options)

    run(
        "cmake",
        "-B",
        "build",
        "-DCMAKE_BUILD_TYPE=",
        "-DCMAKE_EXPORT_COMPILE_COMMANDS=1",
        cwd=folder,
    )
    commands = json.loads((folder / "build" / "compile_commands.json").read_text())
    for command in commands:
        assert (" -O3 " in command["command"]) == command["file"].startswith(str(source))


@pytest.mark.parametrize("compiler", COMPILERS)
def test_the_headers_compile_cleanly(check_headers, compiler):
    check_headers(compiler)


@pytest.mark.parametrize("compiler", COMPILERS)
def test_a_shape_takes_size_t_and_evaluates_it_once(run, tmp_path, prefix, linking, compiler):
    flags = ["-Wall", "-Wextra", "-Wpedantic", "-Werror", f"-I{prefix}/include"]
    run(*compiler.split(), *flags, "-", *linking, cwd=tmp_path, text=SIZES)
    run(tmp_path / "a.out")


def exports(run, library):
    return run("nm", "--dynamic", "--defined-only", "--format=just-symbols", library).split()


def test_the_library_is_small_and_exports_only_its_own_names(run, tmp_path, libraries):
    run("strip", "-o", tmp_path / "stripped", libraries / "libmatfuse.so")
    assert (tmp_path / "stripped").stat().st_size <= 4 << 20
    names = exports(run, tmp_path / "stripped")
    assert "mf_linear" in names
    assert [name for name in names if not name.startswith("mf_")] == []


def test_the_blas_exports_its_routines_and_nothing_else(run, libraries):
    dots = ["sdot", "ddot", "cdotu", "cdotc", "zdotu", "zdotc"]
    routines = [letter + name for letter in "sdcz" for name in ("gemm", "gemv", "syrk")]
    expected = {f"{name}_" for name in [*routines, "ddot"]}
    expected |= {f"cblas_{name}" + "_sub" * (name in dots[2:]) for name in routines + dots}
    expected |= {f"cblas_{letter}gemm_batch{end}" for letter in "sdcz" for end in ("", "_strided")}
    assert set(exports(run, libraries / "libmatfuse_blas.so")) == expected


def test_threadpoolctl_limits_a_preloaded_library(run, libraries):
    script = """
import ctypes, matfuse, threadpoolctl
with threadpoolctl.threadpool_limits(3, "blas"):
    pools = [each for each in threadpoolctl.threadpool_info() if each["internal_api"] == "matfuse"]
    print([each["num_threads"] for each in pools], ctypes.CDLL(None).mf_get_num_threads())
"""
    output = run(sys.executable, "-c", script, LD_PRELOAD=libraries / "libmatfuse_blas.so")
    assert output == "[3, 3] 3\n"
