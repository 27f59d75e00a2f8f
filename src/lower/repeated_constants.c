/* Reads a constant once where neighbouring statements would each read it, as the rows of a tile do a channel's scale.
 *
 *     y[0, o] = f(acc[0], scale[o])         let scale_once: i32;  scale_once = scale[o]
 *     y[1, o] = f(acc[1], scale[o])    =>   y[0, o] = f(acc[0], scale_once);  y[1, o] = f(acc[1], scale_once)
 *
 * A C compiler takes a store of a byte to change anything, once assembly has hidden a pointer from it. */
#include "lower/passes.h"

#include "ir/linear.h"
#include "ir/walk.h"

enum { MOST_HELD = 4 };

typedef struct Reader {
    const Stmt *store;
    const Expr *lane; /* NULL outside a vector loop */
    int64_t lanes;
} Reader;

static bool read_reader(Context *cx, const Stmt *stmt, Reader *reader)
{
    bool is_vector = stmt->kind == STMT_FOR && stmt->loop.kind == LOOP_VECTOR && expr_is_int(stmt->loop.begin, 0);
    *reader = is_vector ? (Reader){stmt->loop.body, stmt->loop.var, loop_constant_extent(cx, stmt)}
                        : (Reader){stmt, .lanes = 1};
    return reader->store->kind == STMT_STORE && type_bytes(reader->store->store.target->type) == 1 &&
           reader->lanes > 0 && (!is_vector || lower_lane_bytes(stmt) == type_bytes(TYPE_I32));
}

/* Those that are always evaluated, and whose lanes are neighbours. */
static void collect_constants(Context *cx, const Reader *reader, const Expr *expr, ExprList *found)
{
    if (expr->kind != EXPR_LOAD) {
        for (int i = 0; i < expr->count && !expr_is_choice(expr); i++)
            collect_constants(cx, reader, expr->args[i], found);
        return;
    }
    const Expr *position = expr_flat_position(cx, expr);
    int64_t stride = 1;
    if (expr->buffer->values && !expr_find(position, EXPR_LOAD) && exprs_find(*found, expr) < 0 &&
        (!reader->lane || linear_stride(cx, position, reader->lane, &stride)) && stride == 1)
        vec_push(cx, found, expr);
}

/* The same for equal reads in different vector loops. */
static const Expr *key_of(Context *cx, const Reader *reader, const Expr *load)
{
    const Expr *position = expr_flat_position(cx, load);
    position = reader->lane ? expr_replace(cx, position, reader->lane, expr_index(cx, 0)) : position;
    return linear_expr(cx, linear_of(cx, position));
}

typedef struct Constant {
    const Buffer *buffer;
    const Expr *key;
    int64_t lanes;
    int readers;
    const Buffer *held;
} Constant;
typedef Vec(Constant) ConstantList;

static Constant *constant_for(Context *cx, ConstantList *constants, const Reader *reader, const Expr *load)
{
    const Expr *key = key_of(cx, reader, load);
    vec_each (constant, *constants)
        if (constant->buffer == load->buffer && constant->key == key && constant->lanes == reader->lanes)
            return constant;
    vec_push(cx, constants, ((Constant){load->buffer, key, .lanes = reader->lanes}));
    return cx->failed ? NULL : &vec_last(*constants);
}

static void hold(Context *cx, Constant *constant, const Reader *reader, const Expr *load, StmtList *parts)
{
    Buffer *held = buffer_new(cx, cx_format(cx, "%s_once", load->buffer->name), load->type, reader->lane != NULL,
                              (const Expr *[]){expr_index(cx, reader->lanes)});
    held->values = load->buffer->values;
    constant->held = held;
    const Expr *lane = reader->lane ? expr_var(cx, reader->lane->name) : NULL;
    const Stmt *fill =
        stmt_store(cx, expr_load(cx, held, &lane), lane ? expr_replace(cx, load, reader->lane, lane) : load);
    vec_push(cx, parts, stmt_let(cx, held));
    vec_push(cx, parts,
             lane ? stmt_for(cx, (Loop){lane, expr_index(cx, 0), held->shape[0], LOOP_VECTOR, .body = fill}) : fill);
}

/* Appends the statements from `first` to before `end`, all of which are readers. */
static void share_in_run(Context *cx, const Stmt *seq, int first, int end, StmtList *parts)
{
    ConstantList constants = {0};
    int repeated = 0;
    for (int is_counted = 0; is_counted < 2; is_counted++) {
        for (int i = first; i < end && !cx->failed; i++) {
            const Stmt *stmt = stmt_at(seq, i);
            Reader reader;
            ExprList loads = {0};
            read_reader(cx, stmt, &reader);
            collect_constants(cx, &reader, reader.store->store.value, &loads);
            vec_each (load, loads) {
                Constant *constant = constant_for(cx, &constants, &reader, *load);
                if (constant && !is_counted)
                    repeated += ++constant->readers == 2;
                if (!constant || !is_counted || constant->readers < 2 || repeated > MOST_HELD)
                    continue;
                if (!constant->held)
                    hold(cx, constant, &reader, *load, parts);
                stmt = stmt_replace_expr(cx, stmt, *load, expr_load(cx, constant->held, &reader.lane));
            }
            if (is_counted)
                vec_push(cx, parts, stmt);
        }
    }
}

static const Stmt *share(Context *cx, const Stmt *stmt, void *state)
{
    if (stmt->kind == STMT_FOR && stmt->loop.kind == LOOP_VECTOR)
        return stmt;
    stmt = stmt_map_children(cx, stmt, share, state);
    if (stmt->kind != STMT_SEQ)
        return stmt;
    StmtList parts = {0};
    for (int first = 0, end = 0; first < stmt_count(stmt); first = ++end) {
        Reader reader;
        while (end < stmt_count(stmt) && read_reader(cx, stmt_at(stmt, end), &reader))
            end++;
        share_in_run(cx, stmt, first, end, &parts);
        if (end < stmt_count(stmt))
            vec_push(cx, &parts, stmt_at(stmt, end));
    }
    return parts.count == stmt_count(stmt) ? stmt : stmt_seq(cx, parts);
}

const Proc *lower_repeated_constants(Context *cx, const Proc *proc, const LowerOptions *options)
{
    return options->target->reach_bytes ? proc_with_body(cx, proc, share(cx, proc->body, NULL)) : proc;
}
