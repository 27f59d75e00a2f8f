/* Decides how each statement of a vector loop is done for all lanes at once, and says what stays scalar and why.
 * The loops do not change: the result stands beside them, as a VectorLoop for each. */
#include "lower/passes.h"
#include "lower/vector_code.h"

#include "base/text.h"
#include "ir/walk.h"

static const char *statement_obstacle(Vectorizer *vectorizer, const Stmt *stmt)
{
    if (stmt->kind == STMT_CALL)
        return "it calls an instruction";
    for (int i = 0; i < stmt_expr_count(stmt); i++)
        if (vector_varies(vectorizer->loop, stmt_expr(stmt, i)))
            return stmt->kind == STMT_IF ? "its lanes take different sides of an `if`"
                                         : "its lanes run an inner loop for different ranges";
    return NULL;
}

void lower_remark_on_loop(Context *cx, const LowerOptions *options, const Stmt *loop, const char *why_not)
{
    const char *subject = cx_format(cx, "vectors %s the loop %s", why_not ? "in all of" : "for", loop->loop.var->name);
    lower_remark(cx, options, subject, why_not);
}

static VectorStep step_for_store(Vectorizer *vectorizer, const Stmt *store)
{
    const Expr *value = vector_stored_value(vectorizer, store);
    const char *obstacle = vector_obstacle(vectorizer, value, false);
    if (obstacle)
        vector_remark(vectorizer, value, obstacle);
    vectorizer->values = (Map){0};
    return obstacle ? (VectorStep){STEP_BY_LANES, store, NULL} : vector_store(vectorizer, store);
}

static void add_steps(Vectorizer *vectorizer, const Stmt *stmt)
{
    Context *cx = vectorizer->cx;
    VectorLoop *loop = vectorizer->loop;
    const Scope *scope = vectorizer->scope;
    const char *obstacle = stmt->kind == STMT_STORE ? NULL : statement_obstacle(vectorizer, stmt);
    if (obstacle) {
        lower_remark_on_loop(cx, vectorizer->options, loop->loop, obstacle);
        vec_push(cx, &loop->steps, (VectorStep){STEP_BY_LANES, stmt, NULL});
    } else if (stmt->kind == STMT_STORE) {
        vec_push(cx, &loop->steps, step_for_store(vectorizer, stmt));
    } else if (stmt->kind == STMT_LET) {
        vec_push(cx, &loop->locals, stmt->buffer);
        vec_push(cx, &loop->steps, (VectorStep){STEP_DECLARE, stmt, NULL});
    }
    for (int i = 0; !obstacle && i < stmt_child_count(stmt) && !cx->failed; i++) {
        vectorizer->scope = scope_enter_child(cx, scope, stmt, i);
        add_steps(vectorizer, stmt_child(stmt, i));
    }
}

static const char *loop_obstacle(Context *cx, const VectorLoop *loop)
{
    if (loop->count < 2 || loop->count > loop->width || !expr_is_int(loop->loop->loop.begin, 0))
        return "its range is not that of one vector";
    StmtList lets = stmt_find_all(cx, loop->loop, STMT_LET);
    vec_each (let, lets) {
        const Buffer *buffer = (*let)->buffer;
        if (buffer->rank || !buffer_in(buffer, MEMORY_REGISTER) || buffer->type == TYPE_INDEX ||
            vector_carrier(loop, buffer->type) != buffer->type)
            return cx_format(cx, "its local %s is not a scalar as wide as a lane", buffer->name);
    }
    return lets.count && stmt_find(loop->loop, STMT_CALL) ? "it has both locals and an instruction" : NULL;
}

static void collect_constants(Context *cx, const Expr *expr, ExprList *found)
{
    if (expr->kind == EXPR_CONST && exprs_find(*found, expr) < 0)
        vec_push(cx, found, expr);
    bool shifts = expr_is_op(expr, OP_SHL) || expr_is_op(expr, OP_SHR);
    for (int i = 0; i < expr->count - shifts && expr->kind != EXPR_LOAD; i++)
        collect_constants(cx, expr->args[i], found);
}

