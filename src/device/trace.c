#include "device/trace.h"

#include "ir/linear.h"
#include "ir/walk.h"
#include "syntax/print.h"

enum { LONGEST_PERIOD = 4, SMALL_CONDITION = 12 };

static void grow(Context *cx, Node *node)
{
    node->child_count = stmt_child_count(node->stmt);
    node->children = cx_array(cx, Node, node->child_count);
    for (int i = 0; i < node->child_count; i++) {
        node->children[i] = (Node){stmt_child(node->stmt, i), .parent = node};
        grow(cx, &node->children[i]);
    }
}

Node *node_tree(Context *cx, const Stmt *root)
{
    Node *node = cx_new(cx, Node);
    node->stmt = root;
    grow(cx, node);
    return node;
}

void node_make_site(Node *node)
{
    for (node->is_site = true; node; node = node->parent)
        node->leads_to_site = true;
}

static const Stmt *rebuild_next(Context *cx, const Stmt *stmt, void *state)
{
    (void)stmt;
    const Node **next = state;
    return node_rebuild(cx, (*next)++);
}

const Stmt *node_rebuild(Context *cx, const Node *node)
{
    const Node *next = node->children;
    const Stmt *stmt =
        node->leads_to_site ? stmt_map_children(cx, node->stmt, rebuild_next, (void *)&next) : node->stmt;
    return stmt_then(cx, stmt_then(cx, stmt_seq(cx, node->before), stmt), stmt_seq(cx, node->after));
}

int64_t trace_value(Tracer *tracer, const Stmt *stmt, const Expr *expr)
{
    Scalar operands[3] = {0};
    switch (expr->kind) {
    case EXPR_CONST: return expr->value.integer;
    case EXPR_VAR: {
        int position = exprs_find(tracer->vars, expr);
        return position < 0 ? 0 : tracer->values.items[position];
    }
    case EXPR_CAST:
        operands[0].integer = trace_value(tracer, stmt, expr->args[0]);
        return scalar_cast(expr->type, expr->args[0]->type, operands[0]).integer;
    case EXPR_OP:
        for (int i = 0; i < expr->count; i++)
            operands[i].integer = trace_value(tracer, stmt, expr->args[i]);
        return op_apply(expr->op, expr->args[expr->count - 1]->type, operands).integer;
    case EXPR_LOAD:
    case EXPR_REDUCE:
    case EXPR_POISON: break;
    }
    return cx_fail_at(tracer->cx, stmt->location,
                      "the accelerator's work is ordered when building, so its loops, branches, sizes and local "
                      "addresses cannot depend on data, as they do on %s here",
                      print_expr(tracer->cx, expr));
}

void trace_enter_loop(Tracer *tracer, const Stmt *loop)
{
    vec_push(tracer->cx, &tracer->vars, loop->loop.var);
    vec_push(tracer->cx, &tracer->values, 0);
}

void trace_leave_loop(Tracer *tracer)
{
    tracer->vars.count--;
    tracer->values.count--;
}

static void refuse_turns(Context *cx)
{
    cx_fail(cx, "the accelerator's queues take turns more than %d times; use larger tiles or smaller layers",
            MAX_QUEUE_TURNS);
}

/* Those that take no following to count: under no branch, and in loops of constant extent. */
static double certain_visits(Context *cx, const Node *node)
{
    if (node->is_site || !node->leads_to_site || node->stmt->kind == STMT_IF)
        return node->is_site;
    double visits = 0;
    for (int i = 0; i < node->child_count; i++)
        visits += certain_visits(cx, &node->children[i]);
    return node->stmt->kind == STMT_FOR ? visits * (double)int64_max(loop_constant_extent(cx, node->stmt), 0) : visits;
}

static void follow(Tracer *tracer, Node *node)
{
    Context *cx = tracer->cx;
    const Stmt *stmt = node->stmt;
    if (!node->leads_to_site || cx_should_stop(cx))
        return;
    if (node->is_site && tracer->keeps_no_visits) {
        if (++tracer->steps > MAX_DEVICE_CALLS)
            cx_fail_at(cx, stmt->location, "there are too many calls here to check them all");
        tracer->visit(tracer, node);
    } else if (node->is_site) {
        if (++tracer->steps > MAX_QUEUE_TURNS)
            refuse_turns(cx);
        size_t bytes = sizeof(int64_t) * (size_t)tracer->values.count;
        vec_push(cx, &node->visits, (Visit){.iteration = bytes ? cx_copy(cx, tracer->values.items, bytes) : NULL});
        tracer->visit(tracer, node);
    } else if (stmt->kind == STMT_FOR) {
        int64_t begin = trace_value(tracer, stmt, stmt->loop.begin), end = trace_value(tracer, stmt, stmt->loop.end);
        end = node->is_followed_once ? int64_min(end, begin + 1) : end;
        trace_enter_loop(tracer, stmt);
        for (int64_t value = begin; value < end && !cx->failed; value++) {
            vec_last(tracer->values) = value;
            follow(tracer, node->children);
        }
        trace_leave_loop(tracer);
    } else if (stmt->kind == STMT_IF) {
        follow(tracer, &node->children[!trace_value(tracer, stmt, stmt->branch.condition)]);
    } else {
        for (int i = 0; i < node->child_count; i++)
            follow(tracer, &node->children[i]);
    }
}

