/* loop_ws, as the moves and computes that it stands for: the bias, then k, j and i, with each move as wide as it can
 * be. Successive loops of a kind take turns in the memories' halves, as they do in hardware. */
#include "machine.h"

#include <inttypes.h>

enum {
    SETTING_COUNT = GEMMINI_LOOP_STRIDES_DC - GEMMINI_LOOP_BOUNDS + 1,
    FUNCT_COUNT = GEMMINI_LOOP_CONV_SETTINGS + 6
};
enum { HALF_SCRATCHPAD = SCRATCHPAD_ROWS / 2, HALF_ACCUMULATOR = ACC_ROWS / 2 };

typedef struct Axis {
    int blocks, pad;
} Axis;

/* As it lies in memory; its blocks follow each other in the same order from `local`. */
typedef struct Matrix {
    uint64_t address, stride;
    Axis down, across;
    bool transposed, wide;
    uint32_t local;
    int next_k, next_other; /* of A or B: the first block that has not been loaded */
} Matrix;

typedef struct Loop {
    Axis i, j, k;
    Matrix a, b, d, c;
    bool accumulate;
} Loop;

static LoopSetting all_settings[FUNCT_COUNT];
static const LoopSetting *const settings = &all_settings[GEMMINI_LOOP_BOUNDS];

void gemmini_set_loop(unsigned funct, uint64_t rs1, uint64_t rs2)
{
    if (funct >= FUNCT_COUNT)
        gemmini_fault("funct %u is not simulated", funct);
    all_settings[funct] = (LoopSetting){true, rs1, rs2};
    gemmini_time_work(&(Work){.kind = WORK_LOOP_SETTING});
}

const LoopSetting *gemmini_take_loop_settings(unsigned first_funct, unsigned count)
{
    for (unsigned funct = first_funct; funct < first_funct + count; funct++) {
        if (!all_settings[funct].set)
            gemmini_fault("funct %u, one of its settings, has not come first", funct);
        all_settings[funct].set = false;
    }
    return &all_settings[first_funct];
}

static void check_fit(const char *memory, double rows, int rows_there)
{
    if (rows > rows_there)
        gemmini_fault("the tile needs %.0f rows of the %s, and half of it has %d", rows, memory, rows_there);
}

void gemmini_check_loop_fits(double scratchpad_rows, double accumulator_rows)
{
    check_fit("scratchpad", scratchpad_rows, HALF_SCRATCHPAD);
    check_fit("accumulator", accumulator_rows, HALF_ACCUMULATOR);
}

static int chosen_half(const Halves *halves, int id)
{
    if (id > 2)
        gemmini_fault("a spad_id is 3, but can be 0, 1 or 2");
    return id ? id - 1 : halves->scratchpad;
}

LoopRows gemmini_place_loop(Halves *halves, uint64_t rs1, bool stores)
{
    LoopRows rows = {(uint32_t)(chosen_half(halves, field(rs1, 18, 2)) * HALF_SCRATCHPAD),
                     (uint32_t)((chosen_half(halves, field(rs1, 16, 2)) + 1) * HALF_SCRATCHPAD),
                     LOCAL_ACCUMULATOR | (uint32_t)(halves->accumulator * HALF_ACCUMULATOR)};
    halves->scratchpad ^= 1;
    halves->accumulator ^= stores;
    return rows;
}

static Axis decode_axis(char name, int bit)
{
    Axis axis = {field(settings[0].rs2, bit, 16), field(settings[0].rs1, bit, 16)};
    if (axis.blocks < 1 || axis.pad >= DIM)
        gemmini_fault("%c has %d blocks and a pad of %d, which leaves a block empty", name, axis.blocks, axis.pad);
    return axis;
}

/* `index` counts A, B, D, C. */
static Matrix decode_matrix(int index, Axis rows, Axis cols, bool transposed, bool wide, uint32_t local)
{
    int addresses = GEMMINI_LOOP_ADDRESSES_AB - GEMMINI_LOOP_BOUNDS + index / 2;
    int strides = GEMMINI_LOOP_STRIDES_AB - GEMMINI_LOOP_BOUNDS + index / 2;
    return (Matrix){.address = index % 2 ? settings[addresses].rs2 : settings[addresses].rs1,
                    .stride = index % 2 ? settings[strides].rs2 : settings[strides].rs1,
                    .down = transposed ? cols : rows,
                    .across = transposed ? rows : cols,
                    .transposed = transposed,
                    .wide = wide,
                    .local = local};
}

