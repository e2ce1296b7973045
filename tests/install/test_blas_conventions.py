"""Fortran compilers differ in how a function returns its value. A program and its own BLAS agree,
and must still do so with our library between them."""

import pytest

# For each: the type of a REAL result, and how a complex function is declared, ends and is called.
CONVENTIONS = {
    "gfortran": ("float", "T name(VECTORS(T))", "return sum", "sum = name(__VA_ARGS__)"),
    "intel": ("float", "void name(T *to, VECTORS(T))", "*to = sum", "name(&sum, __VA_ARGS__)"),
    "f2c": ("double", "void name(T *to, VECTORS(T))", "*to = sum", "name(&sum, __VA_ARGS__)"),
}
HEADER = """
#include <complex.h>
#include <stdio.h>
#define REAL {}
#define DECLARE(name, T) {}
#define FINISH {}
#define CALL(name, ...) {}
#define VECTORS(T) int *n, T *x, int *incx, T *y, int *incy
#define EACH(X) X(cdotu_, float complex, ) X(cdotc_, float complex, conj) \\
                X(zdotu_, double complex, ) X(zdotc_, double complex, conj)
"""
BLAS = """
#define DEFINE(name, T, form) \\
    DECLARE(name, T) { T sum = form(x[0]) * y[0] + form(x[1]) * y[1]; FINISH; }
EACH(DEFINE)
REAL sdot_(VECTORS(float)) { return x[0] * y[0] + x[1] * y[1]; }
"""
PROGRAM = """
#define PRINT(name, T, form) { \\
    DECLARE(name, T); \\
    T a[] = {1 + 2 * I, 3 + 4 * I}, sum = 0; \\
    CALL(name, &n, a, &step, a, &step); \\
    printf("%g%+gj ", creal(sum), cimag(sum)); }
REAL sdot_(VECTORS(float));
int main(void) {
    int n = 2, step = 1;
    float x[] = {3, 4};
    EACH(PRINT)
    printf("%g", sdot_(&n, x, &step, x, &step));
}
"""


@pytest.mark.parametrize("convention", CONVENTIONS)
def test_a_preloaded_library_spoils_no_dot(run, tmp_path, libraries, convention):
    header = HEADER.format(*CONVENTIONS[convention])
    run("cc", "-shared", "-fPIC", "-xc", "-", "-o", "behind.so", cwd=tmp_path, text=header + BLAS)
    run("cc", "-xc", "-", "-xnone", "./behind.so", cwd=tmp_path, text=header + PROGRAM)
    output = run("./a.out", cwd=tmp_path, LD_PRELOAD=libraries / "libmatfuse_blas.so")
    assert output == "-10+28j 30+0j -10+28j 30+0j 25"
