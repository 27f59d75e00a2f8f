/* A kernel as a TVMScript function. Each stage is a block. A reduction is a block with `T.init` if it can accumulate in
 * its target; any other is first taken apart. A tensorized loop is written as its call. */
#include "script/script.h"

#include "ir/reduction.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/matching/match.h"
#include "script/spelling.h"
#include "script/tokens.h"
#include "script/writer.h"

#include <string.h>

static void write_statement(ScriptWriter *writer, const Stmt *stmt);

/* What the reduction starts from, if all that surrounds it is one more operand of its own operation; else NULL. */
static const Expr *initial_value(Context *cx, const Stmt *store)
{
    const Expr *reduce = reduction_of(store), *value = store->store.value;
    if (value == reduce)
        return reduce->op == OP_ADD ? expr_int(cx, reduce->type, 0)
                                    : expr_const(cx, reduce->type, op_identity(reduce->op, reduce->type));
    return expr_is_op(value, reduce->op) && value->args[1] == reduce && !expr_find(value->args[0], EXPR_REDUCE)
               ? value->args[0]
               : NULL;
}

/* `T.init` runs in the first iteration, so that must happen whenever the result is stored. */
static bool always_starts(Context *cx, const Proc *proc, const Stmt *at, const Stmt *store)
{
    const Expr *reduce = reduction_of(store), *needed = expr_bool(cx, true);
    StmtList path = stmt_path(cx, at, store);
    Substitution first = {0};
    for (int i = 0; i + 1 < path.count; i++) {
        const Stmt *step = path.items[i];
        if (step->kind == STMT_FOR && reduction_runs_over(reduce, step->loop.var)) {
            needed = expr_and(cx, needed, expr_binary(cx, OP_LT, step->loop.begin, step->loop.end));
            substitution_add(cx, &first, step->loop.var, expr_substitute(cx, step->loop.begin, &first));
        } else if (step->kind == STMT_IF) {
            vec_each (part, conjuncts_of(cx, branch_condition_for(cx, step, path.items[i + 1])))
                needed = expr_contains_any(*part, first.from) ? expr_and(cx, needed, *part) : needed;
        }
    }
    return simplify_proves(cx, scope_at(cx, proc, store), expr_substitute(cx, needed, &first)) &&
           simplify_proves(cx, scope_at(cx, proc, at), expr_binary(cx, OP_LT, at->loop.begin, at->loop.end));
}

/* A nest that does not match is a remainder, and stays as loops. */
static const Stmt *show_calls(Context *cx, const Scope *scope, const Stmt *stmt, void *state)
{
    if (stmt->kind != STMT_FOR || !stmt->loop.instr)
        return scope_map_children(cx, scope, stmt, show_calls, state);
    const char *difference;
    const Stmt *call = match_instr(cx, scope, stmt, stmt->loop.instr, false, &difference);
    if (!call) {
        call = match_instr_with(cx, scope, stmt, stmt->loop.instr, (MatchOptions){.full_tiles = true}, &difference);
        return call && call->kind == STMT_IF ? stmt_if(cx, call->branch.condition, call->branch.then, stmt) : stmt;
    }
    const Stmt *store = stmt_find(stmt, STMT_STORE);
    return stmt_labelled(cx, call, stmt->label || !store ? stmt->label : store->label);
}

static const Proc *prepare(Context *cx, const Proc *proc)
{
    proc = proc_with_body(cx, proc, show_calls(cx, scope_of_proc(cx, proc), proc->body, NULL));
    vec_each (store, stmt_find_all(cx, proc->body, STMT_STORE)) {
        if (cx->failed || !reduction_of(*store))
            continue;
        const Stmt *at = reduction_outermost_loop(cx, proc->body, *store);
        bool keeps = initial_value(cx, *store) && always_starts(cx, proc, at, *store);
        if (keeps)
            reduction_take_apart(cx, proc, *store, at, ACCUMULATE_IN_TARGET, true);
        if (cx_take_refusal(cx) || !keeps)
            proc = reduction_take_apart(cx, proc, *store, at, ACCUMULATE_IN_BEST, true);
    }
    return proc;
}

static const char *bind_name(ScriptWriter *writer, const void *identity, const char *wanted)
{
    return printer_bind(&writer->printer, identity,
                        python_reserves(wanted) ? cx_format(writer->cx, "%s_", wanted) : wanted);
}

