/* The tree's second half has each element's position, or -1. Any other node n has the better of 2n and 2n + 1. */
#include "ops/tournament.h"

static const Expr *element_at(Context *cx, const Tournament *tournament, const Expr *position)
{
    const Expr *last = size_expr(cx, size_sub(cx, tournament->length, 1));
    position = FORMULA(cx, "min(max(index(a), 0), b)", position, last);
    return AT(cx, tournament->x, tournament->i, position, tournament->k);
}

static void define_match(Definition *definition, const Tournament *tournament, const Expr *node)
{
    Context *cx = definition->cx;
    const Expr *left = define_let(definition, "left", AT(cx, tournament->tree, FORMULA(cx, "2 * a", node)));
    const Expr *right = define_let(definition, "right", AT(cx, tournament->tree, FORMULA(cx, "2 * a + 1", node)));
    const Expr *first = LET(definition, "first", "min(a, b)", left, right);
    const Expr *second = LET(definition, "second", "max(a, b)", left, right);
    const Expr *values[] = {element_at(cx, tournament, first), element_at(cx, tournament, second)};
    const Expr *wins = FORMULA(cx, type_is_float(values[0]->type) ? "a == a and not (b <= a)" : "b > a",
                               values[tournament->smallest], values[!tournament->smallest]);
    define_store(definition, "match", AT(cx, tournament->tree, node),
                 FORMULA(cx, "if a < 0 or c then b else a", first, second, wins));
}

const Expr *define_tournament(Definition *definition, Tournament *tournament)
{
    Context *cx = definition->cx;
    int64_t leaves = size_largest(tournament->length), nodes = 2 * leaves;
    Type type = leaves <= INT16_MAX ? TYPE_I16 : leaves <= INT32_MAX ? TYPE_I32 : TYPE_I64;
    const Buffer *tree = tournament->tree = define_local(definition, "tree", type, 1, &nodes);
    define_store(definition, NULL, AT(cx, tree, define_index(definition, "n", nodes)), expr_int(cx, type, -1));
    const Expr *j = define_index(definition, "j", tournament->length), *entry = expr_cast(cx, type, j);
    if (tournament->least)
        entry = FORMULA(cx, "if a >= b then c else -1", element_at(cx, tournament, j), tournament->least, entry);
    define_store(definition, "enter", AT(cx, tree, plus_constant(cx, j, leaves)), entry);
    if (leaves > 1) {
        j = define_loop(definition, "n", leaves - 1);
        define_match(definition, tournament, expr_sub(cx, expr_index(cx, leaves - 1), j));
        define_end(definition);
    }
    return AT(cx, tree, expr_index(cx, 1));
}

/* Its matches are played again. Some leaves are a level nearer the root, which is then played twice. */
void define_drop_winner(Definition *definition, const Tournament *tournament)
{
    Context *cx = definition->cx;
    const Buffer *tree = tournament->tree;
    int64_t leaves = size_largest(tournament->length);
    const Expr *winner = expr_cast(cx, tree->type == TYPE_I16 ? TYPE_I32 : TYPE_I64, AT(cx, tree, expr_index(cx, 1)));
    const Expr *node = define_let(definition, "node", plus_constant(cx, winner, leaves));
    define_store(definition, "drop", AT(cx, tree, clamp_between(cx, node, 0, 2 * leaves - 1)),
                 expr_int(cx, tree->type, -1));
    if (leaves == 1)
        return;
    define_loop(definition, "level", 64 - __builtin_clzll((uint64_t)leaves - 1));
    define_store(definition, "climb", node, expr_with(cx, OP_SHR, node, 1));
    define_match(definition, tournament, expr_cast(cx, TYPE_INDEX, clamp_between(cx, node, 1, leaves - 1)));
    define_end(definition);
}
