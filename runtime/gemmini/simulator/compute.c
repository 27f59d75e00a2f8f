/* The systolic array: preload and the two computes. An operand's rows and columns are those after any transposing. */
#include "machine.h"

#include <inttypes.h>

/* Operands are widened, and zero-filled to the array's size. */
typedef struct Operand {
    int16_t at[DIM][DIM];
} Operand;

typedef struct Sums {
    uint32_t at[DIM][DIM];
} Sums;

static Tile preloaded, result;
static Operand weights;
static Sums running_sums;
static enum { HOLDS_NOTHING, HOLDS_WEIGHTS, HOLDS_SUMS } array_state;

static bool takes_whole_passes(const ExecuteConfig *config)
{
    return !config->weight_stationary || config->transpose_a || config->transpose_b;
}

void gemmini_run_preload(uint64_t held, uint64_t destination)
{
    if (!gemmini_machine.execute.set)
        gemmini_fault("there has been no config_ex");
    if (gemmini_machine.awaits_compute)
        gemmini_fault("the preload before this one has had no compute");
    gemmini_machine.awaits_compute = true;
    preloaded = gemmini_decode_tile(held);
    result = gemmini_decode_tile(destination);

    const ExecuteConfig *config = &gemmini_machine.execute;
    bool transposed = config->weight_stationary && config->transpose_b;
    gemmini_time_work(&(Work){.kind = WORK_PRELOAD,
                              .unit = UNIT_EXECUTE,
                              .spans = {span_of(preloaded, transposed ? preloaded.cols : preloaded.rows, false),
                                        span_of(result, smaller(result.rows, DIM) * config->c_stride, true)},
                              .rows = result.rows,
                              .add = result.add,
                              .whole = takes_whole_passes(config),
                              .transposed = transposed});
}

static void read_operand(const char *name, Tile tile, int step, bool transposed, Operand *operand, Footprint *footprint)
{
    memset(operand, 0, sizeof *operand);
    if (tile.garbage)
        return;
    gemmini_check_size(name, tile, DIM);
    if (tile.in_accumulator)
        gemmini_fault("%s is in the accumulator, which not every design can feed to the array", name);
    gemmini_add_rows(footprint, tile, (Rows){.count = transposed ? tile.cols : tile.rows, .step = step});
    elem_t(*rows)[DIM] = gemmini_machine.scratchpad + tile.row;
    for (int i = 0; i < tile.rows; i++) {
        if (!transposed && tile.cols == DIM) { /* the common case, with a length that compilers can vectorise */
            for (int j = 0; j < DIM; j++)
                operand->at[i][j] = rows[i * step][j];
        } else {
            for (int j = 0; j < tile.cols; j++)
                operand->at[i][j] = transposed ? rows[j * step][i] : rows[i * step][j];
        }
    }
}

static void read_addend(Tile tile, Sums *sums, Footprint *footprint)
{
    memset(sums, 0, sizeof *sums);
    if (tile.garbage)
        return;
    if (GEMMINI_LEAN)
        gemmini_fault("a lean design has no D operand");
    Operand addend;
    read_operand("D", tile, 1, false, &addend, footprint);
    for (int i = 0; i < DIM; i++)
        for (int j = 0; j < DIM; j++)
            sums->at[i][j] = (uint32_t)addend.at[i][j];
}

static void multiply_add(Sums *restrict sums, const Operand *restrict a, const Operand *restrict b, Tile a_tile)
{
    for (int i = 0; !a_tile.garbage && i < a_tile.rows; i++)
        for (int k = 0; k < a_tile.cols; k++)
            for (int j = 0; j < DIM; j++)
                sums->at[i][j] += (uint32_t)(int16_t)(a->at[i][k] * b->at[k][j]);
}

/* With ties to even. */
static int32_t shift_right(int32_t value, int amount)
{
    if (!amount)
        return value;
    int64_t bias = (INT64_C(1) << (amount - 1)) - 1 + (value >> amount & 1);
    return (int32_t)((value + bias) >> amount);
}

