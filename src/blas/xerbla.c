/* This library defines no handler, since its own would also take over those of the BLAS and the
 * LAPACK behind it. It calls the one that the process has, or else prints. */
#include "blas/routines.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

/* Weak references, which also make the linker export a program's own definitions. */
#define OPTIONAL __attribute__((weak, visibility("default")))
OPTIONAL void xerbla_(const char *name, const int *position, size_t name_length);
OPTIONAL void cblas_xerbla(int position, const char *name, const char *format, ...);

/* While this is set, Netlib's handlers expect a mirrored position, and turn it back. */
OPTIONAL extern int RowMajorStrg;

static bool is_ahead_of_us(const char *symbol) {
    return dlsym(RTLD_DEFAULT, symbol) != dlsym(RTLD_NEXT, symbol);
}

/* OpenBLAS sends CBLAS's errors to xerbla_, which returns, and not to its cblas_xerbla, which
 * exits. So only the program's own is called, or Netlib's if the program has neither. */
static bool has_cblas_handler(void) {
    return cblas_xerbla &&
           (is_ahead_of_us("cblas_xerbla") || (&RowMajorStrg && !is_ahead_of_us("xerbla_")));
}

void mf_blas_refuse(const char *name, int position, int mirrored) {
    position -= !mf_is_cblas(name);
    if (mf_is_cblas(name) && has_cblas_handler())
        cblas_xerbla(&RowMajorStrg && RowMajorStrg ? mirrored : position, name, "");
    else if (xerbla_)
        xerbla_(name, &position, strlen(name));
    else
        (void)fprintf(stderr, "matfuse: argument %d of %.*s has an illegal value\n", position,
                      (int)strcspn(name, " "), name);
}