#define LINE(writer, ...) text_line(&(writer)->printer.text, __VA_ARGS__)

static void write_indented(ScriptWriter *writer, const Stmt *parent, int child)
{
    const Scope *scope = writer->scope;
    int in_scope = writer->printer.in_scope.count;
    writer->scope = scope_enter_child(writer->cx, scope, parent, child);
    writer->printer.text.depth++;
    write_statement(writer, stmt_child(parent, child));
    writer->printer.text.depth--;
    writer->printer.in_scope.count = in_scope;
    writer->scope = scope;
}

static const char *buffer_arguments(ScriptWriter *writer, const Buffer *buffer)
{
    Context *cx = writer->cx;
    return cx_format(cx, "(%s%s), \"%s\"%s%s", script_exprs_text(writer, buffer->shape, buffer->rank),
                     buffer->rank == 1 ? "," : "", type_long_name(cx, buffer->type), buffer->memory ? ", scope=" : "",
                     buffer->memory ? print_string(cx, buffer->memory) : "");
}

static const char *bounds_text(ScriptWriter *writer, const Loop *loop, const char *opening, const char *closing)
{
    const char *end = script_expr_text(writer, loop->end);
    if (expr_is_int(loop->begin, 0))
        return end;
    return cx_format(writer->cx, "%s%s, %s%s", opening, script_expr_text(writer, loop->begin), end, closing);
}

static bool joins_grid(const Stmt *stmt, ExprList outer_vars)
{
    return stmt->kind == STMT_FOR && stmt->loop.kind == LOOP_SERIAL && !stmt->loop.thread &&
           expr_is_int(stmt->loop.begin, 0) && !expr_contains_any(stmt->loop.end, outer_vars) &&
           !expr_find(stmt->loop.end, EXPR_LOAD);
}

static void write_loops(ScriptWriter *writer, const Stmt *stmt)
{
    Context *cx = writer->cx;
    const Scope *scope = writer->scope;
    int depth = writer->loops.count, in_scope = writer->printer.in_scope.count;
    NameList names = {0}, bounds = {0};
    ExprList vars = {0};
    for (bool is_grid = joins_grid(stmt, vars);; stmt = stmt->loop.body) {
        vec_push(cx, &bounds, bounds_text(writer, &stmt->loop, "", ""));
        vec_push(cx, &names, bind_name(writer, stmt->loop.var, stmt->loop.var->name));
        vec_push(cx, &vars, stmt->loop.var);
        vec_push(cx, &writer->loops, stmt);
        if (!is_grid || !joins_grid(stmt->loop.body, vars) || stmt->loop.body->label)
            break;
        writer->scope = scope_enter_loop(cx, writer->scope, stmt);
    }
    if (stmt->loop.thread)
        vec_push(cx, &bounds, cx_format(cx, "thread=%s", print_string(cx, stmt->loop.thread)));
    const char *function = names.count > 1                  ? "T.grid"
                           : stmt->loop.thread              ? "T.thread_binding"
                           : stmt->loop.kind == LOOP_SERIAL ? "range"
                                                            : cx_format(cx, "T.%s", script_loop_name(stmt->loop.kind));
    LINE(writer, "for %s in %s(%s):", text_join(cx, names, ", "), function, text_join(cx, bounds, ", "));
    write_indented(writer, stmt, 0);
    writer->loops.count = depth;
    writer->printer.in_scope.count = in_scope;
    writer->scope = scope;
}

static bool reduces_over(const Stmt *stage, const Expr *var)
{
    if (reduction_of(stage))
        return reduction_runs_over(reduction_of(stage), var);
    const Stmt *store = stmt_find(stage, STMT_STORE);
    return store && store->store.updates && !expr_contains(store->store.target, var);
}

