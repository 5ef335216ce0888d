/* Copies sequences with zeros past their lengths. A NaN there would reach the weights' gradient. */
#include <access.h>

#define SIZE SPEC(16)

/* A work-item copies `share` channels of one time and row, of which there are `parts`. */
typedef struct {
    Axis parts, rows;
    idx steps, channels, share, time_step, row_step, channel_step, lengths_step, pitch;
} Params;

KERNEL rnn_mask(Params p, global uchar *dst, const global uchar *src, const global int *lengths) {
    idx time = item_index(), first = split_off(&time, p.parts) * p.share;
    global uchar *to = dst + (size_t)time * p.pitch * SIZE;
    idx row = split_off(&time, p.rows), end = min(first + p.share, p.channels);
    if (time >= p.steps)
        return;
    bool is_kept = time < lengths[row * p.lengths_step];
    src += (size_t)(time * p.time_step + row * p.row_step) * SIZE;
    for (idx channel = first; channel < end; channel += LANES) {
        int lanes = min(end - channel, (idx)LANES);
        const global uchar *from = src + (size_t)(channel * p.channel_step) * SIZE;
        uvec bits = is_kept ? read_evenly(SIZE, from, p.channel_step, lanes) : 0;
        write_evenly(SIZE, to + (size_t)channel * SIZE, 1, lanes, bits);
    }
}
