/* One of the two matrices of a product, as lines that run along the depth: the rows of src, or the
 * columns of the weights. Vectors are read in the direction in which it lies in memory, and
 * quantized values are expanded in registers. */
#pragma once

#include "product.h"
/* Only the kernels that take those pay for their code. */
#ifdef GATHERED_FACTORS
#include "gather.h"
#endif

/* A factor's traits are its type and these. */
enum FactorFlag {
    ALONG_DEPTH = 1 << TYPE_BITS, /* lanes are successive depths of one line, not lines */
    WHOLE = ALONG_DEPTH << 1,     /* they lie side by side, and aligned if the device needs that */
    SCALED = WHOLE << 1,
    CENTRED = SCALED << 1,
    RAGGED = CENTRED << 1,   /* a group may end within WIDTH depths from a multiple of WIDTH */
    FLIPPED = RAGGED << 1,   /* bytes move by 128, into the type of the other signedness */
    GATHERED = FLIPPED << 1, /* strides alone do not describe it; see gather.h */
};

/* Scales or zero points: `row` steps from line to line, and `column` from group to group. */
typedef struct {
    Strides strides;
    Divisor group;
} Grouped;

typedef struct {
    Strides values;
    Grouped scales, zero_points;
    idx span; /* one more than the last value's offset */
} FactorLayout;

typedef struct {
    const global uchar *values, *scales, *zero_points;
    idx start; /* of the values, which may have half a byte */
    const FactorLayout *layout;
    int traits;
#ifdef GATHERED_FACTORS
    const Gather *gather;
#endif
} Factor;

typedef struct {
    vec scale, zero_point;
} Scaling;

INLINE Factor factor(const Shape *shape, const FactorLayout *layout, int traits, idx batch,
                     const global uchar *values, const global uchar *scales,
                     const global uchar *zero_points) {
    scales += 4 * (size_t)batch_offset(shape, &layout->scales.strides, batch);
    zero_points += 4 * (size_t)batch_offset(shape, &layout->zero_points.strides, batch);
    idx start = batch_offset(shape, &layout->values, batch);
    return (Factor){values, scales, zero_points, start, layout, traits};
}

INLINE bool is(Factor f, int flags) {
    return f.traits & flags;
}

INLINE idx factor_offset(Factor f, idx line, idx k) {
    const Strides *strides = &f.layout->values;
    idx line_step = is(f, WHOLE) && !is(f, ALONG_DEPTH) ? 1 : strides->row;
    idx depth_step = is(f, WHOLE) && is(f, ALONG_DEPTH) ? 1 : strides->column;
    return f.start + line * line_step + k * depth_step;
}

INLINE const global uchar *factor_address(Factor f, idx offset) {
    int type = type_of(f.traits);
    size_t elements = (uidx)offset;
    return f.values + (is_nibble(type) ? elements / 2 : elements * (uint)size_of(type));
}

INLINE uint read_value(Factor f, idx offset) {
    const global uchar *address = factor_address(f, offset);
    int type = type_of(f.traits);
    return is_nibble(type) ? (uint)*address << (offset & 1 ? 24 : 28)
                           : read_element(size_of(type), address);
}

INLINE idx lane_step(Factor f) {
    return is(f, ALONG_DEPTH) ? f.layout->values.column : f.layout->values.row;
}

/* Two share a byte, the first in its low half. */
INLINE uvec spread_nibbles(uvec words) {
    return words << (28 - 4 * (as_uvec(LANE_IDS) & 7));
}

/* read_factor() starts the loads of `lanes` out of `width` lanes, and bits_of() puts each element
 * at the top of its lane. At least one lane is valid, and the others hold anything. */
#ifdef CPU_SCHEDULE

typedef uint __attribute__((aligned(1))) UnalignedWord;

INLINE uvec read_words_at(const global uchar *address) {
    return (uvec)(as_uint4(vload16(0, address)), as_uint4(vload16(1, address)),
                  as_uint4(vload16(2, address)), as_uint4(vload16(3, address)));
}

static __attribute__((noinline)) uvec read_lanes(const global uchar *values, int type, idx offset,
                                                 idx step, int lanes) {
    if (is_nibble(type) && step == 1 && lanes == WIDTH) {
        /* These lie side by side, but may start in the middle of a byte. */
        ulong pairs = as_ulong(vload8(0, values + offset / 2));
        pairs = offset & 1 ? pairs >> 4 | (ulong)values[offset / 2 + 8] << 60 : pairs;
        return spread_nibbles(as_uint2(pairs).s0000000011111111);
    }
    uint bits[WIDTH] = {0};
    Factor plain = {.values = values, .traits = type};
    for (int lane = 0; lane < lanes; lane++)
        bits[lane] = read_value(plain, offset + lane * step);
    return vload16(0, bits);
}

/* Within the tensor it is quicker to read spare lanes than to skip them. */
INLINE bool reads_at_once(Factor f, idx offset, int lanes) {
    return is(f, WHOLE) && !RARELY(lanes < WIDTH && offset + WIDTH > f.layout->span);
}

