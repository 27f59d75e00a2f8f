/* Runs statements on symbols. Each buffer has a definition, which a loop generalises over its variable: as one more
 * subscript if the variable is in the target, and else as a reduction. */
#include "schedule/reading/formula.h"

#include "ir/reduction.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/matching/operand.h"

enum { LARGEST_VALUE = 2000 };

/* For all values of `bound`, `target` holds `value`. Without a value it marks the start of an iteration: what was
 * there before is left as a load. */
typedef struct Definition {
    const Expr *target, *value;
    ExprList bound;
} Definition;
typedef Vec(Definition) Definitions; /* oldest first */

typedef struct Reader {
    Context *cx;
    Definitions known;
    const Scope *scope;
    Map extents; /* by variable */
    FormulaAxes loops;
    ExprList open;
    BufferList lost; /* each stands for what a loop left in a buffer, where that has no formula */
    const char *why_not;
} Reader;

static const Expr *give_up(Reader *reader, const char *format, const Expr *load)
{
    if (!reader->why_not)
        reader->why_not = cx_format(reader->cx, format, load->buffer->name);
    return load;
}

static const Expr *bound_in(const Definition *definition, const Expr *subscript)
{
    vec_each (var, definition->bound)
        if (expr_contains(subscript, *var))
            return *var;
    return NULL;
}

static bool spans_dimension(Reader *reader, const Definition *definition, int dimension)
{
    Context *cx = reader->cx;
    const Expr *subscript = definition->target->args[dimension];
    return bound_in(definition, subscript) == subscript &&
           map_get(&reader->extents, subscript) ==
               simplify_expr(cx, NULL, definition->target->buffer->shape[dimension]);
}

/* By the first `count` definitions. */
static const Expr *look_up(Reader *reader, int count, const Expr *load)
{
    Context *cx = reader->cx;
    while (count && reader->known.items[count - 1].target->buffer != load->buffer)
        count--;
    if (!count || !reader->known.items[count - 1].value)
        return load;
    const Definition *definition = &reader->known.items[count - 1];
    const Expr *holds = expr_bool(cx, true);
    Substitution at = {0};
    for (int i = 0; i < load->count; i++) {
        const Expr *subscript = definition->target->args[i], *var = bound_in(definition, subscript);
        const Expr *offset = simplify_expr(cx, NULL, expr_sub(cx, subscript, var ? var : load->args[i]));
        if (var ? bound_in(definition, offset) || exprs_find(at.from, var) >= 0 : !expr_is_int(offset, 0))
            return give_up(reader, "%s is read at other subscripts than it is written", load);
        if (!var)
            continue;
        const Expr *position = expr_sub(cx, load->args[i], offset);
        substitution_add(cx, &at, var, position);
        if (!spans_dimension(reader, definition, i))
            holds = expr_and(cx, holds,
                             expr_and(cx, expr_with(cx, OP_GE, position, 0),
                                      expr_binary(cx, OP_LT, position, map_get(&reader->extents, var))));
    }
    const Expr *value = expr_substitute(cx, definition->value, &at);
    return simplify_proves(cx, reader->scope, holds) ? value
                                                     : expr_select(cx, holds, value, look_up(reader, count - 1, load));
}

static const Expr *resolve_load(Context *cx, const Expr *expr, void *state)
{
    (void)cx;
    Reader *reader = state;
    if (expr->kind != EXPR_LOAD || reader->why_not)
        return expr;
    const Expr *value = look_up(reader, reader->known.count, expr);
    return value->size > LARGEST_VALUE ? give_up(reader, "the formula of %s is too long", expr) : value;
}

static const Expr *resolve(Context *cx, const Expr *expr, void *reader)
{
    return expr_rewrite(cx, expr, resolve_load, reader);
}

