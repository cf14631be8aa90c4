/* Vector primitives on the GCC and Clang vector extensions.
 *
 * setup.py compiles the kernels once for each precision (REAL_BYTES) and instruction set.
 * `vec` is one native register of `real`s, and takes the ordinary arithmetic operators.
 */
#ifndef DELTA_VECTOR_H
#define DELTA_VECTOR_H

#include <stdint.h>

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#if defined(__AVX2__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif
#define LANES (VECTOR_BYTES / REAL_BYTES)

#if REAL_BYTES == 4
typedef float real;
typedef int32_t real_bits;
#define BY_PRECISION(single, double_) single
#else
typedef double real;
typedef int64_t real_bits;
#define BY_PRECISION(single, double_) double_
#endif

/* Aligned like a scalar, because rows of 257 results start anywhere. */
typedef real vec __attribute__((vector_size(VECTOR_BYTES), aligned(REAL_BYTES), may_alias));
typedef real_bits mask __attribute__((vector_size(VECTOR_BYTES)));

#define PRIMITIVE static inline __attribute__((always_inline))

PRIMITIVE void prefetch(const void *address) { __builtin_prefetch(address, 0, 2); }
PRIMITIVE vec splat(real x) { return x - (vec){0}; }
PRIMITIVE vec load(const real *from) { return *(const vec *)from; }
PRIMITIVE void store(real *to, vec x) { *(vec *)to = x; }

/* Store at most `count` lanes: the end of a row must not spill into the next. */
PRIMITIVE void store_first(real *to, vec x, long count) {
    if (count >= LANES)
        store(to, x);
    else
        for (int lane = 0; lane < LANES; lane++)
            if (lane < count) to[lane] = x[lane];
}

/* Lane by lane, a > b ? yes : no. A NaN in a or b gives `no`. */
PRIMITIVE vec if_greater(vec a, vec b, vec yes, vec no) {
    mask greater = (mask)(a > b);
    return (vec)(((mask)yes & greater) | ((mask)no & ~greater));
}

PRIMITIVE vec magnitude(vec x) { return (vec)((mask)x & ~(mask)splat(-0.0)); }

PRIMITIVE vec root(vec x) {
#if defined(__AVX2__)
    return BY_PRECISION(_mm256_sqrt_ps, _mm256_sqrt_pd)(x);
#elif defined(__x86_64__)
    return BY_PRECISION(_mm_sqrt_ps, _mm_sqrt_pd)(x);
#elif defined(__aarch64__)
    return BY_PRECISION(vsqrtq_f32, vsqrtq_f64)(x);
#else
    for (int lane = 0; lane < LANES; lane++) x[lane] = __builtin_sqrt(x[lane]);
    return x;
#endif
}

#if defined(__clang__)
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (mask){__VA_ARGS__})
#endif

/* Replace every two rows `step` apart by their shuffles LOW and HIGH. */
#define EXCHANGE(step, LOW, HIGH)                        \
    for (int i = 0; i < LANES; i++)                      \
        if (!(i & step)) {                               \
            vec a = rows[i], b = rows[i + step];         \
            rows[i] = SHUFFLE(a, b, LANE_LIST LOW);      \
            rows[i + step] = SHUFFLE(a, b, LANE_LIST HIGH); \
        }
#define LANE_LIST(...) __VA_ARGS__

/* Transpose LANES x LANES values, by swapping ever smaller off-diagonal blocks. */
PRIMITIVE void transpose(vec *rows) {
#if LANES == 8
    EXCHANGE(4, (0, 1, 2, 3, 8, 9, 10, 11), (4, 5, 6, 7, 12, 13, 14, 15))
    EXCHANGE(2, (0, 1, 8, 9, 4, 5, 12, 13), (2, 3, 10, 11, 6, 7, 14, 15))
    EXCHANGE(1, (0, 8, 2, 10, 4, 12, 6, 14), (1, 9, 3, 11, 5, 13, 7, 15))
#elif LANES == 4
    EXCHANGE(2, (0, 1, 4, 5), (2, 3, 6, 7))
    EXCHANGE(1, (0, 4, 2, 6), (1, 5, 3, 7))
#else
    EXCHANGE(1, (0, 2), (1, 3))
#endif
}

#endif
