/* The gradient of pooling over windows of any size, at the cost of the windows that cover each
 * element. */
#include "common/pooling_backward.h"
#include "common/pooling_general.h"

INLINE int period_of(const Params *params, int axis) {
    return dilation_of(axis) == 1 ? 1 : params->sharing[axis].period;
}

/* The windows that have a tap at `coordinate`: from the first on, a period apart. */
INLINE Range windows_over(const Params *params, int axis, int coordinate) {
    const Pooling *p = &params->pooling;
    int padded = coordinate + padding_of(p, axis);
    uint stride = stride_of(axis), period = period_of(params, axis);
    uint earliest = max(padded - (kernel_of(axis) - 1) * dilation_of(axis), 0);
    Range windows = {(earliest + stride - 1) / stride,
                     min((int)(padded / stride) + 1, (int)p->axes[axis].pooled)};
    if (dilation_of(axis) == 1)
        return windows;
    uint common = dilation_of(axis) / period;
    uint phase = (ulong)(padded / common) * (uint)params->sharing[axis].inverse % period;
    windows.first += (phase + period - windows.first % period) % period;
    windows.end = padded % common ? 0 : windows.end;
    return windows;
}

/* The taps of the windows `o` that lie at `coordinate`. */
INLINE ivec taps_over(const Pooling *p, int axis, ivec o, int coordinate) {
    uvec distance = as_uvec(coordinate + padding_of(p, axis) - o * stride_of(axis));
    return as_ivec(distance / (uint)dilation_of(axis));
}

/* `scale` times what the cell gets from the windows of row `oh` from `ow` on, of which `left`
 * remain. */
INLINE vec owed(const Params *params, const Task *task, Cell cell, idx base, int od, int oh, int ow,
                int left, float scale) {
    const Pooling *p = task->p;
    idx offset = base + spatial_offset(&p->pooled, od, oh, ow);
    int lanes = term_lanes(cell, left);
    ivec columns = TERMS_AS_LANES ? ow + min(LANE_IDS, lanes - 1) * period_of(params, W) : ow;
    vec g = decode(type_of(POOLED), load_lanes(task->pooled, p->pooled.span, offset, lanes));
    if (is_maximum()) {
        uvec winners = load_lanes(task->workspace, p->pooled.span, offset, lanes);
        ivec taps =
            taps_over(p, W, columns, cell.column) +
            tap_number(taps_over(p, D, od, cell.depth).s0, taps_over(p, H, oh, cell.height).s0, 0);
        g = decode_integers(WORKSPACE_TYPE, winners) == taps ? g * scale : 0.0f;
    } else {
        g *= share_of(to_vec(whole_divisor(p, od, oh, columns))) * scale;
    }
    return TERMS_AS_LANES ? (LANE_IDS < lanes ? g : 0.0f) : g;
}

INLINE vec scaled_gradient(const Params *params, const Task *task, Cell cell, float scale) {
    Range d = windows_over(params, D, cell.depth), h = windows_over(params, H, cell.height);
    Range w = windows_over(params, W, cell.column);
    int period = period_of(params, W);
    int count = is_empty(h) || is_empty(w) ? 0 : (w.end - w.first - 1) / period + 1;
    idx base = locate_plane(POOLED, &task->p->pooled.planes, cell.plane);
    LongSum sum = {0};
    for (int od = d.first; od < d.end && count; od += period_of(params, D)) {
        for (int oh = h.first; oh < h.end; oh += period_of(params, H)) {
            for (int n = 0; n < count; n += TERMS_AT_ONCE) {
                int ow = w.first + n * period;
                add_to_sum(&sum, owed(params, task, cell, base, od, oh, ow, count - n, scale));
            }
        }
    }
    return cell_total(sum);
}

KERNEL pooling_general_backward(Params p, global void *diff_src,
                                const global void *restrict workspace,
                                const global void *restrict diff_dst) {
    View read = {p.read_step}, written = {p.written_step};
    Tensor pooled = tensor(diff_dst, POOLED, &read);
    Task task = {&p.pooling, tensor(diff_src, IMAGE, &written), pooled,
                 alike(pooled, workspace, WORKSPACE_TYPE)};
    EACH_CELL(index, &p.cells) {
        Cell cell = find_cell(&p.cells, index);
        vec g = scaled_gradient(&p, &task, cell, first_scale()) * (1 / first_scale());
        if (can_overflow(POOLED) && any_lane(~is_finite(g), cell.lanes))
            g = mended(g, scaled_gradient(&p, &task, cell, MENDING_SCALE));
        store_cell(task.image, cell_offset(IMAGE, &p.pooling.image, cell), cell,
                   encode(type_of(IMAGE), g));
    }
}
