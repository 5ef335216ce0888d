/* A CPU's work-item of a direct convolution takes a run of lines, in a segment of their columns and
 * a few blocks of WIDTH channels. It stages each row of the source once: as floats, with channels
 * in the lanes and zeros for the padding. What multiplies then knows no type, layout or edge. */
#pragma once

#include "arch/x86/avx2.h"
#include "common/direct.h"

/* The staged columns from one result's sources to the next one's. */
#define PACE SPEC(8)

/* In vectors: the staged rows, the results of some lines, and the weights or their sums. */
#define STAGE_CAPACITY 6144
#define LINES_CAPACITY 2048
#define TERMS_CAPACITY 4096
/* The rows of a window, counting each input of a group. */
#define MAX_ROWS 256
/* What a transposition may write past the end of a row. */
#define SLACK 8

/* A staged row has `pitch` columns, and the results of a block `room`. The rows that one line reads
 * are `row_gap` apart, and `period` taps apart are those that one result takes along the
 * width, from columns `tap_gap` apart. */
typedef struct {
    Axis segments, chunks, row_gap;
    idx blocks, columns, run, pitch, room, period, tap_gap;
    idx waiting; /* so many results of a channel leave together, if they are neighbours */
    /* The elements from what is read and written now to what is prefetched. */
    idx source_ahead, result_ahead;
} Work;

typedef struct {
    idx part; /* the number of its lines and segment */
    idx line, end, channel;
    int channels, blocks, column, columns;
    int origin; /* the source's column that is staged first */
} Share;

INLINE int divide_up(int n, int divisor) {
    return n > 0 ? (n - 1) / divisor + 1 : n / divisor;
}

INLINE Share find_share(const Direct *p, const Work *work) {
    Share s = {.part = item_index()};
    s.channel = split_off(&s.part, work->chunks) * work->blocks * WIDTH;
    s.channels = min(work->blocks * WIDTH, p->channels - s.channel);
    s.blocks = divide_up(s.channels, WIDTH);
    idx run = s.part;
    s.column = split_off(&run, work->segments) * work->columns;
    s.columns = min(work->columns, p->width - s.column);
    s.line = run * work->run;
    s.end = min(s.line + work->run, p->lines);
    s.origin = divide_up(reach_of(&p->axes[W], s.column, 0), p->axes[W].spread.extent);
    return s;
}

/* A channel's weight, or its sum, in a `table` by block and term. */
INLINE float *lane_of(vec *table, int terms, uint channel, int term) {
    return (float *)(table + channel / WIDTH * terms + term) + channel % WIDTH;
}

/* `count` columns of a tensor from `first` on, in `inputs` planes for each block. */
typedef struct {
    const global uchar *data;
    Steps steps;
    int traits, grain, first, count, inputs;
    /* Set if the lanes of a plane are not simply the channels of the result. */
    bool is_gathered;
    idx pitch, ahead;
    float zero;
} Piece;

INLINE const global uchar *address_in(Piece piece, idx offset) {
    return piece.data + offset * size_of(type_of(piece.traits));
}

/* Within the tensor it is quicker to read spare lanes than to skip them. */
INLINE bool reads_whole(Piece piece, idx last) {
    return !RARELY(last + WIDTH > piece.steps.span);
}

INLINE vec read_values(Piece piece, idx offset, bool is_whole, int lanes) {
    int type = type_of(piece.traits), size = size_of(type);
    const global uchar *address = address_in(piece, offset);
    uvec bits = is_whole ? read_run(size, address, WIDTH) : read_strided(size, address, 1, lanes);
    return is_integer(type) ? decode(type, bits) - piece.zero : decode(type, bits);
}

INLINE void stage_channels(Share s, Piece piece, idx offset, const bool is_whole, vec *to) {
    for (int column = 0; column < piece.count; column++, offset += piece.steps.spatial[W]) {
        _Pragma("nounroll") for (int block = 0; block < s.blocks; block++) {
            int lanes = min(s.channels - block * WIDTH, WIDTH);
            if (piece.ahead)
                prefetch_line(address_in(piece, offset + block * WIDTH + piece.ahead));
            to[block * (piece.inputs * piece.pitch) + column] =
                read_values(piece, offset + block * WIDTH, is_whole, lanes);
        }
    }
}

