/* The work-items that run an instruction together show their registers to one another in local
 * memory. All teams of a work-group must do so at once. Real sub-groups would do too, but take a
 * CPU's compiler thirty times as long. */
#pragma once

#include "words.h"

#define SHOWN_WORDS 8
#define UNIT_BYTES (GROUP_SIZE * SHOWN_WORDS * 4)

/* These instructions are long, so their loops stay loops. */
#define EACH_FRAGMENT(i, limit, count) _Pragma("nounroll") for (int i = 0; i < (count); i++)

typedef local uint *Team;

INLINE int team_number(void) {
    return get_local_id(0) / TEAM_SIZE;
}

INLINE int team_lane(void) {
    return get_local_id(0) % TEAM_SIZE;
}

INLINE Team join_team(local uchar *memory) {
    return (Team)memory + team_number() * TEAM_SIZE * SHOWN_WORDS;
}

INLINE void show(Team team, uint8 words) {
    barrier(CLK_LOCAL_MEM_FENCE);
    vstore8(words, team_lane(), team);
    barrier(CLK_LOCAL_MEM_FENCE);
}

INLINE uint shown(Team team, int lane, int word) {
    return team[lane * SHOWN_WORDS + word];
}
