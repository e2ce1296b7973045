#include "operators.h"

#include <stdlib.h>
#include <string.h>

static mf_status linear(const mf_context *context, mf_tensor *out, const mf_tensor *input,
                        const mf_tensor *weight) {
    return mf_linear(context, out, input, weight, NULL);
}

static mf_status product(const mf_context *context, mf_tensor *out, const mf_tensor *a,
                         const mf_tensor *b) {
    return mf_product(context, out, a, b, NULL);
}

const operator_entry operators[OPERATOR_COUNT] = {
    {"product", product, NULL, "a", "b", {3, {2, 3, 4}}, {2, {4, 5}}, {3, {2, 3, 5}}},
    {"matmul", mf_matmul, NULL, "input", "other", {2, {3, 4}}, {3, {2, 4, 5}}, {3, {2, 3, 5}}},
    {"mm", mf_mm, NULL, "input", "mat2", {2, {3, 4}}, {2, {4, 5}}, {2, {3, 5}}},
    {"bmm", mf_bmm, NULL, "input", "mat2", {3, {2, 3, 4}}, {3, {2, 4, 5}}, {3, {2, 3, 5}}},
    {"mv", mf_mv, NULL, "input", "vec", {2, {3, 4}}, {1, {4}}, {1, {3}}},
    {"dot", mf_dot, NULL, "input", "tensor", {1, {4}}, {1, {4}}, {0, {0}}},
    {"vdot", mf_vdot, NULL, "input", "other", {1, {4}}, {1, {4}}, {0, {0}}},
    {"linear", linear, NULL, "input", "weight", {3, {2, 3, 4}}, {2, {5, 4}}, {3, {2, 3, 5}}},
    {"addmm", NULL, mf_addmm, "mat1", "mat2", {2, {3, 4}}, {2, {4, 5}}, {2, {3, 5}}},
    {"baddbmm",
     NULL,
     mf_baddbmm,
     "batch1",
     "batch2",
     {3, {2, 3, 4}},
     {3, {2, 4, 5}},
     {3, {2, 3, 5}}},
    {"addbmm", NULL, mf_addbmm, "batch1", "batch2", {3, {2, 3, 4}}, {3, {2, 4, 5}}, {2, {3, 5}}},
    {"addmv", NULL, mf_addmv, "mat", "vec", {2, {3, 4}}, {1, {4}}, {1, {3}}},
};

const operator_entry *operator_named(const char *name) {
    for (int i = 0; i < OPERATOR_COUNT; i++)
        if (strcmp(operators[i].name, name) == 0) return &operators[i];
    abort();
}

const char *argument_name(const operator_entry *entry, int argument) {
    const char *names[] = {entry->a_name, entry->b_name, entry->adding ? "input" : NULL, "out"};
    return names[argument];
}

void draw_arguments(const operator_entry *entry, mf_dtype dtype,
                    mf_tensor arguments[ARGUMENT_COUNT]) {
    const shape *shapes[] = {&entry->a, &entry->b, &entry->out, &entry->out};
    for (int i = 0; i < ARGUMENT_COUNT; i++)
        arguments[i] = random_dense(dtype, shapes[i]->rank, shapes[i]->sizes);
}

mf_status call_without(const operator_entry *entry, const mf_context *context,
                       mf_tensor arguments[ARGUMENT_COUNT], const mf_addmm_options *options,
                       int omitted) {
    mf_tensor *given[ARGUMENT_COUNT];
    for (int i = 0; i < ARGUMENT_COUNT; i++) given[i] = i == omitted ? NULL : &arguments[i];
    if (entry->plain)
        return entry->plain(context, given[ARGUMENT_OUT], given[ARGUMENT_A], given[ARGUMENT_B]);
    return entry->adding(context, given[ARGUMENT_OUT], given[ARGUMENT_ADDEND], given[ARGUMENT_A],
                         given[ARGUMENT_B], options);
}
