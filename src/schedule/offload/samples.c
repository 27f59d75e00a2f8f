/* What the device can do for a tile, and at what cost, is found by selecting instructions for a typical one. That is
 * slow, and most layers of a model ask the same, so the context keeps the answers. */
#include "schedule/offload/offload.h"

#include "base/text.h"
#include "ir/walk.h"

enum { TYPICAL_TILES = 4 };

/* All that selection can tell of an epilogue: its operations, its integers, and which parts vary. */
static void describe_epilogue(Text *key, const Offload *offload, const Expr *expr)
{
    if (expr == offload->sum || !expr_contains(expr, offload->sum)) {
        bool is_number = expr->kind == EXPR_CONST && !type_is_float(expr->type);
        text_printf(key, " %d%c%d%d%d:%lld", expr->type, expr == offload->sum ? 's' : 'v', expr->kind == EXPR_CONST,
                    !!expr_find(expr, EXPR_VAR), offload->versions && expr_contains(expr, offload->versions->loop.var),
                    is_number ? (long long)expr->value.integer : 0);
        return;
    }
    text_printf(key, " (%d %d %d", expr->kind, expr->type, expr->op);
    for (int i = 0; i < expr->count; i++)
        describe_epilogue(key, offload, expr->args[i]);
    text_add(key, ")");
}

static const char *key_of(const Offload *offload, const int64_t *blocks, bool is_alone, TilePart part)
{
    Text key = {.cx = offload->cx};
    text_printf(&key, "%p %p %d %d %d", (const void *)offload->instrs.items, (const void *)offload->product,
                offload->instrs.count, is_alone, part);
    for (int i = 0; i < BATCH; i++) {
        const Matrix *matrix = &offload->matrices[i];
        bool counts = part == PART_PRODUCTS || i == (int)part;
        text_printf(&key, " %lld %lld %p %d %d", (long long)blocks[i], (long long)offload->sides[i].block,
                    (const void *)matrix->operand, counts ? matrix->layout : 0, i == (int)part && matrix->in_blocks);
    }
    if (part == PART_RESULTS)
        text_printf(&key, " %d %d", offload->exit, offload_planes(offload));
    if (part == PART_RESULTS && offload->exit == EXIT_FINISHED)
        describe_epilogue(&key, offload, offload->epilogue);
    return text_string(&key);
}

static Sample take_sample(const Offload *offload, const int64_t *blocks, bool is_alone, TilePart part)
{
    Context *cx = offload->cx;
    Offload plain = *offload;
    plain.is_diagonal = false;
    for (Role role = DATA; role < ROLE_COUNT; role++)
        plain.matrices[role].in_place = false;
    for (Direction direction = ROWS; direction < DIRECTION_COUNT; direction++) {
        Side *side = &plain.sides[direction];
        side->extent = direction == BATCH ? 1 : blocks[direction] * side->block * (is_alone ? 1 : TYPICAL_TILES);
        side->runs = (__typeof__(side->runs)){0};
        vec_push(cx, &side->runs, (Run){side->loops, side->extent});
    }
    TileWriter writer =
        tile_writer(&plain, "", (Tiling){{blocks[ROWS], blocks[COLUMNS], blocks[DEPTH]}, 1, .copies = 1});
    TileCode code = cx->failed ? (TileCode){0} : tile_code_part(&writer, part);
    const Stmt *calls = part == PART_PRODUCTS ? code.multiply : part == PART_RESULTS ? code.finish : code.loads[part];
    if (!calls || cx->failed)
        return (Sample){.can_begin = true};
    return (Sample){part != PART_RESULTS || code.begin, true,
                    work_of(cx, code.begin ? stmt_then(cx, code.begin, calls) : calls), work_of(cx, code.load_vectors),
                    writer.vectors.count};
}

Sample tile_sample(const Offload *offload, const int64_t *blocks, bool is_alone, TilePart part)
{
    Context *cx = offload->cx;
    if (cx->failed)
        return (Sample){0};
    if (!cx->tile_costs)
        cx->tile_costs = cx_new(cx, Map);
    const char *key = key_of(offload, blocks, is_alone, part);
    const Sample *known = map_get_name(cx->tile_costs, key);
    Sample sample = known ? *known : take_sample(offload, blocks, is_alone, part);
    if (!known && !cx->failed)
        map_put_name(cx, cx->tile_costs, key, cx_copy(cx, &sample, sizeof sample));
    return sample;
}
