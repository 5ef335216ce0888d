/* What the kernels of attention share: the problem, its lines, and their cut into jobs.
 *
 * A job owns a tile of lines, keeps sums for them, and streams the other lines past. Each tensor
 * is D or E wide, which its name tells:
 *
 *              own_d, own_e      streamed_d, streamed_e   result_d, result_e
 *   FORWARD    query             key, value               -, dst
 *   QUERIES    query, diff_dst   key, value               diff_query, -
 *   KEYS       key, value        query, diff_dst          diff_key, diff_value
 *
 * The queries of heads that share their keys may be folded into one run of rows, head by head
 * within each query. Lines are counted in 32 bits, and offsets in 64. */
#pragma once

#include "product.h"

#include "functions.h"

enum Pass { FORWARD, QUERIES, KEYS };
#define PASS SPEC(18)
#define DATA_TYPE SPEC(19)
#define D_WIDTH SPEC(20)
#define E_WIDTH SPEC(21)
#define MASK_TYPE SPEC(22)
#define OPTIONS SPEC(23)

enum AttentionOption {
    TOP_LEFT = 1,
    BOTTOM_RIGHT = 2,
    KEY_LENGTHS = 4,
    KEY_MASK = 8,        /* a mask that is the same for all rows of a job */
    FULL_MASK = 16,      /* any other */
    SCALES_FIRST = 32,   /* scores are scaled before their maximum is taken, as a mask needs */
    KEEPS_TOTALS = 64,   /* a forward pass writes its Totals */
    F32_RESULTS = 128,   /* those of parts, which another launch merges */
    WHOLE_INPUTS = 256,  /* lines are contiguous, and on a GPU aligned and of whole 16 bytes */
    WHOLE_RESULTS = 512, /* likewise */
    WHOLE_MASK = 1024,   /* its keys are contiguous */
};
#define HAS(options) ((OPTIONS & (options)) != 0)
#define IS_CAUSAL HAS(TOP_LEFT | BOTTOM_RIGHT)
#define OWNS_KEYS (PASS == KEYS)
#define RESULT_TYPE (HAS(F32_RESULTS) ? F32 : DATA_TYPE)

#define MAX_WIDTH 256

/* A row's largest score, and the sum of the exponentials about it. The logarithm of that sum would
 * be lost beside a score that a mask has made huge. */
typedef struct {
    float top, total;
} Totals;

/* Where `top` starts. Being finite, it leaves a row whose scores are all -inf the weights 0. */
#define LOWEST_TOP (-FLT_MAX)

/* A row's Note for the backward pass: its top, -log2 of its total, and the sum of dst diff_dst. */
typedef float4 Note;
#define NO_ROW ((Note)(0, -INFINITY, 0, 0))

/* In elements. A mask's lines are queries, and its columns keys. */
typedef struct {
    long batch, head, line, column;
} Steps;

/* Jobs take the heads of a `section` in turn, whose streamed lines fit the cache together, and
 * within it their longest tiles first. `heads` counts runs of `head_step` query heads. */
typedef struct {
    int batches, query_heads, queries, keys;
    Axis fold, group;
    Axis parts, section, tiles, heads;
    int head_step, tile_lines;
    idx first_job;
    float scale;
    float to_log2; /* from a difference of scores to the exponent of their weights' ratio */
    long lengths_step;
    Steps own_d, own_e, streamed_d, streamed_e, result_d, result_e, mask;
} Attention;

typedef struct {
    const Attention *p;
    const global uchar *own_d, *own_e, *streamed_d, *streamed_e, *mask;
    const global int *key_lengths;
    global uchar *result_d, *result_e;
    global Totals *totals;
    const global Note *notes;
} Task;

#define ATTENTION_PARAMETERS                                                                       \
    const global uchar *own_d, const global uchar *own_e, const global uchar *streamed_d,          \
        const global uchar *streamed_e, const global uchar *mask, const global int *key_lengths,   \
        global uchar *result_d, global uchar *result_e, global Totals *totals,                     \
        const global Note *notes
#define ATTENTION_TASK(problem)                                                                    \
    ((Task){problem, own_d, own_e, streamed_d, streamed_e, mask, key_lengths, result_d, result_e,  \
            totals, notes})

/* `head` is the first of its query heads. A causal query q sees the keys up to q + `lead`. */
typedef struct {
    int batch, head, key_head, part;
    int keys, rows, lead;
    int own_first;
    int first, end; /* the streamed lines */
} Job;

INLINE int padded_to(int n, int power_of_two) {
    return (n + power_of_two - 1) & -power_of_two;
}

INLINE int query_of(const Attention *p, int row) {
    return divide(row, p->fold.by);
}

/* The end of the keys that `row` sees. */
INLINE int end_of_keys(const Attention *p, const Job *job, int row) {
    return IS_CAUSAL ? clamp(query_of(p, row) + job->lead + 1, 0, job->keys) : job->keys;
}

/* The first row that sees `key`. */
INLINE int first_row_of(const Attention *p, const Job *job, int key) {
    return IS_CAUSAL ? clamp(key - job->lead, 0, p->queries) * (int)p->fold.extent : 0;
}

