/* The backward pass of attention_loop.h. */
#pragma once

#include "attention_loop.h"

#define BACKWARD_CAPACITY (32 * 1024)
#define MAX_BACKWARD_LINES 256
#define TILE_PITCH PITCH(MAX_BACKWARD_LINES / PER_WORD)
#define TILE_BLOCK_VECTORS (BLOCK_KEYS * (MAX_BACKWARD_LINES / WIDTH + 1))

/* The members of the Notes of a tile's rows. */
typedef struct {
    vec tops[MAX_BACKWARD_LINES / WIDTH], logarithms[MAX_BACKWARD_LINES / WIDTH];
    vec deltas[MAX_BACKWARD_LINES / WIDTH];
} Notes;

/* Into row `key` of a block whose words go along the rows of the tile. */
INLINE void put_lanes(uvec *block, int key, int vector, uvec operands) {
    uint *line = (uint *)block + key * TILE_PITCH;
    if (PER_WORD == 2)
        vstore8(halves_of(operands), vector, line);
    else
        vstore16(operands, vector, line);
}

/* From a panel's scores and the gradients of its weights, to the weights and the gradients of the
 * scores. Those also replace `slopes`, as words along the keys. */
INLINE void differentiate_panel(const Task *task, const Notes *notes, int panel, int words,
                                const vec *scores, vec *slopes, uvec *weights, uvec *changes) {
    float to_log2 = task->p->to_log2, scale = task->p->scale;
    _Pragma("nounroll") for (int word = 0; word < words; word++) {
        UNROLLED(j, MAX_VECTORS, VECTORS) {
            int vector = panel * VECTORS + j;
            uvec change[2];
            UNROLLED(n, 2, PER_WORD) {
                int key = word * PER_WORD + n;
                vec x = scores[key * VECTORS + j] - notes->tops[vector];
                vec weight = weight_of(fma(x, to_log2, notes->logarithms[vector]));
                vec slope = slopes[key * VECTORS + j] - notes->deltas[vector];
                change[n] = operand_of(weight * slope * scale);
                put_lanes(weights, key, vector, operand_of(weight));
                put_lanes(changes, key, vector, change[n]);
            }
            slopes[word * VECTORS + j] =
                as_vec(PER_WORD == 2 ? pairs_of(change[0], change[1]) : change[0]);
        }
    }
    clear_after(words, slopes);
}

/* Adds a block's products with the packed `rows`, from the word `skipped` on, to its `sums`. */
INLINE void add_to_keys(const uvec *block, int count, const uvec *rows, int length, int skipped,
                        int words, int width, vec *sums, Wish wish) {
    int pitch = PANELS_WIDTH(width) / WIDTH;
    Wish none = {wish.lines, 0, 0};
    _Pragma("nounroll") for (int panel = 0; panel * PANEL < width; panel++, wish.end = 0)
        multiply_rows((const uvec *)((const uint *)block + skipped), TILE_PITCH, count,
                      rows + (panel * length + skipped) * VECTORS, words - skipped,
                      sums + panel * VECTORS, pitch, false, wish, none);
}

/* The gradients of the keys or of the values, and their sums. */
typedef struct {
    Lines results;
    vec *sums;
} Gradients;

