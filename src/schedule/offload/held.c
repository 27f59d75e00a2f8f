/* Where tiles lie in the device's memories. A matrix's buffer there has a set of tiles for each copy, and a set is rows
 * of one block's width. */
#include "schedule/offload/offload.h"

#include "ir/linear.h"

enum { OUTER_BLOCK, MEMBER, INNER_BLOCK, OUTER_ELEMENT, HELD_AXES };

static const int held_orders[][HELD_AXES] = {
    [LAYOUT_BLOCKS] = {OUTER_BLOCK, MEMBER, INNER_BLOCK, OUTER_ELEMENT},
    [LAYOUT_FULL_BLOCKS] = {OUTER_BLOCK, MEMBER, INNER_BLOCK, OUTER_ELEMENT},
    [LAYOUT_ROWS] = {OUTER_BLOCK, MEMBER, OUTER_ELEMENT, INNER_BLOCK},
    [LAYOUT_STRIPS] = {MEMBER, INNER_BLOCK, OUTER_BLOCK, OUTER_ELEMENT},
};

/* Gives the rows that a step along each axis takes, and returns those of a tile. */
static int64_t held_strides(const Offload *offload, const Cut *cuts, Role role, int64_t strides[HELD_AXES])
{
    const Matrix *matrix = &offload->matrices[role];
    const Side *outer = &offload->sides[matrix->outer];
    int64_t extents[] = {cuts[matrix->outer].blocks, matrix->is_shared ? 1 : cuts[BATCH].blocks,
                         cuts[matrix->inner].blocks,
                         matrix->layout == LAYOUT_FULL_BLOCKS ? outer->largest_block : outer->block};
    int64_t rows = 1;
    for (int i = HELD_AXES - 1; i >= 0; i--) {
        int axis = held_orders[matrix->layout][i];
        strides[axis] = rows;
        rows *= extents[axis];
    }
    return rows;
}

static int64_t row_bytes(const Offload *offload, Role role)
{
    const Matrix *matrix = &offload->matrices[role];
    return offload->sides[matrix->inner].block * type_bytes(matrix->operand->type);
}

static Slots count_slots(const Cut *cuts, const Tiling *tiling, Role role)
{
    int64_t deep = cuts[DEPTH].tiles, rows = cuts[ROWS].tiles, columns = cuts[COLUMNS].tiles * cuts[BATCH].tiles;
    int64_t copies = tiling->copies, results = int64_min(copies, int64_min(rows, copies) * int64_min(columns, copies));
    if (role == DATA && tiling->panel > 1)
        return (Slots){int64_min(copies, rows * ceil_div(columns, tiling->panel)), .tiles = deep};
    if (role == WEIGHTS && tiling->keeps_weights) /* several tiles are replaced one by one, and so overlap anyway */
        return (Slots){deep * tiling->panel > 1 ? 1 : int64_min(copies, columns), .tiles = deep * tiling->panel};
    return (Slots){role == RESULTS ? results : int64_min(copies, results * deep), .tiles = 1};
}

static const Memory *memory_of(const Offload *offload, Role role)
{
    return device_memory(offload->product->device, offload->matrices[role].operand->memory);
}

/* With each matrix starting at a multiple of `unit`. */
static int64_t bytes_in(const Offload *offload, const Cut *cuts, const Slots *slots, const Memory *memory, int64_t unit)
{
    int64_t total = 0;
    for (Role role = DATA; role < ROLE_COUNT; role++)
        total += memory_of(offload, role) == memory ? round_up(slots[role].copies * slots[role].set_bytes, unit) : 0;
    int64_t vector = cuts[BATCH].blocks * cuts[COLUMNS].blocks *
                     offload->sides[offload->matrices[RESULTS].outer].block * row_bytes(offload, RESULTS);
    return total + (memory_of(offload, RESULTS) == memory ? offload->column_vectors * round_up(vector, unit) : 0);
}

/* Between versions, loads add to the sums while the next tile is multiplied. Banks may share their adders, as Gemmini's
 * do, and take turns with them only within one bank. */
static bool needs_one_bank(const Offload *offload, const Memory *memory)
{
    return memory == memory_of(offload, RESULTS) && memory->banks > 1 && offload->exit == EXIT_FINISHED &&
           offload->versions;
}

const Memory *offload_slots(const Offload *offload, const Cut *cuts, const Tiling *tiling, Slots slots[ROLE_COUNT],
                            int64_t *bytes)
{
    for (Role role = DATA; role < ROLE_COUNT; role++) {
        int64_t strides[HELD_AXES];
        slots[role] = count_slots(cuts, tiling, role);
        slots[role].set_bytes =
            slots[role].tiles * held_strides(offload, cuts, role, strides) * row_bytes(offload, role);
    }
    for (Role role = DATA; role < ROLE_COUNT; role++) {
        const Memory *memory = memory_of(offload, role);
        *bytes = bytes_in(offload, cuts, slots, memory, memory->alignment_bytes);
        int64_t bank = memory->bytes / int64_max(memory->banks, 1), packed = slots[role].set_bytes;
        if (*bytes > (needs_one_bank(offload, memory) ? bank : memory->bytes))
            return memory;
        if (memory->banks < 2 || needs_one_bank(offload, memory) || bank % row_bytes(offload, role))
            continue;
        slots[role].set_bytes = slots[role].copies > 1 ? round_up(packed, bank) : packed;
        slots[role].has_own_banks = bytes_in(offload, cuts, slots, memory, bank) <= memory->bytes;
        slots[role].set_bytes = slots[role].has_own_banks ? slots[role].set_bytes : packed;
    }
    return NULL;
}

const Buffer *held_buffer(const TileWriter *writer, Role role, const char *name)
{
    const Offload *offload = writer->offload;
    const Matrix *matrix = &offload->matrices[role];
    int64_t shape[] = {writer->slots[role].copies, writer->slots[role].set_bytes / row_bytes(offload, role),
                       offload->sides[matrix->inner].block};
    return buffer_sized(offload->cx, name, matrix->operand->type, COUNT_OF(shape), shape, matrix->operand->memory);
}

const Expr *held_element(const TileWriter *writer, Role role, const Expr *const *at)
{
    const Offload *offload = writer->offload;
    Context *cx = offload->cx;
    const Matrix *matrix = &offload->matrices[role];
    int64_t outer = offload->sides[matrix->outer].block, inner = offload->sides[matrix->inner].block,
            strides[HELD_AXES];
    const Expr *row = expr_with(cx, OP_MUL, writer->places[role], held_strides(offload, writer->cuts, role, strides));
    bool is_strip = matrix->layout == LAYOUT_STRIPS;
    const Expr *zero = expr_index(cx, 0);
    const Expr *indices[] = {is_strip ? zero : expr_with(cx, OP_DIV, at[matrix->outer], outer),
                             matrix->is_shared ? zero : at[BATCH], expr_with(cx, OP_DIV, at[matrix->inner], inner),
                             is_strip ? at[matrix->outer] : expr_with(cx, OP_MOD, at[matrix->outer], outer)};
    for (int axis = 0; axis < HELD_AXES; axis++)
        row = expr_add(cx, row, expr_with(cx, OP_MUL, indices[axis], strides[axis]));
    return expr_load(cx, writer->held[role],
                     (const Expr *[]){writer->sets[role], row, expr_with(cx, OP_MOD, at[matrix->inner], inner)});
}
