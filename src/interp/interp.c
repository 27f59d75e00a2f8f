/* A procedure is first copied into a tree of nodes and steps, in which variables and buffers are already looked up,
 * and that tree is then walked. Operations mean what `op_apply` says, reductions what they are taken apart into, and
 * calls what their instruction's meaning does. The marks on loops are ignored.
 *
 * The one trick: a sum of loop variables is not evaluated. It is a cell that each of its loops keeps up to date. */
#include "interp/interp.h"

#include "base/map.h"
#include "base/text.h"
#include "ir/linear.h"
#include "ir/reduction.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { JUNK_BYTE = 0x45 }; /* as a float, thousands; as an integer, odd */

typedef struct Storage {
    const Buffer *buffer;
    int64_t extents[MAX_RANK];
    void *elements;
    size_t owned_bytes; /* 0 for a parameter */
} Storage;

typedef enum NodeKind { NODE_CELL, NODE_LOAD, NODE_CAST, NODE_OP, NODE_SELECT, NODE_AND, NODE_OR } NodeKind;

typedef struct Node {
    NodeKind kind;
    Type type, operand_type;
    Op op;
    int count;
    struct Node *args;
    Scalar cell;
    const Storage *storage;
} Node;

typedef struct Follower {
    int64_t *cell;
    int64_t coefficient;
} Follower;

typedef struct Counter {
    int64_t value;
    Vec(Follower) followers;
} Counter;

typedef struct Step {
    const Stmt *stmt;
    Node *nodes;           /* bounds, condition, extents, or target and value */
    struct Step *children; /* as `stmt_child` numbers them */
    Counter counter;
    Storage *storage;
} Step;

typedef struct Machine {
    Context *cx;
    Map counters, storages;
    Vec(Storage *) locals;
    bool junk;
    const Stmt *running; /* to blame */
} Machine;

/* Preparing */

static Node *prepare_exprs(Machine *machine, const Expr *const *exprs, int count);

static bool prepare_cell(Machine *machine, const Expr *index, Node *node)
{
    Linear sum = linear_of(machine->cx, index);
    vec_each (term, sum.terms) {
        if (!map_get(&machine->counters, term->atom))
            return false;
    }
    node->cell.integer = sum.constant;
    vec_each (term, sum.terms) {
        Counter *counter = map_get(&machine->counters, term->atom);
        vec_push(machine->cx, &counter->followers, (Follower){&node->cell.integer, term->coefficient});
    }
    return true;
}

static void prepare_expr(Machine *machine, const Expr *expr, Node *node)
{
    *node = (Node){.kind = NODE_CELL, .type = expr->type, .op = expr->op};
    if (expr->type == TYPE_INDEX && prepare_cell(machine, expr, node))
        return;
    switch (expr->kind) {
    case EXPR_POISON: return;
    case EXPR_CONST: node->cell = expr->value; return;
    case EXPR_VAR: cx_fail(machine->cx, "cannot run a kernel while the size `%s` has no value", expr->name); return;
    case EXPR_REDUCE: cx_fail(machine->cx, "a reduction must be the value of a store"); return;
    case EXPR_LOAD:
        node->kind = NODE_LOAD;
        node->storage = map_get(&machine->storages, expr->buffer);
        if (!node->storage)
            cx_fail(machine->cx, "`%s` is used outside its scope", expr->buffer->name);
        break;
    case EXPR_CAST:
        if (type_is_integer(expr->type) && type_holds_all_of(expr->type, expr->args[0]->type)) {
            prepare_expr(machine, expr->args[0], node); /* all integers are held alike */
            return;
        }
        node->kind = NODE_CAST;
        break;
    case EXPR_OP:
        node->kind = expr->op == OP_SELECT ? NODE_SELECT
                     : expr->op == OP_AND  ? NODE_AND
                     : expr->op == OP_OR   ? NODE_OR
                                           : NODE_OP;
        break;
    }
    node->count = expr->count;
    node->args = prepare_exprs(machine, expr->args, expr->count);
    node->operand_type = expr->count ? expr->args[0]->type : expr->type;
}

static Node *prepare_exprs(Machine *machine, const Expr *const *exprs, int count)
{
    Node *nodes = cx_array(machine->cx, Node, count);
    for (int i = 0; i < count; i++)
        prepare_expr(machine, exprs[i], &nodes[i]);
    return nodes;
}

static Storage *add_storage(Machine *machine, const Buffer *buffer)
{
    Storage *storage = cx_new(machine->cx, Storage);
    storage->buffer = buffer;
    map_put(machine->cx, &machine->storages, buffer, storage);
    return storage;
}

static Step *prepare_stmts(Machine *machine, const Stmt *const *stmts, int count);