static Loop decode_loop(uint64_t rs1, uint64_t rs2)
{
    static Halves halves;
    gemmini_take_loop_settings(GEMMINI_LOOP_BOUNDS, SETTING_COUNT);
    if (field(rs1, 8, 3) > RELU || field(rs2, 2, 1))
        gemmini_fault("normalisations and is_resadd are not simulated");
    Axis i = decode_axis('I', 0), j = decode_axis('J', 16), k = decode_axis('K', 32);
    gemmini_check_loop_fits((double)k.blocks * (i.blocks + j.blocks) * DIM, (double)i.blocks * j.blocks * DIM);

    LoopRows rows = gemmini_place_loop(&halves, rs1, all_settings[GEMMINI_LOOP_ADDRESSES_DC].rs2 != 0);
    uint32_t b_row = rows.b_end - (uint32_t)(k.blocks * j.blocks * DIM), sums = rows.sums;
    bool full_c = field(rs1, 1, 1);
    return (Loop){.i = i,
                  .j = j,
                  .k = k,
                  .a = decode_matrix(0, i, k, field(rs2, 0, 1), false, rows.a),
                  .b = decode_matrix(1, k, j, field(rs2, 1, 1), false, b_row),
                  .d = decode_matrix(2, i, j, false, !field(rs1, 2, 1), sums),
                  .c = decode_matrix(3, i, j, false, full_c, sums | (full_c ? LOCAL_FULL_WIDTH : 0)),
                  .accumulate = field(rs1, 0, 1)};
}

static uint64_t element_bytes(const Matrix *matrix)
{
    return matrix->wide ? sizeof(acc_t) : sizeof(elem_t);
}

/* The loop steps between blocks by its own strides, and within them by the configured ones. */
static void check_stride(char name, const Matrix *matrix, uint64_t configured_bytes)
{
    uint64_t bytes = matrix->stride * element_bytes(matrix);
    if (bytes != configured_bytes)
        gemmini_fault("%c's rows are %" PRIu64 " bytes apart, but its configuration says %" PRIu64, name, bytes,
                      configured_bytes);
}

static void check_configuration(const Loop *loop)
{
    const ExecuteConfig *execute = &gemmini_machine.execute;
    if (!execute->set || !execute->weight_stationary || execute->a_stride != 1 || execute->c_stride != 1 ||
        execute->transpose_a != loop->a.transposed || execute->transpose_b != loop->b.transposed)
        gemmini_fault("it needs a config_ex for weight-stationary, with strides of 1 and the loop's transposes");
    const Matrix *inputs[] = {&loop->a, &loop->b, &loop->d};
    for (int slot = 0; slot < 3; slot++) {
        const LoadConfig *load = &gemmini_machine.load[slot];
        if (!inputs[slot]->address)
            continue;
        if (!load->set || load->block_stride != DIM || (inputs[slot] == &loop->d && load->shrunk == loop->d.wide))
            gemmini_fault("%c needs a config_ld of slot %d, with a block stride of DIM and the loop's element type",
                          "ABD"[slot], slot);
        check_stride("ABD"[slot], inputs[slot], load -> stride_bytes);
    }
    if (loop->c.address) {
        if (!gemmini_machine.store.set || gemmini_machine.store.pool_stride)
            gemmini_fault("C needs a config_st, without pooling");
        check_stride('C', &loop->c, gemmini_machine.store.stride_bytes);
    }
}

/* The elements in `count` blocks from `first`, or in those of them that exist. */
static int extent(Axis axis, int first, int count)
{
    return smaller(count * DIM, (axis.blocks - first) * DIM - axis.pad);
}

static uint32_t local_block(const Matrix *matrix, int down, int across)
{
    return matrix->local + (uint32_t)((down * matrix->across.blocks + across) * DIM);
}

static uint64_t memory_block(const Matrix *matrix, int down, int across)
{
    return matrix->address + ((uint64_t)down * matrix->stride + (uint64_t)across) * DIM * element_bytes(matrix);
}

static uint64_t moved_tile(const Matrix *matrix, int down, int across, int blocks)
{
    return GEMMINI_TILE(local_block(matrix, down, across), extent(matrix->across, across, blocks),
                        extent(matrix->down, down, 1));
}

