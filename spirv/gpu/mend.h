/* A GPU's second attempt goes lane by lane, so that it needs fewer registers than the first. */
#pragma once

#include "../common/attempts.h"
#include "stage.h"

#define ONE_BY_ONE(i, first, end) _Pragma("nounroll") for (int i = (first); i < (end); i++)

typedef struct {
    idx group, member;
} Seat;

INLINE Seat own_seat(void) {
    return (Seat){group_index(), get_local_id(0)};
}

/* NVIDIA's compiler cannot tell that this is own_seat(), so what follows from it is worked out
 * again, and takes no registers through the first attempt. */
INLINE Seat seat_anew(void) {
#if defined(__NVPTX__) && !defined(WIDE)
    Seat seat;
    __asm__ volatile("mov.u32 %0, %%ctaid.x; mov.u32 %1, %%tid.x;" : "=r"(seat.group), "=r"(seat.member));
    return seat;
#else
    return own_seat();
#endif
}

INLINE idx index_of(Seat seat) {
    return seat.group * get_local_size(0) + seat.member;
}

/* One lane of the vector at `offset`. */
INLINE global uchar *lane_address(Tensor t, idx offset, int lane) {
    return address_of(t, offset + lane * step_of(t));
}

INLINE uvec lane_bits(Tensor t, idx offset, int lane) {
    return read_element(size_of(type_of(t.form)), lane_address(t, offset, lane));
}

INLINE float lane_value(Tensor t, idx offset, int lane) {
    return decode(type_of(t.form), lane_bits(t, offset, lane)).s0;
}

/* Whether what the work-item gave the stage for this lane is not finite. */
INLINE bool needs_mending(Stage stage, idx offset, int lane) {
    uvec bits = stage.pitch ? (uvec)read_staged(stage, lane, place_of(stage, offset, lane))
                            : lane_bits(stage.t, offset, lane);
    return !is_finite(decode(type_of(stage.t.form), bits)).s0;
}

INLINE void mend_lane(Stage stage, idx offset, int lane, float shrunk) {
    uint bits = encode(type_of(stage.t.form), mended(INFINITY, shrunk)).s0;
    if (stage.pitch)
        write_staged(stage, lane, place_of(stage, offset, lane), bits);
    else
        write_element(element_size(stage), lane_address(stage.t, offset, lane), bits);
}
