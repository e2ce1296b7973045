#include "graph/sizes.h"

#include "core/memory.h"

#include <inttypes.h>
#include <string.h>

/* Enough for the sizes of two tensors. A longer product is right, but is not put in order. */
enum { MOST_FACTORS = 4 * MF_MAX_RANK };

static int64_t apply(int kind, int64_t left, int64_t right) {
    int64_t result = 0;
    if (left == MF_NO_SIZE || right == MF_NO_SIZE) return MF_NO_SIZE;
    switch (kind) {
    case MF_SIZE_ADD: return __builtin_add_overflow(left, right, &result) ? MF_NO_SIZE : result;
    case MF_SIZE_SUB: return __builtin_sub_overflow(left, right, &result) ? MF_NO_SIZE : result;
    case MF_SIZE_MUL: return __builtin_mul_overflow(left, right, &result) ? MF_NO_SIZE : result;
    case MF_SIZE_DIV:
        return right ? left / right - (left % right && (left < 0) != (right < 0)) : MF_NO_SIZE;
    case MF_SIZE_MINIMUM: return mf_min(left, right);
    case MF_SIZE_MAXIMUM: return mf_max(left, right);
    default: return left == 1 ? right : left;
    }
}

static int *find_bucket(const mf_size_table *table, const mf_term *term) {
    uint64_t hash = (uint64_t)term->kind;
    if (term->name)
        for (const char *letter = term->name; *letter; letter++)
            hash = mf_mix(hash, (uint8_t)*letter);
    else
        hash = mf_mix(mf_mix(hash, (uint64_t)term->left), (uint64_t)term->right);
    for (;; hash++) {
        int *bucket = &table->buckets[hash & (2 * (uint64_t)table->capacity - 1)];
        if (!*bucket) return bucket;
        const mf_term *known = &table->terms[*bucket - 1];
        if (term->name ? known->name && strcmp(known->name, term->name) == 0
                       : known->kind == term->kind && known->left == term->left &&
                             known->right == term->right)
            return bucket;
    }
}

static bool make_room(mf_graph *graph) {
    mf_size_table *table = &graph->sizes;
    if (table->count < table->capacity) return true;
    int capacity = table->capacity;
    if (!mf_graph_grow(graph, &table->terms, table->count, &capacity, sizeof(mf_term)))
        return false;
    int *buckets = mf_graph_allocate(graph, 2 * (int64_t)capacity, sizeof(int));
    if (!buckets) return false;
    mf_release(table->buckets);
    table->buckets = buckets;
    table->capacity = capacity;
    for (int i = 0; i < table->count; i++) *find_bucket(table, &table->terms[i]) = i + 1;
    return true;
}

static mf_size intern(mf_graph *graph, mf_term term) {
    mf_size_table *table = &graph->sizes;
    if (graph->status != MF_OK || !make_room(graph)) return 0;
    int *bucket = find_bucket(table, &term);
    if (!*bucket) {
        term.name = mf_graph_copy_name(graph, term.name);
        if (graph->status != MF_OK) return 0;
        table->terms[table->count++] = term;
        *bucket = table->count;
    }
    return -1 - *bucket;
}

static mf_size pair(mf_graph *graph, int kind, mf_size left, mf_size right) {
    return intern(graph, (mf_term){kind, left, right, NULL});
}

mf_size mf_size_symbol(mf_graph *graph, const char *name) {
    return intern(graph, (mf_term){MF_SIZE_SYMBOL, graph->sizes.count, 0, (char *)name});
}

static const mf_term *term_of(const mf_graph *graph, mf_size size, int kind) {
    const mf_term *term = size < 0 ? &graph->sizes.terms[mf_term_index(size)] : NULL;
    return term && term->kind == kind ? term : NULL;
}

/* A product or a broadcast: one number, and terms from the oldest. */
typedef struct factors {
    int kind, count;
    int64_t number;
    mf_size terms[MOST_FACTORS];
} factors;

