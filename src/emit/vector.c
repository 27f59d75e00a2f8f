/* A vector loop as C, from the code that lowering chose for it. */
#include "emit/emitter.h"

#include "ir/walk.h"

static Code emit_vector(Emitter *emitter, const Vector *vector);

static const char *vector_type(Emitter *emitter, Type type)
{
    return cfile_use_type(emitter->file, vector_carrier(emitter->vectors, type), emitter->vectors->width);
}

/* Returns the lane's name. */
static const char *open_lane_loop(Emitter *emitter)
{
    const char *name = emitter_name(emitter, emitter->vectors->loop->loop.var);
    const Expr *count = emitter->vectors->open_count;
    Code end = emit_scalar(emitter, count ? count : expr_index(emitter->cx, emitter->vectors->count));
    text_open(emitter->text, "for (%s %s = 0; %s; %s++)", type_c_name(emitter->index_type), name,
              code_operator(emitter->cx, OP_LT, (Code[]){{name, PREC_CALL}, end}).text, name);
    return name;
}

static Code compute_by_lanes(Emitter *emitter, const Vector *vector)
{
    const char *name = emitter_bind(emitter, vector, "lanes");
    text_line(emitter->text, "%s %s = {0};", vector_type(emitter, vector->type), name);
    /* Else GCC stores each lane, and the load of the whole vector waits for them to reach the cache. */
    if (emitter->target->l1_bytes && !emitter->vectors->open_count && vector->expr->kind == EXPR_LOAD)
        text_line(emitter->text, "#pragma GCC unroll 16");
    const char *lane = open_lane_loop(emitter);
    text_line(emitter->text, "%s[%s] = %s;", name, lane, emit_scalar(emitter, vector->expr).text);
    text_close(emitter->text);
    return (Code){name, PREC_CALL};
}

static Code emit_numbers(Emitter *emitter, const Vector *vector)
{
    Context *cx = emitter->cx;
    NameList items = {0};
    for (int lane = 0; lane < emitter->vectors->count; lane++)
        vec_push(cx, &items, cx_format(cx, "%d", vector->numbers[lane]));
    return (Code){cx_format(cx, "((%s){%s})", vector_type(emitter, vector->type), text_join(cx, items, ", ")),
                  PREC_CALL};
}

static Code spell(Emitter *emitter, const Vector *vector)
{
    Context *cx = emitter->cx;
    Code args[3] = {{"", PREC_CALL}, {"", PREC_CALL}, {"", PREC_CALL}};
    for (int i = 0; i < vector->count; i++)
        args[i] = emit_vector(emitter, vector->args[i]);
    switch (vector->kind) {
    case VECTOR_SCALAR: return emit_scalar(emitter, vector->expr);
    case VECTOR_VARIABLE: return (Code){emitter_name(emitter, vector->buffer), PREC_CALL};
    case VECTOR_NUMBERS: return emit_numbers(emitter, vector);
    case VECTOR_BY_LANES: return compute_by_lanes(emitter, vector);
    case VECTOR_CAST: return code_cast(cx, vector_type(emitter, vector->type), args[0]);
    case VECTOR_OPERATOR: return code_operator(cx, vector->helper.op, args);
    case VECTOR_SOURCE:
    case VECTOR_DESTINATION:
        if (!emit_near_address(emitter, vector->buffer, vector->expr, args))
            args[0] = emit_element_address(emitter,
                                           emitter_pointer(emitter, vector->buffer, vector->kind == VECTOR_DESTINATION),
                                           vector->buffer->type, vector->expr);
        if (vector->buffer->type == TYPE_BOOL && vector->kind == VECTOR_SOURCE) /* a mask is loaded as bytes */
            return code_cast(cx, "const uint8_t *", args[0]);
        return args[0];
    case VECTOR_CALL: break;
    }
    if (vector->helper.action == ACTION_LOOKUP)
        args[0] = code_cast(cx, "const uint8_t *", args[0]);
    return emit_helper_call(emitter, vector->helper, args, vector->count);
}

static Code emit_named(Emitter *emitter, const Vector *vector, const char *wanted)
{
    Code value = spell(emitter, vector);
    const char *name = emitter_bind(emitter, vector, wanted);
    text_line(emitter->text, "const %s %s = %s;", vector_type(emitter, vector->type), name, value.text);
    return (Code){name, PREC_CALL};
}

static Code emit_vector(Emitter *emitter, const Vector *vector)
{
    const char *name = map_get(&emitter->names, vector);
    if (name)
        return (Code){name, PREC_CALL};
    return vector->is_named ? emit_named(emitter, vector, "t") : spell(emitter, vector);
}

bool emit_vector_stmt(Emitter *emitter, const Stmt *stmt)
{
    const VectorStep *step = emitter->vector_step;
    if (!emitter->vectors || step > &vec_last(emitter->vectors->steps) || step->stmt != stmt)
        return false;
    emitter->vector_step++;
    Text *text = emitter->text;
    switch (step->kind) {
    case STEP_BY_LANES:
        open_lane_loop(emitter);
        emit_scalar_stmt(emitter, stmt);
        text_close(text);
        break;
    case STEP_DECLARE:
        text_line(text, "%s %s = {0};", vector_type(emitter, stmt->buffer->type),
                  emitter_bind(emitter, stmt->buffer, stmt->buffer->name));
        break;
    case STEP_ASSIGN:
        text_line(text, "%s = %s;", emitter_name(emitter, stmt->store.target->buffer),
                  spell(emitter, step->value).text);
        break;
    case STEP_STORE: text_line(text, "%s;", emit_vector(emitter, step->value).text); break;
    case STEP_SCATTER: {
        const char *values = emit_named(emitter, step->value, "lanes").text, *lane = open_lane_loop(emitter);
        const Expr *target = stmt->store.target;
        text_line(text, "%s = (%s)%s[%s];", emit_scalar(emitter, target).text, type_c_name(target->type), values, lane);
        text_close(text);
    }
    }
    return true;
}

void emit_vector_loop(Emitter *emitter, const Stmt *loop)
{
    const VectorLoop *vectors = emitter->vector_loops ? map_get(emitter->vector_loops, loop) : NULL;
    if (!vectors && stmt_contains(emitter->body, loop))
        cx_fail(emitter->cx, "internal error: %s changed after its vectors were chosen", emitter->function_name);
    if (!vectors || !vectors->steps.count) {
        emit_plain_loop(emitter, loop);
        return;
    }
    /* With no C block here, the names that it binds stay taken. The lane's own is only ever used in blocks. */
    const Scope *scope = emitter->scope;
    int lane_name = emitter->in_scope.count;
    emitter_bind(emitter, loop->loop.var, loop->loop.var->name);
    emitter->scope = scope_enter_loop(emitter->cx, scope, loop);
    emitter->vectors = vectors;
    emitter->vector_step = vectors->steps.items;
    emit_stmt(emitter, loop->loop.body);
    emitter->vectors = NULL;
    emitter->scope = scope;
    emitter->in_scope.items[lane_name] = vec_last(emitter->in_scope);
    emitter->in_scope.count--;
}