static int32_t leaving_sum(uint32_t bits)
{
    const ExecuteConfig *config = &gemmini_machine.execute;
    const int64_t limit = INT64_C(1) << (GEMMINI_SUM_BITS - 1);
    int32_t sum = (int32_t)bits;
    if (sum < -limit || sum >= limit)
        gemmini_fault("the sum %" PRId32 " overflows the %d bits that it has within the array", sum, GEMMINI_SUM_BITS);
    return config->weight_stationary ? sum : shift_right(sum, config->shift);
}

static void write_result(const Sums *sums, Footprint *footprint)
{
    const ExecuteConfig *config = &gemmini_machine.execute;
    gemmini_check_size("C", result, DIM);
    if (GEMMINI_LEAN && !result.in_accumulator)
        gemmini_fault("a lean design cannot write results to the scratchpad");
    if (config->c_stride == 0 && result.rows > 1)
        gemmini_fault("C's row stride is 0, so its rows overwrite each other");
    gemmini_add_rows(footprint, result, (Rows){.written = true, .count = result.rows, .step = config->c_stride});
    gemmini_check_adding(UNIT_EXECUTE, result, result.row + (result.rows - 1) * config->c_stride);
    for (int i = 0, row = result.row; i < result.rows; i++, row += config->c_stride) {
        for (int j = 0; j < result.cols; j++) {
            int32_t sum = leaving_sum(sums->at[i][j]);
            if (result.in_accumulator) {
                acc_t *total = &gemmini_machine.accumulator[row][j];
                *total = (acc_t)((uint32_t)sum + (result.add ? (uint32_t)*total : 0));
            } else {
                gemmini_machine.scratchpad[row][j] = saturate(config->relu && sum < 0 ? 0 : sum);
            }
        }
    }
}

static void check_compute(bool latch, Tile a)
{
    bool weight_stationary = gemmini_machine.execute.weight_stationary;
    if (!gemmini_machine.awaits_compute)
        gemmini_fault("every compute needs a preload of its own");
    if (!latch && array_state != (weight_stationary ? HOLDS_WEIGHTS : HOLDS_SUMS))
        gemmini_fault("no compute_preloaded has put %s in the array", weight_stationary ? "weights" : "sums");
    if (!latch && !preloaded.garbage)
        gemmini_fault("its preload names an operand that compute_accumulated does not latch: use GARBAGE_ADDR");
    if (a.garbage && !(weight_stationary && result.garbage))
        gemmini_fault("A is GARBAGE_ADDR, which leaves the result undefined");
}

void gemmini_run_compute(bool latch, uint64_t a_operand, uint64_t streamed_operand)
{
    const ExecuteConfig *config = &gemmini_machine.execute;
    Tile a_tile = gemmini_decode_tile(a_operand), streamed_tile = gemmini_decode_tile(streamed_operand);
    check_compute(latch, a_tile);
    gemmini_machine.awaits_compute = false;
    array_state = config->weight_stationary ? HOLDS_WEIGHTS : HOLDS_SUMS;

    Footprint footprint = {0};
    Operand a;
    read_operand("A", a_tile, config->a_stride, config->transpose_a, &a, &footprint);
    if (config->weight_stationary) {
        if (latch)
            read_operand("B", preloaded, 1, config->transpose_b, &weights, &footprint);
        read_addend(streamed_tile, &running_sums, &footprint);
    } else {
        if (latch)
            read_addend(preloaded, &running_sums, &footprint);
        read_operand("B", streamed_tile, 1, config->transpose_b, &weights, &footprint);
    }
    multiply_add(&running_sums, &a, &weights, a_tile);
    if (!result.garbage)
        write_result(&running_sums, &footprint);

    gemmini_order(UNIT_EXECUTE, &footprint);
    int a_rows = config->transpose_a ? a_tile.cols : a_tile.rows;
    gemmini_time_work(&(Work){.kind = WORK_COMPUTE,
                              .unit = UNIT_EXECUTE,
                              .spans = {span_of(a_tile, smaller(a_rows, DIM) * config->a_stride, false),
                                        span_of(streamed_tile, streamed_tile.rows, false)},
                              .rows = a_tile.garbage ? 0 : a_rows,
                              .whole = takes_whole_passes(config)});
    gemmini_counters[COUNT_MACS].value += a_tile.garbage ? 0 : (uint64_t)a_tile.rows * DIM * DIM;
}