static bool add_factor(factors *list, mf_size size) {
    if (size >= 0) {
        list->number = apply(list->kind, list->number, size);
        return list->number >= 0;
    }
    int place = 0;
    while (place < list->count && list->terms[place] > size) place++;
    if (list->kind == MF_SIZE_BROADCAST && place < list->count && list->terms[place] == size)
        return true;
    if (list->count == MOST_FACTORS) return false;
    memmove(&list->terms[place + 1], &list->terms[place],
            (size_t)(list->count++ - place) * sizeof size);
    list->terms[place] = size;
    return true;
}

static bool add_factors(const mf_graph *graph, factors *list, mf_size size) {
    for (const mf_term *term; (term = term_of(graph, size, list->kind)); size = term->left)
        if (!add_factor(list, term->right)) return false;
    return add_factor(list, size);
}

static mf_size join(mf_graph *graph, const factors *list) {
    mf_size size = list->number;
    if (size == 0 || (size != 1 && list->kind == MF_SIZE_BROADCAST)) return size;
    for (int i = 0; i < list->count; i++)
        size = size == 1 ? list->terms[i] : pair(graph, list->kind, size, list->terms[i]);
    return size;
}

/* Cancels the divisor, if each of its factors is one of the dividend's. */
static mf_size divide(mf_graph *graph, mf_size left, mf_size right) {
    factors above = {.kind = MF_SIZE_MUL, .number = 1};
    factors below = above;
    bool exact = add_factors(graph, &above, left) && add_factors(graph, &below, right) &&
                 below.number && above.number % below.number == 0;
    int kept = 0;
    int cancelled = 0;
    for (int i = 0; i < above.count; i++) {
        if (cancelled < below.count && above.terms[i] == below.terms[cancelled])
            cancelled++;
        else
            above.terms[kept++] = above.terms[i];
    }
    if (!exact || cancelled < below.count) return pair(graph, MF_SIZE_DIV, left, right);
    above.count = kept;
    above.number /= below.number;
    return join(graph, &above);
}

static mf_size subtract(mf_graph *graph, mf_size left, mf_size right) {
    const mf_term *sum = term_of(graph, left, MF_SIZE_ADD);
    if (left == right || right == 0) return right ? 0 : left;
    if (sum && (sum->left == right || sum->right == right))
        return sum->left == right ? sum->right : sum->left;
    return pair(graph, MF_SIZE_SUB, left, right);
}

mf_size mf_combine(mf_graph *graph, int kind, mf_size left, mf_size right) {
    if (left >= 0 && right >= 0 && apply(kind, left, right) >= 0) return apply(kind, left, right);
    if (kind == MF_SIZE_DIV) return divide(graph, left, right);
    if (kind == MF_SIZE_SUB) return subtract(graph, left, right);
    if (kind == MF_SIZE_MUL || kind == MF_SIZE_BROADCAST) {
        factors list = {.kind = kind, .number = 1};
        if (add_factors(graph, &list, left) && add_factors(graph, &list, right))
            return join(graph, &list);
    }
    if (kind == MF_SIZE_ADD && (!left || !right)) return left + right;
    if (kind != MF_SIZE_ADD && kind != MF_SIZE_MUL && left == right) return left;
    return pair(graph, kind, mf_min(left, right), mf_max(left, right));
}

mf_size mf_size_product(mf_graph *graph, int count, const mf_size *sizes) {
    mf_size product = 1;
    for (int i = 0; i < count; i++) product = mf_combine(graph, MF_SIZE_MUL, product, sizes[i]);
    return product;
}

void mf_evaluate_sizes(const mf_size_table *table, int64_t *values) {
    for (int i = 0; i < table->count; i++) {
        const mf_term *term = &table->terms[i];
        if (term->kind != MF_SIZE_SYMBOL)
            values[i] = apply(term->kind, mf_size_value(values, term->left),
                              mf_size_value(values, term->right));
    }
}

