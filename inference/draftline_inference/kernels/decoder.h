// A whole pass of a target or a drafter in one call. `networks/native_decoder.py` mirrors the structs.

#include "attention.h"

// DFlash2's two causal convolutions along a span, one before a part of a layer and one after it.
typedef struct {
    const float *base;  // [2, taps, hidden], or NULL where there is none
    Matrix projection;  // to [2, taps, groups]
    int32_t taps;
} Convolution;

typedef struct {
    const float *attention_norm, *mlp_norm, *query_norm, *key_norm;  // only Qwen3 has the last two
    Matrix query_key_value, output, gate_up, down;
    Convolution attention_conv, mlp_conv;
} Layer;

typedef struct {
    const Layer *layers;
    const float *final_norm, *radians;
    int32_t layer_count, heads, kv_heads, head_size, hidden, inner, is_causal;
    float epsilon;
} Decoder;

// Rows that continue one sequence.
typedef struct {
    int32_t first_row, rows, first_position, first_page;  // the last is an index into the pass's `pages`
} Span;

// Another thread may ask a pass to end after the layer that it is in.
typedef struct {
    volatile int32_t is_asked, has_happened;
} Interruption;

typedef struct {
    Interruption *interruption;  // or NULL
    const Span *spans;
    const int32_t *pages, *taps;
    float *keys, *values;  // [layers, kv_heads, page_count, ...]
    float *stream;         // [rows, hidden]: embeddings come in, and normed hidden states go out
    float *features;       // [rows, tap_count, hidden]
    int32_t span_count, rows, page_count, tap_count, threads;
} Pass;

typedef struct {
    int position, page, row_in_span, seen;
} Place;

// The queries, of one span, that share each reading of a head's keys.
typedef struct {
    const Span *span;
    int first, count;
} Task;

typedef struct {
    float *inputs, *outputs, *turns, *scores, *dynamics, *unmixed;
    Rows rows;
    Place *places;
    Task *tasks;
    int task_count, scores_a_thread;
} Scratch;

int lanes(void) { return LANES; }
int has_bfloat16(void) { return HAS_BFLOAT16; }

static void normalise(const float *from, const float *gains, int count, float epsilon, float *to) {
    Floats squares = {0};
    for (int at = 0; at < count; at += LANES) {
        Floats values = load_some(from + at, count - at);
        squares = multiply_add(values, values, squares);
    }
    float scale = 1 / sqrtf(sum_of(squares) / count + epsilon);
    for (int at = 0; at < count; at++) to[at] = from[at] * scale * gains[at];
}

static void normalise_for(const Matrix *next, const float *gains, const Decoder *d, const Pass *p, const Scratch *s) {
#pragma omp for schedule(static)
    for (int row = 0; row < p->rows; row++) {
        size_t start = (size_t)row * d->hidden;
        normalise(p->stream + start, gains, d->hidden, d->epsilon, s->inputs + start);
        narrow_row(next, s->rows, row);
    }
}

// Adds one side's convolution of `s->unmixed`, for one row, to `to`.
static void convolve(const Convolution *conv, int side, int row, int hidden, const Scratch *s, float *restrict to) {
    const int groups = conv->projection.outputs / (2 * conv->taps), size = hidden / groups;
    for (int lag = 0; lag < conv->taps && lag <= s->places[row].row_in_span; lag++) {
        const int kernel = side * conv->taps + lag;
        const float *from = s->unmixed + (size_t)(row - lag) * hidden, *base = conv->base + kernel * hidden;
        const float *dynamics = s->dynamics + (size_t)row * conv->projection.outputs + kernel * groups;
        for (int group = 0; group < groups; group++)
            for (int at = group * size; at < (group + 1) * size; at++) to[at] += (base[at] + dynamics[group]) * from[at];
    }
}

// From the residual stream to the outputs of a part's first matrix.
static void enter(const Matrix *first, const float *gains, const Convolution *conv, const Decoder *d, const Pass *p,
                  const Scratch *s) {
    normalise_for(conv->base ? &conv->projection : first, gains, d, p, s);
    if (conv->base) {
        multiply(&conv->projection, s->rows, p->rows, s->dynamics, 0);
#pragma omp single
        memcpy(s->unmixed, s->inputs, (size_t)p->rows * d->hidden * sizeof(float));
#pragma omp for schedule(static)
        for (int row = 0; row < p->rows; row++) {
            convolve(conv, 0, row, d->hidden, s, memset(s->inputs + (size_t)row * d->hidden, 0, d->hidden * sizeof(float)));
            narrow_row(first, s->rows, row);
        }
    }
    multiply(first, s->rows, p->rows, s->outputs, 0);
}

