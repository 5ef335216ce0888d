/* Stores or adds each row of updates where its index says. Every place of dst has one owner, which
 * goes through all indices in order and takes those that are its own. So nothing is atomic. */
#include "common/pieces.h"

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

#define INDICES_IN_FLIGHT 4

typedef struct {
    Pieces pieces; /* with each row once for each owner */
    Axis rows;
    idx owners; /* a power of two */
    Side dst, updates;
    View indices;
    idx count; /* the indices of a row */
    View updates_along, indices_along;
    idx extent, stride; /* of the axis of dst */
} Params;

/* Adds a whole vector, or else one element. */
INLINE void add_lanes(global uchar *to, const global uchar *from, bool is_vector) {
    if (TYPE == S64) {
        *(global ulong *)to += *(const global ulong *)from;
        return;
    }
    int size = size_of(TYPE);
    uvec a = is_vector ? read_run(size, to, LANES) : read_element(size, to);
    uvec b = is_vector ? read_run(size, from, LANES) : read_element(size, from);
    uvec sum = TYPE == BOOL ? a | b : a + b;
    if (is_float(TYPE))
        sum = encode(TYPE, decode(TYPE, a) + decode(TYPE, b));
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

KERNEL scatter(Params p, global void *dst, const global void *updates, const global void *indices,
               global int *faults) {
    EACH_PIECE(n, p.pieces) {
        Piece piece = find_piece(&p.pieces, n);
        idx owner = piece.row;
        piece.row = split_off(&owner, p.rows);
        idx dst_start = start_of(DST, &p.dst, piece);
        idx updates_start = start_of(UPDATES, &p.updates, piece);
        idx indices_start = locate(INDICES, &p.indices, piece.row);
        for (idx first = 0; first < p.count; first += INDICES_IN_FLIGHT) {
            idx places[INDICES_IN_FLIGHT];
            UNROLLED(k, INDICES_IN_FLIGHT, INDICES_IN_FLIGHT) {
                idx along = locate(INDICES_ALONG, &p.indices_along, min(first + k, p.count - 1));
                long index = read_integer(INDEX_TYPE, indices, indices_start + along);
                places[k] = place_named(index, p.extent);
            }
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