static bool covers(Reader *reader, const Definition *newer, const Definition *older)
{
    for (int i = 0; i < newer->target->count; i++) {
        const Expr *own = newer->target->args[i], *other = older->target->args[i];
        bool is_alike = bound_in(newer, own) ? bound_in(newer, own) == own && bound_in(older, other) == other &&
                                                   map_get(&reader->extents, own) == map_get(&reader->extents, other)
                                             : own == other;
        for (int j = 0; j < i; j++)
            if (bound_in(newer, own) && expr_contains(newer->target->args[j], own))
                return false;
        if (!is_alike && !spans_dimension(reader, newer, i))
            return false;
    }
    return true;
}

static void define(Reader *reader, Definition definition)
{
    Definitions kept = {0};
    int first = reader->known.count;
    while (first && (reader->known.items[first - 1].value ||
                     reader->known.items[first - 1].target->buffer != definition.target->buffer))
        first--;
    for (int i = 0; i < reader->known.count; i++) {
        const Definition *older = &reader->known.items[i];
        if (i < first || older->target->buffer != definition.target->buffer || !covers(reader, &definition, older))
            vec_push(reader->cx, &kept, *older);
    }
    vec_push(reader->cx, &kept, definition);
    reader->known = kept;
}

static void run(Reader *reader, const Stmt *stmt);

/* The definitions that a loop's body or one side of a branch makes for buffers outside it. */
static Definitions run_block(Reader *reader, const Stmt *block, const Scope *scope, BufferList *written)
{
    Context *cx = reader->cx;
    Reader outside = *reader;
    BufferList used = stmt_buffers(cx, block);
    reader->known.capacity = reader->known.count;
    vec_each (buffer, used) {
        if (!stmt_writes(block, *buffer) || stmt_find_let(block, *buffer))
            continue;
        vec_push(cx, written, *buffer);
        vec_push(cx, &reader->known, (Definition){.target = expr_load(cx, *buffer, (*buffer)->shape)});
    }
    int first = reader->known.count;
    reader->scope = scope;
    run(reader, block);
    Definitions made = {0};
    for (int i = first; i < reader->known.count; i++)
        if (buffers_find(*written, reader->known.items[i].target->buffer) >= 0)
            vec_push(cx, &made, reader->known.items[i]);
    reader->known = outside.known;
    reader->scope = outside.scope;
    return made;
}

typedef struct Earlier {
    Reader *reader;
    BufferList written;
} Earlier;

static const Expr *resolve_earlier(Context *cx, const Expr *expr, void *state)
{
    const Earlier *earlier = state;
    bool is_open = expr->kind == EXPR_LOAD && buffers_find(earlier->written, expr->buffer) >= 0;
    return is_open ? resolve_load(cx, expr, earlier->reader) : expr;
}

/* A block's definitions all start from what was there before it. */
static void define_all(Reader *reader, Definitions made, BufferList written)
{
    Context *cx = reader->cx;
    const Scope *outside = reader->scope;
    vec_each (definition, made) {
        vec_each (var, definition->bound)
            reader->scope =
                scope_enter_loop(cx, reader->scope, stmt_loop(cx, *var, map_get(&reader->extents, *var), stmt_empty()));
        definition->value = expr_rewrite(cx, definition->value, resolve_earlier, &(Earlier){reader, written});
        reader->scope = outside;
    }
    vec_each (definition, made)
        define(reader, *definition);
}

