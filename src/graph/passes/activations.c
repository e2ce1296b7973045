/* Recognises GELU and SiLU that are spelled out in pieces.
 *
 * Each is x times a gate, and the gate is a line in erf, tanh or sigmoid of a polynomial in x. The
 * pieces are read as polynomials, so it does not matter how their factors are grouped. */
#include "graph/passes/passes.h"

#include <math.h>

enum { TERMS = 4, MOST_DEPTH = 7 };

/* Models write the constants with as few as 7 digits, or round them to f32. */
static const double f32_tolerance = 2e-7;
static const double f64_tolerance = 1e-15;

typedef struct polynomial {
    double terms[TERMS];
} polynomial;

static bool multiply(polynomial *product, polynomial by) {
    polynomial first = *product;
    *product = (polynomial){{0}};
    for (int i = 0; i < TERMS; i++) {
        for (int j = 0; j < TERMS; j++) {
            if (i + j < TERMS)
                product->terms[i + j] += first.terms[i] * by.terms[j];
            else if (first.terms[i] != 0 && by.terms[j] != 0)
                return false;
        }
    }
    return true;
}

static bool is_arithmetic(const mf_node *node) {
    return node->op == MF_OP_ADD || node->op == MF_OP_SUB || node->op == MF_OP_MUL ||
           node->op == MF_OP_DIV || node->op == MF_OP_POW;
}

/* Reads a node as a polynomial in x, of degree 3 at most. */
// NOLINTNEXTLINE(misc-no-recursion): at most MOST_DEPTH deep
static bool read_polynomial(const mf_node *node, const mf_node *x, int depth, polynomial *result) {
    *result = (polynomial){{0, node == x}};
    if (node == x) return true;
    if (mf_match_number(node, &result->terms[0])) return isfinite(result->terms[0]);
    polynomial right;
    if (!depth || !is_arithmetic(node) || node->dtype != x->dtype ||
        !read_polynomial(node->inputs[0], x, depth - 1, result) ||
        !read_polynomial(node->inputs[1], x, depth - 1, &right))
        return false;
    if (node->op == MF_OP_ADD || node->op == MF_OP_SUB) {
        for (int i = 0; i < TERMS; i++)
            result->terms[i] += node->op == MF_OP_ADD ? right.terms[i] : -right.terms[i];
        return true;
    }
    if (node->op == MF_OP_MUL) return multiply(result, right);
    double number = 0;
    if (!mf_match_number(node->inputs[1], &number)) return false;
    if (node->op == MF_OP_DIV) return multiply(result, (polynomial){{1 / number}});
    polynomial base = *result;
    return (number == 2 || number == 3) && multiply(result, base) &&
           (number == 2 || multiply(result, base));
}

/* The first node behind some arithmetic with numbers. */
static mf_node *behind_numbers(mf_node *node) {
    for (int depth = 0; depth < MOST_DEPTH && is_arithmetic(node); depth++) {
        int side = mf_is_single(node->inputs[0]);
        if (!side && !mf_is_single(node->inputs[1])) break;
        node = node->inputs[side];
    }
    return node;
}

static bool is_near(double value, double wanted, mf_dtype dtype) {
    return fabs(value - wanted) <= (dtype == MF_F64 ? f64_tolerance : f32_tolerance) * fabs(wanted);
}

static mf_node *add_swish(mf_graph *graph, mf_node *x, double slope) {
    if (!mf_is_normal_in_f32(slope)) return NULL;
    if (slope == 1) return mf_add_activation(graph, x, MF_SILU, NULL);
    return mf_add_activation(graph, x, MF_SWISH, (mf_scalar[2]){mf_real(slope)});
}

/* The activation of x whose gate is made of f, which is a function of a polynomial in x. */
static mf_node *add_gated(mf_graph *graph, mf_node *x, const mf_node *f) {
    bool is_tanh = mf_is_activation(f, MF_TANH);
    polynomial inside;
    if (!read_polynomial(f->inputs[0], x, MOST_DEPTH, &inside) || inside.terms[0] != 0 ||
        inside.terms[2] != 0 || (!is_tanh && inside.terms[3] != 0))
        return NULL;
    double linear = inside.terms[1];
    if (f->op == MF_OP_EXP) return add_swish(graph, x, -linear);
    if (mf_is_activation(f, MF_SIGMOID)) return add_swish(graph, x, linear);
    if (!is_near(linear, is_tanh ? sqrt(2 / M_PI) : M_SQRT1_2, x->dtype) ||
        (is_tanh && !is_near(inside.terms[3], 0.044715 * linear, x->dtype)))
        return NULL;
    return mf_add_activation(graph, x, is_tanh ? MF_GELU_TANH : MF_GELU, NULL);
}

/* How many times an activation's own gate this line in f is, or 0 if it is no gate. */
static double height_of(const mf_node *f, const polynomial *line, bool divides) {
    double offset = line->terms[0];
    double slope = line->terms[1];
    if (line->terms[2] != 0 || line->terms[3] != 0 || !mf_is_power_of_two(slope)) return 0;
    if (mf_is_activation(f, MF_SIGMOID)) return !divides && offset == 0 ? slope : 0;
    if (offset != slope) return 0;
    if (divides) return f->op == MF_OP_EXP ? 1 / slope : 0;
    return f->op == MF_OP_ERF || mf_is_activation(f, MF_TANH) ? 2 * slope : 0;
}

/* Where the gate is fully open the pieces are exact, so factors join only if that stays so. */
static mf_node *recognise_pair(mf_graph *graph, mf_node *scaled, mf_node *gate, bool divides) {
    mf_node *f = behind_numbers(gate);
    polynomial line;
    if (f->input_count != 1 || f->dtype != scaled->dtype ||
        !read_polynomial(gate, f, MOST_DEPTH, &line))
        return NULL;
    double factor = height_of(f, &line, divides);
    double own = 1;
    for (int depth = 0; scaled && depth < MOST_DEPTH && mf_join_factors(&factor, own); depth++) {
        mf_node *gated = add_gated(graph, scaled, f);
        if (gated) return mf_add_scale(graph, gated, factor);
        scaled = mf_match_scale(scaled, &own);
    }
    return NULL;
}

mf_node *mf_recognise_activations(mf_rewriter *rewriter, mf_node *node) {
    if ((node->op != MF_OP_MUL && node->op != MF_OP_DIV) || !mf_is_plain_float(node->dtype))
        return NULL;
    mf_node *found =
        recognise_pair(rewriter->graph, node->inputs[0], node->inputs[1], node->op == MF_OP_DIV);
    return found || node->op == MF_OP_DIV
               ? found
               : recognise_pair(rewriter->graph, node->inputs[1], node->inputs[0], false);
}
