/* Where each row has its extreme. Values of all types become integer keys, of which the largest
 * wins. If rows are in several pieces, a second launch finds the best of the pieces' winners. */
#include "common/pieces.h"

#define SRC SPEC(16)
#define DST SPEC(17)
#define SRC_TYPE SPEC(18)
#define DST_TYPE SPEC(19)
#define SEEKS_MIN SPEC(20)
#define TAKES_LAST SPEC(21)
/* The neighbouring work-items of a GPU that share a piece: a power of two. */
#define MEMBERS SPEC(22)
/* Set for the first of two launches, which writes `keys` and `places`, each [rows, parts]. */
#define SPLITS SPEC(23)
/* Set for the second, whose src is those keys. */
#define MERGES SPEC(24)

#define LOADS_IN_FLIGHT 4

typedef struct {
    Pieces pieces;
    Side src;
    View dst;
    idx parts; /* of a row */
} Params;

typedef struct {
    long key, place;
} Winner;

/* For all types but S64. Both zeros have one key, and NaN has the largest. */
INLINE ivec keys_of(uvec bits) {
    if (!is_float(SRC_TYPE))
        return narrow_integers(SRC_TYPE, bits) ^ -SEEKS_MIN;
    ivec size = as_ivec(bits) & INT_MAX;
    ivec keys = (as_ivec(bits) < 0 ? -size : size) ^ -SEEKS_MIN;
    return size > (SRC_TYPE == F16 ? 0x7c000000 : 0x7f800000) ? (ivec)INT_MAX : keys;
}

INLINE Winner candidate(Units row, idx place) {
    idx offset = row.offset + place * row.step;
    if (SRC_TYPE == S64)
        return (Winner){read_integer(S64, row.data, offset) ^ -SEEKS_MIN, place};
    int size = size_of(SRC_TYPE);
    return (Winner){keys_of(read_element(size, place_of(row.data, offset, size))).s0, place};
}

INLINE Winner better(Winner a, Winner b) {
    bool wins = b.key > a.key || (b.key == a.key && (b.place > a.place) == (bool)TAKES_LAST);
    return (Winner){wins ? b.key : a.key, wins ? b.place : a.place};
}

INLINE void announce(const Params *p, Piece piece, Winner best, global void *dst, global long *keys,
                     global long *places) {
    if (SPLITS) {
        keys[piece.row * p->parts + piece.number] = best.key;
        places[piece.row * p->parts + piece.number] = best.place;
        return;
    }
    long place = MERGES ? places[piece.row * p->parts + best.place] : best.place;
    write_integer(DST_TYPE, dst, locate(DST, &p->dst, piece.row), place);
}

#ifdef CPU_SCHEDULE

/* Few vectors of a row hold a new winner, and the others are passed over whole. */
INLINE Winner search(Units row, Piece piece) {
    Winner best = candidate(row, piece.first);
    int size = size_of(SRC_TYPE);
    for (idx first = piece.first; first < piece.end; first += WIDTH) {
        idx end = min(first + WIDTH, piece.end);
        if (SRC_TYPE != S64 && row.step == 1 && end == first + WIDTH) {
            ivec keys =
                keys_of(read_run(size, place_of(row.data, row.offset + first, size), WIDTH));
            if (!any(TAKES_LAST ? keys >= (int)best.key : keys > (int)best.key))
                continue;
        }
        for (idx place = first; place < end; place++) {
            Winner next = candidate(row, place);
            bool wins = TAKES_LAST ? next.key >= best.key : next.key > best.key;
            best = (Winner){wins ? next.key : best.key, wins ? place : best.place};
        }
    }
    return best;
}

#else

/* Past the piece's end, a member looks at the last place again. */
INLINE Winner search(Units row, Piece piece, int member) {
    Winner best = candidate(row, piece.first);
    for (idx first = piece.first + member; first < piece.end; first += LOADS_IN_FLIGHT * MEMBERS) {
        UNROLLED(k, LOADS_IN_FLIGHT, LOADS_IN_FLIGHT)
            best = better(best, candidate(row, min(first + k * MEMBERS, piece.end - 1)));
    }
    return best;
}

#endif

KERNEL arg_reduction(Params p, global void *dst, const global void *src, global long *keys,
                     global long *places) {
#ifdef CPU_SCHEDULE
    EACH_PIECE(n, p.pieces) {
        Piece piece = find_piece(&p.pieces, n);
        Units row = units(src, locate(SRC, &p.src.rows, piece.row), p.src.step);
        announce(&p, piece, search(row, piece), dst, keys, places);
    }
#else
    local long shared_keys[GROUP_SIZE], shared_places[GROUP_SIZE];
    int id = get_local_id(0), member = id & (MEMBERS - 1);
    idx n = item_index() >> log2_of(MEMBERS);
    /* Spare teams repeat the last piece, since all must reach the barriers. */
    Piece piece = find_piece(&p.pieces, min(n, p.pieces.total - 1));
    Units row = units(src, locate(SRC, &p.src.rows, piece.row), p.src.step);
    Winner best = search(row, piece, member);
    for (int distance = 1; distance < MEMBERS; distance *= 2) {
        shared_keys[id] = best.key;
        shared_places[id] = best.place;
        barrier(CLK_LOCAL_MEM_FENCE);
        best = better(best, (Winner){shared_keys[id ^ distance], shared_places[id ^ distance]});
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (member == 0 && n < p.pieces.total)
        announce(&p, piece, best, dst, keys, places);
#endif
}
