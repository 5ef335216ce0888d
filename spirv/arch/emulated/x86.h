/* arch/x86/matrix.h in plain OpenCL C. */
#pragma once

#include "words.h"

INLINE uvec dot_shorts(uvec sums, uvec a, uvec b) {
    ivec x = as_ivec(a), y = as_ivec(b);
    ivec low = (as_ivec(a << 16) >> 16) * (as_ivec(b << 16) >> 16);
    return sums + as_uvec((x >> 16) * (y >> 16) + low);
}

INLINE uvec dot_bytes(uvec sums, uvec a, uvec b, bool in_halves) {
    return dot_words(U8, S8, sums, a, b);
}

INLINE uvec dot_bf16(uvec sums, uvec a, uvec b) {
    return dot_words(BF16, BF16, sums, a, b);
}

INLINE void configure_tiles(void) {}
INLINE void release_tiles(void) {}

INLINE void dot_tiles(int type, uvec *sums, const uvec *a, const uvec *b) {
    for (int row = 0; row < WIDTH; row++) {
        for (int word = 0; word < WIDTH; word++) {
            uint x = ((const uint *)(a + row))[word];
            sums[row] = dot_words(type, type == BF16 ? BF16 : S8, sums[row], x, b[word]);
        }
    }
}

#define EACH_TILE_ROW for (int tile_row = 0; tile_row < WIDTH; tile_row++)
#define TILE_ROW(address, pitch) (uint *)((uchar *)(address) + tile_row * (pitch))
#define DECLARE_TILES uvec tiles[8][WIDTH]
#define ZERO_TILE(tile) EACH_TILE_ROW tiles[tile][tile_row] = 0
#define LOAD_TILE(tile, from, pitch)                                                               \
    EACH_TILE_ROW tiles[tile][tile_row] = vload16(0, TILE_ROW(from, pitch))
#define STORE_TILE(tile, to, pitch)                                                                \
    EACH_TILE_ROW vstore16(tiles[tile][tile_row], 0, TILE_ROW(to, pitch))
#define DOT_TILES(type, sums, a, b) dot_tiles(type, tiles[sums], tiles[a], tiles[b])
