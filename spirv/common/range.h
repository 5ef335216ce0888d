/* Sums whose result fits float32 though a step on the way does not. They are taken as usual, and in
 * the rare case that one leaves the range, once more with every value times a `unit`. That is a
 * power of two, so it costs no accuracy.
 *
 * A kernel that defines CAN_RESCALE also defines, for the loop that it includes:
 *   vec unit_for(task, acc)      1 where the accumulator is sound, and else the unit to use
 *   Acc rescaled(acc, factor)    the accumulator of the same values times `factor` */
#pragma once

#include "base.h"

/* Clear when the source's type leaves room for any sum. */
#define WIDE_RANGE SPEC(30)
#ifdef CAN_RESCALE
#define RESCALES WIDE_RANGE
#else
#define RESCALES false
#define unit_for(task, acc) ((vec)1.0f)
#define rescaled(acc, factor) ((void)(factor), (acc))
#endif

/* Even squares have room after these. */
#define SHRINK 0x1p-100f
#define GROW 0x1p100f
/* A smaller sum of squares may have lost terms that count. */
#define TINY_SQUARES 0x1p-90f
/* The factor by which a gradient makes room for the terms that join it element by element. */
#define HEADROOM 0x1p-12f

/* What to multiply terms by, which `factor` * `scale` is then divided by: the `usual` power of two,
 * unless that would overflow. The terms of a result that fits are small then, and can grow. */
INLINE float room_beside(vec factor, vec scale, int lanes, float usual) {
    return any_lane(fabs(factor * scale) > 0x1p127f * usual, lanes) ? 1 / HEADROOM : usual;
}

/* 1 / unit. */
INLINE vec worth_of(vec unit) {
    return as_vec(0x7f000000 - as_ivec(unit));
}

/* The margin lets work-items whose roundings differ go by the verdict of any one of them. */
INLINE vec unit_of_sum(vec sum) {
    return fabs(sum) < 0x1p120f ? (vec)1.0f : (vec)SHRINK;
}

/* Of a gradient's `sum` and its `moment` with src. A NaN beside a small sum comes from src, since
 * terms that overflow leave none, and shrinking would only lose that sum. */
INLINE vec unit_of_gradient(vec moment, vec sum) {
    ivec is_lost = (moment != moment) & (sum != 0.0f) & (fabs(sum) < 0x1p-2f);
    return is_lost ? 1.0f : unit_of_sum(fabs(moment) + fabs(sum));
}

INLINE vec unit_of_squares(vec squares, ivec may_grow) {
    return (may_grow & (squares < TINY_SQUARES)) ? GROW : unit_of_sum(squares);
}
