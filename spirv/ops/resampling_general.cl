/* Resampling and its gradient without tables, for axes of any length and sums of any number of
 * taps. Each output works out its taps from exact ratios of integers. */
#include "common/overflow.h"
#include "common/cells.h"
#include "common/exact.h"
#include "common/long_sum.h"

#define SRC SPEC(16)
#define DST SPEC(17)
#define SPATIAL_AXES SPEC(18)
#define IS_LINEAR SPEC(19)
#define IS_GRADIENT SPEC(20)
/* Set to interpolate in integers, with cells of one output. */
#define IN_INTEGERS SPEC(21)

/* Along one axis, the first tap of output o is (slope * o + start) / step, rounded down. Its
 * distance from where o lies is `lead` less the remainder, and each further tap's is a `step` more.
 * A tap counts while that is below the `unit`, which is the length of a pixel of the forward pass's
 * src. The floats are slope, start and 1 over `step`, and 1 over `unit`. */
typedef struct {
    idx slope, start, step, lead, unit, taps;
    float ratio, shift, per_step, per_unit;
} Filter;

typedef struct {
    View planes;
    idx lane_step;
    idx strides[SPATIAL_RANK], extents[SPATIAL_RANK];
    idx span;
} Side;

typedef struct {
    Cells cells;
    Side src, dst;
    Filter filters[SPATIAL_RANK];
} Params;

typedef struct {
    ivec output, source, distance;
} Tap;

INLINE bool has_axis(int axis) {
    return axis >= SPATIAL_RANK - SPATIAL_AXES;
}

/* Floats get the quotient to within a few, so the remainder of that guess fits 32 bits. */
INLINE Tap first_tap(const Params *p, int axis, ivec o) {
    if (!has_axis(axis))
        return (Tap){0};
    const Filter *f = &p->filters[axis];
    int step = f->step;
    ivec first = to_ivec(fma(to_vec(o), (vec)f->ratio, (vec)f->shift));
    ivec rest = as_ivec(as_uvec(o) * (uint)f->slope + (uint)f->start - as_uvec(first) * (uint)step);
    ivec carry = to_ivec(rint(to_vec(rest) * f->per_step));
    rest -= carry * step;
    ivec below = rest < 0;
    return (Tap){o, first + carry + below, (int)f->lead - rest - (below & step)};
}

INLINE int tap_count(const Params *p, int axis) {
    return !has_axis(axis) ? 1 : IS_GRADIENT ? p->filters[axis].taps : 1 + IS_LINEAR;
}

INLINE Tap later_tap(const Params *p, int axis, Tap tap, int n) {
    return (Tap){tap.output, tap.source + n, tap.distance + n * (int)p->filters[axis].step};
}

INLINE ivec counts(const Params *p, int axis, Tap tap) {
    ivec inside = as_uvec(tap.source) < (uint)p->src.extents[axis];
    return has_axis(axis) ? inside & (tap.distance < (int)p->filters[axis].unit) : -1;
}

/* The weight times the unit. A position past the first or the last pixel belongs to it alone. */
INLINE ivec whole_weight(const Params *p, int axis, Tap tap) {
    int last = (IS_GRADIENT ? p->dst.extents[axis] : p->src.extents[axis]) - 1;
    ivec pixel = IS_GRADIENT ? tap.output : tap.source;
    ivec after = IS_GRADIENT ? tap.distance : -tap.distance;
    ivec is_past = after < 0 ? pixel == 0 : pixel == last;
    return (int)p->filters[axis].unit - (is_past ? 0 : max(after, -after));
}

INLINE vec weight_of(const Params *p, int axis, Tap tap) {
    if (!IS_LINEAR || !has_axis(axis))
        return 1.0f;
    ivec whole = whole_weight(p, axis, tap);
    return whole == (int)p->filters[axis].unit ? 1.0f : to_vec(whole) * p->filters[axis].per_unit;
}

/* A cell's first taps. */
typedef struct {
    const Params *p;
    Tensor src;
    idx base;
    int lanes;
    Tap d, h, w;
} Footprint;

