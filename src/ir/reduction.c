#include "ir/reduction.h"

#include "ir/linear.h"
#include "ir/simplify.h"
#include "ir/size.h"
#include "ir/walk.h"

#include <stdlib.h>

enum { LARGEST_TILE_ELEMENTS = 1024 };

const Expr *reduction_of(const Stmt *stmt)
{
    return stmt->kind == STMT_STORE ? expr_find(stmt->store.value, EXPR_REDUCE) : NULL;
}

bool reduction_runs_over(const Expr *reduce, const Expr *var)
{
    for (int i = 1; i < reduce->count; i++)
        if (reduce->args[i] == var)
            return true;
    return false;
}

bool varies_with_terms(const Expr *expr, const Expr *reduce)
{
    return expr_contains_any(expr, (ExprList){(const Expr **)reduce->args + 1, reduce->count - 1, 0});
}

const Stmt *reduction_outermost_loop(Context *cx, const Stmt *root, const Stmt *store)
{
    const Expr *reduce = reduction_of(store);
    vec_each (loop, stmt_enclosing_loops(cx, root, store))
        if (reduction_runs_over(reduce, (*loop)->loop.var))
            return *loop;
    return NULL;
}

/* `body` inside the loops and guards of `path` that do not vary with the reduction's terms. */
static const Stmt *nest_per_element(Context *cx, StmtList path, const Expr *reduce, const Stmt *body)
{
    for (int i = path.count - 2; i >= 0; i--) {
        const Stmt *step = path.items[i];
        if (step->kind == STMT_FOR && !reduction_runs_over(reduce, step->loop.var)) {
            Loop loop = step->loop;
            loop.instr = NULL;
            loop.body = body;
            body = stmt_for(cx, loop);
        } else if (step->kind == STMT_IF) {
            const Expr *kept = expr_bool(cx, true);
            vec_each (part, conjuncts_of(cx, branch_condition_for(cx, step, path.items[i + 1])))
                if (!varies_with_terms(*part, reduce))
                    kept = expr_and(cx, kept, *part);
            body = stmt_guard(cx, kept, body);
        }
    }
    return body;
}

bool reduction_reads_target(const Expr *target, const Expr *value)
{
    bool adds = expr_is_op(value, OP_ADD) && value->args[0] == target;
    return expr_reads(adds && expr_find(value, EXPR_REDUCE)->type != value->type ? value->args[1] : value,
                      target->buffer);
}

bool reduction_check(Context *cx, const Stmt *at, const Stmt *store)
{
    const Expr *reduce = reduction_of(store);
    const Buffer *target = store->store.target->buffer;
    const Buffer *total = buffer_new(cx, "total", reduce->type, 0, NULL);
    const Expr *epilogue = expr_replace(cx, store->store.value, reduce, expr_load(cx, total, NULL));
    if (expr_find(epilogue, EXPR_REDUCE) || expr_find(reduce->args[0], EXPR_REDUCE))
        return cx_fail(cx, "%s has two reductions in one statement; compute one of them first, with `let`",
                       store->label);
    if (reduction_reads_target(store->store.target, store->store.value))
        return cx_fail(cx, "the reduction into %s cannot read %s; reduce into a `let` first", target->name,
                       target->name);

    const Stmt *last =
        nest_per_element(cx, stmt_path(cx, at, store), reduce, stmt_store(cx, store->store.target, epilogue));
    for (int i = 1; i < reduce->count; i++)
        if (stmt_mentions(last, reduce->args[i]))
            return cx_fail(
                cx,
                "%s reduces over %s, so its subscripts, its other loops' bounds and what surrounds the `%s` cannot depend on %s",
                store->label, reduce->args[i]->name, op_reduction_name(reduce->op), reduce->args[i]->name);

    const Stmt *others = stmt_replace(cx, at, store, stmt_empty());
    if (stmt_reads(others, target) || stmt_writes(others, target) || stmt_find_let(others, target))
        return cx_fail(cx, "%s is not complete until loop %s ends, but is used or declared inside that loop",
                       target->name, at->loop.var->name);
    vec_each (buffer, stmt_buffers(cx, last))
        if (stmt_writes(others, *buffer) || stmt_find_let(others, *buffer))
            return cx_fail(cx, "%s reads %s after loop %s ends, but %s is written inside that loop", store->label,
                           (*buffer)->name, at->loop.var->name, (*buffer)->name);
    return !cx->failed;
}

