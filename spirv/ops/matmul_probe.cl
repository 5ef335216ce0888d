/* Shows whether the CPU's runtime turns arch/x86/matrix.h into instructions that work.
 *
 * `words` holds 32 rows of 16 words of src, then 16 rows of 32 words of weights. `sums` gets the
 * first rows of their product, 32 to a row. */
// build: cpu
#include "arch/x86/matrix.h"

#include "units/x86.h"

typedef struct {
    idx words;
} Params;

KERNEL matmul_probe(Params p, global uint16 *sums, const global uint *words) {
    uint16 block[2 * TILE_STRIP];
    start_unit();
    multiply_strip(words, WIDTH, (const uvec *)(words + TILE_STRIP * WIDTH), p.words, block, 2,
                   true, (Ahead){{0, 0}, {0, 0}, 0});
    stop_unit();
    for (int i = 0; i < 2 * STRIP; i++)
        sums[i] = block[i];
}