/* A block sees loops only through its own iterators. */
static void write_iterators(ScriptWriter *writer, const Stmt *stage)
{
    Context *cx = writer->cx;
    NameList names = {0}, loops = {0}, domains = {0};
    Text kinds = {.cx = cx};
    StmtList bound = {0};
    bool can_remap = true;
    for (int i = 0; i < writer->loops.count; i++) {
        const Stmt *loop = writer->loops.items[i];
        if (i < writer->block_depth && !stmt_mentions(stage, loop->loop.var))
            continue;
        can_remap &= i >= writer->block_depth;
        vec_push(cx, &bound, loop);
        vec_push(cx, &loops, script_expr_text(writer, loop->loop.var));
        vec_push(cx, &domains, bounds_text(writer, &loop->loop, "(", ")"));
        text_add(&kinds, reduces_over(stage, loop->loop.var) ? "R" : "S");
    }
    vec_each (loop, bound)
        vec_push(cx, &names, bind_name(writer, (*loop)->loop.var, cx_format(cx, "v_%s", (*loop)->loop.var->name)));
    if (can_remap && names.count > 1)
        LINE(writer, "%s = T.axis.remap(\"%s\", [%s])", text_join(cx, names, ", "), text_string(&kinds),
             text_join(cx, loops, ", "));
    for (int i = 0; !(can_remap && names.count > 1) && i < names.count && !cx->failed; i++)
        LINE(writer, "%s = T.axis.%s(%s, %s)", names.items[i], kinds.chars[i] == 'R' ? "reduce" : "spatial",
             domains.items[i], loops.items[i]);
}

static void write_assignment(ScriptWriter *writer, const Expr *target, const Expr *value)
{
    const char *place = script_expr_text(writer, target);
    LINE(writer, "%s = %s", place, script_expr_text(writer, value));
}

static void write_store(ScriptWriter *writer, const Stmt *stmt)
{
    Context *cx = writer->cx;
    const Store *store = &stmt->store;
    const Expr *reduce = reduction_of(stmt), *value = store->value;
    const Expr *flag = expr_is_op(value, OP_CHECKED) && expr_is_int(value->args[1], 1) ? value->args[0] : value;
    if (flag != value && flag->kind == EXPR_CAST && flag->args[0]->type == TYPE_BOOL)
        LINE(writer, "assert %s", script_expr_text(writer, expr_unary(cx, OP_NOT, flag->args[0])));
    if (reduce) {
        LINE(writer, "with T.init():");
        writer->printer.text.depth++;
        write_assignment(writer, store->target, initial_value(cx, stmt));
        writer->printer.text.depth--;
        value = expr_binary(cx, reduce->op, store->target, reduce->args[0]);
    }
    write_assignment(writer, store->target, store->updates ? expr_binary(cx, store->op, store->target, value) : value);
}

static void write_contents(ScriptWriter *writer, const Stmt *stmt)
{
    switch (stmt->kind) {
    case STMT_SEQ:
        vec_each (part, stmt->seq)
            write_statement(writer, *part);
        if (!stmt->seq.count)
            LINE(writer, "T.evaluate(0)");
        break;
    case STMT_FOR: write_loops(writer, stmt); break;
    case STMT_IF:
        LINE(writer, "if %s:", script_expr_text(writer, stmt->branch.condition));
        write_indented(writer, stmt, 0);
        if (!stmt_is_empty(stmt->branch.otherwise)) {
            LINE(writer, "else:");
            write_indented(writer, stmt, 1);
        }
        break;
    case STMT_LET: {
        const char *arguments = buffer_arguments(writer, stmt->buffer);
        LINE(writer, "%s = T.%s_buffer(%s)", bind_name(writer, stmt->buffer, stmt->buffer->name),
             writer->printer.text.depth == 1 ? "alloc" : "decl", arguments);
        break;
    }
    case STMT_STORE: write_store(writer, stmt); break;
    case STMT_CALL: script_write_call(writer, stmt); break;
    }
}

static void write_block(ScriptWriter *writer, const Stmt *stage, const Expr *maybe_predicate)
{
    Context *cx = writer->cx;
    ScriptWriter outside = *writer;
    const char *predicate = maybe_predicate ? script_expr_text(writer, maybe_predicate) : NULL;
    NameList names = {0};
    vec_each (loop, writer->loops)
        vec_push(cx, &names, script_expr_text(writer, (*loop)->loop.var));
    LINE(writer, "with T.block(%s):", print_string(cx, stage->label));
    writer->printer.text.depth++;
    write_iterators(writer, stage);
    if (predicate)
        LINE(writer, "T.where(%s)", predicate);
    writer->block_depth = writer->loops.count;
    bool is_wrapper = stmt_is_unmarked_loop(stage) && loop_constant_extent(cx, stage) == 1 &&
                      stage->loop.body->kind != STMT_FOR && !stmt_mentions(stage->loop.body, stage->loop.var);
    (is_wrapper ? write_statement : write_contents)(writer, is_wrapper ? stage->loop.body : stage);
    writer->printer.text.depth--;
    writer->block_depth = outside.block_depth;
    writer->printer.in_scope.count = outside.printer.in_scope.count;
    for (int i = 0; i < names.count; i++)
        map_put(cx, &writer->printer.names, writer->loops.items[i]->loop.var, names.items[i]);
}

