/* Splits a small local buffer into one buffer per vector or scalar, each of which becomes a C variable.
 *
 *     let acc: f32[2, 16]                             let acc_0: f32[16] in register; let acc_1: ...
 *     vector for j < 16 { acc[1, j] += ... }    =>    vector for j < 16 { acc_1[j] += ... }
 *
 * Possible when, after unrolling, every access is at a constant position and the vectors do not overlap. C compilers
 * keep variables in registers far more reliably than arrays. */
#include "lower/passes.h"

#include "ir/simplify.h"
#include "ir/size.h"
#include "ir/walk.h"

enum { MOST_ELEMENTS = 4096 };

typedef struct Candidate {
    bool refused;
    bool in_parallel;      /* where it is declared */
    int64_t *lengths;      /* of the longest access that starts at each position */
    const Buffer **pieces; /* the piece that starts at each position */
} Candidate;

typedef struct Promotion {
    const Target *target;
    Map candidates;
    bool rewriting; /* the second walk */
    const Scope *scope;
    const Stmt *vector_loop;
    bool in_parallel;
} Promotion;

static const Expr *load_from_piece(Context *cx, const Candidate *candidate, int64_t start, const Expr *position)
{
    while (!candidate->pieces[start])
        start--;
    const Expr *subscript = simplify_expr(cx, NULL, expr_with(cx, OP_SUB, position, start));
    return expr_load(cx, candidate->pieces[start], &subscript);
}

/* `length` is that of an instruction's operand, or 0 for one element in each lane. */
static const Expr *visit_access(Context *cx, Promotion *promotion, const Expr *load, int64_t length)
{
    Candidate *candidate = map_get(&promotion->candidates, load->buffer);
    if (!candidate || candidate->refused)
        return load;
    const Expr *position = simplify_expr(cx, promotion->scope, expr_flat_position(cx, load)), *first = position;
    const Stmt *loop = promotion->vector_loop;
    int element_bytes = type_bytes(load->type);
    if (!length && loop && expr_contains(position, loop->loop.var) && lower_lane_bytes(loop) == element_bytes) {
        first = simplify_expr(cx, NULL, expr_sub(cx, position, loop->loop.var));
        length = lower_most_lanes(cx, loop);
    }
    length = length ? length : 1;
    int64_t start = 0;
    candidate->refused = !expr_get_int(first, &start) || start < 0 || start + length > buffer_elements(load->buffer) ||
                         length < 0 || (length > 1 && length * element_bytes > promotion->target->vector_bytes) ||
                         (length > 1 && (load->type == TYPE_BOOL || load->type == TYPE_INDEX)) ||
                         candidate->in_parallel != promotion->in_parallel;
    if (candidate->refused)
        return load;
    if (promotion->rewriting)
        return load_from_piece(cx, candidate, start, position);
    if (length > candidate->lengths[start])
        candidate->lengths[start] = length;
    return load;
}

static const Expr *visit_expr(Context *cx, const Expr *expr, void *state)
{
    expr = expr_map_args(cx, expr, visit_expr, state);
    return expr->kind == EXPR_LOAD ? visit_access(cx, state, expr, 0) : expr;
}

static const Stmt *visit_call(Context *cx, Promotion *promotion, const Stmt *stmt)
{
    const Instr *instr = stmt->call.instr;
    Stmt *call = stmt_clone(cx, stmt);
    call->call.args = (ExprList){0};
    for (int i = 0; i < stmt->call.args.count; i++) {
        const Expr *arg = stmt->call.args.items[i];
        if (i < instr->meaning->params.count && !instr_takes_value(instr, i)) {
            const Buffer *operand = instr->meaning->params.items[i];
            arg = visit_access(cx, promotion, expr_map_args(cx, arg, visit_expr, promotion),
                               buffer_in(operand, MEMORY_REGISTER) ? buffer_elements(operand) : -1);
        } else {
            arg = visit_expr(cx, arg, promotion);
        }
        vec_push(cx, &call->call.args, arg);
    }
    return call;
}

