/* Attention on a CPU. The lanes of a vector are rows, so the softmax never looks across them. A
 * work-item packs a tile of rows once, and each block of keys once for all panels of the tile.
 *
 * Its backward pass is QUERIES, which here also adds up the gradients of the keys and the values. A
 * job then takes every tile of its heads in turn, or every nth as one of n parts. */
#pragma once

#include "attention_packing.h"
#include "units/x86.h"

/* The keys of a block: whole strips, and whole squares of words. */
#define BLOCK_KEYS 96
#define MAX_TILE_LINES 512
/* Of a tile's lines times their HEIGHT, or their PANELS_WIDTH. */
#define TILE_CAPACITY (64 * 1024)
#define MAX_HEIGHT (MAX_WIDTH + 2 * WIDTH)

#define ROUNDED(n, multiple) (((n) + (multiple) - 1) / (multiple) * (multiple))
#define WORDS(width) ROUNDED(words_in(width), WIDTH)
/* The rows of sums for `width` columns. */
#define HEIGHT(width) ROUNDED(ROUNDED(width, STRIP), WIDTH)
#define PANELS_WIDTH(width) ROUNDED(width, PANEL)
/* Rows whose distance is no power of two share no sets of the cache. */
#define PITCH(words) ((words) | WIDTH)
#define BLOCK_PITCH PITCH(BLOCK_KEYS / PER_WORD)
#define BLOCK_VECTORS (BLOCK_KEYS * MAX_VECTORS)

/* The backward pass sums the gradients of keys in f32, with a row of whole panels for each key up
 * to a whole block. Each work-item has such sums of its own, and takes `jobs` jobs. With parts they
 * are left for another launch to add up. */
typedef struct {
    Attention attention;
    idx jobs, all_jobs;
    Steps diff_key;
} Params;

/* The keys from `first` to `end`, for the panel of rows from `row` on. */
typedef struct {
    int row, first, end;
} Block;

/* Lines to prefetch during a product. Fetched all at once, they would hold the core up. */
typedef struct {
    Lines lines;
    int first, end;
} Wish;

INLINE void prefetch_share(Wish *wish, int share) {
    int end = min(wish->first + share, wish->end);
    _Pragma("nounroll") for (; wish->first < end; wish->first++)
        prefetch_whole_line(wish->lines, wish->first);
}

/* c = a b, plus c unless it `is_first`. */
INLINE void multiply_rows(const uvec *a, int a_pitch, int rows, const uvec *b, int words, vec *c,
                          int c_pitch, bool is_first, Wish one, Wish other) {
    Prefetches none = {(const global uchar *)(ulong)a, 0};
    int strips = (rows + STRIP - 1) / STRIP;
    int share = (max(one.end - one.first, other.end - other.first) + strips - 1) / strips;
    _Pragma("nounroll") for (int row = 0; row < rows; row += STRIP) {
        prefetch_share(&one, share);
        prefetch_share(&other, share);
        multiply_strip((const uint *)a + row * a_pitch, a_pitch, b, words,
                       (Numbers *)c + row * c_pitch, c_pitch, is_first, (Ahead){none, none, 0});
    }
}

INLINE void clear(vec *vectors, long count) {
    _Pragma("nounroll") for (long n = 0; n < count; n++) vectors[n] = 0.0f;
}

INLINE void add_full_mask(const Task *task, const Job *job, Block block, vec *scores) {
    Lines mask = mask_lines(task, job);
    _Pragma("nounroll") for (int j = 0; j < VECTORS; j++) {
        _Pragma("nounroll") for (int key = block.first; key < block.end; key += WIDTH) {
            vec along[WIDTH], across[WIDTH], *to = scores + (key - block.first) * VECTORS + j;
            _Pragma("nounroll") for (int n = 0; n < WIDTH; n++) {
                int row = min(block.row + j * WIDTH + n, job->rows - 1);
                along[n] = biases_of(read_columns(mask, address_in(mask, row, 0), key));
            }
            turn_square((const uvec *)along, 1, (uint *)across, WIDTH);
            for (int n = 0; n < min(block.end - key, WIDTH); n++)
                to[n * VECTORS] = fma(to[n * VECTORS], task->p->scale, across[n]);
        }
    }
}

/* Applies the scale if that comes first, the mask, and causality. */
INLINE void mask_scores(const Task *task, const Job *job, Block block, const vec *key_biases,
                        vec *scores) {
    const Attention *p = task->p;
    if (HAS(FULL_MASK)) {
        add_full_mask(task, job, block, scores);
    } else if (HAS(SCALES_FIRST)) {
        _Pragma("nounroll") for (int n = 0; n < block.end - block.first; n++) {
            vec bias = HAS(KEY_MASK) ? ((const float *)key_biases)[n] : 0.0f;
            UNROLLED(j, MAX_VECTORS, VECTORS)
                scores[n * VECTORS + j] = fma(scores[n * VECTORS + j], p->scale, bias);
        }
    }
    int edge = IS_CAUSAL ? max(end_of_keys(p, job, block.row), block.first) : block.end;
    _Pragma("nounroll") for (int key = edge; key < block.end; key++) {
        int hidden = first_row_of(p, job, key) - block.row;
        vec *line = scores + (key - block.first) * VECTORS;
        UNROLLED(j, MAX_VECTORS, VECTORS)
            line[j] = LANE_IDS + j * WIDTH < hidden ? -INFINITY : line[j];
    }
}

