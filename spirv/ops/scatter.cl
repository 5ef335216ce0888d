/* Stores or adds each row of updates where its index says. Every place of dst has one owner, which
 * goes through all indices in order and takes those that are its own. So nothing is atomic. */
#include "common/pieces.h"
#ifdef __NVPTX__
#include "arch/sm75/warp.h"
#endif

#define DST SPEC(16)
#define UPDATES SPEC(17)
#define INDICES SPEC(18)
#define UPDATES_ALONG SPEC(19)
#define INDICES_ALONG SPEC(20)
#define INDEX_TYPE SPEC(21)
#define CHECKS SPEC(22)
#define ADDS SPEC(23)
/* The type of what it ADDS. On a GPU, a unit has LANES elements. */
#define TYPE SPEC(24)
/* Set if rows are padded to whole warps, which then look through the indices together. */
#define BY_WARPS SPEC(25)

#define INDICES_IN_FLIGHT 4
#define UPDATES_IN_FLIGHT 8

typedef struct {
    Pieces pieces; /* with each row once for each owner */
    Axis rows;
    idx owners; /* a power of two */
    Side dst, updates;
    View indices;
    idx count;  /* the indices of a row */
    idx length; /* of a row, without that padding */
    View updates_along, indices_along;
    idx extent, stride; /* of the axis of dst */
} Params;

INLINE uvec sum_of(uvec a, uvec b) {
    if (is_float(TYPE))
        return encode(TYPE, decode(TYPE, a) + decode(TYPE, b));
    return TYPE == BOOL ? a | b : a + b;
}

/* Adds a whole vector, or else one element. */
INLINE void add_lanes(global uchar *to, const global uchar *from, bool is_vector) {
    if (TYPE == S64) {
        *(global ulong *)to += *(const global ulong *)from;
        return;
    }
    int size = size_of(TYPE);
    uvec a = is_vector ? read_run(size, to, LANES) : read_element(size, to);
    uvec b = is_vector ? read_run(size, from, LANES) : read_element(size, from);
    uvec sum = sum_of(a, b);
    if (is_vector)
        write_run(size, false, to, LANES, sum);
    else
        write_element(size, to, sum.s0);
}

INLINE void add_units(Units to, Units from, idx count) {
#ifdef CPU_SCHEDULE
    idx k = 0;
    for (; TYPE != S64 && to.step == 1 && from.step == 1 && k + LANES <= count; k += LANES) {
        add_lanes(place_of(to.data, to.offset + k, UNIT),
                  place_of(from.data, from.offset + k, UNIT), true);
    }
    for (; k < count; k++) {
        add_lanes(place_of(to.data, to.offset + k * to.step, UNIT),
                  place_of(from.data, from.offset + k * from.step, UNIT), false);
    }
#else
    add_lanes(place_of(to.data, to.offset, UNIT), place_of(from.data, from.offset, UNIT), true);
#endif
}

/* The place that the nth index of a row names, or -1. */
INLINE idx nth_place(const Params *p, const global void *indices, idx start, idx n) {
    idx along = locate(INDICES_ALONG, &p->indices_along, min(n, p->count - 1));
    return place_named(read_integer(INDEX_TYPE, indices, start + along), p->extent);
}

#ifdef __NVPTX__
/* Adds the updates from `first` on whose bits are in `owned`. Their loads overlap, and a place that
 * repeats stays in registers. */
INLINE void add_owned(const Params *p, Units to, Units from, const global void *indices, idx start,
                      idx first, uint owned) {
    int size = size_of(TYPE);
    global uchar *held = 0;
    uvec sum = 0;
    while (owned) {
        idx places[UPDATES_IN_FLIGHT];
        uvec terms[UPDATES_IN_FLIGHT];
        int count = __builtin_popcount(owned);
        UNROLLED(k, UPDATES_IN_FLIGHT, count) {
            idx n = first + __builtin_ctz(owned);
            idx along = locate(UPDATES_ALONG, &p->updates_along, n);
            terms[k] = read_run(size, place_of(from.data, from.offset + along, UNIT), LANES);
            places[k] = nth_place(p, indices, start, n);
            owned &= owned - 1;
        }
        UNROLLED(k, UPDATES_IN_FLIGHT, count) {
            global uchar *target = place_of(to.data, to.offset + places[k] * p->stride, UNIT);
            if (target != held) {
                if (held)
                    write_run(size, false, held, LANES, sum);
                held = target;
                sum = read_run(size, held, LANES);
            }
            sum = sum_of(sum, terms[k]);
        }
    }
    if (held)
        write_run(size, false, held, LANES, sum);
}

INLINE void add_by_warps(const Params *p, Units to, Units from, const global void *indices,
                         idx start, idx owner, bool has_unit, global int *faults) {
    idx lane = get_local_id(0) & (WARP - 1), next = nth_place(p, indices, start, lane);
    for (idx first = 0; first < p->count; first += WARP) {
        idx place = next;
        next = nth_place(p, indices, start, first + WARP + lane);
        if (CHECKS && place < 0)
            *faults = 1;
        bool is_valid = first + lane < p->count && place >= 0;
        uint owned = warp_ballot(is_valid && (place & (p->owners - 1)) == owner);
        if (has_unit)
            add_owned(p, to, from, indices, start, first, owned);
    }
}
#endif

KERNEL scatter(Params p, global void *dst, const global void *updates, const global void *indices,
               global int *faults) {
    EACH_PIECE(n, p.pieces) {
        Piece piece = find_piece(&p.pieces, n);
        idx owner = piece.row;
        piece.row = split_off(&owner, p.rows);
        idx dst_start = start_of(DST, &p.dst, piece);
        idx updates_start = start_of(UPDATES, &p.updates, piece);
        idx indices_start = locate(INDICES, &p.indices, piece.row);
#ifdef __NVPTX__
        if (BY_WARPS) {
            add_by_warps(&p, units(dst, dst_start, 0), units(updates, updates_start, 0), indices,
                         indices_start, owner, piece.first < p.length, faults);
            return;
        }
#endif
        for (idx first = 0; first < p.count; first += INDICES_IN_FLIGHT) {
            idx places[INDICES_IN_FLIGHT];
            UNROLLED(k, INDICES_IN_FLIGHT, INDICES_IN_FLIGHT)
                places[k] = nth_place(&p, indices, indices_start, first + k);
            UNROLLED(k, INDICES_IN_FLIGHT, p.count - first) {
                if (places[k] < 0) {
                    if (CHECKS)
                        *faults = 1;
                } else if ((places[k] & (p.owners - 1)) == owner) {
                    idx along = locate(UPDATES_ALONG, &p.updates_along, first + k);
                    Units to = units(dst, dst_start + places[k] * p.stride, p.dst.step);
                    Units from = units(updates, updates_start + along, p.updates.step);
                    if (ADDS)
                        add_units(to, from, units_of(piece));
                    else
                        copy_units(to, from, units_of(piece));
                }
            }
        }
    }
}
