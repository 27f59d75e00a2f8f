#include "run/replacement.h"

#include "graph/interpret.h"
#include "ir/linear.h"
#include "ir/walk.h"
#include "run/compare.h"
#include "syntax/print.h"

#include <math.h>
#include <string.h>

static bool is_unchanged(Context *cx, const Replacement *replacement)
{
    const Proc *own = replacement->layer->kernel, *original = replacement->original;
    if (replacement->is_rewrite)
        return false;
    for (int i = 0; i < own->params.count; i++)
        if (strcmp(own->params.items[i]->name, original->params.items[i]->name) != 0)
            return false;
    return strcmp(print_stmt(cx, own->body), print_stmt(cx, original->body)) == 0;
}

static bool choose_inputs(Context *cx, const Layer *layer, const Observed *observed, int64_t which_case,
                          TensorValues *values)
{
    Cases random;
    if (!cases_random(cx, layer->inputs, 1, (uint64_t)which_case, &random))
        return false;
    for (int i = 0; i < layer->inputs.count; i++) {
        Tensor *input = layer->inputs.items[i];
        const Tensor *seen = map_get_name(&observed->tensors, tensor_storage(input)->name);
        bool is_seen = seen && seen->type == input->type && tensor_bytes(seen) == tensor_bytes(input);
        values_set(cx, values, input,
                   is_seen ? (uint8_t *)seen->data + which_case * tensor_bytes(input) : cases_data(&random, i, 0));
    }
    return true;
}

/* Runs `kernel` in the layer's place. The result has `inputs` and the layer's outputs. */
static TensorValues results_of(Context *cx, const Layer *layer, const Proc *kernel, TensorValues *inputs)
{
    TensorValues values = {0};
    vec_each (input, layer->inputs)
        values_set(cx, &values, *input, values_get(cx, inputs, *input));
    layer_interpret(cx, &(Layer){.kernel = kernel, .inputs = layer->inputs, .outputs = layer->outputs}, &values);
    return values;
}

/* A sum may be in any order, and one that cancels keeps the rounding errors of its terms. */
static const char *difference(Context *cx, const Layer *layer, TensorValues *own, Tensor *actual,
                              TensorValues *original, Tensor *expected)
{
    int64_t terms = 1;
    double least_scale = 0;
    const void *a = values_get(cx, own, actual), *b = values_get(cx, original, expected);
    for (int i = 0; i < layer->inputs.count && !cx->failed; i++) {
        Tensor *input = layer->inputs.items[i];
        terms = int64_max(terms, tensor_elements(input));
        if (tensor_elements(actual) < FEW_ELEMENTS && terms > tensor_elements(actual))
            least_scale = fmax(least_scale, compare_largest_float(input, values_get(cx, own, input)));
    }
    return cx->failed ? NULL : compare_tensors(cx, actual, a, b, compare_tolerance(actual->type, terms), least_scale);
}

static const Expr *count_operation(Context *cx, const Expr *expr, void *counts)
{
    (void)cx;
    if (expr->kind == EXPR_OP && expr->type != TYPE_INDEX)
        ((int *)counts)[expr->op]++;
    return expr;
}

/* Whether the kernel has each operation of `part`, and more often than the body `beyond`. */
static bool has_operations_of(Context *cx, const Proc *kernel, const Proc *part, const Stmt *beyond)
{
    int has[OP_COUNT] = {0}, needs[OP_COUNT] = {0}, had[OP_COUNT] = {0};
    stmt_rewrite_exprs(cx, kernel->body, count_operation, has);
    stmt_rewrite_exprs(cx, part->body, count_operation, needs);
    stmt_rewrite_exprs(cx, beyond, count_operation, had);
    bool needs_any = false;
    for (int op = 0; op < OP_COUNT; op++) {
        if (needs[op] && has[op] <= had[op])
            return false;
        needs_any |= needs[op];
    }
    return needs_any || stmt_is_empty(beyond);
}

static bool refuse_second_run(Context *cx, const Layer *layer, const Layer *follower)
{
    return cx_fail_at(cx, layer->kernel->location,
                      "`%s` does the work of the layer `%s` too, which would run twice; %s", layer->kernel->name,
                      follower->name,
                      layer->kernel->is_whole ? "copy the kernel from a `tenon show` that has the same overrides"
                                              : "write `whole` before the kernel's body");
}