// From the inputs of a part's last matrix back to the residual stream.
static void leave(const Matrix *last, const Convolution *conv, const Decoder *d, const Pass *p, const Scratch *s) {
    multiply(last, s->rows, p->rows, conv->base ? s->unmixed : p->stream, !conv->base);
    if (conv->base) {
#pragma omp for schedule(static)
        for (int row = 0; row < p->rows; row++) convolve(conv, 1, row, d->hidden, s, p->stream + (size_t)row * d->hidden);
    }
}

static size_t head_start(const Decoder *d, const Pass *p, int layer, int kv_head) {
    return ((size_t)layer * d->kv_heads + kv_head) * p->page_count * PAGE * d->head_size;
}

// `s->outputs` has so many query heads in each row, and then its keys and values.
static void rotate_and_keep(int index, int queries, const Decoder *d, const Pass *p, const Scratch *s) {
    const Layer *layer = &d->layers[index];
    const int size = d->head_size, half = size / 2;
#pragma omp for schedule(static)
    for (int row = 0; row < p->rows; row++) {
        float *heads = s->outputs + (size_t)row * (queries + 2 * d->kv_heads) * size;
        const float *cosines = s->turns + (size_t)row * size, *sines = cosines + half;
        for (int number = 0; number < queries + d->kv_heads; number++) {
            float *head = heads + number * size;
            const float *gains = number < queries ? layer->query_norm : layer->key_norm;
            if (gains) normalise(head, gains, size, d->epsilon, head);
            for (int at = 0; at < half; at += LANES) {
                Floats low = load(head + at), high = load(head + half + at);
                store(head + at, low * load(cosines + at) - high * load(sines + at));
                store(head + half + at, high * load(cosines + at) + low * load(sines + at));
            }
        }
        for (int number = 0, slot = s->places[row].position % PAGE; number < d->kv_heads; number++) {
            size_t page = head_start(d, p, index, number) + (size_t)s->places[row].page * PAGE * size;
            const float *key = heads + (queries + number) * size, *value = key + d->kv_heads * size;
            for (int at = 0; at < size; at++) p->keys[page + at * PAGE + slot] = key[at];
            memcpy(p->values + page + slot * size, value, size * sizeof(float));
        }
    }
}

static void attend_all(int index, const Decoder *d, const Pass *p, const Scratch *s) {
    const int size = d->head_size, group = d->heads / d->kv_heads, width = d->layers[index].query_key_value.outputs;
    float *scores = s->scores + (size_t)omp_get_thread_num() * s->scores_a_thread;
#pragma omp for schedule(guided)  // a head's tasks mostly go to one thread, so only one core reads its keys
    for (int number = 0; number < d->kv_heads * s->task_count; number++) {
        const Task *task = &s->tasks[number % s->task_count];
        const int kv_head = number / s->task_count;
        float queries[TILE_ROWS * size], *mixed[TILE_ROWS];
        int seen[TILE_ROWS];
        for (int at = 0; at < task->count; at++) {
            size_t row = task->span->first_row + (task->first + at) / group;
            size_t column = (kv_head * group + (task->first + at) % group) * size;
            memcpy(queries + at * size, s->outputs + row * width + column, size * sizeof(float));
            mixed[at] = s->inputs + row * d->heads * size + column;
            seen[at] = s->places[row].seen;
        }
        size_t start = head_start(d, p, index, kv_head);
        Head head = {p->keys + start, p->values + start, p->pages + task->span->first_page, size};
        attend(task->count, head, queries, seen, scores, mixed);
    }
#pragma omp for schedule(static)
    for (int row = 0; row < p->rows; row++) narrow_row(&d->layers[index].output, s->rows, row);
}

static void gate_for(const Matrix *next, const Decoder *d, const Pass *p, const Scratch *s) {
#pragma omp for schedule(static)
    for (int row = 0; row < p->rows; row++) {
        const float *gates = s->outputs + (size_t)row * 2 * d->inner, *ups = gates + d->inner;
        for (int at = 0; at < d->inner; at += LANES) {
            Floats gate = load_some(gates + at, d->inner - at), up = load_some(ups + at, d->inner - at);
            store_some(s->inputs + (size_t)row * d->inner + at, gate / (1 + exponential(-gate)) * up, d->inner - at);
        }
        narrow_row(next, s->rows, row);
    }
}

static void tap(int index, const Decoder *d, const Pass *p) {
    for (int number = 0; number < p->tap_count; number++) {
        if (p->taps[number] != index) continue;
#pragma omp for schedule(static)
        for (int row = 0; row < p->rows; row++) {
            float *to = p->features + ((size_t)row * p->tap_count + number) * d->hidden;
            memcpy(to, p->stream + (size_t)row * d->hidden, d->hidden * sizeof(float));
        }
    }
}

static void find_turns(const Decoder *d, const Pass *p, const Scratch *s) {
#pragma omp for schedule(static)
    for (int row = 0; row < p->rows; row++)
        for (int at = 0, half = d->head_size / 2; at < half; at++) {
            float angle = s->places[row].position * d->radians[at], *turns = s->turns + (size_t)row * d->head_size;
            turns[at] = cosf(angle), turns[half + at] = sinf(angle);
        }
}