INLINE void go_to_tile(const Attention *p, Job *job, int tile) {
    job->own_first = tile * p->tile_lines;
    if (OWNS_KEYS) {
        job->first = first_row_of(p, job, job->own_first);
        job->end = job->own_first < job->keys ? job->rows : 0;
    } else {
        job->first = 0;
        job->end = end_of_keys(p, job, min(job->own_first + p->tile_lines, job->rows) - 1);
    }
}

INLINE Job job_at(const Task *task, idx index) {
    const Attention *p = task->p;
    Job job;
    index += p->first_job;
    job.part = split_off(&index, p->parts);
    idx within = split_off(&index, p->section);
    int tile = split_off(&index, p->tiles);
    index = index * p->section.extent + within;
    job.head = split_off(&index, p->heads) * p->head_step;
    job.key_head = divide(job.head, p->group.by);
    job.batch = index;
    job.keys = p->keys;
    if (HAS(KEY_LENGTHS))
        job.keys = clamp(task->key_lengths[job.batch * p->lengths_step], 0, p->keys);
    job.rows = p->queries * p->fold.extent;
    job.lead = HAS(BOTTOM_RIGHT) ? job.keys - p->queries : 0;
    go_to_tile(p, &job, OWNS_KEYS ? tile : p->tiles.extent - 1 - tile);
    return job;
}

/* Leaves a forward job its part of the keys, in whole steps. */
INLINE void keep_part(const Attention *p, Job *job, int step) {
    int length = padded_to(divide(job->end + (int)p->parts.extent - 1, p->parts.by), step);
    job->first = min(job->part * length, job->end);
    job->end = min(job->first + length, job->end);
}

/* The rows or the keys of a job in one tensor. */
typedef struct {
    global uchar *data;
    const Steps *steps;
    const Attention *p;
    int type, width;
    bool are_rows, is_whole;
} Lines;

INLINE Lines lines_of(const Task *task, const Job *job, const global uchar *data,
                      const Steps *steps, int type, int width, bool are_rows, bool is_result) {
    /* The results of each part are a batch of their own. */
    int batch = job->batch + (is_result ? job->part * task->p->batches : 0);
    data += (batch * steps->batch + (are_rows ? job->head : job->key_head) * steps->head) *
            size_of(type);
    bool is_whole = HAS(is_result ? WHOLE_RESULTS : WHOLE_INPUTS);
    return (Lines){(global uchar *)data, steps, task->p, type, width, are_rows, is_whole};
}

#define LINES(name, type, width, are_rows, is_result)                                              \
    lines_of(task, job, task->name, &task->p->name, type, width, are_rows, is_result)

/* These take `is_e` to choose between the two widths. */
INLINE Lines own_lines(const Task *task, const Job *job, bool is_e) {
    return is_e ? LINES(own_e, DATA_TYPE, E_WIDTH, !OWNS_KEYS, false)
                : LINES(own_d, DATA_TYPE, D_WIDTH, !OWNS_KEYS, false);
}

INLINE Lines streamed_lines(const Task *task, const Job *job, bool is_e) {
    return is_e ? LINES(streamed_e, DATA_TYPE, E_WIDTH, OWNS_KEYS, false)
                : LINES(streamed_d, DATA_TYPE, D_WIDTH, OWNS_KEYS, false);
}

INLINE Lines result_lines(const Task *task, const Job *job, bool is_e) {
    return is_e ? LINES(result_e, RESULT_TYPE, E_WIDTH, !OWNS_KEYS, true)
                : LINES(result_d, RESULT_TYPE, D_WIDTH, !OWNS_KEYS, true);
}

INLINE Lines mask_lines(const Task *task, const Job *job) {
    Lines mask = LINES(mask, MASK_TYPE, job->keys, true, false);
    mask.is_whole = HAS(WHOLE_MASK);
    return mask;
}

INLINE global uchar *address_in(Lines t, int line, int column) {
    int outer = t.are_rows ? query_of(t.p, line) : line;
    long offset = outer * t.steps->line + (t.is_whole ? column : column * t.steps->column);
    if (t.are_rows)
        offset += (line - outer * (int)t.p->fold.extent) * t.steps->head;
    return t.data + offset * size_of(t.type);
}

/* Of a row's Totals or Note, in the results of a `part`. */
INLINE long place_of_row(const Attention *p, const Job *job, int part, int row) {
    int query = query_of(p, row), head = job->head + row - query * (int)p->fold.extent;
    return ((long)(part * p->batches + job->batch) * p->query_heads + head) * p->queries + query;
}

INLINE Note note_of(const Task *task, const Job *job, int row) {
    return row < job->rows ? task->notes[place_of_row(task->p, job, 0, row)] : NO_ROW;
}

INLINE void keep_totals(const Task *task, const Job *job, int row, float top, float total) {
    if (HAS(KEEPS_TOTALS) && row < job->rows)
        task->totals[place_of_row(task->p, job, job->part, row)] = (Totals){top, total};
}

/* What a mask's elements add to the scores. */
INLINE vec biases_of(uvec bits) {
    return MASK_TYPE == U8 ? (bits != 0 ? (vec)0.0f : (vec)-INFINITY) : decode(MASK_TYPE, bits);
}

/* Lines past the end repeat the last. */
INLINE uint read_mask(const Task *task, const Job *job, int row, int key) {
    const global uchar *address =
        address_in(mask_lines(task, job), min(row, job->rows - 1), min(key, job->keys - 1));
    return read_element(size_of(MASK_TYPE), address);
}
