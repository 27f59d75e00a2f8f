/* A vector loop as C: each statement is done for all lanes at once.
 *
 * All values of one loop have lanes of one width. A narrower integer is carried sign- or zero-extended, and a bool as a
 * mask. Whatever has no vector form, such as a gather or a guarded read, is done lane by lane on its own, so a vector
 * loop is never refused and is only as slow as its slowest part. */
#include "emit/emitter.h"

#include "ir/linear.h"
#include "ir/simplify.h"
#include "ir/walk.h"

static Code emit_vector(Emitter *emitter, const Expr *expr);

static bool varies(const Lanes *lanes, const Expr *expr)
{
    if (expr == lanes->var || (expr->kind == EXPR_LOAD && buffers_find(lanes->scalars, expr->buffer) >= 0))
        return true;
    for (int i = 0; i < expr->count; i++)
        if (varies(lanes, expr->args[i]))
            return true;
    return false;
}

static bool has_carrier(const Lanes *lanes, Type type)
{
    return type != TYPE_INDEX && (!type_is_float(type) || type_bytes(type) == lanes->lane_bytes);
}

static Type carrier(const Lanes *lanes, Type type)
{
    return type != TYPE_BOOL && type_bytes(type) == lanes->lane_bytes ? type : type_integer(lanes->lane_bytes, true);
}

static const char *vector_type(const Emitter *emitter, Type type)
{
    return helper_type(emitter->cx, carrier(emitter->lanes, type), emitter->lanes->width);
}

static Code call_helper(Emitter *emitter, Type type, const char *action, const Code *args, int count)
{
    return code_call(emitter->cx, cx_format(emitter->cx, "%s_%s", vector_type(emitter, type), action), args, count);
}

static Code code_count(const Emitter *emitter, int64_t count)
{
    return (Code){cx_format(emitter->cx, "%d", (int)count), PREC_CALL};
}

/* The element that lane 0 accesses, if the other lanes' follow it; else NULL. */
static const Expr *first_of_run(Emitter *emitter, const Expr *load)
{
    Context *cx = emitter->cx;
    const Lanes *lanes = emitter->lanes;
    const Expr *first = linear_expr(cx, linear_of(cx, expr_sub(cx, emit_position(emitter, load), lanes->var)));
    int64_t variable_lanes = emitter_variable_lanes(emitter, load->buffer);
    if (varies(lanes, first) || load->type == TYPE_BOOL || !has_carrier(lanes, load->type))
        return NULL;
    return variable_lanes && (variable_lanes != lanes->width || !expr_is_int(first, 0)) ? NULL : first;
}

static bool is_held_as_vector(Emitter *emitter, const Expr *load)
{
    return buffers_find(emitter->lanes->scalars, load->buffer) >= 0 ||
           (emitter_variable_lanes(emitter, load->buffer) && first_of_run(emitter, load));
}

/* Stores `value` to a run in memory, or without one loads the run. */
static Code move_run(Emitter *emitter, const Expr *load, const Expr *first, int64_t length, const Code *value)
{
    Context *cx = emitter->cx;
    bool is_part = length < emitter->lanes->width, is_narrow = carrier(emitter->lanes, load->type) != load->type;
    Type moved = value && is_narrow ? type_integer(type_bytes(load->type), true) : load->type;
    Code args[3] = {
        {cx_format(cx, "&%s[%s]", emitter_name(emitter, load->buffer), emit_scalar(emitter, first).text), PREC_UNARY}};
    int count = 1;
    if (value)
        args[count++] = *value;
    if (is_part)
        args[count++] = code_count(emitter, length);
    const char *action = cx_format(cx, "%s%s%s%s", value ? "store" : "load", is_narrow ? "_" : "",
                                   is_narrow ? type_name(moved) : "", is_part ? "_part" : "");
    return call_helper(emitter, load->type, action, args, count);
}

/* A whole vector needs no mask, and its other lanes are never stored. */
static Code load_run(Emitter *emitter, const Expr *load, const Expr *first, int64_t length)
{
    int64_t width = emitter->lanes->width;
    bool has_room =
        length < width && range_of(emitter->cx, emitter->scope, first).max <= buffer_elements(load->buffer) - width;
    return move_run(emitter, load, first, has_room ? width : length, NULL);
}