INLINE uvec read_tap(const Footprint *at, Tap d, Tap h, Tap w) {
    const Side *src = &at->p->src;
    idx row = at->base + d.source.s0 * src->strides[D] + h.source.s0 * src->strides[H];
    ivec columns = clamp(w.source, 0, (int)src->extents[W] - 1);
    if (cell_shape() != COLUMNS)
        return load_lanes(at->src, src->span, row + columns.s0 * src->strides[W], at->lanes);
    uvec bits = 0;
    EACH_LANE(lane) {
        idx offset = row + columns[lane] * src->strides[W];
        bits[lane] = read_element(size_of(type_of(SRC)), address_of(at->src, offset));
    }
    return bits;
}

/* The taps along `axis` from `first` on. Those that count in no lane are skipped if lanes agree. */
#define EACH_TAP(tap, p, axis, first)                                                              \
    for (int tap##_number = 0; tap##_number < tap_count(p, axis); tap##_number++)                  \
        if (tap = later_tap(p, axis, first, tap##_number),                                         \
            (axis == W && cell_shape() == COLUMNS) || counts(p, axis, tap).s0)

INLINE vec scaled_sum(const Footprint *at, float scale) {
    const Params *p = at->p;
    LongSum sum = {0};
    Tap d, h, w;
    EACH_TAP(d, p, D, at->d) {
        EACH_TAP(h, p, H, at->h) {
            vec weight = scale * weight_of(p, D, d) * weight_of(p, H, h);
            EACH_TAP(w, p, W, at->w) {
                vec x = decode(type_of(SRC), read_tap(at, d, h, w));
                add_to_sum(&sum, counts(p, W, w) ? x * (weight * weight_of(p, W, w)) : 0.0f);
            }
        }
    }
    return total_of(sum);
}

#define FRACTION_BITS 30
/* The truncations on the way stay within so many of those bits. Rounding them off first lets an
 * exact half be seen as one. */
#define INEXACT_BITS 5

INLINE long weighted(const Params *p, int axis, Tap tap, long value) {
    if (!has_axis(axis))
        return value;
    long unit = p->filters[axis].unit, weight = whole_weight(p, axis, tap).s0;
    return value / unit * weight + value % unit * weight / unit;
}

/* In fixed point, and rounded half to even. */
INLINE long interpolated_integer(const Footprint *at) {
    const Params *p = at->p;
    long volume = 0;
    Tap d, h, w;
    EACH_TAP(d, p, D, at->d) {
        long image = 0;
        EACH_TAP(h, p, H, at->h) {
            long row = 0;
            EACH_TAP(w, p, W, at->w) {
                long x = as_int(read_tap(at, d, h, w).s0);
                row += weighted(p, W, w, x * (1L << FRACTION_BITS));
            }
            image += weighted(p, H, h, row);
        }
        volume += weighted(p, D, d, image);
    }
    return rounded_shift(rounded_shift(volume, INEXACT_BITS), FRACTION_BITS - INEXACT_BITS).s0;
}

INLINE uvec resampled(const Footprint *at) {
    int from = type_of(SRC), to = type_of(DST);
    if (!IS_LINEAR && !IS_GRADIENT) {
        uvec bits = read_tap(at, at->d, at->h, at->w);
        return from == to ? bits : encode(to, decode(from, bits));
    }
    if (IN_INTEGERS)
        return encode_exact(to, interpolated_integer(at));
    vec y = scaled_sum(at, 1.0f);
    if (can_overflow(SRC) && any_lane(~is_finite(y), at->lanes))
        y = mended(y, scaled_sum(at, MENDING_SCALE));
    return encode(to, y);
}

KERNEL resampling_general(Params p, global void *restrict dst, const global void *restrict src) {
    View read = {p.src.lane_step}, written = {p.dst.lane_step};
    EACH_CELL(index, &p.cells) {
        Cell cell = find_cell(&p.cells, index);
        ivec columns = cell.column + (cell_shape() == COLUMNS ? min(LANE_IDS, cell.lanes - 1) : 0);
        Footprint at = {&p,
                        tensor(src, SRC, &read),
                        locate_plane(SRC, &p.src.planes, cell.plane),
                        cell.lanes,
                        first_tap(&p, D, cell.depth),
                        first_tap(&p, H, cell.height),
                        first_tap(&p, W, columns)};
        idx offset = locate_plane(DST, &p.dst.planes, cell.plane) + cell.depth * p.dst.strides[D] +
                     cell.height * p.dst.strides[H] + cell.column * p.dst.strides[W];
        store_cell(tensor(dst, DST, &written), offset, cell, resampled(&at));
    }
}
