/* Writes a piece of configuration state exactly when a call needs other values than it holds. Nothing is assumed of the
 * state when a kernel starts. The write stands before the largest statement whose calls all agree.
 * A user's instruction that states no needs may set any state in its own C, so nothing is known after it either. */
#include "device/passes.h"

#include "device/trace.h"
#include "ir/walk.h"

#include <string.h>

enum { WRITES = 1 };

typedef struct State {
    const Instr *control;
    int64_t *values;
    bool is_known;
} State;

static bool may_configure(const Instr *instr)
{
    return instr->queue && !instr->device && !instr->is_control && !instr->needs.count;
}

/* A call that may configure stands for its own write, whose values are unknown. */
static const Stmt *need_of(Context *cx, const Stmt *call, const Instr *control)
{
    if (may_configure(call->call.instr))
        return call;
    vec_each (need, call->call.instr->needs) {
        if (strcmp((*need)->call.instr->meaning->name, control->meaning->name) != 0)
            continue;
        ExprList args = {0};
        vec_each (arg, (*need)->call.args)
            vec_push(cx, &args, call_evaluate(cx, call, *arg));
        bool fits = args.count == control->meaning->params.count;
        for (int i = 0; i < args.count && fits; i++)
            fits = args.items[i]->type == control->meaning->params.items[i]->type;
        if (!fits)
            cx_fail_at(cx, control->meaning->location, "this replaces the control %s, so it needs the same parameters",
                       control->meaning->name);
        return stmt_call(cx, control, args);
    }
    return NULL;
}

static bool reads_data(const Stmt *write)
{
    vec_each (arg, write->call.args)
        if (expr_find(*arg, EXPR_LOAD))
            return true;
    return false;
}

static bool are_alike(const Stmt *a, const Stmt *b)
{
    for (int i = 0; i < a->call.args.count; i++)
        if (a->call.args.items[i] != b->call.args.items[i])
            return false;
    return true;
}

/* A write goes inside a branch, so that it is not made for calls that are left out. */
static void make_sites(Node *node)
{
    if (!node->facts)
        return;
    if (node->stmt->kind != STMT_IF || expr_find(node->stmt->branch.condition, EXPR_LOAD))
        node_make_site(node);
    for (int i = 0; i < node->child_count && !node->is_site; i++)
        make_sites(&node->children[i]);
}

/* Sets each node's facts to the one write that serves all of it. False if there is none; its parts are then sites. */
static bool find_sites(Context *cx, Node *node, const Instr *control)
{
    const Stmt *stmt = node->stmt, *write = stmt->kind == STMT_CALL ? need_of(cx, stmt, control) : NULL;
    bool agree = true;
    for (Node *child = node->children; child < node->children + node->child_count && !cx->failed; child++) {
        agree &= find_sites(cx, child, control);
        const Stmt *own = child->facts;
        if (!own || cx->failed)
            continue;
        agree = agree && !reads_data(own) && (!write || are_alike(write, own)) &&
                !(stmt->kind == STMT_FOR && stmt_mentions(own, stmt->loop.var));
        write = own;
    }
    for (Node *child = node->children; child < node->children + node->child_count && !agree; child++)
        make_sites(child);
    node->facts = agree ? (void *)write : NULL;
    return agree;
}

static void visit(Tracer *tracer, Node *site)
{
    State *state = tracer->state;
    const Stmt *write = site->facts;
    bool changes = !state->is_known;
    state->is_known = !reads_data(write);
    for (int i = 0; i < write->call.args.count && state->is_known; i++) {
        int64_t value = trace_value(tracer, site->stmt, write->call.args.items[i]);
        changes |= value != state->values[i];
        state->values[i] = value;
    }
    vec_last(site->visits).flags = changes || !state->is_known ? WRITES : 0;
}

static void add_writes(Context *cx, Node *node)
{
    if (cx->failed)
        return;
    if (node->is_site && ((const Stmt *)node->facts)->call.instr->is_control)
        vec_push(cx, &node->before, stmt_guard(cx, node_condition(cx, node, WRITES), node->facts));
    for (int i = 0; i < node->child_count && !node->is_site; i++)
        add_writes(cx, &node->children[i]);
}

static bool is_needed(Context *cx, const Stmt *body, const Instr *control)
{
    vec_each (call, stmt_find_all(cx, body, STMT_CALL))
        if (!may_configure((*call)->call.instr) && need_of(cx, *call, control))
            return true;
    return false;
}

const Proc *device_configure(Context *cx, const Proc *proc, const Target *target)
{
    if (!stmt_calls_device(proc->body))
        return proc;
    vec_each (control, target->device->controls) {
        if (!is_needed(cx, proc->body, *control))
            continue;
        Node *root = node_tree(cx, proc->body);
        if (find_sites(cx, root, *control) && root->facts)
            node_make_site(root);
        State state = {*control, cx_array(cx, int64_t, (*control)->meaning->params.count), false};
        trace(&(Tracer){cx, .visit = visit, .state = &state}, root);
        add_writes(cx, root);
        proc = proc_with_body(cx, proc, node_rebuild(cx, root));
    }
    return proc;
}
