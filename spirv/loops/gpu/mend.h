/* Mending what a GPU's work-item has stored, at no cost in registers to its loop. */
#pragma once

#include "common/overflow.h"
#include "stage.h"
#ifdef __NVPTX__
#include "arch/sm75/launch.h"
#endif

typedef struct {
    idx group, member;
} Seat;

INLINE Seat own_seat(void) {
    return (Seat){group_index(), get_local_id(0)};
}

/* NVIDIA's compiler cannot tell that this is own_seat(), so what follows from it is worked out
 * again, and takes no registers through the loop. */
INLINE Seat seat_anew(void) {
#if defined(__NVPTX__) && !defined(WIDE)
    Seat seat;
    read_ids_anew(&seat.group, &seat.member);
    return seat;
#else
    return own_seat();
#endif
}

INLINE idx index_of(Seat seat) {
    return seat.group * get_local_size(0) + seat.member;
}

/* What the work-item gave the stage for one lane of the vector at `offset`. */
INLINE float given(Stage stage, idx offset, int lane) {
    if (!stage.pitch)
        return element_at(stage.t, offset + lane * step_of(stage.t));
    return decode(type_of(stage.t.traits), read_staged(stage, lane, place_of(stage, offset, lane)))
        .s0;
}

INLINE void mend_lane(Stage stage, idx offset, int lane, float shrunk) {
    if (stage.pitch)
        write_staged(stage, lane, place_of(stage, offset, lane), mended_bits(stage.t, shrunk));
    else
        mend_element(stage.t, offset + lane * step_of(stage.t), shrunk);
}
