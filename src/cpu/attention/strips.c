#include "cpu/attention/strips.h"

#include "cpu/attention/partials.h"
#include "cpu/elementwise/convert.h"
#include "cpu/product/walker.h"
#include "cpu/weights/panels.h"

#include <float.h>
#include <math.h>
#include <string.h>

enum { FLOAT_BYTES = sizeof(float) };

/* A few rows take the values in runs of this size, and fetch one run ahead. From memory on Zen 3,
 * runs of 32 KiB are up to 30% slower. The size changes the sums. */
enum { VALUE_RUN_BYTES = 8192 };

_Static_assert((int)MF_STRIP_ROWS <= (int)MF_MAX_SCORE_ROWS, "a strip's softmax is one call");

/* What a thread keeps of a strip, beside its partials. The scaled queries follow. */
typedef struct strip_state {
    _Alignas(MF_CACHE_LINE) bool has_queries;
    uint32_t overflowed; /* a bit for each row whose sums were not finite in the first pass */
} strip_state;

typedef enum pass_kind {
    ALL_KEYS,
    ALL_KEYS_AGAIN, /* the second pass, for rows whose sums overflowed */
    SOME_SEGMENTS,  /* which stay in their slots */
} pass_kind;

/* What the tiles fetch into the cache as they go, the most urgent first. */
enum { FETCH_OUT, FETCH_QUERY, FETCH_KEY, FETCH_VALUE, FETCH_COUNT };

typedef struct attender {
    const mf_attention_plan *plan;
    const mf_family *family;
    mf_matrix key, value;
    char *scratch;
    mf_key_range block;
    mf_matrix block_values; /* as f32; no data until the block's keys are in panels */
    mf_prefetch fetches[FETCH_COUNT];
    mf_walk walk;
    mf_last_cover score_tiles, value_tiles;
    bool again;
} attender;

static int64_t value_run(const mf_attention_plan *plan) {
    return mf_divide_up(VALUE_RUN_BYTES, plan->areas.sum_row);
}

int64_t mf_partial_bytes(const mf_attention_plan *plan, int64_t rows) {
    return (int64_t)sizeof(mf_partial) + rows * mf_sum_row(plan->width);
}

void mf_lay_out_attention(mf_attention_plan *plan, int64_t strips, int64_t rows, int64_t slots) {
    mf_attention_scratch *areas = &plan->areas;
    int64_t block = mf_min(plan->keys, MF_KEY_BLOCK);
    int64_t block_bytes = mf_round_up(block * FLOAT_BYTES, MF_MAX_TILE_BYTES);
    areas->query_row = mf_round_up(plan->depth * FLOAT_BYTES, MF_CACHE_LINE);
    areas->sum_row = mf_sum_row(plan->width);
    areas->score_row = block_bytes + MF_CACHE_LINE; /* which spreads the rows over the sets of L1 */
    areas->strip_bytes = (int64_t)sizeof(strip_state) + rows * areas->query_row;
    areas->partial_bytes = mf_partial_bytes(plan, rows);
    areas->values = plan->few_rows ? 0 : block_bytes * plan->depth;
    areas->scores = areas->values + (plan->few_rows ? value_run(plan) : block) * areas->sum_row;
    areas->mask = areas->scores + rows * areas->score_row;
    areas->strips = areas->mask + rows * areas->score_row;
    areas->partials = areas->strips + strips * areas->strip_bytes;
    areas->end = areas->partials + slots * strips * areas->partial_bytes;
}

static mf_matrix floats_at(char *data, int64_t row) {
    return (mf_matrix){data, row, FLOAT_BYTES, MF_F32, 0};
}

static mf_matrix queries_of(const attender *at, strip_state *state) {
    return floats_at((char *)(state + 1), at->plan->areas.query_row);
}

static mf_matrix scores_of(const attender *at) {
    return floats_at(at->scratch + at->plan->areas.scores, at->plan->areas.score_row);
}

