/* Random calls of mf_product, and the ways to make them. */
#pragma once

#include "shapes.h"
#include "tensors.h"

/* The places in product_case.inputs. The epilogue's are in the order that mf_plan_run takes. */
enum {
    INPUT_A,
    INPUT_B,
    INPUT_SCALE_A,
    INPUT_SCALE_B,
    INPUT_ADDEND,
    INPUT_BIAS,
    INPUT_FIRST_STEP,
    INPUT_AMAX = INPUT_FIRST_STEP + MF_MAX_STEPS, /* which the call writes */
    INPUT_SCALE_RESULT,
    INPUT_COUNT,
    INPUT_FIRST_EXTRA = INPUT_SCALE_A,
};

typedef enum call_form {
    CALL_FILLING,
    CALL_ALLOCATING,
    CALL_PLANNED,      /* planned on other memory, and run with the address of every tensor */
    CALL_PLANNED_KEPT, /* the same, but the plan keeps the epilogue's addresses */
    CALL_FORM_COUNT,
} call_form;

/* It holds no pointer to itself, so a copy is a case too. */
typedef struct product_case {
    const shape_family *family;
    mf_context context;
    call_form form;
    bool packed; /* whether b goes through mf_pack */
    mf_pack_options packing;
    bool own_allocator; /* whether the library's memory is guarded too */
    bool exact;         /* whether floats are multiples of EXACT_STEP up to 1, and integers small */
    bool sum_batch, fast_sums;
    /* Where the hardware is less exact than the epilogue's type: the relative error of one addition
     * in a sum. */
    double sum_roundoff;
    mf_scalar alpha, beta;
    int step_count;
    mf_step steps[MF_MAX_STEPS];
    mf_tensor out;
    mf_tensor inputs[INPUT_COUNT]; /* one that is left out has no type */
} product_case;

#define EXACT_STEP 0.125

/* What a case must have; all else is random. */
enum {
    CASE_PACKED = 1,
    CASE_UNPACKED = 2,
    CASE_INEXACT = 4, /* sums that round, so that their order shows */
    CASE_NO_ACTIVATION = 8,
    CASE_WITH_ROWS = 16,  /* a is not a vector */
    CASE_F32_OR_F64 = 32, /* and not quantised */
    CASE_FLOATING = 64,   /* factors that are not integers */
    CASE_FLOATING_OR_I8 = 128,
    CASE_BYTES = 256,
};

/* Dense copies of what a call wrote. */
typedef struct outcome {
    mf_tensor out;
    mf_tensor amax; /* has no type if the case has none */
} outcome;

/* The type that the epilogue works in. */
mf_dtype epilogue_type(const product_case *c);

/* The gaps in the inputs, `out`, and whatever must not be read are all NaN. */
product_case random_case(const shape_family *family, int needs);

/* Draws a tensor's values as the case's own were drawn. */
void fill_for_case(const product_case *c, const mf_tensor *tensor);

/* Puts an infinity or a NaN in some of the inputs. */
void add_special_values(const product_case *c);

/* Makes `out` share memory with some of the inputs. */
void overlap_out(product_case *c);

/* The same values at other addresses. With `new_strides`, in other layouts too. */
product_case moved_case(const product_case *c, bool new_strides);

/* Makes the call. Fails if any guarded memory but the elements of `out` and of amax has changed,
 * and puts those back, so that the case can run again. */
outcome run_case(const product_case *c);

/* The same for a call that may be refused, and must then change nothing. It uses the context's
 * allocator as it is. */
mf_status try_case(const product_case *c, outcome *result);

void assert_same_outcome(const outcome *actual, const outcome *expected);

static inline bool is_given(const mf_tensor *tensor) { return tensor->dtype != MF_DTYPE_NONE; }

/* A scalar's real part, or `otherwise` if it is not given. */
double scalar_value(mf_scalar scalar, double otherwise);

/* The parts of a case that the tests of other operators draw too. */

/* Any activation, with parameters from -1 to 1. */
mf_step random_activation(void);

/* From 1/4 to 5/4 in magnitude. */
double random_divisor(void);

placement random_placement(void);
uint32_t random_value_flags(mf_dtype dtype);

/* Fills `out` with NaN, and its gaps with a number, since a stray NaN could have the same bits as
 * one that it replaced. */
void place_out(mf_tensor *out);

/* Points a tensor at some place in `memory` where it fits. */
void place_within(mf_tensor *tensor, char *memory, int64_t bytes);

/* Notes a step, and its tensor if it has one. */
void note_step(const mf_step *step, const mf_tensor *tensor);
