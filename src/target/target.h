/* A target: what a description in `targets/`, or the user's own, says about a machine. */
#ifndef TENON_TARGET_TARGET_H
#define TENON_TARGET_TARGET_H

#include "base/map.h"
#include "ir/device.h"

/* What the code runs on: an operating system, or a bare CPU that Tenon has start-up code for. */
typedef enum Platform { PLATFORM_POSIX, PLATFORM_CORTEX_M, PLATFORM_RISCV, PLATFORM_CORTEX_A } Platform;

/* Where a CPU reports a feature: a bit of what x86's CPUID gives, or of Linux's HWCAP words. */
typedef struct Probe {
    const char *lack; /* what a machine that fails it is said to lack */
    bool is_hwcap;
    unsigned leaf, subleaf;
    int word, bit;  /* the register from 0, or HWCAP 1 or 2; the bit is -1 if nothing says where the feature is */
    uint64_t state; /* the bits of XCR0 that show that the system saves its registers */
} Probe;

typedef struct Target {
    const char *name;
    const char *origin; /* what `target_load` was given */
    const char *summary;
    const char *architecture;    /* as `uname -m` says it; NULL if the code is portable */
    NameList compiler_flags;     /* what the generated C needs in order to compile */
    NameList cpu_features;       /* what a CPU needs in order to run it */
    Map probes;                  /* feature -> Probe; there is one for each of those */
    NameList compile_conditions; /* of the preprocessor, without which the C stops at an #error */
    NameList includes;
    NameList declarations; /* C at file scope, before the kernels */
    int64_t host_rank;     /* "host" is the highest-ranked built-in target that this machine runs */
    int64_t pointer_bytes;
    int64_t vector_bytes;       /* 0 without vectors: vector loops become plain ones */
    int64_t registers;          /* vector registers, or without vectors those left for data */
    int64_t float_registers;    /* without vectors: those of a floating-point unit; 0 if floats are in the others */
    int64_t stack_buffer_bytes; /* larger local buffers go to the workspace */
    int64_t alignment_bytes;    /* of everything in the workspace */
    int64_t saves_memory;       /* 1: outputs slide over inputs even when no limit asks for it */
    int64_t small_buffers;      /* 1: copies are kept to one tile, and the caches count as 0 bytes */
    int64_t hides_addresses;    /* 1: the C compiler must not compare the addresses of narrow vector accesses */
    int64_t reach_bytes;        /* of a load from its base register; 0 leaves addresses to the C compiler */
    Map helpers;                /* name -> C body, in place of the portable form of an operation: see emit/helpers.h */
    NameList helper_names;
    Map accumulators; /* instruction -> int64_t: how many of its sums a tile may hold */
    NameList accumulator_names;
    InstrList instrs;
    int weights_within;         /* if not 0, it has a faster one for weights that are no greater in size */
    bool prefers_unsigned_data; /* its best 8-bit dot product takes it, so activations are best kept as u8 */
    Map parameters;             /* name -> int64_t */
    NameList settable;          /* those that are no `const` */
    NameList set_macros;        /* C that gives them the values that the target's name has set */
    Device *device;             /* NULL without an accelerator */

    /* What a description adds to the CPU: see target/custom.h. */
    Device *unit;            /* the memories of a description that has no queue; else NULL */
    bool queues_are_cpus;    /* its device holds nothing but sums, so the CPU's rules use it */
    bool has_custom_instrs;  /* that gain from aligned tensors */
    const struct Core *core; /* by which `bench` gives cycles; or NULL */

    const struct Timings *timings; /* of a Cortex-M's instructions; or NULL */

    /* The model of the core by which the rules compare tiles. */
    int64_t issue_width; /* with 1, a tile costs what its instructions count */
    int64_t products_per_cycle, loads_per_cycle, product_latency_cycles;
    int64_t l1_bytes, l1_ways, l1_way_bytes, l2_bytes, line_bytes;
    int64_t l2_slowdown;      /* how many times longer a load takes from the second-level cache */
    int64_t prefetch_streams; /* that the cache follows by itself */
    int64_t parallel_work;    /* the least vector operations that repay handing a loop to the thread pool */

    /* How a machine that is not the target compiles and runs its code. The packages are Debian's. */
    Platform platform;
    const char *compiler, *compiler_packages;
    const char *runner, *runner_packages;
    const char *counting_runner; /* one that counts instructions, for measuring wherever it is installed */
    const char *memory_map;      /* the regions CODE, RAM and perhaps CONSTANTS, as in a linker script */

    /* With an accelerator: where the instructions that feed it are counted, and what each is taken to cost. */
    const struct Target *cpu;
    double cycles_per_instruction;
} Target;

/* `name` is a built-in target, "host", or the path of a description; ":FILE" after it names a design's configuration,
 * and ":NAME=VALUE,..." sets parameters. NULL after an error. */
const Target *target_load(Context *cx, const char *name);
NameList target_builtin_names(Context *cx); /* "host" first */

bool target_check_settable(Context *cx, const Target *target, const char *parameter);

/* Without any -mNAME=VALUE that a later one replaces: given both, GCC links libraries that suit neither. */
NameList flags_in_force(Context *cx, NameList flags, NameList later);

static inline int64_t target_registers(const Target *target, Type type) /* for values of that type */
{
    bool has_own = type_is_float(type) && target->float_registers && !target->vector_bytes;
    return has_own ? target->float_registers * type_bytes(TYPE_F32) / type_bytes(type) : target->registers;
}

/* The first of its `cpu_features` (or its architecture) that this machine lacks, or NULL. */
const char *target_missing_on_host(const Target *target);

/* True if this machine needs the target's own `compiler` for it. */
bool target_is_cross(const Target *target);

/* "`spad`, which target c does not have; use --target gemmini" */
const char *target_lacks_memory(Context *cx, const Target *target, const char *name);

/* Fails if the instruction names a queue or a memory that the target lacks. */
bool device_check_instr(Context *cx, const Target *target, const Instr *instr);

#endif