static strip_state *state_of(const mf_attention_plan *plan, char *scratch, int64_t strip) {
    return (strip_state *)(scratch + plan->areas.strips + strip * plan->areas.strip_bytes);
}

/* A strip's partial for the segment that has this key. */
static mf_partial *partial_of(const mf_attention_plan *plan, const mf_slots *slots, int64_t strip,
                              int64_t key) {
    int64_t slot = key < MF_KEY_SEGMENT ? 0 : 1 + (key / MF_KEY_SEGMENT - 1) % slots->spare;
    return (mf_partial *)(slots->data + slot * slots->bytes + strip * plan->areas.partial_bytes);
}

static void scale_all(const mf_attention_plan *plan, const mf_matrix *to, const mf_matrix *from,
                      float factor, int64_t rows, int64_t columns) {
    plan->set->stages[MF_F32](&(mf_stage){.kind = MF_STAGE_SCALE, .factor.real = factor}, to, from,
                              from, rows, columns);
}

static void scale_rows(const mf_attention_plan *plan, const mf_matrix *to, const mf_matrix *from,
                       float factors[], int64_t rows, int64_t columns) {
    static const mf_stage multiply = {.kind = MF_STAGE_MULTIPLY, .operand = 1};
    plan->set->stages[MF_F32](&multiply, to, from,
                              &(mf_matrix){(char *)factors, FLOAT_BYTES, 0, MF_F32, 0}, rows,
                              columns);
}

/* Has the tiles to come fetch some rows, a line in each of their rounds. */
static void fetch(attender *at, int which, mf_matrix from, int64_t rows, int64_t columns) {
    if (at->plan->few_rows || from.column != mf_types[from.dtype].size) return;
    int64_t bytes = columns * from.column;
    if (from.row == bytes) {
        bytes *= rows;
        rows = 1;
    }
    uintptr_t start = (uintptr_t)from.data;
    int64_t lines = (bytes + (int64_t)(start % MF_CACHE_LINE) + MF_CACHE_LINE - 1) / MF_CACHE_LINE;
    at->fetches[which] =
        (mf_prefetch){start, start, MF_CACHE_LINE, from.row, lines, lines, lines ? rows : 0};
}

/* Values as f32 in contiguous rows: copied, unless they are like that and `may_stay`. */
static mf_matrix read_values(const attender *at, int64_t first, int64_t count, bool may_stay) {
    const mf_attention_plan *plan = at->plan;
    mf_matrix values = mf_matrix_at(at->value, first, 0);
    mf_matrix copy = floats_at(at->scratch + plan->areas.values, plan->areas.sum_row);
    if (may_stay) return mf_read_into(plan->set, copy, &values, count, plan->width);
    mf_convert(plan->set, &copy, &values, count, plan->width);
    return copy;
}

/* Transposes the keys into panels. Values are read many times, so they must be compact. */
static void pack_block(attender *at) {
    const mf_attention_plan *plan = at->plan;
    int64_t count = at->block.end - at->block.begin;
    mf_matrix keys = mf_transposed(mf_matrix_at(at->key, at->block.begin, 0));
    mf_pack_panels(plan->set, at->family, at->scratch,
                   at->family->panel * plan->depth * FLOAT_BYTES, &keys, plan->depth, count);
    bool compact =
        at->value.row == plan->areas.sum_row && mf_is_address(at->value.data, MF_CACHE_LINE);
    at->block_values = read_values(at, at->block.begin, count, compact);
}