static void prepare_stmt(Machine *machine, const Stmt *stmt, Step *step)
{
    Context *cx = machine->cx;
    step->stmt = stmt;
    switch (stmt->kind) {
    case STMT_SEQ: step->children = prepare_stmts(machine, stmt->seq.items, stmt->seq.count); break;
    case STMT_FOR:
        step->nodes = prepare_exprs(machine, (const Expr *[]){stmt->loop.begin, stmt->loop.end}, 2);
        map_put(cx, &machine->counters, stmt->loop.var, &step->counter);
        step->children = prepare_stmts(machine, &stmt->loop.body, 1);
        break;
    case STMT_IF:
        step->nodes = prepare_exprs(machine, &stmt->branch.condition, 1);
        step->children = prepare_stmts(machine, (const Stmt *[]){stmt->branch.then, stmt->branch.otherwise}, 2);
        break;
    case STMT_LET:
        step->nodes = prepare_exprs(machine, stmt->buffer->shape, stmt->buffer->rank);
        step->storage = add_storage(machine, stmt->buffer);
        vec_push(cx, &machine->locals, step->storage);
        break;
    case STMT_STORE:
        step->nodes = prepare_exprs(machine, (const Expr *[]){stmt->store.target, stmt->store.value}, 2);
        break;
    case STMT_CALL: {
        if (stmt->call.instr->is_opaque)
            instr_refuse_opaque(cx, stmt->call.instr, "interpret it");
        const Proc *meaning = proc_with_body(cx, stmt->call.instr->meaning, call_meaning(cx, stmt));
        meaning = cx->failed ? NULL : reduction_take_all_apart(cx, meaning, true);
        if (!cx->failed)
            step->children = prepare_stmts(machine, &meaning->body, 1);
        break;
    }
    }
}

static Step *prepare_stmts(Machine *machine, const Stmt *const *stmts, int count)
{
    Step *steps = cx_array(machine->cx, Step, count);
    for (int i = 0; i < count && !machine->cx->failed; i++)
        prepare_stmt(machine, stmts[i], &steps[i]);
    return steps;
}

/* Running */

static Scalar compute(Machine *machine, const Node *node);

static inline Scalar evaluate(Machine *machine, const Node *node)
{
    return node->kind == NODE_CELL ? node->cell : compute(machine, node);
}

static void fail_out_of_bounds(Machine *machine, const Node *load)
{
    Context *cx = machine->cx;
    if (cx->failed)
        return;
    NameList subscripts = {0}, extents = {0};
    for (int i = 0; i < load->count; i++) {
        vec_push(cx, &subscripts, cx_format(cx, "%" PRId64, evaluate(machine, &load->args[i]).integer));
        vec_push(cx, &extents, cx_format(cx, "%" PRId64, load->storage->extents[i]));
    }
    cx_fail_at(cx, machine->running->location, "%s[%s] is out of bounds: its shape is [%s]",
               load->storage->buffer->name, text_join(cx, subscripts, ", "), text_join(cx, extents, ", "));
}

/* `checked(u8(not claim), 1)` is how an assertion is spelt. */
static void check_position(Machine *machine, Type type, int64_t position, int64_t extent)
{
    if (type == TYPE_U8 && extent == 1 && position)
        cx_fail(machine->cx, "an assertion is false");
    else if (position < 0 || position >= extent)
        cx_fail(machine->cx, "the position %" PRId64 " is outside an axis of %" PRId64 " elements", position, extent);
}

/* -1, with an error, if the element does not exist. */
static inline int64_t locate(Machine *machine, const Node *load)
{
    int64_t position = 0;
    for (int i = 0; i < load->count; i++) {
        int64_t subscript = evaluate(machine, &load->args[i]).integer, extent = load->storage->extents[i];
        if ((uint64_t)subscript >= (uint64_t)extent) {
            fail_out_of_bounds(machine, load);
            return -1;
        }
        position = position * extent + subscript;
    }
    return position;
}

static Scalar compute(Machine *machine, const Node *node)
{
    const Node *args = node->args;
    switch (node->kind) {
    case NODE_CELL: break;
    case NODE_LOAD: {
        int64_t position = locate(machine, node);
        return position < 0 ? (Scalar){0} : scalar_load(node->type, node->storage->elements, position);
    }
    case NODE_CAST: return scalar_cast(node->type, node->operand_type, evaluate(machine, &args[0]));
    case NODE_OP: {
        Scalar operands[3] = {0};
        for (int i = 0; i < node->count; i++)
            operands[i] = evaluate(machine, &args[i]);
        if (node->op == OP_CHECKED)
            check_position(machine, node->operand_type, operands[0].integer, operands[1].integer);
        return op_apply(node->op, node->operand_type, operands);
    }
    case NODE_SELECT: return evaluate(machine, &args[evaluate(machine, &args[0]).integer ? 1 : 2]);
    case NODE_AND: return evaluate(machine, &args[0]).integer ? evaluate(machine, &args[1]) : (Scalar){0};
    case NODE_OR: return evaluate(machine, &args[0]).integer ? (Scalar){1} : evaluate(machine, &args[1]);
    }
    return node->cell;
}

