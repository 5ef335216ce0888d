/* Lays constant weights of 4 bits out along the depth, in lines of whole words. */
#include "common/factor.h"

#define NIBBLES_IN_WORD 8

/* Neighbouring work-items take neighbouring columns, which is how other layouts lie. */
typedef struct {
    Shape shape;
    FactorLayout weights;
    Axis columns, words;
    idx pitch, count, run;
} Params;

KERNEL matmul_pack_nibbles(Params p, global uint *dst, const global uchar *src) {
    idx first = item_index() * p.run, end = min(first + p.run, p.count);
    for (idx i = first; i < end; i++) {
        idx batch = i, column = split_off(&batch, p.columns), word = split_off(&batch, p.words);
        Factor f = factor(&p.shape, &p.weights, U4, batch, src, 0, 0);
        uint nibbles = 0;
        UNROLLED(n, NIBBLES_IN_WORD, p.shape.depth - word * NIBBLES_IN_WORD) {
            uint bits = read_value(f, factor_offset(f, column, word * NIBBLES_IN_WORD + n));
            nibbles |= bits >> 28 << 4 * n;
        }
        dst[(batch * p.columns.extent + column) * p.pitch + word] = nibbles;
    }
}
