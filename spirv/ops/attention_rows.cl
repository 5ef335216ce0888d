/* The forward pass of a few rows on a CPU, as in decoding. Keys and values go from memory straight
 * through the registers, once for all ROWS, and the lanes of the scores are keys. */
// build: cpu
#include <attention_lines.h>

#define ROWS SPEC(1)
/* How many vectors of each row's sums are in registers at once. */
#define HELD SPEC(2)

#define MAX_ROWS 4
#define MAX_HELD 4
#define MAX_ALONG (MAX_WIDTH / WIDTH)
#define BLOCK_VECTORS 2
#define BLOCK_KEYS (BLOCK_VECTORS * WIDTH)
#define ALONG(width) (((width) + WIDTH - 1) / WIDTH)

typedef struct {
    Attention attention;
} Params;

/* Lane n has the sum of x[n]. */
INLINE vec sum_each(vec *x) {
    UNROLLED(level, 4, 4) {
        UNROLLED(n, WIDTH / 2, WIDTH / 2 >> level) {
            vec a = x[2 * n], b = x[2 * n + 1];
            x[n] = (vec)(a.even, b.even) + (vec)(a.odd, b.odd);
        }
    }
    return x[0];
}

INLINE float largest_lane(vec x) {
    x = larger(x, (vec)(x.hi, x.lo));
    x = larger(x, x.s4567456745674567);
    x = larger(x, x.s2323232323232323);
    return larger(x, x.s1).s0;
}

/* Of the WIDTH keys from `first` on. It also fetches their values, and the next block's keys. */
INLINE void score(const Task *task, const Job *job, int first, const vec *queries, vec *scores) {
    Lines keys = streamed_lines(task, job, false), mask = mask_lines(task, job);
    vec products[MAX_ROWS][WIDTH];
    _Pragma("nounroll") for (int n = 0; n < WIDTH; n++) {
        int key = min(first + n, job->end - 1);
        const global uchar *start = address_in(keys, key, 0);
        prefetch_whole_line(keys, min(key + BLOCK_KEYS, job->end - 1));
        prefetch_whole_line(streamed_lines(task, job, true), key);
        vec sums[MAX_ROWS] = {0.0f, 0.0f, 0.0f, 0.0f};
        UNROLLED(c, MAX_ALONG, ALONG(D_WIDTH)) {
            vec x = load_columns(keys, start, c * WIDTH);
            UNROLLED(i, MAX_ROWS, ROWS)
                sums[i] = fma(x, queries[c * MAX_ROWS + i], sums[i]);
        }
        UNROLLED(i, MAX_ROWS, ROWS)
            products[i][n] = sums[i];
    }
    _Pragma("nounroll") for (int i = 0; i < ROWS; i++) {
        int row = min(job->own_first + i, job->rows - 1);
        vec x = sum_each(products[i]), biases = 0.0f;
        if (HAS(KEY_MASK | FULL_MASK))
            biases = biases_of(read_columns(mask, address_in(mask, row, 0), first));
        x = HAS(SCALES_FIRST) ? fma(x, task->p->scale, biases) : x;
        int end = min(end_of_keys(task->p, job, row), job->end);
        scores[i * BLOCK_VECTORS] = LANE_IDS < end - first ? x : -INFINITY;
    }
}

INLINE void add_values(Lines values, int first, int count, const float *weights,
                       const float *fading, vec *sums) {
    UNROLLED(group, MAX_ALONG, (ALONG(E_WIDTH) + HELD - 1) / HELD) {
        int start = group * HELD, held = min(ALONG(E_WIDTH) - start, HELD);
        vec x[MAX_HELD][MAX_ROWS];
        UNROLLED(c, MAX_HELD, held)
            UNROLLED(i, MAX_ROWS, ROWS)
                x[c][i] = sums[(start + c) * MAX_ROWS + i] * fading[i];
        _Pragma("nounroll") for (int n = 0; n < count; n++) {
            const global uchar *line = address_in(values, first + n, 0);
            UNROLLED(c, MAX_HELD, held) {
                vec value = load_columns(values, line, (start + c) * WIDTH);
                UNROLLED(i, MAX_ROWS, ROWS)
                    x[c][i] = fma(value, weights[i * BLOCK_KEYS + n], x[c][i]);
            }
        }
        UNROLLED(c, MAX_HELD, held)
            UNROLLED(i, MAX_ROWS, ROWS)
                sums[(start + c) * MAX_ROWS + i] = x[c][i];
    }
}

INLINE void attend(const Task *task) {
    Job job = job_at(task, get_group_id(0));
    keep_part(task->p, &job, WIDTH);
    vec queries[MAX_ALONG * MAX_ROWS], sums[MAX_ALONG * MAX_ROWS], totals[MAX_ROWS];
    float tops[MAX_ROWS], to_log2 = task->p->to_log2;
    Lines rows = own_lines(task, &job, false), dst = result_lines(task, &job, true);
    for (int i = 0; i < ROWS; i++) {
        const global uchar *start = address_in(rows, min(job.own_first + i, job.rows - 1), 0);
        _Pragma("nounroll") for (int c = 0; c < ALONG(D_WIDTH); c++) queries[c * MAX_ROWS + i] =
            load_columns(rows, start, c * WIDTH);
        for (int c = 0; c < ALONG(E_WIDTH); c++)
            sums[c * MAX_ROWS + i] = 0.0f;
        tops[i] = LOWEST_TOP, totals[i] = 0.0f;
    }

    _Pragma("nounroll") for (int first = job.first; first < job.end; first += BLOCK_KEYS) {
        int count = min(job.end - first, BLOCK_KEYS), vectors = ALONG(count);
        vec scores[MAX_ROWS * BLOCK_VECTORS];
        float fading[MAX_ROWS];
        _Pragma("nounroll") for (int j = 0; j < vectors; j++)
            score(task, &job, first + j * WIDTH, queries, scores + j);
        _Pragma("nounroll") for (int i = 0; i < ROWS; i++) {
            vec *x = scores + i * BLOCK_VECTORS, lanes = tops[i];
            for (int j = 0; j < vectors; j++)
                lanes = larger(lanes, x[j]);
            float top = largest_lane(lanes);
            fading[i] = weight_of((tops[i] - top) * to_log2).s0;
            tops[i] = top;
            totals[i] *= fading[i];
            for (int j = 0; j < vectors; j++) {
                x[j] = weight_of((x[j] - top) * to_log2);
                totals[i] += x[j];
            }
        }
        add_values(streamed_lines(task, &job, true), first, count, (float *)scores, fading, sums);
    }

    _Pragma("nounroll") for (int i = 0; i < min(ROWS, job.rows - job.own_first); i++) {
        float total = as_float(sum_of_lanes(as_uvec(totals[i])));
        float factor = total == 0.0f ? 0.0f : 1.0f / total;
        keep_totals(task, &job, job.own_first + i, tops[i], total);
        _Pragma("nounroll") for (int c = 0; c < ALONG(E_WIDTH); c++)
            store_columns(dst, job.own_first + i, c * WIDTH, sums[c * MAX_ROWS + i] * factor);
    }
}

KERNEL attention_rows(Params p, ATTENTION_PARAMETERS) {
    Task task = ATTENTION_TASK(&p.attention);
    attend(&task);
}