/* The first `count` vectors of the transpose of `square`, or up to 7 more. */
INLINE void turn_square(const vec *square, int count, vec *to) {
    for (int column = 0; column < count; column += 8) {
        UNROLLED(part, 2, 2)
            turn_block((const float *)(square + 8 * part) + column, WIDTH,
                       (float *)(to + column) + 8 * part, WIDTH);
    }
}

/* Spare lanes repeat the last one. */
INLINE idx lane_offset(Piece piece, const idx *gathered, idx first, int lanes, int lane) {
    lane = min(lane, lanes - 1);
    return piece.is_gathered ? gathered[lane] : first + lane * piece.steps.channel;
}

INLINE void stage_columns(Piece piece, const idx *gathered, idx first, int lanes,
                          const bool is_whole, vec *to) {
    for (int column = 0; column < piece.count; column += WIDTH) {
        vec square[WIDTH];
        int count = min(piece.count - column, WIDTH);
        _Pragma("nounroll") for (int lane = 0; lane < WIDTH; lane++) {
            idx offset = lane_offset(piece, gathered, first, lanes, lane) + column;
            prefetch_line(address_in(piece, offset + piece.ahead));
            square[lane] = read_values(piece, offset, is_whole, count);
        }
        turn_square(square, count, to + column);
    }
    UNROLLED(n, SLACK, SLACK)
        to[piece.count + n] = 0.0f;
}

INLINE void stage_anyhow(Piece piece, const idx *gathered, idx first, int lanes, vec *to) {
    int type = type_of(piece.traits);
    for (int column = 0; column < piece.count; column++) {
        uvec bits;
        EACH_LANE(lane) {
            idx offset = lane_offset(piece, gathered, first, lanes, lane);
            offset += column * piece.steps.spatial[W];
            bits[lane] = read_element(size_of(type), address_in(piece, offset));
        }
        to[column] = decode(type, bits) - piece.zero;
    }
}

INLINE void stage_plane(const Direct *p, Piece piece, idx offset, idx channel, int lanes, int input,
                        vec *to) {
    idx gathered[WIDTH], first = offset + channel * piece.steps.channel;
    idx last = piece.is_gathered ? 0 : first + (lanes - 1) * piece.steps.channel;
    for (int lane = 0; lane < (piece.is_gathered ? lanes : 0); lane++) {
        gathered[lane] = offset + source_channel(p, channel + lane, input) * piece.steps.channel;
        last = max(last, gathered[lane]);
    }
    if (!piece.grain)
        stage_anyhow(piece, gathered, first, lanes, to);
    else if (reads_whole(piece, last + piece.count))
        stage_columns(piece, gathered, first, lanes, true, to);
    else
        stage_columns(piece, gathered, first, lanes, false, to);
}

#define MAX_TWIST 8

/* Makes the other planes of a block from the first, whose lane n goes to lane n ^ input. */
INLINE void twist_planes(Piece piece, vec *to) {
    for (int column = 0; column < piece.count; column++) {
        UNROLLED(n, MAX_TWIST - 1, piece.inputs - 1) {
            int input = n + 1;
            vec v = to[column];
            v = input & 1 ? v.s1032547698badcfe : v;
            v = input & 2 ? v.s23016745ab89efcd : v;
            to[input * piece.pitch + column] = input & 4 ? v.s45670123cdef89ab : v;
        }
    }
}

