/* One layer that does the work of a run of layers, in strips.
 *
 *     let a_kept: i8[2, ...]                       the rows of `a` that the next step needs again
 *     rolled for step in 1..n {
 *       let a: i8[2 + 4, ...]
 *       a[0..2] = a_kept; if step < n - 1 { first(x[4 * step ...], a[2..6]) }; a_kept = a[4..6]
 *       if step > 1 { second(a, y[2 * step ...]) }
 *     }
 *
 * Each layer's slice is scheduled and tuned as a kernel of its own, then written into the loop. The layer's definition
 * is the run's definitions one after another, so `verify` checks the strips against what they replace. */
#include "compile/passes.h"

#include "analysis/check.h"
#include "graph/macs.h"
#include "ir/linear.h"
#include "ir/reduction.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/regions/region.h"

/* A kernel being put together. */
typedef struct Assembly {
    Proc *proc;
    TensorList inputs;
    Map names;
} Assembly;

typedef struct StripBuilder {
    Context *cx;
    const Graph *graph;
    const CompileOptions *options;
    const Strips *strips;
    Run run;
    Pace paces[LONGEST_RUN];
    const Buffer *windows[LONGEST_RUN], *output;
    const Expr *counter, *step; /* the loop's variable, which like any size is at least 1; and the step's number */
    int64_t first_step;
    Assembly assembly;
    StmtList before, turns;
} StripBuilder;

static Layer *member_at(const StripBuilder *builder, int position)
{
    return builder->graph->layers.items[builder->run.first + position];
}

static const RowUse *row_use_at(const StripBuilder *builder, int position)
{
    return strips_row_use(builder->strips, builder->run.first + position);
}

static Pace periods_at(const StripBuilder *builder, int position)
{
    return pace_in_periods(builder->paces[position], row_use_at(builder, position));
}

static const Stmt *inline_kernel(Context *cx, const Proc *kernel, const RowWindow *bindings)
{
    const Stmt *body = stmt_refresh(cx, kernel->body);
    for (int i = 0; i < kernel->params.count; i++)
        body = rows_relocate(cx, body, kernel->params.items[i], bindings[i]);
    return body;
}

static Buffer *named(Context *cx, Assembly *assembly, Buffer *buffer, const Layer *layer, const char *role)
{
    buffer->name = map_claim_name(cx, &assembly->names, cx_format(cx, "%s_%s", layer->name, role));
    return buffer;
}

static const Buffer *add_input(Context *cx, Assembly *assembly, const Layer *layer, const Buffer *param, Tensor *tensor)
{
    vec_push(cx, &assembly->inputs, tensor);
    vec_push(cx, &assembly->proc->params, named(cx, assembly, buffer_clone(cx, param), layer, param->name));
    assembly->proc->input_count++;
    return vec_last(assembly->proc->params);
}

static Assembly assembly_begin(Context *cx, const Layer *layer)
{
    return (Assembly){.proc = cx_make(cx, Proc, .name = layer->name, .location = layer->location)};
}

static void define_run(const StripBuilder *builder, Layer *layer)
{
    Context *cx = builder->cx;
    Assembly assembly = assembly_begin(cx, layer);
    const Buffer *results[LONGEST_RUN] = {0};
    StmtList parts = {0};
    for (int i = 0; i < builder->run.count; i++) {
        const Layer *member = member_at(builder, i);
        BufferList params = member->kernel->params;
        RowWindow *bindings = cx_array(cx, RowWindow, params.count);
        for (int input = 0; input < params.count - 1; input++) {
            int producer = strips_producer(builder->strips, builder->run.first + i, input) - builder->run.first;
            bindings[input].buffer =
                producer >= 0 ? results[producer]
                              : add_input(cx, &assembly, member, params.items[input], member->inputs.items[input]);
        }
        results[i] = named(cx, &assembly, buffer_clone(cx, vec_last(params)), member, "result");
        bindings[params.count - 1].buffer = results[i];
        if (i < builder->run.count - 1)
            vec_push(cx, &parts, stmt_let(cx, results[i]));
        else
            vec_push(cx, &assembly.proc->params, results[i]);
        vec_push(cx, &parts, inline_kernel(cx, member->kernel, bindings));
        layer->macs += member->macs;
    }
    layer->kernel = proc_with_body(cx, assembly.proc, stmt_seq(cx, parts));
    layer->inputs = assembly.inputs;
}

