/* Lays recurrent weights out as the teams of loops/gpu/rnn_loop.h load them: by direction, block of
 * units, chunk, gate and unit, with zeros past their ends. A work-item writes one piece of 16
 * bytes. */
// build: gpu
// build: gpu.wide
// build: sm_80
// build: sm_75.wide
#include <access.h>

#define SIZE SPEC(16)
/* Set for units/rnn_mma.h. The first half of a block then has the first halves of all its units'
 * pieces, and the words of a piece take turns between two units. */
#define IN_FRAGMENTS SPEC(17)

typedef struct {
    Axis pieces, block_units, gates, chunks, blocks;
    idx directions, units, depth, direction_step, gate_step, depth_step, unit_step;
} Params;

KERNEL rnn_pack(Params p, global uchar *dst, const global uchar *src) {
    idx item = item_index(), direction = item;
    idx k = split_off(&direction, p.pieces), unit = split_off(&direction, p.block_units);
    idx gate = split_off(&direction, p.gates);
    k = (k + split_off(&direction, p.chunks) * p.pieces.extent) * LANES;
    unit += split_off(&direction, p.blocks) * p.block_units.extent;
    if (direction >= p.directions)
        return;
    ivec units = 0, depths = LANE_IDS;
    if (IN_FRAGMENTS) {
        int half_block = p.block_units.extent / 2, is_second = unit & half_block;
        unit -= is_second;
        k += is_second ? LANES / 2 : 0;
        units = (LANE_IDS >> 1 & 1) * half_block;
        depths = (LANE_IDS >> 2) * 2 + (LANE_IDS & 1);
    }
    uvec bits = 0;
    UNROLLED(lane, WIDTH, LANES) {
        idx own_unit = unit + units[lane], own_k = k + depths[lane];
        size_t offset = direction * p.direction_step + gate * p.gate_step +
                        min(own_k, p.depth - 1) * p.depth_step +
                        min(own_unit, p.units - 1) * p.unit_step;
        uint element = read_element(SIZE, src + offset * SIZE);
        bits[lane] = own_unit < p.units && own_k < p.depth ? element : 0;
    }
    write_run(SIZE, false, dst + (size_t)item * VECTOR_BYTES, LANES, bits);
}