static void find_scores(attender *at, mf_matrix queries, int64_t rows, mf_key_range keys,
                        mf_matrix scores) {
    int64_t depth = at->plan->depth;
    if (at->plan->few_rows) {
        mf_matrix key = mf_transposed(mf_matrix_at(at->key, keys.begin, 0));
        at->family->dots(&queries, &key, &scores, rows, keys.end - keys.begin, depth);
        return;
    }
    /* Whole vectors are quicker, and the softmax ignores what is past the end. */
    mf_tiling tiling = {.rows = rows,
                        .columns =
                            (keys.end - keys.begin + at->family->lanes - 1) & -at->family->lanes,
                        .depth = depth,
                        .a_row = queries.row,
                        .a_step = FLOAT_BYTES,
                        .b_step = (int64_t)at->family->panel * FLOAT_BYTES,
                        .c_row = scores.row,
                        .b_column = depth * FLOAT_BYTES,
                        .panels = true};
    at->walk.total.data = NULL;
    mf_walk_tiles(mf_cover_again(&at->score_tiles, at->family, &tiling), queries.data,
                  at->scratch + (keys.begin - at->block.begin) * tiling.b_column, scores.data,
                  &at->walk);
}

static void prefetch_values(const attender *at, int64_t first, int64_t end) {
    if (at->value.column != mf_types[at->value.dtype].size) return;
    int64_t bytes = at->plan->width * at->value.column;
    for (int64_t r = first; r < end; r++)
        for (int64_t offset = 0; offset < bytes; offset += MF_CACHE_LINE)
            __builtin_prefetch(at->value.data + r * at->value.row + offset, 0, 2);
}

/* The weights are where the scores were. Inlined, this makes decoding 1% slower on Zen 5. */
static MF_NOINLINE void add_values(attender *at, int64_t rows, mf_key_range keys,
                                   mf_partial *partial) {
    const mf_attention_plan *plan = at->plan;
    mf_matrix weights = scores_of(at);
    mf_matrix sums = mf_sums_of(partial, plan->width);
    int64_t run = plan->few_rows ? value_run(plan) : MF_KEY_BLOCK;
    for (int64_t first = keys.begin; first < keys.end; first += run) {
        int64_t count = mf_min(run, keys.end - first);
        if (plan->few_rows) prefetch_values(at, first + run, mf_min(first + 2 * run, keys.end));
        mf_matrix values = plan->few_rows
                               ? read_values(at, first, count, true)
                               : mf_matrix_at(at->block_values, first - at->block.begin, 0);
        mf_tiling tiling = {rows,
                            plan->width,
                            count,
                            .a_row = weights.row,
                            .a_step = FLOAT_BYTES,
                            .b_step = values.row,
                            .c_row = sums.row,
                            .b_column = FLOAT_BYTES};
        at->walk.total = partial->started ? sums : (mf_matrix){0};
        mf_walk_tiles(mf_cover_again(&at->value_tiles, at->family, &tiling),
                      mf_matrix_at(weights, 0, first - keys.begin).data, values.data, sums.data,
                      &at->walk);
        partial->started = true;
    }
}

/* The strip's mask from the block's first key on, as contiguous rows of u8 or f32. */
static mf_matrix read_mask(const attender *at, const mf_strip *strip) {
    mf_matrix mask = mf_matrix_at(strip->mask, 0, at->block.begin);
    if (!mask.dtype) return mask;
    const mf_attention_scratch *areas = &at->plan->areas;
    mf_matrix copy = mf_dense_matrix(at->scratch + areas->mask, mask.row ? areas->score_row : 0,
                                     mask.dtype == MF_U8 ? MF_U8 : MF_F32);
    return mf_read_into(at->plan->set, copy, &mask, strip->rows, at->block.end - at->block.begin);
}

static bool are_zeros(const char *bytes, int count) {
    uint64_t bits = 0;
    for (int i = 0; i < count; i += (int)sizeof bits) {
        uint64_t word = 0;
        memcpy(&word, bytes + i, sizeof word);
        bits |= word;
    }
    return !bits;
}

/* Narrows the first `count` keys of a boolean mask to those between the first and the last that any
 * row keeps. Each row is searched only outside what the others keep. */