/* The `bias + sum` that is evaluated whatever the epilogue chooses, or NULL. */
static const Expr *find_biased_sum(const Expr *expr, const Expr *reduce)
{
    if (expr_is_op(expr, OP_ADD) && expr_contains(expr->args[0], reduce) != expr_contains(expr->args[1], reduce) &&
        (expr->args[0] == reduce || expr->args[1] == reduce))
        return expr;
    const Expr *found = NULL;
    for (int i = 0; i < (expr_is_choice(expr) ? 1 : expr->count) && !found && expr != reduce; i++)
        found = find_biased_sum(expr->args[i], reduce);
    return found;
}

/* If `index` is a mixed-radix number in some of the loops, and so tells their iterations apart, adds them. */
static void add_digits(Context *cx, const Scope *scope, const Expr *index, StmtList loops, ExprList *digits)
{
    int64_t *strides = cx_array(cx, int64_t, loops.count);
    for (int i = 0; i < loops.count; i++)
        if (!linear_stride(cx, index, loops.items[i]->loop.var, &strides[i]))
            return;
    for (int i = 0; i < loops.count; i++) {
        double reach = 0;
        for (int j = 0; j < loops.count; j++) {
            Range range = range_of(cx, scope, loops.items[j]->loop.var);
            if (j != i && llabs(strides[j]) <= llabs(strides[i]))
                reach += (double)llabs(strides[j]) * ((double)range.max - (double)range.min);
        }
        if (strides[i] && loop_constant_extent(cx, loops.items[i]) != 1 && reach >= (double)llabs(strides[i]))
            return;
    }
    for (int i = 0; i < loops.count; i++)
        if (strides[i])
            vec_push(cx, digits, loops.items[i]->loop.var);
}

static bool writes_each_element_once(Context *cx, const Scope *scope, const Expr *target, StmtList loops)
{
    ExprList digits = {0};
    add_digits(cx, scope, simplify_expr(cx, scope, expr_flat_position(cx, target)), loops, &digits);
    for (int i = 0; i < target->count; i++)
        add_digits(cx, scope, target->args[i], loops, &digits);
    vec_each (loop, loops)
        if (exprs_find(digits, (*loop)->loop.var) < 0 && loop_constant_extent(cx, *loop) != 1)
            return false;
    return true;
}

static const Expr *tile_extent(Context *cx, const Proc *proc, const Stmt *loop)
{
    const Expr *extent = loop_extent(cx, loop);
    int64_t most = range_of(cx, scope_at(cx, proc, loop), extent).max;
    if (most != INT64_MAX)
        return expr_index(cx, most < 1 ? 1 : most);
    vec_each (var, expr_find_all(cx, extent, EXPR_VAR))
        if (!expr_is_size(*var, proc->sizes))
            cx_fail(cx, "cannot size the accumulators: loop %s has no known largest extent", loop->loop.var->name);
    return extent;
}

static const Expr *tile_element(Context *cx, const Proc *proc, const Stmt *store, StmtList loops)
{
    ExprList shape = {0}, subscripts = {0};
    vec_each (loop, loops) {
        vec_push(cx, &shape, tile_extent(cx, proc, *loop));
        vec_push(cx, &subscripts, expr_sub(cx, (*loop)->loop.var, (*loop)->loop.begin));
    }
    const char *name = cx_format(cx, "%s_acc", store->label);
    return expr_load(cx, buffer_new(cx, name, reduction_of(store)->type, shape.count, shape.items), subscripts.items);
}

