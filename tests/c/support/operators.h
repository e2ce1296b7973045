/* Every operator behind one signature, with arguments that it accepts. */
#pragma once

#include "tensors.h"

typedef struct shape {
    int rank;
    int64_t sizes[MF_MAX_RANK];
} shape;

typedef mf_status plain_operator(const mf_context *context, mf_tensor *out, const mf_tensor *a,
                                 const mf_tensor *b);
typedef mf_status adding_operator(const mf_context *context, mf_tensor *out,
                                  const mf_tensor *addend, const mf_tensor *a, const mf_tensor *b,
                                  const mf_addmm_options *options);

/* The places of an operator's tensors. */
enum { ARGUMENT_A, ARGUMENT_B, ARGUMENT_ADDEND, ARGUMENT_OUT, ARGUMENT_COUNT };

typedef struct operator_entry {
    const char *name;
    plain_operator *plain; /* one of these two is set */
    adding_operator *adding;
    const char *a_name, *b_name;
    shape a, b, out;
} operator_entry;

enum { OPERATOR_COUNT = 12 };

extern const operator_entry operators[OPERATOR_COUNT];

const operator_entry *operator_named(const char *name);

/* NULL for the addend of an operator that has none. */
const char *argument_name(const operator_entry *entry, int argument);

/* Dense, random arguments of the entry's shapes. */
void draw_arguments(const operator_entry *entry, mf_dtype dtype,
                    mf_tensor arguments[ARGUMENT_COUNT]);

/* Passes NULL for the argument at `omitted`, unless that is ARGUMENT_COUNT. */
mf_status call_without(const operator_entry *entry, const mf_context *context,
                       mf_tensor arguments[ARGUMENT_COUNT], const mf_addmm_options *options,
                       int omitted);

static inline mf_status call_operator(const operator_entry *entry, const mf_context *context,
                                      mf_tensor arguments[ARGUMENT_COUNT]) {
    return call_without(entry, context, arguments, NULL, ARGUMENT_COUNT);
}
