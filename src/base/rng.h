#ifndef TENON_BASE_RNG_H
#define TENON_BASE_RNG_H

#include <stdint.h>

/* Random numbers, the same on every machine. Any seed will do. */
typedef struct Rng {
    uint64_t state;
} Rng;

uint64_t rng_bits(Rng *rng);
int64_t rng_between(Rng *rng, int64_t least, int64_t most);
#define rng_pick(rng, array) ((array)[rng_between(rng, 0, (int64_t)(sizeof(array) / sizeof *(array)) - 1)])

#endif
