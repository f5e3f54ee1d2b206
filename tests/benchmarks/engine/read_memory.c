// Reads a buffer once, and does next to nothing else: one word of a line brings all of it from memory.
#include <stddef.h>
#include <stdint.h>

typedef uint64_t line[8];

uint64_t read_memory(const line *buffer, size_t lines_a_stream, int threads, int streams, size_t lines_ahead) {
    uint64_t total = 0;
#pragma omp parallel for num_threads(threads) reduction(^ : total)
    for (int thread = 0; thread < threads; thread++) {
        const line *own = buffer + thread * streams * lines_a_stream;
        for (size_t index = 0; index < lines_a_stream; index++)
            for (int stream = 0; stream < streams; stream++) {
                const line *next = own + stream * lines_a_stream + index;
                if (lines_ahead) __builtin_prefetch(next + lines_ahead);
                total ^= (*next)[0];
            }
    }
    return total;
}
