#include "cpu/attention_strips.h"

#include "cpu/convert.h"

#include <float.h>
#include <string.h>

enum { FLOAT_BYTES = sizeof(float), VALUE_RUN = 64 };

_Static_assert((int)MF_STRIP_ROWS <= (int)MF_MAX_WEIGHED_ROWS, "a strip is weighed in one call");

/* What a strip keeps from block to block. Its scaled queries follow, and then its sums. */
typedef struct strip_state {
    _Alignas(MF_CACHE_LINE) mf_running_softmax running;
    bool started; /* whether it has met a key; nothing else is set before that */
} strip_state;

typedef struct key_range {
    int64_t begin, end;
} key_range;

typedef struct attender {
    const mf_attention_method *method;
    const mf_kernels *kernels;
    mf_matrix key, value;
    char *scratch;
    key_range block;
    bool packed; /* whether the block has been copied into panels */
} attender;

/* A right factor, as panels of some vectors' width. */
typedef struct panels {
    const char *data;
    int64_t step, next;
    int vectors;
} panels;

void mf_plan_attention_rooms(mf_attention_method *method, int64_t strips, int64_t rows) {
    mf_attention_rooms *rooms = &method->rooms;
    int64_t block = mf_min(method->keys, MF_KEY_BLOCK);
    int64_t block_bytes = mf_round_up(block * FLOAT_BYTES, MF_MAX_TILE_BYTES);
    int64_t value_bytes = mf_round_up(method->width * FLOAT_BYTES, MF_MAX_TILE_BYTES);
    rooms->query_row = mf_round_up(method->depth * FLOAT_BYTES, MF_CACHE_LINE);
    rooms->sum_row = mf_round_up(method->width * FLOAT_BYTES, MF_CACHE_LINE);
    rooms->score_row = block_bytes + MF_CACHE_LINE; /* which spreads the rows over the sets of L1 */
    rooms->strip_bytes = (int64_t)sizeof(strip_state) + rows * (rooms->query_row + rooms->sum_row);
    rooms->keys = 0;
    rooms->values = method->few_rows ? 0 : block_bytes * method->depth;
    rooms->scores = rooms->values + (method->few_rows ? VALUE_RUN : block) * value_bytes;
    rooms->mask = rooms->scores + rows * rooms->score_row;
    rooms->strips = rooms->mask + rows * rooms->score_row;
    rooms->end = rooms->strips + strips * rooms->strip_bytes;
}

static mf_matrix floats_at(char *data, int64_t row) {
    return (mf_matrix){data, row, FLOAT_BYTES, MF_F32, 0};
}

static mf_matrix queries_of(const attender *at, strip_state *state) {
    return floats_at((char *)(state + 1), at->method->rooms.query_row);
}

static mf_matrix sums_of(const attender *at, const mf_strip *strip, strip_state *state) {
    const mf_attention_rooms *rooms = &at->method->rooms;
    return floats_at((char *)(state + 1) + strip->rows * rooms->query_row, rooms->sum_row);
}

static bool is_ready(const mf_matrix *matrix) {
    return matrix->dtype == MF_F32 && matrix->column == FLOAT_BYTES && !matrix->flags;
}

static void scale_rows(const attender *at, const mf_matrix *to, const mf_matrix *from,
                       float factors[], int64_t rows, int64_t columns) {
    static const mf_stage multiply = {.kind = MF_STAGE_MULTIPLY, .operand = 1};
    at->method->set->stages[MF_F32](&multiply, to, from,
                                    &(mf_matrix){(char *)factors, FLOAT_BYTES, 0, MF_F32, 0}, rows,
                                    columns);
}

static void run_tiles(const mf_tile_kernel *kernel, const mf_tile *tile, const char *a,
                      const char *b, char *c, bool adding) {
    if (!adding && tile->depth) {
        kernel->plain(tile, a, b, c);
        return;
    }
    kernel->full(tile, a, b, c,
                 &(mf_tile_extras){.total = adding ? c : NULL, .total_row = tile->c_row});
}

/* c = a @ b, or c += a @ b, for the rows of a strip. */
static void multiply(const mf_kernels *kernels, mf_matrix a, panels b, mf_matrix c, int64_t rows,
                     int64_t columns, int64_t depth, bool adding) {
    int width = b.vectors * kernels->lanes;
    mf_tile whole = {.depth = depth,
                     .a_row = a.row,
                     .a_step = FLOAT_BYTES,
                     .b_step = b.step,
                     .c_row = c.row,
                     .last_bytes = kernels->lanes * FLOAT_BYTES,
                     .count = columns / width,
                     .b_next = b.next,
                     .c_next = (int64_t)width * FLOAT_BYTES};
    int rest = (int)(columns % width);
    int64_t tiles = mf_divide_up(rows, kernels->tile_rows[b.vectors - 1]);
    for (int64_t height = 0; rows; rows -= height, tiles--) {
        a.data += height * a.row;
        c.data += height * c.row;
        height = mf_divide_up(rows, tiles);
        if (whole.count)
            run_tiles(&kernels->tiles[b.vectors - 1][height - 1], &whole, a.data, b.data, c.data,
                      adding);
        if (!rest) continue;
        mf_tile edge = whole;
        edge.count = 1;
        edge.last_bytes = (((rest - 1) & (kernels->lanes - 1)) + 1) * FLOAT_BYTES;
        run_tiles(&kernels->tiles[(rest - 1) >> kernels->lane_shift][height - 1], &edge, a.data,
                  b.data + whole.count * b.next, c.data + whole.count * whole.c_next, adding);
    }
}

