/* Pooling over windows of any size, and of integers that floats cannot hold. */
#include "common/exact_post_ops.h"
#include "common/pooling_forward.h"
#include "common/pooling_general.h"

/* Set to compute in integers. */
#define IS_EXACT SPEC(30)

/* The taps of a cell's windows that lie inside the image. */
typedef struct {
    idx base;
    Range d, h, w;
} Taps;

INLINE Range taps_inside(const Pooling *p, int axis, int o) {
    return (Range){taps_before(p, axis, o, 0).s0, taps_before(p, axis, o, p->axes[axis].image).s0};
}

INLINE Taps find_taps(const Pooling *p, Cell cell) {
    Taps taps = {locate_plane(IMAGE, &p->image.planes, cell.plane), taps_inside(p, D, cell.depth),
                 taps_inside(p, H, cell.height), taps_inside(p, W, cell.column)};
    taps.d.end = is_empty(taps.h) || is_empty(taps.w) ? 0 : taps.d.end;
    return taps;
}

#define EACH_TAP_INSIDE(kd, kh, kw, taps)                                                          \
    for (int kd = (taps).d.first; kd < (taps).d.end; kd++)                                         \
        for (int kh = (taps).h.first; kh < (taps).h.end; kh++)                                     \
            for (int kw = (taps).w.first; kw < (taps).w.end; kw += TERMS_AT_ONCE)

/* Lanes past a row's last tap hold 0. */
INLINE uvec read_tap(const Task *task, Cell cell, Taps taps, int kd, int kh, int kw) {
    const Pooling *p = task->p;
    idx offset = spatial_offset(&p->image, tap_at(p, D, cell.depth, kd),
                                tap_at(p, H, cell.height, kh), tap_at(p, W, cell.column, kw));
    int lanes = term_lanes(cell, taps.w.end - kw);
    uvec bits = load_lanes(task->image, p->image.span, taps.base + offset, lanes);
    return TERMS_AS_LANES ? (LANE_IDS < lanes ? bits : 0) : bits;
}

INLINE Pooled largest(const Task *task, Cell cell, Taps taps) {
    Pooled acc = nothing_pooled(first_window_tap(task->p, cell.depth, cell.height, cell.column));
    EACH_TAP_INSIDE(kd, kh, kw, taps) {
        uvec bits = read_tap(task, cell, taps, kd, kh, kw);
        vec x = ALGORITHM == MAXIMUM ? decode(type_of(IMAGE), bits)
                                     : as_vec(decode_integers(type_of(IMAGE), bits));
        acc = combine(acc, x, tap_number(kd, kh, kw), -1);
    }
    return acc;
}

INLINE vec scaled_average(const Task *task, Cell cell, Taps taps, float scale) {
    LongSum sum = {0};
    EACH_TAP_INSIDE(kd, kh, kw, taps)
    add_to_sum(&sum, decode(type_of(IMAGE), read_tap(task, cell, taps, kd, kh, kw)) * scale);
    ivec divisor = whole_divisor(task->p, cell.depth, cell.height, cell.column);
    return quotient(cell_total(sum), to_vec(divisor));
}

INLINE vec average(const Task *task, Cell cell, Taps taps) {
    vec y = scaled_average(task, cell, taps, 1.0f);
    if (can_overflow(IMAGE) && any_lane(~is_finite(y), cell.lanes))
        return mended(y, scaled_average(task, cell, taps, MENDING_SCALE));
    return y;
}

INLINE lvec exact_total(const Task *task, Cell cell, Taps taps) {
    lvec sum = 0;
    EACH_TAP_INSIDE(kd, kh, kw, taps)
    sum += decode_exact(type_of(IMAGE), read_tap(task, cell, taps, kd, kh, kw));
    UNROLLED(lane, WIDTH, TERMS_AS_LANES ? LANES : 0)
        sum.s0 += lane ? sum[lane] : 0;
    return sum;
}

INLINE void pool_cell(const Task *task, Cell cell) {
    const Pooling *p = task->p;
    Taps taps = find_taps(p, cell);
    idx offset = cell_offset(POOLED, &p->pooled, cell);
    idx i = post_op_index(p, cell.plane, cell.depth, cell.height, cell.column);
    Pooled top = is_maximum() ? largest(task, cell, taps) : nothing_pooled(0);
    if (HAS_WORKSPACE)
        store_cell(task->workspace, offset, cell, encode_integers(WORKSPACE_TYPE, top.tap));
    uvec bits;
    /* The maximum of no taps is minus infinity, which is no integer. */
    if (IS_EXACT && !(is_maximum() && is_empty(taps.d))) {
        lvec total = is_maximum() ? to_lvec(as_ivec(top.value)) : exact_total(task, cell, taps);
        lvec divisor = to_lvec(whole_divisor(p, cell.depth, cell.height, cell.column));
        bits = finish_chain(task->post_ops, type_of(POOLED), i, cell.lanes, total, divisor,
                            !is_maximum());
    } else {
        vec y = IS_EXACT ? -INFINITY : is_maximum() ? top.value : average(task, cell, taps);
        bits = encode(type_of(POOLED), apply_post_ops(task->post_ops, i, cell.lanes, y));
    }
    store_cell(task->pooled, offset, cell, bits);
}

KERNEL pooling_general(Params p, global void *dst, global void *workspace,
                       const global void *restrict src, POST_OP_PARAMETERS) {
    PostOps post_ops = POST_OPS;
    View read = {p.read_step}, written = {p.written_step};
    Tensor pooled = tensor(dst, POOLED, &written);
    Task task = {&p.pooling, tensor(src, IMAGE, &read), pooled,
                 alike(pooled, workspace, WORKSPACE_TYPE), .post_ops = &post_ops};
    EACH_CELL(index, &p.cells)
    pool_cell(&task, find_cell(&p.cells, index));
}