static mf_key_range find_kept(const mf_matrix *mask, int64_t rows, int64_t count) {
    enum { LEAP = 32, HOP = 8 };
    mf_key_range kept = {count, 0};
    for (int64_t r = mask->row ? rows - 1 : 0; r >= 0; r--) {
        const char *row = mask->data + r * mask->row;
        int64_t end = count;
        while (end - LEAP >= kept.end && are_zeros(row + end - LEAP, LEAP)) end -= LEAP;
        while (end > kept.end && end >= HOP && are_zeros(row + end - HOP, HOP)) end -= HOP;
        while (end > kept.end && !row[end - 1]) end--;
        kept.end = mf_max(kept.end, end);
        int64_t limit = mf_min(kept.begin, end);
        int64_t begin = 0;
        while (begin + HOP <= limit && are_zeros(row + begin, HOP)) begin += HOP;
        if (end) kept.begin = begin;
        if (kept.begin == 0 && kept.end == count) break;
    }
    return kept;
}

static int64_t last_sees(const mf_attention_plan *plan, const mf_strip *strip) {
    return mf_min(strip->first_sees + (strip->rows - 1) * plan->sees_more, plan->keys);
}

/* A scale that shrinks goes on the queries, and one that grows on the scores. So neither overflows
 * unless the scaled scores do. */
static bool scales_scores(const mf_attention_plan *plan) { return fabsf(plan->scale) > 1; }

static void scale_queries(const attender *at, const mf_strip *strip, strip_state *state) {
    const mf_attention_plan *plan = at->plan;
    mf_matrix queries = queries_of(at, state);
    mf_matrix given = mf_read_into(plan->set, queries, &strip->query, strip->rows, plan->depth);
    if (plan->depth)
        scale_all(plan, &queries, &given, scales_scores(plan) ? 1 : plan->scale, strip->rows,
                  plan->depth);
    state->has_queries = true;
}

static void start_softmax(mf_softmax_state *running) {
    for (int r = 0; r < MF_MAX_SCORE_ROWS; r++) {
        running->largest[r] = -FLT_MAX; /* not -inf, whose difference from itself is NaN */
        running->totals[r] = 0;
    }
}

/* The weights are up to 1 each until the end, so the sums of huge values can overflow where their
 * mean does not. Such a row is done again, with its weights scaled down by this power of two. */
static float headroom(const mf_attention_plan *plan, const strip_state *state, int64_t row) {
    return state->overflowed >> row & 1 ? ldexpf(1, -2 - ilogbf((float)plan->keys)) : 1;
}

static void attend_to_block(attender *at, const mf_strip *strip, strip_state *state,
                            mf_partial *partial) {
    const mf_attention_plan *plan = at->plan;
    mf_key_range keys = {at->block.begin, mf_min(at->block.end, last_sees(plan, strip))};
    if (keys.end <= keys.begin) return;
    mf_matrix mask = read_mask(at, strip);
    if (mask.dtype == MF_U8) {
        mf_key_range kept = find_kept(&mask, strip->rows, keys.end - keys.begin);
        if (!kept.end) return;
        kept.begin &= -at->family->panel;
        mask.data += kept.begin;
        keys = (mf_key_range){keys.begin + kept.begin, keys.begin + kept.end};
    }
    if (!plan->few_rows && !at->block_values.data) pack_block(at);
    if (!state->has_queries) scale_queries(at, strip, state);
    if (!partial->started) start_softmax(&partial->running);

    mf_matrix scores = scores_of(at);
    find_scores(at, queries_of(at, state), strip->rows, keys, scores);
    if (scales_scores(plan))
        scale_all(plan, &scores, &scores, plan->scale, strip->rows, keys.end - keys.begin);
    plan->set->online_softmax(&(mf_score_block){.scores = (float *)scores.data,
                                                .score_row = scores.row / FLOAT_BYTES,
                                                .rows = strip->rows,
                                                .columns = keys.end - keys.begin,
                                                .first_sees = strip->first_sees - keys.begin,
                                                .sees_more = plan->sees_more,
                                                .mask = mask,
                                                .mask_columns = at->block.end - keys.begin,
                                                .running = &partial->running});
    if (at->again) {
        float factors[MF_STRIP_ROWS];
        for (int64_t r = 0; r < strip->rows; r++) factors[r] = headroom(plan, state, r);
        scale_rows(plan, &scores, &scores, factors, strip->rows, keys.end - keys.begin);
    }
    mf_matrix sums = mf_sums_of(partial, plan->width);
    if (partial->started)
        scale_rows(plan, &sums, &sums, partial->running.factors, strip->rows, plan->width);
    add_values(at, strip->rows, keys, partial);
}