/* If this is the tile that `finishes` them, their results are prefetched. */
INLINE void differentiate_tile(const Task *task, const Job *job, const Job *next, Gradients of_keys,
                               Gradients of_values, bool finishes) {
    Job whole = *job;
    whole.part = 0;
    Lines diff_query = result_lines(task, &whole, false);
    uvec queries[BACKWARD_CAPACITY / WIDTH], gradients[BACKWARD_CAPACITY / WIDTH];
    uvec query_panels[BACKWARD_CAPACITY / WIDTH], gradient_panels[BACKWARD_CAPACITY / WIDTH];
    uvec keys[KEY_ROWS_VECTORS], values[KEY_ROWS_VECTORS], key_columns[KEY_COLUMNS_VECTORS];
    uvec weights[TILE_BLOCK_VECTORS], changes[TILE_BLOCK_VECTORS];
    vec sums[BACKWARD_CAPACITY / WIDTH], scores[BLOCK_VECTORS], slopes[BLOCK_VECTORS];
    vec key_biases[BLOCK_KEYS / WIDTH];
    Notes notes;

    int panels = panels_of(task, job), height = HEIGHT(D_WIDTH), written = ROUNDED(D_WIDTH, WIDTH);
    int length = WORDS(panels * PANEL);
    pack_tile(task, job, false, ROW_LANES(D_WIDTH), queries);
    pack_tile(task, job, true, ROW_LANES(E_WIDTH), gradients);
    UNROLLED(is_e, 2, 2) {
        uvec *to = is_e ? gradient_panels : query_panels;
        int width = is_e ? E_WIDTH : D_WIDTH;
        if (ROUNDED(width, WIDTH) < PANELS_WIDTH(width))
            clear((vec *)to + width / PANEL * length * VECTORS, length * VECTORS);
        pack_tile(task, job, is_e, (Packing){true, false, true, length}, to);
    }
    clear(sums, panels * height * VECTORS);
    clear((vec *)key_columns + written * BLOCK_PITCH / WIDTH,
          (height - written) * BLOCK_PITCH / WIDTH);
    _Pragma("nounroll") for (int n = 0; n < panels * PANEL; n++) {
        Note note = note_of(task, job, job->own_first + n);
        ((float *)notes.tops)[n] = note.x;
        ((float *)notes.logarithms)[n] = note.y;
        ((float *)notes.deltas)[n] = note.z;
    }

    _Pragma("nounroll") for (int first = 0; first < job->end; first += BLOCK_KEYS) {
        int count = min(job->end - first, BLOCK_KEYS), skipped = 0;
        pack_block(streamed_lines(task, job, false), job, first, KEY_ROWS(D_WIDTH), keys);
        pack_block(streamed_lines(task, job, true), job, first, KEY_ROWS(E_WIDTH), values);
        pack_block(streamed_lines(task, job, false), job, first, KEY_COLUMNS, key_columns);
        load_key_biases(task, job, first, first + count, key_biases);
        _Pragma("nounroll") for (int panel = 0; panel < panels; panel++) {
            Block block = block_at(task, job, panel, first);
            if (block.end <= first) {
                skipped += PANEL / PER_WORD;
                continue;
            }
            score(block, panel, D_WIDTH, keys, queries, scores,
                  next_keys(task, job, next, false, first, panel, panels),
                  panel_rows(own_lines(task, next, false), next, panel, first == 0));
            score(block, panel, E_WIDTH, values, gradients, slopes,
                  next_keys(task, job, next, true, first, panel, panels),
                  panel_rows(own_lines(task, next, true), next, panel, first == 0));
            mask_scores(task, job, block, key_biases, scores);
            fill_word(block, slopes, 0.0f);
            int words = fill_word(block, scores, -INFINITY);
            differentiate_panel(task, &notes, panel, words, scores, slopes, weights, changes);
            _Pragma("nounroll") for (int key = words * PER_WORD; key < ROUNDED(count, STRIP);
                                     key++) {
                UNROLLED(j, MAX_VECTORS, VECTORS) {
                    put_lanes(weights, key, panel * VECTORS + j, 0);
                    put_lanes(changes, key, panel * VECTORS + j, 0);
                }
            }
            multiply_rows(key_columns, BLOCK_PITCH, D_WIDTH, (const uvec *)slopes, words,
                          sums + panel * height * VECTORS, VECTORS, false,
                          panel_rows(diff_query, job, panel, first == 0), (Wish){diff_query, 0, 0});
        }
        int words = words_in(min(panels * PANEL, job->rows - job->own_first));
        add_to_keys(changes, count, query_panels, length, skipped, words, D_WIDTH,
                    of_keys.sums + (long)first * PANELS_WIDTH(D_WIDTH) / WIDTH,
                    (Wish){of_keys.results, first, first + finishes * count});
        add_to_keys(weights, count, gradient_panels, length, skipped, words, E_WIDTH,
                    of_values.sums + (long)first * PANELS_WIDTH(E_WIDTH) / WIDTH,
                    (Wish){of_values.results, first, first + finishes * count});
    }

    vec ones[MAX_VECTORS] = {1.0f, 1.0f, 1.0f, 1.0f};
    _Pragma("nounroll") for (int panel = 0; panel < panels; panel++)
        unpack_panel(diff_query, job->own_first + panel * PANEL, job->rows,
                     sums + panel * height * VECTORS, ones);
}