static void load_bias(const Matrix *d)
{
    int blocks = d->wide ? WIDEST_FULL_MOVE_BLOCKS : WIDEST_MOVE_BLOCKS;
    gemmini_time_stream(STREAM_BIAS);
    for (int j = 0; d->address && j < d->across.blocks; j += blocks)
        for (int i = 0; i < d->down.blocks; i++)
            gemmini_run_mvin(2, memory_block(d, i, j), moved_tile(d, i, j, blocks));
}

static bool k_is_across(const Loop *loop, const Matrix *matrix)
{
    return (matrix == &loop->a) != matrix->transposed;
}

static bool is_loaded(const Loop *loop, const Matrix *matrix, int other, int k)
{
    int next_ks = k_is_across(loop, matrix) ? WIDEST_MOVE_BLOCKS : 1;
    return !matrix->address || k < matrix->next_k || (k < matrix->next_k + next_ks && other < matrix->next_other);
}

/* B goes first, and then whichever is behind in k. */
static void load_next(Loop *loop)
{
    const Matrix *a = &loop->a, *b = &loop->b;
    bool a_is_done = !a->address || a->next_k >= loop->k.blocks, b_is_done = !b->address || b->next_k >= loop->k.blocks;
    int slot = a_is_done || (!b_is_done && (a->next_k > b->next_k || (!b->next_k && !b->next_other)));
    Matrix *matrix = slot ? &loop->b : &loop->a;
    bool k_across = k_is_across(loop, matrix);
    int down = k_across ? matrix->next_other : matrix->next_k, across = k_across ? matrix->next_k : matrix->next_other;
    gemmini_time_stream(STREAM_WEIGHTS);
    gemmini_run_mvin(slot, memory_block(matrix, down, across), moved_tile(matrix, down, across, WIDEST_MOVE_BLOCKS));
    matrix->next_other += k_across ? 1 : WIDEST_MOVE_BLOCKS;
    if (matrix->next_other >= (slot ? loop->j : loop->i).blocks) {
        matrix->next_other = 0;
        matrix->next_k += k_across ? WIDEST_MOVE_BLOCKS : 1;
    }
}

/* Stores the group of blocks that ends at this one, if one does. */
static void store_group(const Matrix *matrix, int i, int j)
{
    int blocks = matrix->wide ? 1 : WIDEST_MOVE_BLOCKS, first = j - j % blocks;
    gemmini_time_stream(STREAM_STORE);
    if (matrix->address && j == smaller(first + blocks, matrix->across.blocks) - 1)
        gemmini_run_mvout(memory_block(matrix, i, first), moved_tile(matrix, i, first, blocks));
}

static void multiply_blocks(const Loop *loop, int i, int j, int k)
{
    int rows = extent(loop->i, i, 1), cols = extent(loop->j, j, 1), depth = extent(loop->k, k, 1);
    uint32_t a = loop->a.transposed ? local_block(&loop->a, k, i) : local_block(&loop->a, i, k);
    uint32_t b = loop->b.transposed ? local_block(&loop->b, j, k) : local_block(&loop->b, k, j);
    uint32_t c = local_block(&loop->d, i, j) | (loop->accumulate || k > 0 ? LOCAL_ADD : 0);
    gemmini_time_stream(STREAM_EXECUTE);
    gemmini_run_preload(GEMMINI_TILE(i == 0 ? b : GARBAGE_ADDR, cols, depth), GEMMINI_TILE(c, cols, rows));
    gemmini_run_compute(i == 0, GEMMINI_TILE(a, depth, rows), GEMMINI_TILE(GARBAGE_ADDR, DIM, DIM));
}

void gemmini_run_loop(uint64_t rs1, uint64_t rs2)
{
    Loop loop = decode_loop(rs1, rs2);
    check_configuration(&loop);
    load_bias(&loop.d);
    for (int k = 0; k < loop.k.blocks; k++) {
        for (int j = 0; j < loop.j.blocks; j++) {
            for (int i = 0; i < loop.i.blocks; i++) {
                while (!is_loaded(&loop, &loop.a, i, k) || !is_loaded(&loop, &loop.b, j, k))
                    load_next(&loop);
                multiply_blocks(&loop, i, j, k);
                if (k == loop.k.blocks - 1)
                    store_group(&loop.c, i, j);
            }
        }
    }
    gemmini_time_loop(false);
}
