/* Sizes that are known only in a run, as terms over the inputs' sizes. Each term is stored once,
 * and products and broadcasts in one order, so sizes that are plainly equal have one handle. */
#pragma once

#include "graph/graph.h"
#include "graph/text.h"

/* The kinds of term beside those of mf_size_op. */
enum { MF_SIZE_SYMBOL = 0, MF_SIZE_BROADCAST = MF_SIZE_MAXIMUM + 1 };

/* The value of a term that overflows, divides by 0, or has a symbol that no input gives. */
#define MF_NO_SIZE INT64_MIN

static inline int mf_term_index(mf_size size) { return (int)(-2 - size); }

static inline bool mf_is_size(const mf_size_table *table, mf_size size) {
    return size >= 0 || (size <= -2 && size > -2 - (int64_t)table->count);
}

/* `values` has one for each term, and may be NULL for a size that is a number. */
static inline int64_t mf_size_value(const int64_t *values, mf_size size) {
    return size >= 0 ? size : values ? values[mf_term_index(size)] : MF_NO_SIZE;
}

static inline bool mf_lets_left_be_one(mf_relation relation) {
    return relation == MF_STRETCHES_TO || relation == MF_BROADCASTS_WITH;
}

/* If these two fail, they leave the cause in the graph's status and return 0. A symbol with no name
 * is a new one. */
mf_size mf_size_symbol(mf_graph *graph, const char *name);
mf_size mf_combine(mf_graph *graph, int kind, mf_size left, mf_size right);

mf_size mf_size_product(mf_graph *graph, int count, const mf_size *sizes);

/* Fills in the values of all the terms but the symbols, which have theirs. */
void mf_evaluate_sizes(const mf_size_table *table, int64_t *values);

bool mf_relation_holds(mf_relation relation, int64_t left, int64_t right);

/* Says how a check fails, if its sizes have these values. */
void mf_write_failure(mf_text *text, const mf_size_table *table, const mf_size_check *check,
                      const int64_t *values);

void mf_write_size(mf_text *text, const mf_size_table *table, mf_size size);
void mf_write_shape(mf_text *text, const mf_size_table *table, int rank, const mf_size *sizes);

void mf_copy_sizes(mf_graph *graph, const mf_size_table *from);
void mf_free_sizes(mf_size_table *table);