static bool is_scattered(Emitter *emitter, const Expr *load)
{
    Scattering scattering;
    const char *helper = cx_format(emitter->cx, "%s_permute", vector_type(emitter, TYPE_BOOL));
    return map_get_name(&emitter->target->helpers, helper) && emit_find_scattering(emitter, load, &scattering);
}

static Code lane_numbers(Emitter *emitter, const int *numbers)
{
    NameList items = {0};
    for (int lane = 0; lane < emitter->lanes->count; lane++)
        vec_push(emitter->cx, &items, code_count(emitter, numbers[lane]).text);
    const char *list = text_join(emitter->cx, items, ", ");
    return (Code){cx_format(emitter->cx, "((%s){%s})", vector_type(emitter, TYPE_BOOL), list), PREC_CALL};
}

static Code load_scattered(Emitter *emitter, const Expr *load)
{
    Context *cx = emitter->cx;
    const char *mask_type = vector_type(emitter, TYPE_BOOL);
    Scattering scattering;
    emit_find_scattering(emitter, load, &scattering);
    Code places = lane_numbers(emitter, scattering.place_of_lane), joined = places;
    for (int i = 0; i < scattering.run_count; i++) {
        const Expr *first =
            simplify_expr(cx, NULL, expr_with(cx, OP_ADD, scattering.origin, scattering.runs[i].offset));
        Code run = load_run(emitter, load, first, scattering.runs[i].length);
        Code part = call_helper(emitter, TYPE_BOOL, "permute", (Code[]){code_cast(cx, mask_type, run), places}, 2);
        int chosen[MOST_LANES];
        for (int lane = 0; lane < emitter->lanes->count; lane++)
            chosen[lane] = -(scattering.run_of_lane[lane] == i);
        joined = i ? call_helper(emitter, TYPE_BOOL, "select", (Code[]){lane_numbers(emitter, chosen), part, joined}, 3)
                   : part;
    }
    return code_cast(cx, vector_type(emitter, load->type), joined);
}

/* The byte that picks this element from a table of bytes, if the target can do that in every lane; else NULL. */
static const Expr *lookup_key(Emitter *emitter, const Expr *load, const Expr **table_start)
{
    Context *cx = emitter->cx;
    if (emitter->lanes->lane_bytes != 1 || !type_is_integer(load->type) ||
        !map_get_name(&emitter->target->helpers, cx_format(cx, "%s_lookup", vector_type(emitter, TYPE_U8))))
        return NULL;
    const Expr *position = emit_position(emitter, load), *key = expr_find(position, EXPR_LOAD);
    if (!key || !type_is_integer(key->type) || type_bytes(key->type) != 1)
        return NULL;
    Type sum_type = expr_contains(position, expr_cast(cx, TYPE_I32, key)) ? TYPE_I32 : TYPE_INDEX;
    const Expr *entry = expr_with(cx, OP_ADD, expr_cast(cx, sum_type, key), -type_min(key->type));
    *table_start = simplify_expr(cx, NULL, expr_sub(cx, position, expr_cast(cx, TYPE_INDEX, entry)));
    Range starts = range_of(cx, emitter->scope, *table_start);
    bool is_whole_table = starts.min >= 0 && starts.max < buffer_elements(load->buffer) - UINT8_MAX;
    return is_whole_table && !varies(emitter->lanes, *table_start) ? key : NULL;
}

static Code look_up(Emitter *emitter, const Expr *load, const Expr *table_start, const Expr *key)
{
    Context *cx = emitter->cx;
    const Expr *entry = key->type == TYPE_U8 ? key : expr_with(cx, OP_BIT_XOR, expr_cast(cx, TYPE_U8, key), 128);
    const char *start = emit_scalar(emitter, table_start).text;
    Code table = {cx_format(cx, "(const uint8_t *)&%s[%s]", emitter_name(emitter, load->buffer), start), PREC_UNARY};
    Code found = call_helper(emitter, TYPE_U8, "lookup", (Code[]){table, emit_vector(emitter, entry)}, 2);
    return code_cast(cx, vector_type(emitter, load->type), found);
}

