#include "run/stand_in.h"

#include "graph/flow.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "lower/passes.h"
#include "run/core_model.h"
#include "run/runner.h"

#include <math.h>
#include <signal.h>
#include <string.h>

static bool is_run_by_qemu(const Program *program, const char *kind)
{
    return program->is_emulated && !program->options.replays && strstr(program->runner.items[0], kind);
}

static bool is_on_core_model(const Program *program)
{
    return program->is_measured && program->options.lower.target->core && is_run_by_qemu(program, "qemu-");
}

static bool calls_custom(const Target *target, const Stmt *stmt)
{
    return stmt->kind == STMT_CALL && !stmt->call.instr->queue && instr_is_custom(target, stmt->call.instr);
}

StandIn *stand_in_prepare(const Program *program)
{
    Context *cx = program->cx;
    StmtList calls = {0};
    StandIn stand_in = {0};
    vec_each (layer, program->graph->layers)
        stmt_collect(cx, (*layer)->lowered.proc->body, STMT_CALL, &calls);
    vec_each (call, calls)
        if (calls_custom(program->options.lower.target, *call))
            names_add(cx, &stand_in.instrs, (*call)->call.instr->meaning->name);
    return stand_in.instrs.count && is_run_by_qemu(program, "qemu-") ? cx_copy(cx, &stand_in, sizeof stand_in) : NULL;
}

/* Results */

static const Stmt *call_as_loops(Context *cx, const Stmt *stmt, void *state)
{
    const LowerOptions *options = state;
    if (!calls_custom(options->target, stmt))
        return stmt;
    if (stmt->call.instr->is_opaque)
        instr_refuse_opaque(cx, stmt->call.instr, "stand in for an opcode that the emulator lacks");
    return simplify_stmt(cx, NULL, lower_reductions(cx, &(Proc){.body = call_meaning(cx, stmt)}, options)->body);
}

static const Proc *without_custom_calls(Context *cx, const Proc *proc, const LowerOptions *options)
{
    const Stmt *body = stmt_rewrite(cx, proc->body, call_as_loops, (void *)options);
    vec_each (let, stmt_find_all(cx, body, STMT_LET)) {
        if (buffer_elements((*let)->buffer) < 0)
            cx_fail(cx, "to stand in for an opcode, the `does` that declares %s needs constant sizes",
                    (*let)->buffer->name);
        if (!buffer_is_on_device(options->target->unit, (*let)->buffer))
            continue;
        Buffer *array = buffer_clone(cx, (*let)->buffer);
        array->memory = MEMORY_STACK;
        body = stmt_replace_buffer(cx, body, (*let)->buffer, array);
    }
    return proc_with_body(cx, proc, body);
}

static const Program *build_for_results(const Program *program)
{
    Context *cx = program->cx;
    Graph *graph = cx_copy(cx, program->graph, sizeof *graph);
    Map procs = {0};
    graph->layers = (LayerList){0};
    vec_each (item, program->graph->layers) {
        Layer *layer = cx_copy(cx, *item, sizeof *layer);
        if (!map_get(&procs, layer->lowered.proc))
            map_put(cx, &procs, layer->lowered.proc,
                    without_custom_calls(cx, layer->lowered.proc, &program->options.lower));
        layer->lowered.proc = map_get(&procs, layer->lowered.proc);
        vec_push(cx, &graph->layers, layer);
    }
    return cx->failed ? NULL : program_build(cx, graph, &program->options);
}

/* Counts */

static bool skips_opcodes(const Program *program)
{
    return program->is_measured && is_run_by_qemu(program, "qemu-system");
}

static bool decides_count(const Stmt *stmt, const Expr *var)
{
    bool found = false;
    int first = stmt->kind == STMT_CALL ? stmt->call.instr->meaning->params.count : 0;
    for (int i = first; i < stmt_expr_count(stmt) && stmt->kind != STMT_STORE; i++)
        found |= expr_contains(stmt_expr(stmt, i), var);
    for (int i = 0; i < stmt_child_count(stmt) && !found; i++)
        found = stmt_find(stmt_child(stmt, i), STMT_CALL) && decides_count(stmt_child(stmt, i), var);
    return found;
}

typedef struct Costing {
    Context *cx;
    const Target *target;
    int64_t counted; /* of each call's cycles, already */
    Substitution values;
} Costing;

static int64_t value_of(const Costing *costing, const Expr *expr)
{
    int64_t value = 1; /* where data decides */
    expr_get_int(simplify_expr(costing->cx, NULL, expr_substitute(costing->cx, expr, &costing->values)), &value);
    return value;
}

