/* Copies src into the middle of dst, and fills the margins with a value or with parts of src. */
#include "common/pieces.h"

#define MODE SPEC(16)
/* The axes that the rows go through. */
#define OUTER_AXES SPEC(17)

enum Mode { CONSTANT, REFLECT, EDGE, WRAP };

#define MAX_OUTER_AXES 5

typedef struct {
    Axis padded;
    idx before, extent;
    Axis period; /* of REFLECT and WRAP */
    idx phase;   /* where in it the padded axis starts */
    idx dst_stride, src_stride;
} PaddedAxis;

typedef struct {
    Pieces pieces;
    PaddedAxis row, outer[MAX_OUTER_AXES]; /* from the innermost out */
    uint value[2];                         /* its bytes, repeated */
} Params;

/* The place in src that stands at `place` in dst, or -1 for the value. */
INLINE idx source_of(const PaddedAxis *axis, idx place) {
    idx inner = place - axis->before;
    if (MODE == CONSTANT)
        return inner >= 0 && inner < axis->extent ? inner : -1;
    if (MODE == EDGE)
        return min(max(inner, (idx)0), axis->extent - 1);
    place += axis->phase;
    idx phase = split_off(&place, axis->period);
    return phase < axis->extent ? phase : axis->period.extent - phase;
}

KERNEL pad(Params p, global void *dst, const global void *src) {
    uint4 value = (uint4)(p.value[0], p.value[1], p.value[0], p.value[1]);
    EACH_PIECE(n, p.pieces) {
        Piece piece = find_piece(&p.pieces, n);
        idx dst_start = 0, src_start = 0;
        bool is_margin = false;
        UNROLLED(a, MAX_OUTER_AXES, OUTER_AXES) {
            idx place = split_off(&piece.row, p.outer[a].padded);
            idx source = source_of(&p.outer[a], place);
            dst_start += place * p.outer[a].dst_stride;
            src_start += source * p.outer[a].src_stride;
            is_margin |= source < 0;
        }
        for (idx place = piece.first, count; place < piece.first + units_of(piece);
             place += count) {
            Units to = units(dst, dst_start + place * p.row.dst_stride, p.row.dst_stride);
            idx source = source_of(&p.row, place);
            count = 1;
#ifdef CPU_SCHEDULE
            if (source >= 0 && source == place - p.row.before)
                count = min(piece.end - place, p.row.extent - source);
#endif
            Units from = units(src, src_start + source * p.row.src_stride, p.row.src_stride);
            if (is_margin || source < 0)
                fill_units(to, value, count);
            else
                copy_units(to, from, count);
        }
    }
}
