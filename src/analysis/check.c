#include "analysis/check.h"

#include "analysis/access.h"
#include "analysis/coverage.h"
#include "analysis/dependence.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "syntax/print.h"

#include <math.h>

static bool fail_out_of_bounds(Context *cx, const Proc *proc, const Access *access, const Solution *found)
{
    const Buffer *buffer = access->element->buffer;
    const char *element = print_expr(cx, access->element), *type = print_buffer_type(cx, buffer);
    if (found->verdict == VERDICT_UNKNOWN)
        return cx_fail_at(cx, access->stmt->location, "cannot prove that %s stays inside %s: %s", element, buffer->name,
                          type);
    const char *instance = describe_instance(cx, access, NULL, found);
    bool is_sure = found->verdict == VERDICT_EXAMPLE;
    return cx_fail_at(cx, access->stmt->location, "%s %s out of bounds: %s %s%s %s%s, but %s is %s", element,
                      is_sure ? "goes" : "may go", instance, is_sure ? "" : "possibly ",
                      access->use == USE_READ ? "reads" : "writes", describe_element(cx, access->element, found),
                      describe_sizes(cx, proc, found), buffer->name, type);
}

/* True if a loop or branch around the statement tests this value, and may change it before the statement runs. */
static bool may_be_stale(Context *cx, const Proc *proc, const Stmt *stmt, const Expr *value)
{
    ExprList loads = expr_find_all(cx, value, EXPR_LOAD);
    StmtList path = stmt_path(cx, proc->body, stmt);
    for (int i = 0; i + 1 < path.count; i++)
        for (int j = 0; j < stmt_expr_count(path.items[i]); j++)
            vec_each (load, loads)
                if (expr_contains(stmt_expr(path.items[i], j), value) && stmt_writes(path.items[i], (*load)->buffer))
                    return true;
    return false;
}

/* The solver takes equal loads for different values. Within one run of one statement, most are the same. */
static const Expr *with_data_named(Context *cx, const Proc *proc, const Stmt *stmt, const Expr *condition)
{
    ExprList casts = expr_find_all(cx, condition, EXPR_CAST);
    Substitution names = {0};
    vec_each (cast, casts) {
        if ((*cast)->type != TYPE_INDEX || may_be_stale(cx, proc, stmt, *cast))
            continue;
        Range range = range_of(cx, NULL, *cast);
        substitution_add(cx, &names, *cast, expr_var(cx, "data"));
        if (range.min >= INT32_MIN && range.max <= UINT32_MAX)
            condition = expr_and(cx, condition,
                                 expr_and(cx, expr_with(cx, OP_GE, vec_last(names.to), range.min),
                                          expr_with(cx, OP_LE, vec_last(names.to), range.max)));
    }
    return expr_substitute(cx, condition, &names);
}

static bool check_access(Context *cx, const Proc *proc, Access *access)
{
    const Expr *element = access->element, *outside = expr_bool(cx, false);
    for (int i = 0; i < element->count; i++) {
        const Expr *subscript = element->args[i], *size = element->buffer->shape[i];
        Range range = range_of(cx, access_scope(cx, proc, access), subscript);
        if (range.min < 0)
            outside = expr_binary(cx, OP_OR, outside, expr_with(cx, OP_LT, subscript, 0));
        if (range.max >= range_of(cx, access_scope(cx, proc, access), size).min &&
            !simplify_proves(cx, access_scope(cx, proc, access), expr_binary(cx, OP_LT, subscript, size)))
            outside = expr_binary(cx, OP_OR, outside, expr_binary(cx, OP_GE, subscript, size));
    }
    if (expr_is_int(outside, 0))
        return true;
    outside = expr_and(cx, access_domain(cx, proc, access), outside);
    Solution found = solve(cx, outside);
    if (found.verdict == VERDICT_PERHAPS &&
        solve(cx, with_data_named(cx, proc, access->stmt, outside)).verdict == VERDICT_NEVER)
        return true;
    return found.verdict == VERDICT_NEVER || fail_out_of_bounds(cx, proc, access, &found);
}

