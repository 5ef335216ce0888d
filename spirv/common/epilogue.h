/* From a product's sums to dst: zero points, scales, bias, post-ops and the last rounding. */
#pragma once

#include "product.h"

#include "exact_post_ops.h"

#define DST SPEC(18)
/* A bit for each Option that takes part. */
#define PRESENT SPEC(19)
#define BIAS_TYPE SPEC(20)
/* Set if the sums, the bias and the first EXACT_COUNT post-ops stay in integers. */
#define EXACT SPEC(21)
/* What the loop added to the weights; see FLIPPED. */
#define WEIGHTS_SHIFT SPEC(22)

/* Each broadcasts to dst. Zero points are taken from exact sums afterwards, for which they need the
 * plain sums of the rows of src and of the columns of the weights. If those leave some of the depth
 * out, they come with the counts of their terms. */
enum Option {
    BIAS,
    SRC_SCALES,
    WEIGHTS_SCALES,
    DST_SCALES,
    SRC_ZERO_POINTS,
    WEIGHTS_ZERO_POINTS,
    DST_ZERO_POINTS,
    ROW_SUMS,
    COLUMN_SUMS,
    TERM_COUNTS,
    OPTIONS
};

typedef struct {
    Strides dst, options[OPTIONS];
    idx part_stride;
} EpilogueLayout;

typedef struct {
    const Shape *shape;
    const EpilogueLayout *layout;
    global uchar *dst;
    const global uchar *options[OPTIONS];
    const PostOps *post_ops;
} Epilogue;

/* A kernel's last parameters, and the Epilogue that they make. */
#define EPILOGUE_PARAMETERS                                                                        \
    global uchar *dst, const global uchar *bias, const global uchar *src_scales,                   \
        const global uchar *weights_scales, const global uchar *dst_scales,                        \
        const global uchar *src_zero_points, const global uchar *weights_zero_points,              \
        const global uchar *dst_zero_points, const global uchar *row_sums,                         \
        const global uchar *column_sums, const global uchar *term_counts, POST_OP_PARAMETERS
#define EPILOGUE(shape, layout, post_ops)                                                          \
    {shape,                                                                                        \
     layout,                                                                                       \
     dst,                                                                                          \
     {bias, src_scales, weights_scales, dst_scales, src_zero_points, weights_zero_points,          \
      dst_zero_points, row_sums, column_sums, term_counts},                                        \
     post_ops}

typedef struct {
    idx batch, part, row, column;
    int lanes;
} Spot;

INLINE bool has(int option) {
    return PRESENT >> option & 1;
}

INLINE idx offset_at(const Shape *shape, const Strides *strides, Spot at) {
    return batch_offset(shape, strides, at.batch) + at.row * strides->row +
           at.column * strides->column;
}

INLINE uvec read_option(const Epilogue *e, int option, Spot at) {
    if (!has(option))
        return 0;
    const Strides *strides = &e->layout->options[option];
    int size = option == BIAS ? size_of(BIAS_TYPE) : 4;
    size_t offset = (uidx)offset_at(e->shape, strides, at);
    return read_evenly(size, e->options[option] + offset * size, strides->column, at.lanes);
}

/* The sum of (a - a0)(b - b0) is that of a b, less b0 times that of a, less a0 times that of b -
 * b0. */
typedef struct {
    ivec src_zero, weights_zero, row_sum, column_sum, terms;
} Centring;

INLINE lvec centre_exactly(Centring c, lvec sums) {
    if (has(ROW_SUMS))
        sums -= (to_lvec(c.weights_zero) + WEIGHTS_SHIFT) * to_lvec(c.row_sum);
    if (!has(COLUMN_SUMS))
        return sums;
    lvec column = to_lvec(c.column_sum) - to_lvec(c.terms) * to_lvec(c.weights_zero);
    lvec zero = to_lvec(c.src_zero);
    return exact_sum(sums,
                     has(WEIGHTS_ZERO_POINTS) ? exact_product(-zero, column) : -zero * column);
}