/* A copy of a fused kernel gives the followers' results. Once it is edited, only its extra operations tell. */
bool replacement_check_followers(Context *cx, const Replacement *replacement)
{
    const Layer *layer = replacement->layer;
    LayerList followers = replacement->followers;
    TensorValues inputs = {0};
    if (!followers.count || !has_operations_of(cx, layer->kernel, followers.items[0]->kernel, stmt_empty()) ||
        is_unchanged(cx, replacement) || !choose_inputs(cx, layer, &(Observed){0}, 0, &inputs))
        return !cx->failed;
    TensorValues own = results_of(cx, layer, layer->kernel, &inputs);
    TensorValues original = results_of(cx, layer, replacement->original, &inputs);
    Tensor *result = layer->outputs.items[0], *last = result;
    const Layer *included = NULL;
    bool has_extra = has_operations_of(cx, layer->kernel, followers.items[0]->kernel, replacement->original->body);
    vec_each (item, followers) {
        Layer follower = {.kernel = (*item)->kernel, .inputs = (*item)->inputs, .outputs = (*item)->outputs};
        last = follower.outputs.items[0];
        if (cx->failed || !layer_interpret(cx, &follower, &own) || !layer_interpret(cx, &follower, &original))
            break;
        if (last->type == result->type && !difference(cx, layer, &own, result, &original, last))
            included = *item;
        else if (last->type == result->type && has_extra && !included)
            included = followers.items[0];
    }
    bool runs_twice = included && difference(cx, layer, &own, last, &original, last);
    cx_take_refusal(cx); /* of an opaque call, or of a random subscript */
    return runs_twice ? refuse_second_run(cx, layer, included) : !cx->failed;
}

static void observe(Context *cx, Observed *observed, Tensor *tensor, const Cases *cases, int position)
{
    Tensor *seen = cx_copy(cx, tensor, sizeof *tensor);
    seen->data = cases_data(cases, position, 0);
    map_put_name(cx, &observed->tensors, tensor_storage(tensor)->name, seen);
}

bool program_observe(const Program *program, const Cases *inputs, Observed *observed)
{
    Cases written, outputs;
    *observed = (Observed){program->cx, .case_count = inputs->count};
    if (!program_watch(program, inputs, &written, &outputs))
        return false;
    for (int i = 0; i < program->graph->inputs.count; i++)
        observe(program->cx, observed, program->graph->inputs.items[i], inputs, i);
    int next = 0;
    vec_each (layer, program->graph->layers)
        for (int i = 0; i < (*layer)->outputs.count; i++, next++)
            if (!(*layer)->flow)
                observe(program->cx, observed, (*layer)->outputs.items[i], &written, next);
    return true;
}

bool replacement_verify(const Replacement *replacement, const Observed *observed)
{
    Context *cx = observed->cx;
    const Layer *layer = replacement->layer;
    int64_t cases = is_unchanged(cx, replacement) ? 0 : observed->case_count;
    if (replacement->is_rewrite) /* which may move a float across a step */
        cases = compare_nudge_steps(cx, layer->kernel, 1) == layer->kernel;
    for (int64_t c = 0; c < cases && !cx_should_stop(cx); c++) {
        TensorValues inputs = {0};
        choose_inputs(cx, layer, observed, c, &inputs);
        TensorValues own = results_of(cx, layer, layer->kernel, &inputs);
        TensorValues original =
            results_of(cx, replacement->is_rewrite ? layer->as_written : layer, replacement->original, &inputs);
        vec_each (output, layer->outputs) {
            const char *text = difference(cx, layer, &own, *output, &original, *output);
            if (text && replacement->is_rewrite)
                return cx_fail(cx, "the kernel `%s`, as Tenon rewrote it, differs from its definition: %s", layer->name,
                               text);
            if (text)
                return cx_fail_at(cx, layer->kernel->location,
                                  "`%s` is built rightly, but differs from the layer `%s` that it replaces: %s",
                                  layer->kernel->name, layer->name, text);
        }
    }
    return !cx->failed;
}