/* As a graph of one layer, so that it is treated as any other is. Inputs that are NULL are no constants. */
static const Layer *schedule_alone(const StripBuilder *builder, const Proc *kernel, TensorList inputs,
                                   CommandList schedule)
{
    Context *cx = builder->cx;
    Layer *layer = cx_make(cx, Layer, .name = kernel->name, .location = kernel->location, .kernel = kernel);
    layer->has_schedule = schedule.count > 0;
    layer->schedule = schedule;
    for (int i = 0; i < kernel->params.count; i++) {
        Tensor *given = i < inputs.count ? inputs.items[i] : NULL;
        vec_push(cx, i < kernel->input_count ? &layer->inputs : &layer->outputs,
                 given ? given : tensor_for_buffer(cx, kernel->params.items[i]->name, kernel->params.items[i]));
    }
    layer->macs = kernel_count_macs(cx, kernel);
    Graph alone = {.name = builder->graph->name, .layers = {&layer, 1, 0}, .instrs = builder->graph->instrs};
    return schedule_layers(cx, &alone, builder->options) && hoist_constants(cx, &alone, builder->options) ? layer
                                                                                                          : NULL;
}

static const Stmt *copy_rows(StripBuilder *builder, RowWindow from, RowWindow to, int64_t rows)
{
    Context *cx = builder->cx;
    Buffer *source = buffer_with_rows(cx, from.whole, rows), *copy = buffer_clone(cx, source);
    source->name = "source";
    copy->name = "copy";
    Region all = region_whole(cx, source);
    Proc kernel = {.name = "copy", .input_count = 1};
    vec_push(cx, &kernel.params, source);
    vec_push(cx, &kernel.params, copy);
    kernel.body = region_copy((Site){.cx = cx}, &all, copy, COPY_IN, copy->name);
    const Layer *layer = schedule_alone(builder, &kernel, (TensorList){0}, (CommandList){0});
    if (!layer)
        return stmt_empty();
    const Proc *hoisted = layer->lowered.hoisted;
    RowWindow *bindings = cx_array(cx, RowWindow, hoisted->params.count);
    for (int i = 0; i < hoisted->input_count; i++) { /* an accelerator's copy is a product with constant weights */
        Tensor *tensor = layer->lowered.inputs.items[i];
        bindings[i] = from;
        if (tensor->data)
            bindings[i] =
                (RowWindow){.buffer = add_input(cx, &builder->assembly, layer, hoisted->params.items[i], tensor)};
    }
    bindings[hoisted->input_count] = to;
    return inline_kernel(cx, hoisted, bindings);
}

static const Expr *lies_within(Context *cx, const Expr *index, int64_t least, int64_t most)
{
    return expr_and(cx, expr_with(cx, OP_GE, index, least), expr_with(cx, OP_LE, index, most));
}

static const Expr *row_at(const StripBuilder *builder, int64_t rate, int64_t offset)
{
    return expr_with(builder->cx, OP_ADD, expr_with(builder->cx, OP_MUL, builder->step, rate), offset);
}

static const Buffer *new_window(StripBuilder *builder, int position, const Buffer *whole, int64_t rows,
                                const char *role, StmtList *block)
{
    Context *cx = builder->cx;
    Buffer *window =
        named(cx, &builder->assembly, buffer_with_rows(cx, whole, rows), member_at(builder, position), role);
    window->memory = MEMORY_WORKSPACE;
    vec_push(cx, block, stmt_let(cx, window));
    return window;
}

