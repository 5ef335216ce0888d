/* Kernels for the driver's tests. After a change, run `python -m tests.driver.kernels.build`. */

kernel void saxpy(global float *y, global const float *x, float a) {
    size_t i = get_global_id(0);
    y[i] = fma(a, x[i], y[i]);
}

kernel void constants(global int *out) {
    out[0] = SPEC_CONSTANT(1, 7);
    out[1] = SPEC_CONSTANT(12, 0);
    out[2] = SPEC_CONSTANT(2, 9);
}

/* Reads what other groups wrote in the launch before, so it shows any overlap of the two. */
kernel void mirror(global uint *restrict dst, global const uint *restrict src) {
    size_t i = get_global_id(0);
    dst[i] = src[get_global_size(0) - 1 - i] * 3 + (uint)i;
}

/* Only `const` tells that this one writes dst and not src. */
kernel void copy_by_struct(global uint *dst, global const uint *src) {
    struct {
        global const uint *from;
        global uint *to;
    } ends = {src, dst};
    *ends.to = *ends.from;
}

/* And here, only the code does. */
kernel void vector_copy(global float *dst, global float *src) {
    vstore4(vload4(get_global_id(0), src), get_global_id(0), dst);
}

kernel void grid(global uint *out) {
    size_t row = get_global_id(2) * get_global_size(1) + get_global_id(1);
    out[row * get_global_size(0) + get_global_id(0)] =
        get_group_id(0) + 10 * get_group_id(1) + 100 * get_group_id(2);
}

typedef struct {
    char small;
    long large;
    float list[3];
} Record;

kernel void arguments(global long *out, char c, Record record, short s, global const int *absent,
                      float4 vector) {
    out[0] = c;
    out[1] = record.small;
    out[2] = record.large;
    out[3] = (long)record.list[2];
    out[4] = s;
    out[5] = absent == 0;
    out[6] = (long)vector.w;
}

kernel void wide_argument(global int *out, char c, int8 vector) {
    out[0] = c + vector.s0 + vector.s7;
}

kernel void locals(global int *out, local int *first, local int *second) {
    local int fixed[64];
    int i = get_local_id(0), opposite = get_local_size(0) - 1 - i;
    first[i] = i;
    second[i] = 100 * i;
    fixed[i] = 10000 * i;
    barrier(CLK_LOCAL_MEM_FENCE);
    out[get_global_id(0)] = first[opposite] + second[opposite] + fixed[opposite];
}

kernel void spin(global uint *out, uint rounds) {
    uint state = out[0];
    for (uint i = 0; i < rounds; i++)
        state = (state ^ (state >> 7)) * 1664525u + i;
    out[0] = state;
}