/* In integers, so that it is vectorised and raises no flag. Only the largest exponent carries. */
static bool are_finite(const char *floats, int64_t count) {
    uint32_t carries = 0;
    for (int64_t j = 0; j < count; j++) {
        uint32_t bits = 0;
        memcpy(&bits, floats + j * FLOAT_BYTES, sizeof bits);
        carries |= (bits & 0x7f800000) + 0x00800000;
    }
    return !(carries >> 31);
}

/* Returns whether a row needs the second pass. */
static bool finish_strip(const mf_attention_plan *plan, const mf_attention_task *task,
                         char *scratch, int64_t index, bool again) {
    const mf_strip *strip = &task->strips[index];
    strip_state *state = state_of(plan, scratch, index);
    mf_partial *partial = partial_of(plan, &task->slots, index, 0);
    int64_t width = plan->width;
    mf_matrix sums = mf_sums_of(partial, width);
    float shares[MF_STRIP_ROWS];
    uint32_t overflowed = 0;
    for (int64_t r = 0; r < strip->rows; r++) {
        char *row = sums.data + r * sums.row;
        float total = partial->started ? partial->running.totals[r] : 0;
        if (strip->log_sum_exp.dtype)
            *(float *)mf_matrix_at(strip->log_sum_exp, r, 0).data =
                total == 0 ? -INFINITY : partial->running.largest[r] + logf(total);
        if (total == 0) {
            memset(row, 0, (size_t)width * FLOAT_BYTES);
            shares[r] = plan->keys ? plan->blind : 0;
            continue;
        }
        shares[r] = 1 / (again ? total * headroom(plan, state, r) : total);
        overflowed |= (uint32_t)!are_finite(row, width) << r;
    }
    state->overflowed = overflowed;
    bool ready = mf_is_ready(&strip->out, MF_F32, width);
    scale_rows(plan, ready ? &strip->out : &sums, &sums, shares, strip->rows, width);
    if (!ready) mf_convert(plan->set, &strip->out, &sums, strip->rows, width);
    return overflowed != 0;
}

static void fetch_next_block(attender *at, const mf_attention_task *task, int64_t end) {
    int64_t first = at->block.end;
    mf_matrix key = at->key;
    mf_matrix value = at->value;
    if (first == end) {
        if (!task->next_key) return;
        key.data = task->next_key;
        value.data = task->next_value;
        first = 0;
    }
    int64_t count = mf_min(end - first, MF_KEY_BLOCK);
    fetch(at, FETCH_KEY, mf_matrix_at(key, first, 0), count, at->plan->depth);
    fetch(at, FETCH_VALUE, mf_matrix_at(value, first, 0), count, at->plan->width);
}

/* Merges a strip's partial for the segment that has this key into that of the earlier ones. */
static void merge_segment(const mf_attention_plan *plan, const mf_attention_task *task,
                          int64_t strip, int64_t key) {
    if (key < MF_KEY_SEGMENT) return;
    mf_merge_partial(partial_of(plan, &task->slots, strip, 0),
                     partial_of(plan, &task->slots, strip, key), task->strips[strip].rows,
                     plan->width);
}