/* True if evaluating this in every lane reads nothing out of bounds. */
static bool is_safe_unguarded(Emitter *emitter, const Expr *expr)
{
    for (int i = 0; i < expr->count; i++)
        if (!is_safe_unguarded(emitter, expr->args[i]))
            return false;
    if (expr->kind != EXPR_LOAD)
        return true;
    Range range = range_of(emitter->cx, emitter->scope, emit_position(emitter, expr));
    return range.min >= 0 && range.max < buffer_elements(expr->buffer);
}

/* `whole` asks the same of every part; else parts may be computed beforehand, lane by lane. */
static bool has_vector_form(Emitter *emitter, const Expr *expr, bool whole)
{
    const Lanes *lanes = emitter->lanes;
    if (!has_carrier(lanes, expr->type))
        return false;
    if (!varies(lanes, expr))
        return true;
    if (expr->kind == EXPR_LOAD) {
        const Expr *table_start, *key = lookup_key(emitter, expr, &table_start);
        return key ? has_vector_form(emitter, key, true)
                   : is_held_as_vector(emitter, expr) || first_of_run(emitter, expr) || is_scattered(emitter, expr);
    }
    if (expr->kind == EXPR_OP && lanes->lane_bytes != type_bytes(TYPE_I32) && op_facts[expr->op].properties & ON_I32)
        return false;
    /* A choice that is the same in all lanes stays lazy, unless a part of it has to be computed beforehand. */
    bool needs_guard = expr_is_choice(expr) && !is_safe_unguarded(emitter, expr);
    if (needs_guard && (expr->op != OP_SELECT || varies(lanes, expr->args[0])))
        return false;
    for (int i = 0; i < expr->count; i++)
        if (!has_carrier(lanes, expr->args[i]->type) ||
            ((whole || needs_guard) && !has_vector_form(emitter, expr->args[i], true)))
            return false;
    return true;
}

static void open_lane_loop(Emitter *emitter)
{
    const char *name = emitter_name(emitter, emitter->lanes->var);
    text_open(emitter->text, "for (%s %s = 0; %s < %d; %s++)", type_c_name(emitter->index_type), name, name,
              (int)emitter->lanes->count, name);
    emitter->lanes->one_by_one = true;
}

static void close_lane_loop(Emitter *emitter)
{
    emitter->lanes->one_by_one = false;
    text_close(emitter->text);
}

static Code in_a_lane(Emitter *emitter, const Expr *expr)
{
    Code value = emit_scalar(emitter, expr);
    return expr->type != TYPE_BOOL
               ? value
               : code_operator(emitter->cx, OP_SELECT, (Code[]){value, {"-1", PREC_UNARY}, {"0", PREC_CALL}});
}

static Code compute_lane_by_lane(Emitter *emitter, const Expr *expr)
{
    const char *name = emitter_bind(emitter, NULL, "lanes");
    text_line(emitter->text, "%s %s = {0};", vector_type(emitter, expr->type), name);
    open_lane_loop(emitter);
    text_line(emitter->text, "%s[%s] = %s;", name, emitter_name(emitter, emitter->lanes->var),
              in_a_lane(emitter, expr).text);
    close_lane_loop(emitter);
    return (Code){name, PREC_CALL};
}

static Code wrapped(Emitter *emitter, Type type, Code value)
{
    bool is_narrow = type_is_integer(type) && carrier(emitter->lanes, type) != type;
    return is_narrow ? call_helper(emitter, type, cx_format(emitter->cx, "wrap_%s", type_name(type)), &value, 1)
                     : value;
}

static Code emit_vector_cast(Emitter *emitter, const Expr *expr)
{
    Context *cx = emitter->cx;
    const Expr *operand = expr->args[0];
    Type to = expr->type, from = operand->type, from_carrier = carrier(emitter->lanes, from),
         to_carrier = carrier(emitter->lanes, to);
    if (to == TYPE_BOOL || from == TYPE_BOOL)
        return emit_vector(emitter, to == TYPE_BOOL
                                        ? expr_with(cx, OP_NE, operand, 0)
                                        : expr_select(cx, operand, expr_int(cx, to, 1), expr_int(cx, to, 0)));
    if (type_is_float(from) && to != to_carrier) {
        const Expr *wide = expr_with(cx, OP_MAX, expr_cast(cx, to_carrier, operand), type_min(to));
        return emit_vector(emitter, expr_with(cx, OP_MIN, wide, type_max(to)));
    }
    Code value = emit_vector(emitter, operand);
    if (type_is_float(from) || type_is_float(to))
        return call_helper(emitter, to,
                           cx_format(cx, "%s_%s", type_is_float(from) ? "from" : "convert", type_name(from_carrier)),
                           &value, 1);
    if (from_carrier != to_carrier)
        value = code_cast(cx, vector_type(emitter, to), value);
    return range_fits(range_of(cx, emitter->scope, operand), to) ? value : wrapped(emitter, to, value);
}