bool check_bounds(Context *cx, const Proc *proc)
{
    vec_each (access, accesses_of(cx, proc, proc->body))
        if (cx_should_stop(cx) || (access->use != USE_ACCUMULATE && !check_access(cx, proc, access)))
            return false;
    return !cx->failed;
}

static bool check_races(Context *cx, const Proc *proc)
{
    const Stmt *loop = NULL;
    const char *race = obstacle_to_marks(cx, proc, NULL, &loop);
    if (race)
        cx_fail_at(cx, loop->location, "%s cannot be a %s loop: %s; make it a plain `for`", loop->loop.var->name,
                   loop_kind_name(loop->loop.kind), race);
    return !cx->failed;
}

static bool check_nest(Context *cx, const Stmt *stmt, double iterations)
{
    if (stmt->kind == STMT_FOR) {
        int64_t begin = 0, end = 0;
        bool is_constant = expr_get_int(stmt->loop.begin, &begin);
        is_constant &= expr_get_int(stmt->loop.end, &end);
        iterations *= is_constant ? fmax((double)end - (double)begin, 1) : 1;
        if (fmax(iterations, fmax(fabs((double)begin), fabs((double)end))) > MAX_ITERATIONS)
            return cx_fail_at(cx, stmt->location,
                              "the loop %s goes too far: a bound, and the iterations of a nest, may be at most 10^17",
                              stmt->loop.var->name);
    }
    for (int i = 0; i < stmt_child_count(stmt); i++)
        if (!check_nest(cx, stmt_child(stmt, i), iterations))
            return false;
    return true;
}

bool check_iterations(Context *cx, const Proc *proc)
{
    return check_nest(cx, proc->body, 1);
}

/* Its stage and its loops have names of their own, so that a schedule's names keep their meanings. */
static const Stmt *clearing(Context *cx, const Buffer *buffer)
{
    const Expr *vars[MAX_RANK];
    for (int i = 0; i < buffer->rank; i++)
        vars[i] = expr_var(cx, cx_format(cx, "%s_d%d", buffer->name, i));
    const Stmt *nest = stmt_store(cx, expr_load(cx, buffer, vars), expr_int(cx, buffer->type, 0));
    nest = stmt_labelled(cx, nest, cx_format(cx, "%s_clear", buffer->name));
    return stmt_nest(cx, buffer->rank, vars, buffer->shape, nest);
}

/* A scalar that is set straight after its `let` has a value, whatever data decides about reaching the two. */
static bool is_set_at_once(Context *cx, const Stmt *body, const Stmt *let)
{
    StmtList path = stmt_path(cx, body, let);
    const Stmt *block = path.count > 1 ? path.items[path.count - 2] : let;
    for (int i = 1; i < stmt_count(block) && !let->buffer->rank; i++) {
        const Stmt *next = stmt_at(block, i);
        if (stmt_at(block, i - 1) == let)
            return next->kind == STMT_STORE && stmt_writes(next, let->buffer) && !stmt_reads(next, let->buffer);
    }
    return false;
}

const Proc *check_proc(Context *cx, const Proc *proc)
{
    BufferList doubtful = {0};
    if (!check_bounds(cx, proc) || !check_races(cx, proc) || !check_coverage(cx, proc, &doubtful))
        return NULL;
    const Stmt *body = proc->body;
    vec_each (buffer, doubtful) {
        const Stmt *let = stmt_find_let(body, *buffer), *clear = clearing(cx, *buffer);
        if (let && is_set_at_once(cx, body, let))
            continue;
        body = let ? stmt_replace(cx, body, let, stmt_then(cx, let, clear)) : stmt_then(cx, clear, body);
    }
    proc = doubtful.count ? proc_with_body(cx, proc, body) : proc;
    return cx->failed ? NULL : proc;
}
