/* Running sums along rows. If those are in several pieces, one launch totals each piece, the totals
 * get running sums of their own, and a last launch starts each piece from its one. */
#include "common/pieces.h"

#define SRC SPEC(16)
#define DST SPEC(17)
#define TYPE SPEC(18)
#define EXCLUSIVE SPEC(19)
#define REVERSE SPEC(20)
/* Set to write only `totals`, which are [rows, parts] of F32 or S64. */
#define TOTALS SPEC(21)
/* Set to start from them. */
#define RESUMES SPEC(22)

typedef struct {
    Pieces pieces;
    Side src, dst;
    idx parts; /* of a row */
} Params;

/* The offset of the element that is summed `turn`th. Past the end, that of the last one. */
INLINE idx offset_in(const Params *p, Units row, Piece piece, idx turn) {
    turn = min(turn, piece.end - 1);
    return row.offset + (REVERSE ? p->pieces.row_length - 1 - turn : turn) * row.step;
}

/* What each vector's addition loses is kept, so the error does not grow with the row. */
INLINE void sum_floats(const Params *p, Piece piece, Units to, Units from, global float *total) {
    int size = size_of(TYPE);
    float sum = RESUMES ? *total : 0.0f, lost = 0.0f;
    for (idx first = piece.first; first < piece.end; first += WIDTH) {
        uvec bits;
        EACH_LANE(lane) {
            idx offset = offset_in(p, from, piece, first + lane);
            bits[lane] = read_element(size, place_of(from.data, offset, size));
        }
        vec terms = decode(TYPE, bits), sums;
        float part = lost;
        EACH_LANE(lane) {
            float before = part;
            part += first + lane < piece.end ? terms[lane] : 0.0f;
            sums[lane] = EXCLUSIVE ? before : part;
        }
        bits = encode(TYPE, sums + sum);
        UNROLLED(lane, WIDTH, TOTALS ? 0 : piece.end - first) {
            idx offset = offset_in(p, to, piece, first + lane);
            write_element(size, place_of(to.data, offset, size), bits[lane]);
        }
        float next = sum + part, taken = next - sum;
        lost = fabs(next) < INFINITY ? (sum - (next - taken)) + (part - taken) : 0.0f;
        sum = next;
    }
    if (TOTALS)
        *total = sum;
}

INLINE void sum_integers(const Params *p, Piece piece, Units to, Units from, global ulong *total) {
    ulong sum = RESUMES ? *total : 0;
    for (idx first = piece.first; first < piece.end; first += WIDTH) {
        ulvec terms;
        EACH_LANE(lane)
            terms[lane] = read_integer(TYPE, from.data, offset_in(p, from, piece, first + lane));
        UNROLLED(lane, WIDTH, piece.end - first) {
            idx offset = offset_in(p, to, piece, first + lane);
            if (!TOTALS)
                write_integer(TYPE, to.data, offset, EXCLUSIVE ? sum : sum + terms[lane]);
            sum += terms[lane];
        }
    }
    if (TOTALS)
        *total = sum;
}

KERNEL cumulative_sum(Params p, global void *dst, const global void *src, global void *totals) {
    EACH_PIECE(n, p.pieces) {
        Piece piece = find_piece(&p.pieces, n);
        Units to = units(dst, locate(DST, &p.dst.rows, piece.row), p.dst.step);
        Units from = units(src, locate(SRC, &p.src.rows, piece.row), p.src.step);
        idx part = piece.row * p.parts + piece.number;
        if (is_float(TYPE))
            sum_floats(&p, piece, to, from, (global float *)totals + part);
        else
            sum_integers(&p, piece, to, from, (global ulong *)totals + part);
    }
}