static int count_constants(Context *cx, const Stmt *loop)
{
    ExprList constants = {0};
    vec_each (store, stmt_find_all(cx, loop, STMT_STORE))
        collect_constants(cx, (*store)->store.value, &constants);
    return constants.count;
}

static const VectorLoop *vectorize(Vectorizer vectorizer, const Stmt *stmt)
{
    Context *cx = vectorizer.cx;
    VectorLoop *loop = vectorizer.loop = cx_new(cx, VectorLoop);
    *loop = (VectorLoop){stmt, lower_most_lanes(cx, stmt), .lane_bytes = lower_lane_bytes(stmt)};
    loop->open_count = stmt->loop.end->is_open ? stmt->loop.end : NULL;
    loop->width = vectorizer.options->target->vector_bytes / loop->lane_bytes;
    vectorizer.scope = scope_enter_loop(cx, vectorizer.scope, stmt);
    vectorizer.has_many_constants = count_constants(cx, stmt) > vectorizer.options->target->registers - 2;
    const char *obstacle = loop_obstacle(cx, loop);
    lower_remark_on_loop(cx, vectorizer.options, stmt, obstacle);
    if (!obstacle)
        add_steps(&vectorizer, stmt->loop.body);
    if (TENON_VERIFY_PASSES && !cx->failed)
        vector_code_verify(cx, loop);
    return loop;
}

static void vectorize_all(Vectorizer vectorizer, const Stmt *stmt, Map *loops)
{
    Context *cx = vectorizer.cx;
    const Scope *scope = vectorizer.scope;
    if (stmt->kind == STMT_FOR && stmt->loop.kind == LOOP_VECTOR)
        map_put(cx, loops, stmt, vectorize(vectorizer, stmt));
    for (int i = 0; i < stmt_child_count(stmt) && !cx->failed; i++) {
        vectorizer.scope = scope_enter_child(cx, scope, stmt, i);
        vectorize_all(vectorizer, stmt_child(stmt, i), loops);
    }
}

/* The innermost loops of stages that have no vector loop at all. */
static void remark_on_the_rest(Context *cx, const Stmt *body, const LowerOptions *options)
{
    StmtList stores = {0};
    Map vector_stages = {0};
    StmtList loops = stmt_find_all(cx, body, STMT_FOR);
    vec_each (loop, loops)
        if ((*loop)->loop.kind == LOOP_VECTOR)
            stmt_collect(cx, *loop, STMT_STORE, &stores);
    vec_each (store, stores)
        map_put_name(cx, &vector_stages, (*store)->label, *store);
    vec_each (loop, loops) {
        const Stmt *inside = (*loop)->loop.body, *store = stmt_find(inside, STMT_STORE);
        if (store && !stmt_find(inside, STMT_FOR) && !stmt_find(inside, STMT_CALL) &&
            !map_get_name(&vector_stages, store->label))
            lower_remark_on_loop(cx, options, *loop, cx_format(cx, "the schedule leaves %s scalar", store->label));
    }
}

const Proc *lower_vectors(Context *cx, const Proc *proc, const LowerOptions *options)
{
    if (!options->target->vector_bytes)
        return proc;
    Vectorizer vectorizer = {.cx = cx, .options = options};
    Map *loops = cx_new(cx, Map);
    stmt_collect(cx, proc->body, STMT_CALL, &vectorizer.calls);
    vectorize_all(vectorizer, proc->body, loops);
    remark_on_the_rest(cx, proc->body, options);
    Proc *result = cx_copy(cx, proc, sizeof *proc);
    result->vector_loops = loops;
    return result;
}

void lower_remark(Context *cx, const LowerOptions *options, const char *subject, const char *why_not)
{
    if (options->remarks)
        remarks_add(cx, options->remarks, (Remark){REMARK_VECTORS, subject, why_not, NULL});
}