static bool shifts_by_constant(const Expr *expr)
{
    int64_t amount;
    return (expr->op == OP_SHL || expr->op == OP_SHR) && expr_get_int(expr->args[1], &amount) && amount >= 0 &&
           amount < INT64_C(8) * type_bytes(expr->type);
}

static Code emit_constant_shift(Emitter *emitter, const Expr *expr)
{
    Context *cx = emitter->cx;
    Code args[2] = {emit_vector(emitter, expr->args[0]),
                    {cx_format(cx, "%d", (int)expr->args[1]->value.integer), PREC_CALL}};
    if (expr->op == OP_SHR)
        return code_operator(cx, OP_SHR, args);
    args[0] = code_cast(cx, vector_type(emitter, type_integer(emitter->lanes->lane_bytes, false)), args[0]);
    Code result = code_cast(cx, vector_type(emitter, expr->type), code_operator(cx, OP_SHL, args));
    return range_proves_no_wrap(cx, emitter->scope, expr) ? result : wrapped(emitter, expr->type, result);
}

/* A target that must do more to the result of a comparison has a helper for it. */
static Code as_mask(Emitter *emitter, Type compared, Code comparison)
{
    Context *cx = emitter->cx;
    Code mask = code_cast(cx, vector_type(emitter, TYPE_BOOL), comparison);
    const char *helper = cx_format(cx, "%s_mask", vector_type(emitter, compared));
    return map_get_name(&emitter->target->helpers, helper) ? code_call(cx, helper, &mask, 1) : mask;
}

static Code emit_vector_operation(Emitter *emitter, const Expr *expr)
{
    Context *cx = emitter->cx;
    Op op = expr->op;
    if (expr->kind != EXPR_OP)
        return emit_vector(emitter, expr);
    if (shifts_by_constant(expr))
        return emit_constant_shift(emitter, expr);
    const Expr *fused[3];
    Code args[3] = {{"", PREC_CALL}, {"", PREC_CALL}, {"", PREC_CALL}};
    bool fuses = emit_fuses(emitter, expr, emitter->lanes->width, fused);
    bool stays_lazy = op == OP_SELECT && !varies(emitter->lanes, expr->args[0]);
    for (int i = 0; i < (fuses ? 3 : expr->count); i++)
        args[i] = stays_lazy && i == 0 ? emit_scalar(emitter, expr->args[0])
                                       : emit_vector(emitter, fuses ? fused[i] : expr->args[i]);
    if (fuses)
        return call_helper(emitter, expr->type, "fma", args, 3);
    if (op_facts[op].properties & COMPARES)
        return as_mask(emitter, expr->args[0]->type, code_operator(cx, op, args));
    if (op == OP_AND || op == OP_OR || op == OP_NOT)
        return code_operator(cx, op == OP_AND ? OP_BIT_AND : op == OP_OR ? OP_BIT_OR : OP_BIT_NOT, args);
    if (stays_lazy || op == OP_BIT_AND || op == OP_BIT_OR || op == OP_BIT_XOR)
        return code_operator(cx, op, args);
    bool is_arithmetic = op == OP_ADD || op == OP_SUB || op == OP_MUL || op == OP_NEG;
    if (op == OP_BIT_NOT || (type_is_float(expr->type) && (is_arithmetic || op == OP_DIV)))
        return wrapped(emitter, expr->type, code_operator(cx, op, args));
    if ((op == OP_EXP || op == OP_TANH || op == OP_ERF) && expr->type == TYPE_F32 && !emitter->file->options.strict_fp)
        return call_helper(emitter, expr->type, cx_format(cx, "fast_%s", helper_action(op)), args, 1);
    Code result = call_helper(emitter, expr->type, helper_action(op), args, expr->count);
    return op == OP_SELECT || type_is_float(expr->type) || range_proves_no_wrap(cx, emitter->scope, expr)
               ? result
               : wrapped(emitter, expr->type, result);
}