/* A window may hang over an end of its buffer so long as the kernel keeps off that part, as a padding stage does. */
static bool stays_inside(const StripBuilder *builder, Pace pace, const Proc *kernel, int param, RowWindow binding)
{
    Context *cx = builder->cx;
    RowWindow *bindings = cx_array(cx, RowWindow, kernel->params.count);
    Proc trial = {.name = kernel->name, .input_count = kernel->input_count};
    for (int i = 0; i < kernel->params.count; i++) {
        bindings[i] = i == param ? binding : (RowWindow){.buffer = kernel->params.items[i]};
        vec_push(cx, &trial.params, bindings[i].buffer);
    }
    trial.body = stmt_for(cx, (Loop){.var = builder->counter,
                                     .begin = expr_index(cx, pace.first_step - builder->first_step + 1),
                                     .end = expr_index(cx, pace.last_step - builder->first_step + 2),
                                     .body = inline_kernel(cx, kernel, bindings)});
    return !cx->failed && (check_bounds(cx, &trial) || !cx_take_refusal(cx));
}

/* One layer's part of a step. */
typedef struct Turn {
    int position;
    const Proc *kernel; /* its slice, scheduled */
    StmtList before, after;
} Turn;

/* The window on one of the run's own inputs, or on its output. If it cannot be used in place, a copy stands in. */
static RowWindow bind_outer(StripBuilder *builder, Turn *turn, int param, const Buffer *whole, Reach reach)
{
    Context *cx = builder->cx;
    Pace pace = periods_at(builder, turn->position);
    RowWindow outer = {whole, whole,
                       row_at(builder, reach.stride * pace.rate, reach.stride * (pace.end - pace.rate) + reach.least)};
    if (stays_inside(builder, pace, turn->kernel, param, outer))
        return outer;
    int64_t rows = reach_rows(reach, pace.rate);
    const Expr *row = expr_var(cx, "row");
    RowWindow inner = {whole, new_window(builder, turn->position, whole, rows, "edge", &turn->before), row};
    outer.row = expr_add(cx, row, outer.row);
    bool is_output = param == turn->kernel->input_count;
    const Stmt *copy = is_output ? copy_rows(builder, inner, outer, 1) : copy_rows(builder, outer, inner, 1);
    copy = stmt_guard(cx, lies_within(cx, outer.row, 0, buffer_rows(whole) - 1), copy);
    vec_push(cx, is_output ? &turn->after : &turn->before, stmt_loop(cx, row, expr_index(cx, rows), copy));
    return (RowWindow){.buffer = inner.buffer};
}

/* `param` counts among the scheduled slice's parameters, and `input` among those of the layer's definition. */
static RowWindow bind_input(StripBuilder *builder, Turn *turn, int param, int input)
{
    Context *cx = builder->cx;
    int layer = builder->run.first + turn->position;
    const Layer *member = member_at(builder, turn->position);
    const Buffer *whole = member->kernel->params.items[input];
    Reach reach = rows_reach(row_use_at(builder, turn->position), whole);
    int producer = strips_producer(builder->strips, layer, input) - builder->run.first;
    if (producer < 0) {
        whole = add_input(cx, &builder->assembly, member, whole, member->inputs.items[input]);
        return reach.stride ? bind_outer(builder, turn, param, whole, reach) : (RowWindow){.buffer = whole};
    }
    Pace pace = periods_at(builder, turn->position);
    int64_t row = reach.stride * (pace.end - pace.rate) + reach.least - builder->paces[producer].start;
    return (RowWindow){whole, builder->windows[producer], expr_index(cx, row)};
}

