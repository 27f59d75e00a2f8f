/* Prints and verifies the code of vector loops. */
#include "lower/vector_code.h"

#include "ir/walk.h"
#include "syntax/print.h"

static const char *print_vector(Context *cx, const VectorLoop *loop, const Vector *vector)
{
    NameList parts = {0};
    for (int i = 0; i < (vector->numbers ? loop->count : vector->count); i++)
        vec_push(cx, &parts,
                 vector->numbers ? cx_format(cx, "%d", vector->numbers[i]) : print_vector(cx, loop, vector->args[i]));
    const char *head = helper_type(cx, vector->type, loop->width);
    switch (vector->kind) {
    case VECTOR_SCALAR: return print_expr(cx, vector->expr);
    case VECTOR_SOURCE:
    case VECTOR_DESTINATION: return cx_format(cx, "&%s[%s]", vector->buffer->name, print_expr(cx, vector->expr));
    case VECTOR_VARIABLE: return vector->buffer->name;
    case VECTOR_BY_LANES: return cx_format(cx, "lane_by_lane(%s)", print_expr(cx, vector->expr));
    case VECTOR_OPERATOR:
    case VECTOR_CALL: head = helper_name(cx, vector->helper); break;
    case VECTOR_NUMBERS:
    case VECTOR_CAST: break;
    }
    return cx_format(cx, "%s(%s)", head, text_join(cx, parts, ", "));
}

static const char *print_step(Context *cx, const VectorLoop *loop, const VectorStep *step)
{
    const char *value = step->value ? print_vector(cx, loop, step->value) : NULL;
    switch (step->kind) {
    case STEP_BY_LANES: return cx_format(cx, "lane by lane: %s", print_stmt(cx, step->stmt));
    case STEP_DECLARE: return cx_format(cx, "let %s", step->stmt->buffer->name);
    case STEP_ASSIGN: return cx_format(cx, "%s = %s", step->stmt->store.target->buffer->name, value);
    case STEP_SCATTER: return cx_format(cx, "lane by lane: %s = %s", print_expr(cx, step->stmt->store.target), value);
    case STEP_STORE: break;
    }
    return value;
}

const char *vector_code_print(Context *cx, const Proc *lowered)
{
    Text text = {.cx = cx, .indent_width = 2};
    vec_each (stmt, stmt_find_all(cx, lowered->body, STMT_FOR)) {
        const VectorLoop *loop = lowered->vector_loops ? map_get(lowered->vector_loops, *stmt) : NULL;
        if (!loop || !loop->steps.count)
            continue;
        text_open(&text, "%s in %d of %d lanes", (*stmt)->loop.var->name, (int)loop->count, (int)loop->width);
        vec_each (step, loop->steps)
            text_lines(&text, print_step(cx, loop, step));
        text_close(&text);
    }
    return text_string(&text);
}

/* The lanes that an operand must have, if it is a vector. */
static Type operand_type(const VectorLoop *loop, const Vector *vector, int position)
{
    Helper helper = vector->helper;
    if (vector->kind == VECTOR_CAST)
        return vector->args[0]->type;
    if (helper.action == ACTION_FROM || helper.action == ACTION_CONVERT)
        return helper.other;
    bool is_mask = helper.action == ACTION_OP && helper.op == OP_SELECT && position == 0;
    return is_mask || helper.action == ACTION_GATHER ? vector_carrier(loop, TYPE_BOOL) : helper.type;
}

static bool is_well_typed(Context *cx, const VectorLoop *loop, const Vector *vector)
{
    bool is_right = vector->kind != VECTOR_CALL || helper_portable(cx, vector->helper).signature;
    for (int i = 0; i < vector->count; i++) {
        const Vector *operand = vector->args[i];
        if (operand->expr && operand->kind != VECTOR_BY_LANES)
            is_right &= !vector_varies(loop, operand->expr);
        else
            is_right &= operand->type == operand_type(loop, vector, i) && is_well_typed(cx, loop, operand);
    }
    return is_right;
}

/* A store of halves rounds its floats. */
static Type stored_lanes(const VectorLoop *loop, const VectorStep *step)
{
    Type type = step->stmt->store.target->type;
    return vector_carrier(loop, vector_has_carrier(loop, type) || !type_is_half(type) ? type : TYPE_F32);
}

bool vector_code_verify(Context *cx, const VectorLoop *loop)
{
    vec_each (step, loop->steps)
        if (step->value && (!is_well_typed(cx, loop, step->value) || step->value->type != stored_lanes(loop, step)))
            return cx_fail(cx, "internal error: ill-typed vector code: %s", print_step(cx, loop, step));
    return true;
}