/* The same in 32 bits, which is right in the lanes that `fit`. */
INLINE ivec centre_quickly(Centring c, ivec sums, ivec *fit) {
    uvec zero = as_uvec(c.weights_zero);
    uvec column = as_uvec(c.column_sum) - as_uvec(c.terms) * zero;
    uvec taken = (zero + (uint)WEIGHTS_SHIFT) * as_uvec(c.row_sum) + as_uvec(c.src_zero) * column;
    vec size = fabs(to_vec(c.weights_zero));
    vec bound = fabs(to_vec(sums)) + (size + 128.0f) * fabs(to_vec(c.row_sum)) +
                fabs(to_vec(c.src_zero)) * (fabs(to_vec(c.column_sum)) + to_vec(c.terms) * size);
    *fit = bound < 0x1.fp30f;
    return as_ivec(as_uvec(sums) - taken);
}

INLINE global uchar *dst_address(const Epilogue *e, Spot at) {
    size_t offset =
        (uidx)(offset_at(e->shape, &e->layout->dst, at) + at.part * e->layout->part_stride);
    return e->dst + offset * (uint)size_of(type_of(DST));
}

/* The options may have been read already, into `shared`. */
INLINE uvec option_at(const Epilogue *e, const uvec *shared, int option, Spot at) {
    return shared ? shared[option] : read_option(e, option, at);
}

#ifdef CPU_SCHEDULE
/* Fewer than WIDTH lanes of 1 or 2 bytes: as words, and then those that fill none. */
INLINE void write_small_lanes(int size, global uchar *address, int lanes, uvec bits) {
    uvec words = 0;
    if (size == 2)
        words.lo = as_uint8(convert_ushort16(bits >> 16));
    else
        words.lo.lo = as_uint4(convert_uchar16(bits >> 24));
    write_some_words((global uint *)address, lanes * size / 4, words);
    _Pragma("nounroll") for (int lane = lanes & -(4 / size); lane < lanes; lane++)
        write_element(size, address + lane * size, bits[lane]);
}
#endif

/* Exact sums are `sums` + 2^32 `carries`. */
INLINE void complete_with(const Epilogue *e, const uvec *shared, Spot at, Numbers sums,
                          ivec carries) {
    const Shape *shape = e->shape;
    int type = type_of(DST), size = size_of(type), lanes = at.lanes;
    idx i = (at.batch * shape->rows + at.row) * shape->columns + at.column;
    uvec bias = option_at(e, shared, BIAS, at), zero = option_at(e, shared, DST_ZERO_POINTS, at);
    bool is_scaled = has(DST_SCALES),
         stays_exact = EXACT && EXACT_COUNT == POST_COUNT && !is_scaled;
    bool is_centred = has(ROW_SUMS) || has(COLUMN_SUMS);

    vec y = as_vec(sums);
    lvec whole = 0;
    ivec fit = -1, small = as_ivec(sums);
    if (INTEGER) {
        Centring c = {
            as_ivec(option_at(e, shared, SRC_ZERO_POINTS, at)),
            as_ivec(option_at(e, shared, WEIGHTS_ZERO_POINTS, at)),
            as_ivec(option_at(e, shared, ROW_SUMS, at)),
            as_ivec(option_at(e, shared, COLUMN_SUMS, at)),
            has(TERM_COUNTS) ? as_ivec(option_at(e, shared, TERM_COUNTS, at)) : (int)shape->depth,
        };
        if (is_centred)
            small = centre_quickly(c, small, &fit);
        y = to_vec(small);
        whole = to_lvec(small);
        if (RARELY(any_lane(~fit | (carries != 0), lanes))) {
            lvec total = to_lvec(as_ivec(sums)) + (to_lvec(carries) << 32);
            whole = centre_exactly(c, total);
            y = to_vec(whole);
        }
    }
    if (EXACT) {
        whole = has(BIAS) ? exact_sum(whole, decode_exact(BIAS_TYPE, bias)) : whole;
        whole = apply_exact_post_ops(e->post_ops, i, lanes, whole, 1);
        y = to_vec(whole);
    } else {
        y = has(SRC_SCALES) ? y * as_vec(option_at(e, shared, SRC_SCALES, at)) : y;
        y = has(WEIGHTS_SCALES) ? y * as_vec(option_at(e, shared, WEIGHTS_SCALES, at)) : y;
        y = has(BIAS) ? y + decode(BIAS_TYPE, bias) : y;
    }
    y = apply_post_ops_from(EXACT_COUNT, e->post_ops, i, lanes, y);
    y = is_scaled ? quotient(y, as_vec(option_at(e, shared, DST_SCALES, at))) : y;

    /* An int32's zero point is added in integers, but for the bit that decides a tie. */
    bool adds_exactly = has(DST_ZERO_POINTS) && type == S32;
    uvec rough = stays_exact ? 0 : adds_exactly ? zero & 1 : zero;
    y = has(DST_ZERO_POINTS) ? y + decode(S32, rough) : y;
    uvec bits = encode(type, y);
    if (stays_exact)
        bits = encode_exact(type, whole + decode_exact(S32, zero));
    else if (adds_exactly)
        bits = encode_exact(S32, round_to_exact(y) + decode_exact(S32, y == y ? zero - rough : 0));

    global uchar *address = dst_address(e, at);
#ifdef CPU_SCHEDULE
    if (access_of(DST) == RUN && size < 4 && !is_whole(lanes))
        return write_small_lanes(size, address, lanes, bits);
#endif
    if (access_of(DST) != RUN || !is_whole(lanes))
        write_strided(size, address, e->layout->dst.column, lanes, bits);
    else if (type == BF16 && !stays_exact)
        store_run(BF16, false, address, lanes, y);
    else
        write_run(size, false, address, lanes, bits);
}

