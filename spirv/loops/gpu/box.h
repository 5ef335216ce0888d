/* Evenly spaced pieces of a tensor, which a work-group moves to or from local memory in aligned
 * vectors, wherever they start. Each stands there as far past a vector's start as in the tensor. */
#pragma once

#include "common/tensor.h"
#include "local_access.h"
#if __CUDA_ARCH__ >= 800
#include "arch/sm80/matrix.h"
#endif

/* The elements from one piece to the next, in the tensor and in local memory. Those differ by whole
 * vectors, and in local memory no two pieces share one. A piece touches at most `slots` vectors. */
typedef struct {
    idx pitch, local_pitch;
    Axis slots;
} Spacing;

typedef struct {
    local uchar *memory;
    Tensor t;
    idx first;
    int length, pieces;
    int is_cut; /* a constant, which is clear if there is never more than one piece */
    Spacing spacing;
} Box;

#define BOX_LOADS 4

INLINE int box_element(Box box) {
    return size_of(type_of(box.t.traits));
}

/* Bytes from the start of a vector to the first piece. */
INLINE int box_skew(Box box) {
    return (uint)box.first * box_element(box) & (VECTOR_BYTES - 1);
}

INLINE local uchar *box_start(Box box) {
    return box.memory + box_skew(box);
}

/* In bytes into the box's memory: a place, and the bounds of its piece. */
typedef struct {
    int at, start, end, piece;
} Slot;

INLINE Slot piece_slot(Box box, int piece) {
    int start = box_skew(box) + piece * ((int)box.spacing.local_pitch * box_element(box));
    return (Slot){start, start, start + box.length * box_element(box), piece};
}

INLINE global uchar *far_address(Box box, Slot slot) {
    uidx gap = (uidx)(box.spacing.pitch - box.spacing.local_pitch) * box_element(box);
    return address_of(box.t, box.first) - box_skew(box) + (uidx)(slot.at + slot.piece * gap);
}

INLINE int vector_count(Box box) {
    if (box.is_cut)
        return box.pieces * (int)box.spacing.slots.extent;
    return (uint)(piece_slot(box, 0).end + VECTOR_BYTES - 1) / VECTOR_BYTES;
}

INLINE Slot find_vector(Box box, int n) {
    idx piece = box.is_cut ? n : 0;
    int number = box.is_cut ? split_off(&piece, box.spacing.slots) : n;
    Slot slot = piece_slot(box, piece);
    slot.at = (box.is_cut ? slot.start & -VECTOR_BYTES : 0) + number * VECTOR_BYTES;
    return slot;
}

/* Reads the vectors that hold the pieces. They can be used after await_boxes. */
INLINE void fill_box(Box box) {
    int count = vector_count(box), items = get_local_size(0);
#if __CUDA_ARCH__ >= 800
    _Pragma("nounroll") for (int n = get_local_id(0); n < count; n += items) {
        Slot slot = find_vector(box, n);
        if (!box.is_cut || slot.at < slot.end)
            start_copy(box.memory + slot.at, far_address(box, slot), VECTOR_BYTES);
    }
#else
    for (int first = get_local_id(0); first < count; first += BOX_LOADS * items) {
        uint4 vectors[BOX_LOADS];
        UNROLLED(n, BOX_LOADS, BOX_LOADS) {
            Slot slot = find_vector(box, min(first + n * items, count - 1));
            vectors[n] = slot.at < slot.end ? *(const global uint4 *)far_address(box, slot) : 0;
        }
        UNROLLED(n, BOX_LOADS, BOX_LOADS) {
            Slot slot = find_vector(box, min(first + n * items, count - 1));
            if (first + n * items < count && slot.at < slot.end)
                *(local uint4 *)(box.memory + slot.at) = vectors[n];
        }
    }
#endif
}

INLINE void await_boxes(void) {
#if __CUDA_ARCH__ >= 800
    commit_copies();
    await_copies(0);
#endif
    barrier(CLK_LOCAL_MEM_FENCE);
}

/* What a piece has before its first whole vector or after its last, in up to three stores. */
INLINE void drain_end(Box box, int piece, bool is_head) {
    Slot slot = piece_slot(box, piece);
    int head = -slot.start & (VECTOR_BYTES - 1), size = box_element(box);
    if (RARELY(slot.start + head > slot.end)) {
        _Pragma("nounroll") for (; is_head && slot.at < slot.end; slot.at += size)
            write_element(size, far_address(box, slot), read_local(size, box.memory + slot.at));
        return;
    }
    int bytes = is_head ? head : slot.end & (VECTOR_BYTES - 1);
    int start = is_head ? slot.start : slot.end - bytes;
    UNROLLED(n, 3, 3) {
        int part = 2 << n;
        slot.at = start + (bytes & (is_head ? part - 1 : -2 * part));
        if (part >= size && bytes & part)
            write_words(far_address(box, slot), part, read_local_words(box.memory + slot.at, part));
    }
}

/* Writes out pieces of a type of 2 or 4 bytes. A barrier must come first. */
INLINE void drain_box(Box box) {
    int count = vector_count(box), items = get_local_size(0);
    _Pragma("nounroll") for (int n = get_local_id(0); n < count; n += items) {
        Slot slot = find_vector(box, n);
        if (slot.at >= slot.start && slot.at <= slot.end - VECTOR_BYTES)
            *(global uint4 *)far_address(box, slot) = *(local uint4 *)(box.memory + slot.at);
    }
    int ends = 2 * (box.is_cut ? box.pieces : 1);
    _Pragma("nounroll") for (int n = get_local_id(0); n < ends; n += items)
        drain_end(box, n >> 1, n & 1);
}

/* A dense tensor as images of `rows` times `columns` elements, and how its tiles lie in local
 * memory. A tile is some images, or a part of one. */
typedef struct {
    idx rows, columns, image_pitch;
    Spacing spacing;
} Images;

typedef struct {
    idx image;
    int images, row, rows, column, columns;
} Tile;

/* The pieces in which a tile moves. Only BY_ROWS can it have a part of each row. */
enum Cut { UNCUT, BY_IMAGES, BY_ROWS };

INLINE Box box_of(Tile tile, const Images *whole, int cut, Tensor t, local uchar *memory) {
    idx first = (tile.image * whole->rows + tile.row) * whole->columns + tile.column;
    int rows = tile.rows + (cut == UNCUT ? (tile.images - 1) * (int)whole->rows : 0);
    int length = cut == BY_ROWS ? tile.columns : rows * tile.columns;
    int pieces = cut == BY_ROWS ? rows : tile.images;
    return (Box){memory, t, first, length, pieces, cut, whole->spacing};
}
