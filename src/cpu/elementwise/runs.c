/* The walk over elements that the functions and the reductions share. */
#include "cpu/elementwise/loops.h"

void mf_visit_runs(const mf_context *context, const mf_tensor *shape, int count,
                   const mf_tensor *const tensors[], double cycles,
                   void (*visit)(void *argument, mf_cursor *cursor, int member), void *argument) {
    mf_iteration iteration = {.rank = shape->rank, .operand_count = count};
    char *data[MF_MAX_POINTWISE_OPERANDS];
    for (int axis = 0; axis < shape->rank; axis++)
        cycles *= (double)(iteration.sizes[axis] = shape->sizes[axis]);
    for (int i = 0; i < count; i++) {
        mf_span span = {0, 0};
        (void)mf_measure(tensors[i], &span);
        mf_bind_layout(&iteration, i, tensors[i], span);
        data[i] = tensors[i]->data;
    }
    mf_simplify(&iteration, 2);
    mf_iterator iterator = {&iteration, data, 1, MF_WIDE_RUN, visit, argument};
    mf_iterate(&context->executor, mf_team_size(context, cycles), &iterator);
}