INLINE void write_keys(const Task *task, const Job *job, Gradients g) {
    int width = g.results.width;
    _Pragma("nounroll") for (int key = 0; key < task->p->keys; key++) {
        _Pragma("nounroll") for (int column = 0; column < width; column += WIDTH) {
            vec x = g.sums[((long)key * PANELS_WIDTH(width) + column) / WIDTH];
            store_columns(g.results, key, column, key < job->keys ? x : 0.0f);
        }
    }
}

/* diff_value is result_e. */
INLINE void differentiate(const Task *task, const Params *p, global uchar *diff_key,
                          global vec *all_key_sums, global vec *all_value_sums) {
    long lines = ROUNDED(task->p->keys, BLOCK_KEYS), group = get_group_id(0);
    long key_vectors = lines * PANELS_WIDTH(D_WIDTH) / WIDTH;
    long value_vectors = lines * PANELS_WIDTH(E_WIDTH) / WIDTH;
    vec *key_sums = all_key_sums + group * key_vectors;
    vec *value_sums = all_value_sums + group * value_vectors;
    int parts = task->p->parts.extent;
    _Pragma("nounroll") for (idx index = group * p->jobs;
                             index < min((group + 1) * p->jobs, p->all_jobs); index++) {
        Job job = job_at(task, index);
        clear(key_sums, key_vectors);
        clear(value_sums, value_vectors);
        Gradients of_keys = {
            lines_of(task, &job, diff_key, &p->diff_key, DATA_TYPE, D_WIDTH, false, true),
            key_sums};
        Gradients of_values = {lines_of(task, &job, task->result_e, &task->p->result_e, DATA_TYPE,
                                        E_WIDTH, false, true),
                               value_sums};
        /* Every other round goes backward, which evens out causal tiles. */
        int tiles = (job.rows + task->p->tile_lines - 1) / task->p->tile_lines;
        _Pragma("nounroll") for (int round = 0; round * parts < tiles; round++) {
            int tile = tiles - 1 - round * parts - (round % 2 ? parts - 1 - job.part : job.part);
            if (tile < 0)
                continue;
            bool is_last = tile < parts;
            Job next = is_last ? job_at(task, min(index + 1, p->all_jobs - 1)) : job;
            go_to_tile(task->p, &next, is_last ? tiles - 1 : tile - parts);
            go_to_tile(task->p, &job, tile);
            differentiate_tile(task, &job, &next, of_keys, of_values, is_last && parts == 1);
        }
        if (parts == 1) {
            write_keys(task, &job, of_keys);
            write_keys(task, &job, of_values);
        }
    }
}

#define ATTENTION(name)                                                                            \
    name(Params p, ATTENTION_PARAMETERS, global uchar *diff_key, global vec *key_sums,             \
         global vec *value_sums) {                                                                 \
        Task task = ATTENTION_TASK(&p.attention);                                                  \
        start_unit();                                                                              \
        if (PASS == FORWARD)                                                                       \
            attend(&task);                                                                         \
        else                                                                                       \
            differentiate(&task, &p, diff_key, key_sums, value_sums);                              \
        stop_unit();                                                                               \
    }
