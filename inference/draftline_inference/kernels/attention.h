// Attention over a paged cache. A query sums its keys in the order of their positions, and those after its own add
// exact zeros. So its result is the same in a prompt, in a block of drafts or alone.

#include "matrices.h"

#define PAGE 32  // as in `networks/cache.py`

// One head of one sequence.
typedef struct {
    const float *keys;    // [pages, size, PAGE]: crosswise, so that a vector holds one channel of many positions
    const float *values;  // [pages, PAGE, size]
    const int32_t *pages;
    int size;
} Head;

// A softmax, not yet normalised: scores become weights, which are zero from `seen` to `end`. Returns their sum.
static float softmax(float *scores, int seen, int end, float scale) {
    for (int at = seen; at < end; at++) scores[at] = -INFINITY;
    Floats most = spread(-INFINITY), total = {0};
    for (int at = 0; at < end; at += LANES) most = greater(load(scores + at), most);
    float top = greatest_of(most);
    for (int at = 0; at < end; at += LANES) {
        Floats weights = exponential((load(scores + at) - top) * scale);
        store(scores + at, weights);
        total += weights;
    }
    return sum_of(total);
}

// The page that is read after the one that holds `at`. A sequence's pages may lie anywhere, so the CPU cannot guess it.
INLINE const float *next_page(Head head, const float *all, int at, int length) {
    const int next = at / PAGE + 1, has_ended = next * PAGE >= length;
    return (has_ended ? head.values : all) + (size_t)head.pages[has_ended ? 0 : next] * PAGE * head.size;
}

// `queries` is [rows, size], and row r sees `seen[r]` positions, which never falls as r rises.
INLINE void attend_tile(int rows, Head head, const float *queries, const int *seen, float *scores, float **mixed) {
    const int length = seen[rows - 1], end = (length + PANEL - 1) / PANEL * PANEL;
    const size_t page_size = (size_t)PAGE * head.size;
    Tile sums;
    for (int at = 0; at < end; at += PANEL) {
        clear(rows, &sums);
        const float *keys = head.keys + head.pages[at / PAGE] * page_size + at % PAGE;
        const float *ahead = next_page(head, head.keys, at, length) + at % PAGE * head.size;
        add_products(rows, &sums, queries, head.size, keys, PAGE, head.size, ahead);
        EACH_ROW store(scores + row * end + at, sums.left[row]), store(scores + row * end + at + LANES, sums.right[row]);
    }
    float totals[TILE_ROWS];
    for (int row = 0; row < rows; row++) totals[row] = softmax(scores + row * end, seen[row], end, 1 / sqrtf(head.size));
    for (int part = 0; part < head.size; part += PANEL) {
        clear(rows, &sums);
        // Nothing past `length` is read: it is another request's, and need not be finite.
        for (int at = 0; at < length; at += PAGE) {
            const float *values = head.values + head.pages[at / PAGE] * page_size + part;
            const float *ahead = next_page(head, head.values, at, length) + part * PAGE;
            add_products(rows, &sums, scores + at, end, values, head.size, least(PAGE, length - at), ahead);
        }
        EACH_ROW {
            store(mixed[row] + part, sums.left[row] / totals[row]);
            store(mixed[row] + part + LANES, sums.right[row] / totals[row]);
        }
    }
}

static void attend(int rows, Head head, const float *queries, const int *seen, float *scores, float **mixed) {
    WITH_CONSTANT_ROWS(rows, attend_tile, head, queries, seen, scores, mixed)
}
