/* A CPU's micro-kernels: a strip of rows times a panel of columns, with the sums in registers. The
 * instructions come from arch/x86/matrix.h or its emulation. */
#pragma once

#include <words.h>

/* The rows of a strip. */
#define STRIP SPEC(3)
/* The type of the bytes of src, which decides the instruction. */
#define SRC_BYTES SPEC(9)

/* The rows that registers hold beside a panel of MAX_VECTORS, and beside a narrower one. */
#define MAX_STRIP 6
#define TALL_STRIP 8
#define TILE_STRIP 32
/* The words of a step along the depth. */
#define UNROLLED_WORDS 4

/* Set if so few rows pass over the weights that those have to be prefetched too. */
#define STREAMS_WEIGHTS SPEC(12)
/* Set if the weights that are packed next are prefetched instead, a line at each step. */
#define FORESEES SPEC(15)

typedef struct {
    const global uchar *address;
    idx step;
} Prefetches;

/* What a micro-kernel prefetches as it goes: a line of src for every UNROLLED_WORDS, and one of the
 * weights for every vector of its own. Those take turns among UNROLLED_WORDS streams, `spread`
 * bytes apart, as a core gets more from memory that way. */
typedef struct {
    Prefetches src, weights;
    idx spread;
} Ahead;

/* A stretch of the depth, in which each of a strip's rows has so many `words` side by side. */
typedef struct {
    ulong rows[TALL_STRIP];
    int words;
} Run;

INLINE Run even_run(const uint *first, idx pitch, int words) {
    Run run = {.words = words};
    UNROLLED(i, TALL_STRIP, STRIP)
        run.rows[i] = (ulong)(first + i * pitch);
    return run;
}

INLINE void prefetch_some(Ahead *ahead) {
    prefetch_line(ahead->src.address);
    ahead->src.address += ahead->src.step;
    if (FORESEES) {
        prefetch_line(ahead->weights.address);
        ahead->weights.address += ahead->weights.step;
    }
    UNROLLED(j, MAX_VECTORS, STREAMS_WEIGHTS ? VECTORS : 0) {
        UNROLLED(n, UNROLLED_WORDS, UNROLLED_WORDS)
            prefetch_line(ahead->weights.address + n * ahead->spread);
        ahead->weights.address += ahead->weights.step;
    }
}

INLINE void start_unit(void) {
    if (REGISTER_KIND == TILES)
        configure_tiles();
}

INLINE void stop_unit(void) {
    if (REGISTER_KIND == TILES)
        release_tiles();
}

/* The weights' bytes have the other signedness than those of src. */
INLINE Numbers dot_add(Numbers sums, uvec a, uvec b) {
    if (WORD == ONE_FLOAT)
        return as_uvec(fma(as_vec(a), as_vec(b), as_vec(sums)));
    if (WORD == TWO_BF16)
        return dot_bf16(sums, a, b);
    if (WORD == TWO_SHORTS)
        return dot_shorts(sums, a, b);
    bool is_signed = SRC_BYTES == S8;
    return dot_bytes(sums, is_signed ? b : a, is_signed ? a : b, REGISTER_KIND == HALF_VECTORS);
}

INLINE void multiply_word(Numbers sums[TALL_STRIP][MAX_VECTORS], const Run *run, long k,
                          const uvec *b, int vectors) {
    UNROLLED(i, TALL_STRIP, STRIP) {
        uint a = ((const global UnalignedWord *)run->rows[i])[k];
        UNROLLED(j, MAX_VECTORS, vectors)
            sums[i][j] = dot_add(sums[i][j], a, vload16(j, (const uint *)b));
    }
}

/* Takes the first `vectors` of a panel, a constant. Runs that are `padded` have zeros after their
 * words, up to a multiple of UNROLLED_WORDS. */
