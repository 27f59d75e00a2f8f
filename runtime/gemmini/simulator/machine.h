/* The parts of the Gemmini simulator. Each instruction takes effect on the local memories as it is issued, which gives
 * the hardware's results because the hardware orders local accesses itself, but for two loads. It does not order main
 * memory: memory.c checks that the program does. timing.h is about when each instruction would have run. */
#ifndef TENON_GEMMINI_MACHINE_H
#define TENON_GEMMINI_MACHINE_H

#include "include/gemmini.h"
#include "simulator.h"

#ifndef GEMMINI_LATENCY
#define GEMMINI_LATENCY 32 /* L: cycles for main memory to answer */
#endif
#ifndef GEMMINI_ISSUE_CYCLES
#define GEMMINI_ISSUE_CYCLES 4 /* H: cycles for the CPU to issue an instruction */
#endif

/* What gemmini_params.h does not say about a design. */
#ifndef GEMMINI_SUM_BITS
#define GEMMINI_SUM_BITS 20 /* of partial sums within the array */
#endif
#ifndef GEMMINI_REQUESTS
#define GEMMINI_REQUESTS 32 /* max_in_flight_mem_reqs */
#endif
#ifndef GEMMINI_LEAN
#define GEMMINI_LEAN 0 /* weight-stationary only, results to the accumulator only, and no D operand */
#endif

_Static_assert(sizeof(elem_t) == 1 && sizeof(acc_t) == 4 && (acc_t)0.5 == 0,
               "the Gemmini simulator needs int8 data and an int32 accumulator");

#define SCRATCHPAD_ROWS (BANK_NUM * BANK_ROWS)
#define WIDEST_MOVE_BLOCKS (MAX_BLOCK_LEN > 1 ? MAX_BLOCK_LEN : 1)
#define WIDEST_FULL_MOVE_BLOCKS (MAX_BLOCK_LEN_ACC > 1 ? MAX_BLOCK_LEN_ACC : 1)

#define LOCAL_ACCUMULATOR 0x80000000u
#define LOCAL_ADD 0x40000000u
#define LOCAL_FULL_WIDTH 0x20000000u

/* An operand in a local memory. */
typedef struct Tile {
    bool garbage, in_accumulator, add, full_width;
    int row, rows, cols;
} Tile;

typedef struct LoadConfig {
    bool set, shrunk;
    int block_stride, pixel_repeats;
    float scale;
    uint64_t stride_bytes;
} LoadConfig;

typedef struct ExecuteConfig {
    bool set, weight_stationary, relu, transpose_a, transpose_b;
    int a_stride, c_stride, shift;
} ExecuteConfig;

typedef struct StoreConfig {
    bool set, relu;
    float scale;
    uint64_t stride_bytes;
    int pool_stride, pool_size, top_pad, left_pad, pooled_width, pooled_rows, pooled_cols, image_rows, image_cols;
} StoreConfig;

typedef enum Counter {
    COUNT_CYCLES,
    COUNT_MACS,
    COUNT_COMMANDS,
    COUNT_CONFIGS,
    COUNT_FENCES,
    COUNT_SCRATCHPAD_LOAD_BYTES,
    COUNT_ACCUMULATOR_LOAD_BYTES,
    COUNT_STORE_BYTES,
    COUNTER_KINDS
} Counter;

typedef struct Machine {
    elem_t scratchpad[SCRATCHPAD_ROWS][DIM];
    acc_t accumulator[ACC_ROWS][DIM];
    LoadConfig load[3];
    ExecuteConfig execute;
    StoreConfig store;
    bool awaits_compute; /* after a preload */
    bool loads_in_order; /* taken on trust, in a loop that loads rows which it does not use */
    const char *doing;   /* for messages */
} Machine;

extern Machine gemmini_machine;
extern TenonCounter gemmini_counters[];

static inline int field(uint64_t word, int low_bit, int width)
{
    return (int)(word >> low_bit & ((UINT64_C(1) << width) - 1));
}

static inline int smaller(int a, int b)
{
    return a < b ? a : b;
}