static Code emit_vector(Emitter *emitter, const Expr *expr)
{
    if (!varies(emitter->lanes, expr))
        return call_helper(emitter, expr->type, "splat", (Code[]){in_a_lane(emitter, expr)}, 1);
    if (!has_vector_form(emitter, expr, false))
        return compute_lane_by_lane(emitter, expr);
    if (expr->kind != EXPR_LOAD)
        return expr->kind == EXPR_CAST ? emit_vector_cast(emitter, expr)
                                       : emit_vector_operation(emitter, emit_with_shift_in_range(emitter, expr));
    if (is_held_as_vector(emitter, expr))
        return (Code){emitter_name(emitter, expr->buffer), PREC_CALL};
    const Expr *table_start, *key = lookup_key(emitter, expr, &table_start);
    if (key)
        return look_up(emitter, expr, table_start, key);
    const Expr *first = first_of_run(emitter, expr);
    return first ? load_run(emitter, expr, first, emitter->lanes->count) : load_scattered(emitter, expr);
}

/* The `x + z`, if this is `T(min(max(x, least), most) + z)` and the limits do no more than keep it within T. */
static const Expr *unclamped(Emitter *emitter, const Expr *narrowed)
{
    Context *cx = emitter->cx;
    const Expr *value = narrowed->kind == EXPR_CAST ? narrowed->args[0] : narrowed;
    int64_t offset = 0;
    if ((expr_is_op(value, OP_ADD) || expr_is_op(value, OP_SUB)) && value->type == TYPE_I32 &&
        expr_get_int(value->args[1], &offset)) {
        offset = value->op == OP_ADD ? offset : -offset;
        value = value->args[0];
    }
    if (value->type != TYPE_I32 || !expr_is_op(value, OP_MIN) ||
        !expr_is_int(value->args[1], type_max(narrowed->type) - offset) || !expr_is_op(value->args[0], OP_MAX) ||
        !expr_is_int(value->args[0]->args[1], type_min(narrowed->type) - offset))
        return NULL;
    const Expr *sum = expr_with(cx, OP_ADD, value->args[0]->args[0], offset);
    return offset == 0 || (expr_is_op(sum, OP_ADD) && range_proves_no_wrap(cx, emitter->scope, sum)) ? sum : NULL;
}

static bool store_saturated(Emitter *emitter, const Expr *target, const Expr *stored)
{
    Context *cx = emitter->cx;
    const Lanes *lanes = emitter->lanes;
    const char *helper =
        cx_format(cx, "%s_store_%s_saturated", helper_type(cx, TYPE_I32, lanes->width), type_name(target->type));
    if (lanes->count < lanes->width || lanes->lane_bytes != 4 || type_bytes(target->type) >= 4 ||
        !map_get_name(&emitter->target->helpers, helper))
        return false;
    const Expr *first = first_of_run(emitter, target), *value = unclamped(emitter, stored);
    if (!first || !value)
        return false;
    Code wide = emit_vector(emitter, value);
    text_line(emitter->text, "%s(&%s[%s], %s);", helper, emitter_name(emitter, target->buffer),
              emit_scalar(emitter, first).text, wide.text);
    return true;
}

