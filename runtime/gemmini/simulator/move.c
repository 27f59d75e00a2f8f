/* mvin and mvout. */
#include "machine.h"

#include <math.h>

static int block_count(Tile tile)
{
    return (tile.cols + DIM - 1) / DIM;
}

static Footprint blocks_of(Tile tile, int block_stride, bool written)
{
    Footprint footprint = {0};
    for (int block = 0; block < block_count(tile); block++)
        gemmini_add_rows(&footprint, tile,
                         (Rows){.written = written, .first = block * block_stride, .count = tile.rows, .step = 1});
    return footprint;
}

static Tile decode_moved_tile(uint64_t operand)
{
    Tile tile = gemmini_decode_tile(operand);
    if (tile.garbage)
        gemmini_fault("the local address is GARBAGE_ADDR");
    return tile;
}

/* In float32, with ties to even. */
static elem_t scale_to_int8(int32_t value, float scale)
{
    float product = (float)value * scale;
    if (product <= INT8_MIN || product >= INT8_MAX)
        return product < 0 ? INT8_MIN : INT8_MAX;
    int whole = (int)product;
    float rest = fabsf(product - (float)whole);
    if (rest > 0.5f || (rest == 0.5f && whole % 2))
        whole += product < 0 ? -1 : 1;
    return (elem_t)whole;
}

/* One row of memory, as it arrives. */
typedef union MovedRow {
    elem_t narrow[WIDEST_MOVE_BLOCKS * DIM];
    acc_t wide[WIDEST_FULL_MOVE_BLOCKS * DIM];
} MovedRow;

static void place_row(Tile tile, int row, int block_stride, const MovedRow *data, bool wide)
{
    for (int col = 0; col < tile.cols; col += DIM, row += block_stride) {
        int lanes = smaller(DIM, tile.cols - col);
        if (!tile.in_accumulator) {
            memcpy(gemmini_machine.scratchpad[row], data->narrow + col, (size_t)lanes);
            continue;
        }
        acc_t *sums = gemmini_machine.accumulator[row];
        for (int lane = 0; lane < lanes; lane++) {
            acc_t value = wide ? data->wide[col + lane] : data->narrow[col + lane];
            sums[lane] = (acc_t)((uint32_t)value + (tile.add ? (uint32_t)sums[lane] : 0));
        }
    }
}

/* A pixel also goes to the rows before its own, each time further along, so that a row holds several in a line. */
static void repeat_pixel(int row, int cols, int repeats, const MovedRow *data)
{
    int lowest = row < SCRATCHPAD_ROWS / 2 ? 0 : SCRATCHPAD_ROWS / 2;
    for (int back = 1; back < repeats && row - back >= lowest; back++)
        memcpy(gemmini_machine.scratchpad[row - back] + back * cols, data->narrow, (size_t)cols);
}

static Work move_of(Unit unit, Tile tile, int block_stride, uint64_t address, uint64_t stride, int row_bytes)
{
    return (Work){.kind = WORK_MOVE,
                  .unit = unit,
                  .spans = {span_of(tile, (block_count(tile) - 1) * block_stride + tile.rows, unit == UNIT_LOAD)},
                  .address = address,
                  .stride = stride,
                  .rows = tile.rows,
                  .row_bytes = row_bytes,
                  .blocks = block_count(tile)};
}

/* With a stride of 0, one row is read, and written many times. */
static void time_mvin(const LoadConfig *config, Tile tile, uint64_t address, int row_bytes, bool wide)
{
    Work work = move_of(UNIT_LOAD, tile, config->block_stride, address, config->stride_bytes, row_bytes);
    work.add = tile.add;
    work.wide = wide;
    work.scaled = !wide && config->scale != 1;
    work.repeats = config->pixel_repeats;
    if (address && !config->stride_bytes) {
        work.repeats *= work.rows;
        work.rows = 1;
    }
    gemmini_time_work(&work);
}

void gemmini_run_mvin(int slot, uint64_t address, uint64_t operand)
{
    const LoadConfig *config = &gemmini_machine.load[slot];
    if (!config->set)
        gemmini_fault("no config_ld has set slot %d", slot);
    Tile tile = decode_moved_tile(operand);
    bool wide = tile.in_accumulator && !config->shrunk;
    bool scaled = !wide && config->scale != 1;
    gemmini_check_size("the tile", tile, DIM * (wide ? WIDEST_FULL_MOVE_BLOCKS : WIDEST_MOVE_BLOCKS));
    if (tile.cols > DIM && config->block_stride < tile.rows)
        gemmini_fault("blocks of %d rows overlap at a block stride of %d", tile.rows, config->block_stride);
    if (config->pixel_repeats > 1 && (tile.in_accumulator || config->pixel_repeats * tile.cols > DIM))
        gemmini_fault("%d pixels of %d columns are no row of the scratchpad", config->pixel_repeats, tile.cols);

    int row_bytes = address ? tile.cols * (int)(wide ? sizeof(acc_t) : sizeof(elem_t)) : 0;
    Footprint footprint = blocks_of(tile, config->block_stride, true);
    if (!gemmini_machine.loads_in_order)
        gemmini_check_earlier_loads(&footprint);
    gemmini_check_adding(UNIT_LOAD, tile, tile.row + (block_count(tile) - 1) * config->block_stride + tile.rows - 1);
    uint64_t load = gemmini_order(UNIT_LOAD, &footprint);
    time_mvin(config, tile, address, row_bytes, wide);
    gemmini_counters[tile.in_accumulator ? COUNT_ACCUMULATOR_LOAD_BYTES : COUNT_SCRATCHPAD_LOAD_BYTES].value +=
        (uint64_t)(tile.rows * row_bytes);

    MovedRow data = {0};
    for (int row = 0; row < tile.rows; row++) {
        gemmini_memory_read(&data, address + (uint64_t)row * config->stride_bytes, row_bytes, load);
        for (int col = 0; scaled && col < tile.cols; col++)
            data.narrow[col] = scale_to_int8(data.narrow[col], config->scale);
        place_row(tile, tile.row + row, config->block_stride, &data, wide);
        repeat_pixel(tile.row + row, tile.cols, config->pixel_repeats, &data);
    }
}

