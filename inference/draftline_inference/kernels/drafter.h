// What a drafter does besides reading its blocks. `networks/native_drafter.py` mirrors the struct.

#include "decoder.h"

// Turns `p->stream`, the target's joined features, into each layer's keys and values.
int keep_context(const Decoder *d, const Pass *p, const float *gains, const Matrix *keys_values) {
    Scratch s = {0};
    char *block = prepare(d, p, &s);
    if (!block) return 0;
#pragma omp parallel num_threads(p->threads)
    {
        find_turns(d, p, &s);
        normalise_for(keys_values, gains, d, p, &s);
        for (int index = 0; index < d->layer_count; index++) {
            multiply(&keys_values[index], s.rows, p->rows, s.outputs, 0);
            rotate_and_keep(index, 0, d, p, &s);
        }
    }
    free(block);
    return 1;
}

typedef struct {
    const int64_t *vocabulary;                // the token of each logit
    const float *predecessors, *successors;  // [all tokens, rank]
    int32_t size, top_k, rank, hidden;
    float multiplier, cap;  // of the logits; a cap of 0 is none
} Selector;

typedef struct {
    const int64_t *tokens;
    const float *rows;  // of the head, [count, hidden]
    int64_t count;
} ExtraTokens;

// The `count` greatest, in falling order. Few values beat the least that is kept, so most cost one comparison.
static void find_greatest(const float *values, int size, int count, int *best) {
    float floor = -INFINITY;
    for (int start = 0, kept = 0; start < size; start += 4 * LANES) {
        const int end = least(start + 4 * LANES, size);
        int is_worth_a_look = kept < count;
        for (int at = start; at < end; at++) is_worth_a_look |= values[at] > floor;
        for (int at = start; is_worth_a_look && at < end; at++) {
            if (kept == count && !(values[at] > floor)) continue;
            int place = kept < count ? kept++ : count - 1;
            for (; place && values[at] > values[best[place - 1]]; place--) best[place] = best[place - 1];
            best[place] = at, floor = values[best[kept - 1]];
        }
    }
}

// Each extra token that beats the last of the candidates takes its place among them.
static void admit(const Selector *s, const ExtraTokens *extra, const float *state, int64_t *tokens, float *logits) {
    for (int index = 0; index < extra->count; index++) {
        const float *row = extra->rows + (size_t)index * s->hidden;
        Floats sums = {0};
        for (int at = 0; at < s->hidden; at += LANES)
            sums = multiply_add(load_some(state + at, s->hidden - at), load_some(row + at, s->hidden - at), sums);
        const float logit = sum_of(sums);
        int place = s->top_k - 1;
        if (!(logit > logits[place])) continue;
        for (; place && logit > logits[place - 1]; place--)
            tokens[place] = tokens[place - 1], logits[place] = logits[place - 1];
        tokens[place] = extra->tokens[index], logits[place] = logit;
    }
}

static float affinity(const float *before, const float *gate, const float *after, int rank) {
    Floats sums = {0};
    for (int at = 0; at < rank; at += LANES) {
        Floats gated = load_some(before + at, rank - at) * load_some(gate + at, rank - at);
        sums = multiply_add(gated, load_some(after + at, rank - at), sums);
    }
    return sum_of(sums);
}

// `extras` is [rows], `states` [rows, hidden], `logits` [rows, size] and `gates` [rows, rank].
// A block's first row has its anchor in `anchors`, and others -1.
void build_lattices(const Selector *s, const ExtraTokens *extras, const float *states, const float *logits,
                    const float *gates, const int64_t *anchors, int rows, int64_t *candidates, float *scores,
                    int threads) {
    const int top_k = s->top_k;
#pragma omp parallel num_threads(threads)
    {
#pragma omp for schedule(static)
        for (size_t row = 0; row < (size_t)rows; row++) {
            int best[top_k];
            find_greatest(logits + row * s->size, s->size, top_k, best);
            int64_t *tokens = candidates + row * top_k;
            float *own = scores + row * top_k * top_k;
            for (int at = 0; at < top_k; at++)
                tokens[at] = s->vocabulary[best[at]], own[at] = logits[row * s->size + best[at]];
            admit(s, extras + row, states + row * s->hidden, tokens, own);
            for (int at = 0; at < top_k; at++) {
                float logit = own[at] * s->multiplier;
                own[at] = s->cap ? tanhf(logit / s->cap) * s->cap : logit;
            }
        }
#pragma omp for schedule(static)
        for (size_t row = 0; row < (size_t)rows; row++) {
            float *own = scores + row * top_k * top_k;
            for (int before = top_k - 1; before >= 0; before--) {  // the first row holds the logits until last
                int64_t token = anchors[row] < 0 ? candidates[(row - 1) * top_k + before] : anchors[row];
                for (int at = 0; at < top_k; at++) {
                    const float *after = s->successors + candidates[row * top_k + at] * s->rank;
                    own[before * top_k + at] =
                        own[at] + affinity(s->predecessors + token * s->rank, gates + row * s->rank, after, s->rank);
                }
            }
        }
    }
}