/* A comparison that involves the step, and none of `inner_vars`. */
static const Expr *find_row_test(const Expr *expr, const Expr *counter, ExprList inner_vars)
{
    if (!expr_contains(expr, counter))
        return NULL;
    if (expr->kind == EXPR_OP && op_facts[expr->op].properties & COMPARES && !expr_find(expr, EXPR_LOAD))
        return expr_contains_any(expr, inner_vars) ? NULL : expr;
    const Expr *found = NULL;
    for (int i = 0; i < expr->count && !found; i++)
        found = find_row_test(expr->args[i], counter, inner_vars);
    return found;
}

/* Lowering cannot cut a padding stage's loop at rows that move with the step, so test for those once in each row. */
static const Stmt *test_rows_early(Context *cx, const Stmt *stmt, void *counter)
{
    if (stmt->kind != STMT_FOR)
        return stmt_map_children(cx, stmt, test_rows_early, counter);
    ExprList vars = {0};
    StmtList stores = stmt_find_all(cx, stmt, STMT_STORE);
    vec_each (loop, stmt_find_all(cx, stmt, STMT_FOR))
        vec_push(cx, &vars, (*loop)->loop.var);
    const Stmt *store = stores.count == 1 && !reduction_of(stores.items[0]) ? stores.items[0] : NULL;
    const Expr *test = store ? find_row_test(store->store.value, counter, vars) : NULL;
    if (!test)
        return stmt->loop.instr || stmt->loop.kind == LOOP_VECTOR
                   ? stmt
                   : stmt_map_children(cx, stmt, test_rows_early, counter);
    const Stmt *sides[2];
    for (int holds = 0; holds < 2; holds++) {
        const Stmt *side = stmt_refresh(cx, stmt_replace_expr(cx, stmt, test, expr_bool(cx, holds)));
        sides[holds] = test_rows_early(cx, simplify_stmt(cx, NULL, side), counter);
    }
    return stmt_if(cx, test, sides[1], sides[0]);
}

static const Layer *schedule_slice(const StripBuilder *builder, int position)
{
    Context *cx = builder->cx;
    const Layer *member = member_at(builder, position);
    const RowUse *use = row_use_at(builder, position);
    Pace pace = periods_at(builder, position);
    const Proc *slice = rows_slice(cx, use, pace.rate, row_at(builder, pace.rate, pace.end - pace.rate));
    TensorList constants = {0};
    for (int i = 0; i < slice->input_count; i++) {
        Tensor *tensor = member->inputs.items[i];
        bool is_whole = !rows_reach(use, member->kernel->params.items[i]).stride;
        vec_push(cx, &constants, tensor->data && is_whole ? tensor : NULL);
    }
    return schedule_alone(builder, proc_named(cx, slice, member->name), constants, member->schedule);
}

static RowWindow bind_output(StripBuilder *builder, Turn *turn)
{
    const Buffer *whole = vec_last(member_at(builder, turn->position)->kernel->params);
    if (turn->position == builder->run.count - 1)
        return bind_outer(builder, turn, turn->kernel->input_count, builder->output,
                          rows_reach(row_use_at(builder, turn->position), whole));
    Pace pace = builder->paces[turn->position];
    builder->windows[turn->position] =
        new_window(builder, turn->position, whole, pace.end - pace.start, "rows", &builder->turns);
    return (RowWindow){whole, builder->windows[turn->position], expr_index(builder->cx, pace_kept_rows(pace))};
}

/* Between steps only these rows take memory, and not the whole window. */
static void keep_rows(StripBuilder *builder, int position)
{
    Context *cx = builder->cx;
    const Buffer *whole = vec_last(member_at(builder, position)->kernel->params), *window = builder->windows[position];
    Pace pace = builder->paces[position];
    int64_t rows = pace_kept_rows(pace);
    RowWindow kept = {whole, new_window(builder, position, whole, rows, "kept", &builder->before), NULL};
    vec_push(cx, &builder->turns, copy_rows(builder, kept, (RowWindow){whole, window, expr_index(cx, 0)}, rows));
    vec_push(cx, &builder->turns,
             copy_rows(builder, (RowWindow){whole, window, expr_index(cx, pace.rate)}, kept, rows));
}

