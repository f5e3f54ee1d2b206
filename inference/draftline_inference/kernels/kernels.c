// The one file that is compiled. Each header includes the next: drafter, decoder, attention, matrices, tiles, vectors.

#include "drafter.h"
