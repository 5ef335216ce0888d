/* What a kernel may demand of a device. Built to SPIR-V only. */

__attribute__((reqd_work_group_size(8, 2, 1))) kernel void fixed_group(global double *out) {
    out[get_global_id(0)] *= 3.0;
}