static elem_t narrow_value(Tile tile, int row, int lane)
{
    if (!tile.in_accumulator)
        return gemmini_machine.scratchpad[tile.row + row][lane];
    acc_t sum = gemmini_machine.accumulator[tile.row + row][lane];
    return scale_to_int8(gemmini_machine.store.relu && sum < 0 ? 0 : sum, gemmini_machine.store.scale);
}

static elem_t pooled_value(Tile tile, int pooled_y, int pooled_x, int lane)
{
    const StoreConfig *config = &gemmini_machine.store;
    elem_t largest = INT8_MIN;
    for (int tap = 0; tap < config->pool_size * config->pool_size; tap++) {
        int y = pooled_y * config->pool_stride + tap / config->pool_size - config->top_pad;
        int x = pooled_x * config->pool_stride + tap % config->pool_size - config->left_pad;
        bool inside = y >= 0 && y < config->image_rows && x >= 0 && x < config->image_cols;
        elem_t value = inside ? narrow_value(tile, y * config->image_cols + x, lane) : 0;
        largest = value > largest ? value : largest;
    }
    return largest;
}

/* The tile's rows come from the configuration, a pixel to a row. */
static void move_out_pooled(uint64_t address, Tile tile)
{
    const StoreConfig *config = &gemmini_machine.store;
    int pixels = config->pooled_rows * config->pooled_cols;
    if (tile.full_width)
        gemmini_fault("int32 sums cannot be pooled");
    if (!pixels || !config->pool_size || !config->image_rows || !config->image_cols)
        gemmini_fault("config_st turns pooling on with a size of 0");
    tile.rows = 1;
    gemmini_check_size("the pooled tile", tile, DIM);
    tile.rows = config->image_rows * config->image_cols;

    Footprint footprint = blocks_of(tile, DIM, false);
    gemmini_check_pooled_rows(tile);
    uint64_t after_load = gemmini_order(UNIT_STORE, &footprint);
    Work work = move_of(UNIT_STORE, tile, DIM, address, config->stride_bytes, tile.cols);
    work.rows = pixels;
    work.blocks = config->pool_size * config->pool_size;
    if (tile.in_accumulator) /* the station does not work out the image's size, and takes the rest of its bank */
        work.spans[0].rows = ACC_ROWS / 2 - tile.row % (ACC_ROWS / 2);
    gemmini_time_work(&work);
    gemmini_counters[COUNT_STORE_BYTES].value += (uint64_t)(pixels * tile.cols);
    for (int pixel = 0; pixel < pixels; pixel++) {
        int y = pixel / config->pooled_cols, x = pixel % config->pooled_cols;
        elem_t values[DIM];
        for (int lane = 0; lane < tile.cols; lane++)
            values[lane] = pooled_value(tile, y, x, lane);
        gemmini_memory_write(address + (uint64_t)(y * config->pooled_width + x) * config->stride_bytes, values,
                             tile.cols, after_load);
    }
}

static void move_out(uint64_t address, Tile tile)
{
    gemmini_check_size("the tile", tile, tile.full_width ? DIM : DIM * WIDEST_MOVE_BLOCKS);
    int row_bytes = tile.cols * (int)(tile.full_width ? sizeof(acc_t) : sizeof(elem_t));
    Footprint footprint = blocks_of(tile, DIM, false);
    uint64_t after_load = gemmini_order(UNIT_STORE, &footprint);
    Work work = move_of(UNIT_STORE, tile, DIM, address, gemmini_machine.store.stride_bytes, row_bytes);
    gemmini_time_work(&work);
    gemmini_counters[COUNT_STORE_BYTES].value += (uint64_t)(tile.rows * row_bytes);
    for (int row = 0; row < tile.rows; row++) {
        MovedRow data;
        if (tile.full_width)
            memcpy(data.wide, gemmini_machine.accumulator[tile.row + row], (size_t)row_bytes);
        for (int col = 0; !tile.full_width && col < tile.cols; col++)
            data.narrow[col] = narrow_value(tile, row + col / DIM * DIM, col % DIM);
        gemmini_memory_write(address + (uint64_t)row * gemmini_machine.store.stride_bytes, &data, row_bytes,
                             after_load);
    }
}

void gemmini_run_mvout(uint64_t address, uint64_t operand)
{
    if (!gemmini_machine.store.set)
        gemmini_fault("there has been no config_st");
    if (!address)
        gemmini_fault("the memory address is NULL");
    Tile tile = decode_moved_tile(operand);
#ifndef ACC_READ_FULL_WIDTH
    if (tile.full_width)
        gemmini_fault("this design cannot move int32 sums out: it lacks ACC_READ_FULL_WIDTH");
#endif
#ifndef ACC_READ_SMALL_WIDTH
    if (tile.in_accumulator && !tile.full_width)
        gemmini_fault("this design cannot move scaled sums out: it lacks ACC_READ_SMALL_WIDTH");
#endif
    if (gemmini_machine.store.pool_stride)
        move_out_pooled(address, tile);
    else
        move_out(address, tile);
}
