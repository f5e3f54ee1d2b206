// The widest vectors that this CPU has, and the few operations whose instructions differ.
// Contraction is off, and every fused multiply-add is written out: the compiler may not choose how anything rounds.

#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#if defined(__AVX512BW__)
#define LANES 16
#define TILE_ROWS 8
#elif defined(__AVX2__) && defined(__FMA__)
#define LANES 8
#define TILE_ROWS 6
#else
#define LANES 4
#define TILE_ROWS 4
#endif
#if LANES > 4
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define INLINE static inline __attribute__((always_inline))
#define EACH_LANE for (int lane = 0; lane < LANES; lane++)

typedef float Floats __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t Ints __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef uint32_t Bits __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t Pair __attribute__((aligned(2), may_alias));  // two 16-bit numbers

INLINE int least(int a, int b) { return a < b ? a : b; }
INLINE Floats load(const float *from) { return *(const Floats *)from; }
INLINE void store(float *to, Floats values) { *(Floats *)to = values; }
INLINE Floats spread(float value) { return value - (Floats){0}; }
INLINE Floats choose(Ints mask, Floats yes, Floats no) { return (Floats)((mask & (Ints)yes) | (~mask & (Ints)no)); }
INLINE Floats greater(Floats a, Floats b) { return choose(a > b, a, b); }

// Lanes past `count` are zero.
INLINE Floats load_some(const float *from, int count) {
    if (count >= LANES) return load(from);
    Floats values = {0};
    memcpy(&values, from, count * sizeof(float));
    return values;
}

INLINE void store_some(float *to, Floats values, int count) {
    if (count >= LANES) store(to, values);
    else if (count > 0) memcpy(to, &values, count * sizeof(float));
}

INLINE float sum_of(Floats values) {
    float sum = 0;
    EACH_LANE sum += values[lane];
    return sum;
}

INLINE float greatest_of(Floats values) {
    float most = values[0];
    EACH_LANE most = values[lane] > most ? values[lane] : most;
    return most;
}

INLINE Floats multiply_add(Floats a, Floats b, Floats sum) {
#if LANES == 16
    return _mm512_fmadd_ps(a, b, sum);
#elif LANES == 8
    // A tile fills all 16 registers. Left to choose the instruction's form, GCC moves the sums about and spills them.
    __asm__("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(a), "xm"(b));
    return sum;
#elif defined(__aarch64__)
    return (Floats)vfmaq_f32((float32x4_t)sum, (float32x4_t)a, (float32x4_t)b);
#else
    return a * b + sum;
#endif
}

// Each lane's two 8-bit weights, as 16-bit ones.
INLINE Ints widen(const int8_t *from) {
#if LANES == 16
    return (Ints)_mm512_cvtepi8_epi16(_mm256_loadu_si256((const __m256i *)from));
#elif LANES == 8
    return (Ints)_mm256_cvtepi8_epi16(_mm_loadu_si128((const __m128i *)from));
#else
    typedef int8_t Narrow __attribute__((vector_size(2 * LANES), aligned(1), may_alias));
    typedef int16_t Wide __attribute__((vector_size(4 * LANES)));
    return (Ints) __builtin_convertvector(*(const Narrow *)from, Wide);
#endif
}

// Each lane gains the products of two pairs of 16-bit integers.
INLINE Ints add_integer_pairs(Ints a, Ints b, Ints sum) {
#if LANES == 16 && defined(__AVX512VNNI__)
    return (Ints)_mm512_dpwssd_epi32((__m512i)sum, (__m512i)a, (__m512i)b);
#elif LANES == 16
    return sum + (Ints)_mm512_madd_epi16((__m512i)a, (__m512i)b);
#elif LANES == 8
    __asm__("vpaddd %1, %0, %0" : "+x"(sum) : "x"(_mm256_madd_epi16((__m256i)a, (__m256i)b)));
    return sum;
#else
    return sum + (a >> 16) * (b >> 16) + ((Ints)((Bits)a << 16) >> 16) * ((Ints)((Bits)b << 16) >> 16);
#endif
}

#if LANES == 16 && defined(__AVX512BF16__)
#define HAS_BFLOAT16 1
INLINE Floats add_bfloat_pairs(Ints a, Ints b, Floats sum) { return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b); }
#else
#define HAS_BFLOAT16 0
INLINE Floats add_bfloat_pairs(Ints a, Ints b, Floats sum) { abort(); }  // no matrix is packed for it
#endif

// To within 2 units in the last place, and exactly 0 below -87.
INLINE Floats exponential(Floats x) {
    const float rounder = 12582912.0f;  // 1.5 * 2^23: adding it leaves a whole number in the low bits
    Floats bounded = choose(x > 88.0f, spread(88.0f), choose(x < -87.0f, spread(-87.0f), x));
    Floats shifted = multiply_add(bounded, spread(1.44269504f), spread(rounder)), twos = shifted - rounder;
    Floats rest = multiply_add(twos, spread(2.12194440e-4f), multiply_add(twos, spread(-0.693359375f), bounded));
    Floats series = spread(1.0f / 5040);
    const float terms[] = {1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1, 1};
    for (int term = 0; term < 7; term++) series = multiply_add(series, rest, spread(terms[term]));
    return choose(x < -87.0f, spread(0), series * (Floats)(((Bits)shifted + 127) << 23));
}