INLINE void multiply_vectors(const Run *runs, int count, bool padded, const uvec *b, int vectors,
                             Numbers *c, int c_pitch, bool is_first, Ahead ahead) {
#define EACH_STRIP_SUM                                                                             \
    UNROLLED(i, TALL_STRIP, STRIP)                                                                 \
        UNROLLED(j, MAX_VECTORS, vectors)
    Numbers sums[TALL_STRIP][MAX_VECTORS];
    EACH_STRIP_SUM sums[i][j] = 0;
    if (!is_first)
        EACH_STRIP_SUM prefetch_line((const global uchar *)(ulong)(c + i * c_pitch + j));
    _Pragma("nounroll") for (const Run *run = runs; run < runs + count; run++) {
        long k = 0, unrolled = padded ? run->words : run->words & -UNROLLED_WORDS;
        _Pragma("nounroll") for (; k < unrolled; k += UNROLLED_WORDS) {
            prefetch_some(&ahead);
            UNROLLED(word, UNROLLED_WORDS, UNROLLED_WORDS)
                multiply_word(sums, run, k + word, b + word * VECTORS, vectors);
            b += UNROLLED_WORDS * VECTORS;
        }
        _Pragma("nounroll") for (; !padded && k < run->words; k++, b += VECTORS)
            multiply_word(sums, run, k, b, vectors);
    }
    EACH_STRIP_SUM {
        Numbers *to = c + i * c_pitch + j;
        *to = is_first ? sums[i][j] : add_numbers(*to, sums[i][j]);
    }
}

/* Tiles 0 to 3 hold the sums, 4 and 5 the rows, and 6 and 7 the columns. A strip has one or two
 * tiles of rows, and the weights' bytes are signed. */
INLINE void multiply_tiles(const uint *a, int a_pitch, const uvec *b, idx words, Numbers *c,
                           int c_pitch, bool is_first, Ahead ahead) {
    DECLARE_TILES;
    int type = WORD == TWO_BF16 ? BF16 : SRC_BYTES;
    bool is_tall = STRIP > WIDTH;
    long c_bytes = c_pitch * sizeof(*c), a_bytes = a_pitch * sizeof(*a), b_bytes = 2 * sizeof(*b);
    Numbers *lower = c + WIDTH * c_pitch;
    if (is_first) {
        ZERO_TILE(0);
        ZERO_TILE(1);
        ZERO_TILE(2);
        ZERO_TILE(3);
    } else {
        LOAD_TILE(0, c, c_bytes);
        LOAD_TILE(1, c + 1, c_bytes);
        if (is_tall) {
            LOAD_TILE(2, lower, c_bytes);
            LOAD_TILE(3, lower + 1, c_bytes);
        }
    }
    _Pragma("nounroll") for (const uint *end = a + words; a < end; a += WIDTH, b += 2 * WIDTH) {
        LOAD_TILE(4, a, a_bytes);
        LOAD_TILE(6, b, b_bytes);
        DOT_TILES(type, 0, 4, 6);
        LOAD_TILE(7, b + 1, b_bytes);
        DOT_TILES(type, 1, 4, 7);
        if (is_tall) {
            LOAD_TILE(5, a + WIDTH * a_pitch, a_bytes);
            DOT_TILES(type, 2, 5, 6);
            DOT_TILES(type, 3, 5, 7);
        }
        UNROLLED(n, WIDTH / UNROLLED_WORDS, WIDTH)
            prefetch_some(&ahead);
    }
    STORE_TILE(0, c, c_bytes);
    STORE_TILE(1, c + 1, c_bytes);
    if (is_tall) {
        STORE_TILE(2, lower, c_bytes);
        STORE_TILE(3, lower + 1, c_bytes);
    }
}

/* c = a b, plus c unless it `is_first`. Pitches count words of `a` and vectors of `c`. Both factors
 * have zeros after their `words`, up to a multiple of WIDTH. */
INLINE void multiply_strip(const uint *a, int a_pitch, const uvec *b, idx words, Numbers *c,
                           int c_pitch, bool is_first, Ahead ahead) {
    Run run = even_run(a, a_pitch, words);
    if (REGISTER_KIND == TILES)
        multiply_tiles(a, a_pitch, b, words, c, c_pitch, is_first, ahead);
    else
        multiply_vectors(&run, 1, true, b, VECTORS, c, c_pitch, is_first, ahead);
}