/* The keys up to the last that any strip sees. */
static mf_key_range all_keys(const mf_attention_plan *plan, const mf_attention_task *task) {
    int64_t end = 0;
    for (int64_t i = 0; i < task->count; i++) end = mf_max(end, last_sees(plan, &task->strips[i]));
    return (mf_key_range){0, end};
}

/* Returns whether a row needs the second pass. */
static bool run_pass(const mf_attention_plan *plan, const mf_attention_task *task, char *scratch,
                     mf_key_range keys, pass_kind kind) {
    const mf_strip *strips = task->strips;
    int64_t count = task->count;
    attender at; /* no initialiser, which would clear the walk */
    at.plan = plan;
    at.family = plan->set->f32;
    at.key = task->key;
    at.value = task->value;
    at.scratch = scratch;
    at.block.end = keys.begin;
    at.again = kind == ALL_KEYS_AGAIN;
    at.score_tiles.family = at.value_tiles.family = NULL;
    mf_begin_walk(&at.walk);
    at.walk.prefetches = at.fetches;
    at.walk.prefetch_count = FETCH_COUNT;
    for (int i = 0; i < FETCH_COUNT; i++) at.fetches[i].runs_left = 0;
    bool overflowed = false;
    do {
        at.block = (mf_key_range){at.block.end, mf_min(at.block.end + MF_KEY_BLOCK, keys.end)};
        at.block_values.data = NULL;
        fetch_next_block(&at, task, keys.end);
        bool first = at.block.begin == keys.begin;
        bool last = at.block.end == keys.end;
        bool finishes = last && kind != SOME_SEGMENTS;
        bool merges = (last || at.block.end % MF_KEY_SEGMENT == 0) && kind != SOME_SEGMENTS;
        for (int64_t i = 0; i < count; i++) {
            strip_state *state = state_of(plan, scratch, i);
            mf_partial *partial = partial_of(plan, &task->slots, i, at.block.begin);
            if (first && i + 1 < count)
                fetch(&at, FETCH_QUERY, strips[i + 1].query, strips[i + 1].rows, plan->depth);
            if (finishes) fetch(&at, FETCH_OUT, strips[i].out, strips[i].rows, plan->width);
            if (first) state->has_queries = false;
            if (at.block.begin % MF_KEY_SEGMENT == 0) partial->started = false;
            attend_to_block(&at, &strips[i], state, partial);
            if (merges) merge_segment(plan, task, i, at.block.begin);
            if (finishes) overflowed |= finish_strip(plan, task, scratch, i, at.again);
        }
    } while (at.block.end < keys.end);
    return overflowed;
}

void mf_attend(const mf_attention_plan *plan, const mf_attention_task *task, char *scratch) {
    mf_key_range keys = all_keys(plan, task);
    if (run_pass(plan, task, scratch, keys, ALL_KEYS))
        run_pass(plan, task, scratch, keys, ALL_KEYS_AGAIN);
}

void mf_sum_segments(const mf_attention_plan *plan, const mf_attention_task *task, char *scratch,
                     mf_key_range keys) {
    run_pass(plan, task, scratch, keys, SOME_SEGMENTS);
}

void mf_merge_segments(const mf_attention_plan *plan, const mf_attention_task *task,
                       mf_key_range keys) {
    for (int64_t key = keys.begin; key < keys.end; key += MF_KEY_SEGMENT)
        for (int64_t i = 0; i < task->count; i++) merge_segment(plan, task, i, key);
}

void mf_finish_segments(const mf_attention_plan *plan, const mf_attention_task *task,
                        char *scratch) {
    bool overflowed = false;
    for (int64_t i = 0; i < task->count; i++)
        overflowed |= finish_strip(plan, task, scratch, i, false);
    if (overflowed) run_pass(plan, task, scratch, all_keys(plan, task), ALL_KEYS_AGAIN);
}
