/* Which loads the hardware is sure to finish before an instruction, however long anything takes. Each unit starts its
 * instructions in order, and waits for the other two where their local rows conflict. Mvins are numbered from 1. */
#include "machine.h"

/* The last mvin that comes before each unit's last use of a row. */
typedef struct RowHistory {
    uint64_t read[UNIT_KINDS], written[UNIT_KINDS];
} RowHistory;

static RowHistory scratchpad_history[SCRATCHPAD_ROWS], accumulator_history[ACC_ROWS];
static uint64_t last_load[UNIT_KINDS], last_fenced_load;
static unsigned banks_added_to[UNIT_KINDS]; /* since the last fence */

void gemmini_add_rows(Footprint *footprint, Tile tile, Rows rows)
{
    rows.in_accumulator = tile.in_accumulator;
    rows.first += tile.row;
    int64_t last = rows.first + (int64_t)(rows.count - 1) * rows.step;
    int there = tile.in_accumulator ? ACC_ROWS : SCRATCHPAD_ROWS;
    if (last >= there)
        gemmini_fault("it uses rows %d to %lld of the %s, which has %d", rows.first, (long long)last,
                      tile.in_accumulator ? "accumulator" : "scratchpad", there);
    footprint->parts[footprint->count++] = rows;
}

static RowHistory *history(const Rows *rows, int index)
{
    return (rows->in_accumulator ? accumulator_history : scratchpad_history) + rows->first + index * rows->step;
}

/* Loads start in order, but memory answers them in any. One has surely landed once another unit has used its row. */
void gemmini_check_earlier_loads(const Footprint *footprint)
{
    for (const Rows *rows = footprint->parts; rows < footprint->parts + footprint->count; rows++) {
        for (int index = 0; index < rows->count; index++) {
            const RowHistory *row = history(rows, index);
            uint64_t used = later(row->read[UNIT_EXECUTE], row->written[UNIT_EXECUTE]);
            if (row->written[UNIT_LOAD] > later(last_fenced_load, later(used, row->read[UNIT_STORE])))
                gemmini_fault("a fence is missing: it writes row %d of the %s, and an earlier mvin may do so later",
                              rows->first + index * rows->step, rows->in_accumulator ? "accumulator" : "scratchpad");
        }
    }
}

uint64_t gemmini_order(Unit unit, const Footprint *footprint)
{
    const Rows *end = footprint->parts + footprint->count;
    uint64_t load = last_load[unit] + (unit == UNIT_LOAD);
    for (const Rows *rows = footprint->parts; rows < end && unit != UNIT_LOAD; rows++) {
        for (int index = 0; index < rows->count; index++) {
            const RowHistory *row = history(rows, index);
            for (Unit other = 0; other < UNIT_KINDS; other++)
                load = later(load, later(row->written[other], rows->written ? row->read[other] : 0));
        }
    }
    for (const Rows *rows = footprint->parts; rows < end; rows++)
        for (int index = 0; index < rows->count; index++)
            (rows->written ? history(rows, index)->written : history(rows, index)->read)[unit] = load;
    return last_load[unit] = load;
}

/* A station works out a pooling mvout's rows as if they were the accumulator's. Of the scratchpad it sees the first. */
void gemmini_check_pooled_rows(Tile tile)
{
    const RowHistory *rows = scratchpad_history + tile.row;
    for (int row = 1; row < tile.rows && !tile.in_accumulator; row++)
        if (rows[row].written[UNIT_LOAD] > last_fenced_load && rows[row].written[UNIT_LOAD] != rows->written[UNIT_LOAD])
            gemmini_fault(
                "a fence is missing: it pools row %d of the scratchpad, and waits only for the mvin of row %d",
                tile.row + row, tile.row);
}

/* The accumulator's two banks share one set of adders, and nothing makes them take turns. */
void gemmini_check_adding(Unit unit, Tile tile, int last_row)
{
    if (!tile.in_accumulator || !tile.add)
        return;
    banks_added_to[unit] |= 1U << tile.row * 2 / ACC_ROWS | 1U << last_row * 2 / ACC_ROWS;
    unsigned loads = banks_added_to[UNIT_LOAD], products = banks_added_to[UNIT_EXECUTE];
    if ((loads & products >> 1) | (products & loads >> 1))
        gemmini_fault("a fence is missing: a mvin and the array may add to different banks of the accumulator at once, "
                      "which spoils both sums");
}

void gemmini_order_fence(void)
{
    memset(banks_added_to, 0, sizeof banks_added_to);
    last_fenced_load = last_load[UNIT_LOAD];
}