static double cost_of_calls(Costing *costing, const Stmt *stmt)
{
    Context *cx = costing->cx;
    if (!stmt_find(stmt, STMT_CALL) || cx->failed)
        return 0;
    if (calls_custom(costing->target, stmt)) {
        const Expr *cost = stmt->call.instr->cost_cycles;
        return fmax(0, (double)((cost ? value_of(costing, call_evaluate(cx, stmt, cost)) : 1) - costing->counted));
    }
    if (stmt->kind == STMT_IF)
        return cost_of_calls(costing, stmt_child(stmt, !value_of(costing, stmt->branch.condition)));
    double total = 0;
    if (stmt->kind != STMT_FOR) {
        for (int i = 0; i < stmt_child_count(stmt); i++)
            total += cost_of_calls(costing, stmt_child(stmt, i));
        return total;
    }
    int64_t begin = value_of(costing, stmt->loop.begin), end = value_of(costing, stmt->loop.end);
    if (!decides_count(stmt->loop.body, stmt->loop.var))
        return fmax(0, (double)(end - begin)) * cost_of_calls(costing, stmt->loop.body);
    for (int64_t i = begin; i < end; i++) {
        substitution_add(cx, &costing->values, stmt->loop.var, expr_index(cx, i));
        total += cost_of_calls(costing, stmt->loop.body);
        costing->values.from.count = --costing->values.to.count;
    }
    return total;
}

void stand_in_add_costs(const Program *measured, Timing *timing)
{
    bool is_modelled = is_on_core_model(measured);
    if (!is_modelled && !(measured->stand_in && measured->stand_in->is_needed && timing->unit == COST_INSTRUCTIONS))
        return;
    Costing costing = {measured->cx, measured->options.lower.target, .counted = !is_modelled};
    double before = timing->total;
    for (int i = 0; i < measured->graph->layers.count; i++) {
        double cost = cost_of_calls(&costing, measured->graph->layers.items[i]->lowered.proc->body);
        cost *= (double)layer_in_all(measured->graph->layers.items[i], 1);
        timing->layers[i] += cost;
        timing->total += cost;
    }
    if (!is_modelled && timing->total == before)
        return;
    timing->unit = COST_CYCLES;
    timing->cycle_model = !is_modelled ? "one for each instruction, and the `cost` of each custom one"
                          : measured->stand_in
                              ? "the description's `core`, with each custom instruction's `cost` in the "
                                "place of its opcodes, so `emit` was not tested"
                              : "the description's `core`";
}

/* Running */

static const uint8_t *try_real_program(const Program *program, Text request, size_t *response_bytes)
{
    Context *cx = program->cx;
    RunnerLog log = {"", 0};
    const uint8_t *response =
        runner_exchange(cx, program->runner, program->path, request.chars, request.length, response_bytes, &log, NULL);
    program->stand_in->is_needed = cx->failed && (log.signal == SIGILL || strstr(log.text, "an illegal instruction"));
    if (program->stand_in->is_needed)
        cx_take_refusal(cx);
    else if (*log.text && cx->warn)
        cx->warn(cx->warn_user, log.text);
    return response;
}

const uint8_t *stand_in_exchange(const Program *program, Text request, size_t *response_bytes)
{
    Context *cx = program->cx;
    StandIn *stand_in = program->stand_in;
    if (is_on_core_model(program))
        return core_model_exchange(cx, program->options.lower.target->core, program->path, request, response_bytes);
    const Program *chosen = program;
    if (stand_in && !stand_in->is_needed) {
        const uint8_t *response = try_real_program(program, request, response_bytes);
        if (!stand_in->is_needed)
            return response;
    }
    if (stand_in) {
        bool skips = skips_opcodes(program);
        const Program **substitute = skips ? &stand_in->for_counts : &stand_in->for_results;
        BuildOptions options = program->options;
        options.skips_opcodes = true;
        if (!*substitute) {
            *substitute = skips ? program_build(cx, program->graph, &options) : build_for_results(program);
            cx_warn(cx, "%s lacks an opcode of %s, so %s, and `emit` was not tested; to test it, give --runner",
                    program->runner.items[0], text_join(cx, stand_in->instrs, ", "),
                    skips ? "each such opcode counted as one instruction" : "`does` stood in for each call");
        }
        chosen = *substitute;
    }
    return cx->failed ? NULL
                      : runner_exchange(cx, program->runner, chosen->path, request.chars, request.length,
                                        response_bytes, NULL, NULL);
}