static inline uint64_t later(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

static inline elem_t saturate(int64_t value)
{
    return (elem_t)(value < INT8_MIN ? INT8_MIN : value > INT8_MAX ? INT8_MAX : value);
}

/* decode.c */
#ifdef __GNUC__
__attribute__((format(printf, 1, 2)))
#endif
_Noreturn void
gemmini_fault(const char *format, ...);
Tile gemmini_decode_tile(uint64_t operand);
void gemmini_check_size(const char *name, Tile tile, int most_cols);

/* move.c, compute.c, loop.c, convolution.c: the instructions. */
void gemmini_run_mvin(int slot, uint64_t address, uint64_t operand);
void gemmini_run_mvout(uint64_t address, uint64_t operand);
void gemmini_run_preload(uint64_t held, uint64_t destination);
void gemmini_run_compute(bool latch, uint64_t a_operand, uint64_t streamed_operand);
void gemmini_run_loop(uint64_t rs1, uint64_t rs2);
void gemmini_run_convolution(uint64_t rs1, uint64_t rs2);

/* loop.c: what the two kinds of loop share. */
typedef struct LoopSetting {
    bool set;
    uint64_t rs1, rs2;
} LoopSetting;

/* Those that a kind of loop uses next. */
typedef struct Halves {
    int scratchpad, accumulator;
} Halves;

typedef struct LoopRows {
    uint32_t a, b_end, sums;
} LoopRows;

void gemmini_set_loop(unsigned funct, uint64_t rs1, uint64_t rs2);
const LoopSetting *gemmini_take_loop_settings(unsigned first_funct, unsigned count);
void gemmini_check_loop_fits(double scratchpad_rows, double accumulator_rows);
LoopRows gemmini_place_loop(Halves *halves, uint64_t rs1, bool stores);

/* order.c */
typedef enum Unit { UNIT_LOAD, UNIT_EXECUTE, UNIT_STORE, UNIT_KINDS } Unit;

typedef struct Rows {
    bool in_accumulator, written;
    int first, count, step;
} Rows;

/* The local rows that one instruction uses. */
typedef struct Footprint {
    Rows parts[WIDEST_MOVE_BLOCKS + 3];
    int count;
} Footprint;

void gemmini_add_rows(Footprint *footprint, Tile tile, Rows rows); /* from the tile's row on; a fault if out of range */
void gemmini_check_earlier_loads(const Footprint *footprint);
void gemmini_check_adding(Unit unit, Tile tile, int last_row);
void gemmini_check_pooled_rows(Tile tile);
void gemmini_order_fence(void);

/* Returns the last mvin, counting from 1, that the hardware is sure to finish first; of a mvin, its own number. */
uint64_t gemmini_order(Unit unit, const Footprint *footprint);

/* timing.c */
typedef enum WorkKind {
    WORK_NONE,
    WORK_FLUSH,
    WORK_CONFIG,
    WORK_MOVE,
    WORK_PRELOAD,
    WORK_COMPUTE,
    WORK_LOOP_SETTING,
    WORK_LOOP
} WorkKind;

/* Rows as a reservation station sees them: all from the first to the last, and none of GARBAGE_ADDR. */
typedef struct Span {
    int first, rows;
    bool in_accumulator, written;
} Span;

/* What an instruction's time depends on. */
typedef struct Work {
    WorkKind kind;
    Unit unit;
    Span spans[2];            /* in the order of its operands */
    uint64_t address, stride; /* in main memory */
    int rows, row_bytes;      /* of a move, in main memory; of a preload, C's rows; of a compute, A's */
    int blocks, repeats;      /* the local rows for each of those, and how often a mvin writes each */
    bool add, wide, scaled;
    bool whole, transposed; /* a pass takes DIM rows; B takes one more */
    int entry, after;       /* the model's own: its place in the station; how much of its loop goes first */
    uint64_t ready;
} Work;

/* A loop's instructions, in the order in which they have the right of way. loop_ws has A among its weights. */
typedef enum Stream { STREAM_STORE, STREAM_EXECUTE, STREAM_BIAS, STREAM_WEIGHTS, STREAM_INPUT, STREAM_KINDS } Stream;

void gemmini_time_work(const Work *work);
void gemmini_time_stream(Stream stream);     /* further work belongs to this stream of a loop */
void gemmini_time_loop(bool is_convolution); /* the CPU issues that loop */
uint64_t gemmini_time_now(void);             /* on the CPU's clock */
uint64_t gemmini_time_fence(void);

static inline void gemmini_time_config(Unit unit)
{
    gemmini_time_work(&(Work){.kind = WORK_CONFIG, .unit = unit});
}

static inline Span span_of(Tile tile, int rows, bool written)
{
    return (Span){tile.row, tile.garbage ? 0 : rows, tile.in_accumulator, written};
}

/* memory.c */
void gemmini_memory_read(void *to, uint64_t address, int bytes, uint64_t load);
void gemmini_memory_write(uint64_t address, const void *from, int bytes, uint64_t after_load);
void gemmini_memory_fence(void);

#endif
