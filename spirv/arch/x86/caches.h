/* Steering an x86 core's caches. */
#pragma once

#include "common/base.h"

#define LINE_BITS 6

typedef uint16 __attribute__((aligned(16))) streamed_words;
typedef ushort16 __attribute__((aligned(16))) streamed_halves;

/* The CPU runtimes ignore OpenCL's prefetch(). */
INLINE void prefetch_line(const global uchar *address) {
    __builtin_prefetch(address);
}

/* A streamed store skips reading the line first. The locked instruction with which a thread
 * hands in finished work makes it visible. */
INLINE void stream_words(global uchar *address, uint16 words) {
    __builtin_nontemporal_store(words, (global streamed_words *)address);
}

INLINE void stream_halves(global uchar *address, ushort16 halves) {
    __builtin_nontemporal_store(halves, (global streamed_halves *)address);
}
