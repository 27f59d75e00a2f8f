/* An accelerator: memories that only its instructions reach, and queues that run those instructions, each in order,
 * beside the CPU and beside one another. A target's description fills it in. */
#ifndef TENON_IR_DEVICE_H
#define TENON_IR_DEVICE_H

#include "ir/stmt.h"

enum { MAX_QUEUES = 8 };

/* The `control`s that lowering calls by name. Any other is a piece of configuration state. */
#define CONTROL_START "start"
#define CONTROL_FINISH "finish"
#define CONTROL_OPEN "open"
#define CONTROL_CLOSE "close"
#define CONTROL_FLUSH "flush"
#define CONTROL_INVALIDATE "invalidate"
#define CONTROL_REWIND "rewind"
#define CONTROL_FENCE "fence"
#define CONTROL_PUBLISH "publish"
#define CONTROL_SIGNAL "signal"
#define CONTROL_WAIT "wait"

typedef struct Memory {
    const char *name;
    int64_t bytes;
    int64_t row_bytes; /* the unit of its addresses */
    int64_t alignment_bytes;
    int64_t banks;
    /* Set if this is the only part of main memory that the device reaches: C for the CPU's pointer to it. */
    const char *pointer;
} Memory;

typedef struct Queue {
    const char *name;
    int64_t depth;          /* calls that can wait in it; 0 if that is no limit in practice */
    int64_t latency_cycles; /* from the end of a run of calls until another queue can use their results */
    bool has_tokens_with[MAX_QUEUES];
    bool is_unordered; /* a call's writes to the device's memories may land after those of later calls */
    bool is_unrolled;  /* a call is a loop that the hardware unrolls onto the other queues, using its memories freely */
} Queue;

/* How a device turns sums into 8-bit results by itself: not at all, by a right shift, or by a float scale. */
typedef enum Requantizer { REQUANTIZE_EXACT, REQUANTIZE_SHIFT, REQUANTIZE_SCALE } Requantizer;

/* What tells one design of an accelerator from another. */
typedef struct Design {
    NameList facts;     /* "NAME=VALUE"; none for a built-in description's own design */
    NameList guards;    /* C that does not compile under the macros of another */
    const char *header; /* the text of its configuration, if that is C */
} Design;

typedef struct Device {
    Vec(Memory) memories;
    Vec(Queue) queues;
    InstrList controls;
    Requantizer rounding;
    bool is_interlocked; /* the hardware orders accesses to its own memories */
    int64_t most_tokens; /* that may be outstanding between two queues; 0: any number */
    int64_t micro_ops;   /* that one kernel may define */
    NameList runtime;    /* the C that stands for the device when a model is run; empty: Tenon simulates it */
    NameList runtime_flags;
    const char *pin;       /* NULL, or the C function that readies main memory for the device */
    const char *replaying; /* NULL, or C that is true if the next fence will repeat an earlier run's calls by itself */
    Design design;
} Device;

/* `device` may be NULL in these. */
const Memory *device_memory(const Device *device, const char *name); /* NULL if absent, or if `name` is */
const Memory *device_staging_memory(const Device *device);           /* the one with a `pointer`, or NULL */
int device_queue(const Device *device, const char *name);            /* its position, or -1 */
const Instr *device_control(const Device *device, const char *name); /* NULL if absent */

bool device_has_unordered_queue(const Device *device);
bool device_keeps_memory(const Device *device); /* that with a `pointer`, from a model's first run on */

const Buffer *instr_device_operand(const Instr *instr); /* the first that is not in the CPU's memory, or NULL */
bool memory_is_cpus(const char *name);                  /* NULL, or one that every target has */

/* True if the CPU cannot reach this buffer. */
bool buffer_is_on_device(const Device *device, const Buffer *buffer);

/* `expr`, which is over the instruction's sizes and value operands, at this call. */
const Expr *call_evaluate(Context *cx, const Stmt *call, const Expr *expr);

bool call_reads_value(const Stmt *call); /* the CPU loads one of the values that it passes */
bool stmt_calls_device(const Stmt *root);
bool stmt_uses_on_cpu(const Stmt *root, const Buffer *buffer);

#endif
