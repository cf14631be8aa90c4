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

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif
#define LANES (VECTOR_BYTES / REAL_BYTES)
/* The number of vector registers that the kernels may assume. */
#define REGISTERS (VECTOR_BYTES == 64 ? 32 : 16)

#if REAL_BYTES == 4
typedef float real;
typedef int32_t real_bits;
#define BY_PRECISION(single, double_) single
#else
typedef double real;
typedef int64_t real_bits;
#define BY_PRECISION(single, double_) double_
#endif

/* A vec is aligned only like a scalar, because rows of 257 results start anywhere. */
typedef real vec __attribute__((vector_size(VECTOR_BYTES), aligned(REAL_BYTES), may_alias));
typedef real_bits mask __attribute__((vector_size(VECTOR_BYTES)));
/* A wide_vec is one native register of doubles, in every build. */
typedef double wide_vec __attribute__((vector_size(VECTOR_BYTES)));
#define WIDE_LANES (VECTOR_BYTES / 8)

#define PRIMITIVE static inline __attribute__((always_inline))

PRIMITIVE void prefetch(const void *address) { __builtin_prefetch(address, 0, 2); }
/* Return a vector with x in every lane. */
PRIMITIVE vec splat(real x) { return x - (vec){0}; }
PRIMITIVE vec load(const real *from) { return *(const vec *)from; }
PRIMITIVE void store(real *to, vec x) { *(vec *)to = x; }

/* Return WIDE_LANES values of any real type, from this address on, as doubles. */
#define load_wide(from) ((wide_vec){FOR_WIDE_LANES(ELEMENT, (from), 0)})
#define ELEMENT(array, i) array[i]
PRIMITIVE wide_vec splat_wide(double x) { return x - (wide_vec){0}; }
PRIMITIVE double sum_lanes(wide_vec x) {
    double total = 0;
    for (int lane = 0; lane < WIDE_LANES; lane++) total += x[lane];
    return total;
}

/* Store at most `count` lanes: the end of a row must not spill into the next. */
PRIMITIVE void store_first(real *to, vec x, long count) {
    if (count >= LANES)
        store(to, x);
    else
#if defined(__AVX512F__)
        BY_PRECISION(_mm512_mask_storeu_ps, _mm512_mask_storeu_pd)(to, (1 << count) - 1, x);
#else
        for (int lane = 0; lane < LANES; lane++)
            if (lane < count) to[lane] = x[lane];
#endif
}

/* Return, lane by lane, a > b ? yes : no. A NaN in a or b gives `no`. */
PRIMITIVE vec if_greater(vec a, vec b, vec yes, vec no) {
#if defined(__AVX512F__)
    return BY_PRECISION(_mm512_mask_blend_ps, _mm512_mask_blend_pd)(
        BY_PRECISION(_mm512_cmp_ps_mask, _mm512_cmp_pd_mask)(a, b, _CMP_GT_OQ), no, yes);
#else
    mask greater = (mask)(a > b);
    return (vec)(((mask)yes & greater) | ((mask)no & ~greater));
#endif
}

/* Return, lane by lane, a < b ? a : b, and a > b ? a : b. A NaN in either gives b. */
#if defined(__x86_64__)
#if defined(__AVX512F__)
#define X86(operation) BY_PRECISION(_mm512_##operation##_ps, _mm512_##operation##_pd)
#elif defined(__AVX2__)
#define X86(operation) BY_PRECISION(_mm256_##operation##_ps, _mm256_##operation##_pd)
#else
#define X86(operation) BY_PRECISION(_mm_##operation##_ps, _mm_##operation##_pd)
#endif
PRIMITIVE vec smaller(vec a, vec b) { return X86(min)(a, b); }
PRIMITIVE vec larger(vec a, vec b) { return X86(max)(a, b); }
#else
PRIMITIVE vec smaller(vec a, vec b) { return if_greater(b, a, a, b); }
PRIMITIVE vec larger(vec a, vec b) { return if_greater(a, b, a, b); }
#endif

/* Return the absolute value of each lane, by clearing its sign bit. */
PRIMITIVE vec absolute(vec x) { return (vec)((mask)x & ~(mask)splat(-0.0)); }

PRIMITIVE vec square_root(vec x) {
#if defined(__x86_64__)
    return X86(sqrt)(x);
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

/* FOR_LANES(f, step, 0) expands to f(step, 0), f(step, 1), and so on for every lane. */
#define FOR_2(f, step, i) f(step, i), f(step, (i + 1))
#define FOR_4(f, step, i) FOR_2(f, step, i), FOR_2(f, step, (i + 2))
#define FOR_8(f, step, i) FOR_4(f, step, i), FOR_4(f, step, (i + 4))
#define FOR_16(f, step, i) FOR_8(f, step, i), FOR_8(f, step, (i + 8))
#if LANES == 16
#define FOR_LANES FOR_16
#elif LANES == 8
#define FOR_LANES FOR_8
#elif LANES == 4
#define FOR_LANES FOR_4
#else
#define FOR_LANES FOR_2
#endif
#if WIDE_LANES == 8
#define FOR_WIDE_LANES FOR_8
#elif WIDE_LANES == 4
#define FOR_WIDE_LANES FOR_4
#else
#define FOR_WIDE_LANES FOR_2
#endif

/* In every two rows `step` apart, swap the off-diagonal blocks of `step` lanes. */
#define LOW(step, lane) (lane & step ? LANES + lane - step : lane)
#define HIGH(step, lane) (lane & step ? LANES + lane : lane + step)
#define EXCHANGE(step) SHUFFLE_ROWS(step, LOW, HIGH)
/* In every two rows `step` apart, interleave each four lanes: one instruction for floats. */
#define ZIP_LOW(step, lane) ((lane & 1) * LANES + (lane & ~3) + (lane & 3) / 2)
#define ZIP_HIGH(step, lane) (ZIP_LOW(step, lane) + 2)
#define INTERLEAVE(step) SHUFFLE_ROWS(step, ZIP_LOW, ZIP_HIGH)
#define SHUFFLE_ROWS(step, low, high)                                           \
    _Pragma("GCC unroll 16") for (int i = 0; i < LANES; i++) if (!(i & step)) { \
        vec a = rows[i], b = rows[i + step];                                    \
        rows[i] = SHUFFLE(a, b, FOR_LANES(low, step, 0));                       \
        rows[i + step] = SHUFFLE(a, b, FOR_LANES(high, step, 0));               \
    }

/* Transpose, in place, the square matrix whose rows are these LANES vectors. */
PRIMITIVE void transpose(vec *rows) {
#if LANES > 8
    EXCHANGE(8)
#endif
#if LANES > 4
    EXCHANGE(4)
#endif
#if REAL_BYTES == 4
    INTERLEAVE(2)
    INTERLEAVE(1)
#else
#if LANES > 2
    EXCHANGE(2)
#endif
    EXCHANGE(1)
#endif
}

#endif
