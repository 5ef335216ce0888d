/* Lays constant weights out as the panels that blocked_loop.h multiplies. */
// build: cpu
#include <packing.h>

#define WEIGHTS SPEC(24)

/* A tile's rows stand for nothing, and its part of the depth is a multiple of WIDTH words. */
typedef struct {
    Tiling tiling;
    FactorLayout weights;
    idx words, panels;
} Params;

KERNEL matmul_pack(Params p, global uint *dst, const global uchar *src) {
    Tile tile = tile_of_group(&p.tiling);
    if (tile.rows <= 0)
        return;
    Factor f = factor(&p.tiling.shape, &p.weights, WEIGHTS, tile.batch, src, 0, 0);
    idx panel = tile.batch * p.panels + tile.column / PANEL;
    uint *to = (uint *)(dst + (panel * p.words + tile.first / PER_WORD) * PANEL);
    pack_panels(f, tile.column, tile.columns, tile.first, tile.end, to, p.words);
}