INLINE void load_key_biases(const Task *task, const Job *job, int first, int end, vec *biases) {
    Lines mask = mask_lines(task, job);
    for (int key = first; key < (HAS(KEY_MASK) ? end : 0); key += WIDTH)
        *biases++ = biases_of(read_columns(mask, mask.data, key));
}

/* A panel's share of the block after the one at `first`, which may be that of the `next` tile. */
INLINE Wish next_keys(const Task *task, const Job *job, const Job *next, bool is_e, int first,
                      int panel, int panels) {
    bool is_last = first + BLOCK_KEYS >= job->end;
    int share = (BLOCK_KEYS + panels - 1) / panels;
    int from = (is_last ? next->first : first + BLOCK_KEYS) + panel * share;
    Lines lines = streamed_lines(task, job, is_e);
    lines.data = is_last ? streamed_lines(task, next, is_e).data : lines.data;
    return (Wish){lines, from, min(from + share, is_last ? next->end : job->end)};
}

/* A panel of the rows of `job`, if they are `wanted` now. */
INLINE Wish panel_rows(Lines lines, const Job *job, int panel, bool wanted) {
    int from = job->own_first + panel * PANEL;
    return (Wish){lines, from, wanted ? min(from + PANEL, job->rows) : from};
}

INLINE Block block_at(const Task *task, const Job *job, int panel, int first) {
    int row = job->own_first + panel * PANEL;
    int end = end_of_keys(task->p, job, min(row + PANEL, job->rows) - 1);
    return (Block){row, first, min(min(first + BLOCK_KEYS, job->end), end)};
}

INLINE int panels_of(const Task *task, const Job *job) {
    return (min(task->p->tile_lines, job->rows - job->own_first) + PANEL - 1) / PANEL;
}

/* Rounds to bf16, with halves away from 0, if words hold two. */
INLINE uvec operand_of(vec x) {
    return as_uvec(x) + (PER_WORD == 2 ? 0x8000 : 0);
}

/* Fills up the last word of a block's scores with `nothing`. Returns the count of words. */
INLINE int fill_word(Block block, vec *scores, float nothing) {
    int count = block.end - block.first;
    UNROLLED(j, MAX_VECTORS, count % PER_WORD ? VECTORS : 0)
        scores[count * VECTORS + j] = nothing;
    return words_in(count);
}

INLINE void clear_after(int words, vec *operands) {
    int multiple = REGISTER_KIND == TILES ? WIDTH : UNROLLED_WORDS;
    clear(operands + words * VECTORS, (ROUNDED(words, multiple) - words) * VECTORS);
}

/* Turns scores into words of weights, in place. Tops and totals move on, and the sums fade. */
INLINE void weigh(const Task *task, vec *scores, int words, vec *tops, vec *totals, vec *sums) {
    float to_log2 = task->p->to_log2;
    vec top[MAX_VECTORS], total[MAX_VECTORS], fading[MAX_VECTORS];
    UNROLLED(j, MAX_VECTORS, VECTORS)
        top[j] = tops[j];
    _Pragma("nounroll") for (int n = 0; n < words * PER_WORD; n++) {
        UNROLLED(j, MAX_VECTORS, VECTORS)
            top[j] = larger(top[j], scores[n * VECTORS + j]);
    }
    ivec has_risen = 0;
    UNROLLED(j, MAX_VECTORS, VECTORS) {
        has_risen |= top[j] != tops[j];
        fading[j] = weight_of((tops[j] - top[j]) * to_log2);
        total[j] = 0.0f;
    }
    _Pragma("nounroll") for (int word = 0; word < words; word++) {
        UNROLLED(j, MAX_VECTORS, VECTORS) {
            vec weights[2];
            UNROLLED(n, 2, PER_WORD) {
                weights[n] = scores[(word * PER_WORD + n) * VECTORS + j];
                weights[n] = weight_of((weights[n] - top[j]) * to_log2);
                total[j] += weights[n];
            }
            if (PER_WORD == 2)
                weights[0] = as_vec(pairs_of(operand_of(weights[0]), operand_of(weights[1])));
            scores[word * VECTORS + j] = weights[0];
        }
    }
    clear_after(words, scores);
    UNROLLED(j, MAX_VECTORS, VECTORS) {
        tops[j] = top[j];
        totals[j] = fma(totals[j], fading[j], total[j]);
    }
    _Pragma("nounroll") for (int n = 0; n < (any(has_risen) ? E_WIDTH : 0); n++) {
        UNROLLED(j, MAX_VECTORS, VECTORS)
            sums[n * VECTORS + j] *= fading[j];
    }
}

