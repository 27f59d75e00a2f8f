#include "base/rng.h"

uint64_t rng_bits(Rng *rng)
{
    /* The high half of a linear congruential generator, twice: its low bits have short periods. */
    uint64_t bits = 0;
    for (int half = 0; half < 2; half++) {
        rng->state = rng->state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
        bits = bits << 32 | rng->state >> 32;
    }
    return bits;
}

int64_t rng_between(Rng *rng, int64_t least, int64_t most)
{
    return least + (int64_t)(rng_bits(rng) % (uint64_t)(most - least + 1));
}
