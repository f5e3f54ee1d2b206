// Rows times a packed matrix. Each output is summed input by input, in one order, whatever the number of rows or of
// threads. That is why a row's result does not depend on the rows beside it.

#include "vectors.h"

#define PANEL (2 * LANES)  // the outputs that are packed, and computed, together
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

INLINE void add_product(int rows, Tile *sums, const float *x, size_t x_step, Floats left, Floats right) {
    EACH_ROW {
        Floats value = spread(x[row * x_step]);
        sums->left[row] = multiply_add(value, left, sums->left[row]);
        sums->right[row] = multiply_add(value, right, sums->right[row]);
    }
}

INLINE void add_products(int rows, Tile *sums, const float *x, size_t x_step, const float *w, int w_step, int count) {
    for (int at = 0; at < count; at++, w += w_step) {
        __builtin_prefetch((const char *)w + PREFETCH_BYTES);
        __builtin_prefetch((const char *)w + PREFETCH_BYTES + 64);
        add_product(rows, sums, x + at, x_step, load(w), load(w + LANES));
    }
}

static void narrow_row(const Matrix *matrix, Rows x, int row) {
    const int count = matrix->inputs;
    const float *restrict from = x.wide + (size_t)row * count;
    uint16_t *restrict to = x.narrow + (size_t)row * count;
    if (matrix->format == BFLOAT16) {
        for (int at = 0; at < count; at++) {  // to the nearest, and ties to even
            uint32_t bits;
            memcpy(&bits, from + at, sizeof bits);
            to[at] = from[at] != from[at] ? 0x7fc0 : (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
        }
    } else if (matrix->format == INT8) {
        Floats most = {0}, total = {0};
        for (int at = 0; at < count; at += LANES) {
            Floats sizes = (Floats)((Ints)load_some(from + at, count - at) & 0x7fffffff);
            most = greater(most, sizes), total += sizes;
        }
        // As fine as 16 bits allow, provided that no sum can overflow 32. A row that is not finite stays so.
        float for_sums = sum_of(total) * (127 / 1e9f), for_values = greatest_of(most) / 32767;
        float scale = x.scales[row] = for_values > for_sums ? for_values : for_sums;
        float inverse = scale > 1e-30f ? 1 / scale : 0;
        for (int at = 0; at < count; at++) {
            float rounded = from[at] * inverse + 12582912.0f;
            uint32_t bits;
            memcpy(&bits, &rounded, sizeof bits);
            to[at] = bits;
        }
    }
}

INLINE void put(const Matrix *matrix, int output, Floats sums, float *y, int adds) {
    int count = matrix->outputs - output;
    if (count <= 0) return;
    if (matrix->biases) sums += load_some(matrix->biases + output, count);
    if (adds) sums += load_some(y + output, count);
    store_some(y + output, sums, count);
}

INLINE void multiply_tile(int rows, const Matrix *matrix, int panel, Rows x, int first, float *y, int adds) {
    const size_t inputs = matrix->inputs, start = (size_t)panel * PANEL * inputs;
    const float *wide = x.wide + first * inputs;
    const Pair *narrow = (const Pair *)(x.narrow + first * inputs);
    const size_t pairs = inputs / 2;
    Tile sums;
    clear(rows, &sums);
    if (matrix->format == FLOAT32) {
        add_products(rows, &sums, wide, inputs, (const float *)matrix->weights + start, PANEL, inputs);
    } else if (matrix->format == INT8) {
        const int8_t *w = (const int8_t *)matrix->weights + start;
        Ints left[TILE_ROWS], right[TILE_ROWS];
        EACH_ROW left[row] = right[row] = (Ints){0};
        for (size_t pair = 0; pair < pairs; pair++, w += 2 * PANEL) {
            __builtin_prefetch(w + PREFETCH_BYTES);
            Ints lefts = widen(w), rights = widen(w + PANEL);
            EACH_ROW {
                Ints values = narrow[row * pairs + pair] + (Ints){0};
                left[row] = add_integer_pairs(values, lefts, left[row]);
                right[row] = add_integer_pairs(values, rights, right[row]);
            }
        }
        const float *scales = matrix->scales + panel * PANEL;
        EACH_ROW {
            sums.left[row] = __builtin_convertvector(left[row], Floats) * load(scales) * x.scales[first + row];
            sums.right[row] = __builtin_convertvector(right[row], Floats) * load(scales + LANES) * x.scales[first + row];
        }
    } else if (HAS_BFLOAT16 && matrix->format == BFLOAT16) {
        const Ints *w = (const Ints *)(matrix->weights + 2 * start);
        for (size_t pair = 0; pair < pairs; pair++, w += 2) {
            __builtin_prefetch((const char *)w + PREFETCH_BYTES);
            __builtin_prefetch((const char *)w + PREFETCH_BYTES + 64);
            EACH_ROW {
                Ints values = narrow[row * pairs + pair] + (Ints){0};
                sums.left[row] = add_bfloat_pairs(values, w[0], sums.left[row]);
                sums.right[row] = add_bfloat_pairs(values, w[1], sums.right[row]);
            }
        }
    } else {  // a bfloat16 is the upper half of a float32
        const Bits *w = (const Bits *)(matrix->weights + 2 * start);
        for (size_t pair = 0; pair < pairs; pair++, w += 2) {
            __builtin_prefetch((const char *)w + PREFETCH_BYTES);
            if (LANES == 16) __builtin_prefetch((const char *)w + PREFETCH_BYTES + 64);
            add_product(rows, &sums, wide + 2 * pair, inputs, (Floats)(w[0] << 16), (Floats)(w[1] << 16));
            add_product(rows, &sums, wide + 2 * pair + 1, inputs, (Floats)(w[0] & 0xffff0000), (Floats)(w[1] & 0xffff0000));
        }
    }
    EACH_ROW {
        float *own = y + (size_t)(first + row) * matrix->outputs;
        put(matrix, panel * PANEL, sums.left[row], own, adds);
        put(matrix, panel * PANEL + LANES, sums.right[row], own, adds);
    }
}

// Every thread of a team calls this. With `adds`, the product is added to `y`.
static void multiply(const Matrix *matrix, Rows x, int rows, float *y, int adds) {
    // Tiles of about equal height: one of a single row costs far more than a row of a tall one.
    const int tiles = (rows + TILE_ROWS - 1) / TILE_ROWS;
#pragma omp for schedule(static)
    for (int panel = 0; panel < (matrix->outputs + PANEL - 1) / PANEL; panel++)
        for (int tile = 0; tile < tiles; tile++) {
            int first = (int64_t)rows * tile / tiles, end = (int64_t)rows * (tile + 1) / tiles;
            WITH_CONSTANT_ROWS(end - first, multiply_tile, matrix, panel, x, first, y, adds)
        }
}