#define KEY_ROWS(width) ((Packing){false, false, false, PITCH(WORDS(width))})
#define KEY_COLUMNS ((Packing){true, true, false, BLOCK_PITCH})
#define ROW_LANES(width) ((Packing){false, true, true, WORDS(width)})
#define KEY_ROWS_VECTORS (BLOCK_KEYS * (MAX_WIDTH / WIDTH + 1))
#define KEY_COLUMNS_VECTORS (MAX_HEIGHT * (BLOCK_KEYS / WIDTH + 1))

INLINE void pack_block(Lines t, const Job *job, int first, Packing how, uvec *to) {
    int end = min(first + BLOCK_KEYS, job->end);
    pack_lines(t, first, end, ROUNDED(end - first, STRIP), how, (uint *)to);
}

INLINE void pack_tile(const Task *task, const Job *job, bool is_e, Packing how, uvec *to) {
    int lines = panels_of(task, job) * PANEL;
    pack_lines(own_lines(task, job, is_e), job->own_first, min(job->own_first + lines, job->rows),
               lines, how, (uint *)to);
}

/* The products of a block's packed `keys` with a panel of the packed `rows`. */
INLINE void score(Block block, int panel, int width, const uvec *keys, const uvec *rows,
                  vec *scores, Wish one, Wish other) {
    multiply_rows(keys, PITCH(WORDS(width)), block.end - block.first,
                  rows + panel * WORDS(width) * VECTORS, words_in(width), scores, VECTORS, true,
                  one, other);
}

INLINE void attend(const Task *task) {
    Job job = job_at(task, get_group_id(0));
    keep_part(task->p, &job, WIDTH);
    /* A thread mostly takes its work-items in order. */
    Job next = job_at(task, min(get_group_id(0) + 1, get_num_groups(0) - 1));
    keep_part(task->p, &next, WIDTH);
    uvec queries[TILE_CAPACITY / WIDTH], keys[KEY_ROWS_VECTORS], values[KEY_COLUMNS_VECTORS];
    vec sums[TILE_CAPACITY / WIDTH], scores[BLOCK_VECTORS], key_biases[BLOCK_KEYS / WIDTH];
    vec tops[MAX_TILE_LINES / WIDTH], totals[MAX_TILE_LINES / WIDTH];
    int panels = panels_of(task, &job), height = HEIGHT(E_WIDTH), written = ROUNDED(E_WIDTH, WIDTH);
    pack_tile(task, &job, false, ROW_LANES(D_WIDTH), queries);
    clear(sums, panels * height * VECTORS);
    clear((vec *)values + written * BLOCK_PITCH / WIDTH, (height - written) * BLOCK_PITCH / WIDTH);
    for (int n = 0; n < panels * VECTORS; n++)
        tops[n] = LOWEST_TOP, totals[n] = 0.0f;

    _Pragma("nounroll") for (int first = job.first; first < job.end; first += BLOCK_KEYS) {
        pack_block(streamed_lines(task, &job, false), &job, first, KEY_ROWS(D_WIDTH), keys);
        pack_block(streamed_lines(task, &job, true), &job, first, KEY_COLUMNS, values);
        load_key_biases(task, &job, first, min(first + BLOCK_KEYS, job.end), key_biases);
        _Pragma("nounroll") for (int panel = 0; panel < panels; panel++) {
            Block block = block_at(task, &job, panel, first);
            if (block.end <= first)
                continue;
            vec *own_sums = sums + panel * height * VECTORS;
            score(block, panel, D_WIDTH, keys, queries, scores,
                  next_keys(task, &job, &next, false, first, panel, panels),
                  panel_rows(own_lines(task, &next, false), &next, panel, first == job.first));
            mask_scores(task, &job, block, key_biases, scores);
            int words = fill_word(block, scores, -INFINITY);
            weigh(task, scores, words, tops + panel * VECTORS, totals + panel * VECTORS, own_sums);
            multiply_rows(
                values, BLOCK_PITCH, E_WIDTH, (const uvec *)scores, words, own_sums, VECTORS, false,
                next_keys(task, &job, &next, true, first, panel, panels),
                panel_rows(result_lines(task, &job, true), &job, panel, first == job.first));
        }
    }

    for (int n = 0; n < (HAS(KEEPS_TOTALS) ? panels * PANEL : 0); n++)
        keep_totals(task, &job, job.own_first + n, ((float *)tops)[n], ((float *)totals)[n]);
    for (int n = 0; n < panels * VECTORS; n++)
        totals[n] = totals[n] == 0.0f ? 0.0f : 1.0f / totals[n];
    _Pragma("nounroll") for (int panel = 0; panel < panels; panel++)
        unpack_panel(result_lines(task, &job, true), job.own_first + panel * PANEL, job.rows,
                     sums + panel * height * VECTORS, totals + panel * VECTORS);
}
