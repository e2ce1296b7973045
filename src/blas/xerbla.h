/* Reports bad arguments. */
#pragma once

#include "core/compiler.h"

#include <stdbool.h>

/* Fortran's names are in upper case. */
static inline bool mf_is_cblas(const char *name) { return name[0] == 'c'; }

/* `position` counts as CBLAS does, which is one more than Fortran. `mirrored` is where that
 * argument would be if a row-major call were restated as a column-major one. */
MF_COLD void mf_blas_refuse(const char *name, int position, int mirrored);