static void add_turn(StripBuilder *builder, int position, ScheduledLayer *whole)
{
    Context *cx = builder->cx;
    const Layer *slice = schedule_slice(builder, position);
    if (!slice)
        return;
    vec_push(cx, &whole->slices, slice);
    whole->is_in_database |= slice->scheduled.is_in_database;
    Turn turn = {.position = position, .kernel = slice->lowered.hoisted};
    RowWindow *bindings = cx_array(cx, RowWindow, turn.kernel->params.count);
    for (int i = 0; i < turn.kernel->input_count; i++) {
        Tensor *tensor = slice->lowered.inputs.items[i];
        if (tensor->data)
            bindings[i].buffer = add_input(cx, &builder->assembly, slice, turn.kernel->params.items[i], tensor);
        else
            bindings[i] = bind_input(builder, &turn, i, tensors_find(slice->inputs, tensor));
    }
    bindings[turn.kernel->input_count] = bind_output(builder, &turn);
    const Stmt *work = simplify_stmt(cx, NULL, inline_kernel(cx, turn.kernel, bindings));
    work = stmt_then(cx, test_rows_early(cx, work, (void *)builder->counter), stmt_seq(cx, turn.after));
    Pace pace = builder->paces[position];
    vec_push(cx, &builder->turns,
             stmt_guard(cx, lies_within(cx, builder->step, pace.first_step, pace.last_step),
                        stmt_then(cx, stmt_seq(cx, turn.before), work)));
    if (pace_kept_rows(pace))
        keep_rows(builder, position);
}

static void schedule_run(StripBuilder *builder, Layer *layer)
{
    Context *cx = builder->cx;
    int last = builder->run.count - 1;
    for (int i = 0; i <= last; i++)
        builder->first_step = int64_min(builder->first_step, builder->paces[i].first_step);
    builder->counter = expr_var(cx, "step");
    builder->step = expr_with(cx, OP_ADD, builder->counter, builder->first_step - 1);
    builder->assembly = assembly_begin(cx, layer);
    builder->output = named(cx, &builder->assembly, buffer_clone(cx, vec_last(layer->kernel->params)),
                            member_at(builder, last), "result");
    for (int i = 0; i <= last && !cx->failed; i++)
        add_turn(builder, i, &layer->scheduled);

    layer->scheduled.strip_count = builder->paces[last].last_step + 1 - builder->first_step;
    Loop steps = {builder->counter, expr_index(cx, 1), expr_index(cx, layer->scheduled.strip_count + 1), LOOP_ROLLED,
                  .body = stmt_seq(cx, builder->turns)};
    Proc *proc = builder->assembly.proc;
    vec_push(cx, &proc->params, builder->output);
    proc->body = stmt_then(cx, stmt_seq(cx, builder->before), stmt_for(cx, steps));
    proc->is_speculative = true;
    layer->lowered.hoisted = simplify_proc(cx, proc);
    layer->lowered.inputs = builder->assembly.inputs;
}

Layer *strip_layer(Context *cx, const Graph *graph, const CompileOptions *options, const Strips *strips, Run run)
{
    StripBuilder builder = {.cx = cx, .graph = graph, .options = options, .strips = strips, .run = run};
    strips_pace(strips, run, builder.paces);
    const Layer *first = member_at(&builder, 0), *last = member_at(&builder, run.count - 1);
    Layer *layer = cx_make(cx, Layer, .name = first->name, .outputs = last->outputs, .location = first->location);
    if (first != last) {
        Map names = layers_by_name(cx, graph->layers);
        layer->name = map_claim_name(cx, &names, cx_format(cx, "%s_to_%s", first->name, last->name));
    }
    define_run(&builder, layer);
    schedule_run(&builder, layer);
    return !cx->failed && lower_layer(cx, layer, &options->lower) ? layer : NULL;
}
