/* No driver can build this. It also has the parameters and constants that PTX lacks. */
#pragma OPENCL EXTENSION cl_khr_fp16 : enable

int missing(void);
float __attribute__((overloadable, const)) __spirv_SpecConstant(int id, float fallback);
bool __attribute__((overloadable, const)) __spirv_SpecConstant(int id, bool fallback);

typedef struct __attribute__((packed)) {
    char tag;
    int value;
} Packed;

kernel void unlinked(global float *out, constant int *table, Packed packed, uchar3 three, half h) {
    out[0] = missing() + table[0] + packed.value + three.z + h;
    out[1] = __spirv_SpecConstant(1, 1.5f);
    out[2] = __spirv_SpecConstant(2, (bool)true);
}