void trace(Tracer *tracer, Node *node)
{
    if (!tracer->keeps_no_visits && certain_visits(tracer->cx, node) > MAX_QUEUE_TURNS)
        refuse_turns(tracer->cx);
    follow(tracer, node);
}

/* Conditions */

/* What holds inside a loop, from this value of its variable up to the next run's. */
typedef struct Run {
    int64_t first;
    const Expr *condition;
} Run;
typedef Vec(Run) RunList;

static const Expr *choose(Context *cx, const Expr *test, const Expr *opposite, const Expr *a, const Expr *b)
{
    if (a == b)
        return a;
    if (a->kind == EXPR_CONST && b->kind == EXPR_CONST)
        return a->value.integer ? test : opposite;
    if (a->kind == EXPR_CONST)
        return a->value.integer ? expr_binary(cx, OP_OR, test, b) : expr_and(cx, opposite, b);
    if (b->kind == EXPR_CONST)
        return b->value.integer ? expr_binary(cx, OP_OR, opposite, a) : expr_and(cx, test, a);
    return expr_select(cx, test, a, b);
}

static const Expr *bisect(Context *cx, const Expr *var, const Run *runs, int count)
{
    if (count == 1)
        return runs->condition;
    int half = count / 2;
    return choose(cx, expr_with(cx, OP_LT, var, runs[half].first), expr_with(cx, OP_GE, var, runs[half].first),
                  bisect(cx, var, runs, half), bisect(cx, var, runs + half, count - half));
}

/* Treats the values with each remainder apart, which shortens a pattern that repeats. */
static const Expr *with_period(Context *cx, const Expr *var, RunList values, int64_t period)
{
    const Expr *condition = NULL, *remainder = expr_with(cx, OP_MOD, var, period);
    for (int64_t own = period - 1; own >= 0; own--) {
        RunList runs = {0};
        vec_each (value, values)
            if (floor_mod(value->first, period) == own && (!runs.count || vec_last(runs).condition != value->condition))
                vec_push(cx, &runs, *value);
        const Expr *part = runs.count ? bisect(cx, var, runs.items, runs.count) : NULL;
        if (part && condition)
            part =
                choose(cx, expr_with(cx, OP_EQ, remainder, own), expr_with(cx, OP_NE, remainder, own), part, condition);
        condition = part ? part : condition;
    }
    return condition;
}

static const Expr *condition_within(Context *cx, ExprList vars, int depth, const Visit *visits, int count,
                                    unsigned flag)
{
    int flagged = 0;
    for (int i = 0; i < count; i++)
        flagged += (visits[i].flags & flag) != 0;
    if (flagged == 0 || flagged == count)
        return expr_bool(cx, flagged > 0);
    RunList values = {0};
    for (int first = 0, end = 0; first < count; first = end) {
        while (end < count && visits[end].iteration[depth] == visits[first].iteration[depth])
            end++;
        const Expr *inner = condition_within(cx, vars, depth + 1, visits + first, end - first, flag);
        vec_push(cx, &values, (Run){visits[first].iteration[depth], inner});
    }
    const Expr *var = vars.items[vars.count - 1 - depth], *best = NULL;
    for (int64_t period = 1; period <= LONGEST_PERIOD && (!best || best->size > SMALL_CONDITION); period++) {
        const Expr *condition = with_period(cx, var, values, period);
        if (!cx_take_refusal(cx) && (!best || condition->size < best->size))
            best = condition;
    }
    if (!best)
        cx_fail(cx, "the accelerator's work along %s is too irregular to order", var->name);
    return best ? best : expr_poison();
}

const Expr *node_condition(Context *cx, const Node *site, unsigned flag)
{
    ExprList vars = {0}; /* innermost first */
    for (const Node *node = site->parent; node; node = node->parent)
        if (node->stmt->kind == STMT_FOR)
            vec_push(cx, &vars, node->stmt->loop.var);
    return cx->failed ? expr_poison() : condition_within(cx, vars, 0, site->visits.items, site->visits.count, flag);
}
