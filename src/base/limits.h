/* The limits on what Tenon takes, which docs/limits.md states. Past each, input is refused before the work is done. */
#ifndef TENON_BASE_LIMITS_H
#define TENON_BASE_LIMITS_H

#include <stdint.h>

/* Size */
#define MAX_BUFFER_BYTES (INT64_C(1) << 40)
#define MAX_ITERATIONS 1e17 /* of a nest, so that no count of them overflows */
enum {
    MAX_RANK = 12,
    MAX_STREAM_BYTES = INT32_MAX, /* of text, and of anything from a pipe or a device */
    MAX_LAYERS = 100000,
    MAX_EDGES = 10000, /* a graph's inputs, outputs and states together */
    MAX_OPERATOR_INPUTS = 4096,
    MAX_NAMES_IN_SCOPE = 8192,
    MAX_REDUCTIONS = 1000, /* in a kernel */
    MAX_EXPR_SIZE = 200000,
};

/* Nesting. These bound every recursion. */
enum {
    MAX_NESTING = 200, /* of brackets and blocks in a text, and of loops in `.tn` */
    MAX_EXPR_HEIGHT = 1000,
    MAX_SCHEDULED_DEPTH = 96,
    MAX_SCRIPT_HEIGHT = 600,
    MAX_SCRIPT_DEPTH = 800, /* with its constants looked through */
    MAX_SCRIPT_LOOP_DEPTH = 100,
    MAX_SUBGRAPH_DEPTH = 64,
    MAX_TARGET_ANCESTORS = 16,
};

/* Unrolling and expansion */
enum {
    MAX_UNROLLED_COPIES = 4096,
    MAX_SCHEDULED_STATEMENTS = 20000,
    MAX_LOWERED_STATEMENTS = 200000,
    MAX_SCRIPT_LOOKUPS = 1000000,
    MAX_EXPANDED_NODES = 100000,
    MAX_QUEUE_TURNS = 1 << 24,
    MAX_DEVICE_CALLS = 1 << 28,
};

/* Work */
#define MAX_FOLDED_STORES (INT64_C(1) << 31)
enum {
    MAX_FOLDED_STORES_PER_ELEMENT = 256, /* read; these come on top, so that weights of any size can be packed */
    MAX_STORES_FOR_RULES = 1000,         /* a larger kernel is not refused, but stays as it is written */
    MAX_ACCESS_PAIRS = 1 << 20,
    MAX_SOLVER_OPERATIONS = 400000,
    MAX_SOLVER_NODES = 20000,
    MAX_SOLVER_DIMENSIONS = 160,
};

#endif
