/* What every operator does round its work. */
#pragma once

#include "core/context.h"
#include "core/overlap.h"
#include "cpu/platform/float_mode.h"
#include "cpu/platform/machine.h"
#include "cpu/threads/store.h"

/* Checks the context and the environment, and counts the call against idle working memory. */
MF_INLINE mf_status mf_begin_call(const char *function, const mf_context **context) {
    const char *fault = mf_machine_get()->fault;
    if (MF_UNLIKELY(fault)) return MF_FAIL(MF_ERROR_VALUE, function, "%s", fault);
    mf_count_call();
    return mf_check_context(function, context);
}

MF_INLINE bool mf_is_to_be_made(const mf_tensor *out) {
    return out->dtype == MF_DTYPE_NONE ||
           (out->rank == 0 && !out->data && out->dtype != MF_DTYPE_INVALID);
}

/* Checks `out` in either form. The span is found only for one that is given. */
MF_INLINE mf_status mf_check_out(const char *function, const mf_tensor *out, mf_place place,
                                 mf_span *span) {
    if (!out) return MF_FAIL(MF_ERROR_VALUE, function, "out is NULL");
    if (!mf_is_to_be_made(out))
        return mf_check_tensor_at(function, "out", out, MF_OUTPUT_FLAGS, place, span);
    return out->dtype == MF_DTYPE_NONE ? MF_OK : mf_check_type(function, "out", out->dtype);
}

/* Checks that a given `out` can hold a result of this shape. */
MF_INLINE mf_status mf_check_fit(const char *function, const mf_tensor *out, mf_span span, int rank,
                                 const int64_t *sizes) {
    bool fits = out->rank == rank;
    for (int axis = 0; fits && axis < rank; axis++) fits = out->sizes[axis] == sizes[axis];
    if (!fits)
        return MF_FAIL(MF_ERROR_SHAPE, function, "out has shape %s, but the result has shape %s",
                       mf_format_shape(out).text, mf_format_list(rank, sizes).text);
    return span.high ? mf_check_distinct(function, "out", out) : MF_OK;
}

/* Gives the caller a result that was made for it, or frees that if the work failed. */
MF_INLINE mf_status mf_hand_over(mf_status status, mf_tensor *result, mf_tensor *out) {
    if (status == MF_OK)
        *out = *result;
    else
        mf_free(result);
    return status;
}

/* Whether the work must be put between mf_enter and mf_leave. */
MF_INLINE bool mf_needs_care(const mf_context *context) {
    return context->flush_denormal || mf_machine_get()->verbose;
}

typedef struct mf_entry {
    mf_float_mode mode;
    double seconds;
} mf_entry;

/* Sets the context's floating-point mode, and starts the clock for the log. */
static inline mf_entry mf_enter(const mf_context *context) {
    mf_entry entry = {0, mf_machine_get()->verbose ? mf_seconds() : 0};
    if (!context->flush_denormal) return entry;
    entry.mode = mf_float_mode_get();
    mf_float_mode_set(entry.mode | MF_FLOAT_FLUSHING);
    return entry;
}

/* Restores the caller's mode, and keeps the flags that the work raised. Returns whether to log the
 * call, with its time in `entry`. */
static inline bool mf_leave(const mf_context *context, mf_entry *entry) {
    if (context->flush_denormal)
        mf_float_mode_set(entry->mode | (mf_float_mode_get() & MF_FLOAT_FLAGS));
    if (!mf_machine_get()->verbose) return false;
    entry->seconds = mf_seconds() - entry->seconds;
    return true;
}