static void emit_vector_store(Emitter *emitter, const Stmt *store)
{
    Context *cx = emitter->cx;
    const Lanes *lanes = emitter->lanes;
    const Expr *target = store->store.target, *stored = store_whole_value(cx, &store->store);
    const char *name = emitter_name(emitter, target->buffer);
    if (is_held_as_vector(emitter, target)) {
        Code value = emit_vector(emitter, stored);
        if (target->buffer->rank && lanes->count < buffer_elements(target->buffer))
            value = call_helper(emitter, target->type, "merge",
                                (Code[]){{name, PREC_CALL}, value, code_count(emitter, lanes->count)}, 3);
        text_line(emitter->text, "%s = %s;", name, value.text);
        return;
    }
    if (store_saturated(emitter, target, stored))
        return;
    /* A narrow store drops the high bits by itself. */
    if (stored->kind == EXPR_CAST && type_is_integer(stored->args[0]->type) && stored->args[0]->type != TYPE_INDEX &&
        type_is_integer(stored->type) && carrier(lanes, stored->args[0]->type) == carrier(lanes, stored->type) &&
        type_bytes(stored->type) < lanes->lane_bytes)
        stored = stored->args[0];
    Code value = emit_vector(emitter, stored);
    const Expr *first = first_of_run(emitter, target);
    if (first) {
        text_line(emitter->text, "%s;", move_run(emitter, target, first, lanes->count, &value).text);
        return;
    }
    const char *values = emitter_bind(emitter, NULL, "lanes");
    text_line(emitter->text, "const %s %s = %s;", vector_type(emitter, target->type), values, value.text);
    open_lane_loop(emitter);
    text_line(emitter->text, "%s = (%s)%s[%s];", emit_scalar(emitter, target).text, type_c_name(target->type), values,
              emitter_name(emitter, lanes->var));
    close_lane_loop(emitter);
}

static bool is_done_at_once(Emitter *emitter, const Stmt *stmt)
{
    if (stmt->kind == STMT_STORE)
        return has_vector_form(emitter, store_whole_value(emitter->cx, &stmt->store), false);
    for (int i = 0; i < stmt_expr_count(stmt); i++)
        if (varies(emitter->lanes, stmt_expr(stmt, i)))
            return false;
    return stmt->kind != STMT_CALL;
}

void emit_vector_stmt(Emitter *emitter, const Stmt *stmt)
{
    if (!is_done_at_once(emitter, stmt)) {
        open_lane_loop(emitter);
        emit_stmt(emitter, stmt);
        close_lane_loop(emitter);
    } else if (stmt->kind == STMT_LET) {
        vec_push(emitter->cx, &emitter->lanes->scalars, stmt->buffer);
        text_line(emitter->text, "%s %s = {0};", vector_type(emitter, stmt->buffer->type),
                  emitter_bind(emitter, stmt->buffer, stmt->buffer->name));
    } else if (stmt->kind == STMT_STORE) {
        emit_vector_store(emitter, stmt);
    } else {
        emit_stmt(emitter, stmt);
    }
}

/* A scalar can be held as a vector if its lanes read back as its own type. */
static bool can_hold_locals(Context *cx, const Lanes *lanes, const Stmt *loop)
{
    StmtList lets = {0};
    stmt_collect(cx, loop, STMT_LET, &lets);
    vec_each (let, lets) {
        const Buffer *buffer = (*let)->buffer;
        if (buffer->rank || !buffer_in(buffer, MEMORY_REGISTER) || buffer->type == TYPE_INDEX ||
            carrier(lanes, buffer->type) != buffer->type)
            return false;
    }
    return lets.count == 0 || !stmt_find(loop, STMT_CALL);
}

void emit_vector_loop(Emitter *emitter, const Stmt *loop)
{
    Lanes lanes = {
        .var = loop->loop.var, .count = loop_constant_extent(emitter->cx, loop), .lane_bytes = lower_lane_bytes(loop)};
    lanes.width = emitter->target->vector_bytes / lanes.lane_bytes;
    if (lanes.count < 2 || lanes.count > lanes.width || !expr_is_int(loop->loop.begin, 0) ||
        !can_hold_locals(emitter->cx, &lanes, loop)) {
        emit_plain_loop(emitter, loop);
        return;
    }
    /* There is no C block here, so the names that it binds stay taken; the lane's own name is only ever used in blocks.
     */
    const Scope *scope = emitter->scope;
    int lane_name = emitter->in_scope.count;
    emitter_bind(emitter, lanes.var, lanes.var->name);
    emitter->scope = scope_enter_loop(emitter->cx, scope, loop);
    emitter->lanes = &lanes;
    emit_vector_stmt(emitter, loop->loop.body);
    emitter->lanes = NULL;
    emitter->scope = scope;
    emitter->in_scope.items[lane_name] = vec_last(emitter->in_scope);
    emitter->in_scope.count--;
}
