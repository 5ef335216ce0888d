/* The dot products and the tiles of x86, through LLVM's intrinsics.
 *
 * Intel's CPU runtime turns an imported "spirv.llvm_a_b" into llvm.a.b. It does not document that,
 * so matmul_probe.cl tries each before it is used. */
#pragma once

#include "common/base.h"

#define X86(name) __asm__("spirv.llvm_x86_" #name)

int8 x86_madd_shorts(short16, short16) X86(avx2_pmadd_wd);
int8 x86_dot_bytes_256(int8, int8, int8) X86(avx512_vpdpbusd_256);
int16 x86_dot_bytes_512(int16, int16, int16) X86(avx512_vpdpbusd_512);
float16 x86_dot_bf16(float16, int16, int16) X86(avx512bf16_dpbf16ps_512);

/* Each lane of `sums` gains the dot product of what that lane of `a` and of `b` holds. */
INLINE uvec dot_shorts(uvec sums, uvec a, uvec b) {
    return sums + as_uvec((ivec)(x86_madd_shorts(as_short16(a.lo), as_short16(b.lo)),
                                 x86_madd_shorts(as_short16(a.hi), as_short16(b.hi))));
}

/* The bytes of `a` are unsigned, and those of `b` signed. */
INLINE uvec dot_bytes(uvec sums, uvec a, uvec b, bool in_halves) {
    ivec c = as_ivec(sums), x = as_ivec(a), y = as_ivec(b);
    if (!in_halves)
        return as_uvec(x86_dot_bytes_512(c, x, y));
    return as_uvec(
        (ivec)(x86_dot_bytes_256(c.lo, x.lo, y.lo), x86_dot_bytes_256(c.hi, x.hi, y.hi)));
}

INLINE uvec dot_bf16(uvec sums, uvec a, uvec b) {
    return as_uvec(x86_dot_bf16(as_vec(sums), as_ivec(a), as_ivec(b)));
}

void x86_configure_tiles(const private void *) X86(ldtilecfg);
void x86_release_tiles(void) X86(tilerelease);
void x86_zero_tile(char) X86(tilezero);
void x86_load_tile(char, const private void *, long) X86(tileloadd64);
void x86_store_tile(char, private void *, long) X86(tilestored64);
void x86_tile_dot_bf16(char, char, char) X86(tdpbf16ps);
void x86_tile_dot_u8(char, char, char) X86(tdpbusd);
void x86_tile_dot_s8(char, char, char) X86(tdpbssd);

/* Eight tiles of 16 rows of 16 words. */
INLINE void configure_tiles(void) {
    uchar layout[64] __attribute__((aligned(64)));
    /* The palette, then each tile's bytes in a row as 16 bits, then its rows. */
    UNROLLED(i, 64, 64)
        layout[i] = i == 0 ? 1 : i / 16 == 1 && i % 2 == 0 ? 64 : i / 8 == 6 ? 16 : 0;
    x86_configure_tiles(layout);
}

#define release_tiles x86_release_tiles

/* These are macros because a tile's number must be a literal. The intrinsics take pointers of
 * address space 0, and pitches in bytes. */
#define FLAT(address) ((private void *)(ulong)(address))
#define DECLARE_TILES
#define ZERO_TILE(tile) x86_zero_tile(tile)
#define LOAD_TILE(tile, from, pitch) x86_load_tile(tile, FLAT(from), pitch)
#define STORE_TILE(tile, to, pitch) x86_store_tile(tile, FLAT(to), pitch)
/* `a` holds values of `type`, and `b` bf16 or signed bytes. */
#define DOT_TILES(type, sums, a, b)                                                                \
    (type == BF16 ? x86_tile_dot_bf16(sums, a, b)                                                  \
     : type == U8 ? x86_tile_dot_u8(sums, a, b)                                                    \
                  : x86_tile_dot_s8(sums, a, b))
