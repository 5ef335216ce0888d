/* Joins the results of a forward pass whose keys were split, in a fixed order. A job is one row.
 * The work-items of a GPU lie ACROSS its vectors, and DOWN its parts. */
// build: cpu
// build: gpu
// build: sm_75
#include <attention_lines.h>

/* Powers of two. */
#define ACROSS SPEC(1)
#define DOWN SPEC(2)

typedef struct {
    Attention attention;
    int parts;
} Params;

/* `sums` are not yet divided by the total. */
typedef struct {
    vec sums;
    float top, total;
} Share;

INLINE Share joined(const Attention *p, Share a, Share b) {
    float top = fmax(a.top, b.top);
    vec tops = a.top;
    tops.s1 = b.top;
    vec weights = quick_exp2((tops - top) * p->to_log2);
    return (Share){a.sums * weights.s0 + b.sums * weights.s1, top,
                   a.total * weights.s0 + b.total * weights.s1};
}

/* The rows of `part_results` have whole vectors. */
KERNEL attention_merge(Params p, ATTENTION_PARAMETERS, const global float4 *part_results,
                       const global Totals *part_totals) {
    Task task = ATTENTION_TASK(&p.attention);
    Job job = job_at(&task, get_group_id(0));
    int item = get_local_id(0), row = job.own_first, down = item >> log2_of(ACROSS);
    int column = (item & (ACROSS - 1)) * WIDTH, pitch = padded_to(E_WIDTH, WIDTH);
#ifdef CPU_SCHEDULE
    for (; column < E_WIDTH; column += WIDTH)
#else
    local float shown[(WIDTH + 2) * GROUP_SIZE];
#endif
    {
        Share share = {0.0f, LOWEST_TOP, 0.0f};
        for (int part = down; part < p.parts && column < E_WIDTH; part += DOWN) {
            long place = place_of_row(task.p, &job, part, row);
            const global float4 *from = part_results + (place * pitch + column) / 4;
            vec results = as_vec(read_run(sizeof(float), (const global uchar *)from, WIDTH));
            Totals of_part = part_totals[place];
            Share next = {results * of_part.total, of_part.top, of_part.total};
            share = joined(task.p, share, next);
        }
#ifndef CPU_SCHEDULE
#define SHOWN(n, other) shown[(n) * GROUP_SIZE + (other)]
        for (int distance = DOWN / 2; distance > 0; distance /= 2) {
            if (down >= distance && down < 2 * distance) {
                EACH_LANE(n)
                    SHOWN(n, item) = share.sums[n];
                SHOWN(WIDTH, item) = share.top;
                SHOWN(WIDTH + 1, item) = share.total;
            }
            barrier(CLK_LOCAL_MEM_FENCE);
            if (down < distance) {
                int other = item + distance * ACROSS;
                Share next = {0.0f, SHOWN(WIDTH, other), SHOWN(WIDTH + 1, other)};
                EACH_LANE(n)
                    next.sums[n] = SHOWN(n, other);
                share = joined(task.p, share, next);
            }
        }
#endif
        if (down == 0 && column < E_WIDTH) {
            vec results = share.total == 0.0f ? 0.0f : share.sums / share.total;
            store_columns(result_lines(&task, &job, true), row, column, results);
            if (column == 0)
                keep_totals(&task, &job, row, share.top, share.total);
        }
    }
}