/* Unsigned, because a cell may overflow while it is not in use, and comes back exactly. */
static inline void move_counter(Counter *counter, int64_t value)
{
    uint64_t change = (uint64_t)value - (uint64_t)counter->value;
    counter->value = value;
    for (int i = 0; i < counter->followers.count; i++) {
        const Follower *follower = &counter->followers.items[i];
        *follower->cell = (int64_t)((uint64_t)*follower->cell + change * (uint64_t)follower->coefficient);
    }
}

static void run_let(Machine *machine, const Step *step)
{
    Storage *storage = step->storage;
    const Buffer *buffer = storage->buffer;
    int64_t bytes = type_bytes(buffer->type);
    bool fits = true;
    for (int i = 0; i < buffer->rank && fits; i++) {
        int64_t extent = evaluate(machine, &step->nodes[i]).integer;
        storage->extents[i] = extent < 0 ? 0 : extent;
        fits = !__builtin_mul_overflow(bytes, storage->extents[i], &bytes) && bytes <= MAX_BUFFER_BYTES;
    }
    if (fits && (size_t)bytes > storage->owned_bytes) {
        free(storage->elements);
        storage->elements = malloc((size_t)bytes);
        storage->owned_bytes = (size_t)bytes;
        fits = storage->elements != NULL;
    }
    if (!fits)
        cx_fail_at(machine->cx, step->stmt->location, "there is not enough memory for `%s`", buffer->name);
    else if (bytes)
        memset(storage->elements, !machine->junk ? 0 : buffer->type == TYPE_BOOL ? 1 : JUNK_BYTE, (size_t)bytes);
}

static void run_store(Machine *machine, const Step *step)
{
    const Store *store = &step->stmt->store;
    const Node *target = &step->nodes[0];
    Scalar value = evaluate(machine, &step->nodes[1]);
    int64_t position = locate(machine, target);
    if (position < 0)
        return;
    void *elements = target->storage->elements;
    if (store->updates)
        value = op_apply(store->op, target->type, (Scalar[]){scalar_load(target->type, elements, position), value});
    scalar_store(target->type, elements, position, value);
}

static void run(Machine *machine, Step *step)
{
    Context *cx = machine->cx;
    const Stmt *stmt = machine->running = step->stmt;
    switch (stmt->kind) {
    case STMT_SEQ:
        for (int i = 0; i < stmt->seq.count && !cx->failed; i++)
            run(machine, &step->children[i]);
        break;
    case STMT_FOR: {
        int64_t begin = evaluate(machine, &step->nodes[0]).integer, end = evaluate(machine, &step->nodes[1]).integer;
        for (int64_t value = begin; value < end && !cx_should_stop(cx); value++) {
            move_counter(&step->counter, value);
            run(machine, step->children);
        }
        break;
    }
    case STMT_IF: run(machine, &step->children[evaluate(machine, step->nodes).integer ? 0 : 1]); break;
    case STMT_LET: run_let(machine, step); break;
    case STMT_STORE: run_store(machine, step); break;
    case STMT_CALL: run(machine, step->children); break;
    }
}

static void bind_parameter(Machine *machine, const Buffer *buffer, void *elements)
{
    Storage *storage = add_storage(machine, buffer);
    storage->elements = elements;
    for (int i = 0; i < buffer->rank; i++) {
        if (!expr_get_int(buffer->shape[i], &storage->extents[i]))
            cx_fail(machine->cx, "cannot run a kernel while the shape of `%s` is symbolic", buffer->name);
    }
}

static bool interpret(Machine *machine, const Proc *proc, void *const *arguments)
{
    Context *cx = machine->cx;
    if (!cx->failed)
        proc = reduction_take_all_apart(cx, proc, true);
    if (cx->failed)
        return false;
    for (int i = 0; i < proc->params.count; i++)
        bind_parameter(machine, proc->params.items[i], arguments[i]);
    Step *body = prepare_stmts(machine, &proc->body, 1);
    if (!cx->failed)
        run(machine, body);
    vec_each (local, machine->locals)
        free((*local)->elements);
    return !cx->failed;
}

bool interp_run(Context *cx, const Proc *proc, void *const *arguments)
{
    return interpret(&(Machine){.cx = cx}, proc, arguments);
}

bool interp_run_on_junk(Context *cx, const Proc *proc, void *const *arguments)
{
    return interpret(&(Machine){.cx = cx, .junk = true}, proc, arguments);
}
