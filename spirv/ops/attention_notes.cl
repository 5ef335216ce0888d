/* The Note of each row, ahead of attention's backward pass. It takes diff_dst as own_e, and dst as
 * result_e. A job is a tile of rows, each of which has TEAM work-items. */
// build: cpu
// build: gpu
// build: sm_75
#include <attention_lines.h>

#define TEAM SPEC(1)

#define ROWS_AHEAD 12

typedef struct {
    Attention attention;
} Params;

INLINE float share_of_row(const Task *task, const Job *job, int row, int member) {
    Lines gradients = own_lines(task, job, true), outputs = result_lines(task, job, true);
    const global uchar *gradient = address_in(gradients, row, 0);
    const global uchar *output = address_in(outputs, row, 0);
    vec sums = 0.0f;
    for (int column = member * LANES; column < E_WIDTH; column += TEAM * LANES)
        sums = fma(load_columns(gradients, gradient, column), load_columns(outputs, output, column),
                   sums);
    return as_float(sum_of_lanes(as_uvec(sums)));
}

INLINE void write_note(const Task *task, const Job *job, int row, float sum) {
    long place = place_of_row(task->p, job, 0, row);
    Totals totals = task->totals[place];
    float logarithm = totals.total == 0.0f ? 0.0f : -log2(totals.total);
    ((global Note *)task->notes)[place] = (Note)(totals.top, logarithm, sum, 0.0f);
}

KERNEL attention_notes(Params p, ATTENTION_PARAMETERS) {
    Task task = ATTENTION_TASK(&p.attention);
    Job job = job_at(&task, get_group_id(0));
#ifdef CPU_SCHEDULE
    for (int row = job.own_first; row < min(job.own_first + task.p->tile_lines, job.rows); row++) {
        prefetch_whole_line(own_lines(&task, &job, true), row + ROWS_AHEAD);
        prefetch_whole_line(result_lines(&task, &job, true), row + ROWS_AHEAD);
        write_note(&task, &job, row, share_of_row(&task, &job, row, 0));
    }
#else
    local float shares[GROUP_SIZE];
    int item = get_local_id(0), member = item & (TEAM - 1);
    int row = job.own_first + (item >> log2_of(TEAM));
    shares[item] = row < job.rows ? share_of_row(&task, &job, row, member) : 0.0f;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (member == 0 && row < job.rows) {
        float sum = 0.0f;
        for (int n = 0; n < TEAM; n++)
            sum += shares[item + n];
        write_note(&task, &job, row, sum);
    }
#endif
}
