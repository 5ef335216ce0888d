/* Kernels that take every kind of argument, as a user would write them. */
#pragma OPENCL EXTENSION cl_khr_fp16 : enable

kernel void saxpy(global float *y, global const float *x, float a, uint n) {
    size_t i = get_global_id(0);
    if (i < n)
        y[i] = fma(a, x[i], y[i]);
}

kernel void scalars(global long *integers, global float *reals, char a, short b, int c, long d,
                    float e) {
    integers[0] = a;
    integers[1] = b;
    integers[2] = c;
    integers[3] = d;
    reals[0] = e;
}

typedef struct {
    char tag;
    long offset;
    float scales[3];
} Options;

kernel void records(global float *out, Options options, float4 vector) {
    out[0] = options.tag;
    out[1] = options.offset;
    out[2] = options.scales[2];
    out[3] = vector.w;
}

kernel void optional(global int *out, global const int *maybe) {
    out[0] = maybe ? maybe[0] : -1;
}

kernel void reverse(global int *data, local int *staging) {
    size_t i = get_local_id(0);
    staging[i] = data[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    data[get_global_id(0)] = staging[get_local_size(0) - 1 - i];
}

kernel void constants(global int *out) {
    out[0] = SPEC_CONSTANT(3, 7);
    out[1] = SPEC_CONSTANT(10, 0);
}

__attribute__((reqd_work_group_size(4, 2, 1))) kernel void grid(global uint *out) {
    size_t row = get_global_id(2) * get_global_size(1) + get_global_id(1);
    size_t i = row * get_global_size(0) + get_global_id(0);
    out[i] = i;
}

/* Slow on purpose, to have work in flight. */
kernel void churn(global uint *state, uint steps) {
    uint value = state[0];
    for (uint step = 0; step < steps; ++step)
        value = (value ^ (value >> 7)) * 1664525u + 1013904223u;
    state[0] = value;
}

kernel void affine(global float *dst, global const float *src, global const float *bias, uint n) {
    size_t i = get_global_id(0);
    if (i < n)
        dst[i] = SPEC_CONSTANT(3, 7) * src[i] + (bias ? bias[i] : 0.0f);
}