static int64_t panel_width(const mf_kernels *kernels) {
    return (int64_t)kernels->tile_vectors * kernels->lanes;
}

static panels panels_at(const attender *at, int64_t room, int64_t depth) {
    int64_t step = panel_width(at->kernels) * FLOAT_BYTES;
    return (panels){at->scratch + room, step, step * depth, at->kernels->tile_vectors};
}

static void pack(const attender *at, int64_t room, mf_matrix from, int64_t depth, int64_t columns) {
    int64_t width = panel_width(at->kernels);
    for (int64_t j = 0; j < columns; j += width) {
        mf_matrix to = floats_at(at->scratch + room + j * depth * FLOAT_BYTES, width * FLOAT_BYTES);
        mf_matrix part = mf_matrix_at(from, 0, j);
        mf_convert(at->method->set, &to, &part, depth, mf_min(width, columns - j));
    }
}

static void pack_block(attender *at) {
    const mf_attention_method *method = at->method;
    int64_t count = at->block.end - at->block.begin;
    pack(at, method->rooms.keys, mf_transposed(mf_matrix_at(at->key, at->block.begin, 0)),
         method->depth, count);
    pack(at, method->rooms.values, mf_matrix_at(at->value, at->block.begin, 0), count,
         method->width);
    at->packed = true;
}

static void find_scores(const attender *at, mf_matrix queries, int64_t rows, key_range keys,
                        mf_matrix scores) {
    int64_t depth = at->method->depth;
    if (at->method->few_rows) {
        mf_matrix key = mf_transposed(mf_matrix_at(at->key, keys.begin, 0));
        at->kernels->dots(&queries, &key, &scores, rows, keys.end - keys.begin, depth);
        return;
    }
    panels key = panels_at(at, at->method->rooms.keys, depth);
    key.data += (keys.begin - at->block.begin) * depth * FLOAT_BYTES;
    /* Whole vectors are quicker, and the softmax ignores what is past the end. */
    int64_t columns = (keys.end - keys.begin + at->kernels->lanes - 1) & -at->kernels->lanes;
    multiply(at->kernels, queries, key, scores, rows, columns, depth, false);
}

/* Takes the values in runs that stay in L1 while the tiles pass along them. */
static void add_values_in_place(const attender *at, mf_matrix weights, int64_t rows, key_range keys,
                                mf_matrix sums, bool adding) {
    const mf_attention_method *method = at->method;
    int vectors = MF_MAX_TILE_VECTORS;
    while (vectors > at->kernels->tile_vectors && at->kernels->tile_rows[vectors - 1] < rows)
        vectors--;
    for (int64_t first = keys.begin; first < keys.end; first += VALUE_RUN) {
        int64_t count = mf_min(VALUE_RUN, keys.end - first);
        mf_matrix run = mf_matrix_at(at->value, first, 0);
        if (!is_ready(&run)) {
            mf_matrix copy = floats_at(at->scratch + method->rooms.values, method->rooms.sum_row);
            mf_convert(method->set, &copy, &run, count, method->width);
            run = copy;
        }
        panels value = {run.data, run.row, (int64_t)vectors * at->kernels->lanes * FLOAT_BYTES,
                        vectors};
        multiply(at->kernels, mf_matrix_at(weights, 0, first - keys.begin), value, sums, rows,
                 method->width, count, adding || first > keys.begin);
    }
}

static void add_values(const attender *at, mf_matrix weights, int64_t rows, key_range keys,
                       mf_matrix sums, bool adding) {
    if (at->method->few_rows) {
        add_values_in_place(at, weights, rows, keys, sums, adding);
        return;
    }
    panels value = panels_at(at, at->method->rooms.values, at->block.end - at->block.begin);
    value.data += (keys.begin - at->block.begin) * value.step;
    multiply(at->kernels, weights, value, sums, rows, at->method->width, keys.end - keys.begin,
             adding);
}

