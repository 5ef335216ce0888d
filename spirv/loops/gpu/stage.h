/* Loads and stores by way of local memory, for lanes that lie far apart.
 *
 * What a work-group touches is then one contiguous piece of the tensor per lane. Written straight
 * from the work-items, a piece that is not aligned ends in part of a memory sector at every
 * sub-group, and that costs several times a whole one. Staged, it moves in aligned vectors. */
#pragma once

#include "common/tensor.h"
#include "local_access.h"

/* Elements from one lane's piece to the next in local memory, a multiple of 16, for what is
 * written and for what is read. 0 if that is not staged. */
#define STAGE_PITCH SPEC(14)
#define SOURCE_PITCH SPEC(13)
/* Set when all lanes' pieces are aligned alike. */
#define EVEN_SKEW SPEC(12)

typedef struct {
    local uchar *memory;
    Tensor t;
    int pitch;
    idx first; /* the offset of lane 0's piece */
} Stage;

INLINE int element_size(Stage stage) {
    return size_of(type_of(stage.t.traits));
}

INLINE local uchar *end_of(Stage stage) {
    return stage.memory + LANES * stage.pitch * element_size(stage);
}

/* A stage for the same pieces of `t`, which lies as `stage`'s tensor does. */
INLINE Stage stage_after(Stage stage, Tensor t) {
    return (Stage){end_of(stage), t, stage.pitch, stage.first};
}

/* A piece stands in local memory as far past a vector's start as it does in the tensor. */
INLINE int skew_of(Stage stage, int lane) {
    idx start = EVEN_SKEW ? stage.first : stage.first + lane * stage.t.view->step;
    return start & (VECTOR_BYTES / element_size(stage) - 1);
}

/* The offset of element `at` of a lane's part of local memory. */
INLINE idx staged_offset(Stage stage, int lane, int at) {
    return stage.first + lane * stage.t.view->step + at - skew_of(stage, lane);
}

/* The lane's constant distance is added last, which lets it be an instruction's immediate. */
INLINE local uchar *staged_address(Stage stage, int lane, int at) {
    local uchar *in_first_lane = stage.memory + at * element_size(stage);
    return in_first_lane + lane * stage.pitch * element_size(stage);
}

INLINE uint read_staged(Stage stage, int lane, int at) {
    return read_local(element_size(stage), staged_address(stage, lane, at));
}

INLINE void write_staged(Stage stage, int lane, int at, uint bits) {
    write_local(element_size(stage), staged_address(stage, lane, at), bits);
}

INLINE int place_of(Stage stage, idx offset, int lane) {
    return skew_of(stage, lane) + (int)(offset - stage.first);
}

/* These go straight to the tensor if it is not staged. */
INLINE uvec take_bits(Stage stage, idx offset) {
    if (!stage.pitch)
        return load_bits(stage.t, offset, LANES);
    uvec bits = 0;
    UNROLLED(lane, WIDTH, LANES)
        bits[lane] = read_staged(stage, lane, place_of(stage, offset, lane));
    return bits;
}

INLINE vec take(Stage stage, idx offset) {
    return decode(type_of(stage.t.traits), take_bits(stage, offset));
}

INLINE void give_bits(Stage stage, idx offset, uvec bits) {
    if (!stage.pitch)
        store_bits(stage.t, offset, LANES, bits);
    UNROLLED(lane, WIDTH, stage.pitch ? LANES : 0)
        write_staged(stage, lane, place_of(stage, offset, lane), bits[lane]);
}

INLINE void give(Stage stage, idx offset, vec values) {
    if (stage.pitch)
        give_bits(stage, offset, encode(type_of(stage.t.traits), values));
    else
        store(stage.t, offset, LANES, values);
}

#define EACH_VECTOR(at, stage, length)                                                             \
    for (int per_vector = VECTOR_BYTES / element_size(stage), at = get_local_id(0) * per_vector;   \
         at < (length) + per_vector - 1; at += get_local_size(0) * per_vector)

/* Reads in the vectors that hold `length` elements of each piece. A barrier must follow. */
INLINE void fill_stage(Stage stage, int length) {
    EACH_VECTOR(at, stage, length) {
        uint4 vectors[WIDTH];
        UNROLLED(lane, WIDTH, LANES) {
            /* A lane whose piece has ended reads its last vector again. */
            int last = (skew_of(stage, lane) + length - 1) & -per_vector;
            idx offset = staged_offset(stage, lane, min(at, last));
            vectors[lane] = *(const global uint4 *)address_of(stage.t, offset);
        }
        UNROLLED(lane, WIDTH, LANES)
            *(local uint4 *)staged_address(stage, lane, at) = vectors[lane];
    }
}

/* Writes out `length` elements of each of the first `lanes` pieces. A barrier must come first. */
INLINE void flush_stage(Stage stage, int length, int lanes) {
    EACH_VECTOR(at, stage, length) {
        UNROLLED(lane, WIDTH, LANES) {
            uint4 vector = *(local uint4 *)staged_address(stage, lane, at);
            int skew = skew_of(stage, lane);
            if (lane < lanes && at >= skew && at + per_vector <= skew + length)
                *(global uint4 *)address_of(stage.t, staged_offset(stage, lane, at)) = vector;
        }
    }
    uint per_vector = VECTOR_BYTES / element_size(stage);
    /* What is left before each piece's first whole vector and after its last. */
    for (uint n = get_local_id(0); n < lanes * 2 * per_vector; n += get_local_size(0)) {
        int lane = n / (2 * per_vector), skew = skew_of(stage, lane), within = n % per_vector;
        int tail = (skew + length) & -per_vector;
        bool is_head = n & per_vector;
        int at = is_head ? within : tail + within;
        if (at < skew || at >= skew + length || (is_head && (skew == 0 || tail == 0)))
            continue;
        write_element(element_size(stage), address_of(stage.t, staged_offset(stage, lane, at)),
                      read_staged(stage, lane, at));
    }
}
