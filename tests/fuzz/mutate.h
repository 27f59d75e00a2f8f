/* Changes to an input that keep its form, so that many get past the parser and into the compiler. */
#ifndef TENON_TESTS_MUTATE_H
#define TENON_TESTS_MUTATE_H

#include <stddef.h>
#include <stdint.h>

/* Returns the new size. */
size_t mutate(const char *kind, uint8_t *bytes, size_t size_bytes, size_t capacity, unsigned seed);

#endif
