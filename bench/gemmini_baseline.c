/* `gemmini_baseline I J K` multiplies int8 matrices on the Gemmini simulator, with an int8 result, in the
 * tiles that Gemmini's own `tiled_matmul_auto` chooses; and prints the simulator's counters as JSON. */
#include "include/gemmini.h"
#include "simulator.h"

enum { SCRATCHPAD_BLOCKS = BANK_NUM * BANK_ROWS / 2 / DIM, ACCUMULATOR_BLOCKS = ACC_ROWS / 2 / DIM };

typedef struct Axis {
    int size, blocks, tile;
} Axis;

/* One tile's share of an axis. */
typedef struct Part {
    size_t start;
    int blocks, pad;
} Part;

static int smaller(int a, int b)
{
    return a < b ? a : b;
}

static int tile_count(Axis axis)
{
    return (axis.blocks + axis.tile - 1) / axis.tile;
}

static Part part_of(Axis axis, int tile)
{
    int first = tile * axis.tile, pad = tile == tile_count(axis) - 1 ? axis.blocks * DIM - axis.size : 0;
    return (Part){(size_t)first * DIM, smaller(axis.tile, axis.blocks - first), pad};
}

/* A square that fits the accumulator, then greedy growth along J, I and K in turn. */
static void choose_tiles(Axis *i, Axis *j, Axis *k)
{
    int side = 1;
    while ((side + 1) * (side + 1) <= ACCUMULATOR_BLOCKS)
        side++;
    i->tile = smaller(side, i->blocks);
    j->tile = smaller(side, j->blocks);
    k->tile = smaller(SCRATCHPAD_BLOCKS / 2 / side, k->blocks);
    Axis *turns[] = {j, i, k};
    for (int turn = 0, refusals = 0; refusals < 3; turn = (turn + 1) % 3) {
        Axis *axis = turns[turn];
        axis->tile++;
        bool fits = axis->tile <= axis->blocks && (i->tile + j->tile) * k->tile <= SCRATCHPAD_BLOCKS &&
                    i->tile * j->tile <= ACCUMULATOR_BLOCKS;
        axis->tile -= !fits;
        refusals = fits ? 0 : refusals + 1;
    }
}

static void multiply(Axis i, Axis j, Axis k, const elem_t *a, const elem_t *b, elem_t *c)
{
    gemmini_config_ex(WEIGHT_STATIONARY, 0, 0);
    gemmini_config_st(j.size);
    gemmini_extended3_config_ld(k.size, MVIN_SCALE_IDENTITY, 0, 0);
    gemmini_extended3_config_ld(j.size, MVIN_SCALE_IDENTITY, 0, 1);
    gemmini_extended3_config_ld(0, MVIN_SCALE_IDENTITY, 0, 2);

    /* A matrix of at most two tiles keeps one in each half of the scratchpad. */
    bool a_stays = tile_count(i) * tile_count(k) <= 2, b_stays = tile_count(j) * tile_count(k) <= 2;
    for (int ti = 0; ti < tile_count(i); ti++) {
        for (int tj = 0; tj < tile_count(j); tj++) {
            for (int tk = 0; tk < tile_count(k); tk++) {
                Part rows = part_of(i, ti), cols = part_of(j, tj), depth = part_of(k, tk);
                const elem_t *a_tile = a_stays && tj > 0 ? NULL : a + rows.start * k.size + depth.start;
                const elem_t *b_tile = b_stays && ti > 0 ? NULL : b + depth.start * j.size + cols.start;
                elem_t *c_tile = tk == tile_count(k) - 1 ? c + rows.start * j.size + cols.start : NULL;
                gemmini_loop_ws(rows.blocks, cols.blocks, depth.blocks, rows.pad, cols.pad, depth.pad, a_tile, b_tile,
                                NULL, c_tile, k.size, j.size, 0, j.size, 0, 0, 0, 0, tk > 0, NO_ACTIVATION,
                                a_stays ? 1 + ti + tk : 0, b_stays ? 1 + tj + tk : 0, 0);
            }
        }
    }
    gemmini_fence();
}

static Axis axis_of(const char *text)
{
    int size = atoi(text);
    return (Axis){size, (size + DIM - 1) / DIM, 0};
}

/* Zeros, aligned as the library's own programs align theirs or better. */
static elem_t *matrix(Axis rows, Axis cols)
{
    size_t bytes = ((size_t)rows.size * (size_t)cols.size + MAX_BYTES - 1) / MAX_BYTES * MAX_BYTES;
    elem_t *elements = aligned_alloc(MAX_BYTES, bytes);
    if (!elements)
        exit(1);
    return memset(elements, 0, bytes);
}

int main(int count, char **arguments)
{
    if (count != 4)
        return 2;
    Axis i = axis_of(arguments[1]), j = axis_of(arguments[2]), k = axis_of(arguments[3]);
    elem_t *a = matrix(i, k), *b = matrix(k, j), *c = matrix(i, j);
    choose_tiles(&i, &j, &k);
    multiply(i, j, k, a, b, c);

    printf("{\"tile\": [%d, %d, %d]", i.tile, j.tile, k.tile);
    for (const TenonCounter *counter = tenon_simulator_counters(); counter->name; counter++)
        printf(", \"%s\": %llu", counter->name, (unsigned long long)counter->value);
    puts("}");
    free(a);
    free(b);
    free(c);
    return 0;
}