INLINE void complete(const Epilogue *e, Spot at, Numbers sums, ivec carries) {
    complete_with(e, 0, at, sums, carries);
}

#ifdef CPU_SCHEDULE
/* The same columns of so many `rows`, whose sums are `pitch` words apart. */
INLINE void complete_rows(const Epilogue *e, Spot at, int rows, const uint *sums, int pitch) {
    bool is_even = at.lanes == WIDTH;
    UNROLLED(option, OPTIONS, OPTIONS)
        is_even &= !has(option) || !e->layout->options[option].row;
    uvec shared[OPTIONS];
    UNROLLED(option, OPTIONS, OPTIONS)
        shared[option] = read_option(e, option, at);
    if (is_even) {
        at.lanes = WIDTH;
        _Pragma("nounroll") for (int row = 0; row < rows; row++, at.row++, sums += pitch)
            complete_with(e, shared, at, vload16(0, sums), 0);
        return;
    }
    _Pragma("nounroll") for (int row = 0; row < rows; row++, at.row++, sums += pitch) {
        UNROLLED(option, OPTIONS, OPTIONS) {
            if (has(option) && e->layout->options[option].row)
                shared[option] = read_option(e, option, at);
        }
        complete_with(e, shared, at, vload16(0, sums), 0);
    }
}

/* So many `rows` of `bytes`, or of one lane for each line of the cache if they `step` further. */
INLINE void prefetch_rows(const global uchar *address, idx pitch, int rows, int bytes, idx step) {
    for (int row = 0; row < rows; row++, address += pitch) {
        for (int at = 0; at < bytes; at += 1 << LINE_BITS)
            prefetch_line(address + at * step);
    }
}

/* Prefetches so many `rows` and `vectors` of the binary operands and of dst. A core may drop the
 * end of such a burst, so the loads go first: nothing waits for a store. */
INLINE void expect_rows(const Epilogue *e, Spot at, int rows, int vectors) {
    const Shape *shape = e->shape;
    idx i = (at.batch * shape->rows + at.row) * shape->columns + at.column;
    for (int n = 0; n < (POST_BINARY ? POST_COUNT : 0); n++) {
        const global PostOp *op = e->post_ops->table + n;
        if (op->kind != BINARY_KIND || op->view.step != 1)
            continue;
        idx first = locate_operand(op, i), pitch = locate_operand(op, i + shape->columns) - first;
        int size = size_of(op->type);
        prefetch_rows(e->post_ops->operands[n] + first * size, pitch * size, pitch ? rows : 0,
                      vectors * WIDTH * size, 1);
    }
    int size = size_of(type_of(DST));
    const Strides *strides = &e->layout->dst;
    prefetch_rows(dst_address(e, at), strides->row * size, rows, vectors * WIDTH * size,
                  access_of(DST) == RUN ? 1 : strides->column);
}
#endif