static void write_statement(ScriptWriter *writer, const Stmt *stmt)
{
    const Stmt *guarded = stmt_is_guard(stmt) && !stmt->label ? stmt->branch.then : NULL;
    if (writer->cx->failed)
        return;
    if (guarded && guarded->kind == STMT_STORE && !expr_find(stmt->branch.condition, EXPR_LOAD))
        write_block(writer, guarded, stmt->branch.condition);
    else if (stmt->label && stmt->kind != STMT_LET)
        write_block(writer, stmt, NULL);
    else
        write_contents(writer, stmt);
}

static void write_constant(ScriptWriter *writer, const ScriptConstant *constant)
{
    Context *cx = writer->cx;
    const Buffer *buffer = constant->buffer;
    Text *text = &writer->printer.text;
    const char *data = bind_name(writer, constant, cx_format(cx, "%s_data", buffer->name));
    text_indent(text);
    text_printf(text, "%s = T.allocate_const([", data);
    for (int64_t i = 0; i < buffer_elements(buffer) && !cx->failed; i++)
        text_printf(text, "%s%s", i ? ", " : "",
                    script_number_text(cx, buffer->type, scalar_load(buffer->type, constant->data, i)));
    text_printf(text, "], \"%s\", [%s])\n", type_long_name(cx, buffer->type),
                script_exprs_text(writer, buffer->shape, buffer->rank));
    const char *arguments = buffer_arguments(writer, buffer);
    LINE(writer, "%s = T.Buffer(%s, data=%s)", bind_name(writer, buffer, buffer->name), arguments, data);
}

/* A shape cannot name a size before the body declares it, so such a parameter is a handle. */
static void write_heading(ScriptWriter *writer, BufferList params)
{
    Context *cx = writer->cx;
    const Proc *proc = writer->proc;
    NameList declared = {0}, lines = {0};
    vec_each (param, params)
        bind_name(writer, *param, (*param)->name);
    vec_each (size, proc->sizes)
        vec_push(cx, &lines, cx_format(cx, "%s = T.int32()", bind_name(writer, *size, (*size)->name)));
    vec_each (param, params) {
        const char *name = printer_name(&writer->printer, *param, ""), *arguments = buffer_arguments(writer, *param);
        const char *handle =
            buffer_elements(*param) < 0 ? bind_name(writer, param, cx_format(cx, "%s_handle", name)) : NULL;
        vec_push(cx, &declared,
                 handle ? cx_format(cx, "%s: T.handle", handle) : cx_format(cx, "%s: T.Buffer(%s)", name, arguments));
        if (handle)
            vec_push(cx, &lines, cx_format(cx, "%s = T.match_buffer(%s, %s)", name, handle, arguments));
    }
    LINE(writer, "@T.prim_func");
    LINE(writer, "def %s%s(%s):", proc->name, python_reserves(proc->name) ? "_" : "", text_join(cx, declared, ", "));
    writer->printer.text.depth++;
    LINE(writer, "T.func_attr({\"tir.noalias\": T.bool(True)%s})",
         proc->is_speculative ? ", \"" SPECULATIVE_ATTRIBUTE "\": T.bool(True)" : "");
    vec_each (line, lines)
        LINE(writer, "%s", *line);
}

const char *script_print(Context *cx, const Proc *kernel, BufferList params, ScriptConstantList constants)
{
    kernel = prepare(cx, kernel);
    ScriptWriter writer = {cx, {.cx = cx, .text = {.cx = cx}}, kernel, .scope = scope_of_proc(cx, kernel)};
    writer.printer.in_scope = text_words(cx, "T range float");
    write_heading(&writer, params);
    vec_each (constant, constants)
        write_constant(&writer, constant);
    write_statement(&writer, kernel->body);
    return text_string(&writer.printer.text);
}
