/* The table of element types, and scalars. */
#pragma once

#include "core/compiler.h"
#include "matfuse.h"

typedef struct mf_type {
    const char *name;
    int size;
} mf_type;

enum { MF_TYPE_COUNT = MF_F64 + 1 };

extern MF_HIDDEN const mf_type mf_types[MF_TYPE_COUNT];

static inline bool mf_is_type(mf_dtype dtype) { return dtype > 0 && (int)dtype < MF_TYPE_COUNT; }

/* Reads a real scalar into `value`, which keeps its default if the scalar is not given. */
mf_status mf_read_real(const char *function, const char *name, const mf_scalar *scalar,
                       double *value);
