#include "graph/operators/operators.h"

/* What the rows of one family have in common. */
#define FUNCTION(which) mf_infer_pointwise, mf_compute_function, .function = which
#define REDUCTION(which) \
    mf_infer_reduction, mf_compute_reduction, .reads = MF_READS_AXIS, .reduction = which
#define COMPOSITE(add) .view = mf_view_expand, .meaning = add

const mf_op_record mf_ops[] = {
#define ROW(op, ...) [op] = {__VA_ARGS__},
#include "graph/operators/table.h"
#undef ROW
};

/* A switch, so that an operator with no row, or with two, does not compile. */
#pragma GCC diagnostic error "-Wswitch"
#define ROW(op, name, ...) \
    case op: return name;

const char *mf_op_name(mf_op op) {
    switch (op) {
#include "graph/operators/table.h"
    }
    return NULL;
}
