/* What NVIDIA's hardware gives a kernel, with a thread for each work-item of one group at a time.
 * The approximate instructions are exact here. */
#include <dlfcn.h>
#include <math.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MOST_ITEMS 1024
#define WARP 32

typedef void Kernel(void *, void *);

static Kernel *kernel;
static void *arguments[2];
static int groups, width, height, shared_words[MOST_ITEMS];
static pthread_barrier_t group_barrier, warp_barriers[MOST_ITEMS / WARP];
static _Thread_local int item, group;

#define REGISTER(name, x, y, z)                                                                    \
    int nvvm_read_ptx_sreg_##name##_x(void) {                                                      \
        return x;                                                                                  \
    }                                                                                              \
    int nvvm_read_ptx_sreg_##name##_y(void) {                                                      \
        return y;                                                                                  \
    }                                                                                              \
    int nvvm_read_ptx_sreg_##name##_z(void) {                                                      \
        return z;                                                                                  \
    }
REGISTER(tid, item % width, item / width, 0)
REGISTER(ntid, width, height, 1)
REGISTER(ctaid, group, 0, 0)
REGISTER(nctaid, groups, 1, 1)

int nvvm_read_ptx_sreg_laneid(void) {
    return item % WARP;
}

static int warp_size(int warp) {
    int left = width * height - warp * WARP;
    return left < WARP ? left : WARP;
}

void nvvm_barrier_cta_sync_aligned_all(int id) {
    pthread_barrier_wait(&group_barrier);
}

void nvvm_bar_warp_sync(unsigned mask) {
    if (mask != ~0u >> (WARP - warp_size(item / WARP)))
        abort();
    pthread_barrier_wait(&warp_barriers[item / WARP]);
}

/* A lane that does not exist gives rubbish. */
int nvvm_shfl_sync_idx_i32(unsigned mask, int value, int lane, int last) {
    shared_words[item] = value;
    nvvm_bar_warp_sync(mask);
    value = lane < warp_size(item / WARP) ? shared_words[item / WARP * WARP + lane] : 0x7badbad7;
    nvvm_bar_warp_sync(mask);
    return value;
}

int nvvm_shfl_sync_down_i32(unsigned mask, int value, int distance, int last) {
    return nvvm_shfl_sync_idx_i32(mask, value, item % WARP + distance, last);
}

static int votes(pthread_barrier_t *barrier, int first, int count, bool vote) {
    int total = 0;
    shared_words[item] = vote;
    pthread_barrier_wait(barrier);
    for (int i = first; i < first + count; i++)
        total += shared_words[i];
    pthread_barrier_wait(barrier);
    return total;
}

/* An i1 comes with undefined upper bits. */
bool nvvm_vote_any_sync(unsigned mask, int vote) {
    return votes(&warp_barriers[item / WARP], item / WARP * WARP, warp_size(item / WARP), vote & 1);
}
bool nvvm_vote_all_sync(unsigned mask, int vote) {
    return !nvvm_vote_any_sync(mask, ~vote);
}
bool nvvm_barrier_cta_red_or_aligned_all(int id, int vote) {
    return votes(&group_barrier, 0, width * height, vote & 1);
}
bool nvvm_barrier_cta_red_and_aligned_all(int id, int vote) {
    return !nvvm_barrier_cta_red_or_aligned_all(id, ~vote);
}

#define FENCE(scope)                                                                               \
    void nvvm_membar_##scope(void) {                                                               \
        __atomic_thread_fence(__ATOMIC_SEQ_CST);                                                   \
    }
FENCE(cta)
FENCE(gl)
FENCE(sys)

/* A group's memory is in this library's data, and a work-item's is on the stack. */
bool nvvm_isspacep_shared(char *p) {
    return dladdr(p, &(Dl_info){0});
}
bool nvvm_isspacep_local(char *p) {
    return labs(p - (char *)__builtin_frame_address(0)) < 1 << 16;
}
bool nvvm_isspacep_global(char *p) {
    return !nvvm_isspacep_shared(p) && !nvvm_isspacep_local(p);
}

#define APPROXIMATE(name, expression)                                                              \
    float nvvm_##name(float x, float y) {                                                          \
        return expression;                                                                         \
    }
APPROXIMATE(ex2_approx_f32, exp2(x))
APPROXIMATE(ex2_approx_ftz_f32, exp2(x))
APPROXIMATE(lg2_approx_f, log2(x))
APPROXIMATE(lg2_approx_ftz_f, log2(x))
APPROXIMATE(rsqrt_approx_f, 1 / sqrt(x))
APPROXIMATE(rsqrt_approx_ftz_f, 1 / sqrt(x))
APPROXIMATE(sqrt_approx, sqrt(x))
APPROXIMATE(rcp_approx_ftz_f, 1 / x)
APPROXIMATE(div_approx_ftz_f, x / y)
APPROXIMATE(sin_approx_f, sin(x))
APPROXIMATE(cos_approx_f, cos(x))

/* It takes only what CUDA documents: 32 scalars, each at its own alignment. */
int nvvm_vprintf(const char *format, const char *values) {
    int count = 0;
    for (size_t at = 0; *format;) {
        if (*format != '%' || format[1] == '%') {
            putchar(*format);
            format += 1 + (*format == '%');
            continue;
        }
        size_t length = 1 + strspn(format + 1, "-+ #0123456789.l");
        char kind = format[length], *conversion = strndup(format, length + 1);
        size_t size = strchr("cdiouxX", kind) && format[length - 1] != 'l' ? 4 : 8;
        if (!strchr("cdiouxXpeEfgGaAs", kind) || ++count > 32)
            abort();
        at = (at + size - 1) / size * size;
        if (strchr("eEfgGaA", kind))
            printf(conversion, *(double *)(values + at));
        else
            printf(conversion, size == 4 ? *(int *)(values + at) : *(long *)(values + at));
        at += size;
        format += length + 1;
        free(conversion);
    }
    fflush(stdout);
    return count;
}

static void *work(void *number) {
    item = (int)(intptr_t)number;
    for (group = 0; group < groups; group++) {
        kernel(arguments[0], arguments[1]);
        pthread_barrier_wait(&group_barrier);
    }
    return NULL;
}

void launch(Kernel *entry, int count, int x, int y, void *first, void *second) {
    pthread_t threads[MOST_ITEMS];
    kernel = entry, groups = count, width = x, height = y;
    arguments[0] = first, arguments[1] = second;
    pthread_barrier_init(&group_barrier, NULL, x * y);
    for (int warp = 0; warp * WARP < x * y; warp++)
        pthread_barrier_init(&warp_barriers[warp], NULL, warp_size(warp));
    for (intptr_t i = 0; i < x * y; i++)
        if (pthread_create(&threads[i], NULL, work, (void *)i))
            abort();
    for (int i = 0; i < x * y; i++)
        pthread_join(threads[i], NULL);
}
