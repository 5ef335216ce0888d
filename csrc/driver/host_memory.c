#include "host_memory.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "team.h"

#define HUGE_PAGE ((size_t)2 << 20)
/* Large blocks start at differing offsets, or a kernel's streams would share their cache sets. */
#define COLOUR_STEP (17 * MIN_ALIGNMENT)
#define COLOURS 16
#define CHUNK ((size_t)512 << 10)
/* A larger copy leaves the cache anyway, so its stores skip the read of each line. */
#define STREAMING_SIZE ((size_t)8 << 20)
#define CACHE_LINE 64
#define FILL_TILE 4096

static size_t mapped_size(size_t size) {
    return align_up(size + COLOURS * COLOUR_STEP, CHUNK);
}

static void *map_huge_pages(size_t size) {
    static atomic_uint colour;
    size_t length = mapped_size(size);
    char *mapping =
        mmap(NULL, length + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED)
        return NULL;
    size_t lead = align_up((uintptr_t)mapping, HUGE_PAGE) - (uintptr_t)mapping;
    if (lead)
        munmap(mapping, lead);
    munmap(mapping + lead + length, HUGE_PAGE - lead);
    madvise(mapping + lead, length, MADV_HUGEPAGE);
    return mapping + lead + colour++ % COLOURS * COLOUR_STEP;
}

ze_result_t host_allocate(Device *device, ze_memory_type_t type, size_t size, void **block) {
    (void)device;
    if (size >= HUGE_PAGE)
        *block = map_huge_pages(size);
    else
        *block = aligned_alloc(MIN_ALIGNMENT, align_up(size, MIN_ALIGNMENT));
    REQUIRE(*block || type != ZE_MEMORY_TYPE_HOST, OUT_OF_HOST_MEMORY,
            "the system has no room for %zu bytes", size);
    REQUIRE(*block, OUT_OF_DEVICE_MEMORY, "the system has no room for %zu bytes", size);
    return ZE_RESULT_SUCCESS;
}

void host_deallocate(Device *device, ze_memory_type_t type, size_t size, void *block) {
    (void)device, (void)type;
    if (size >= HUGE_PAGE)
        munmap((void *)((uintptr_t)block / HUGE_PAGE * HUGE_PAGE), mapped_size(size));
    else
        free(block);
}

static void copy_past_cache(char *dst, const char *src, size_t size) {
    size_t done = 0;
#ifdef __SSE2__
    done = MIN(size, -(uintptr_t)dst % CACHE_LINE);
    memcpy(dst, src, done);
    for (; done + CACHE_LINE <= size; done += CACHE_LINE) {
        const __m128i *from = (const __m128i *)(src + done);
        __m128i *to = (__m128i *)(dst + done);
        __m128i line[] = {_mm_loadu_si128(from), _mm_loadu_si128(from + 1),
                          _mm_loadu_si128(from + 2), _mm_loadu_si128(from + 3)};
        _mm_stream_si128(to, line[0]);
        _mm_stream_si128(to + 1, line[1]);
        _mm_stream_si128(to + 2, line[2]);
        _mm_stream_si128(to + 3, line[3]);
    }
    _mm_sfence();
#endif
    memcpy(dst + done, src + done, size - done);
}

/* The bytes are numbered row after row. */
static void copy_chunks(const void *argument, uint64_t first, uint64_t past) {
    const Copy *copy = argument;
    size_t width = copy->dst.width, height = copy->dst.height;
    size_t total = width * height * copy->dst.depth, end = MIN(past * CHUNK, total);
    for (size_t at = first * CHUNK; at < end;) {
        size_t row = at / width, column = at % width, size = MIN(width - column, end - at);
        char *dst = region_row(&copy->dst, row / height, row % height) + column;
        const char *src = region_row(&copy->src, row / height, row % height) + column;
        if (total >= STREAMING_SIZE && width >= CHUNK)
            copy_past_cache(dst, src, size);
        else
            memmove(dst, src, size);
        at += size;
    }
}

void host_copy(const Copy *copy, unsigned threads) {
    size_t total = copy->dst.width * copy->dst.height * copy->dst.depth;
    uintptr_t dst = (uintptr_t)copy->dst.start, src = (uintptr_t)copy->src.start;
    if (total == copy->dst.width && MAX(dst, src) - MIN(dst, src) < total)
        memmove(copy->dst.start, copy->src.start, total);
    else
        parallel_for(align_up(total, CHUNK) / CHUNK, threads, copy_chunks, copy);
}

typedef struct {
    const Fill *fill;
    const char *tile;
    size_t tile_size;
} Tiling;

/* Tiles and chunks are powers of two, so a chunk is whole tiles or a part of one. */
static void fill_chunks(const void *argument, uint64_t first, uint64_t past) {
    const Tiling *tiling = argument;
    size_t end = MIN(past * CHUNK, tiling->fill->size), step = MIN(tiling->tile_size, CHUNK);
    for (size_t at = first * CHUNK; at < end; at += step)
        memcpy(tiling->fill->start + at, tiling->tile + (at & (tiling->tile_size - 1)),
               MIN(step, end - at));
}

void host_fill(const Fill *fill, const char *pattern, unsigned threads) {
    char tile[FILL_TILE];
    Tiling tiling = {fill, pattern, fill->pattern_size};
    if (fill->pattern_size < FILL_TILE) {
        memcpy(tile, pattern, fill->pattern_size);
        for (size_t done = fill->pattern_size; done < MIN(fill->size, FILL_TILE); done *= 2)
            memcpy(tile + done, tile, done);
        tiling = (Tiling){fill, tile, FILL_TILE};
    }
    parallel_for(align_up(fill->size, CHUNK) / CHUNK, threads, fill_chunks, &tiling);
}
