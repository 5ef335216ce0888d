/* Loading and storing vectors of any element type as floats. */
#pragma once

#include <access.h>

typedef struct {
    global uchar *data;
    int traits;
    const View *view;
} Tensor;

INLINE Tensor tensor(const global void *data, int traits, const View *view) {
    return (Tensor){(global uchar *)data, traits, view};
}

/* The tensor `data` of another element type that lies as `t` does. */
INLINE Tensor alike(Tensor t, const global void *data, int type) {
    return tensor(data, (t.traits & ~TYPE_MASK) | type, t.view);
}

INLINE global uchar *address_of(Tensor t, idx offset) {
    return t.data + (size_t)(uidx)offset * (uint)size_of(type_of(t.traits));
}

INLINE idx offset_of(Tensor t, idx i) {
    return locate(t.traits, t.view, i);
}

/* A constant step saves a GPU working out each lane's address. */
INLINE idx step_of(Tensor t) {
    return fixed_step_of(t.traits) ? fixed_step_of(t.traits) : t.view->step;
}

INLINE bool moves_whole(Tensor t, int lanes) {
    return access_of(t.traits) <= STREAMED && is_whole(lanes);
}

/* The first `lanes` lanes from `offset` on; the others hold anything. */
INLINE uvec load_bits(Tensor t, idx offset, int lanes) {
    int size = size_of(type_of(t.traits));
    const global uchar *address = address_of(t, offset);
    if (access_of(t.traits) == SPLAT)
        return read_element(size, address);
    if (moves_whole(t, lanes))
        return read_run(size, address, lanes);
    return read_strided(size, address, step_of(t), lanes);
}

INLINE vec load(Tensor t, idx offset, int lanes) {
    return decode(type_of(t.traits), load_bits(t, offset, lanes));
}

INLINE void look_ahead(Tensor t, idx offset) {
    prefetch_ahead(address_of(t, offset), t.view->ahead, size_of(type_of(t.traits)));
}

/* A load from a tensor that is being walked through. */
INLINE vec load_next(Tensor t, idx offset, int lanes) {
    look_ahead(t, offset);
    return load(t, offset, lanes);
}

INLINE void store_bits(Tensor t, idx offset, int lanes, uvec bits) {
    int size = size_of(type_of(t.traits));
    if (moves_whole(t, lanes))
        write_run(size, access_of(t.traits) == STREAMED, address_of(t, offset), lanes, bits);
    else
        write_strided(size, address_of(t, offset), step_of(t), lanes, bits);
}

INLINE void store(Tensor t, idx offset, int lanes, vec values) {
    int type = type_of(t.traits);
    global uchar *address = address_of(t, offset);
    if (moves_whole(t, lanes))
        store_run(type, access_of(t.traits) == STREAMED, address, lanes, values);
    else
        write_strided(size_of(type), address, step_of(t), lanes, encode(type, values));
}

/* Stores the `valid` lanes of a RUN. */
INLINE void store_masked(Tensor t, idx offset, ivec valid, vec values) {
    int type = type_of(t.traits), size = size_of(type);
    ivec missing = LANE_IDS < LANES ? ~valid : 0;
    int any_missing = 0;
    EACH_LANE(lane)
        any_missing |= missing[lane];
    if (!any_missing) {
        store(t, offset, LANES, values);
        return;
    }
    uvec bits = encode(type, values);
    global uchar *address = address_of(t, offset);
    UNROLLED(lane, WIDTH, LANES) {
        if (valid[lane])
            write_element(size, address + lane * size, bits[lane]);
    }
}

/* load_next and store by flat index. */
INLINE uvec fetch_bits(Tensor t, idx i, int lanes) {
    idx offset = offset_of(t, i);
    look_ahead(t, offset);
    return load_bits(t, offset, lanes);
}

INLINE vec fetch(Tensor t, idx i, int lanes) {
    return decode(type_of(t.traits), fetch_bits(t, i, lanes));
}

INLINE void put(Tensor t, idx i, int lanes, vec values) {
    store(t, offset_of(t, i), lanes, values);
}