/* The strip's mask from the block's first key on, as contiguous rows of u8 or f32. */
static mf_matrix read_mask(const attender *at, const mf_strip *strip) {
    mf_matrix mask = mf_matrix_at(strip->mask, 0, at->block.begin);
    bool boolean = mask.dtype == MF_U8;
    if (!mask.dtype || (boolean ? mask.column == 1 : is_ready(&mask))) return mask;
    const mf_attention_rooms *rooms = &at->method->rooms;
    mf_matrix copy = mf_dense_matrix(at->scratch + rooms->mask, mask.row ? rooms->score_row : 0,
                                     boolean ? MF_U8 : MF_F32);
    mf_convert(at->method->set, &copy, &mask, mask.row ? strip->rows : 1,
               at->block.end - at->block.begin);
    return copy;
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
static key_range find_kept(const mf_matrix *mask, int64_t rows, int64_t count) {
    enum { LEAP = 32, HOP = 8 };
    key_range kept = {count, 0};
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

static int64_t last_sees(const mf_attention_method *method, const mf_strip *strip) {
    return mf_min(strip->first_sees + (strip->rows - 1) * method->sees_more, method->keys);
}

static void start_strip(const attender *at, const mf_strip *strip, strip_state *state) {
    const mf_attention_method *method = at->method;
    mf_matrix queries = queries_of(at, state);
    bool ready = is_ready(&strip->query);
    if (!ready) mf_convert(method->set, &queries, &strip->query, strip->rows, method->depth);
    mf_running_softmax *running = &state->running;
    for (int r = 0; r < MF_MAX_WEIGHED_ROWS; r++) {
        running->largest[r] = -FLT_MAX; /* not -inf, whose difference from itself is NaN */
        running->totals[r] = 0;
        running->factors[r] = method->scale;
    }
    if (method->depth)
        scale_rows(at, &queries, ready ? &strip->query : &queries, running->factors, strip->rows,
                   method->depth);
}

static void attend_to_block(attender *at, const mf_strip *strip, strip_state *state) {
    const mf_attention_method *method = at->method;
    key_range keys = {at->block.begin, mf_min(at->block.end, last_sees(method, strip))};
    if (keys.end <= keys.begin) return;
    mf_matrix mask = read_mask(at, strip);
    if (mask.dtype == MF_U8) {
        key_range kept = find_kept(&mask, strip->rows, keys.end - keys.begin);
        if (!kept.end) return;
        kept.begin &= -panel_width(at->kernels);
        mask.data += kept.begin;
        keys = (key_range){keys.begin + kept.begin, keys.begin + kept.end};
    }
    if (!method->few_rows && !at->packed) pack_block(at);
    if (!state->started) start_strip(at, strip, state);

    mf_matrix scores = floats_at(at->scratch + method->rooms.scores, method->rooms.score_row);
    find_scores(at, queries_of(at, state), strip->rows, keys, scores);
    method->set->weigh(&(mf_weighing){.scores = (float *)scores.data,
                                      .score_row = scores.row / FLOAT_BYTES,
                                      .rows = strip->rows,
                                      .columns = keys.end - keys.begin,
                                      .first_sees = strip->first_sees - keys.begin,
                                      .sees_more = method->sees_more,
                                      .mask = mask,
                                      .mask_columns = at->block.end - keys.begin,
                                      .running = &state->running});
    mf_matrix sums = sums_of(at, strip, state);
    if (state->started)
        scale_rows(at, &sums, &sums, state->running.factors, strip->rows, method->width);
    add_values(at, scores, strip->rows, keys, sums, state->started);
    state->started = true;
}

static void finish_strip(const attender *at, const mf_strip *strip, strip_state *state) {
    int64_t width = at->method->width;
    mf_matrix sums = sums_of(at, strip, state);
    float shares[MF_STRIP_ROWS];
    for (int64_t r = 0; r < strip->rows; r++) {
        float total = state->started ? state->running.totals[r] : 0;
        shares[r] = total == 0 ? 0 : 1 / total;
        if (total == 0) memset(sums.data + r * sums.row, 0, (size_t)width * FLOAT_BYTES);
    }
    bool ready = is_ready(&strip->out);
    scale_rows(at, ready ? &strip->out : &sums, &sums, shares, strip->rows, width);
    if (!ready) mf_convert(at->method->set, &strip->out, &sums, strip->rows, width);
}

void mf_attend(const mf_attention_method *method, const mf_matrix *key, const mf_matrix *value,
               const mf_strip strips[], int64_t count, char *scratch) {
    attender at = {.method = method,
                   .kernels = method->set->kernels[MF_REAL_32],
                   .key = *key,
                   .value = *value,
                   .scratch = scratch};
    int64_t end = 0;
    for (int64_t i = 0; i < count; i++) end = mf_max(end, last_sees(method, &strips[i]));
    do {
        at.block = (key_range){at.block.end, mf_min(at.block.end + MF_KEY_BLOCK, end)};
        at.packed = false;
        for (int64_t i = 0; i < count; i++) {
            strip_state *state =
                (strip_state *)(scratch + method->rooms.strips + i * method->rooms.strip_bytes);
            if (at.block.begin == 0) state->started = false;
            attend_to_block(&at, &strips[i], state);
            if (at.block.end == end) finish_strip(&at, &strips[i], state);
        }
    } while (at.block.end < end);
}
