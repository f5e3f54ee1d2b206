// The innermost loops: a tile of sums that stays in registers while a panel of weights goes by.

#include "vectors.h"

#define PANEL (2 * LANES)  // the outputs that are packed, and computed, together
#define STREAMS 3          // the panels that a single row reads at once
#define PREFETCH_BYTES 4096
#define EACH_ROW _Pragma("GCC unroll 8") for (int row = 0; row < rows; row++)

// As in `matrices.py`.
enum { FLOAT32, BFLOAT16_WEIGHTS, BFLOAT16, INT8 };

typedef struct {
    const char *weights;  // [panels, inputs, PANEL] in float32; in the others, [panels, inputs / 2, PANEL, 2]
    const float *scales;  // for each output, in INT8
    const float *biases;  // or NULL
    int32_t inputs, outputs, format;
} Matrix;

// Rows as a matrix's format reads them.
typedef struct {
    const float *wide;  // [rows, inputs]
    uint16_t *narrow;   // the same in 16 bits, for BFLOAT16 and INT8
    float *scales;      // for each row, in INT8
} Rows;

// Calls `work(rows, ...)` with a constant for `rows`, so that its sums stay in registers.
#define WITH_CONSTANT_ROWS(count, work, ...)                                       \
    switch (count) {                                                               \
        case 1: work(1, __VA_ARGS__); break;                                       \
        case 2: work(2, __VA_ARGS__); break;                                       \
        case 3: work(3, __VA_ARGS__); break;                                       \
        case 4: work(4, __VA_ARGS__); break;                                       \
        case 5: if (TILE_ROWS > 4) work(least(5, TILE_ROWS), __VA_ARGS__); break;  \
        case 6: if (TILE_ROWS > 4) work(least(6, TILE_ROWS), __VA_ARGS__); break;  \
        case 7: if (TILE_ROWS > 4) work(least(7, TILE_ROWS), __VA_ARGS__); break;  \
        case 8: if (TILE_ROWS > 4) work(least(8, TILE_ROWS), __VA_ARGS__); break;  \
    }

typedef struct {
    Floats left[TILE_ROWS], right[TILE_ROWS];
} Tile;

INLINE void clear(int rows, Tile *sums) { EACH_ROW sums->left[row] = sums->right[row] = (Floats){0}; }

INLINE void add_product(int rows, Floats *lefts, Floats *rights, const float *x, size_t x_step, Floats left, Floats right) {
    EACH_ROW {
        Floats value = spread(x[row * x_step]);
        lefts[row] = multiply_add(value, left, lefts[row]);
        rights[row] = multiply_add(value, right, rights[row]);
    }
}

// Meanwhile it fetches as many floats from `ahead` as it reads from `w`.
INLINE void add_products(int rows, Tile *sums, const float *x, size_t x_step, const float *w, int w_step, int count,
                         const float *ahead) {
    for (int at = 0; at < count; at++, w += w_step) {
        for (int line = 0; line < PANEL; line += 16) __builtin_prefetch(ahead + at * PANEL + line);
        add_product(rows, sums->left, sums->right, x + at, x_step, load(w), load(w + LANES));
    }
}

// The bytes of a panel that one step of a product reads: an input's weights in float32, and in the others a pair's.
INLINE int step_bytes(int format) { return format == INT8 ? 2 * PANEL : 4 * PANEL; }
INLINE size_t step_count(const Matrix *matrix) { return matrix->format == FLOAT32 ? matrix->inputs : matrix->inputs / 2; }
INLINE size_t panel_bytes(const Matrix *matrix) { return step_count(matrix) * step_bytes(matrix->format); }

// One step of a product, for the sums of `tile` from `at` on. In INT8, they are integers.
INLINE void add_step(int rows, int format, Tile *tile, int at, Rows x, size_t inputs, size_t step, const char *w) {
    Floats *left = tile->left + at, *right = tile->right + at;
    const Pair *narrow = (const Pair *)x.narrow + step;
    if (format == FLOAT32) {
        add_product(rows, left, right, x.wide + step, inputs, load((const float *)w), load((const float *)w + LANES));
    } else if (format == INT8) {
        Ints lefts = widen((const int8_t *)w), rights = widen((const int8_t *)w + PANEL);
        EACH_ROW {
            Ints values = narrow[row * (inputs / 2)] + (Ints){0};
            left[row] = (Floats)add_integer_pairs(values, lefts, (Ints)left[row]);
            right[row] = (Floats)add_integer_pairs(values, rights, (Ints)right[row]);
        }
    } else if (format == BFLOAT16) {
        EACH_ROW {
            Ints values = narrow[row * (inputs / 2)] + (Ints){0};
            left[row] = add_bfloat_pairs(values, ((const Ints *)w)[0], left[row]);
            right[row] = add_bfloat_pairs(values, ((const Ints *)w)[1], right[row]);
        }
    } else {  // a bfloat16 is the upper half of a float32
        const Bits *both = (const Bits *)w;
        add_product(rows, left, right, x.wide + 2 * step, inputs, (Floats)(both[0] << 16), (Floats)(both[1] << 16));
        if (LANES == 8 && rows > 4) __asm__("" : "+r"(both));  // read them again, as no register is left to keep them
        add_product(rows, left, right, x.wide + 2 * step + 1, inputs, (Floats)(both[0] & 0xffff0000), (Floats)(both[1] & 0xffff0000));
    }
}

// Where a tile's weights are, and which to fetch meanwhile: from `ahead`, and `ahead_stride` bytes further each step.
typedef struct {
    const char *weights, *ahead;
    size_t ahead_stride, streams_apart;
} Reading;

// Either some rows times one panel, or one row times several.
INLINE void sum_tile(int rows, int streams, int format, const Matrix *matrix, Rows x, Reading from, Tile *to) {
    const size_t inputs = matrix->inputs, steps = step_count(matrix);
    Tile sums;
    clear(rows * streams, &sums);
#pragma GCC unroll 2
    for (size_t step = 0; step < steps; step++, from.weights += step_bytes(format), from.ahead += from.ahead_stride)
#pragma GCC unroll 4
        for (int stream = 0; stream < streams; stream++) {
            const size_t offset = stream * from.streams_apart;
            for (int line = 0; line < step_bytes(format); line += 64) __builtin_prefetch(from.ahead + offset + line);
            add_step(rows, format, &sums, stream, x, inputs, step, from.weights + offset);
        }
    rows *= streams;
    EACH_ROW to->left[row] = sums.left[row], to->right[row] = sums.right[row];
}

// A function for each format, with nothing else in it, so that the compiler gives every register to the loop.
#define SUM_IN(format)                                                                          \
    static void sum_in_##format(int rows, const Matrix *matrix, Rows x, Reading from, Tile *to) { \
        if (from.streams_apart) sum_tile(1, STREAMS, format, matrix, x, from, to);              \
        else WITH_CONSTANT_ROWS(rows, sum_tile, 1, format, matrix, x, from, to)                 \
    }
SUM_IN(FLOAT32)
SUM_IN(BFLOAT16_WEIGHTS)
SUM_IN(BFLOAT16)
SUM_IN(INT8)
static __typeof__(sum_in_INT8) *const SUMS[] = {sum_in_FLOAT32, sum_in_BFLOAT16_WEIGHTS, sum_in_BFLOAT16, sum_in_INT8};