INLINE uvec read_factor(Factor f, idx line, idx k, int lanes, int width) {
    idx offset = factor_offset(f, line, k);
    const global uchar *address = factor_address(f, offset);
    if (!reads_at_once(f, offset, lanes))
        return read_lanes(f.values, type_of(f.traits), offset, lane_step(f), lanes);
    if (!is_nibble(type_of(f.traits)))
        return read_run(size_of(type_of(f.traits)), address, WIDTH);
    /* In this form the address steps evenly, and each word is broadcast as it is loaded. */
    bool is_along = is(f, ALONG_DEPTH);
    address = factor_address(f, factor_offset(f, is_along ? line : 0, is_along ? 0 : k));
    const global UnalignedWord *words =
        (const global void *)(address + ((is_along ? k : line) >> 1));
    return spread_nibbles((uvec)((uint8)words[0], (uint8)words[1]));
}

INLINE uvec bits_of(Factor f, uvec raw) {
    return raw;
}

#else

INLINE uvec read_at(Factor f, idx offset, int lanes, int width) {
    int type = type_of(f.traits), bytes = is_nibble(type) ? width / 2 : width * size_of(type);
    uvec bits = 0;
    if (is(f, WHOLE)) {
        const global uchar *address = factor_address(f, offset);
        bits = read_words(address, min(bytes, VECTOR_BYTES));
        /* An access with no valid lane could pass the end of the memory, so it repeats the first.
         */
        if (bytes > VECTOR_BYTES)
            bits.hi = read_words(address + (lanes > WIDTH / 2 ? VECTOR_BYTES : 0), VECTOR_BYTES).lo;
        return bits;
    }
    UNROLLED(lane, WIDTH, width)
        bits[lane] = read_value(f, offset + min(lane, lanes - 1) * lane_step(f));
    return bits;
}

INLINE uvec read_factor(Factor f, idx line, idx k, int lanes, int width) {
    return read_at(f, factor_offset(f, line, k), lanes, width);
}

INLINE uvec bits_of(Factor f, uvec raw) {
    if (!is(f, WHOLE))
        return raw;
    int type = type_of(f.traits);
    return is_nibble(type) ? spread_nibbles(raw.s0) : unpack(size_of(type), raw);
}

#endif

INLINE uvec read_grouped(Factor f, const global uchar *data, const Grouped *where, idx line, idx k,
                         int lanes) {
    const global uint *values = (const global uint *)data + line * where->strides.row;
    const global uint *first = values + divide(k, where->group) * where->strides.column;
    if (is(f, ALONG_DEPTH) && !is(f, RAGGED))
        return *first;
#ifdef CPU_SCHEDULE
    if (!is(f, ALONG_DEPTH))
        return read_evenly(4, (const global uchar *)first, where->strides.row, lanes);
#endif
    uvec bits;
    EACH_LANE(lane) {
        int at = min(lane, lanes - 1);
        bits[lane] = is(f, ALONG_DEPTH)
                         ? values[divide(k + at, where->group) * where->strides.column]
                         : first[at * where->strides.row];
    }
    return bits;
}

INLINE Scaling scaling_at(Factor f, idx line, idx k, int lanes) {
    Scaling scaling = {1.0f, 0.0f};
    if (is(f, SCALED))
        scaling.scale = as_vec(read_grouped(f, f.scales, &f.layout->scales, line, k, lanes));
    if (is(f, CENTRED))
        scaling.zero_point =
            decode(S32, read_grouped(f, f.zero_points, &f.layout->zero_points, line, k, lanes));
    return scaling;
}

INLINE Numbers numbers_of(Factor f, uvec bits, Scaling scaling) {
    int type = type_of(f.traits);
    if (INTEGER) {
        int shift = !is(f, FLIPPED) ? 0 : type == U8 ? -128 : 128;
        return as_uvec(decode_integers(type, bits) + shift);
    }
    vec x = !is_nibble(type) ? decode(type, bits)
                             : to_vec(type == S4 ? as_ivec(bits) >> 28 : as_ivec(bits >> 28));
    x = is(f, CENTRED) ? x - scaling.zero_point : x;
    return as_uvec(is(f, SCALED) ? x * scaling.scale : x);
}

INLINE uvec first_lanes(uvec bits, int lanes) {
    return bits & as_uvec(LANE_IDS < lanes);
}

/* The lanes past `lanes` are 0, so that what lies beside a matrix reaches no sum. */
INLINE Numbers load_numbers(Factor f, idx line, idx k, int lanes) {
    uvec bits = bits_of(f, read_factor(f, line, k, lanes, WIDTH));
    return first_lanes(numbers_of(f, bits, scaling_at(f, line, k, lanes)), lanes);
}

/* What a matrix unit multiplies: floats of a `type`, or for exact sums integers, of `size` bytes.
 */
typedef struct {
    int type, size;
} Operand;

/* Whether the factor's own bits are that. */
INLINE bool is_native(Factor f, Operand operand) {
    int type = type_of(f.traits);
    return !is(f, SCALED | CENTRED | FLIPPED) &&
           (INTEGER ? operand.size == 1 : type == operand.type);
}

/* As operands at the top of each lane, with zeros below them. */
INLINE uvec operands_of(Factor f, Operand operand, uvec raw, idx line, idx k, int lanes) {
    uvec bits = bits_of(f, raw);
    if (is_native(f, operand))
        return bits;
    Numbers x = numbers_of(f, bits, scaling_at(f, line, k, lanes));
    if (INTEGER)
        return x << (32 - 8 * operand.size);
    return operand.size == 4 ? x : encode(operand.type == F16 ? F16 : BF16, as_vec(x)) & 0xffff0000;
}