static void run_branch(Reader *reader, const Stmt *stmt)
{
    Context *cx = reader->cx;
    const Expr *condition = resolve(cx, stmt->branch.condition, reader);
    BufferList written = {0};
    Definitions then = run_block(reader, stmt->branch.then, reader->scope, &written);
    Definitions otherwise = run_block(reader, stmt->branch.otherwise, reader->scope, &written), made = {0};
    /* The condition has been resolved already, so it is kept apart until the values have been too. */
    const Expr *taken = expr_load(cx, buffer_new(cx, "taken", TYPE_BOOL, 0, NULL), NULL);
    for (int side = 0; side < 2; side++) {
        Definitions own = side ? otherwise : then;
        Reader other = *reader;
        other.known = side ? then : otherwise;
        vec_each (definition, own) {
            bool is_shared = false;
            vec_each (twin, other.known) {
                if (twin->target->buffer != definition->target->buffer)
                    continue;
                is_shared = true;
                if (!covers(reader, definition, twin) || !covers(reader, twin, definition))
                    give_up(reader, "the sides of a branch write different parts of %s", twin->target);
            }
            const Expr *reduce = expr_find(definition->value, EXPR_REDUCE);
            vec_each (var, reader->open)
                if (reduce && reduction_runs_over(reduce, *var))
                    give_up(reader, "the reduction into %s has a guard, as a split with a tail leaves",
                            definition->target);
            if (side && is_shared)
                continue;
            const Expr *values[] = {definition->value, look_up(&other, other.known.count, definition->target)};
            vec_push(cx, &made, *definition);
            vec_last(made).value = expr_select(cx, taken, values[side], values[!side]);
        }
        reader->why_not = reader->why_not ? reader->why_not : other.why_not;
    }
    define_all(reader, made, written);
    vec_each (definition, reader->known)
        if (definition->value && expr_contains(definition->value, taken))
            definition->value = expr_replace(cx, definition->value, taken, condition);
}

/* `value` as `old op term`: the term, or NULL. */
static const Expr *term_of_update(Context *cx, const Expr *value, const Expr *old, Op op)
{
    if (value == old)
        return expr_const(cx, old->type, op_identity(op, old->type));
    if (expr_is_op(value, OP_SELECT) && !expr_contains(value->args[0], old)) {
        const Expr *a = term_of_update(cx, value->args[1], old, op), *b = term_of_update(cx, value->args[2], old, op);
        return a && b ? expr_select(cx, value->args[0], a, b) : NULL;
    }
    for (int i = 0; expr_is_op(value, op) && i < 2; i++) {
        const Expr *rest = expr_contains(value->args[!i], old) ? NULL : term_of_update(cx, value->args[i], old, op);
        if (rest)
            return value->args[i] == old ? value->args[!i] : expr_binary(cx, op, rest, value->args[!i]);
    }
    return NULL;
}

/* One reduction of a reduction, which a condition may stand between. */
static const Expr *flatten_reduction(Context *cx, const Expr *expr, void *unused)
{
    (void)unused;
    const Expr *inner = expr->kind == EXPR_REDUCE ? expr_find(expr->args[0], EXPR_REDUCE) : NULL;
    if (!inner || inner->op != expr->op || inner->type != expr->type)
        return expr;
    const Expr *identity = expr_const(cx, expr->type, op_identity(expr->op, expr->type)), *part = expr->args[0];
    while (expr_is_op(part, OP_SELECT) && !expr_contains(part->args[0], inner) &&
           (part->args[1] == identity || part->args[2] == identity))
        part = part->args[part->args[1] == identity ? 2 : 1];
    ExprList over = {0};
    for (int i = 1; i < expr->count; i++)
        vec_push(cx, &over, expr->args[i]);
    for (int i = 1; i < inner->count; i++)
        vec_push(cx, &over, inner->args[i]);
    return part != inner ? expr
                         : expr_reduce(cx, expr->op, expr_replace(cx, expr->args[0], inner, inner->args[0]), over.items,
                                       over.count);
}

static bool is_free_in(const Expr *expr, const Expr *var)
{
    if (expr->kind == EXPR_REDUCE && reduction_runs_over(expr, var))
        return false;
    for (int i = 0; i < expr->count; i++)
        if (is_free_in(expr->args[i], var))
            return true;
    return expr == var;
}

static bool is_reduced_in(const Expr *expr, const Expr *var)
{
    return expr_contains(expr, var) && !is_free_in(expr, var);
}

