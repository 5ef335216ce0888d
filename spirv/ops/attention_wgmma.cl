/* Attention on Hopper's tensor cores, fed by bulk copies. Its SPIR-V emulates both, for tests. */
// build: gpu
// build: sm_90a
#include <attention_hopper_loop.h>

KERNEL attention_wgmma(Params p, TensorMap own_d_map, TensorMap own_e_map, TensorMap streamed_d_map,
                       TensorMap streamed_e_map, TensorMap result_d_map, TensorMap result_e_map,
                       local uint4 *shared, ATTENTION_PARAMETERS) {
    Task task = ATTENTION_TASK(&p.attention);
    Maps maps = {{MAP_OF(1, own_d_map, own_d), MAP_OF(2, own_e_map, own_e)},
                 {MAP_OF(3, streamed_d_map, streamed_d), MAP_OF(4, streamed_e_map, streamed_e)},
                 {MAP_OF(5, result_d_map, result_d), MAP_OF(6, result_e_map, result_e)}};
    attend(&task, &maps, (local uchar *)shared);
}
