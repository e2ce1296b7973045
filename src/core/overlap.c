#include "core/overlap.h"

/* The question is a knapsack problem, so the search is cut off, after about a millisecond. Only
 * strides made by hand can need that many tries: slices and transposes need one for each axis. */
enum { MOST_TRIES = 100000 };

typedef struct axis {
    int64_t last;   /* the highest index */
    int64_t stride; /* positive */
    int64_t reach;  /* of all the axes with smaller strides */
} axis;

typedef struct search {
    axis axes[MF_MAX_RANK]; /* by rising stride */
    int64_t tries;
} search;

/* Whether moves along the first `count` axes can cancel `offset`. Also true once out of tries. */
// NOLINTNEXTLINE(misc-no-recursion): at most MF_MAX_RANK deep
static bool can_cancel(search *state, int count, int64_t offset, bool moved) {
    if (count == 0) return moved;
    const axis *widest = &state->axes[count - 1];
    int64_t distance = mf_abs(offset);
    int64_t most = mf_min((distance + widest->reach) / widest->stride, widest->last);
    int64_t least = distance > widest->reach
                        ? mf_divide_up(distance - widest->reach, widest->stride)
                        : -mf_min((widest->reach - distance) / widest->stride, widest->last);
    for (int64_t steps = least; steps <= most; steps++)
        if (++state->tries > MOST_TRIES ||
            can_cancel(state, count - 1, distance - steps * widest->stride, moved || steps != 0))
            return true;
    return false;
}

mf_status mf_check_any_layout_distinct(const char *function, const char *name,
                                       const mf_tensor *tensor) {
    search state = {.tries = 0};
    int count = 0;
    for (int i = 0; i < tensor->rank; i++) {
        if (tensor->sizes[i] == 0) return MF_OK;
        if (tensor->sizes[i] == 1) continue;
        axis next = {.last = tensor->sizes[i] - 1, .stride = mf_abs(tensor->strides[i])};
        int place = count++;
        for (; place > 0 && state.axes[place - 1].stride > next.stride; place--)
            state.axes[place] = state.axes[place - 1];
        state.axes[place] = next;
    }
    for (int i = 1; i < count; i++) {
        const axis *inner = &state.axes[i - 1];
        state.axes[i].reach = inner->reach + inner->last * inner->stride;
    }
    if (count == 0 || (state.axes[0].stride != 0 && !can_cancel(&state, count, 0, false)))
        return MF_OK;
    return MF_FAIL(MF_ERROR_OVERLAP, function,
                   "%s has shape %s and strides %s, so its elements %s each other", name,
                   mf_format_shape(tensor).text, mf_format_list(tensor->rank, tensor->strides).text,
                   state.tries > MOST_TRIES ? "may overlap" : "overlap");
}
