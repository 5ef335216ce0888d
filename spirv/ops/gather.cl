/* A copy in which each element comes from a shifted place: dst[i] = src[offset(i) + shifts[i]].
 * Between equal types it keeps every bit. */
#include "common/map.h"

#define SRC SPEC(16)
#define DST SPEC(17)
/* The traits of the shifts, which are a small operand, or 0 if there are none. */
#define SHIFTS SPEC(18)
/* Set if the lanes come from several blocks of channels, which a CPU must prefetch one by one. */
#define SPANS_BLOCKS SPEC(19)

typedef struct {
    Sweep sweep;
    View src, dst;
    Broadcast shifts;
    idx span; /* the elements of src that may be read */
} Params;

typedef struct {
    const Params *p;
    Tensor src, dst, shifts;
} Task;

/* How far each lane's element lies from where lane 0's would without a shift. */
typedef ivec State;
typedef uvec Result;

INLINE State prepare(const Task *task, idx i, int lanes) {
    if (!SHIFTS)
        return 0;
    Spots spots = find_spots(SHIFTS, &task->p->shifts, i, lanes);
    return as_ivec(load_bits_at(task->shifts, spots, lanes)) + LANE_IDS * (int)task->p->src.step;
}

INLINE uvec load_run(const Task *task, idx offset, int lanes) {
    look_ahead(task->src, offset);
    return load_bits(task->src, offset, lanes);
}

INLINE Result compute(const Task *task, State places, idx i, int lanes) {
    Tensor src = task->src;
    idx offset = offset_of(src, i);
    if (!SHIFTS || access_of(SHIFTS) == SPLAT)
        return load_run(task, offset + places.s0, lanes);
#ifdef CPU_SCHEDULE
    if (access_of(SHIFTS) == SPLIT_SPLAT && moves_whole(src, lanes)) {
        idx first = offset + places.s0, second = offset + places.sf - (WIDTH - 1);
        if (__builtin_expect(second >= 0 && first + WIDTH <= task->p->span, true))
            return places - LANE_IDS == places.s0 ? load_run(task, first, lanes)
                                                  : load_bits(src, second, lanes);
    }
    if (SPANS_BLOCKS) {
        /* Interleaved blocks show in the first lanes, and consecutive ones further on. */
        look_ahead(src, offset + places.s0);
        look_ahead(src, offset + places.s1);
        look_ahead(src, offset + places.s8);
        look_ahead(src, offset + places.sf);
    } else {
        look_ahead(src, access_of(SHIFTS) == SPLIT_SPLAT ? offset + places.s0 : offset);
    }
#endif
    int size = size_of(type_of(SRC));
    const global uchar *address = address_of(src, offset);
    uvec bits = 0;
    UNROLLED(lane, WIDTH, lanes)
        bits[lane] = read_element(size, address + (long)places[lane] * size);
    return bits;
}

INLINE void deliver(const Task *task, Result bits, idx i, int lanes) {
    if (type_of(SRC) == type_of(DST))
        store_bits(task->dst, offset_of(task->dst, i), lanes, bits);
    else
        put(task->dst, i, lanes, decode(type_of(SRC), bits));
}

#include <map_loop.h>

KERNEL gather(Params p, global void *dst, const global void *restrict src,
              const global void *restrict shifts) {
    Task task = {
        &p,
        tensor(src, SRC, &p.src),
        tensor(dst, DST, &p.dst),
        tensor(shifts, SHIFTS, &p.shifts.view),
    };
    map(&task, &p.sweep);
}
