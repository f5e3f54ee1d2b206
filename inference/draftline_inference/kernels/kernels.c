// The one file that is compiled. Each header includes the one below it: drafter, decoder, attention, matrices, vectors.

#include "drafter.h"