static void reduce_over(Reader *reader, Definition *definition, const Expr *var)
{
    static const Op ops[] = {OP_ADD, OP_MAX, OP_MIN};
    Context *cx = reader->cx;
    const Expr *old = definition->target, *value = definition->value;
    if (is_reduced_in(value, var))
        return; /* the statement is a whole reduction already */
    for (int i = 0; i < COUNT_OF(ops) && op_accepts(ops[i], old->type); i++) {
        const Expr *term = term_of_update(cx, value, old, ops[i]);
        if (term) {
            definition->value = expr_binary(cx, ops[i], old, expr_reduce(cx, ops[i], term, &var, 1));
            return;
        }
    }
    vec_push(cx, &reader->lost, buffer_new(cx, old->buffer->name, old->type, 0, NULL));
    definition->value = expr_load(cx, vec_last(reader->lost), NULL);
}

/* An iteration may use what earlier ones left only to go on with its own element. */
static void check_iterations_apart(Reader *reader, Definitions made, const Definition *definition, const Expr *var)
{
    ExprList loads = expr_find_all(reader->cx, definition->value, EXPR_LOAD);
    vec_each (other, made) {
        const Expr *target = other->target;
        bool is_apart = false;
        for (int i = 0; i < target->count; i++)
            is_apart |= target->args[i] == var &&
                        (target->buffer != definition->target->buffer || definition->target->args[i] == var);
        if (other != definition && target->buffer == definition->target->buffer && !is_apart)
            give_up(reader, "several statements of a loop write parts of %s", target);
        vec_each (load, loads)
            if ((*load)->buffer == target->buffer && ((other != definition && !is_apart) || *load != target))
                give_up(reader, "an iteration reads what another has written to %s", target);
    }
}

/* Of `max(0, e)` or `min(n, e)`, the side that does not vary. The other becomes a guard. */
static const Expr *steady_bound(Reader *reader, const Expr *bound, Op op, const Expr *var, const Stmt **body)
{
    Context *cx = reader->cx;
    for (int i = 0; expr_is_op(bound, op) && i < 2; i++)
        if (expr_contains_any(bound->args[i], reader->open) && !expr_contains_any(bound->args[!i], reader->open)) {
            *body = stmt_guard(cx, expr_binary(cx, op == OP_MAX ? OP_GE : OP_LT, var, bound->args[i]), *body);
            return bound->args[!i];
        }
    return bound;
}

static void run_loop(Reader *reader, const Stmt *stmt)
{
    Context *cx = reader->cx;
    const Stmt *body = stmt->loop.body;
    const Expr *var = stmt->loop.var, *begin = steady_bound(reader, stmt->loop.begin, OP_MAX, var, &body);
    const Expr *end = steady_bound(reader, stmt->loop.end, OP_MIN, var, &body);
    const Expr *extent = simplify_expr(cx, NULL, resolve(cx, expr_sub(cx, end, begin), reader));
    body = stmt_replace_expr(cx, body, var, expr_add(cx, var, begin));
    if (expr_contains_any(extent, reader->open) || expr_reads_tensor(extent) || expr_find(begin, EXPR_LOAD))
        reader->why_not = cx_format(cx, "the bounds of the loop %s vary; use a condition instead", var->name);
    map_put(cx, &reader->extents, var, extent);
    vec_push(cx, &reader->loops, (FormulaAxis){var, extent, false});
    vec_push(cx, &reader->open, var);
    BufferList written = {0};
    Definitions made =
        run_block(reader, body, scope_enter_loop(cx, reader->scope, stmt_loop(cx, var, extent, body)), &written);
    reader->open.count--;
    vec_each (definition, made) {
        check_iterations_apart(reader, made, definition, var);
        if (expr_contains(definition->target, var))
            vec_push(cx, &definition->bound, var);
        else if (expr_is_int(extent, 1) && !is_reduced_in(definition->value, var))
            definition->value = expr_replace(cx, definition->value, var, expr_index(cx, 0));
        else
            reduce_over(reader, definition, var);
    }
    define_all(reader, made, written);
}

