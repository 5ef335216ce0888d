/* Products, and norms of any order, which leave float32's range too easily to take plainly. An
 * accumulator is a moderate number together with the scale that it is to be read at. */
#define FIELDS 2
#define CAN_SKEW
#include "common/post_ops.h"
#include "common/reduce.h"

#define DST SPEC(16)
/* The bits of the order p, or 0 for a product. */
#define ORDER_BITS SPEC(17)
#define EPS_IS_FLOOR SPEC(18)

#define ORDER as_float(ORDER_BITS)

/* A product is MANTISSA * 2^EXPONENT, where the latter holds an int's bits. */
#define MANTISSA field[0]
#define EXPONENT field[1]
/* A norm's p-th power is SUM * PEAK^p. */
#define SUM field[0]
#define PEAK field[1]

typedef struct {
    Reduction shape;
    View dst;
    float eps_root; /* the p-th root of |eps|, with the sign of eps */
} Params;

typedef struct {
    const Params *p;
    Tensor dst;
    const global void *src;
    const PostOps *post_ops;
} Task;

INLINE Acc identity(void) {
    return ORDER_BITS ? (Acc){{0.0f, FLT_MIN}} : (Acc){{1.0f, 0.0f}};
}

/* x * 2^exponent, with a mantissa from 1 to 2. Zeros, infinities and NaN stay as they are. */
INLINE Acc normalized(vec x, ivec exponent) {
    ivec is_subnormal = fabs(x) < FLT_MIN;
    x = is_subnormal ? x * 0x1p24f : x;
    ivec own = ((x != 0.0f) & (fabs(x) < INFINITY)) ? (as_ivec(x) >> 23 & 255) - 127 : 0;
    exponent = clamp(exponent + own - (is_subnormal & 24), -(1 << 29), 1 << 29);
    return (Acc){{as_vec(as_ivec(x) - (own << 23)), as_vec(exponent)}};
}

INLINE vec power_of_two(ivec exponent) {
    return as_vec((exponent + 127) << 23);
}

/* (x / peak)^p. */
INLINE vec share_of(vec x, vec peak) {
    return raised(quotient(x, peak), (vec)ORDER);
}

INLINE Acc at_peak(Acc acc, vec peak) {
    if (RARELY(any_lane(acc.PEAK != peak, LANES)))
        acc.SUM *= share_of(acc.PEAK, peak);
    return (Acc){{acc.SUM, peak}};
}

INLINE Acc merge(Acc a, Acc b) {
    if (!ORDER_BITS)
        return normalized(a.MANTISSA * b.MANTISSA, as_ivec(a.EXPONENT) + as_ivec(b.EXPONENT));
    ivec leads = a.PEAK >= b.PEAK;
    Acc low = {{leads ? b.SUM : a.SUM, leads ? b.PEAK : a.PEAK}};
    Acc joined = at_peak(low, leads ? a.PEAK : b.PEAK);
    return (Acc){{joined.SUM + (leads ? a.SUM : b.SUM), joined.PEAK}};
}

/* The peak has only as many bits as keep a term below 2^16, so that it seldom moves. */
INLINE Acc add_to_norm(Acc acc, vec magnitude, float sign) {
    int dropped = clamp(23 + 3 + 127 - (ORDER_BITS >> 23), 0, 23);
    vec finite = magnitude < FLT_MAX ? magnitude : FLT_MAX;
    acc = at_peak(acc, larger(acc.PEAK, as_vec(as_ivec(finite) & -(1 << dropped))));
    return (Acc){{fma(share_of(magnitude, acc.PEAK), (vec)sign, acc.SUM), acc.PEAK}};
}

INLINE Acc accumulate(const Task *task, Acc acc, Place place) {
    vec x = read_place(place, task->src);
    if (ORDER_BITS)
        return add_to_norm(acc, place.valid ? fabs(x) : 0.0f, 1.0f);
    return merge(acc, normalized(place.valid ? x : 1.0f, 0));
}

INLINE void finish(const Task *task, Acc acc, vec unit, idx k, int lanes) {
    float eps_root = task->p->eps_root;
    vec y;
    if (ORDER_BITS) {
        if (!EPS_IS_FLOOR)
            acc = add_to_norm(acc, fabs(eps_root), eps_root < 0.0f ? -1.0f : 1.0f);
        y = acc.PEAK * raised(acc.SUM, quotient(1.0f, ORDER));
        y = EPS_IS_FLOOR ? max_or_nan(y, eps_root) : y;
    } else {
        ivec exponent = clamp(as_ivec(acc.EXPONENT), -200, 200), part = exponent >> 1;
        y = acc.MANTISSA * power_of_two(part) * power_of_two(exponent - part);
    }
    put(task->dst, k, lanes, apply_post_ops(task->post_ops, k, lanes, y));
}

#include <reduce_loop.h>

KERNEL reduction_scaled(Params p, global float *partials, const global float *restrict merged,
                        global void *dst, const global void *restrict src, POST_OP_PARAMETERS) {
    PostOps post_ops = POST_OPS;
    Task task = {&p, tensor(dst, DST, &p.dst), src, &post_ops};
    REDUCE(&task, ((Stage){&p.shape, merged, partials}));
}
