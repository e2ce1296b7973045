/* The per-thread error message. */
#pragma once

#include "core/compiler.h"
#include "matfuse.h"

/* Sets the message to "<function>: <text>". */
MF_COLD MF_PRINTF(2) void mf_set_error(const char *function, const char *format, ...);

/* Sets the message to one that is complete. */
MF_COLD void mf_copy_error(const char *text);

/* Sets the message, and is `status`. As a macro it lets compilers see that this is not MF_OK. */
#define MF_FAIL(status, function, ...) (mf_set_error(function, __VA_ARGS__), status)

/* Returns from the caller if `call` fails. */
#define MF_TRY(call)                                   \
    do {                                               \
        mf_status tried = (call);                      \
        if (MF_UNLIKELY(tried != MF_OK)) return tried; \
    } while (0)

/* Sizes or strides as text, such as "(2, 3)". */
typedef struct mf_list_text {
    char text[MF_MAX_RANK * 22 + 4];
} mf_list_text;

MF_COLD mf_list_text mf_format_list(int count, const int64_t *values);

static inline mf_list_text mf_format_shape(const mf_tensor *tensor) {
    return mf_format_list(tensor->rank, tensor->sizes);
}

/* Refuses a struct whose reserved tail is in use, as by a program for a later release. */
MF_INLINE mf_status mf_check_reserved(const char *function, const char *name,
                                      const uint64_t *reserved, int count) {
    uint64_t bits = 0;
    for (int i = 0; i < count; i++) bits |= reserved[i];
    if (bits)
        return MF_FAIL(MF_ERROR_VALUE, function, "the reserved fields of %s must be zero", name);
    return MF_OK;
}

#define MF_CHECK_RESERVED(function, name, given) \
    mf_check_reserved(function, name, (given)->reserved, MF_COUNT((given)->reserved))