static void run(Reader *reader, const Stmt *stmt)
{
    Context *cx = reader->cx;
    if (reader->why_not || cx->failed)
        return;
    switch (stmt->kind) {
    case STMT_SEQ:
        vec_each (part, stmt->seq)
            run(reader, *part);
        break;
    case STMT_FOR: run_loop(reader, stmt); break;
    case STMT_IF: run_branch(reader, stmt); break;
    case STMT_STORE:
        define(reader, (Definition){expr_map_args(cx, stmt->store.target, resolve, reader),
                                    .value = resolve(cx, store_whole_value(cx, &stmt->store), reader)});
        break;
    case STMT_CALL: reader->why_not = "it calls an instruction"; break;
    case STMT_LET: break;
    }
}

/* Gives an element one spelling, and drops the start of a reduction that is its identity. */
static const Expr *tidy(Context *cx, const Expr *expr, void *unused)
{
    if (expr->kind == EXPR_LOAD)
        return simplify_expr(cx, NULL, expr);
    for (int i = 0; expr->kind == EXPR_OP && expr->count == 2 && i < 2; i++)
        if (expr->args[i]->kind == EXPR_REDUCE && expr->args[i]->op == expr->op &&
            expr->args[!i] == expr_const(cx, expr->type, op_identity(expr->op, expr->type)))
            return expr->args[i];
    return flatten_reduction(cx, expr, unused);
}

const char *formula_read(Context *cx, const Scope *scope, const Stmt *body, const Buffer *result, Formula *formula)
{
    Reader reader = {cx, .scope = scope};
    run(&reader, body);
    const Definition *last = NULL;
    vec_each (definition, reader.known) {
        if (definition->target->buffer == result && last)
            give_up(&reader, "several statements write parts of %s", last->target);
        last = definition->target->buffer == result ? definition : last;
    }
    if (reader.why_not || cx->failed || !last)
        return reader.why_not ? reader.why_not : "it writes nothing";
    vec_each (load, expr_find_all(cx, last->value, EXPR_LOAD)) {
        const char *name = (*load)->buffer->name;
        if (buffers_find(reader.lost, (*load)->buffer) >= 0)
            return cx_format(cx, "a loop changes %s by something other than a sum, a maximum or a minimum", name);
        if (stmt_find_let(body, (*load)->buffer))
            return cx_format(cx, "%s may be read before it is written", name);
    }
    if (expr_reads_tensor(expr_flat_position(cx, last->target)))
        return "data decides where it writes";
    *formula = formula_with_value(cx, (Formula){.loops = reader.loops, .target = last->target}, last->value);
    return NULL;
}

Formula formula_with_value(Context *cx, Formula formula, const Expr *value)
{
    formula.value = expr_rewrite(cx, value, tidy, NULL);
    formula.target = simplify_expr(cx, NULL, formula.target);
    formula.reduce = expr_find(formula.value, EXPR_REDUCE);
    formula.axes = (FormulaAxes){0};
    ExprList vars = expr_find_all(cx, formula.target, EXPR_VAR);
    int in_target = vars.count;
    for (int i = 1; formula.reduce && i < formula.reduce->count; i++)
        vec_push(cx, &vars, formula.reduce->args[i]);
    for (int i = 0; i < vars.count; i++)
        vec_each (loop, formula.loops)
            if (loop->var == vars.items[i])
                vec_push(cx, &formula.axes, (FormulaAxis){loop->var, loop->extent, i >= in_target});
    return formula;
}

bool formula_has_other_reductions(Context *cx, const Formula *formula)
{
    const Expr *reduce = formula->reduce;
    return reduce && expr_find(expr_replace(cx, formula->value, reduce, reduce->args[0]), EXPR_REDUCE);
}