static const Expr *choose_accumulator(Context *cx, const Proc *proc, const Stmt *store, StmtList path,
                                      Accumulator wanted, bool has_epilogue)
{
    const Expr *reduce = reduction_of(store), *target = store->store.target;
    StmtList loops = {0};
    double elements = 1;
    vec_each (step, path)
        if ((*step)->kind == STMT_FOR && !reduction_runs_over(reduce, (*step)->loop.var)) {
            int64_t extent = loop_largest_extent(cx, *step);
            elements *= extent < 0 ? LARGEST_TILE_ELEMENTS + 1 : (double)extent;
            vec_push(cx, &loops, *step);
        }
    bool in_target = wanted == ACCUMULATE_IN_TARGET ||
                     (wanted == ACCUMULATE_IN_BEST && !has_epilogue && elements > LARGEST_TILE_ELEMENTS);
    if (in_target && target->type == reduce->type &&
        writes_each_element_once(cx, scope_at(cx, proc, store), target, loops))
        return target;
    if (wanted == ACCUMULATE_IN_TARGET)
        cx_fail(cx, "cannot accumulate in %s: %s", target->buffer->name,
                target->type != reduce->type ? cx_format(cx, "it holds %s, and the terms are %s",
                                                         type_name(target->type), type_name(reduce->type))
                                             : "two iterations may share an element");
    return tile_element(cx, proc, store, loops);
}

static const Stmt *side_nest(Context *cx, StmtList path, const char *suffix, const Expr *target, const Expr *value)
{
    const Stmt *store = vec_last(path);
    const Stmt *body = stmt_labelled(cx, stmt_store(cx, target, value), cx_format(cx, "%s_%s", store->label, suffix));
    return stmt_refresh(cx, nest_per_element(cx, path, reduction_of(store), body));
}

const Proc *reduction_take_apart(Context *cx, const Proc *proc, const Stmt *store, const Stmt *at,
                                 Accumulator accumulator, bool strict_fp)
{
    if (cx->failed || !reduction_check(cx, at, store))
        return proc;
    const Expr *reduce = reduction_of(store), *value = store->store.value;
    const Expr *total = reduce, *initial = expr_const(cx, reduce->type, op_identity(reduce->op, reduce->type));
    bool takes_bias =
        reduce->op == OP_ADD && accumulator != ACCUMULATE_FROM_IDENTITY && !(strict_fp && type_is_float(reduce->type));
    const Expr *biased = takes_bias ? find_biased_sum(value, reduce) : NULL;
    if (biased && !expr_contains(expr_replace(cx, value, biased, initial), reduce)) {
        total = biased;
        initial = biased->args[biased->args[0] == reduce];
    }
    StmtList path = stmt_path(cx, at, store), parts = {0};
    const Expr *element = choose_accumulator(cx, proc, store, path, accumulator, value != total);
    if (cx->failed)
        return proc;

    Location blame = cx->blame;
    cx->blame = store->location;
    bool in_target = element == store->store.target;
    if (!in_target)
        vec_push(cx, &parts, stmt_let(cx, element->buffer));
    vec_push(cx, &parts, side_nest(cx, path, "init", element, initial));
    const Stmt *update = stmt_labelled(cx, stmt_update(cx, element, reduce->op, reduce->args[0]), store->label);
    vec_push(cx, &parts, stmt_replace(cx, at, store, update));
    if (!in_target || value != total)
        vec_push(cx, &parts,
                 side_nest(cx, path, "store", store->store.target, expr_replace(cx, value, total, element)));
    cx->blame = blame;
    return proc_with_body(cx, proc, stmt_replace(cx, proc->body, at, stmt_seq(cx, parts)));
}

static const Stmt *find_reduction(const Stmt *stmt)
{
    const Stmt *found = reduction_of(stmt) ? stmt : NULL;
    for (int i = 0; i < stmt_child_count(stmt) && !found; i++)
        found = find_reduction(stmt_child(stmt, i));
    return found;
}

const Proc *reduction_take_all_apart(Context *cx, const Proc *proc, bool strict_fp)
{
    for (const Stmt *store; !cx->failed && (store = find_reduction(proc->body));)
        proc = reduction_take_apart(cx, proc, store, reduction_outermost_loop(cx, proc->body, store),
                                    ACCUMULATE_IN_BEST, strict_fp);
    return proc;
}