bool mf_relation_holds(mf_relation relation, int64_t left, int64_t right) {
    if (left < 0 || right < 0) return false;
    return left == right || (relation == MF_AT_MOST && left < right) ||
           (mf_lets_left_be_one(relation) && left == 1) ||
           (relation == MF_BROADCASTS_WITH && right == 1);
}

// NOLINTNEXTLINE(misc-no-recursion): at most `depth` deep
static void write_term(mf_text *text, const mf_size_table *table, mf_size size, int outer,
                       int depth) {
    static const char *const spellings[][2] = {
        [MF_SIZE_ADD] = {"(", "+"},         [MF_SIZE_SUB] = {"(", "-"},
        [MF_SIZE_MUL] = {"(", "*"},         [MF_SIZE_DIV] = {"(", "/"},
        [MF_SIZE_MINIMUM] = {"min(", ", "}, [MF_SIZE_MAXIMUM] = {"max(", ", "},
        [MF_SIZE_BROADCAST] = {"(", "|"},
    };
    if (size >= 0) {
        mf_write(text, "%" PRId64, size);
        return;
    }
    const mf_term *term = &table->terms[mf_term_index(size)];
    if (term->name) {
        mf_write_name(text, term->name);
    } else if (term->kind == MF_SIZE_SYMBOL || !depth) {
        mf_write(text, "s%d", mf_term_index(size));
    } else {
        const char *const *spelling = spellings[term->kind];
        bool bare =
            *spelling[0] == '(' &&
            (!outer || (outer == term->kind && outer != MF_SIZE_SUB && outer != MF_SIZE_DIV));
        mf_write(text, "%s", bare ? "" : spelling[0]);
        write_term(text, table, term->left, term->kind, depth - 1);
        mf_write(text, "%s", spelling[1]);
        write_term(text, table, term->right, term->kind, depth - 1);
        mf_write(text, "%s", bare ? "" : ")");
    }
}

void mf_write_size(mf_text *text, const mf_size_table *table, mf_size size) {
    write_term(text, table, size, 0, 6);
}

void mf_write_shape(mf_text *text, const mf_size_table *table, int rank, const mf_size *sizes) {
    mf_write(text, "(");
    for (int axis = 0; axis < rank; axis++) {
        mf_write(text, "%s", axis ? ", " : "");
        mf_write_size(text, table, sizes[axis]);
    }
    mf_write(text, ")");
}

static void write_value(mf_text *text, const mf_size_table *table, mf_size size,
                        const int64_t *values) {
    mf_write_size(text, table, size);
    if (size >= 0) return;
    int64_t value = mf_size_value(values, size);
    if (value == MF_NO_SIZE)
        mf_write(text, " (which has no value)");
    else
        mf_write(text, " = %" PRId64, value);
}

void mf_write_failure(mf_text *text, const mf_size_table *table, const mf_size_check *check,
                      const int64_t *values) {
    static const char *const faults[] = {[MF_EQUALS] = "do not match",
                                         [MF_AT_MOST] = "are out of order",
                                         [MF_STRETCHES_TO] = "do not broadcast",
                                         [MF_BROADCASTS_WITH] = "do not broadcast"};
    mf_write(text, "the %s ", check->what);
    write_value(text, table, check->left, values);
    mf_write(text, " and ");
    write_value(text, table, check->right, values);
    mf_write(text, " %s", faults[check->relation]);
}

void mf_copy_sizes(mf_graph *graph, const mf_size_table *from) {
    mf_size_table *table = &graph->sizes;
    for (int i = 0; i < from->count; i++) intern(graph, from->terms[i]);
    table->checks = mf_graph_allocate(graph, from->check_count, sizeof(mf_size_check));
    if (!table->checks) return;
    table->check_count = table->check_capacity = from->check_count;
    for (int i = 0; i < from->check_count; i++) table->checks[i] = from->checks[i];
}

void mf_free_sizes(mf_size_table *table) {
    for (int i = 0; i < table->count; i++) mf_release(table->terms[i].name);
    mf_release(table->terms);
    mf_release(table->buckets);
    mf_release(table->checks);
}
