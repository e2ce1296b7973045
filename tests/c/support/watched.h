/* A call of a pointwise or a row operator, watched for what it writes and allocates. */
#pragma once

#include "estimates.h"
#include "operators.h"

typedef struct watched_call watched_call;

/* A test's case begins with one of these, so that `invoke` can reach the rest. */
struct watched_call {
    mf_status (*invoke)(const watched_call *call, mf_tensor *out);
    mf_context context;
    mf_tensor out;
    bool allocates; /* whether the call makes its result, and `out` only describes that */
    mf_dtype asked; /* the type that it then asks for, if any */
    bool on_small_stack;
    mf_tensor inputs[1 + MF_MAX_STEPS]; /* one that is left out has no type */
};

/* Draws the threads, the stack, and the form and layout of `out`. */
void draw_out(watched_call *call, mf_dtype dtype, mf_dtype result, int rank, const int64_t *sizes);

/* Any layout and flags, with NaN in the gaps. */
mf_tensor random_operand(mf_dtype dtype, int rank, const int64_t *sizes, double (*draw)(void));

/* Many short axes, and enough elements for several boxes of them. */
shape boxed_shape(void);

/* Shrinks a shape to some other that broadcasts to it. Returns the new rank. */
int shrink_shape(int rank, int64_t *sizes);

/* Moves an input's values into the memory of `out`, often element for element. */
void overlap_input(watched_call *call, int input);

/* Gives a dense copy of the result. Fails if any guarded memory but the elements of `out` has
 * changed, and puts those back. A refused call must change nothing. */
mf_status try_call(watched_call *call, mf_tensor *result);

/* The same for a call that must succeed. */
mf_tensor run_call(watched_call *call);

void check_call_on_every_set(watched_call *call, const expectation *expected);

/* Refuses each of the call's allocations in turn. Returns how many it makes. */
int64_t check_failed_allocations(watched_call *call, const char *function);

/* Fails unless other threads, and inputs at other addresses, give the same bits. */
void check_same_bits_elsewhere(watched_call *call);

/* check_property, with fewer cases in the slow builds. */
void check_cases(int count, void (*property)(const void *argument), const void *argument);