/* Makes the pieces, unless they would overlap or be too many. */
static const Stmt *declare_pieces(Context *cx, const Promotion *promotion, const Stmt *let, Candidate *candidate)
{
    const Buffer *buffer = let->buffer;
    int64_t elements = buffer_elements(buffer), covered = 0;
    StmtList lets = {0};
    for (int64_t start = 0; start < elements; start++) {
        int64_t length = candidate->lengths[start];
        candidate->refused |= start < covered && length > 1;
        if (start < covered || length == 0)
            continue;
        const char *name = length == elements ? buffer->name : cx_format(cx, "%s_%d", buffer->name, lets.count);
        Buffer *piece = buffer_new(cx, name, buffer->type, length > 1, (const Expr *[]){expr_index(cx, length)});
        piece->memory = MEMORY_REGISTER;
        piece->values = buffer->values;
        candidate->pieces[start] = piece;
        vec_push(cx, &lets, stmt_let(cx, piece));
        covered = start + length;
    }
    candidate->refused |= lets.count > 2 * target_registers(promotion->target, buffer->type) && !buffer->memory;
    return candidate->refused ? let : stmt_seq(cx, lets);
}

static const Stmt *visit_let(Context *cx, Promotion *promotion, const Stmt *let)
{
    const Buffer *buffer = let->buffer;
    Candidate *candidate = map_get(&promotion->candidates, buffer);
    int64_t elements = buffer_elements(buffer);
    if (promotion->rewriting)
        return candidate && !candidate->refused ? declare_pieces(cx, promotion, let, candidate) : let;
    if (elements < 1 || elements > MOST_ELEMENTS || buffer->alignment_bytes ||
        (buffer->memory && !buffer_in(buffer, MEMORY_REGISTER)) || (promotion->vector_loop && elements > 1))
        return let;
    candidate = cx_new(cx, Candidate);
    *candidate = (Candidate){false, promotion->in_parallel, cx_array(cx, int64_t, elements),
                             cx_array(cx, const Buffer *, elements)};
    map_put(cx, &promotion->candidates, buffer, candidate);
    return let;
}

static const Stmt *visit(Context *cx, const Scope *scope, const Stmt *stmt, void *state)
{
    Promotion *promotion = state;
    promotion->scope = scope;
    if (stmt->kind == STMT_LET || stmt->kind == STMT_CALL)
        return stmt->kind == STMT_LET ? visit_let(cx, promotion, stmt) : visit_call(cx, promotion, stmt);
    stmt = stmt_map_exprs(cx, stmt, visit_expr, promotion);
    const Stmt *vector_loop = promotion->vector_loop;
    bool in_parallel = promotion->in_parallel;
    if (stmt->kind == STMT_FOR && stmt->loop.kind == LOOP_VECTOR)
        promotion->vector_loop = stmt;
    promotion->in_parallel |= stmt->kind == STMT_FOR && stmt->loop.kind == LOOP_PARALLEL;
    stmt = scope_map_children(cx, scope, stmt, visit, state);
    promotion->vector_loop = vector_loop;
    promotion->in_parallel = in_parallel;
    return stmt;
}

/* What could not be split is an array after all; the C compiler may still find registers for it. */
static const Stmt *demote_the_rest(Context *cx, const Stmt *body, const Stmt *before)
{
    vec_each (let, stmt_find_all(cx, before, STMT_LET)) {
        if (!buffer_in((*let)->buffer, MEMORY_REGISTER) || !stmt_uses(body, (*let)->buffer))
            continue;
        Buffer *array = buffer_clone(cx, (*let)->buffer);
        array->memory = NULL;
        body = stmt_replace_buffer(cx, body, (*let)->buffer, array);
    }
    return body;
}

const Proc *lower_registers(Context *cx, const Proc *proc, const LowerOptions *options)
{
    Promotion promotion = {.target = options->target};
    visit(cx, NULL, proc->body, &promotion);
    promotion.rewriting = true;
    return proc_with_body(cx, proc, demote_the_rest(cx, visit(cx, NULL, proc->body, &promotion), proc->body));
}
