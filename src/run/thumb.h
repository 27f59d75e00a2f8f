/* What a pipeline needs to know of a Thumb instruction, read from its disassembly. */
#ifndef TENON_RUN_THUMB_H
#define TENON_RUN_THUMB_H

#include <stdbool.h>
#include <stdint.h>

enum { THUMB_REGISTERS = 48 };
typedef uint64_t Registers; /* a bit for each of r0 to r15, and then of s0 to s31 */

typedef struct Thumb {
    char name[32]; /* the mnemonic up to its dot, and perhaps ":indexed", ":shifted" or ":double" */
    Registers results, operands, last_operand, addend, address, written_back;
    int listed_words;
} Thumb;

Thumb thumb_read(const char *text); /* such as "ldr.w r3, [r2, #8]!" */

#endif
