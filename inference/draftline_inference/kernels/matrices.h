// Rows times a packed matrix. Each output is summed input by input, in one order, whatever the number of rows or of
// threads. That is why a row's result does not depend on the rows beside it.

#include <omp.h>

#include "tiles.h"

#define BLOCK_TILES 8  // their rows stay in the second-level cache while the panels go by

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

INLINE void put(const Matrix *matrix, int output, Floats sums, const float *row_scale, float *y, int adds) {
    int count = matrix->outputs - output;
    if (count <= 0) return;
    if (matrix->format == INT8) sums = __builtin_convertvector((Ints)sums, Floats) * load(matrix->scales + output) * *row_scale;
    if (matrix->biases) sums += load_some(matrix->biases + output, count);
    if (adds) sums += load_some(y + output, count);
    store_some(y + output, sums, count);
}

static void put_tile(const Matrix *matrix, int panel, const Tile *sums, int at, Rows x, size_t row, float *y, int adds) {
    put(matrix, panel * PANEL, sums->left[at], x.scales + row, y + row * matrix->outputs, adds);
    put(matrix, panel * PANEL + LANES, sums->right[at], x.scales + row, y + row * matrix->outputs, adds);
}

// One row has too few sums to keep the multipliers busy, and one stream too few reads in flight.
static void multiply_in_streams(const Matrix *matrix, int start, int a_stream, Rows x, float *y, int adds) {
    for (int panel = start; panel < start + a_stream; panel++) {
        const char *weights = matrix->weights + panel * panel_bytes(matrix);
        Reading from = {weights, weights + PREFETCH_BYTES / 4, step_bytes(matrix->format), a_stream * panel_bytes(matrix)};
        Tile sums;
        SUMS[matrix->format](1, matrix, x, from, &sums);
        for (int stream = 0; stream < STREAMS; stream++) put_tile(matrix, panel + stream * a_stream, &sums, stream, x, 0, y, adds);
    }
}

static void multiply_in_tiles(const Matrix *matrix, int start, int end, Rows x, int rows, float *y, int adds) {
    const size_t bytes = panel_bytes(matrix);
    // Tiles of about equal height: one of a single row costs far more than a row of a tall one.
    const int64_t tiles = (rows + TILE_ROWS - 1) / TILE_ROWS;
    for (int block = 0; block < tiles; block += BLOCK_TILES)
        for (int panel = start, count = least(BLOCK_TILES, tiles - block); panel < end; panel++)
            for (int tile = 0; tile < count; tile++) {
                const int first = rows * (block + tile) / tiles, height = rows * (block + tile + 1) / tiles - first;
                const size_t skipped = (size_t)first * matrix->inputs;
                // Each tile fetches its share of the next panel, so memory is read for as long as the arithmetic takes.
                const char *weights = matrix->weights + panel * bytes;
                const char *ahead = weights + (count == 1 ? PREFETCH_BYTES : bytes + bytes * tile / count);
                Reading from = {weights, ahead, (step_bytes(matrix->format) + count - 1) / count};
                Tile sums;
                SUMS[matrix->format](height, matrix, (Rows){x.wide + skipped, x.narrow + skipped}, from, &sums);
                for (int row = 0; row < height; row++) put_tile(matrix, panel, &sums, row, x, first + row, y, adds);
            }
}

// Every thread of a team calls this. With `adds`, the product is added to `y`.
static void multiply(const Matrix *matrix, Rows x, int rows, float *y, int adds) {
    const int panels = (matrix->outputs + PANEL - 1) / PANEL, threads = omp_get_num_threads(), own = omp_get_thread_num();
    const int start = panels * own / threads, end = panels * (own + 1) / threads;
    const int a_stream = rows == 1 ? (end - start) / STREAMS : 0;
    multiply_in_streams(matrix, start, a_stream, x, y, adds);
    multiply_in_tiles(matrix, start + a_stream * STREAMS, end, x, rows, y, adds);
#pragma omp barrier
}