static void run_layers(const Decoder *d, const Pass *p, const Scratch *s) {
    find_turns(d, p, s);
    for (int index = 0; index < d->layer_count; index++) {
        if (p->interruption) {
#pragma omp single
            p->interruption->has_happened = p->interruption->is_asked;  // one reading, so that all threads agree
            if (p->interruption->has_happened) return;
        }
        const Layer *layer = &d->layers[index];
        enter(&layer->query_key_value, layer->attention_norm, &layer->attention_conv, d, p, s);
        rotate_and_keep(index, d->heads, d, p, s);
        attend_all(index, d, p, s);
        leave(&layer->output, &layer->attention_conv, d, p, s);
        enter(&layer->gate_up, layer->mlp_norm, &layer->mlp_conv, d, p, s);
        gate_for(&layer->down, d, p, s);
        leave(&layer->down, &layer->mlp_conv, d, p, s);
        tap(index, d, p);
    }
#pragma omp for schedule(static)
    for (int row = 0; row < p->rows; row++) {
        float *own = p->stream + (size_t)row * d->hidden;
        normalise(own, d->final_norm, d->hidden, d->epsilon, own);
    }
}

static void lay_out(const Decoder *d, const Pass *p, Scratch *s) {
    for (const Span *span = p->spans; span < p->spans + p->span_count; span++) {
        for (int row = 0; row < span->rows; row++) {
            int position = span->first_position + row;
            int seen = d->is_causal ? position + 1 : span->first_position + span->rows;
            s->places[span->first_row + row] = (Place){position, p->pages[span->first_page + position / PAGE], row, seen};
        }
        for (int first = 0, queries = span->rows * d->heads / d->kv_heads; first < queries; first += TILE_ROWS)
            s->tasks[s->task_count++] = (Task){span, first, least(TILE_ROWS, queries - first)};
    }
}

static int most(int a, int b) { return a > b ? a : b; }

// Takes `bytes` from a block. With no block yet, it only adds up what is needed.
static void *carve(char *block, size_t *used, size_t bytes) {
    size_t start = *used;
    *used += (bytes + 63) / 64 * 64;
    return block ? block + start : NULL;
}

static size_t divide(char *block, const Decoder *d, const Pass *p, Scratch *s) {
    size_t used = 0, rows = p->rows, inputs = most(most(d->hidden, d->inner), d->heads * d->head_size);
    s->rows.wide = s->inputs = carve(block, &used, rows * inputs * sizeof(float));
    s->rows.narrow = carve(block, &used, rows * inputs * sizeof(uint16_t));
    s->rows.scales = carve(block, &used, rows * sizeof(float));
    s->outputs = carve(block, &used, rows * most(2 * d->inner, d->layers->query_key_value.outputs) * sizeof(float));
    s->dynamics = carve(block, &used, rows * d->layers->attention_conv.projection.outputs * sizeof(float));
    s->unmixed = carve(block, &used, rows * d->hidden * sizeof(float));
    s->turns = carve(block, &used, rows * d->head_size * sizeof(float));
    s->scores = carve(block, &used, (size_t)p->threads * s->scores_a_thread * sizeof(float));
    s->places = carve(block, &used, rows * sizeof(Place));
    s->tasks = carve(block, &used, rows * d->heads * sizeof(Task));
    return used;
}

// Returns the block that `s` lies in, to be freed.
static char *prepare(const Decoder *d, const Pass *p, Scratch *s) {
    for (const Span *span = p->spans; span < p->spans + p->span_count; span++)
        s->scores_a_thread = most(s->scores_a_thread, TILE_ROWS * ((span->first_position + span->rows) / PAGE + 1) * PAGE);
    char *block = aligned_alloc(64, divide(NULL, d, p, s));
    if (block) divide(block, d, p, s), lay_out(d, p, s);
    return block;
}

// Each function that Python calls returns 0 if there is no memory.
int read_spans(const Decoder *d, const Pass *p) {
    Scratch s = {0};
    char *block = prepare(d, p, &s);
    if (!block) return 0;
#pragma omp parallel num_threads(p->threads)
    run_layers(d, p, &s);
    free(block);
    return 1;
}

int linear(const Matrix *matrix, const float *x, int rows, float *y, int threads) {
    float *scales = malloc((size_t)rows * (sizeof(float) + matrix->inputs * sizeof(uint16_t)));
    if (!scales) return 0;
    Rows narrowed = {x, (uint16_t *)(scales + rows), scales};
#pragma omp parallel num_threads(threads)
    {
#pragma omp for schedule(static)
        for (int row = 0; row < rows; row++) narrow_row(matrix, narrowed, row);
        multiply(matrix, narrowed, rows, y, 0);
    }
    free(scales);
    return 1;
}