INLINE void stage_row(const Direct *p, Share s, Piece piece, Line line, vec *to) {
    idx offset = line_offset(&piece.steps, line) + piece.first * piece.steps.spatial[W];
    bool is_run = !piece.grain && access_of(piece.traits) == RUN && !piece.is_gathered;
    idx last = offset + (piece.count - 1) * piece.steps.spatial[W] + s.channel + s.channels - 1;
    if (is_run && reads_whole(piece, last))
        stage_channels(s, piece, offset + s.channel, true, to);
    else if (is_run)
        stage_channels(s, piece, offset + s.channel, false, to);
    for (int block = 0; block < s.blocks; block++, to += piece.inputs * piece.pitch) {
        int lanes = min(s.channels - block * WIDTH, WIDTH);
        for (int input = 0; input < (is_run ? 0 : piece.is_gathered ? piece.inputs : 1); input++)
            stage_plane(p, piece, offset, s.channel + block * WIDTH, lanes, input,
                        to + input * piece.pitch);
        if (with(TWISTED))
            twist_planes(piece, to);
    }
}

/* Prefetches `count` columns of a block of channels that lie side by side. Doing so between the
 * multiplications keeps memory busy while they run. */
INLINE void prefetch_columns(const global uchar *first, idx step, int count) {
    UNROLLED(c, MAX_COLUMNS, count)
        prefetch_line(first + c * step);
}

/* The staged rows, in one slot for each row of the window, and which of them a line takes. */
typedef struct {
    idx held[MAX_ROWS];
    int count;
    struct {
        int start, term;
    } rows[MAX_ROWS];
    /* The offset of the last row's first staged column. */
    idx last;
} Stage;

INLINE Piece source_piece(const Direct *p, const Work *work, Share s, const global uchar *source) {
    int first = max(s.origin, 0);
    int count = min(s.origin + work->pitch - SLACK, p->axes[W].extent) - first;
    bool is_gathered = with(GROUPED) && !with(TWISTED);
    return (Piece){source, p->source,    SOURCE,      SOURCE_GRAIN, first,
                   count,  inputs_of(p), is_gathered, work->pitch,  work->source_ahead};
}

INLINE void clear_stage(Stage *stage, const Direct *p, const Work *work, Share s, vec *staged) {
    int slots = taps_of(p, D) * taps_of(p, H);
    for (int slot = 0; slot < slots; slot++)
        stage->held[slot] = -1;
    for (int n = 0; n < slots * s.blocks * inputs_of(p) * work->pitch; n++)
        staged[n] = 0.0f;
    stage->last = 0;
}

/* Stages the rows of `line` that the lines before it have not left there. */
INLINE void fill_stage(Stage *stage, const Direct *p, const Work *work, Share s, Piece piece,
                       Line line, vec *staged) {
    int count = 0;
    EACH_TAP(d, p, D, line.depth) {
        EACH_TAP(h, p, H, line.height) {
            Line from = {line.image, source_of(p, D, line.depth, d),
                         source_of(p, H, line.height, h)};
            idx turn = divide(from.height, work->row_gap.by);
            int slot = d * taps_of(p, H) + split_off(&turn, p->axes[H].taps);
            int start = slot * s.blocks * inputs_of(p) * work->pitch;
            idx name =
                (from.image * p->axes[D].extent + from.depth) * p->axes[H].extent + from.height;
            if (stage->held[slot] != name && piece.count > 0) {
                stage_row(p, s, piece, from, staged + start + piece.first - s.origin);
                stage->last = line_offset(&piece.steps, from) + s.origin * piece.steps.spatial[W];
            }
            stage->held[slot] = name;
            for (int input = 0; input < inputs_of(p); input++, count++) {
                stage->rows[count].start = start + input * work->pitch;
                stage->rows[count].term = first_term(p, d, h, input);
            }
        }
    }
    stage->count = count;
}

/* What the next line will stage for a tile whose sources start at the staged `column`. A piece
 * that looks `ahead` is prefetched as it is staged instead. */
INLINE void prefetch_sources(const Stage *stage, Piece piece, idx channel, int column) {
    if (piece.grain || piece.is_gathered || piece.ahead)
        return;
    idx step = piece.steps.spatial[W];
    idx first = stage->last + piece.steps.spatial[H] + channel + column * step;
    prefetch_columns(address_in(piece, first), step * size_of(type_of(piece.traits)), COLUMNS);
}
