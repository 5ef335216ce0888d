/* Gather: each row of dst is the one of src that its index names, or zeros if there is none. */
#include "common/pieces.h"

#define DST SPEC(16)
#define SRC SPEC(17)
#define INDICES SPEC(18)
#define INDEX_TYPE SPEC(19)
#define CHECKS SPEC(20)
/* Set for a CPU to prefetch the next piece, whose place its hardware cannot guess. */
#define LOOKS_AHEAD SPEC(21)

typedef struct {
    Pieces pieces;
    Side dst, src;
    View indices;
    idx extent, stride; /* of the axis of src */
} Params;

/* Where `piece` starts in src, or -1. */
INLINE idx source_of(const Params *p, const global void *indices, Piece piece) {
    long index = read_integer(INDEX_TYPE, indices, locate(INDICES, &p->indices, piece.row));
    idx place = place_named(index, p->extent);
    return place < 0 ? -1 : start_of(SRC, &p->src, piece) + place * p->stride;
}

KERNEL take(Params p, global void *dst, const global void *src, const global void *indices,
            global int *faults) {
    EACH_PIECE(n, p.pieces) {
        Piece piece = find_piece(&p.pieces, n);
        Units to = units(dst, start_of(DST, &p.dst, piece), p.dst.step);
        Units from = units(src, source_of(&p, indices, piece), p.src.step);
        if (LOOKS_AHEAD && n + 1 < p.pieces.total)
            from.ahead = source_of(&p, indices, find_piece(&p.pieces, n + 1)) - from.offset;
        if (from.offset >= 0) {
            copy_units(to, from, units_of(piece));
        } else {
            fill_units(to, 0, units_of(piece));
            if (CHECKS)
                *faults = 1;
        }
    }
}
