/* The check of a caller's context. */
#pragma once

#include "core/error.h"

static const mf_context mf_default_context;

/* Checks a context, and replaces NULL with the default one. */
MF_INLINE mf_status mf_check_context(const char *function, const mf_context **context) {
    const mf_context *given = *context;
    if (!given) {
        *context = &mf_default_context;
        return MF_OK;
    }
    if (given->threads < 0 || given->threads > MF_MAX_THREADS)
        return MF_FAIL(given->threads < 0 ? MF_ERROR_VALUE : MF_ERROR_LIMIT, function,
                       "the context has threads = %d, but it must be from 0 to %d", given->threads,
                       MF_MAX_THREADS);
    if ((unsigned)given->isa > MF_ISA_NEON)
        return MF_FAIL(MF_ERROR_VALUE, function, "the context has the unknown isa %d",
                       (int)given->isa);
    if (!given->allocator.allocate != !given->allocator.release)
        return MF_FAIL(MF_ERROR_VALUE, function,
                       "the context's allocator needs both allocate and release, or neither");
    return MF_CHECK_RESERVED(function, "the context", given);
}
